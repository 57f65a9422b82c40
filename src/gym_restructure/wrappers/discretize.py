"""Binning Box observations, so that a table can be indexed by them."""

from bisect import bisect_right
from collections.abc import Sequence
from math import isnan
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_restructure.core.spaces import check_count

MAX_BINS = 1_000_000
WIDEST_RANGE = 1e30
"""Envs write "unbounded" as infinity or as the largest float32."""


class DiscretizeObservation(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Replace each component of a Box observation by the number of its bin, giving a `MultiDiscrete`.

    Unlike Gymnasium's wrapper of this name, it takes unbounded spaces, such as CartPole's, and uneven bins.
    A value beyond the range falls in the outermost bin, and one on an edge in the bin above it.

    Args:
        env: An env whose observation space is a Box.
        bins: The number of equal bins; or, for each component, that number or its inner edges.
        low: Where the equal bins start, for all components or for each. By default, the space's bound.
        high: Where they end.

    Example:
        >>> env = DiscretizeObservation(gym.make("CartPole-v1"), bins=[1, 1, [-0.05, 0.05], [0]])
        >>> env.observation([0, 0, 0.1, -1]).tolist()
        [0, 0, 2, 0]
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        bins: int | Sequence[int | Sequence[float]] = 10,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, bins=bins, low=low, high=high)
        gym.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box):
            raise ValueError(f"The observation space {space} is not allowed: expected a Box.")
        size = space.low.size
        lows = _for_each("low", np.ravel(space.low if low is None else low).tolist(), size)
        highs = _for_each("high", np.ravel(space.high if high is None else high).tolist(), size)
        each = _for_each("bins", list(bins) if isinstance(bins, Sequence | np.ndarray) else [bins], size)
        self.edges = [
            _edges(index, *parts) for index, parts in enumerate(zip(each, lows, highs, strict=True))
        ]
        self.observation_space = gym.spaces.MultiDiscrete([len(edges) + 1 for edges in self.edges])

    def observation(self, observation: Any) -> NDArray[np.int64]:
        values = np.asarray(observation).ravel().tolist()
        if len(values) != len(self.edges) or any(map(isnan, values)):
            raise ValueError(
                f"The env gave the observation {observation!r}: expected {len(self.edges)} numbers."
            )
        return np.array(list(map(bisect_right, self.edges, values, strict=True)), np.int64)


def _for_each(name: str, values: list[Any], size: int) -> list[Any]:
    if len(values) not in (1, size):
        raise ValueError(
            f"{name}={values!r} is not allowed: expected one value, or {size}, one for each component."
        )
    return values * (size // len(values))


def _edges(index: int, bins: Any, low: float, high: float) -> list[float]:
    if np.ndim(bins) == 1:
        edges = np.asarray(bins, float)
        if not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ValueError(
                f"The edges {bins!r} of component {index} are not allowed: expected rising numbers."
            )
        return list(edges.tolist())
    if check_count("bins", bins) > MAX_BINS:
        raise ValueError(f"bins={bins!r} is not allowed: the limit is {MAX_BINS:,}.")
    if bins > 1 and not 0 <= high - low < WIDEST_RANGE:
        raise ValueError(
            f"Component {index} ranges from {low:g} to {high:g}, which cannot be split evenly: "
            "pass finite low= and high=, or its edges in bins=."
        )
    return [low + (high - low) * edge / bins for edge in range(1, bins)]
