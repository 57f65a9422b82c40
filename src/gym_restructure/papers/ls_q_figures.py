"""Figs. 3 to 7 of Uragami et al., the α × γ map, and an animation of the swing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from scipy.interpolate import CubicHermiteSpline

from gym_restructure.envs.swing.drawing import draw
from gym_restructure.envs.swing.robot import STEP_SECONDS, Robot, State
from gym_restructure.envs.swing.task import ACTIONS
from gym_restructure.io.archive import atomic_write
from gym_restructure.papers.ls_q_trials import BINS, EXPLORING_SETS, CloseUp, Results
from gym_restructure.reports.figures import COLOURS, new_figure, plot_band

CloseUps = Mapping[str, CloseUp]

FIRST_TRANSITION = 52  # Fig. 5 starts at this step
STEP_LABEL = f"Step of set {EXPLORING_SETS + 1}"
FRAMES_PER_STEP = 4
PANEL_PIXELS = 160


def learning_curves(results: Mapping[str, Results]) -> Figure:
    """Fig. 3."""
    figure, axes = new_figure()
    for index, (name, result) in enumerate(results.items()):
        plot_band(axes, np.arange(result["reward"].shape[1]) + 1, result["reward"], name, index)
    axes.axvline(EXPLORING_SETS + 1, color="grey", linewidth=0.8, linestyle=":")
    axes.annotate(" ε = 0", (EXPLORING_SETS + 1, 0), xytext=(0, 5), textcoords="offset points", color="grey")
    axes.set(xlabel="Set of 1,000 steps", ylabel="Reward per set", ylim=(0, None))
    axes.legend(frameon=False, loc="upper left")
    return figure


def bar_angles(close_ups: CloseUps) -> Figure:
    """Fig. 4."""
    figure, rows = new_figure(len(close_ups), figsize=(6.4, 4), sharex=True, sharey=True)
    for axes, colour, (name, shown) in zip(rows, COLOURS, close_ups.items(), strict=False):
        angles = shown.states[:, 0]
        turns = np.round(angles / (2 * np.pi))
        wraps = np.flatnonzero(np.diff(turns)) + 1
        steps = np.insert(np.arange(len(angles), dtype=float), wraps, np.nan)  # no line across the top
        axes.plot(
            steps, np.insert(angles - 2 * np.pi * turns, wraps, np.nan), ".-", color=colour, markersize=3
        )
        axes.set(title=f"{name}, seed {shown.seed}", ylabel="Bar angle (rad)", ylim=(-np.pi, np.pi))
    rows[-1].set_xlabel(STEP_LABEL)
    return figure


def transitions(close_ups: CloseUps) -> Figure:
    """Fig. 5. Each sector P lies where the robot is, and is split by W. The rings are R, bent innermost."""
    angles, speeds, hips = BINS
    figure, panels = new_figure(1, len(close_ups), figsize=(8.4, 4.6), subplot_kw={"projection": "polar"})
    slices = np.linspace(-np.pi, np.pi, 2 * angles * speeds + 1)
    for axes, colour, (name, shown) in zip(panels, COLOURS, close_ups.items(), strict=False):
        cells = shown.cells[FIRST_TRANSITION:]
        pairs, counts = np.unique(np.sort([cells[:-1], cells[1:]], axis=0).T, axis=0, return_counts=True)
        for pair, count in zip(pairs, counts, strict=True):
            ends = slices[1::2][pair // hips], hips + 0.5 - pair % hips
            # Staying in one state has no length, so it shows as a larger dot.
            size = 4 + 2.5 * np.sqrt(count) * (pair[0] == pair[1])
            axes.plot(*ends, "o-", color=colour, linewidth=0.8 * count**0.7, markersize=size, alpha=0.7)
        axes.vlines(slices[::2], 1, hips + 1, color="lightgrey", linewidth=0.5)
        axes.vlines(slices[:: 2 * speeds], 1, hips + 1, color="grey", linewidth=1)
        for index, middle in enumerate(slices[1::2]):
            axes.text(
                middle, hips + 1.25, f"W{index % speeds}", ha="center", va="center", size=7, color="grey"
            )
        for hip in range(hips):
            axes.text(np.pi, hips + 0.5 - hip, f" R{hip}", ha="left", va="center", size=8, color="grey")
        axes.set_theta_zero_location("S")
        axes.set_xticks(slices[speeds :: 2 * speeds] % (2 * np.pi), [f"P{angle}" for angle in range(angles)])
        axes.set_yticks(range(1, hips + 1), [])
        axes.tick_params(pad=14)
        axes.xaxis.grid(False)
        axes.set(title=f"{name}, steps {FIRST_TRANSITION} to {len(shown.cells) - 1}", ylim=(0, hips + 1))
    return figure


def _state_name(cell: int) -> str:
    return "(P{}, W{}, R{})".format(*np.unravel_index(cell, BINS))


def ls_and_counts(shown: CloseUp) -> Figure:
    """Fig. 6."""
    figure, (top, bottom) = new_figure(2, figsize=(6.4, 4.6), sharex=True)
    for action, (name, colour) in enumerate(zip(ACTIONS, COLOURS, strict=False)):
        top.plot(shown.preferences[:, action], color=colour, label=name)
        bottom.plot(shown.counts[:, action, 0], color=colour, label=f"{name}, greedy")
        bottom.plot(shown.counts[:, action, 1], color=colour, label=f"{name}, not", linestyle="--")
    top.set(title=f"LS-Q in {_state_name(shown.loop_cell)}", ylabel="LS value")
    bottom.set(xlabel=STEP_LABEL, ylabel="Count in the C-table")
    for axes in (top, bottom):
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def q_values(close_ups: CloseUps) -> Figure:
    """Fig. 7."""
    figure, rows = new_figure(len(close_ups), figsize=(6.4, 4.6), sharex=True)
    for axes, (name, shown) in zip(rows, close_ups.items(), strict=True):
        axes.set_prop_cycle(color=COLOURS)
        axes.plot(shown.values, label=ACTIONS)
        axes.set(title=f"{name} in {_state_name(shown.loop_cell)}", ylabel="Q-value")
    rows[0].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    rows[-1].set_xlabel(STEP_LABEL)
    return figure


def advantage_map(
    alphas: Sequence[float], gammas: Sequence[float], cells: Sequence[Mapping[str, Any]]
) -> Figure:
    """LS-Q's lead over Q, given for each γ in turn at each α."""
    figure, axes = new_figure()
    grid = np.reshape([cell["lead"].value for cell in cells], (len(gammas), len(alphas)))
    reach = np.abs(grid).max()
    image = axes.imshow(grid, cmap="RdBu", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
    for (row, column), cell in zip(np.ndindex(grid.shape), cells, strict=True):
        lead = cell["lead"].value
        label = f"({round(lead):+})" if cell["outcome"] == "tie" else f"{round(lead):+}"
        colour = "white" if abs(lead) > 0.6 * reach else "black"
        axes.text(column, row, label, ha="center", va="center", color=colour)
    axes.set_xticks(range(len(alphas)), map(str, alphas))
    axes.set_yticks(range(len(gammas)), map(str, gammas))
    axes.set(xlabel="Learning rate α", ylabel="Discount γ", title="LS-Q minus Q; ties in brackets")
    figure.colorbar(image, label="Reward per set")
    return figure


def save_animation(close_ups: CloseUps, path: Path) -> Path:
    """Show the robots side by side in real time. The frames between steps are interpolated."""
    panels = [_panels(name, shown) for name, shown in close_ups.items()]
    frames = [Image.fromarray(np.hstack(side_by_side)) for side_by_side in zip(*panels, strict=True)]
    palette = frames[0].quantize(24)
    first, *others = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    milliseconds = round(1000 * STEP_SECONDS / FRAMES_PER_STEP)
    with atomic_write(path) as file:
        first.save(file, "GIF", save_all=True, append_images=others, duration=milliseconds, loop=0)
    return path


def _panels(name: str, shown: CloseUp) -> list[Image.Image]:
    times = STEP_SECONDS * np.arange(len(shown.states))
    angles_at = CubicHermiteSpline(times, shown.states[:, :2], shown.states[:, 2:])
    robot, panels = Robot(), []
    for angles in angles_at(np.arange(0, times[-1], STEP_SECONDS / FRAMES_PER_STEP)):
        panel = Image.fromarray(draw(robot, State(*angles), PANEL_PIXELS))
        ImageDraw.Draw(panel).text((4, 2), name, fill="black", font_size=14)
        panels.append(panel)
    return panels
