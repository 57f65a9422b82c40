"""Who acts where (Matsui et al., Fig. 2). `GatedPolicy`, the wrapper and the compiled loop ask here."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from gym_restructure.core.episodes import kept_observation
from gym_restructure.core.features import count_numbers
from gym_restructure.core.policies import Actor, Mask, check_spaces, is_stock
from gym_restructure.core.spaces import key_function
from gym_restructure.failure.predicate import FailurePredicate

MAX_REMEMBERED = 2**16
MAX_REMEMBERED_NUMBERS = 2**21
"""Large observations are remembered in smaller numbers, so that the memory stays under about 40 MB."""

FailureLike = FailurePredicate | Callable[[Any], Any]


class GateDecision(NamedTuple):
    fails: bool
    old_action: Any
    old_state: Any
    """A recurrent old policy's state for its next step."""


class Router:
    """Tells what the old policy does in a state and whether it is expected to fail.

    The answers of stock policies and of rules are remembered. A user's code is asked at every step, since it
    may keep a state or draw at random.
    """

    def __init__(
        self, old_policy: Any, failure: FailureLike, observation_space: Space[Any], action_space: Space[Any]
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
        self._key, self._action_key = key_function(observation_space), key_function(action_space)
        self._remembered: dict[Hashable, GateDecision] = {}
        width = count_numbers(observation_space) + count_numbers(action_space)
        self._capacity = min(MAX_REMEMBERED, MAX_REMEMBERED_NUMBERS // max(width, 1))
        self._old_is_steady = is_stock(old_policy) and not self.old.has_reset
        self._has_rules = isinstance(failure, FailurePredicate)
        self._remembered_since = self.old_training_steps

    @property
    def old_training_steps(self) -> int:
        """If this changes, so may the old policy's answers."""
        return getattr(self.old.policy, "num_timesteps", 0)

    @property
    def is_a_table(self) -> bool:
        """Whether the answers are known to follow from the observation alone."""
        return self._old_is_steady and self._has_rules and not self.old.is_recurrent

    def start(self) -> Any:
        """Return the old policy's state at an episode's start.

        A controller is copied, since the gates of a vector env would otherwise share its memory.
        """
        state = self.old.own_state() if self.old.has_reset else None
        if state is None:
            self.old.reset()
        return state

    def decide(self, observation: Any, mask: Mask | None = None, old_state: Any = None) -> GateDecision:
        if not (self._old_is_steady or self._has_rules):
            return self._ask(observation, mask, old_state, None)
        key = self._key(observation)
        if mask is not None and self.old.takes_masks:
            key = key, np.asarray(mask).tobytes()
        if self._remembered_since != self.old_training_steps:
            self._remembered, self._remembered_since = {}, self.old_training_steps
        remembered = self._remembered.get(key)
        if remembered is not None and self._old_is_steady and not self.old.is_recurrent:
            if self._has_rules:
                return remembered
            return GateDecision(self.fails(kept_observation(observation), None), remembered.old_action, None)
        if len(self._remembered) >= self._capacity:
            self._remembered.clear()
        decision = self._ask(observation, mask, old_state, remembered if self._has_rules else None)
        self._remembered[key] = (
            decision._replace(old_state=None) if decision.old_state is not None else decision
        )
        return decision

    def _ask(
        self, observation: Any, mask: Mask | None, old_state: Any, earlier: GateDecision | None
    ) -> GateDecision:
        """Ask the old policy. If it acts as it did `earlier`, the rules need not be applied again."""
        observation, mask = (
            kept_observation(observation),
            None if mask is None else np.array(mask, dtype=bool),
        )
        old_action, old_state = self.old.act_from(old_state, observation, mask)
        if earlier is not None and self._action_key(earlier.old_action) == self._action_key(old_action):
            return GateDecision(earlier.fails, old_action, old_state)
        return GateDecision(self.fails(observation, old_action), old_action, old_state)

    def fails(self, observation: Any, old_action: Any) -> bool:
        if isinstance(self.failure, FailurePredicate):
            return self.failure.holds(observation, old_action)
        fails = self.failure(observation)
        if fails is None or np.size(fails) != 1:
            raise ValueError(f"The failure predicate gave {fails!r}: expected True or False.")
        return bool(fails)

    def __reduce__(self) -> tuple[Any, ...]:
        return Router, (self.old.policy, self.failure, *self._spaces)

    def __deepcopy__(self, memo: dict[int, Any]) -> Router:
        # The policy is only read, and a network fresh from training cannot be copied.
        return Router(self.old.policy, self.failure, *self._spaces)
