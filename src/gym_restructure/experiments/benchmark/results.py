"""The benchmark's tables, as Markdown, JSON and an HTML report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_restructure.experiments.benchmark import ratios
from gym_restructure.experiments.comparison import Comparison
from gym_restructure.experiments.level import reference_scores
from gym_restructure.experiments.summary import HOW_TO_READ, score_format
from gym_restructure.reports import page
from gym_restructure.reports.tables import Rows, json_text, markdown_table, write_text

OUTPUTS = ("benchmark.md", "benchmark.json", "benchmark.html")

_HOW_TO_READ = (
    "Steps are medians, with (runs that recovered/runs). A pair a / b is repair's figure and the better "
    "baseline's. Failed episodes and the baseline's CPU time are counted up to the recovery; repair's CPU "
    "time is that of its whole run."
)


@dataclass(frozen=True)
class BenchmarkResults:
    """Each suite's comparisons, and a line for each run that raised. Printing it gives the tables."""

    suites: Mapping[str, Sequence[Comparison]]
    failures: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        suites = {
            suite: {
                "means": {method: ratios.means(found) for method, found in _ratios(comparisons).items()},
                "ratios": _ratios(comparisons),
                "cases": [comparison.to_json() for comparison in comparisons],
            }
            for suite, comparisons in self.suites.items()
        }
        return {"suites": suites, "failures": list(self.failures)}

    def write(self, folder: Path) -> None:
        """Write the tables, and a report that adds each case's own table and curves."""
        parts = [page.table(part) if isinstance(part, list) else _html(part) for part in self._parts()]
        cases = [
            page.section(case.name, page.paragraph(case.settings["scenario"]["summary"]), case._repr_html_())
            for comparisons in self.suites.values()
            for case in comparisons
        ]
        report = page.document("Benchmark", [*parts, page.note(HOW_TO_READ), *cases])
        for name, text in zip(OUTPUTS, (f"{self}\n", json_text(self.to_json()), report), strict=True):
            write_text(folder / name, text)

    def __str__(self) -> str:
        return "\n\n".join(part if isinstance(part, str) else markdown_table(part) for part in self._parts())

    def _parts(self) -> Iterator[Any]:
        """Headings, paragraphs and tables."""
        for suite, comparisons in self.suites.items():
            yield f"## {suite}"
            yield [_steps_row(each, _methods(comparisons)) for each in comparisons]
            for method, found in _ratios(comparisons).items():
                yield _means_text(method, ratios.means(found))
                yield _side_by_side(comparisons, method)
        yield f"{_HOW_TO_READ} {ratios.HOW_MEANS_COUNT}"
        yield from (f"Failed: {failure}" for failure in self.failures)


def _html(text: str) -> str:
    return page.section(text[3:], "\n") if text.startswith("## ") else page.paragraph(text)


def _methods(comparisons: Sequence[Comparison]) -> list[str]:
    names = {method for each in comparisons for method in each.by_method}
    return sorted(names, key=lambda name: (name not in ratios.REPAIRS, name))


def _ratios(comparisons: Sequence[Comparison]) -> dict[str, list[ratios.Ratio]]:
    found = {method: [ratios.ratio(each, method) for each in comparisons] for method in ratios.REPAIRS}
    return {method: list(filter(None, values)) for method, values in found.items() if any(values)}


def _written(comparison: Comparison, score: float | None) -> str:
    broken, before = reference_scores(comparison.runs)
    spec = score_format(comparison.objective, max(abs(broken), abs(before or 0)))
    return format(score, spec) if score is not None and math.isfinite(score) else "none"


def _steps_row(comparison: Comparison, methods: Sequence[str]) -> dict[str, str]:
    broken, before = reference_scores(comparison.runs)
    scores = {"Before": before, "Broken": broken, "Level": comparison.target}
    steps = {
        method: f"{row.steps_to_recover.centre:,.0f} ({row.recovered}/{row.runs})"
        for method, row in comparison.summary().items()
    }
    return {
        "Case": comparison.name,
        **{name: _written(comparison, score) for name, score in scores.items()},
        "Budget": f"{comparison.budget:,}",
        **{method: steps.get(method, "not run") for method in methods},
    }


def _side_by_side(comparisons: Sequence[Comparison], method: str) -> Rows:
    rows = []
    for comparison in comparisons:
        if (ratio := ratios.ratio(comparison, method)) is None:
            continue
        ours, theirs = pair = [comparison.summary()[name] for name in (method, ratio.baseline)]
        finals = (_written(comparison, row.final_score(comparison.objective).value) for row in pair)
        seconds = ratios.seconds_to_recover(comparison, ratio.baseline)
        rows.append(
            {
                "Case": comparison.name,
                "Ratio": _times(ratio.value) + " (apart)" * bool(ratio.apart),
                "Against": ratio.baseline,
                "First touch": f"{ours.first_touch.centre:,.0f} / {theirs.first_touch.centre:,.0f}",
                "Verified at": f"{ours.steps_to_verify.centre:,.0f}",
                "Final score": " / ".join(finals),
                "Failed episodes": " / ".join(f"{row.failed_episodes.centre:,.0f}" for row in pair),
                "CPU s": f"{ours.cpu_seconds.value:,.1f} / {seconds:,.1f}",
                "Free steps": f"{ours.free_steps.centre:,.0f}",
                "Starts kept": f"{ours.starts_kept.centre:.1%}",
            }
        )
    return rows


def _means_text(method: str, means: Mapping[str, Any]) -> str:
    text = f"{method}: a geometric mean of {_times(means['geometric_mean'])} over {means['cases']} case"
    text += "s" * (means["cases"] > 1)
    if means["apart"] and (rest := means["geometric_mean_of_the_rest"]) is not None:
        text += f", and {_times(rest)} over the {means['cases'] - len(means['apart'])} not listed apart"
    text += f". The worst is {means['worst']['case']}, at {_times(means['worst']['ratio'])}."
    apart = "; ".join(f"{case} ({why})" for case, why in means["apart"].items())
    return f"{text} Listed apart: {apart}." if apart else text


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
