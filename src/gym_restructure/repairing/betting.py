"""An anytime-valid test that a mean is above a goal, by betting.

A gambler stakes a fraction of their wealth on each score being above the goal, at odds that are fair if the
mean is the goal. If the mean is no higher, wealth is a non-negative supermartingale, so by Ville's inequality
it ever grows 1/alpha-fold with a chance of at most alpha, however long one watches and whenever one stops.
"""

import math
from collections.abc import Sequence

import numpy as np

# The wealth is split among fixed fractions. Staking all is quickest, but one failure ends it.
FRACTIONS = np.array([1.0, 0.9, 0.7, 0.5, 0.3, 0.15, 0.07, 0.03])
SHARES = np.array([0.5, 0.15, 0.1, 0.08, 0.07, 0.05, 0.03, 0.02])


class BettingTest:
    """Tests that the mean score is above `goal`, and is wrong with a chance of at most `alpha`.

    Example:
        >>> test = BettingTest(goal=0.5, alpha=0.05)
        >>> for _ in range(5):
        ...     test.add(1.0, floor=0.0)
        >>> test.is_shown
        True
    """

    def __init__(self, goal: float, alpha: float) -> None:
        self.goal = goal
        self.episodes = 0
        self.floor = math.inf
        """The lowest floor that a bet has relied on."""
        self._wealth = SHARES * alpha

    def add(self, score: float, floor: float) -> None:
        """Bet on one score. `floor` is the least that it could have been, and is fixed before it is seen."""
        self.episodes += 1
        if floor < self.goal:
            self.floor = min(self.floor, floor)
            self._wealth = np.minimum(self._wealth * self._factors([score], floor)[0], 1e300)

    def _factors(self, scores: Sequence[float], floor: float) -> np.ndarray:
        gains = (np.array(scores)[:, None] - self.goal) / (self.goal - floor)
        return np.maximum(1 + FRACTIONS * gains, 0)

    @property
    def is_shown(self) -> bool:
        return bool(self._wealth.sum() >= 1)

    def episodes_needed(self, scores: Sequence[float], floor: float) -> float:
        """About how many more it would take, if they were like `scores`."""
        if self.is_shown or floor >= self.goal:
            return 0.0 if self.is_shown else math.inf
        growth = np.log(np.maximum(self._factors(scores, floor), 1e-300)).mean(axis=0)
        alive = (growth > 0) & (self._wealth > 0)
        return float((-np.log(self._wealth[alive]) / growth[alive]).min(initial=math.inf))
