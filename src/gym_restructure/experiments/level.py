"""The score that counts as recovered, where the scenario sets none."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean, median

from gym_restructure.experiments.records import RunRecord

SHARE_REGAINED = 0.8

CLEAR_GAIN_IN_ERRORS = 3.0
CLEAR_GAIN_IN_LOSS = 0.1
"""A clear gain is above 3 standard errors of the broken policy's score, and above a tenth of what it lost."""


def level_between(broken: float, best: float) -> float:
    # Rounded, so that a success rate of exactly the level is not missed by the last bit.
    return round(broken + SHARE_REGAINED * (best - broken), 9)


def ceiling(objective: str, before: float | None) -> float:
    """The highest score that a method can be asked to regain."""
    return before if before is not None else 1.0 if objective == "success" else math.inf


def reference_scores(runs: Sequence[RunRecord]) -> tuple[float, float | None]:
    """The old policy's mean score over the seeds: in the changed env, and before the change if known."""
    by_seed = {run.seed: run for run in runs}.values()
    before = [run.before for run in by_seed if run.before is not None]
    return fmean(run.broken for run in by_seed), fmean(before) if before else None


def default_level(methods: Collection[Sequence[RunRecord]]) -> float:
    """80% of the way from the broken policy's score to the best. Infinity if no method gains clearly.

    The best is the old policy's score before the change, or the highest that any method reaches if that is
    lower. A method reaches the median over its seeds of each run's highest score.

    Args:
        methods: The runs of each method.
    """
    every_run = [run for runs in methods for run in runs]
    broken, before = reference_scores(every_run)
    top = ceiling(every_run[0].objective, before)
    if top <= broken:
        return top
    if not any(_gains_clearly(runs, top - broken) for runs in methods):
        return math.inf
    best = min(top, max(median(max(run.scores) for run in runs) for runs in methods))
    return level_between(broken, best) if best > broken else math.inf


def _gains_clearly(runs: Sequence[RunRecord], loss: float) -> bool:
    # The highest of many noisy scores is above the broken policy's by luck alone, so a gain has to last.
    gain = median(max(run.lasting_scores) - run.broken for run in runs)
    error = fmean(run.broken_error for run in runs) / math.sqrt(len(runs))
    return gain > max(CLEAR_GAIN_IN_ERRORS * error, CLEAR_GAIN_IN_LOSS * loss if loss < math.inf else 0)
