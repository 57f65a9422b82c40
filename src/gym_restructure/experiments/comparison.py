"""The runs of a comparison, and what they come to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.experiments.jobs import Result, stored_jobs
from gym_restructure.experiments.runs import Checkpoint, RunRecord
from gym_restructure.io.archive import PathLike
from gym_restructure.reports.statistics import Estimate, estimate, interquartile_mean
from gym_restructure.reports.tables import json_text, markdown_table, write_csv, write_text

SHARE_OF_BEST = 0.95
"""With no target, a run has recovered at this share of the best final success of any method."""

OUTPUTS = ("results.csv", "curves.csv", "summary.json", "settings.json")

HOW_TO_READ = (
    "Steps and failed episodes are medians over seeds, and rates are interquartile means; brackets hold 95% "
    "bootstrap intervals. Failed episodes are counted up to the recovery, or to the end of a run that never "
    "recovers. Starts kept is the share of the old policy's working starts that still work."
)


class Summary(NamedTuple):
    """One method over its seeds. `steps_to_recover` is infinite if half the runs or more never recover."""

    runs: int
    recovered: int
    steps_to_recover: Estimate
    failed_episodes: Estimate
    final_success: Estimate
    final_return: Estimate
    starts_kept: Estimate


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Printing it gives the table; a notebook also shows the curves.

    Attributes:
        runs: Each method's run on each seed.
        settings: The `scenario` and the protocol that all runs share, and the `methods`' own settings.
        versions: The package versions under which the runs were made, each combination once.
    """

    runs: list[RunRecord]
    settings: dict[str, Any]
    versions: list[dict[str, str]]

    @classmethod
    def load(cls, folder: PathLike) -> "Comparison":
        """Read every run in a folder that `compare` wrote, whenever it was added."""
        stored = stored_jobs(folder)
        if not stored:
            raise ValueError(f"{folder} holds no finished runs.")
        try:
            runs = [record_from(job.result) for job in stored]
            methods = {job.result["method"]: job.settings["method"] for job in stored}
            settings = {**stored[0].settings["shared"], "methods": methods}
        except (KeyError, TypeError) as error:
            raise ValueError(f"{folder} holds the runs of something other than a comparison.") from error
        versions = {json_text(job.versions): job.versions for job in stored}
        return cls(runs, settings, list(versions.values()))

    @property
    def name(self) -> str:
        return str(self.settings["scenario"]["name"])

    @property
    def budget(self) -> int:
        return int(self.settings["scenario"]["budget"])

    @property
    def by_method(self) -> dict[str, list[RunRecord]]:
        methods: dict[str, list[RunRecord]] = {}
        for run in sorted(self.runs, key=lambda run: (run.method, run.seed)):
            methods.setdefault(run.method, []).append(run)
        return methods

    @property
    def target(self) -> float:
        """The success rate that counts as recovered: the scenario's, else 95% of the best method's."""
        if (target := self.settings["scenario"]["target"]) is not None:
            return float(target)
        finals = ([run.curve[-1].success for run in runs] for runs in self.by_method.values())
        return round(SHARE_OF_BEST * float(max(map(interquartile_mean, finals))), 9)

    def summary(self, target: float | None = None) -> dict[str, Summary]:
        """Each method's figures, quickest first. Any `target` will do, up to where the runs were stopped."""
        target = self.target if target is None else target
        if not 0 <= target <= min(1, stop_at := float(self.settings["stop_at"])):
            raise ValueError(
                f"target={target!r} is not allowed: expected a success rate up to {min(1, stop_at)}, "
                "where the runs were stopped."
            )
        summaries = {method: _summarise(runs, target) for method, runs in self.by_method.items()}
        return dict(
            sorted(summaries.items(), key=lambda row: (row[1].steps_to_recover[0], -row[1].final_success[0]))
        )

    def curves(self, method: str, steps: Iterable[float], field: str = "success") -> NDArray[np.float64]:
        """`field` for each seed at each of `steps`: its last measured value, and 0 before the first."""
        rows = []
        for run in self.by_method[method]:
            values = np.array([0.0, *(getattr(point, field) for point in run.curve)])
            rows.append(values[np.searchsorted([point.steps for point in run.curve], list(steps), "right")])
        return np.array(rows)

    def table(self) -> list[dict[str, str]]:
        return [
            {
                "Method": method,
                "Recovered": f"{row.recovered} of {row.runs}",
                "Steps to recover": f"{row.steps_to_recover:,.0f}",
                "Failed episodes": f"{row.failed_episodes:,.0f}",
                "Final success": f"{row.final_success:.1%}",
                "Starts kept": f"{row.starts_kept:.1%}",
            }
            for method, row in self.summary().items()
        ]

    def headline(self) -> str:
        target, starts = self.target, self.settings["scenario"]["eval_episodes"]
        text = (
            f"Recovered means {target:.1%} success on {starts} held-out starts, within {self.budget:,} steps."
        )
        if len({tuple(run.seed for run in runs) for runs in self.by_method.values()}) > 1:
            text += " The methods were not all run on the same seeds."
        unbroken = {run.seed for run in self.runs if run.recovery(target) is run.curve[0]}
        if unbroken and self.settings["scenario"]["old_policy"] is not None:
            text += f" On {len(unbroken)} of the seeds the old policy already does that well: 0 steps."
        return text

    def to_json(self) -> dict[str, Any]:
        """The figures as plain values, with None for "never" and for "does not apply"."""
        methods: dict[str, dict[str, Any]] = {}
        for method, row in self.summary().items():
            methods[method] = {"seeds": [run.seed for run in self.by_method[method]]}
            for name, value in row._asdict().items():
                if isinstance(value, Estimate):
                    centre, *ends = (number if math.isfinite(number) else None for number in value)
                    methods[method] |= {name: centre, f"{name}_interval": ends}
                else:
                    methods[method][name] = value
        return {"scenario": self.name, "budget": self.budget, "target": self.target, "methods": methods}

    def write_tables(self, folder: Path) -> None:
        """Write a row a run, a row a checkpoint, the summary, and the settings and versions."""
        target = self.target
        runs = [run for runs in self.by_method.values() for run in runs]
        labels = [{"scenario": self.name, "method": run.method, "seed": run.seed} for run in runs]
        results = [
            label
            | _outcome(run, target)
            | {"steps": run.curve[-1].steps, "cpu_seconds": round(run.seconds, 3)}
            for label, run in zip(labels, runs, strict=True)
        ]
        points = [
            label | point._asdict() for label, run in zip(labels, runs, strict=True) for point in run.curve
        ]
        write_csv(folder / "results.csv", results)
        write_csv(folder / "curves.csv", points)
        write_text(folder / "summary.json", json_text(self.to_json()))
        write_text(folder / "settings.json", json_text({**self.settings, "versions": self.versions}))

    def __repr__(self) -> str:
        return f"{self.name}: {self.headline()}\n\n{markdown_table(self.table())}"

    def _repr_html_(self) -> str:
        from gym_restructure.experiments.reporting import overview

        return overview(self)


