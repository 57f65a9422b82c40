"""Success rates and mean returns, with their intervals."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit


@dataclass(frozen=True)
class SuccessRate:
    """The share of `successes` among `episodes`, with its exact (Clopper-Pearson) 95% interval."""

    successes: int
    episodes: int

    @property
    def rate(self) -> float:
        return self.successes / self.episodes if self.episodes else float("nan")

    @property
    def low(self) -> float:
        failures = self.episodes - self.successes
        return float(betaincinv(self.successes, failures + 1, 0.025)) if self.successes else 0.0

    @property
    def high(self) -> float:
        failures = self.episodes - self.successes
        return float(betaincinv(self.successes + 1, failures, 0.975)) if failures else 1.0

    def to_json(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "rate": self.rate if self.episodes else None,
            "low": self.low,
            "high": self.high,
        }

    def __str__(self) -> str:
        if not self.episodes:
            return "unknown (no episode finished)"
        interval = f"95% interval {self.low:.0%} to {self.high:.0%}"
        return f"{self.rate:.0%} ({self.successes} of {self.episodes}; {interval})"


def amount(value: float) -> str:
    """A return, to the digits worth reading."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class MeanReturn:
    """A `mean` over `episodes`, with Student's 95% interval from `low` to `high`. Unknowns are NaN."""

    mean: float
    low: float
    high: float
    episodes: int

    @classmethod
    def of(cls, returns: Sequence[float]) -> MeanReturn:
        """Estimate it from the `returns` of whole episodes."""
        count = len(returns)
        mean = float(np.mean(returns)) if count else math.nan
        half = (
            float(stdtrit(count - 1, 0.975) * np.std(returns, ddof=1) / count**0.5) if count > 1 else math.nan
        )
        return cls(mean, mean - half, mean + half, count)

    def to_json(self) -> dict[str, Any]:
        return {name: None if math.isnan(value) else value for name, value in asdict(self).items()}

    def __str__(self) -> str:
        if not self.episodes:
            return "unknown (no episode finished)"
        if self.episodes == 1:
            return f"{amount(self.mean)} (1 episode)"
        interval = f"95% interval {amount(self.low)} to {amount(self.high)}"
        return f"{amount(self.mean)} ({self.episodes} episodes; {interval})"
