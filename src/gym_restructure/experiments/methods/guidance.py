"""Letting the old policy take some of a learner's steps, to guide its exploration."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_restructure.core.policies import Actor, mask_reader
from gym_restructure.core.spaces import copied

Schedule = Callable[[int, int, np.random.Generator], bool]
"""Whether the old policy acts, given the step of this episode and the length of the last one."""


class Guided(gym.Wrapper[Any, Any, Any, Any]):
    """Take the old policy's action when `schedule` says so, and report it in `info` as the gate does."""

    def __init__(self, env: gym.Env[Any, Any], old_policy: Any, schedule: Schedule, seed: int) -> None:
        super().__init__(env)
        self._old = Actor(old_policy, env.action_space)
        self._read_mask = mask_reader(env)
        self._schedule = schedule
        self._rng = np.random.default_rng(seed)
        self._observation: Any = None
        self._step = self._last_length = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._last_length, self._step = self._step, 0
        self._old.reset()
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        is_guided = self._schedule(self._step, self._last_length, self._rng)
        # A policy with a state has to see every observation. A recurrent one shows its state at the first.
        if is_guided or self._old.has_reset or self._old.is_recurrent or self._step == 0:
            old_action = self._old(self._observation, self._read_mask())
            action = old_action if is_guided else action
        self._step += 1
        self._observation, reward, terminated, truncated, info = self.env.step(copied(action))
        info = {**info, "controller": "old" if is_guided else "new", "executed_action": action}
        return self._observation, reward, terminated, truncated, info


def fading_reuse(decay: float = 0.95) -> Schedule:
    """Probabilistic policy reuse: the old policy takes step t of an episode with probability `decay` ** t."""
    return lambda step, _, rng: rng.random() < decay**step


def random_handover() -> Schedule:
    """Jump-start: the old policy opens each episode, for a uniform share of the last episode's length.

    A curriculum that shortens the opening as results improve would never move on under a guide that fails.
    """
    opening = 0

    def schedule(step: int, last_length: int, rng: np.random.Generator) -> bool:
        nonlocal opening
        if step == 0:
            opening = int(rng.integers(last_length + 1))
        return step < opening

    return schedule
