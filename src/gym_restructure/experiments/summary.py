"""What a method's runs come to, over its seeds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.experiments.records import RunRecord
from gym_restructure.reports.statistics import Estimate, estimate, interquartile_mean

HOW_TO_READ = (
    "Steps, failed episodes and CPU time are medians over seeds, and scores are interquartile means. "
    "Brackets hold 95% bootstrap intervals. First touch is the first checkpoint at the level, kept or not. "
    "Verified at is when a method had itself shown that its fix works, and stopped. Failed "
    "episodes are counted up to the recovery, or to the end of a run that never recovers. Starts kept is the "
    "share of the old policy's working starts that still work. Free steps are those in the old env or a twin."
)

_SCORES = ("final_success", "final_return", "starts_kept")


class Summary(NamedTuple):
    """One method over its seeds. Steps are infinite if half the runs or more never get there.

    `HOW_TO_READ` explains the figures. With no test of success, an episode counts as failed if its return is
    under halfway from the broken score to the old one. In a random env, merely acting differently lowers
    `starts_kept`. `free_steps` and `cpu_seconds` cover the whole run, and the first is the method's own
    count.
    """

    runs: int
    recovered: int
    steps_to_recover: Estimate
    failed_episodes: Estimate
    final_success: Estimate
    final_return: Estimate
    starts_kept: Estimate
    first_touch: Estimate
    steps_to_verify: Estimate
    free_steps: Estimate
    cpu_seconds: Estimate

    def final_score(self, objective: str) -> Estimate:
        return self.final_success if objective == "success" else self.final_return


def outcome(run: RunRecord, level: float) -> dict[str, Any]:
    """A run's figures, by the names of `Summary`."""
    recovery, touch, last = run.recovery(level), run.first_touch(level), run.curve[-1]
    return {
        "recovered": recovery is not None,
        "steps_to_recover": math.inf if recovery is None else recovery.steps,
        "failed_episodes": math.nan if math.isnan(last.success) else (recovery or last).failed_episodes,
        "final_success": last.success,
        "final_return": last.mean_return,
        "starts_kept": last.kept,
        "first_touch": math.inf if touch is None else touch.steps,
        "steps_to_verify": math.nan if run.verified_at is None else run.verified_at,
        "free_steps": run.free_steps,
        "cpu_seconds": round(run.seconds, 3),
    }


def summarise(outcomes: Sequence[dict[str, Any]]) -> Summary:
    columns = {name: [each[name] for each in outcomes] for name in outcomes[0]}
    recovered = sum(columns.pop("recovered"))
    estimates = {
        name: estimate(values, interquartile_mean if name in _SCORES else np.median)
        for name, values in columns.items()
    }
    return Summary(len(outcomes), recovered, **estimates)


def score_format(objective: str, size: float) -> str:
    """How to write scores of about this size."""
    return ".1%" if objective == "success" else ",.0f" if abs(size) >= 100 else ".3g"


def table_row(row: Summary, objective: str) -> dict[str, str]:
    final = row.final_score(objective)
    return {
        "Recovered": f"{row.recovered} of {row.runs}",
        "Steps to recover": f"{row.steps_to_recover:,.0f}",
        "First touch": f"{row.first_touch.centre:,.0f}",
        "Verified at": f"{row.steps_to_verify.centre:,.0f}",
        "Failed episodes": f"{row.failed_episodes.centre:,.0f}",
        f"Final {objective}": format(final, score_format(objective, final.value)),
        "Starts kept": f"{row.starts_kept.centre:.1%}",
        "Free steps": f"{row.free_steps.centre:,.0f}",
        "CPU s": f"{row.cpu_seconds.centre:,.1f}",
    }
