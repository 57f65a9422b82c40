"""Figures, drawn without pyplot so that no window opens and the user's own figures are left alone."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gym_restructure.io.archive import atomic_write
from gym_restructure.reports.statistics import Statistic, band

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", "-.", ":")


def new_figure(rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, Any]:
    """Return a figure and its axes. `options` are `figsize` and those of `Figure.subplots`."""
    size = options.pop("figsize", (6.4 if columns == 1 else 4.6 * columns, 3.6 * rows))
    figure = Figure(figsize=size, dpi=110, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for each in figure.axes:
        for side in {"top", "right"} & each.spines.keys():
            each.spines[side].set_visible(False)
    return figure, axes


def plot_band(
    axes: Axes, x: ArrayLike, curves: ArrayLike, label: str, index: int, statistic: Statistic = np.mean
) -> None:
    """Draw the statistic of `curves[seed, x]` with its interval, in the style of the `index`th series."""
    centre, low, high = band(curves, statistic)
    colour = COLOURS[index % len(COLOURS)]
    axes.plot(x, centre, color=colour, linestyle=_DASHES[index // 4 % 4], label=as_text(label))
    axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)


def as_text(name: str) -> str:
    """Keep matplotlib from reading a name as mathematics, or from hiding one that starts with `_`."""
    shown = " ".join(name.split())[:60].replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def png_bytes(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def save_figure(figure: Figure, stem: Path) -> list[Path]:
    """Write `stem.png` and `stem.pdf`."""
    paths = [stem.with_name(f"{stem.name}.{kind}") for kind in ("png", "pdf")]
    for path in paths:
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:])
    return paths
