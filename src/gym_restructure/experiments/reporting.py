"""The report of a comparison."""

from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gym_restructure.core.episodes import Runner
from gym_restructure.core.objectives import success_test
from gym_restructure.core.policies import Actor
from gym_restructure.core.situations import Describer
from gym_restructure.experiments.comparison import HOW_TO_READ, Comparison
from gym_restructure.experiments.isolation import isolated
from gym_restructure.experiments.runs import RunRecord
from gym_restructure.experiments.scenarios import Scenario
from gym_restructure.io.archive import PathLike
from gym_restructure.reports import page
from gym_restructure.reports.evidence import Mended, evidence, saved_image, unless_it_fails
from gym_restructure.reports.failure_map import MOST_EPISODES
from gym_restructure.reports.figures import new_figure, plot_band, png_bytes
from gym_restructure.reports.starts import held_out_starts
from gym_restructure.reports.statistics import interquartile_mean
from gym_restructure.reports.tables import json_text, write_text

STEPS_FOR_THE_MAP = 5_000
_CURVES_CAPTION = (
    "Success of the greedy policy on held-out starts: interquartile mean over seeds, with its 95% interval. "
    "A run that has ended keeps its last value."
)


def recovery_figure(comparison: Comparison, *, with_returns: bool = False) -> Figure:
    """Success against real steps, on a logarithmic axis since methods differ by orders of magnitude."""
    first = min((point.steps for run in comparison.runs for point in run.curve if point.steps), default=1)
    steps = np.geomspace(max(first, 1) * 0.8, float(comparison.budget), 160)
    figure, row = new_figure(1, 1 + with_returns, figsize=(8.4, 4), squeeze=False)
    for axes, field in zip(row[0], ("success", "mean_return"), strict=False):
        for index, method in enumerate(comparison.summary()):
            plot_band(axes, steps, comparison.curves(method, steps, field), method, index, interquartile_mean)
        axes.set(xscale="log", xlabel="Real env steps", ylabel=field.replace("_", " ").capitalize())
    axes = row[0, 0]
    axes.axhline(comparison.target, color="grey", linestyle=":", linewidth=1, label="target")
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def overview(comparison: Comparison) -> str:
    """The table and the curves, for a notebook."""
    curves = page.image(png_bytes(recovery_figure(comparison)), _CURVES_CAPTION)
    return (
        page.paragraph(f"{comparison.name}: {comparison.headline()}")
        + page.table(comparison.table())
        + curves
    )


def report_comparison(comparison: Comparison, scenario: Scenario, out: PathLike) -> Path:
    """Write `report.html`, and its figures beside it."""
    folder = Path(out)
    ranked = [comparison.by_method[method] for method in comparison.summary()]
    curves = recovery_figure(comparison, with_returns=scenario.old_policy is None)
    settings = json_text({**comparison.settings, "versions": comparison.versions})
    parts = [
        page.paragraph(scenario.summary),
        page.paragraph(comparison.headline()),
        page.table(comparison.table()),
        page.note(HOW_TO_READ),
        saved_image(curves, folder / "recovery", _CURVES_CAPTION),
        page.section("The rules that were learned", *map(_rules, ranked)),
        unless_it_fails(lambda: _evidence([run for runs in ranked for run in runs], scenario, folder)),
        page.section("Settings", page.folded("Settings and versions", settings)),
    ]
    return write_text(folder / "report.html", page.document(comparison.name, parts))


def _noted(run: RunRecord, name: str) -> list[str]:
    noted = run.notes.get(name) or []
    return [str(each) for each in (noted if isinstance(noted, list) else [noted])]


def _rules(runs: list[RunRecord]) -> str:
    """The rules of a method's first seed that has any."""
    for run in runs:
        if rules := page.rules(_noted(run, "explanations"), _noted(run, "clauses")):
            return page.paragraph(f"{run.method}, seed {run.seed}:") + rules
    return ""


def _evidence(runs: list[RunRecord], scenario: Scenario, out: Path) -> str:
    if scenario.old_policy is None:
        return ""
    run = next((run for run in runs if run.mended), runs[0])
    with isolated(run.seed), closing(scenario.make_env()) as env:
        runner, success = Runner(env), success_test(env, scenario.success)
        old = Actor(scenario.old_policy(run.seed), env.action_space)
        episodes = []
        for start in held_out_starts(run.seed, MOST_EPISODES):
            episode = runner.play(old, start)
            episodes.append((episode, success(episode)))
            if runner.steps >= STEPS_FOR_THE_MAP:
                break
        mended = run.mended and Mended(
            runner.play(old, run.mended["start"]),
            env.action_space.from_jsonable(run.mended["actions"]),
            f"the last policy of {run.method} (seed {run.seed})",
        )
        describer = Describer.for_env(env, scenario.features)
        html = evidence(runner, success, episodes, describer, _noted(run, "clauses"), mended or None, out)
    return html + page.note(f"These pictures took {runner.steps:,} env steps, which no method was charged.")