def record_from(result: Result) -> RunRecord:
    curve = [Checkpoint(int(a), int(b), int(c), *rates) for a, b, c, *rates in result["curve"]]
    return RunRecord(**{**result, "curve": curve})


def _outcome(run: RunRecord, target: float) -> dict[str, Any]:
    recovery, last = run.recovery(target), run.curve[-1]
    return {
        "recovered": recovery is not None,
        "steps_to_recover": math.inf if recovery is None else recovery.steps,
        "failed_episodes": (recovery or last).failed_episodes,
        "final_success": last.success,
        "final_return": last.mean_return,
        "starts_kept": last.kept,
    }


def _summarise(runs: list[RunRecord], target: float) -> Summary:
    outcomes = [_outcome(run, target) for run in runs]
    column = {name: [outcome[name] for outcome in outcomes] for name in outcomes[0]}
    return Summary(
        runs=len(runs),
        recovered=sum(column["recovered"]),
        steps_to_recover=estimate(column["steps_to_recover"], np.median),
        failed_episodes=estimate(column["failed_episodes"], np.median),
        final_success=estimate(column["final_success"], interquartile_mean),
        final_return=estimate(column["final_return"], interquartile_mean),
        starts_kept=estimate(column["starts_kept"], interquartile_mean),
    )
