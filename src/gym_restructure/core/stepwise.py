"""SB3's `predict` for policies that are built on top of an old one."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_restructure.core.policies import Actor, Mask, check_spaces
from gym_restructure.core.spaces import is_batch, unbatch


class StepwisePolicy(ABC):
    """Gives SB3's `predict`, single and batched, to a policy that decides for one observation at a time."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.observation_space = observation_space
        self.action_space = action_space

    @abstractmethod
    def act(self, observation: Any, mask: Mask | None, state: Any, deterministic: bool) -> tuple[Any, Any]:
        """Return the action and the next state. `state` is None at an episode's start, or if unused."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action, or a batch of them, and the `state` to pass to the next call, as SB3 does."""
        batched = is_batch(self.observation_space, observation)
        rows = unbatch(self.observation_space, observation) if batched else [observation]
        masks = None if action_masks is None else np.asarray(action_masks, dtype=bool).reshape(len(rows), -1)
        states = [None] * len(rows) if state is None else list(state)
        if state is not None and episode_start is not None:
            for started in np.flatnonzero(episode_start):
                states[started] = None
        actions = []
        for index, row in enumerate(rows):
            mask = None if masks is None else masks[index]
            action, states[index] = self.act(row, mask, states[index], deterministic)
            actions.append(action)
        state = tuple(states) if any(each is not None for each in states) else None
        if not batched:
            return actions[0], state
        batch: Any = create_empty_array(self.action_space, len(rows))
        return concatenate(self.action_space, actions, batch), state


def act_from(actor: Actor, state: Any, observation: Any, mask: Mask | None) -> tuple[Any, Any]:
    """Return an actor's action and next state, so that one actor can serve many episodes at once."""
    actor.state = state
    return actor(observation, mask), actor.state


class ComposedPolicy(StepwisePolicy):
    """A policy that asks an old one at every step, as a recurrent one needs, and then has the last word."""

    def __init__(self, old_policy: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(observation_space, action_space)
        check_spaces(old_policy, observation_space, action_space)
        self.old_policy = old_policy
        self._old = Actor(old_policy, action_space)

    @abstractmethod
    def choose(
        self, observation: Any, old_action: Any, mask: Mask | None, memory: Any, deterministic: bool
    ) -> tuple[Any, Any]:
        """Return the action, and the `memory` for the episode's next step. It is None at the first."""

    def act(self, observation: Any, mask: Mask | None, state: Any, deterministic: bool) -> tuple[Any, Any]:
        old_state, memory = state or (None, None)
        old_action, old_state = act_from(self._old, old_state, observation, mask)
        action, memory = self.choose(observation, old_action, mask, memory, deterministic)
        return action, None if old_state is None and memory is None else (old_state, memory)
