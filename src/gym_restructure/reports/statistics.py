"""Estimates over seeds, with percentile bootstrap intervals."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
RESAMPLES = 2_000
_VALUES_AT_ONCE = 2_000_000

Statistic = Callable[..., Any]
"""A function of an array and an `axis`, such as `np.mean`."""


class Estimate(NamedTuple):
    """A value and its 95% interval. Infinity stands for "never", and NaN for "does not apply"."""

    value: float
    low: float
    high: float

    @property
    def centre(self) -> Estimate:
        """The value alone, which is written without brackets."""
        return Estimate(self.value, self.value, self.value)

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "n/a"
        value, low, high = ("never" if math.isinf(number) else format(number, spec) for number in self)
        return value if self.low == self.high else f"{value} [{low}, {high}]"


def interquartile_mean(values: ArrayLike, axis: int = 0) -> Any:
    from scipy import stats

    return stats.trim_mean(values, 0.25, axis=axis)


def band(
    curves: ArrayLike, statistic: Statistic = np.mean
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return the statistic of `curves[seed, x]` over the seeds, and the two ends of its interval."""
    from scipy import stats

    # Sorted, so that the order in which runs finished makes no difference.
    data = np.sort(np.asarray(curves, dtype=float), axis=0)
    centre = statistic(data, axis=0)
    if len(data) < 2:
        return centre, centre, centre

    # Resampling the seeds' indices keeps the infinities of runs that never recover out of SciPy's arithmetic.
    def finite(indices: NDArray[np.intp], axis: int) -> Any:
        return np.moveaxis(np.minimum(statistic(data[indices.astype(int)], axis=1), 1e100), 0, -1)

    resampled = stats.bootstrap(
        (np.arange(len(data)),),
        finite,
        n_resamples=RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // data.size),
        vectorized=True,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    low, high = (np.where(end > 1e90, np.inf, end) for end in resampled.confidence_interval)
    return centre, low, high


def estimate(values: ArrayLike, statistic: Statistic = np.mean) -> Estimate:
    """Estimate a statistic from one value a seed. NaNs are left out."""
    data = np.asarray(values, dtype=float)
    data = data[~np.isnan(data)]
    if not len(data):
        return Estimate(math.nan, math.nan, math.nan)
    if np.ptp(np.minimum(data, 1e100)) == 0:
        return Estimate(*[float(data[0])] * 3)
    return Estimate(*map(float, band(data, statistic)))
