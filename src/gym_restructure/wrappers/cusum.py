"""CUSUM tests for a fall in a success rate or in a mean return, each held to a false-alarm rate."""

import math
from functools import lru_cache

import numpy as np

_LONGEST_EXCURSION = 2000
_STAKES = np.array([0.1, 0.25, 0.5, 0.8])
_RETURNS_TO_SHOW_A_SPREAD = 20


class Cusum:
    """Page's test: sums the log-likelihood ratio of `broken` to `expected`, starting again at zero."""

    def __init__(self, expected: float, broken: float, false_alarm_rate: float) -> None:
        self._rise = math.log((1 - broken) / (1 - expected))
        self._fall = math.log(expected / broken)
        self.threshold = _threshold(self._rise, self._fall, expected, false_alarm_rate)
        self.statistic = 0.0

    def update(self, succeeded: bool) -> bool:
        """Take one outcome, and say whether the threshold is reached."""
        self.statistic = max(0.0, self.statistic + (-self._fall if succeeded else self._rise))
        return self.statistic >= self.threshold


class MeanCusum:
    """Bets that each return will be below `expected`, and starts again whenever it has lost money.

    While the mean is as expected the bets are at best fair, however bad the rare bad episodes are. So to
    gain a factor of x takes x episodes or more, on average. Small stakes suit a slight fall, large a steep.
    """

    def __init__(self, expected: float, false_alarm_rate: float) -> None:
        self.expected, self.threshold, self.statistic = expected, -math.log(false_alarm_rate), 0.0
        self._gains = np.ones(len(_STAKES))
        self._best, self._count = expected, 0

    @property
    def spread(self) -> float:
        """How far above `expected` a return can be, which bounds the loss on a bet. At first a guess."""
        guess = abs(self.expected) / 2 if self._count <= _RETURNS_TO_SHOW_A_SPREAD else 0
        return max(self._best - self.expected, guess, 1e-6 * abs(self.expected), 1e-12)

    def update(self, total_reward: float) -> bool:
        """Take one return, and say whether the threshold is reached."""
        self._best, self._count = max(self._best, total_reward), self._count + 1
        shortfall = (self.expected - total_reward) / self.spread
        self._gains = np.maximum(self._gains, 1) * (1 + _STAKES * shortfall)
        self.statistic = max(0.0, math.log(self._gains.mean()))
        return self.statistic >= self.threshold


@lru_cache
def _threshold(rise: float, fall: float, expected: float, false_alarm_rate: float) -> float:
    """Find the lowest threshold that keeps to the rate. The textbook bound, -log(rate), alarms later."""
    low, high = 0.0, -math.log(false_alarm_rate)
    for _ in range(12):
        middle = (low + high) / 2
        if _alarm_rate(rise, fall, expected, middle) < false_alarm_rate:
            high = middle
        else:
            low = middle
    return high


def _alarm_rate(rise: float, fall: float, success: float, threshold: float) -> float:
    """Alarms per outcome: the chance that an excursion from zero ends in one, over its mean length."""
    alive = np.ones(1)  # The chance that the excursion goes on with `fewest`, `fewest` + 1, ... failures.
    fewest = outcomes = 0
    alarm = length = 0.0
    while alive.sum() > 1e-6 * alarm and outcomes < _LONGEST_EXCURSION:
        length += alive.sum()
        outcomes += 1
        alive = np.convolve(alive, [success, 1 - success])
        statistic = (fewest + np.arange(len(alive))) * (rise + fall) - outcomes * fall
        alarm += alive[statistic >= threshold].sum()
        fewest += int((statistic <= 0).sum())
        alive = alive[(statistic > 0) & (statistic < threshold)]
    # Counting what was not followed to its end as alarms errs on the safe side.
    return float((alarm + alive.sum()) / length)
