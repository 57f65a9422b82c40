"""`learn_failure`: play the old policy, and learn as rules where it fails (Matsui et al., Fig. 4)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import Success, spec_threshold
from gym_restructure.core.policies import Actor, check_spaces
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features
from gym_restructure.failure import fitting
from gym_restructure.failure.evidence import Collector, LabelledEpisode, tally
from gym_restructure.failure.judging import Judge
from gym_restructure.failure.logged import finished_episodes, logged_spaces
from gym_restructure.failure.predicate import FailurePredicate
from gym_restructure.failure.report import ENOUGH_OF_EACH, Confusion, FailureReport

EPISODES_ALL_ALIKE = 300
"""After this many episodes with one outcome, the other's rate is under 1%, with 95% confidence."""
FIRST_BATCH = 32
FOLDS = 3
GOOD_ENOUGH = 0.02
SETTLED = 0.01
"""Collection ends at an error of `GOOD_ENOUGH`, or when two doublings have gained less than this."""
SIMPLER_WITHIN = 1.05
"""Fewer rules are preferred unless their error is more than this times the least."""
OUTCLASSED = 1.5
"""More episodes favour more rules, so a simpler fit with this times the least error is not tried again."""
ENOUGH_TO_DROP = 1000
"""A fit is taken to learn noise if a constant answer does as well on this many held-out situations."""


class _Choice(NamedTuple):
    fit: fitting.Fitter
    held_out: Confusion
    stopped: str


def learn_failure(
    old_policy: Any,
    env: gym.Env[Any, Any] | None = None,
    *,
    episodes: Iterable[Episode] | None = None,
    examples: int | None = None,
    budget: int = 100_000,
    max_episodes: int = 10_000,
    max_steps: int | None = None,
    success: Success | None = None,
    features: Description | Features | None = None,
    generalise: bool = True,
    seed: int | None = None,
) -> FailurePredicate:
    """Play `old_policy` in `env`, and learn rules for the states from which it fails.

    With no failures the predicate never holds. With no successes it always does, if it may generalise.

    By default:
    - The episodes are doubled until the held-out error is under 0.02 or stops falling. Collection also stops
      if the first 300 episodes all end alike.
    - Most stuck episodes are cut short, once 20 show that none recovers.
    - A situation counts as a failure if it fails a third of the time, since a miss costs an episode and a
      false alarm only some learning.
    - The rules are few and broad, or many and exact, whichever tests best.

    With `examples`, stuck episodes are played out, a failure is a situation that always fails, and the rules
    are exact, in the declared modes.

    Against `reward_threshold`, the mean is judged by a t-test at 0.001, since a sound policy may miss the
    threshold in half of its episodes. If the mean misses it, the episodes below it fail, and a clear gap in
    the returns lowers that cut.

    Collection stops at 20,000 distinct situations or, without `features`, 16 million numbers (about 600 Atari
    observations). Rules use the 256 real features that best tell failure from success, each on its own. More
    than 50,000 components need `features`. Vector envs, NaN and episodes of 100,000 steps are refused.

    Args:
        old_policy: Anything with SB3's `predict`, or a callable `obs -> action`.
        env: The changed env. It may be left out if there are `episodes`.
        episodes: Logged episodes of `old_policy` after the change. With `env` too, more are played only if
            these do not suffice. Unfinished ones are passed over.
        examples: Collect this many examples of each sign and learn as the paper does. By default, collect
            until the error on held-out episodes settles, and allow for noise.
        budget: The most env steps to take. At 0, `env` gives only its spaces, description and threshold.
        max_episodes: The most episodes to play.
        max_steps: Truncate episodes at this length.
        success: A callable on the finished `Episode`. By default `info["is_success"]` or
            `info["success"]`. Without either, episodes fail only if their mean return misses the spec's
            `reward_threshold`.
        features: A callable `obs -> {name: value}` or a `Description`. By default the description that
            the env offers, else one feature per component of the observation.
        generalise: If False, each situation seen to fail becomes a rule, with all its facts as the body.
        seed: Seeds the env's first reset.

    Example:
        >>> lake = gym.make("FrozenLake-v1", desc=["SSG", "SSH"], is_slippery=False)
        >>> failure = learn_failure(lambda cell: 2, lake, seed=0)  # The old policy always goes right.
        >>> failure.clauses
        ['fail(S) :- obs(S,V), V >= 2.']
        >>> failure(0), failure(4)
        (False, True)
    """
    check_count("budget", budget, least=1 if episodes is None else 0)
    runner = None if env is None else Runner(env, budget)
    logged = [] if episodes is None else finished_episodes(episodes, env)
    if not logged and not (runner and budget):
        raise ValueError(
            "There is nothing to learn from: pass env, or episodes= that terminated or were truncated."
        )
    for name, value, least in (("examples", examples, 1), ("max_steps", max_steps, 1), ("seed", seed, 0)):
        if value is not None:
            check_count(name, value, least)
    if not isinstance(generalise, bool):
        raise ValueError(f"generalise={generalise!r} is not allowed: expected True or False.")
    if env is None:
        describer = Describer(*logged_spaces(old_policy, logged), features)
    else:
        describer = Describer.for_env(env, features)
    check_spaces(old_policy, describer.observation_space, describer.action_space)
    judge = Judge(success, None if env is None else spec_threshold(env))
    collector = Collector(describer, judge, every_step=examples is not None)
    source = _Source(
        collector,
        runner,
        Actor(old_policy, describer.action_space),
        None if seed is None else int(seed),
        check_count("max_episodes", max_episodes),
        max_steps,
    )
    source.read(logged)
    if examples is None:
        fits = fitting.CANDIDATES if generalise else [fitting.without_generalising]
        choice = _until_settled(source, fits, describer)
    else:
        fit = fitting.as_in_the_paper if generalise else fitting.without_generalising
        choice = _fixed_count(source, examples, fit, describer)
    if not len(collector):
        raise ValueError(
            f"No episode ended within budget={budget:,} steps: raise it, or limit episodes with max_steps=."
        )
    counts = tally(collector.labelled())
    rules = fitting.with_figures(fitting.fitted(choice.fit, counts, describer), counts, describer)
    report = FailureReport(
        runner.steps if runner else 0,
        collector.outcomes(),
        sum(count.failures > 0 for count in counts.values()),
        choice.held_out,
        choice.stopped,
        source.logged,
        str(judge),
    )
    return FailurePredicate(rules, describer, old_policy, report, counts)


