"""A learned correction for the error that no named change explains: kernel ridge regression."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from scipy.spatial.distance import cdist

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.interface import resting_action
from gym_restructure.diagnosis.steps import RealSteps, evenly

_MAX_CENTRES = 400
_FOLDS = 5
_MAX_CHOSEN, _MAX_CHOICES = 6, 64
_LEAST_GAIN = 0.25
"""An output is corrected only if that removes this share of its held-out squared error."""


def residual_inputs(space: Space[object], observation: Floats, action: object, last_action: object) -> Floats:
    parts: list[Any] = [spaces.flatten(space, each) for each in (action, last_action)]
    return np.concatenate([observation, *parts], dtype=float)


def _kernel(points: Floats, centres: Floats, columns: list[int], width: float) -> Floats:
    """Linear in all the inputs, and Gaussian in those of `columns`: together and, if they are few, singly."""
    groups = [columns, *([column] for column in columns if 1 < len(columns) <= _MAX_CHOSEN)]
    bells = (
        np.exp(-cdist(points[:, each], centres[:, each], "sqeuclidean") / (width * len(each)))
        for each in groups
    )
    return next(bells) * (0.1 if groups[1:] else 1) + sum(bells) + points @ centres.T / points.shape[1] + 1


def _ridge(kernel: Floats, targets: Floats, ridge: float) -> Floats:
    return np.asarray(np.linalg.solve(kernel + ridge * np.eye(len(kernel)), targets), dtype=float)


def _telling_columns(points: Floats, targets: Floats, is_held_out: Any) -> list[int]:
    """The few inputs that predict best, by forward selection: a kernel in many of them needs many steps."""
    fitted, held = (evenly(np.flatnonzero(side), _MAX_CENTRES // 3) for side in (~is_held_out, is_held_out))
    targets = targets / np.sqrt((targets**2).mean(axis=0))

    def error(columns: list[int]) -> float:
        weights = _ridge(_kernel(points[fitted], points[fitted], columns, 0.35), targets[fitted], 0.03)
        errors = _kernel(points[held], points[fitted], columns, 0.35) @ weights - targets[held]
        # An output that these inputs do not predict is left uncorrected.
        return float(np.minimum((errors**2).sum(axis=0), (targets[held] ** 2).sum(axis=0)).sum())

    chosen: list[int] = []
    least = np.inf
    while len(chosen) < _MAX_CHOSEN:
        lowest, column = min((error([*chosen, column]), column) for column in range(points.shape[1]))
        if lowest > 0.95 * least:
            break
        chosen, least = [*chosen, column], lowest
    return chosen


@dataclass(frozen=True)
class ResidualModel:
    """Predicts the twin's error in the next observation and the reward, within the range of errors seen."""

    mean: Floats
    scale: Floats
    centres: Floats
    columns: list[int]
    width: float
    weights: Floats
    low: Floats
    high: Floats

    def __call__(self, inputs: Floats) -> Floats:
        points = (np.atleast_2d(inputs) - self.mean) / self.scale
        return (_kernel(points, self.centres, self.columns, self.width) @ self.weights).clip(
            self.low, self.high
        )


def learn_residual(inputs: Floats, errors: Floats, spreads: Floats) -> tuple[ResidualModel, Floats] | None:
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
    if not is_wrong.any():
        return None
    choices = [list(range(points.shape[1]))]
    if points.shape[1] <= _MAX_CHOICES:
        choices.append(_telling_columns(points, targets[:, is_wrong], fold % 2 == 1))
    trials = []
    for columns, width in itertools.product(choices, (0.06, 0.35, 2.0)):
        kernel = _kernel(points, points[rows], columns, width)
        for ridge in (1e-3, 0.1, 3.0):
            predicted = np.zeros_like(targets)
            for held in range(_FOLDS):
                kept = fold[rows] != held
                weights = _ridge(kernel[rows[kept]][:, kept], targets[rows[kept]], ridge)
                predicted[fold == held] = (kernel[fold == held][:, kept] @ weights).clip(low, high)
            gains = 1 - ((targets - predicted) ** 2).sum(axis=0) / total
            # Mending a few large errors must not spoil the usual step.
            usual, old = (
                np.median(np.abs(each / spreads), axis=0) for each in (targets - predicted, targets)
            )
            helps = is_wrong & (gains > _LEAST_GAIN) & (usual <= np.maximum(old, 1))
            trials.append((gains[helps].sum(), columns, width, ridge, helps, predicted))
    gain, columns, width, ridge, helps, predicted = max(trials, key=lambda trial: trial[0])
    if not gain:
        return None
    weights = _ridge(_kernel(points[rows], points[rows], columns, width), targets[rows], ridge)
    model = ResidualModel(mean, scale, points[rows], columns, width, weights, low * helps, high * helps)
    return model, errors - predicted * helps


def step_inputs(steps: RealSteps) -> Floats:
    """The inputs of each logged step."""
    space, rest = steps.action_space, resting_action(steps.action_space)
    earlier = [steps.actions[row - 1] if time and row else rest for row, time in enumerate(steps.times)]
    return np.array(
        [residual_inputs(space, *row) for row in zip(steps.before, steps.actions, earlier, strict=True)]
    )
