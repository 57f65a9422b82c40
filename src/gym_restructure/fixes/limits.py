"""The user's limits on actions. They have the last word, while exploring and in the returned policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_restructure.core.policies import Actor, Mask, detached, policy_name
from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import BEGUN, Fix, Steps
from gym_restructure.fixes.formulas import keep_near, nearest_first, spread_actions

Forbid = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Limits:
    """What every action must keep to.

    Attributes:
        forbid: Says of an observation and an action whether that action must not be taken there.
        max_deviation: How far a continuous action may lie from the old policy's: one number, or one each.
    """

    forbid: Forbid | None = None
    max_deviation: Any = None

    def __bool__(self) -> bool:
        return self.forbid is not None or self.max_deviation is not None

    def to_json(self) -> dict[str, Any]:
        return {"forbids": self.forbid is not None, "max_deviation": np.asarray(self.max_deviation).tolist()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], forbid: Forbid | None) -> Limits:
        if data["forbids"] and forbid is None:
            raise ValueError("It was made with forbid=, and files hold no code: pass the same forbid= again.")
        return cls(forbid, data["max_deviation"])

    def check(self, describer: Describer) -> None:
        if self.forbid is not None and not callable(self.forbid):
            raise TypeError(
                f"forbid={self.forbid!r} is not allowed: expected a callable (obs, action) -> bool."
            )
        if self.max_deviation is None:
            return
        if not describer.actions.is_continuous:
            raise ValueError("max_deviation is for continuous actions. Rule out discrete ones with forbid=.")
        bound, shape = np.asarray(self.max_deviation), describer.action_space.shape
        if bound.dtype.kind not in "iuf" or bound.shape not in ((), shape) or not (bound >= 0).all():
            raise ValueError(
                f"max_deviation={self.max_deviation!r} is not allowed: expected a number of at least 0, "
                f"or an array of them of shape {shape}."
            )

    def forbids(self, observation: Any, action: Any) -> bool:
        if self.forbid is None:
            return False
        if (answer := self.forbid(observation, action)) is None:
            raise TypeError("forbid gave None: expected True or False. Is a return missing?")
        return bool(answer)

    def bounded(self, actions: Any, old_actions: Any) -> Any:
        """The `actions`, moved to within `max_deviation` of the `old_actions`."""
        if self.max_deviation is None:
            return actions
        bound = np.asarray(self.max_deviation, dtype=float)
        return keep_near(actions, old_actions.astype(actions.dtype, copy=False), bound)

    def narrowed(self, describer: Describer, observation: Any, mask: Mask | None) -> Mask | None:
        """The mask without the forbidden actions, where a mask can tell that."""
        choices = describer.actions.choices
        if self.forbid is None or not choices or not isinstance(choices[0], int):
            return mask
        legal = [True] * len(choices) if mask is None else mask
        return np.array(
            [ok and not self.forbids(observation, each) for ok, each in zip(legal, choices, strict=True)]
        )


class Guard:
    """Holds the actions of a fix around `old_policy` within `limits`."""

    def __init__(self, limits: Limits, old_policy: Any, fix: Fix, describer: Describer) -> None:
        limits.check(describer)
        self._limits, self._actions = limits, describer.actions
        self._witness = None
        if fix.alters_observations:
            # The limits speak of what the old policy would do at the true observation, so a copy sees those.
            if (copy := detached(old_policy)) is None:
                raise ValueError(
                    f"The policy {policy_name(old_policy)} cannot be copied, as these limits need."
                )
            self._witness = Actor(copy, describer.action_space)

    def __call__(
        self, steps: Steps, actions: Any, old_actions: Any, states: Sequence[Any]
    ) -> tuple[Any, Sequence[Any]]:
        """Return the actions that may be taken, and the `states` for the next step."""
        if self._witness is not None:
            if self._witness.has_reset and len(states) == 1 and states[0] is None:
                self._witness.reset()
            states = [None if isinstance(state, str) else state for state in states]
            old_actions, states = self._witness.act_batch(steps.observations, steps.masks, states)
            states = [BEGUN if state is None and self._witness.has_reset else state for state in states]
        actions = self._limits.bounded(actions, old_actions).copy()
        for row, observation in enumerate(steps.observations if self._limits.forbid else ()):
            if self._limits.forbids(observation, actions[row]):
                actions[row] = self._allowed(observation, actions[row], old_actions[row], steps.mask(row))
        return actions, states

    def _allowed(self, observation: Any, action: Any, old_action: Any, mask: Mask | None) -> Any:
        """The old action if it is allowed, else the first legal choice, or the nearest of many drawn."""
        space = self._actions
        others: Any
        if space.is_continuous:
            others = space.from_rows(spread_actions(*space.bounds))
            others = nearest_first(self._limits.bounded(others, old_action), action)
        else:
            others = [space.choices[index] for index in space.legal(mask)]
        for other in (old_action, *others):
            if space.allows(other, mask) and not self._limits.forbids(observation, other):
                return other
        raise ValueError(f"No action was found that the limits allow at the observation {observation!r}.")
