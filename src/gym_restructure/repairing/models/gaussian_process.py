"""A Gaussian process over the amounts of corrections, which mostly add up and partly interact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.spatial.distance import cdist

from gym_restructure.repairing import constants

Floats = NDArray[np.float64]


class GaussianProcess:
    """The variance of the noise is the likeliest of a few.

    Args:
        values: Standardised.
        starts: Where episodes from one start share its luck, the start of each.
    """

    def __init__(self, points: Floats, values: Floats, starts: Sequence[Any] | None = None) -> None:
        self._points = points
        covariance = _kernel(points, points)
        if starts is not None:
            covariance += 0.5 * np.equal.outer(starts, starts)

        def evidence(factor: tuple[Floats, bool]) -> float:
            return float(-values @ linalg.cho_solve(factor, values) / 2 - np.log(np.diag(factor[0])).sum())

        noises = (noise * np.eye(len(points)) for noise in constants.TUNING_NOISES)
        self._factor = max((linalg.cho_factor(covariance + noise) for noise in noises), key=evidence)
        self._weights = linalg.cho_solve(self._factor, values)

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation at each point, from a new start."""
        shared = _kernel(points, self._points)
        explained = np.sum(shared * linalg.cho_solve(self._factor, shared.T).T, axis=1)
        prior = _kernel(points[:1], points[:1])[0, 0]
        return shared @ self._weights, np.sqrt(np.maximum(prior - explained, 0))


def _kernel(some: Floats, others: Floats) -> Floats:
    """A sum of one Gaussian kernel over all the amounts, and of one for each."""
    joint, single = constants.TUNING_LENGTHS
    total = np.exp(-cdist(some, others, "sqeuclidean") / (2 * joint**2)) / 2
    for mine, theirs in zip(some.T, others.T, strict=True):
        total += (
            np.exp(-(np.subtract.outer(mine, theirs) ** 2) / (2 * single**2)) * constants.ADDITIVE_VARIANCE
        )
    return np.asarray(total)
