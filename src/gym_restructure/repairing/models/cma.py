"""CMA-ES (Hansen), from the `cmaes` package, as a search for high scores that starts at zero."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gym_restructure.repairing import constants


class Cma:
    def __init__(self, size: int, step: float, seed: int, population: int | None = None) -> None:
        from cmaes import CMA, SepCMA

        kind, self._size = CMA if size <= constants.FULL_COVARIANCE else SepCMA, size
        # It needs two dimensions at least.
        self._optimiser = kind(np.zeros(max(size, 2)), step, seed=seed, population_size=population)
        self._asked: list[NDArray[np.float64]] = []

    @property
    def mean(self) -> NDArray[np.float64]:
        return np.array(self._optimiser.mean[: self._size])

    def ask(self) -> NDArray[np.float64]:
        """Return a generation, one point a row."""
        self._asked = [self._optimiser.ask() for _ in range(self._optimiser.population_size)]
        return np.array(self._asked)[:, : self._size]

    def tell(self, scores: Sequence[float]) -> None:
        self._optimiser.tell([(point, -score) for point, score in zip(self._asked, scores, strict=True)])
