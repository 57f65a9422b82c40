"""Kinds of change. Each takes a new env first, and returns it changed."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformAction, TransformObservation

from gym_restructure.experiments.benchmark.case import Env


def set_attributes(env: Env, **values: Any) -> Env:
    for name, value in values.items():
        if not env.set_wrapper_attr(name, value, force=False):
            raise AttributeError(f"{env.unwrapped} has no attribute {name!r}.")
    return env


def mujoco_model(env: Env) -> Any:
    return env.get_wrapper_attr("model")


def scale_body(env: Env, body: str, factor: float) -> Env:
    """Scale a MuJoCo body's mass and inertia, as a denser material would."""
    import mujoco

    model = mujoco_model(env)
    model.body(body).mass *= factor
    model.body(body).inertia *= factor
    # The constraint solver uses constants that are derived from the masses.
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return env


def scale_gear(env: Env, motor: int, factor: float) -> Env:
    mujoco_model(env).actuator_gear[motor] *= factor
    return env


def scale_friction(env: Env, factor: float) -> Env:
    mujoco_model(env).geom_friction[:] *= factor
    return env


def bias_sensor(env: Env, index: int, bias: float) -> Env:
    def read(observation: Any) -> Any:
        biased = observation.copy()
        biased[index] += bias
        return biased

    return TransformObservation(env, read, env.observation_space)


def dead_band(env: Env, width: float) -> Env:
    """Commands smaller than `width` do nothing, and larger ones lose that much."""
    return TransformAction(env, lambda action: action - np.clip(action, -width, width), env.action_space)


class DelayActions(gym.ActionWrapper[Any, Any, Any]):
    """Each action takes effect `steps` steps late. Until the first arrives, the motors get 0."""

    def __init__(self, env: Env, steps: int) -> None:
        super().__init__(env)
        self._steps = steps
        self._waiting: deque[Any] = deque()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._waiting = deque(np.zeros((self._steps, *(self.action_space.shape or ()))))
        return super().reset(seed=seed, options=options)

    def action(self, action: Any) -> Any:
        self._waiting.append(np.array(action))
        return self._waiting.popleft()


class LagActions(gym.ActionWrapper[Any, Any, Any]):
    """A first-order lag: the motors get u = lag * u + (1 - lag) * action, from u = 0."""

    def __init__(self, env: Env, lag: float) -> None:
        super().__init__(env)
        self._lag = lag
        self._command: Any = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._command = 0.0
        return super().reset(seed=seed, options=options)

    def action(self, action: Any) -> Any:
        self._command = self._lag * self._command + (1 - self._lag) * np.asarray(action)
        return self._command
