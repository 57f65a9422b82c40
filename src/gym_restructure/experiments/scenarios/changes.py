"""The third-party envs of the named scenarios, with their changes, features and tests of success."""

import math
from functools import cache
from typing import Any

import gymnasium as gym
from gymnasium.envs.toy_text.frozen_lake import MAPS

from gym_restructure.core.episodes import Episode

UPRIGHT_ANGLE = 0.5
UPRIGHT_STEPS = 20


def mountain_car(force: float = 0.001, render_mode: str | None = None) -> gym.Env[Any, Any]:
    env = gym.make("MountainCar-v0", render_mode=render_mode)
    env.set_wrapper_attr("force", force)
    return env


def pendulum(mass: float = 1.0, render_mode: str | None = None) -> gym.Env[Any, Any]:
    env = gym.make("Pendulum-v1", render_mode=render_mode)
    env.set_wrapper_attr("m", mass)
    return env


def frozen_lake(
    slippery: bool, hole: tuple[int, int] | None = None, render_mode: str | None = None
) -> gym.Env[Any, Any]:
    """The standard 8x8 lake, with one more hole at (row, column)."""
    rows = [
        "".join("H" if (row, column) == hole else cell for column, cell in enumerate(cells))
        for row, cells in enumerate(MAPS["8x8"])
    ]
    return gym.make("FrozenLake8x8-v1", desc=rows, is_slippery=slippery, render_mode=render_mode)


def point_features(observation: Any) -> dict[str, float]:
    return {"x": float(observation[0]), "y": float(observation[1])}


def car_features(observation: Any) -> dict[str, float]:
    return {"position": float(observation[0]), "velocity": float(observation[1])}


def pendulum_features(observation: Any) -> dict[str, float]:
    """The angle is 0 when upright."""
    return {"angle": math.atan2(observation[1], observation[0]), "velocity": float(observation[2])}


def lake_features(observation: Any) -> dict[str, int]:
    row, column = divmod(int(observation), 8)
    return {"row": row, "column": column}


def pose_features(observation: Any) -> dict[str, Any]:
    column, row, direction = map(int, observation)
    return {"column": column, "row": row, "facing": ("east", "south", "west", "north")[direction]}


def swing_features(observation: Any) -> dict[str, float]:
    return _swing().features(observation)


@cache
def _swing() -> Any:
    return gym.make("gym_restructure:GiantSwing-v0", engine="numba").unwrapped


def ended_early(episode: Episode) -> bool:
    """MountainCar terminates only at the flag."""
    return episode.terminated


def was_rewarded(episode: Episode) -> bool:
    """MiniGrid pays only at the goal."""
    return episode.total_reward > 0


def stayed_upright(episode: Episode) -> bool:
    """The pendulum spent the episode's last second near the top."""
    return all(cosine > math.cos(UPRIGHT_ANGLE) for cosine, _, _ in episode.observations[-UPRIGHT_STEPS:])
