"""`GiantSwing-v0`: the Gymnasium shell around the two engines."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_discrete_action
from gym_restructure.envs.swing import task
from gym_restructure.envs.swing.dynamics import STATE_SIZE, Measurement, Swing
from gym_restructure.envs.swing.physics import Array, pack_robot
from gym_restructure.envs.swing.robot import STEP_SECONDS, TOP_SPEED, Robot, State
from gym_restructure.envs.window import Window


class Engine(Protocol):
    def set_robot(self, robot: Robot) -> None: ...

    def step(self, state: Array, action: int, robot: Array, bins: Array) -> Measurement: ...

    def close(self) -> None: ...


class GiantSwingEnv(gym.Env[Any, Any]):
    """A two-link robot hangs from a free bar and has to swing right round it, using only its hip.

    Actions, 0.2 s each: 0 bends the hip towards +60°, 1 extends it towards -30°, 2 holds it.

    Reward: the toe's angle about the bar, from 0 straight below to 1 straight above.

    Info: `turns` is the signed net rotation about the bar since the reset. `is_success` says whether that has
    reached a full turn, either way, at any step of the episode.

    By default the observation is `(3*P + W)*3 + R`, for 6 bar angles P, 3 bar speeds W and 3 hip angles R,
    and an episode has 1,000 steps. Use `terminate_on_success` only for scoring: no reward is negative, so a
    learner would put off the end. In a VecEnv, call `set_robot` through `env_method`.

    Both engines do 48 semi-implicit Euler substeps, with Bullet's limit of 100 rad/s, and neither conserves
    energy exactly.

    Args:
        engine: "pybullet", the much faster "numba", or "auto" for pybullet if it is installed.
        observation: "discrete" numbers the bins of bar angle, bar speed and hip angle in row-major order.
            "continuous" gives bar angle, hip angle (both wrapped to ±π), bar speed and hip speed.
        random_start: Start at any bar angle, any hip angle in the servo's range and a bar speed within
            ±3 rad/s, instead of at rest. `reset(options={"state": [...]})` chooses a start.
        terminate_on_success: End the episode at the first full turn.
        angle_bins: The number of equal sectors of the bar angle, counted from the top.
        speed_edges: The edges between the bins of the bar speed, in rad/s.
        hip_edges: The edges between the bins of the hip angle, in rad.
        render_mode: "rgb_array" or "human".
        **robot: Any fields of `Robot`, such as `servo_speed=5.0`. `set_robot` changes them while running.
    """

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": round(1 / STEP_SECONDS)}  # noqa: RUF012

    def __init__(
        self,
        engine: str = "auto",
        observation: str = "discrete",
        random_start: bool = False,
        terminate_on_success: bool = False,
        angle_bins: int = task.ANGLE_BINS,
        speed_edges: Sequence[float] = task.SPEED_EDGES,
        hip_edges: Sequence[float] = task.HIP_EDGES,
        render_mode: str | None = None,
        **robot: float,
    ) -> None:
        _check_choice("engine", engine, ["auto", "pybullet", "numba"])
        _check_choice("observation", observation, ["discrete", "continuous"])
        _check_choice("random_start", random_start, [False, True])
        _check_choice("terminate_on_success", terminate_on_success, [False, True])
        _check_choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode = render_mode
        self.engine = engine if engine != "auto" else "pybullet" if has_pybullet() else "numba"
        self._continuous = observation == "continuous"
        self._robot = Robot().changed(**robot)
        self._swing = Swing(
            observation=np.zeros(1, np.int64),
            state=np.zeros(STATE_SIZE),
            robot=pack_robot(self._robot),
            bins=task.pack_bins(angle_bins, speed_edges, hip_edges),
            random_start=bool(random_start),
            terminate_on_success=bool(terminate_on_success),
        )
        self._engine = _make_engine(self.engine, self._robot)
        self._window = Window("GiantSwing", self.metadata["render_fps"])

        self.action_space = spaces.Discrete(task.N_ACTIONS)
        if self._continuous:
            bound = np.array([math.pi, math.pi, TOP_SPEED, TOP_SPEED], dtype=np.float32)
            self.observation_space = spaces.Box(-bound, bound)
        else:
            self.observation_space = spaces.Discrete(math.prod(task.bin_counts(self._swing.bins)))

    @property
    def robot(self) -> Robot:
        return self._robot

    @property
    def state(self) -> State:
        return State(*self._swing.state[:4].tolist())

    def set_robot(self, **parameters: float) -> None:
        """Change some of the robot's `parameters` from the next step on, leaving its motion as it is.

        The change outlasts resets and goes with copies. `env.spec` keeps the constructor's values.
        """
        self._robot = self._robot.changed(**parameters)
        self._swing.robot[:] = pack_robot(self._robot)
        self._engine.set_robot(self._robot)

    def features(self, observation: Any) -> dict[str, float]:
        """Name the parts of an `observation`, for readable rules: pass this method as `features=`."""
        if self._continuous:
            return dict(zip(State._fields, map(float, observation), strict=True))
        bins = np.unravel_index(observation, task.bin_counts(self._swing.bins))
        return dict(zip(("bar_angle_bin", "bar_speed_bin", "hip_angle_bin"), map(int, bins), strict=True))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        for name in options or {}:
            _check_choice("options key", name, ["state"])
        if options:
            self._swing.start_at(*_checked_state(options["state"]))
        else:
            self._swing.reset(self.np_random)
        if self.render_mode == "human":
            self.render()
        observation = self._measure() if self._continuous else int(self._swing.observation[0])
        return observation, {"turns": 0.0, "is_success": False}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = check_discrete_action(action, task.N_ACTIONS)
        current, state, robot, bins, _, terminate_on_success = self._swing
        cell, reward, turns, success = self._engine.step(state, action, robot, bins)
        current[0] = cell
        if self.render_mode == "human":
            self.render()
        observation = self._measure() if self._continuous else cell
        return (
            observation,
            reward,
            success and terminate_on_success,
            False,
            {"turns": turns, "is_success": success},
        )

    def compiled_dynamics(self) -> Swing | None:
        """Hand the live state to the tabular agents' compiled loop, unless that would skip any work."""
        is_plain = self.engine == "numba" and not self._continuous and self.render_mode != "human"
        return self._swing if is_plain else None

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn('Nothing to render: pass render_mode="rgb_array" or "human" to gym.make.')
            return None
        from gym_restructure.envs.swing.drawing import draw

        frame = draw(self._robot, self.state)
        if self.render_mode == "human":
            self._window.show(frame)
            return None
        return frame

    def close(self) -> None:
        self._engine.close()
        self._window.close()

    def _measure(self) -> NDArray[np.float32]:
        bar, hip, bar_speed, hip_speed, _, _ = self._swing.state.tolist()
        angles = math.remainder(bar, math.tau), math.remainder(hip, math.tau)
        return np.array((*angles, bar_speed, hip_speed), dtype=np.float32)


def has_pybullet() -> bool:
    return find_spec("pybullet") is not None


def _make_engine(name: str, robot: Robot) -> Engine:
    if name == "numba":
        from gym_restructure.envs.swing.numba_engine import NumbaEngine

        return NumbaEngine()
    if not has_pybullet():
        raise gym.error.DependencyNotInstalled(
            'pybullet is not installed: pip install "gym-restructure[pybullet]", or use engine="numba".'
        )
    from gym_restructure.envs.swing.bullet import BulletEngine

    return BulletEngine(robot)


def _check_choice(name: str, value: Any, allowed: list[Any]) -> None:
    if value not in allowed:
        raise ValueError(f"{name}={value!r} is not allowed: expected {' or '.join(map(repr, allowed))}.")


def _checked_state(values: Any) -> State:
    try:
        state = np.array(values, dtype=np.float64)
        if state.shape == (4,) and (np.abs(state) <= (1e6, 1e6, TOP_SPEED, TOP_SPEED)).all():
            return State(*state.tolist())
    except TypeError, ValueError:
        pass
    raise ValueError(
        f"state={values!r} is not allowed: expected [{', '.join(State._fields)}], "
        f"with angles within ±1e6 rad and speeds within ±{TOP_SPEED:g} rad/s."
    )
