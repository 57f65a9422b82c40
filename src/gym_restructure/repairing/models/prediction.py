"""What a `Predictor` is learned from, and how a network that was fitted in standard units becomes one."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gym_restructure.fixes import Predictor
from gym_restructure.fixes.predictor import Layer

Floats = NDArray[np.float64]
Scale = tuple[Floats, Floats]
"""A mean and a spread."""


def look_ahead_pairs(rows: Floats, actions: Floats, delay: int, is_late: bool) -> tuple[Floats, Floats]:
    """An episode's inputs and targets. Where actions are late, it is the last ones that are under way.

    Args:
        rows: More than `delay` observations.
        actions: Coded, one for each observation but perhaps the last.
    """
    count, width = len(rows) - delay, actions.shape[1]
    actions = np.vstack([np.zeros((delay * is_late, width)), actions])
    pending = sliding_window_view(actions.ravel(), delay * width)[::width]
    return np.hstack([rows[:count], pending[:count]]), rows[delay:] - rows[:count]


def scale_of(rows: Floats) -> Scale:
    return rows.mean(axis=0), np.maximum(rows.std(axis=0), 1e-6)


def as_predictor(delay: int, layers: list[Layer], scales: list[Scale]) -> Predictor:
    """Fold the standardisation of the inputs and the targets into the first layer and the last."""
    (mean, spread), (target_mean, target_spread) = scales
    weights, biases = layers[0]
    layers[0] = weights / spread[:, None], biases - (mean / spread) @ weights
    weights, biases = layers[-1]
    layers[-1] = weights * target_spread, biases * target_spread + target_mean
    return Predictor(delay, tuple(layers))
