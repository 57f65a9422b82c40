"""A picture of a diagnosis: real steps beside what the old env and the twin predict for them."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from gym_restructure.reports.figures import COLOURS, as_text, new_figure

if TYPE_CHECKING:
    from gym_restructure.diagnosis.findings import Traces

MOST_QUANTITIES = 3
MOST_STEPS = 60
LEAST_SHARE = 0.02
"""A quantity is left out if its error is less than this share of the worst one's, as rounding is."""

_REAL = {"color": "black", "linewidth": 1.2, "marker": ".", "markersize": 4}
_OLD = {"color": COLOURS[1], "linewidth": 1.4, "linestyle": "--"}
_TWIN = {"color": COLOURS[5], "linewidth": 4, "alpha": 0.7}


def traces_figure(traces: Traces) -> Figure | None:
    """Draw the quantities that the old env predicts worst, over the steps at which it does."""
    if not len(traces.real):
        return None
    real, old, twin = (
        np.where(np.isfinite(each), each, np.nan) for each in (traces.real, traces.old, traces.twin)
    )
    misses = np.nan_to_num(np.abs(old - real)) / np.maximum(np.nan_to_num(real).std(axis=0), 1e-9)
    # One wild step, as at a contact, should not decide what is shown.
    misses = np.minimum(misses, 1.0)
    columns = [int(at) for at in np.argsort(-misses.sum(axis=0), kind="stable")[:MOST_QUANTITIES]]
    columns = [at for at in columns if misses[:, at].sum() >= LEAST_SHARE * misses[:, columns[0]].sum()]
    count = min(MOST_STEPS, len(real))
    start = int(np.convolve(misses[:, columns].sum(axis=1), np.ones(count), "valid").argmax())
    rows = np.arange(start, start + count)
    # Lines are cut where the steps do not follow one another.
    cuts = np.flatnonzero(np.diff(np.asarray(traces.times)[rows]) != 1) + 1
    steps = np.insert(rows + 1.0, cuts, np.nan)

    figure, grid = new_figure(
        len(columns), 2, figsize=(9.2, 1.9 * len(columns) + 0.9), sharex=True, squeeze=False
    )
    for (values, errors), column in zip(grid, columns, strict=True):
        was, *predicted = (np.insert(each[rows, column], cuts, np.nan) for each in (real, twin, old))
        for line, look, name in zip(predicted, (_TWIN, _OLD), ("the twin", "the old env"), strict=True):
            # A marker shows a step that has no neighbour.
            values.plot(steps, line, label=f"as {name} predicts", marker=".", **look)
            errors.plot(steps, line - was, marker=".", **look)
        values.plot(steps, was, label="real", **_REAL)
        errors.axhline(0, color="black", linewidth=0.6)
        values.set_ylabel(as_text(traces.names[column]))
    for axes, title in zip(grid[0], ("Value after the step", "Prediction less the real value"), strict=True):
        axes.set_title(title, fontsize="medium")
    for axes in grid[-1]:
        axes.set_xlabel("Real step")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
