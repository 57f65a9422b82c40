"""The actions that a patch can take, and their names in rules."""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.policies import Mask
from gym_restructure.core.situations import Describer
from gym_restructure.ilp import Struct, Term, show

MAX_CHOICES = 10_000


class Actions:
    """Numbers the actions of a finite space, and turns the term in a rule's head back into an action."""

    def __init__(self, describer: Describer) -> None:
        self.space = space = describer.action_space
        self.term = describer.action_term
        self.is_continuous = isinstance(space, spaces.Box)
        self.choices: list[Any] = [] if self.is_continuous else _enumerate(space)

    def index(self, action: Any) -> int:
        if isinstance(self.space, spaces.Discrete):
            return action - self.choices[0]
        return self._indices[self.term(action)]

    def legal(self, mask: Mask | None) -> list[int]:
        if mask is None or not isinstance(self.space, spaces.Discrete):
            return list(range(len(self.choices)))
        return np.flatnonzero(mask).tolist()

    def allows(self, action: Any, mask: Mask | None) -> bool:
        return mask is None or not isinstance(self.space, spaces.Discrete) or bool(mask[self.index(action)])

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

    @property
    def width(self) -> int:
        """How many numbers stand for an action: a Box's components, or the one index of a choice."""
        return math.prod(self.space.shape or ()) if self.is_continuous else 1

    def vector(self, action: Any) -> NDArray[np.float64]:
        return np.ravel(action).astype(float) if self.is_continuous else np.array([float(self.index(action))])

    def from_vector(self, vector: NDArray[Any]) -> Any:
        space = self.space
        if isinstance(space, spaces.Box):
            return np.clip(vector.reshape(space.shape), space.low, space.high).astype(space.dtype)
        return self.choices[int(vector[0])]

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
            f"Cannot patch actions of {space}: expected Discrete, MultiDiscrete, MultiBinary or Box. "
            "An ActionWrapper can flatten the others."
        )
    if math.prod(map(len, ranges)) > MAX_CHOICES:
        raise ValueError(f"{space} has more actions than the limit of {MAX_CHOICES:,}.")
    if isinstance(space, spaces.Discrete):
        return list(ranges[0])
    return [np.array(choice, space.dtype).reshape(space.shape or ()) for choice in itertools.product(*ranges)]
