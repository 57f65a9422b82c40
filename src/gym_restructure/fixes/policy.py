"""An old policy with a fix around it. The gate's policy and a repair both act through this."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_restructure.core.policies import Actor, check_spaces, detached
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import is_batch, unbatch
from gym_restructure.fixes.fix import Fix, Steps
from gym_restructure.fixes.limits import Guard, Limits


class FixedPolicy:
    """Has SB3's `predict`. The old policy is asked at every step, as a recurrent one needs."""

    def __init__(self, old_policy: Any, fix: Fix, describer: Describer, limits: Limits | None = None) -> None:
        self.observation_space, self.action_space = describer.observation_space, describer.action_space
        check_spaces(old_policy, self.observation_space, self.action_space)
        fix.check(describer)
        self.old_policy, self.fix, self.describer = old_policy, fix, describer
        self.limits = limits or Limits()
        self._old = Actor(old_policy, self.action_space)
        self._guard = Guard(limits, old_policy, fix, describer) if limits else None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action, or a batch of them, and the `state` to pass to the next call, as SB3 does.

        Args:
            observation: One observation, or a batch as a VecEnv gives.
            state: What the last call returned. A fix with memory and a recurrent old policy need it.
            episode_start: Which episodes begin at this step, and so forget their state.
            deterministic: Whether a gate's new policy acts greedily. The old policy always does.
            action_masks: The legal actions.
        """
        space = self.observation_space
        observations: Any
        batched = is_batch(space, observation)
        if isinstance(space, spaces.Box):
            observations = np.asarray(observation) if batched else np.asarray(observation)[None]
        else:
            observations = unbatch(space, observation) if batched else [observation]
        count = len(observations)
        masks = None if action_masks is None else np.asarray(action_masks, dtype=bool).reshape(count, -1)
        old_states, memories, guard_states = [None] * count, [None] * count, [None] * count
        if state is not None:
            starts = np.broadcast_to(episode_start, count) if episode_start is not None else [False] * count
            for row, (kept, begins) in enumerate(zip(state, starts, strict=True)):
                if kept is not None and not begins:
                    old_states[row], memories[row], guard_states[row] = kept

        if self._old.has_reset and count == 1 and episode_start is not None and np.all(episode_start):
            self._old.reset()

        old_actions = None

        def ask_old(shown: Any) -> Any:
            nonlocal old_actions
            old_actions, old_states[:] = self._old.act_batch(shown, masks, old_states)
            return old_actions

        steps = Steps(self.describer, observations, masks, deterministic)
        self._notice(steps)
        actions, kept = self.fix.apply(steps, memories, ask_old)
        guarded: Sequence[Any] = guard_states
        if self._guard is not None:
            actions, guarded = self._guard(steps, actions, old_actions, guard_states)
        has_state = self.fix.has_memory or self._old.has_reset or any(each is not None for each in old_states)
        state = tuple(zip(old_states, kept, guarded, strict=True)) if has_state else None
        if batched:
            return actions if isinstance(actions, np.ndarray) else self._joined(actions), state
        return int(actions[0]) if isinstance(self.action_space, spaces.Discrete) else actions[0], state

    def _joined(self, actions: list[Any]) -> Any:
        batch: Any = create_empty_array(self.action_space, len(actions))
        return concatenate(self.action_space, actions, batch)

    def _notice(self, steps: Steps) -> None:
        """A hook for subclasses."""

    @property
    def is_vectorised(self) -> bool:
        """Whether a batch takes about as long as one step."""
        is_old_quick = getattr(self.old_policy, "is_vectorised", self._old.takes_batches)
        return bool(is_old_quick) and self.limits.forbid is None and self.fix.is_vectorised(self.describer)

    def detached(self) -> "FixedPolicy | None":
        """Return the same fix around a copy of the old policy, or None if that cannot be copied."""
        if (old := detached(self.old_policy)) is None:
            return None
        other = copy(self)
        other.old_policy, other._old = old, Actor(old, self.action_space)
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> "FixedPolicy":
        # Nothing here changes, and a network fresh from training cannot be copied.
        return copy(self)
