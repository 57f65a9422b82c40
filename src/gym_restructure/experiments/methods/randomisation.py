"""Domain randomisation: the old env, with other physics, motors and sensors in each episode."""

import math
import re
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import RunningMeanStd

_MUJOCO_FIELDS = (("body_mass", "body_inertia"), ("geom_friction",), ("dof_damping",))
"""The fields of a group share their factors."""

# Time steps, limits and rewards define the task, and are not its physics.
_OF_THE_TASK = re.compile(r"^_|^(dt|tau)$|threshold|max|min|goal|reward|cost|screen", re.IGNORECASE)

_DELAY_CHANCES = (0.6, 0.25, 0.15)
"""Of 0, 1 and 2 steps."""

_BIAS_IN_DEVIATIONS = 0.25


class Randomised(gym.Wrapper[Any, Any, Any, Any]):
    """Draws, at each reset, a variant of an env that knows nothing of the actual change.

    Masses, friction and damping of a MuJoCo model, or else the env's float attributes, and each motor's gain,
    are multiplied by independent log-uniform factors. Actions may arrive late, and each sensor gets a bias.

    Args:
        env: A new env, which has not been reset. Its parameters are changed in place.
        spread: The largest factor. The smallest is its inverse.
        seed: Seeds the draws.
    """

    def __init__(self, env: gym.Env[Any, Any], spread: float, seed: int) -> None:
        super().__init__(env)
        if not 1 <= spread < math.inf:
            raise ValueError(f"spread={spread!r} is not allowed: expected a factor of 1 or more.")
        self._log_spread = math.log(spread)
        self._rng = np.random.default_rng(seed)
        core = env.unwrapped
        self._model = core.model if hasattr(getattr(core, "model", None), "body_mass") else None  # type: ignore[attr-defined]
        if self._model is None:
            attributes = {**vars(type(core)), **vars(core)}.items()
            self._nominal: dict[str, Any] = {
                name: value
                for name, value in attributes
                if type(value) is float and not _OF_THE_TASK.search(name)
            }
        else:
            self._nominal = {
                name: getattr(self._model, name).copy() for names in _MUJOCO_FIELDS for name in names
            }
        self._seen = RunningMeanStd(shape=env.observation_space.shape)
        self._waiting: deque[Any] = deque()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._draw_physics()
        self._gain = self._factors(self.action_space.shape)
        self._delay = self._rng.choice(len(_DELAY_CHANCES), p=_DELAY_CHANCES)
        self._waiting.clear()
        deviation = np.sqrt(self._seen.var) if self._seen.count > 1 else np.zeros_like(self._seen.var)
        self._bias = self._rng.normal(0, _BIAS_IN_DEVIATIONS * self._log_spread * deviation)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._sensed(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if isinstance(space := self.action_space, spaces.Box):
            action = np.clip(action * self._gain, space.low, space.high).astype(space.dtype)
        self._waiting.append(action)
        late = self._waiting.popleft() if len(self._waiting) > self._delay else self._waiting[0]
        observation, reward, terminated, truncated, info = self.env.step(late)
        return self._sensed(observation), reward, terminated, truncated, info

    def _sensed(self, observation: Any) -> Any:
        self._seen.update(observation[None])
        return (observation + self._bias).astype(observation.dtype)

    def _factors(self, shape: Any) -> Any:
        return np.exp(self._rng.uniform(-self._log_spread, self._log_spread, shape))

    def _draw_physics(self) -> None:
        if self._model is None:
            for name, value in self._nominal.items():
                setattr(self.env.unwrapped, name, value * float(self._factors(())))
            return
        import mujoco

        for names in _MUJOCO_FIELDS:
            factors = self._factors(len(self._nominal[names[0]]))
            for name in names:
                getattr(self._model, name)[:] = (self._nominal[name].T * factors).T
        mujoco.mj_setConst(self._model, mujoco.MjData(self._model))


def can_randomise(env: gym.Env[Any, Any]) -> bool:
    space = env.observation_space
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
