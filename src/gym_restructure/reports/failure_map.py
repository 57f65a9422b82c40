"""A picture of where the old policy fails, from episodes that it played."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.core.situations import Describer
from gym_restructure.reports.figures import COLOURS, as_text, new_figure
from gym_restructure.reports.regions import RuleRegion

Judged = Sequence[tuple[Episode, bool]]

MOST_EPISODES = 150
MOST_POINTS_AN_EPISODE = 200
_HUGE = 1e100
_LOOKS = {True: ("success", COLOURS[0]), False: ("failure", COLOURS[1])}
_REGION_COLOURS = COLOURS[2:]


def failure_map(
    episodes: Judged, describer: Describer, clauses: Sequence[str] = (), regions: Sequence[RuleRegion] = ()
) -> Figure | None:
    """Draw the old policy's paths over the two most telling features, if the observations are numbers."""
    episodes = episodes[:MOST_EPISODES]
    if describer.is_relational or not episodes:
        return None
    rows = [
        [describer.values(observation) for observation in _thinned(each.observations)] for each, _ in episodes
    ]
    names = [name for name, value in rows[0][0].items() if isinstance(value, Real)]
    paths = [np.array([[row.get(name, np.nan) for name in names] for row in path], float) for path in rows]
    # An infinite reading comes as the largest float, which no axis can show.
    paths = [np.where(np.abs(path) < _HUGE, path, np.nan) for path in paths]
    outcomes = [succeeded for _, succeeded in episodes]
    bounded = [name for region in regions for name in region.ranges]
    columns = _most_telling(names, paths, outcomes, bounded or re.findall(r"\w+", " ".join(clauses)))
    if not columns:
        return None
    paths, labels = [path[:, columns] for path in paths], [names[column] for column in columns]
    if len(columns) == 1:
        steps = [_thinned(range(len(episode) + 1)) for episode, _ in episodes]
        paths = [np.column_stack(pair) for pair in zip(steps, paths, strict=True)]
        labels.insert(0, "step")

    figure, axes = new_figure(figsize=(6.4, 4.6))
    for outcome, (noun, colour) in _LOOKS.items():
        chosen = [path for path, succeeded in zip(paths, outcomes, strict=True) if succeeded == outcome]
        if not chosen:
            continue
        alpha = max(0.2, 1 / len(chosen) ** 0.5)
        axes.add_collection(
            LineCollection([_cut_at_jumps(path) for path in chosen], color=colour, alpha=alpha, lw=1)
        )
        starts, ends = np.array([path[[0, -1]] for path in chosen]).transpose(1, 2, 0)
        axes.scatter(*starts, s=12, color=colour, label=f"start of a {noun} ({len(chosen)})", zorder=2)
        if not outcome:
            axes.scatter(*ends, s=30, color="black", marker="x", lw=1, label="end of a failure", zorder=3)
    axes.set(xlabel=as_text(labels[0]), ylabel=as_text(labels[1]))
    for axis, values in zip((axes.xaxis, axes.yaxis), np.concatenate(paths).T, strict=True):
        if np.array_equal(values, values.round()):
            axis.set_major_locator(MaxNLocator(integer=True))
    _draw_regions(axes, regions, [None] * (2 - len(columns)) + [names[column] for column in columns])
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    return figure


def _draw_regions(axes: Axes, regions: Sequence[RuleRegion], names: Sequence[str | None]) -> None:
    axes.autoscale_view()
    limits, labelled = (axes.get_xlim(), axes.get_ylim()), set()
    for region in regions:
        if not any(name in region.ranges for name in names):
            continue
        (left, right), (bottom, top) = (
            np.clip(region.ranges.get(name or "", limit), *limit)
            for name, limit in zip(names, limits, strict=True)
        )
        colour = _REGION_COLOURS[(region.number - 1) % len(_REGION_COLOURS)]
        is_whole = region.is_whole and region.ranges.keys() <= set(names)
        box = Rectangle(
            (left, bottom), right - left, top - bottom, facecolor=(colour, 0.13), edgecolor=colour, zorder=0
        )
        box.set(linestyle="solid" if is_whole else "dashed", linewidth=1.5)
        box.set_label("" if region.number in labelled else f"rule {region.number}")
        labelled.add(region.number)
        axes.add_patch(box)
    axes.set(xlim=limits[0], ylim=limits[1])


def _thinned(values: Sequence[Any]) -> list[Any]:
    count = min(len(values), MOST_POINTS_AN_EPISODE + 1)
    return [values[index] for index in np.linspace(0, len(values) - 1, count).round().astype(int)]


def _cut_at_jumps(path: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lift the pen where a feature wraps round, as an angle does."""
    if len(path) < 20:
        return path
    jumps = np.flatnonzero((np.abs(np.diff(path, axis=0)) > 0.75 * np.ptp(path, axis=0)).any(axis=1))
    return np.insert(path, jumps + 1, np.nan, axis=0)


def _most_telling(
    names: list[str], paths: list[NDArray[np.float64]], outcomes: list[bool], named: list[str]
) -> list[int]:
    """Rank the features that vary: those that rules name most, then those that tell the outcomes apart."""
    points = np.nan_to_num(np.concatenate(paths))
    succeeded = np.repeat(outcomes, [len(path) for path in paths])
    spread = points.std(axis=0)
    gap = np.zeros(len(names))
    if 0 < succeeded.sum() < len(succeeded):
        gap = np.abs(points[succeeded].mean(axis=0) - points[~succeeded].mean(axis=0))
    varying = [int(column) for column in np.flatnonzero(spread > 1e-9)]
    ranked = sorted(
        varying,
        # A truth value makes a poor axis.
        key=lambda at: (len(np.unique(points[:, at])) < 3, -named.count(names[at]), -gap[at] / spread[at]),
    )
    return sorted(ranked[:2])
