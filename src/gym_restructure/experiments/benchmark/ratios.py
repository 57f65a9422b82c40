"""How many times fewer real steps `repair` needs than the better baseline, case by case and on average."""

import math
from collections.abc import Sequence
from itertools import takewhile
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from gym_restructure.experiments.comparison import Comparison
from gym_restructure.experiments.records import RunRecord
from gym_restructure.experiments.runs import FIRST_CHECKPOINT

REPAIRS = ("repair", "repair-no-simulator")

HOW_MEANS_COUNT = (
    "A ratio is the better baseline's median steps to recover over ours. Domain randomisation needs the "
    "simulator, so it is no baseline for repair without one. The first mean covers every case: a "
    "method that never recovers counts as its budget, or as where it last reached the level if the budget "
    f"ran out while it was there; no real steps count as {FIRST_CHECKPOINT}, the first checkpoint; and a "
    "case in which neither recovers counts as 1. The second mean leaves out the cases that are listed apart."
)


class Ratio(NamedTuple):
    """One case. `apart` says why its ratio is not an ordinary one, and is otherwise empty."""

    case: str
    baseline: str
    value: float
    apart: str


def _rivals(comparison: Comparison, method: str) -> list[str]:
    """The baselines that have what `method` has, best first: the quickest, or else the best at the end."""
    unfair = (*REPAIRS, "domain-randomisation") if method == "repair-no-simulator" else REPAIRS
    return [name for name in comparison.summary() if name not in unfair]


def ratio(comparison: Comparison, method: str) -> Ratio | None:
    """The better baseline's steps over the method's, or None if either has not been run."""
    rivals, rows = _rivals(comparison, method), comparison.summary()
    if not rivals or method not in rows:
        return None
    baseline = rivals[0]
    theirs, ours = (rows[name].steps_to_recover.value for name in (baseline, method))
    if math.isinf(theirs) and math.isinf(ours):
        return Ratio(comparison.name, baseline, 1.0, "neither recovers")
    oddities = [
        f"{name} {'needs no real steps' if steps == 0 else 'never recovers'}"
        for name, steps in (("the baseline", theirs), ("repair", ours))
        if steps in (0, math.inf)
    ]
    if math.isinf(theirs):
        theirs = min(
            median(_least_steps(comparison, run) for run in comparison.by_method[name]) for name in rivals
        )
    value = max(theirs, FIRST_CHECKPOINT) / max(min(ours, comparison.budget), FIRST_CHECKPOINT)
    return Ratio(comparison.name, baseline, value, ", and ".join(oddities))


def _least_steps(comparison: Comparison, run: RunRecord) -> int:
    """The fewest steps in which a run could have recovered, had its budget been larger."""
    level = comparison.level_of(run)
    if (recovery := run.recovery(level)) is not None:
        return recovery.steps
    unconfirmed = list(takewhile(lambda point: point.score(run.objective) >= level, reversed(run.curve)))
    return unconfirmed[-1].steps if unconfirmed else comparison.budget


def means(ratios: Sequence[Ratio]) -> dict[str, Any]:
    """The geometric means that `HOW_MEANS_COUNT` describes, the worst case, and the cases listed apart."""
    ordinary = [each.value for each in ratios if not each.apart]
    worst = min(ratios, key=lambda each: each.value)
    return {
        "cases": len(ratios),
        "geometric_mean": geometric_mean(each.value for each in ratios),
        "geometric_mean_of_the_rest": geometric_mean(ordinary) if ordinary else None,
        "worst": {"case": worst.case, "ratio": worst.value},
        "apart": {each.case: each.apart for each in ratios if each.apart},
    }


def seconds_to_recover(comparison: Comparison, method: str) -> float:
    """A baseline's median CPU time up to its recovery, taking every step, real or free, to cost the same."""

    def seconds(run: RunRecord) -> float:
        needed = (run.recovery(comparison.level_of(run)) or run.curve[-1]).steps
        return run.seconds * (run.free_steps + needed) / max(run.free_steps + run.curve[-1].steps, 1)

    return median(map(seconds, comparison.by_method[method]))
