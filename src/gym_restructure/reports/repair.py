"""The report of a repair."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import Success
from gym_restructure.core.policies import Actor
from gym_restructure.core.spaces import key_function
from gym_restructure.fixes import NO_FIX, FixedPolicy
from gym_restructure.fixes.limits import Limits
from gym_restructure.ilp import show
from gym_restructure.io.archive import PathLike
from gym_restructure.repairing import RepairResult, SuccessRate
from gym_restructure.repairing.estimates import MeanReturn, amount
from gym_restructure.reports import page
from gym_restructure.reports.evidence import failures, saved_animation, saved_image, unless_it_fails
from gym_restructure.reports.failure_map import Judged
from gym_restructure.reports.figures import COLOURS, new_figure
from gym_restructure.reports.filming import MOST_FRAMES, RecordedActions, drawing, film, side_by_side, stills
from gym_restructure.reports.regions import JudgedStep, RuleRegion, regions, some_steps
from gym_restructure.reports.starts import held_out_starts
from gym_restructure.reports.tables import json_text, write_text
from gym_restructure.reports.traces import traces_figure
from gym_restructure.reports.versions import versions

MOST_STAGES = 4
EPISODES_A_STAGE = 3, 20
STEPS_A_STAGE = 3_000
STARTS_TRIED_FOR_THE_ANIMATION = 5
MOST_EXAMPLES = 4


def report_repair(result: RepairResult, env: gym.Env[Any, Any], out: PathLike) -> Path:
    """Write `report.html` and its figures, and return the report's path.

    The pictures play some more episodes in `env`, and the report says how many steps they took. Where the env
    cannot draw or step, the report says so in their place. They take no action that the repair forbade.

    The animation needs `rgb_array` rendering. Without a screen, MuJoCo needs EGL or OSMesa (Debian's
    `libosmesa6`), which is found unless `MUJOCO_GL` is set.

    Args:
        result: What `repair` returned.
        env: The changed env, or one like it.
        out: The folder to write in.

    Example:
        >>> from gym_restructure import repair
        >>> lake = gym.make("FrozenLake-v1", desc=["SH", "FG"], is_slippery=False)
        >>> report_repair(repair(lambda obs: 2, lake, seed=0), lake, "report").name
        'report.html'
    """
    limits = result.policy.limits
    folder, runner = Path(out), Runner(env if limits.forbid is None else _WithinLimits(env, limits))
    details = json_text(result.to_json() | versions())
    result, addition = _completed(result, runner)
    success, meaning = _success(result)
    episodes = [(episode, success(episode) if meaning else flag) for episode, flag in result.old_episodes]
    steps = some_steps(episodes)
    found = regions(result.policy.fix, result.describer, steps)
    parts = [
        page.paragraph(result.verdict),
        _before_and_after(result),
        addition,
        page.paragraph(f"The repair took {result.cost}."),
        page.paragraph(" ".join(result.notes)),
        page.section("What changed", _diagnosis(result, folder)),
        page.section("The fix", *_fix(result, runner, steps, found, folder)),
        failures(runner, episodes, result.describer, result.clauses, folder, found, meaning)
        if episodes
        else "",
        page.section(
            "Before and after",
            unless_it_fails(lambda: _recovery(result, runner, folder)),
            unless_it_fails(lambda: _animation(result, runner, success, episodes, folder)),
        ),
        page.note(
            f"The pictures took {runner.steps:,} more env steps, which are no part of the repair's cost."
        ),
        page.section("Details", page.folded("Figures and versions", details)),
    ]
    name = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
    return write_text(folder / "report.html", page.document(f"{name}: {result.status}", parts))


class _WithinLimits(gym.Wrapper[Any, Any, Any, Any]):
    """Stops at a forbidden action. A recorded one may be, if the env does not replay its seeds."""

    def __init__(self, env: gym.Env[Any, Any], limits: Limits) -> None:
        super().__init__(env)
        self._limits = limits
        self._observation: Any = None

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(**arguments)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._limits.forbids(self._observation, action):
            raise RuntimeError("the env did not replay an episode, and its next action was forbidden.")
        outcome = self.env.step(action)
        self._observation = outcome[0]
        return outcome


def _old_policy(result: RepairResult) -> FixedPolicy:
    """The old policy as the repair played it: within the limits."""
    return FixedPolicy(result.old_policy, NO_FIX, result.describer, result.policy.limits)


def _completed(result: RepairResult, runner: Runner) -> tuple[RepairResult, str]:
    """Play each policy of which the repair scored no episode, and return a note on that."""

    def scored(policy: Any) -> tuple[list[tuple[Episode, bool]], SuccessRate, MeanReturn]:
        actor, first_step, judged = Actor(policy, runner.env.action_space), runner.steps, []
        for start in held_out_starts(0, EPISODES_A_STAGE[1]):
            judged.append((episode := runner.play(actor, start), result.success(episode)))
            if len(judged) >= EPISODES_A_STAGE[0] and runner.steps - first_step >= STEPS_A_STAGE:
                break
        flags = [flag for _, flag in judged if _knows_success(result)]
        return (
            judged,
            SuccessRate(sum(flags), len(flags)),
            MeanReturn.of([each.total_reward for each, _ in judged]),
        )

    def play() -> str:
        nonlocal result
        rows = []
        if not result.old_episodes:
            judged, rate, mean = scored(_old_policy(result))
            result = replace(result, old_episodes=judged, before=rate, return_before=mean)
            rows.append("old")
        if result.policy.fix and not result.return_after.episodes:
            _, rate, mean = scored(result.policy)
            result = replace(result, after=rate, return_after=mean)
            rows.append("repaired")
        whose = " and the ".join(rows)
        words = (
            f"The episodes of the {whose} policy were played for this report, and are no part of the verdict."
        )
        return page.note(words) if rows else ""

    note = unless_it_fails(play)
    return result, note


def _knows_success(result: RepairResult) -> bool:
    return bool(result.before.episodes or result.after.episodes) or result.level is not None


def _success(result: RepairResult) -> tuple[Success, str]:
    """The test of an episode and, if it is only a line drawn across the returns, a sentence that says so."""
    if _knows_success(result):
        return result.success, ""
    line, reason = result.target, "the target"
    if line is None:
        returned = result.return_after if result.policy.fix else result.return_before
        line, reason = returned.mean, "the returned policy's mean"
    meaning = f"Here a failure is a return below {amount(line)}, {reason}."
    return lambda episode: episode.total_reward >= line, meaning


def _before_and_after(result: RepairResult) -> str:
    stages = [("Before", result.before, result.return_before), ("After", result.after, result.return_after)]
    rows = [
        {"": name, **({"Success": rate} if _knows_success(result) else {}), "Mean return": mean}
        for name, rate, mean in (stages if result.policy.fix else [("The old policy", *stages[0][1:])])
    ]
    kept = f"Of {result.kept.episodes} starts that worked before, {result.kept.successes} still do."
    return page.table(rows) + page.paragraph(kept if result.kept.episodes else "")


def _diagnosis(result: RepairResult, folder: Path) -> str:
    if result.diagnosis is None:
        return ""
    caption = "Each real step, and what the old env and the twin predict for it from the step before."
    lines, count = str(result.diagnosis).splitlines(), len(result.diagnosis.changes)
    count += sum(len(change.rivals) for change in result.diagnosis.changes)
    words = "".join(map(page.paragraph, [*lines[:count], " ".join(lines[count:])]))
    return words + saved_image(traces_figure(result.diagnosis.traces), folder / "diagnosis", caption)


def _fix(
    result: RepairResult, runner: Runner, steps: list[JudgedStep], found: list[RuleRegion], folder: Path
) -> list[str]:
    statements, share = result.statements, result.changed_share
    totals = {flag: sum(step.succeeded == flag for step in steps) for flag in (False, True)}
    rows = []
    for number in sorted({region.number for region in found if steps}):
        own = {id(step): step for region in found if region.number == number for step in region.steps}
        rows.append({"Rule": str(number)})
        for flag, noun in ((False, "failures"), (True, "successes")):
            if totals[flag]:
                count = sum(step.succeeded == flag for step in own.values())
                rows[-1][f"Applies in the old policy's {noun}"] = f"at {count:,} of {totals[flag]:,} steps"
    return [
        page.rules([each.words for each in statements], [each.clause or "" for each in statements]),
        page.paragraph("" if share is None else f"It changes {share:.0%} of the steps."),
        page.table(rows) if rows else "",
        unless_it_fails(lambda: _examples(result, runner, found, folder))
        if result.describer.is_relational
        else "",
    ]


def _examples(result: RepairResult, runner: Runner, found: Sequence[RuleRegion], folder: Path) -> str:
    """Relations have no axes to draw a region on, so show states that lie in it."""
    key, describer = key_function(runner.env.observation_space), result.describer
    # A fix with memory has no answer for one step alone.
    fixed = None if result.policy.fix.has_memory else result.policy.detached()
    shots: dict[Any, Any] = {}
    for region in found if fixed else ():
        distinct = {key(step.episode.observations[step.time]): step for step in reversed(region.steps)}
        for state, (episode, time, _) in list(distinct.items())[: max(1, MOST_EXAMPLES // len(found))]:
            with drawing(runner.env):
                taken = film(runner, episode.seed, RecordedActions(episode.actions), time or 1, time)
            if key(taken.episode.observations[-1]) == state and len(shots) < MOST_EXAMPLES:
                mask = episode.masks[time] if episode.masks else None
                new = Actor(fixed, runner.env.action_space)(episode.observations[time], mask)
                old, new = (show(describer.action_term(action)) for action in (episode.actions[time], new))
                shots[state] = taken.frames[time], f"Rule {region.number}: {new}\nand not {old}"
    return saved_image(
        stills(list(shots.values())), folder / "rules", "Some states in which the rules apply."
    )


def _recovery(result: RepairResult, runner: Runner, folder: Path) -> str:
    if not result.policy.fix:
        return ""
    points = [(0, result.before, result.return_before)]
    stages = [stage for stage in result.history if stage[1].fix != result.policy.fix and stage[1].fix]
    longest = max((len(episode) for episode, _ in result.old_episodes), default=STEPS_A_STAGE)
    count = int(np.clip(STEPS_A_STAGE // max(longest, 1), *EPISODES_A_STAGE))
    for steps, policy in stages[:: -(-len(stages) // MOST_STAGES) or 1]:
        actor = Actor(policy, runner.env.action_space)
        played = [runner.play(actor, start) for start in held_out_starts(0, count)]
        wins = SuccessRate(sum(map(result.success, played)), count)
        points.append((steps, wins, MeanReturn.of([episode.total_reward for episode in played])))
    found_at = [steps for steps, policy in result.history if policy.fix == result.policy.fix]
    points += [(steps, result.after, result.return_after) for steps in (*found_at[-1:], result.env_steps)]
    caption = "The best policy so far against the steps that the repair had taken, with 95% intervals."
    caption += f" The fixes on the way were scored afterwards, on {count} starts each." * bool(stages)
    return saved_image(
        _recovery_figure(result, sorted(points, key=lambda each: each[0])), folder / "recovery", caption
    )


def _recovery_figure(result: RepairResult, points: list[tuple[int, SuccessRate, MeanReturn]]) -> Figure:
    panels = {"Mean return": ([(each.mean, each.low, each.high) for *_, each in points], result.target)}
    if _knows_success(result):
        panels = {
            "Success": ([(each.rate, each.low, each.high) for _, each, _ in points], result.level)
        } | panels
    figure, grid = new_figure(1, len(panels), squeeze=False)
    steps = [each[0] for each in points]
    for axes, (name, (values, goal)) in zip(grid[0], panels.items(), strict=True):
        centre, low, high = np.transpose(values)
        axes.plot(steps, centre, "o-", drawstyle="steps-post", color=COLOURS[0])
        axes.fill_between(steps, low, high, step="post", color=COLOURS[0], alpha=0.15, linewidth=0)
        axes.vlines(steps[-1], low[-1], high[-1], color=COLOURS[0], alpha=0.4, linewidth=3)
        axes.set(xlabel="Real env steps", ylabel=name)
        if goal is not None and math.isfinite(goal):
            axes.axhline(goal, color=COLOURS[-1], linestyle=":")
            axes.annotate(
                "goal", (0.6, goal), (0, -12), ("axes fraction", "data"), "offset points", color=COLOURS[-1]
            )
        if name == "Success":
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _animation(result: RepairResult, runner: Runner, success: Success, episodes: Judged, folder: Path) -> str:
    """Both policies play live, since recorded actions soon go astray in an env with any noise."""
    failed = sorted(
        (episode for episode, succeeded in episodes if not succeeded), key=lambda each: each.total_reward
    )
    if not (result.policy.fix and failed):
        return ""
    old, new = (Actor(policy, runner.env.action_space) for policy in (_old_policy(result), result.policy))

    def ending(episode: Episode) -> str:
        if _knows_success(result):
            return "succeeds" if success(episode) else "fails"
        return f"return {amount(episode.total_reward)}"

    def is_better(after: Episode, before: Episode) -> bool:
        return (
            success(after) > success(before)
            if _knows_success(result)
            else after.total_reward > before.total_reward
        )

    with drawing(runner.env):
        # The middle failure first: the worst would flatter the fix.
        middle = len(failed) // 2
        for failure in (failed[middle:] + failed[:middle])[:STARTS_TRIED_FOR_THE_ANIMATION]:
            if not is_better(rehearsal := runner.play(new, failure.seed), failure):
                continue
            stride = -(-max(len(failure), len(rehearsal)) // MOST_FRAMES)
            before, after = (film(runner, failure.seed, actor, stride) for actor in (old, new))
            if is_better(after.episode, before.episode):
                key = key_function(runner.env.observation_space)
                is_one = key(before.episode.observations[0]) == key(after.episode.observations[0])
                caption = "A start that the fix helps" if is_one else "An episode each"
                gif = side_by_side(runner.env, before, after, ending)
                return saved_animation(
                    gif, folder, f"{caption}, played by the old policy and by the repaired one."
                )
    return page.note("There is no animation: the fix did better from none of the starts that were tried.")
