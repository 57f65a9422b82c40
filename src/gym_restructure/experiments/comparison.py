"""The runs of a comparison, and what they come to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.experiments.jobs import stored_jobs
from gym_restructure.experiments.level import ceiling, default_level, reference_scores
from gym_restructure.experiments.records import RunRecord
from gym_restructure.experiments.summary import Summary, outcome, score_format, summarise, table_row
from gym_restructure.io.archive import PathLike
from gym_restructure.reports import page
from gym_restructure.reports.statistics import Estimate
from gym_restructure.reports.tables import json_text, markdown_table, write_csv, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OUTPUTS = ("results.csv", "curves.csv", "summary.json", "settings.json")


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
    def load(cls, folder: PathLike) -> Comparison:
        """Read every run in a folder, whenever it was added.

        Args:
            folder: What `compare` was given as `out`.
        """
        stored = stored_jobs(folder)
        if not stored:
            raise ValueError(f"{folder} holds no finished runs.")
        try:
            runs = [RunRecord.from_json(job.result) for job in stored]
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
    def objective(self) -> str:
        """Whether the scores are rates of "success", or the mean "return"."""
        return self.runs[0].objective

    @property
    def by_method(self) -> dict[str, list[RunRecord]]:
        methods: dict[str, list[RunRecord]] = {}
        for run in sorted(self.runs, key=lambda run: (run.method, run.seed)):
            methods.setdefault(run.method, []).append(run)
        return methods

    @cached_property
    def target(self) -> float:
        """The score that counts as recovered: the scenario's, else 80% of the way from broken to best.

        It is infinite if no method gains clearly on the broken policy.
        """
        target = self.settings["scenario"]["target"]
        return default_level(self.by_method.values()) if target is None else float(target)

    def level_of(self, run: RunRecord) -> float:
        """The `target`, but by default no more than this seed's old policy scored before the change.

        Args:
            run: One of `runs`.
        """
        if self.settings["scenario"]["target"] is None and math.isfinite(self.target):
            return min(self.target, ceiling(run.objective, run.before))
        return self.target

    def summary(self, target: float | None = None) -> dict[str, Summary]:
        """Each method's figures, quickest first.

        Args:
            target: Another score to count as recovered, up to the one at which the runs were stopped.
        """
        if target is None:
            return dict(self._default_summary)
        highest = min(float(self.settings["stop_at"] or math.inf), *(run.stop_at for run in self.runs))
        lowest, highest = (0.0, min(highest, 1)) if self.objective == "success" else (-math.inf, highest)
        if not lowest <= target <= highest:
            raise ValueError(
                f"target={target!r} is not allowed: expected a score from {lowest:g} up to {highest:g}, "
                "where the runs were stopped."
            )
        return self._summary(target)

    @cached_property
    def _default_summary(self) -> dict[str, Summary]:
        return self._summary(None)

    def _summary(self, target: float | None) -> dict[str, Summary]:
        rows = {
            method: summarise(
                [outcome(run, self.level_of(run) if target is None else target) for run in runs]
            )
            for method, runs in self.by_method.items()
        }

        def rank(method: str) -> tuple[float, float]:
            return rows[method].steps_to_recover.value, -rows[method].final_score(self.objective).value

        return {method: rows[method] for method in sorted(rows, key=rank)}

    def curves(self, method: str, steps: Iterable[float], field: str | None = None) -> NDArray[np.float64]:
        """Return `values[seed, step]`, each the last that was measured.

        Args:
            method: The method's label.
            steps: The real steps at which to read the curves.
            field: A field of `Checkpoint`. By default the score. Before the first checkpoint, the score is
                the broken policy's, and any other field is 0.
        """
        rows, steps = [], list(steps)
        for run in self.by_method[method]:
            measured = [run.broken, *run.scores]
            if field is not None:
                measured = [0.0, *(getattr(point, field) for point in run.curve)]
            rows.append(
                np.array(measured)[np.searchsorted([point.steps for point in run.curve], steps, "right")]
            )
        return np.array(rows)

    def figure(self) -> "Figure":  # noqa: UP037  (Else `inspect.signature` would raise.)
        """Each method's score against its real steps."""
        from gym_restructure.reports.recovery import recovery_figure

        first = min((point.steps for run in self.runs for point in run.curve if point.steps), default=1)
        steps = np.geomspace(first * 0.8, float(self.budget), 160)
        curves = {method: self.curves(method, steps) for method in self.summary()}
        return recovery_figure(steps, curves, self.target, self.objective)

    def table(self) -> list[dict[str, str]]:
        """A row for each method, without the columns that apply to none."""
        rows = [
            {"Method": method, **table_row(row, self.objective)} for method, row in self.summary().items()
        ]
        unused = {"Verified at": "n/a", "Failed episodes": "n/a", "Starts kept": "n/a", "Free steps": "0"}
        shown = [name for name in rows[0] if any(row[name] != unused.get(name) for row in rows)]
        return [{name: row[name] for name in shown} for row in rows]

    def headline(self) -> str:
        """What counts as recovered, and what a reader should know before reading the table."""
        broken, before = reference_scores(self.runs)
        written = score_format(self.objective, max(abs(broken), abs(before or 0)))
        has_old_policy = self.settings["scenario"]["old_policy"] is not None
        score = "a success rate" if self.objective == "success" else "a mean return"
        subject = "The old policy has" if has_old_policy else "Random actions have"
        text = f"{subject} {score} of {broken:{written}}"
        text += "." if before is None else f", and had {before:{written}} before the change."
        if math.isinf(self.target):
            text += " No method gains clearly on that, so none recovered."
        else:
            text += (
                f" Recovered means {self.target:{written}} on {self.settings['scenario']['eval_episodes']} "
                f"held-out starts, at three checkpoints in a row within {self.budget:,} steps."
            )
        if "objective" not in self.settings["scenario"]:
            text += (
                " Version 0.1 made these runs: it stopped each at its first touch, which is taken to last."
            )
        if len({tuple(run.seed for run in runs) for runs in self.by_method.values()}) > 1:
            text += " The methods were not all run on the same seeds."
        if has_old_policy and (
            unbroken := {run.seed for run in self.runs if run.broken >= self.level_of(run)}
        ):
            text += f" On {len(unbroken)} of the seeds the old policy already does that well."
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
        broken, before = reference_scores(self.runs)
        return {
            "scenario": self.name,
            "budget": self.budget,
            "objective": self.objective,
            "score_before": before,
            "score_broken": broken,
            "target": self.target if math.isfinite(self.target) else None,
            "methods": methods,
        }

    def write_tables(self, folder: Path) -> None:
        """Write a row a run, a row a checkpoint, the summary, and the settings and versions.

        Args:
            folder: Where to write them.
        """
        runs = [run for runs in self.by_method.values() for run in runs]
        labels = [{"scenario": self.name, "method": run.method, "seed": run.seed} for run in runs]
        results = [
            label | outcome(run, self.level_of(run)) | {"steps": run.curve[-1].steps}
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
        from gym_restructure.reports.figures import png_bytes
        from gym_restructure.reports.recovery import CAPTION

        headline = page.paragraph(f"{self.name}: {self.headline()}")
        return headline + page.table(self.table()) + page.image(png_bytes(self.figure()), CAPTION)
