"""The report of a repair."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.io.archive import PathLike
from gym_restructure.repairing import RepairResult, SuccessRate
from gym_restructure.reports import page
from gym_restructure.reports.evidence import Mended, evidence, saved_image
from gym_restructure.reports.figures import COLOURS, new_figure
from gym_restructure.reports.starts import held_out_starts
from gym_restructure.reports.tables import json_text, write_text
from gym_restructure.reports.versions import versions

MOST_STAGES = 4
EPISODES_A_STAGE = 20
STARTS_TRIED_FOR_THE_ANIMATION = 5


def report_repair(result: RepairResult, env: gym.Env[Any, Any], out: PathLike) -> Path:
    """Write `report.html` and its figures in the folder `out`, and return the report's path.

    The pictures play some more episodes in `env`. The report says how many steps they took.
    """
    folder, runner = Path(out), Runner(env)
    rows = [
        {
            "": name,
            "Success": f"{rate.rate:.1%}",
            "95% interval": f"{rate.low:.1%} to {rate.high:.1%}",
            "Episodes": f"{rate.successes} of {rate.episodes}",
        }
        for name, rate in (
            ("Before", result.before),
            ("After", result.after),
            ("Working starts kept", result.kept),
        )
        if rate.episodes
    ]
    cost = f"{result.env_steps:,} env steps of a budget of {result.budget:,}, in {result.seconds:.1f} s"
    caption = (
        "Success against the steps that the repair had taken, with 95% intervals. "
        f"The patches on the way were scored afterwards, on {EPISODES_A_STAGE} starts each."
    )
    curve = saved_image(_recovery_figure(result, runner), folder / "recovery", caption)
    mended = _mended(result, runner)
    parts = [
        page.paragraph(f"The repair took {cost}."),
        page.table(rows) if rows else "",
        *map(page.paragraph, result.notes),
        page.section("The rules", page.rules(result.explanations, result.clauses)),
        page.section("Recovery", curve),
        evidence(
            runner, result.success, result.old_episodes, result.describer, result.clauses, mended, folder
        ),
        page.note(
            f"The pictures took {runner.steps:,} more env steps, which are no part of the repair's cost."
        ),
        page.section(
            "Details", page.folded("Figures and versions", json_text(result.to_json() | versions()))
        ),
    ]
    name = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
    return write_text(folder / "report.html", page.document(f"{name}: {result.status}", parts))


def _recovery_figure(result: RepairResult, runner: Runner) -> Figure:
    points = [(0, result.before)]
    stages = result.history[:: -(-len(result.history) // MOST_STAGES) or 1]
    for steps, policy in stages:
        actor = Actor(policy, runner.env.action_space)
        wins = sum(
            result.success(runner.play(actor, start)) for start in held_out_starts(0, EPISODES_A_STAGE)
        )
        points.append((steps, SuccessRate(wins, EPISODES_A_STAGE)))
    points.append((result.env_steps, result.after))
    steps, rate, low, high = np.array([(steps, each.rate, each.low, each.high) for steps, each in points]).T
    figure, axes = new_figure()
    axes.plot(steps, rate, "o-", drawstyle="steps-post", color=COLOURS[0])
    axes.fill_between(steps, low, high, step="post", color=COLOURS[0], alpha=0.15, linewidth=0)
    axes.vlines(steps[-1], low[-1], high[-1], color=COLOURS[0], alpha=0.4, linewidth=3)
    axes.set(xlabel="Real env steps", ylabel="Success", ylim=(-0.02, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _mended(result: RepairResult, runner: Runner) -> Mended | None:
    if result.status not in ("repaired", "improved"):
        return None
    failures = [episode for episode, succeeded in result.old_episodes if not succeeded]
    old, new = (Actor(policy, runner.env.action_space) for policy in (result.old_policy, result.policy))
    for failure in failures[:STARTS_TRIED_FOR_THE_ANIMATION]:
        episode = runner.play(new, failure.seed)
        if result.success(episode):
            whole = failure if failure.finished else runner.play(old, failure.seed)
            return Mended(whole, episode.actions, "the repaired policy")
    return None
