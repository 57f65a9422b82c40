"""Where a fix mends some starts and breaks others, learn by ILP when to apply it (Matsui et al., Fig. 4)."""

from gym_restructure import ilp
from gym_restructure.core.features import STATE
from gym_restructure.core.words import readable
from gym_restructure.fixes import NO_FIX, Fix, When
from gym_restructure.fixes.conditions import APPLIES, RuleCondition
from gym_restructure.ilp import Mode, Slot, Struct
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Play, Proposal, Task, play

_HEAD = Mode(Struct(APPLIES.functor, (Slot("+", STATE),)), 1, head=True)


def put_under_a_condition(log: Log, fix: Fix) -> Task[bool]:
    """Propose `fix` under conditions, learned anew after each failure. Say whether that was worth trying."""

    def played(each: Fix, is_good: bool) -> list[Trial]:
        return [trial for trial in log.judged_with(each) if trial.is_good == is_good]

    if log.objective.goal is None or not (played(fix, True) and played(fix, False)):
        return False
    failure, has_helped = played(fix, False)[-1], False
    for _ in range(constants.CONDITION_ROUNDS):
        # What each of the two does from a start tells which side of the condition it lies on.
        seed = failure.episode.seed if log.replays else None
        old = yield from play(Play("Trying the old policy where a fix failed", seed=seed))
        is_mended = old.is_good or (
            failure.fix != fix and (yield from play(Play("Trying a correction", fix, seed=seed))).is_good
        )
        if log.replays and not is_mended:
            break
        condition = _learn(
            log, played(fix, True) + played(NO_FIX, False), played(fix, False) + played(NO_FIX, True)
        )
        if not condition.clauses:
            break
        candidate, has_helped = (yield Proposal(When(condition, fix))), True
        failure = candidate.trials[-1] if candidate.trials else failure
    return has_helped


def _learn(log: Log, needed: list[Trial], harmful: list[Trial]) -> RuleCondition:
    describer = log.describer
    any_action = log.mapped[0].old_actions[0] if log.mapped else log.trials[0].episode.actions[0]

    def examples(trials: list[Trial]) -> list[ilp.Example]:
        # Episodes count alike, however long they are.
        spreads = [trial.episode.observations[: -1 : 1 + len(trial.episode) // 10] for trial in trials[-60:]]
        return [
            describer.example(APPLIES, each, any_action, 1 / len(some)) for some in spreads for each in some
        ]

    positives, negatives = examples(needed), examples(harmful)
    of_action = describer.action_predicates | set(describer.action_features.kinds)
    modes = [mode for mode in describer.body_modes(free=True) if mode.functor not in of_action]
    hypothesis = ilp.learn(
        [_HEAD, *modes], positives, negatives, describer.background_clauses, constants.CONDITIONS
    )
    return RuleCondition([readable(clause) for clause in hypothesis.clauses if clause.body])