@dataclass
class _Source:
    """Feeds episodes to the collector until a limit is reached, and then says which."""

    collector: Collector
    runner: Runner | None
    actor: Actor
    seed: int | None
    max_episodes: int
    max_steps: int | None
    logged: int = 0
    reached: str = ""

    @property
    def is_only_a_log(self) -> bool:
        return self.runner is None or not self.runner.budget

    def read(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if self.collector.is_full:
                break
            self.collector.add(episode)
        self.logged = len(self.collector)

    def play(self) -> LabelledEpisode | None:
        collector = self.collector
        if collector.is_full:
            self.reached = "no more examples could be kept"
        elif self.runner is None or self.is_only_a_log:
            self.reached = "the log ended"
        elif len(collector) - self.logged == self.max_episodes:
            self.reached = "max_episodes was reached"
        elif (
            len(collector) == max(EPISODES_ALL_ALIKE, self.logged)
            and len({t.failed for t in collector.labelled()}) == 1
        ):
            self.reached = "all ended alike"
        elif (episode := collector.play(self.runner, self.actor, self.seed, self.max_steps)) is None:
            self.reached = "the budget was spent"
        else:
            self.seed = None
            return episode
        return None


def _fixed_count(source: _Source, examples: int, fit: fitting.Fitter, describer: Describer) -> _Choice:
    """Fig. 4: add whole episodes, each step an example of its episode's sign, until both have enough."""
    # Counted afresh each time round, since returns are judged together.
    while True:
        wanted = {True: examples, False: examples}
        for known in source.collector.labelled():
            # The paper counts the last state too. No action is taken there, so it is not learned from.
            wanted[known.failed] -= len(known.situations) + 1
        if max(wanted.values()) <= 0 or source.reached:
            break
        while max(wanted.values()) > 0 and (episode := source.play()):
            wanted[episode.failed] -= len(episode.situations) + 1
    stopped = source.reached or f"there were {examples:,} examples of each sign"
    return _Choice(fit, _cross_validated(fit, source.collector.labelled(), describer), stopped)


def _until_settled(source: _Source, candidates: Sequence[fitting.Fitter], describer: Describer) -> _Choice:
    """Double the episodes each round. The new half tests each way of fitting the old half."""
    labelled: list[LabelledEpisode] = []
    errors: list[float] = []
    fits = candidates
    while True:
        known = len(labelled)
        while (len(source.collector) < max(FIRST_BATCH, 2 * known) or source.is_only_a_log) and source.play():
            pass
        labelled = source.collector.labelled()
        # A batch that a limit cut short, like the first, borrows episodes to be tested on.
        split = min(known or len(labelled), len(labelled) * 3 // 4)
        failures = sum(episode.failed for episode in labelled[split:])
        is_enough = min(failures, len(labelled) - split - failures) >= ENOUGH_OF_EACH
        if not (is_enough or source.reached):
            continue
        train, test = tally(labelled[:split]), tally(labelled[split:])
        scores = [fitting.confusion(fitting.fitted(fit, train, describer), test, describer) for fit in fits]
        best = _first_within(SIMPLER_WITHIN, scores)
        choice = _Choice(fits[best], scores[best], source.reached or "the held-out error settled")
        if is_enough:
            errors.append(_error(scores[best]))
            fits = _worth_trying_again(fits, scores) or candidates[:1]
        settled = bool(errors) and (
            errors[-1] <= GOOD_ENOUGH or (len(errors) > 2 and min(errors[:-2]) - min(errors[-2:]) < SETTLED)
        )
        if settled or source.reached:
            return choice


def _worth_trying_again(fits: Sequence[fitting.Fitter], scores: Sequence[Confusion]) -> list[fitting.Fitter]:
    constant = _error(Confusion(caught=1, false_alarms=1))
    return [
        fit
        for fit, score in list(zip(fits, scores, strict=True))[_first_within(OUTCLASSED, scores) :]
        if sum(score) < ENOUGH_TO_DROP or _error(score) < constant
    ]


def _first_within(factor: float, scores: Sequence[Confusion]) -> int:
    least = min(map(_error, scores))
    return next(index for index, score in enumerate(scores) if _error(score) <= least * factor)


def _error(held_out: Confusion) -> float:
    return (fitting.MISS_COST * held_out.miss_rate + held_out.false_alarm_rate) / (fitting.MISS_COST + 1)


def _cross_validated(fit: fitting.Fitter, labelled: list[LabelledEpisode], describer: Describer) -> Confusion:
    """Score by folds of whole episodes, which costs no env steps."""
    ordered = sorted(labelled, key=lambda episode: episode.failed)
    folds = []
    for fold in range(FOLDS):
        train = tally(episode for index, episode in enumerate(ordered) if index % FOLDS != fold)
        clauses = fitting.fitted(fit, train, describer)
        folds.append(fitting.confusion(clauses, tally(ordered[fold::FOLDS]), describer))
    return Confusion(*map(sum, zip(*folds, strict=True)))
