"""The actions that a fix can take, and their names in rules."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.policies import Mask
from gym_restructure.ilp import Struct, Term, show

MAX_CHOICES = 10_000


class Actions:
    """Numbers the actions of a finite space, and turns the term in a rule's head back into an action."""

    def __init__(self, space: spaces.Space[Any], term: Callable[[Any], Term]) -> None:
        self.space, self.term = space, term
        self.is_continuous = isinstance(space, spaces.Box)
        self.choices: list[Any] = [] if self.is_continuous else _enumerate(space)

    def index(self, action: Any) -> int:
        if isinstance(self.space, spaces.Discrete):
            return action - self.choices[0]
        return self._indices[self.term(action)]

    def legal(self, mask: Mask | None) -> list[int]:
        if mask is None:
            return list(range(len(self.choices)))
        return np.flatnonzero(np.ravel(mask)[self.mask_places].all(axis=1)).tolist()

    def allows(self, action: Any, mask: Mask | None) -> bool:
        if mask is None or self.is_continuous:
            return True
        return bool(np.ravel(mask)[self.mask_places[self.index(action)]].all())

    @cached_property
    def mask_places(self) -> NDArray[np.int_]:
        """Where each choice's parts stand in a mask: one part's values after another's, as in MaskablePPO."""
        parts = np.reshape(self.choices, (len(self.choices), -1)).astype(int)
        parts -= parts.min(axis=0)
        sizes = parts.max(axis=0) + 1
        return parts + np.cumsum(sizes) - sizes

    def named(self, term: Term) -> Any:
        """Return the action that `term` names, or None if the space has no such action."""
        if not self.is_continuous:
            return self.choices[self._indices[term]] if term in self._indices else None
        if not isinstance(term, Struct) or len(term.args) != self.width:
            raise ValueError(f"A rule gave {show(term)}: expected action(...) of {self.width} numbers.")
        return self.from_vector(np.array(term.args, dtype=float))

    @cached_property
    def _indices(self) -> dict[Term, int]:
        return {self.term(action): index for index, action in enumerate(self.choices)}

    @cached_property
    def width(self) -> int:
        """How many numbers stand for an action: a Box's components, or the one index of a choice."""
        return math.prod(self.space.shape or ()) if self.is_continuous else 1

    def vector(self, action: Any) -> NDArray[np.float64]:
        return np.ravel(action).astype(float) if self.is_continuous else np.array([float(self.index(action))])

    def rows(self, actions: Any) -> NDArray[np.float64]:
        """The `vector` of each of a batch of actions."""
        if self.is_continuous:
            return np.asarray(actions, dtype=float).reshape(len(actions), -1)
        if isinstance(self.space, spaces.Discrete):
            return np.asarray(actions, dtype=float)[:, None] - self.choices[0]
        return np.array([[self.index(action)] for action in actions], dtype=float)

    def from_rows(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Undo `rows`. Continuous actions are clipped to the space."""
        if not self.is_continuous:
            return self._stacked[rows[:, 0].astype(int)]
        low, high, shape, dtype = self._box
        clipped = np.minimum(np.maximum(rows, low), high).astype(dtype)
        return clipped if len(shape) == 1 else clipped.reshape(len(rows), *shape)

    @cached_property
    def _box(self) -> tuple[NDArray[np.float64], NDArray[np.float64], tuple[int, ...], Any]:
        """NumPy is quicker where types and shapes match, so the bounds are rows too."""
        space = self.space
        assert isinstance(space, spaces.Box)
        return self.rows([space.low]), self.rows([space.high]), space.shape, space.dtype

    def coded(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn `rows` into a regression's inputs: from -1 to 1 within the bounds, or one-hot."""
        if not self.is_continuous:
            return (rows == np.arange(len(self.choices))).astype(float)
        low, high = self.bounds
        return (2 * rows - low - high) / np.maximum(high - low, 1e-9)

    @cached_property
    def _stacked(self) -> NDArray[Any]:
        return np.array(self.choices)

    def from_vector(self, vector: NDArray[Any]) -> Any:
        return self.from_rows(vector[None])[0] if self.is_continuous else self.choices[int(vector[0])]

    def from_numbers(self, numbers: list[float]) -> NDArray[Any]:
        """A continuous `from_vector` for a few finite numbers, which Python clips sooner than NumPy does."""
        _, _, shape, dtype = self._box
        pairs = zip(numbers, self._ranges, strict=True)
        return np.array([min(max(number, low), high) for number, (low, high) in pairs], dtype).reshape(shape)

    @cached_property
    def _ranges(self) -> list[list[float]]:
        return np.concatenate(self._box[:2]).T.tolist()

    @cached_property
    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The range in which to try a Box's components. Where it is open, ±1 is the convention."""
        assert isinstance(self.space, spaces.Box)
        low, high = self.space.low.ravel().astype(float), self.space.high.ravel().astype(float)
        low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
        return low, np.where(np.isfinite(high), high, np.maximum(low + 2, 1))

    def draw(self, rng: np.random.Generator, mask: Mask | None = None) -> Any:
        """Draw an action to try. Continuous ones come from five levels, so that rules can share them."""
        if not self.is_continuous:
            return self.choices[rng.choice(self.legal(mask))]
        low, high = self.bounds
        levels = rng.choice(5, self.width, p=[0.3, 0.13, 0.14, 0.13, 0.3]) / 4
        return self.from_vector(low + levels * (high - low))


def _enumerate(space: spaces.Space[Any]) -> list[Any]:
    if isinstance(space, spaces.Discrete):
        ranges = [range(int(space.start), int(space.start + space.n))]
    elif isinstance(space, spaces.MultiDiscrete):
        ranges = [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    elif isinstance(space, spaces.MultiBinary):
        ranges = [range(2)] * math.prod(space.shape)
    else:
        raise ValueError(
            f"Cannot repair actions of {space}: expected Discrete, MultiDiscrete, MultiBinary or Box. "
            "An ActionWrapper can flatten the others."
        )
    if math.prod(map(len, ranges)) > MAX_CHOICES:
        raise ValueError(f"{space} has more actions than the limit of {MAX_CHOICES:,}.")
    if isinstance(space, spaces.Discrete):
        return list(ranges[0])
    return [np.array(choice, space.dtype).reshape(space.shape or ()) for choice in itertools.product(*ranges)]
