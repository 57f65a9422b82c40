"""Hiding how an env was changed from the methods that must cope with it."""

from typing import Any

import gymnasium as gym
import numpy as np


class OpaqueEnv(gym.Env[Any, Any]):
    """Shows an env's spaces, `reset` and `step`, and nothing else: no spec, no attributes and no infos.

    It is not a wrapper, since `unwrapped` and `get_wrapper_attr` see through those.

    Args:
        env: The env to hide.
        noise: The standard deviation of the Gaussian noise on each observation.
        own_seed: If given, the starts and the noise follow from it alone, and `reset` ignores its seed.
    """

    def __init__(self, env: gym.Env[Any, Any], noise: float = 0.0, own_seed: int | None = None) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.__env, self.__noise = env, noise
        self.__obeys_seeds = own_seed is None
        self.__sensors = _noise_generator(own_seed)
        if own_seed is not None:
            env.reset(seed=own_seed)

    def __getstate__(self) -> None:
        raise TypeError("The changed env stands for the real world, so it cannot be copied or pickled.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        seed = seed if self.__obeys_seeds else None
        if seed is not None:
            self.__sensors = _noise_generator(seed)
        return self.__sense(self.__env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.__env.step(action)
        return self.__sense(observation), reward, terminated, truncated, {}

    def close(self) -> None:
        self.__env.close()

    def __sense(self, observation: Any) -> Any:
        if not self.__noise:
            return observation
        noise = self.__sensors.normal(0, self.__noise, observation.shape)
        return (observation + noise).astype(observation.dtype)


def _noise_generator(seed: int | None) -> np.random.Generator:
    """A stream apart from the env's own, which the same seed starts."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(b"noise")))
