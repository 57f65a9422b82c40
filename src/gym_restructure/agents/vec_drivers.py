"""Feeding a learner from the envs of a VecEnv."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_restructure.core.policies import mask_reader
from gym_restructure.core.spaces import unbatch
from gym_restructure.tabular.learner import LearningState
from gym_restructure.tabular.trace import Trace

VecStepResult = tuple[Any, Any, Any, Any, list[dict[str, Any]]]


class VecEnvDriver:
    """Steps any VecEnv through its own interface."""

    def __init__(self, learner: LearningState, env: VecEnv) -> None:
        self.learner = learner
        self.env = env
        self._has_masks = env.has_attr("action_masks")

    def begin(self, observations: Any) -> None:
        """Start new episodes from what `env.reset` returned."""
        self.learner.traces = [Trace.empty() for _ in range(self.env.num_envs)]
        singles = unbatch(self.env.observation_space, observations)
        for env_index, (observation, mask) in enumerate(zip(singles, self._masks(), strict=True)):
            self.learner.begin(env_index, observation, mask)

    def refresh(self) -> None:
        for env_index, mask in enumerate(self._masks()):
            self.learner.refresh(env_index, mask)

    def step(self) -> VecStepResult:
        """Take a step in every env and learn from it. Return the actions, then what `VecEnv.step` does."""
        actions = self._act()
        batch, rewards, dones, infos = self.env.step(np.array(actions))
        observations = unbatch(self.env.observation_space, batch)
        for env_index, mask in enumerate(self._masks()):
            self._learn(
                env_index,
                actions[env_index],
                observations[env_index],
                rewards[env_index],
                dones[env_index],
                infos[env_index],
                mask,
            )
        return np.array(actions), batch, np.asarray(rewards), np.asarray(dones, bool), infos

    def _act(self) -> list[int]:
        return list(map(self.learner.act, range(self.env.num_envs)))

    def _learn(
        self,
        env_index: int,
        action: int,
        observation: Any,
        reward: Any,
        done: bool,
        info: dict[str, Any],
        mask: Any,
    ) -> None:
        if done:
            # The env has been reset, so the observation belongs to the next episode.
            terminated = not info.get("TimeLimit.truncated", False)
            self.learner.observe_last(
                env_index, action, reward, info.get("terminal_observation"), terminated, info
            )
            self.learner.begin(env_index, observation, mask)
        else:
            self.learner.observe(env_index, action, reward, observation, mask, info)

    def _masks(self) -> Sequence[Any]:
        return self.env.env_method("action_masks") if self._has_masks else [None] * self.env.num_envs


class DummyVecEnvDriver(VecEnvDriver):
    """Steps the envs of a `DummyVecEnv` directly.

    Its own `step` deep-copies every info, which takes longer than a small env and the learner together, and
    rounds rewards to float32, so that adding a callback would change what is learned.
    """

    env: DummyVecEnv

    def __init__(self, learner: LearningState, env: DummyVecEnv) -> None:
        super().__init__(learner, env)
        self._mask_readers = [mask_reader(each) for each in env.envs]
        self.batch = _batcher(env.observation_space)

    def _masks(self) -> Sequence[Any]:
        return [read() for read in self._mask_readers]

    def step(self) -> VecStepResult:
        actions, observations, rewards, dones, infos = self._act(), [], [], [], []
        for env_index, env in enumerate(self.env.envs):
            observation, reward, terminated, truncated, info = env.step(actions[env_index])
            done = bool(terminated or truncated)
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            if done:
                # A copy, since the env may reuse its buffer in `reset`.
                info["terminal_observation"] = deepcopy(observation)
                observation, self.env.reset_infos[env_index] = env.reset()
            self._learn(
                env_index,
                actions[env_index],
                observation,
                reward,
                done,
                info,
                self._mask_readers[env_index](),
            )
            observations.append(observation)
            rewards.append(reward)
            dones.append(done)
            infos.append(info)
        return np.array(actions), self.batch(observations), np.array(rewards), np.array(dones), infos


def _batcher(space: spaces.Space[Any]) -> Callable[[Sequence[Any]], Any]:
    """Return the function that stacks observations as a VecEnv does. Its spaces are never nested."""
    if isinstance(space, spaces.Tuple):
        return lambda observations: tuple(map(np.array, zip(*observations, strict=True)))
    if isinstance(space, spaces.Dict):
        names = list(space.spaces)
        return lambda observations: {name: np.array([each[name] for each in observations]) for name in names}
    return lambda observations: np.array(observations, space.dtype)
