"""A policy that strays from another, so that the steps show what that one alone never would."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.policies import Actor, Mask
from gym_restructure.diagnosis.simulator import random_action
from gym_restructure.fixes.policy import limits_around

STRAY_CHANCE = 0.3
"""How often a discrete action is replaced by a random legal one."""
STRAY_SIZE = 0.1
"""The standard deviation of the noise on a continuous action, as a share of its range."""


class Explorer:
    """Follows a policy, with random changes to its actions. It has SB3's `predict`, for one env at a time.

    A change is held within the policy's own limits, and is left out if they forbid it.
    """

    def __init__(self, policy: Any, action_space: Space[Any], seed: int = 0) -> None:
        self._actor, self._limits = Actor(policy, action_space), limits_around(policy)
        self._space = deepcopy(action_space)
        self._space.seed(seed)

    def reset(self) -> None:
        self._actor.reset()

    def __call__(self, observation: Any, mask: Mask | None = None) -> Any:
        action = self._actor(observation, mask)
        strayed = self._limits.bounded(self._strayed(action, mask), action)
        return action if self._limits.forbids(observation, strayed) else strayed

    def _strayed(self, action: Any, mask: Mask | None) -> Any:
        space, rng = self._space, self._space.np_random
        if isinstance(space, spaces.Box) and space.dtype.kind == "f":
            width = space.high.astype(float) - space.low
            width = np.where(width < 1e6, width, 2 * np.abs(action) + 1e-3)
            return np.clip(action + rng.normal(0, STRAY_SIZE * width), space.low, space.high).astype(
                space.dtype
            )
        return random_action(space, mask) if rng.random() < STRAY_CHANCE else action

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Mask | None = None,
    ) -> tuple[Any, None]:
        return self(observation, action_masks), None
