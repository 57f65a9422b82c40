"""A learned correction for the error that no named change explains: kernel ridge regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from scipy.spatial.distance import cdist

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.interface import resting_action
from gym_restructure.diagnosis.steps import Steps, evenly

_MAX_CENTRES = 400
_FOLDS = 5
_LEAST_GAIN = 0.25
"""An output is corrected only if that removes this share of its held-out squared error."""


def residual_inputs(space: Space[object], observation: Floats, action: object, last_action: object) -> Floats:
    parts: list[Any] = [spaces.flatten(space, each) for each in (action, last_action)]
    return np.concatenate([observation, *parts], dtype=float)


def _kernel(points: Floats, centres: Floats, width: float) -> Floats:
    size = points.shape[1]
    return np.exp(-cdist(points, centres, "sqeuclidean") / (width * size)) + points @ centres.T / size + 1


@dataclass(frozen=True)
class Residual:
    """Predicts the twin's error in the next observation and the reward, within the range of errors seen."""

    mean: Floats
    scale: Floats
    centres: Floats
    width: float
    weights: Floats
    low: Floats
    high: Floats

    def __call__(self, inputs: Floats) -> Floats:
        points = (np.atleast_2d(inputs) - self.mean) / self.scale
        return (_kernel(points, self.centres, self.width) @ self.weights).clip(self.low, self.high)


def learn_residual(inputs: Floats, errors: Floats, spreads: Floats) -> tuple[Residual, Floats] | None:
    """Return the correction and the errors that it leaves in held-out steps, or None if it does not help.

    Args:
        spreads: The noise floor of each error. Outputs that stay near it are left alone.
    """
    rows = evenly(np.arange(len(inputs)), _MAX_CENTRES)
    if len(rows) < 4 * _FOLDS:
        return None
    errors = np.nan_to_num(errors)
    low, high = np.quantile(errors, [0.02, 0.98], axis=0)
    targets = errors.clip(low, high)
    mean, scale = inputs.mean(axis=0), inputs.std(axis=0) + 1e-9
    points = (inputs - mean) / scale
    # Whole stretches are held out, since neighbouring steps are alike.
    fold = np.arange(len(inputs)) * 2 * _FOLDS // len(inputs) % _FOLDS
    total = (targets**2).sum(axis=0) + 1e-300
    is_wrong = ((targets / spreads) ** 2).mean(axis=0) > 3
    trials = []
    for width in (0.25, 2.0):
        kernel = _kernel(points, points[rows], width)
        for ridge in (1e-3, 0.1, 3.0):
            predicted = np.zeros_like(targets)
            for held in range(_FOLDS):
                kept = fold[rows] != held
                weights = np.linalg.solve(
                    kernel[rows[kept]][:, kept] + ridge * np.eye(kept.sum()), targets[rows[kept]]
                )
                predicted[fold == held] = (kernel[fold == held][:, kept] @ weights).clip(low, high)
            gains = 1 - ((targets - predicted) ** 2).sum(axis=0) / total
            helps = is_wrong & (gains > _LEAST_GAIN)
            trials.append((gains[helps].sum(), width, ridge, helps, predicted))
    gain, width, ridge, helps, predicted = max(trials, key=lambda trial: trial[0])
    if not gain:
        return None
    weights = np.linalg.solve(
        _kernel(points[rows], points[rows], width) + ridge * np.eye(len(rows)), targets[rows]
    )
    model = Residual(mean, scale, points[rows], width, weights, low * helps, high * helps)
    return model, errors - predicted * helps


def step_inputs(steps: Steps) -> Floats:
    """The inputs of each logged step."""
    space, rest = steps.action_space, resting_action(steps.action_space)
    earlier = [steps.actions[row - 1] if time and row else rest for row, time in enumerate(steps.times)]
    return np.array(
        [residual_inputs(space, *row) for row in zip(steps.before, steps.actions, earlier, strict=True)]
    )
