"""`learn_failure`: play the old policy, and learn as rules where it fails (Matsui et al., Fig. 4)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from gym_restructure.core.episodes import Runner
from gym_restructure.core.objectives import Success
from gym_restructure.core.policies import check_spaces
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features
from gym_restructure.failure import fitting
from gym_restructure.failure.evidence import Collector, Trial, tally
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


class _Evidence(NamedTuple):
    trials: list[Trial]
    fit: fitting.Fit
    held_out: Confusion
    stopped: str


def learn_failure(
    old_policy: Any,
    env: gym.Env[Any, Any],
    *,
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

    With no failures the predicate never holds, and with no successes it always does.

    Args:
        examples: Collect this many examples of each sign and learn as the paper does. By default, collect
            until the error on held-out episodes settles, and allow for noise.
        budget: The most env steps to take.
        max_episodes: The most episodes to play.
        max_steps: Truncate episodes at this length.
        success: A callable on the finished `Episode`. By default `info["is_success"]`, else the spec's
            `reward_threshold`.
        features: A callable `obs -> {name: value}` or a `Description`. By default the description that
            the env offers, else one feature per component of the observation.
        generalise: If False, the predicate holds only in the situations seen to fail.
        seed: Seeds the env's first reset.
    """
    runner = Runner(env, check_count("budget", budget))
    for name, value, least in (("examples", examples, 1), ("max_steps", max_steps, 1), ("seed", seed, 0)):
        if value is not None:
            check_count(name, value, least)
    if not isinstance(generalise, bool):
        raise ValueError(f"generalise={generalise!r} is not allowed: expected True or False.")
    check_spaces(old_policy, env.observation_space, env.action_space)
    describer = Describer.for_env(env, features)
    collector = Collector(
        old_policy,
        runner,
        describer,
        success,
        max_steps,
        None if seed is None else int(seed),
        examples is not None,
    )
    limits = _Limits(collector, check_count("max_episodes", max_episodes))
    if examples is None:
        fits = fitting.CANDIDATES if generalise else [fitting.without_generalising]
        evidence = _until_settled(limits, fits, describer)
    else:
        fit = fitting.as_in_the_paper if generalise else fitting.without_generalising
        evidence = _fixed_count(limits, examples, fit, describer)
    if not collector.outcomes:
        raise ValueError(
            f"No episode ended within budget={budget:,} steps: raise it, or limit episodes with max_steps=."
        )
    counts = tally(evidence.trials)
    rules = fitting.with_figures(fitting.fitted(evidence.fit, counts, describer), counts, describer)
    distinct_failures = sum(count.failures > 0 for count in counts.values())
    report = FailureReport(
        runner.steps, tuple(collector.outcomes), distinct_failures, evidence.held_out, evidence.stopped
    )
    return FailurePredicate(rules, describer, old_policy, report, counts)


class _Limits:
    """Hands out episodes until a limit is reached, and then says which."""

    def __init__(self, collector: Collector, max_episodes: int) -> None:
        self._collector = collector
        self._max_episodes = max_episodes
        self.reached = ""

    def next_trial(self) -> Trial | None:
        outcomes = self._collector.outcomes
        if len(outcomes) == self._max_episodes:
            self.reached = "max_episodes was reached"
        elif len(outcomes) == EPISODES_ALL_ALIKE and len({outcome.succeeded for outcome in outcomes}) == 1:
            self.reached = "all ended alike"
        elif self._collector.is_full:
            self.reached = "no more examples could be kept"
        elif (trial := self._collector.play()) is None:
            self.reached = "the budget was spent"
        else:
            return trial
        return None


def _fixed_count(limits: _Limits, examples: int, fit: fitting.Fit, describer: Describer) -> _Evidence:
    """Fig. 4: add whole episodes, each step an example of its episode's sign, until both have enough."""
    trials = []
    wanted = {True: examples, False: examples}
    while max(wanted.values()) > 0 and (trial := limits.next_trial()):
        # The paper counts the last state too. No action is taken there, so it is not learned from.
        wanted[trial.failed] -= len(trial.situations) + 1
        trials.append(trial)
    stopped = limits.reached or f"there were {examples:,} examples of each sign"
    return _Evidence(trials, fit, _cross_validated(fit, trials, describer), stopped)


def _until_settled(limits: _Limits, fits: Sequence[fitting.Fit], describer: Describer) -> _Evidence:
    """Double the episodes each round. The new half tests each way of fitting the old half."""
    trials: list[Trial] = []
    errors: list[float] = []
    while True:
        known = len(trials)
        while len(trials) < max(FIRST_BATCH, 2 * known) and (trial := limits.next_trial()):
            trials.append(trial)
        # A batch that a limit cut short, like the first, borrows episodes to be tested on.
        split = min(known or len(trials), len(trials) * 3 // 4)
        train, test = tally(trials[:split]), tally(trials[split:])
        scores = [fitting.confusion(fitting.fitted(fit, train, describer), test, describer) for fit in fits]
        best = _first_within(SIMPLER_WITHIN, scores)
        fit = fits[best]
        failures = sum(trial.failed for trial in trials[split:])
        if min(failures, len(trials) - split - failures) >= ENOUGH_OF_EACH:
            errors.append(_error(scores[best]))
            fits = fits[_first_within(OUTCLASSED, scores) :]
        settled = bool(errors) and (
            errors[-1] <= GOOD_ENOUGH or (len(errors) > 2 and min(errors[:-2]) - min(errors[-2:]) < SETTLED)
        )
        if settled or limits.reached:
            return _Evidence(trials, fit, scores[best], limits.reached or "the held-out error settled")


def _first_within(factor: float, scores: Sequence[Confusion]) -> int:
    least = min(map(_error, scores))
    return next(index for index, score in enumerate(scores) if _error(score) <= least * factor)


def _error(held_out: Confusion) -> float:
    return (fitting.MISS_COST * held_out.miss_rate + held_out.false_alarm_rate) / (fitting.MISS_COST + 1)


def _cross_validated(fit: fitting.Fit, trials: list[Trial], describer: Describer) -> Confusion:
    """Score by folds of whole episodes, which costs no env steps."""
    ordered = sorted(trials, key=lambda trial: trial.failed)
    folds = []
    for fold in range(FOLDS):
        train = tally(trial for index, trial in enumerate(ordered) if index % FOLDS != fold)
        clauses = fitting.fitted(fit, train, describer)
        folds.append(fitting.confusion(clauses, tally(ordered[fold::FOLDS]), describer))
    return Confusion(*map(sum, zip(*folds, strict=True)))
