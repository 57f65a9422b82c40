"""Showing the old policy a changed observation that is still one of its space."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Steps
from gym_restructure.fixes.formulas import keep_in_bounds

Floats = NDArray[np.float64]

_BOUNDS: WeakKeyDictionary[Describer, tuple[Floats, Floats] | None] = WeakKeyDictionary()


def shown(steps: Steps, rows: Floats, true_rows: Floats) -> Any:
    """Return copies of the observations, with the components `rows` in place of their `true_rows`."""
    if (bounds := observation_bounds(steps.describer)) is not None:
        rows = keep_in_bounds(rows, true_rows, *bounds)
    return steps.describer.components.replaced(steps.observations, rows)


def observation_bounds(describer: Describer) -> tuple[Floats, Floats] | None:
    """A row of the least and one of the most that each component can be, or None if none has a bound."""
    try:
        return _BOUNDS[describer]
    except KeyError:
        space = describer.observation_space
        low, high = (describer.components.rows([_corner(space, side)]) for side in (-1, 1))
        bounds = _BOUNDS[describer] = (low, high) if np.isfinite([low, high]).any() else None
        return bounds


def _corner(space: Space[Any], side: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _corner(part, side) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_corner(part, side) for part in space)
    if isinstance(space, spaces.Box):
        return space.low if side < 0 else space.high
    return np.full(space.shape or (), side * np.inf)
