"""Ten changes that were written down before `diagnose` and `repair` were tuned, and kept out of that work.

They use other agents and other kinds of change than the development cases. Some hold only under a condition,
and some match no parameter of the simulator. Do not tune on them: they show how the methods generalise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformAction, TransformObservation

from gym_restructure.experiments.benchmark.case import Case, Cause, Env
from gym_restructure.experiments.benchmark.changes import mujoco_model


class _ActByState(gym.Wrapper[Any, Any, Any, Any]):
    """The motors get `transform(observation, action)`."""

    def __init__(self, env: Env, transform: Callable[[Any, Any], Any]) -> None:
        super().__init__(env)
        self._transform = transform
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> Any:
        outcome = self.env.step(self._transform(self._observation, np.array(action)))
        self._observation = outcome[0]
        return outcome


class _SlowSensors(gym.ObservationWrapper[Any, Any, Any]):
    """Each observation is a running average, which keeps the share `memory` of the last."""

    def __init__(self, env: Env, memory: float) -> None:
        super().__init__(env)
        self._memory = memory
        self._reading: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._reading = None
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        last = observation if self._reading is None else self._reading
        self._reading = self._memory * last + (1 - self._memory) * observation
        return self._reading


def _swap_speed_sensors(env: Env) -> Env:
    return TransformObservation(
        env, lambda observation: observation[[0, 1, 2, 3, 5, 4]], env.observation_space
    )


def _slip_in_the_valley(observation: Any, action: Any) -> int:
    return 1 if -0.7 < observation[0] < -0.35 else int(action)


def _swap_side_engines(env: Env) -> Env:
    return TransformAction(env, lambda action: (0, 3, 2, 1)[int(action)], env.action_space)


def _pull_sideways_near_the_ground(observation: Any, action: Any) -> Any:
    if observation[1] < 0.5:
        action[1] = np.clip(action[1] + 0.8, -1, 1)
    return action


def _couple_motors(env: Env) -> Env:
    mixing = np.eye(4, dtype=np.float32)
    mixing[0, 2] = mixing[2, 0] = 0.8
    return TransformAction(env, lambda action: np.clip(mixing @ action, -1, 1), env.action_space)


def _tilt_gravity(env: Env, degrees: float) -> Env:
    angle = np.radians(degrees)
    mujoco_model(env).opt.gravity[:] = -9.81 * np.array([np.sin(angle), 0, np.cos(angle)])
    return env


def _add_damping(env: Env, joint: str, damping: float) -> Env:
    model = mujoco_model(env)
    model.dof_damping[model.joint(joint).dofadr] = damping
    return env


def _cut_out_when_bent(observation: Any, action: Any) -> Any:
    if observation[2] > 0:
        action[0] = 0
    return action


def _rotate_encoder(env: Env, angle: float) -> Env:
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], np.float32)
    return TransformObservation(env, lambda observation: rotation @ observation, env.observation_space)


_CASES = (
    Case(
        "held-out-1",
        "The two joints' speed sensors are swapped.",
        "ppo/Acrobot-v1_1",
        "Acrobot-v1",
        _swap_speed_sensors,
        budget=64_000,
    ),
    Case(
        "held-out-2",
        "The engine has no effect between positions -0.7 and -0.35.",
        "dqn/MountainCar-v0_1",
        "MountainCar-v0",
        partial(_ActByState, transform=_slip_in_the_valley),
    ),
    Case(
        "held-out-3",
        "The left and right engines are swapped.",
        "dqn/LunarLander-v2_1",
        "LunarLander-v3",
        _swap_side_engines,
    ),
    Case(
        "held-out-4",
        "Below height 0.5, the side engines' command is 0.8 too high.",
        "ppo/LunarLanderContinuous-v2_1",
        "LunarLanderContinuous-v3",
        partial(_ActByState, transform=_pull_sideways_near_the_ground),
        budget=128_000,
    ),
    Case(
        "held-out-5",
        "Each hip also gets 0.8 of the other hip's command.",
        "ppo/BipedalWalker-v3_1",
        "BipedalWalker-v3",
        _couple_motors,
        budget=128_000,
    ),
    Case(
        "held-out-6",
        "Every sensor is smoothed: y = 0.9 y + 0.1 x.",
        "sac/Swimmer-v3_1",
        "Swimmer-v5",
        partial(_SlowSensors, memory=0.9),
        hardware=True,
    ),
    Case(
        "held-out-7",
        "The ground rises by 15 degrees.",
        "tqc/Hopper-v3_1",
        "Hopper-v5",
        partial(_tilt_gravity, degrees=15.0),
        causes=(Cause("opt.gravity[0]", 0.0, -2.539),),
        hardware=True,
    ),
    Case(
        "held-out-8",
        "The left knee's damping rises from 0.1 to 15.",
        "ppo/Walker2d-v3_1",
        "Walker2d-v4",
        partial(_add_damping, joint="leg_left_joint", damping=15.0),
        causes=(Cause("dof_damping[leg_left_joint]", 0.1, 15.0),),
        hardware=True,
        budget=64_000,
    ),
    Case(
        "held-out-9",
        "The back thigh's motor cuts out while its angle is above 0.",
        "ppo/HalfCheetah-v3_1",
        "HalfCheetah-v5",
        partial(_ActByState, transform=_cut_out_when_bent),
        hardware=True,
        budget=64_000,
    ),
    Case(
        "held-out-10",
        "The angle's encoder has turned by 0.5 rad, which mixes its cosine and sine.",
        "a2c/Pendulum-v1_1",
        "Pendulum-v1",
        partial(_rotate_encoder, angle=0.5),
        budget=64_000,
    ),
)

HELD_OUT_CASES = {case.name: case for case in _CASES}
