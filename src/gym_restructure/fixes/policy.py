"""An old policy with a fix around it. The gate's policy and a repair both act through this."""

from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_restructure.core.policies import Actor, check_spaces, detached
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import is_batch, unbatch
from gym_restructure.fixes.fix import BEGUN, Fix, Inner, Memories, Steps
from gym_restructure.fixes.limits import Forbid, Guard, Limits


class FixedPolicy:
    """Has SB3's `predict`. The old policy is asked at every step, as a recurrent one needs."""

    def __init__(self, old_policy: Any, fix: Fix, describer: Describer, limits: Limits | None = None) -> None:
        self.observation_space, self.action_space = describer.observation_space, describer.action_space
        check_spaces(old_policy, self.observation_space, self.action_space)
        fix.check(describer)
        self.old_policy, self.fix, self.describer = old_policy, fix, describer
        self.limits = limits or Limits()
        self._old = Actor(old_policy, self.action_space)
        self._stacks_actions = self.action_space.shape is not None
        self._guard = Guard(limits, old_policy, fix, describer) if limits else None
        self._own_state: tuple[Any, ...] | None = None
        self._has_memory = fix.has_memory
        self._is_discrete = isinstance(self.action_space, spaces.Discrete)
        is_plain = self._stacks_actions and not (self._guard or self._old.has_reset)
        space = self.observation_space
        self._plain_shape = space.shape if is_plain and isinstance(space, spaces.Box) else None
        """That of one observation, if there is no limit or controller to look after."""

    def predict(
        self,
        observation: Any,
        state: Any = ...,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action, or a batch of them, and the `state` to pass to the next call, as SB3 does.

        Args:
            observation: One observation, or a batch as a VecEnv gives.
            state: What the last call returned, or None at an episode's start. A recurrent old policy needs
                it. If it is left out, a fix with memory goes on from the last call that left it out.
            episode_start: Which episodes begin at this step, and so forget their state.
            deterministic: Whether a gate's new policy acts greedily. The old policy always does.
            action_masks: The legal actions.
        """
        keeps_state = state is ... and self._has_memory
        if state is ...:
            # SB3's usual loop drops the state, and the fix would forget everything at each step.
            state = self._own_state
        is_plain = type(observation) is np.ndarray and observation.shape == self._plain_shape
        goes_on = state is None or (episode_start is None and len(state) == 1)
        if is_plain and goes_on and action_masks is None:
            action, state = self._predict_one(observation, state, deterministic)
            if keeps_state:
                self._own_state = state
            return action, state
        space = self.observation_space
        observations: Any
        if isinstance(space, spaces.Box):
            observation = np.asarray(observation)
            batched = observation.shape != space.shape and is_batch(space, observation)
            observations = observation if batched else observation[None]
        else:
            batched = is_batch(space, observation)
            observations = unbatch(space, observation) if batched else [observation]
        count, old = len(observations), self._old
        masks = None if action_masks is None else self._masks(action_masks, count)
        if keeps_state and len(state or ()) != count:
            state = None
        old_states, memories, guard_states = self._resumed(state, episode_start, count)
        if old.has_reset and count == 1:
            # A lone episode is played by the controller itself, whether or not its `state` is handed back.
            if episode_start is not None and np.all(episode_start):
                old.reset()
            elif guard_states[0] is None:
                guard_states[0] = BEGUN

        def ask_old(shown: Any) -> Any:
            if count == 1 and self._stacks_actions:  # The same as a batch of one, and quicker.
                action, old_states[0] = old.act_from(
                    old_states[0], shown[0], None if masks is None else masks[0]
                )
                return np.asarray(action)[None]
            actions, old_states[:] = old.act_batch(shown, masks, old_states)
            return actions

        steps = self._steps(observations, masks, deterministic)
        actions, kept, guarded = self.act(steps, memories, guard_states, ask_old)
        has_state = self._has_memory or old.has_reset or old.is_recurrent
        state = tuple(zip(old_states, kept, guarded, strict=True)) if has_state else None
        if keeps_state:
            self._own_state = state
        if batched:
            return actions if isinstance(actions, np.ndarray) else self._joined(actions), state
        return int(actions[0]) if self._is_discrete else actions[0], state

    def _predict_one(self, observation: Any, state: Any, deterministic: bool) -> tuple[Any, Any]:
        """A control loop's usual call. Keeping track of a batch would take longer than most fixes do."""
        old_state, memory, _ = (state and state[0]) or (None, None, None)

        def ask_old(shown: Any) -> Any:
            nonlocal old_state
            action, old_state = self._old.act_from(old_state, shown[0])
            return np.asarray(action)[None]

        steps = self._steps(observation[None], None, deterministic)
        actions, memories = self.fix.apply(steps, [memory], ask_old)
        has_state = self._has_memory or self._old.is_recurrent
        action = int(actions[0]) if self._is_discrete else actions[0]
        return action, ((old_state, memories[0], None),) if has_state else None

    def act(
        self, steps: Steps, memories: Memories, guard_states: Memories, inner: Inner
    ) -> tuple[Any, Memories, Memories]:
        """Apply the fix around `inner`, and then the limits. Return the actions and both next states."""
        if self._guard is None:
            return *self.fix.apply(steps, memories, inner), guard_states
        old_actions = []

        def ask(shown: Any) -> Any:
            old_actions.append(inner(shown))
            return old_actions[0]

        actions, memories = self.fix.apply(steps, memories, ask)
        actions, guard_states = self._guard(steps, actions, old_actions[0], guard_states)
        return actions, memories, guard_states

    def _masks(self, action_masks: Any, count: int) -> Any:
        masks, space = np.asarray(action_masks, dtype=bool), self.action_space
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            size = spaces.flatdim(space) * (1 + isinstance(space, spaces.MultiBinary))
            if masks.size != count * size:
                raise ValueError(
                    f"action_masks has the shape {masks.shape}: expected {size} truth values for each "
                    f"observation, one for each value of each part of {space}."
                )
        return masks.reshape(count, -1)

    @staticmethod
    def _resumed(state: Any, episode_start: Any, count: int) -> tuple[list[Any], list[Any], list[Any]]:
        """Split a `state` into those of the old policy, the fix and the limits."""
        old_states, memories, guard_states = [None] * count, [None] * count, [None] * count
        if state is None:
            return old_states, memories, guard_states
        if len(state) != count:
            raise ValueError(f"The state is of {len(state)} episodes, but there are {count} observations.")
        starts = [False] if episode_start is None else np.asarray(episode_start).ravel().tolist()
        for row, begins in zip(range(count), starts * count if len(starts) == 1 else starts, strict=True):
            if not begins and state[row] is not None:
                old_states[row], memories[row], guard_states[row] = state[row]
        return old_states, memories, guard_states

    def _joined(self, actions: list[Any]) -> Any:
        batch: Any = create_empty_array(self.action_space, len(actions))
        return concatenate(self.action_space, actions, batch)

    def _steps(self, observations: Any, masks: Any, deterministic: bool) -> Steps:
        return Steps(self.describer, observations, masks, deterministic)

    @property
    def is_vectorised(self) -> bool:
        """Whether a batch takes about as long as one step."""
        is_old_quick = getattr(self.old_policy, "is_vectorised", self._old.takes_batches)
        return bool(is_old_quick) and self.limits.forbid is None and self.fix.is_vectorised(self.describer)

    def detached(self) -> FixedPolicy | None:
        """Return the same fix around a copy of the old policy, or None if that cannot be copied."""
        if (old := detached(self.old_policy)) is None:
            return None
        other = copy(self)
        other.old_policy, other._old = old, Actor(old, self.action_space)
        other._guard = Guard(self.limits, old, self.fix, self.describer) if self.limits else None
        return other

    def __copy__(self) -> FixedPolicy:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _own_state=None)
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> FixedPolicy:
        # Only a controller has a state to copy, and a network fresh from training cannot be copied.
        return self.detached() or copy(self)


def limits_around(policy: Any, forbid: Forbid | None = None, max_deviation: Any = None) -> Limits:
    """The limits given. Where one is not, a repaired `policy`'s own holds."""
    own = policy.limits if isinstance(policy, FixedPolicy) else Limits()
    return Limits(forbid or own.forbid, own.max_deviation if max_deviation is None else max_deviation)
