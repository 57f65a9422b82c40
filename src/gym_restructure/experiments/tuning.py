"""Choosing a baseline's settings, on seeds that no report uses."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from gym_restructure.experiments.records import CHECKPOINTS_TO_STAY
from gym_restructure.experiments.runs import FIRST_CHECKPOINT, PER_DOUBLING, Run, run_method
from gym_restructure.experiments.scenario import Scenario

FIRST_TUNING_SEED = 1000

_TIME_TO_STAY = 2 ** ((CHECKPOINTS_TO_STAY - 1) / PER_DOUBLING)
"""A recovery is confirmed at this many times its steps."""


class TuningTrial(NamedTuple):
    """A candidate's medians over the seeds: its steps to recover, and the highest score that lasted."""

    settings: dict[str, Any]
    budget: int
    steps: float
    score: float


def tune(
    scenario: Scenario, method: Callable[..., object], candidates: Iterable[Mapping[str, Any]], seeds: int
) -> list[TuningTrial]:
    """Try each candidate in turn, and return the trials, best first: by steps to recover, then by score.

    To save time, the budget is halved for as long as that still leaves room to beat the best so far.

    Args:
        scenario: What to recover from. Its own settings are ignored.
        method: Takes a candidate as keywords.
        candidates: The settings to try.
        seeds: How many seeds each gets, counted from 1000.
    """
    trials, budget = [], scenario.budget
    for settings in candidates:
        shortened = replace(scenario, settings={}, budget=budget)
        steps, scores = [], []
        for seed in range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + seeds):
            record = run_method(shortened, partial(_until_the_level, method, settings), seed)
            recovery = record.recovery(record.stop_at)
            steps.append(math.inf if recovery is None else recovery.steps)
            scores.append(max(record.lasting_scores))
        trials.append(TuningTrial(dict(settings), budget, median(steps), median(scores)))
        while budget // 2 > _TIME_TO_STAY * max(median(steps), FIRST_CHECKPOINT):
            budget //= 2
    return sorted(trials, key=lambda trial: (trial.steps, -trial.score))


def _until_the_level(method: Callable[..., object], settings: Mapping[str, Any], run: Run) -> None:
    if run.level is not None:
        run.stop_at = run.level
    method(run, **settings)
