"""The figure of a comparison: each method's score against its real steps."""

import math
from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from gym_restructure.reports.figures import new_figure, plot_band
from gym_restructure.reports.statistics import interquartile_mean

CAPTION = (
    "The greedy policy's score on held-out starts: interquartile mean over seeds, with its 95% interval. "
    "A run that has ended keeps its last value."
)


def recovery_figure(
    steps: ArrayLike, curves: Mapping[str, ArrayLike], level: float, objective: str
) -> Figure:
    """Draw the curves on a logarithmic axis, since methods differ by orders of magnitude.

    Args:
        steps: The real steps at which the curves are given.
        curves: For each method, `scores[seed, step]`.
        level: The score that counts as recovered, or infinity.
        objective: "success" or "return".
    """
    figure, axes = new_figure(figsize=(8.4, 4))
    for index, (method, scores) in enumerate(curves.items()):
        plot_band(axes, steps, scores, method, index, interquartile_mean)
    axes.set(
        xscale="log", xlabel="Real env steps", ylabel="Success" if objective == "success" else "Mean return"
    )
    if math.isfinite(level):
        axes.axhline(level, color="grey", linestyle=":", linewidth=1, label="recovered")
    if objective == "success":
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure
