"""From the state of a session to its result: the verdict, the figures behind it, and what to do next."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Objective
from gym_restructure.fixes import PatchedPolicy
from gym_restructure.fixes.wording import listed
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.estimates import MeanReturn, SuccessRate, amount
from gym_restructure.repairing.gains import chance_of_no_gain
from gym_restructure.repairing.race import Race
from gym_restructure.repairing.result import RepairResult, Status
from gym_restructure.repairing.verifier import Verifier

_UNCHANGED = "The old policy is returned unchanged."


def summarise(race: Race, seconds: float, notes: Sequence[str]) -> RepairResult:
    log, verifier, objective = race.log, race.verifier, race.log.objective
    old, best = verifier.old, _chosen(verifier)
    seen = log.seen(1000)

    def policy(candidate: Candidate) -> PatchedPolicy:
        return PatchedPolicy(log.old.policy, candidate.fix, log.describer, seen, log.limits)

    def rate(candidate: Candidate) -> SuccessRate:
        # An episode that the user stopped or overrode is a failure. One given up in a loop has no outcome.
        trials = candidate.trials if objective.knows_success else []
        trials = list(takewhile(lambda trial: not trial.is_in_a_loop, reversed(trials)))
        return SuccessRate(
            sum(trial.succeeded and trial.follows(candidate.fix) for trial in trials), len(trials)
        )

    def mean_return(candidate: Candidate) -> MeanReturn:
        return MeanReturn.of([trial.episode.total_reward for trial in candidate.whole_trials])

    history = list(verifier.history)
    if best is not verifier.leader:
        history.append((log.steps, best))
    is_paired = best.fix and log.replays and objective.knows_success
    twins = [(verifier.old_by_seed.get(each.episode.seed), each) for each in best.whole_trials if is_paired]
    working = [trial.succeeded for twin, trial in twins if twin is not None and twin.succeeded]
    played = best.trials or [trial for trial in log.trials if trial.fix == best.fix]
    steps = sum(len(trial.episode) for trial in played)
    status, success = _status(verifier, best), partial(_passes, objective, mean_return(best).low)
    return RepairResult(
        policy=policy(best),
        status=status,
        verdict=_verdict(status, objective),
        changed_share=sum(trial.changed_steps for trial in played) / steps if best.fix and steps else None,
        found_by=best.proposer or None,
        level=objective.level if objective.is_success else None,
        target=None if objective.is_success else objective.goal,
        before=rate(old),
        after=rate(best),
        return_before=mean_return(old),
        return_after=mean_return(best),
        kept=SuccessRate(sum(working), len(working)),
        env_steps=log.steps,
        free_steps=log.free_steps,
        failed_episodes=log.failed_episodes,
        resets=log.resets,
        budget=log.budget,
        seconds=seconds,
        replays=log.replays,
        success=success,
        history=[(steps, policy(candidate)) for steps, candidate in history],
        old_episodes=[
            (trial.episode, trial.succeeded if objective.knows_success else success(trial.episode))
            for trial in old.whole_trials
        ],
        tried={name: steps for name, steps in race.steps_by_proposer.items() if steps},
        diagnosis=log.diagnosis(),
        notes=[*notes, *_advice(race, best, status)],
    )


def _passes(objective: Objective, fallback: float, episode: Episode) -> bool:
    if objective.knows_success:
        return objective.succeeded(episode)
    return episode.total_reward >= (fallback if objective.goal is None else objective.goal)


def _chosen(verifier: Verifier) -> Candidate:
    """The leader, unless the old policy is enough, or many episodes have shown no sign of a gain."""
    old, leader = verifier.old, verifier.leader
    shown = max(filter(verifier.is_shown, verifier.candidates.values()), key=verifier.estimate, default=None)
    if shown is not None:
        return old if verifier.is_shown(old) and not verifier.improves(shown) else shown
    # Where its like have traded working starts for others, a fix that often fails may only have been luckier.
    is_suspect = leader.mean < constants.OFTEN_FAILS and any(
        map(verifier.harms, verifier.candidates.values())
    )
    if is_suspect and leader.episodes and not verifier.improves(leader):
        return old
    is_measured = min(old.episodes, leader.episodes) >= constants.LEAST_EPISODES and not leader.is_backed
    has_no_sign = chance_of_no_gain(leader, old, verifier.objective.is_success) > constants.NO_SIGN_OF_GAIN
    # One that never acted owes its lead to luck alone.
    has_no_sign |= not any(trial.changed_steps for trial in leader.trials)
    return old if is_measured and has_no_sign else leader


def _status(verifier: Verifier, best: Candidate) -> Status:
    if best.fix:
        return (
            "repaired" if verifier.is_shown(best) else "improved" if verifier.improves(best) else "unverified"
        )
    if verifier.is_shown(best):
        return "nothing broken"
    goal = verifier.objective.goal
    return (
        "inconclusive"
        if not best.whole_trials or (goal is not None and best.mean >= goal)
        else "nothing helped"
    )


def _verdict(status: Status, objective: Objective) -> str:
    if objective.is_success:
        claim = f"success is at least {objective.level * 100:g}%"
    else:
        claim = "" if objective.goal is None else f"the mean return is at least {amount(objective.goal)}"
    return {
        "repaired": f"Repaired: {claim}, with 95% confidence.",
        "improved": "Improved: the fix beats the old policy."
        + f" It is not shown that {claim}." * bool(claim),
        "unverified": "Unverified: this is the best fix found, but it is not shown to help.",
        "nothing broken": f"Nothing is broken: {claim}, with 95% confidence. {_UNCHANGED}",
        "inconclusive": f"Inconclusive: too few episodes to tell whether anything is broken. {_UNCHANGED}",
        "nothing helped": f"Nothing was found that helps without harm. {_UNCHANGED}",
    }[status]


def _advice(race: Race, best: Candidate, status: Status) -> list[str]:
    log, verifier, objective = race.log, race.verifier, race.log.objective
    notes = []
    if objective.goal_is_a_default:
        source = (
            "the env's reward_threshold"
            if log.env_before is None
            else "a tenth below the return in env_before"
        )
        notes.append(f"The target is {source}. To ask for more, or less, pass target=.")
    if verifier.is_shown(best):
        if not objective.is_success and best.test is not None:
            notes.append(
                f"The confidence assumes that no episode returns less than {amount(best.test.floor)}."
            )
        return notes
    if math.isfinite(needed := verifier.steps_needed(best)):
        notes.append(
            f"Showing the goal would take about {float(f'{needed:.2g}'):,.0f} more steps like these."
        )
    if any(verifier.harms(each) and each.mean > best.mean for each in verifier.candidates.values()):
        notes.append(
            "A fix that did better on average lost starts that worked. To allow that, pass keep_starts=False."
        )
    if status == "nothing helped":
        tried = [f"{name} ({steps:,} steps)" for name, steps in race.steps_by_proposer.items() if steps]
        notes += [f"Tried: {listed(tried)}."] if tried else []
        options = ["raise the budget"] * (log.steps >= log.budget)
        options += ["pass the env that the policy was trained in as env_before="] * (log.env_before is None)
        options += ["name the quantities that matter with features=", "train a new policy behind the gate"]
        notes.append(f"Next: {', or '.join(options)}.")
    return notes
