"""A repair inside the env, so that the untouched old agent acts and trains as the repaired one."""

from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from gym_restructure.core.episodes import kept_observation
from gym_restructure.core.policies import Actor, check_spaces, mask_reader
from gym_restructure.fixes import PatchedPolicy, Steps
from gym_restructure.wrappers.recording import live, recorded


class _Shown(Exception):
    """Stops the fixes where they would ask the agent. Its argument is what they would show it."""


class RepairWrapper(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Shows the agent what the fix shows the old policy, and does to its actions what the fix does.

    The spaces stay as they are, and the limits hold. Each step's `info` gives the `executed_action`. If one
    repair was put around another, both are applied, so the agent is the one beneath them all.

    `forbid` holds whatever the agent does. `max_deviation` is measured from the agent's action or, if the fix
    changes observations, from the old policy's action at the true observation.

    Args:
        env: The changed env.
        policy: `result.policy` of a repair, or what `gr.load` makes of its file.

    Example:
        >>> lake = gym.make("FrozenLake-v1", is_slippery=False)
        >>> policy = PatchedPolicy.from_prolog("instead(S,1) :- obs(S,0).", lambda obs: 2, lake)
        >>> env = RepairWrapper(lake, policy)
        >>> observation, _ = env.reset()
        >>> env.step(2)[4]["executed_action"]
        1
    """

    def __init__(self, env: gym.Env[Any, Any], policy: PatchedPolicy) -> None:
        RecordConstructorArgs.__init__(self, policy=recorded(policy))
        gym.Wrapper.__init__(self, env)
        self.policy = policy = live(policy)
        if not isinstance(policy, PatchedPolicy):
            raise TypeError(f"policy is a {type(policy).__name__}: expected result.policy of a repair.")
        check_spaces(policy, env.observation_space, env.action_space)
        # The limits may ask a copy of a controller, and each env needs its own.
        self._layers = [deepcopy(layer) if layer.limits else layer for layer in policy.layers]
        self._checked = Actor(_agent, env.action_space)
        self._has_masks = env.has_wrapper_attr("action_masks")
        self._observation: Any = None
        self._states: list[Any] = []
        self._has_ended = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._forget()
        self._has_ended = False
        return self._show(observation), info

    def _forget(self) -> None:
        self._states = [([None], [None])] * len(self._layers)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._states:
            raise gym.error.ResetNeeded("Call reset() before step().")
        chosen = np.array([self._checked(action)])
        masks = [mask_reader(self.env)()] if self._has_masks else None
        action = self._through(0, self._observation, masks, lambda _: chosen)[0]
        action = int(action) if isinstance(self.action_space, spaces.Discrete) else action
        # An env may clip its action in place.
        observation, reward, terminated, truncated, info = self.env.step(copy(action))
        if self._has_ended:  # Under `Autoreset`, the step after an episode's end begins the next one.
            self._forget()
        self._has_ended = terminated or truncated
        return self._show(observation), reward, terminated, truncated, {**info, "executed_action": action}

    def _show(self, observation: Any) -> Any:
        # The agent may write in what it is shown.
        kept = kept_observation(observation)
        self._observation = (
            np.asarray(kept)[None] if isinstance(self.observation_space, spaces.Box) else [kept]
        )
        if any(layer.fix.alters_observations for layer in self._layers):
            try:
                self._through(0, self._observation, None, _stop)
            except _Shown as shown:
                return deepcopy(shown.args[0][0])
        return observation

    def _through(self, depth: int, observations: Any, masks: Any, agent: Callable[[Any], Any]) -> Any:
        """Act with the repairs from `depth` inwards. They remember nothing until the agent has answered."""
        if depth == len(self._layers):
            return agent(observations)
        layer = self._layers[depth]
        memories, guard_states = self._states[depth]
        actions, *self._states[depth] = layer.act(
            Steps(layer.describer, observations, masks),
            memories,
            guard_states,
            lambda shown: self._through(depth + 1, shown, masks, agent),
        )
        return actions


def _agent(action: Any) -> Any:
    """As a policy, it has an `Actor` check the agent's action and give it the space's form."""
    return action


def _stop(shown: Any) -> Any:
    raise _Shown(shown)
