"""Who acts where (Matsui et al., Fig. 2). `GatedPolicy`, the wrapper and the compiled loop ask here."""

import math
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from gym_restructure.core.episodes import kept_observation
from gym_restructure.core.features import count_numbers
from gym_restructure.core.policies import Actor, Mask, check_spaces
from gym_restructure.core.spaces import key_function
from gym_restructure.failure.predicate import FailurePredicate
from gym_restructure.io.fingerprint import is_stock, same_action

MAX_REMEMBERED = 2**16
MAX_REMEMBERED_NUMBERS = 2**21
"""Large observations are remembered in smaller numbers, so that the memory stays under about 40 MB."""
PROBATION = 256
"""A user's own code is asked at every step, until it has repeated its answer in this many revisits."""
SPOT_CHECK = 251
"""After that it is asked again at one revisit in this many. A prime does not fall in step with episodes."""

Failure = FailurePredicate | Callable[[Any], Any]


class Route(NamedTuple):
    fails: bool
    old_action: Any
    old_state: Any
    """A recurrent old policy's state for its next step."""


class Router:
    """Tells what the old policy does in a state and whether it is expected to fail.

    Answers are remembered, unless they turn out to vary: a callable may keep a state or draw at random.
    """

    def __init__(
        self, old_policy: Any, failure: Failure, observation_space: Space[Any], action_space: Space[Any]
    ) -> None:
        check_spaces(old_policy, observation_space, action_space)
        if isinstance(failure, FailurePredicate):
            failure.check_fits(observation_space, action_space)
        elif not callable(failure):
            raise TypeError(
                f"failure={failure!r} is not allowed: expected the result of learn_failure, "
                "a callable obs -> bool, Prolog text or a path."
            )
        self.old = Actor(old_policy, action_space)
        self.failure = failure
        self._spaces = observation_space, action_space
        self._key = key_function(observation_space)
        self._remembered: dict[Hashable, Route] = {}
        width = count_numbers(observation_space) + count_numbers(action_space)
        self._capacity = min(MAX_REMEMBERED, MAX_REMEMBERED_NUMBERS // max(width, 1))
        self._old_is_steady = is_stock(old_policy)
        self._unchecked = math.inf if self._old_is_steady and isinstance(failure, FailurePredicate) else 0
        self._confirmed = 0
        self._varies = self.old.has_reset

    @property
    def is_a_table(self) -> bool:
        """Whether the answers are known to follow from the observation alone. A user's code might not."""
        is_proven = self._old_is_steady and isinstance(self.failure, FailurePredicate)
        return is_proven and not (self._varies or self.old.is_recurrent)

    def start(self) -> Any:
        """Return the old policy's state at an episode's start.

        A controller is copied, since the gates of a vector env would otherwise share its memory.
        """
        state = self.old.own_state() if self.old.has_reset else None
        if state is None:
            self.old.reset()
        return state

    def route(self, observation: Any, mask: Mask | None = None, old_state: Any = None) -> Route:
        key = self._key(observation)
        if mask is not None and self.old.takes_masks:
            key = key, np.asarray(mask).tobytes()
        remembered = self._remembered.get(key) if old_state is None else None
        if remembered is not None and self._unchecked:
            self._unchecked -= 1
            return remembered
        observation = kept_observation(observation)
        if remembered is not None and self._old_is_steady:
            old_action = remembered.old_action
        else:
            mask = None if mask is None else np.array(mask, dtype=bool)
            old_action, old_state = self.old.act_from(old_state, observation, mask)
        route = Route(self.fails(observation, old_action), old_action, old_state)
        if remembered is not None:
            self._compare(remembered, route)
        elif not (self._varies or self.old.is_recurrent):
            if len(self._remembered) >= self._capacity:
                self._remembered.clear()
            self._remembered[key] = route
        return route

    def fails(self, observation: Any, old_action: Any) -> bool:
        if isinstance(self.failure, FailurePredicate):
            return self.failure.holds(observation, old_action)
        fails = self.failure(observation)
        if fails is None or np.size(fails) != 1:
            raise ValueError(f"The failure predicate gave {fails!r}: expected True or False.")
        return bool(fails)

    def _compare(self, remembered: Route, route: Route) -> None:
        is_trusted = self._confirmed >= PROBATION
        acts_alike = same_action(remembered.old_action, route.old_action, exactly=True)
        if acts_alike and remembered.fails == route.fails:
            self._confirmed += 1
            self._unchecked = SPOT_CHECK - 1 if self._confirmed >= PROBATION else 0
            return
        self._varies = True
        self._remembered.clear()
        if is_trusted:
            warnings.warn(
                f"The {'failure predicate' if acts_alike else 'old policy'} has changed its answer for an "
                "observation. Some earlier steps used remembered answers; from now on it is asked at each.",
                stacklevel=2,
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Router, (self.old.policy, self.failure, *self._spaces)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Router":
        # The policy is only read, and a network fresh from training cannot be copied.
        return Router(self.old.policy, self.failure, *self._spaces)
