"""One case of the benchmark: an agent, its env, and a change to that env."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_restructure.experiments.benchmark.opaque import OpaqueEnv

Env = gym.Env[Any, Any]

SENSOR_NOISE = 0.001
"""The standard deviation of the noise on each observation of a case that runs as hardware."""


class Cause(NamedTuple):
    """A changed parameter, by the `name` that `diagnose` gives it, with its value `before` and `after`."""

    name: str
    before: float
    after: float


@dataclass(frozen=True)
class Case:
    """A published agent, and a change that breaks it.

    Attributes:
        name: What results are filed under.
        summary: The change in words.
        agent: The agent's folder in a clone of github.com/DLR-RM/rl-trained-agents.
        env_id: The env before the change.
        change: Takes a new env of that id, and returns it changed.
        causes: The true change. It is empty if no named parameter describes it.
        hardware: Whether the changed env ignores seeds and has noisy sensors.
        budget: The most real steps that a method may take.

    Example:
        >>> from gym_restructure.experiments.benchmark import CASES
        >>> case = CASES["pendulum-heavy"]
        >>> env, simulator = case.make_env(), case.make_old_env()
        >>> case.agent, case.causes
        ('sac/Pendulum-v1_1', (Cause(name='m', before=1.0, after=2.0),))
    """

    name: str
    summary: str
    agent: str
    env_id: str
    change: Callable[[Env], Env]
    causes: tuple[Cause, ...] = ()
    hardware: bool = False
    budget: int = 32_000

    def make_old_env(self) -> Env:
        """The env as it was, which a method may inspect, copy and step for free."""
        return gym.make(self.env_id)

    def make_env(self, seed: int | None = None) -> Env:
        """The changed env, of which only the spaces, `reset` and `step` can be seen.

        Args:
            seed: Fixes the starts and the noise of hardware, which ignores the seeds given to `reset`. By
                default it is drawn from NumPy's global generator, which `compare` seeds for each run.
        """
        if not self.hardware:
            return self.make_scoring_env()
        own_seed = int(np.random.randint(2**31)) if seed is None else seed
        return OpaqueEnv(self.change(self.make_old_env()), SENSOR_NOISE, own_seed)

    def make_scoring_env(self) -> Env:
        """The changed env, noise included, but obeying seeds: every policy is scored on the same starts."""
        return OpaqueEnv(self.change(self.make_old_env()), SENSOR_NOISE if self.hardware else 0.0)
