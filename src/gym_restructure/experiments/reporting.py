"""The report of a comparison."""

import math
from contextlib import closing
from pathlib import Path

from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.core.randomness import isolated
from gym_restructure.core.situations import Describer
from gym_restructure.experiments.comparison import Comparison
from gym_restructure.experiments.records import RunRecord
from gym_restructure.experiments.scenario import ReturnAtLeast, Scenario
from gym_restructure.experiments.scoring import success_or_flag
from gym_restructure.experiments.summary import HOW_TO_READ
from gym_restructure.io.archive import PathLike
from gym_restructure.reports import page, recovery
from gym_restructure.reports.evidence import Mended, evidence, saved_image, unless_it_fails
from gym_restructure.reports.failure_map import MOST_EPISODES
from gym_restructure.reports.starts import held_out_starts
from gym_restructure.reports.tables import json_text, write_text

STEPS_FOR_THE_MAP = 5_000


def report_comparison(comparison: Comparison, scenario: Scenario, out: PathLike) -> Path:
    """Write `report.html`, and its figures beside it.

    Args:
        comparison: The runs.
        scenario: What they ran on. Its old policy plays a few more episodes, for the pictures.
        out: The folder to write in.
    """
    folder = Path(out)
    ranked = [comparison.by_method[method] for method in comparison.summary()]
    settings = json_text({**comparison.settings, "versions": comparison.versions})
    parts = [
        page.paragraph(scenario.summary),
        page.paragraph(comparison.headline()),
        page.table(comparison.table()),
        page.note(HOW_TO_READ),
        saved_image(comparison.figure(), folder / "recovery", recovery.CAPTION),
        page.section("What was learned", *map(_rules, ranked)),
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
        words, clauses = _noted(run, "explanations"), _noted(run, "clauses")
        if len(words) > len(clauses) > 0:  # Not every part of a fix is a rule, so they cannot be paired.
            clauses = [""] * (len(words) - 1) + ["\n".join(clauses)]
        if rules := page.rules(words, clauses):
            return page.paragraph(f"{run.method}, seed {run.seed}:") + rules
    return ""


def _evidence(runs: list[RunRecord], scenario: Scenario, out: Path) -> str:
    run = next((run for run in runs if run.mended), runs[0])
    if scenario.old_policy is None or math.isnan(run.curve[-1].success):
        return ""
    success = (
        success_or_flag(scenario.success) if run.failure_line is None else ReturnAtLeast(run.failure_line)
    )
    with isolated(run.seed), closing((scenario.make_scoring_env or scenario.make_env)()) as env:
        runner = Runner(env)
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
