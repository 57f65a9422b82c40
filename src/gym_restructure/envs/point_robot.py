"""A point that moves about a square towards one corner, past an optional hazard."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_discrete_action

STRIDE = 0.08
MOVES = ((STRIDE, 0.0), (-STRIDE, 0.0), (0.0, STRIDE), (0.0, -STRIDE))
GOAL_EDGE = 0.75
HAZARD = (0.05, 0.35, 0.0, 0.6)
"""The usual hazard, as (left, right, bottom, top)."""

_PIXELS = 256
_ROBOT_RADIUS = 0.04
_FLOOR, _GOAL, _DANGER, _ROBOT = (245, 245, 245), (0, 158, 115), (213, 94, 0), (0, 70, 140)


class PointRobotEnv(gym.Env[NDArray[np.float32], int]):
    """Reach the top right corner of the square [-1, 1]².

    The observation is (x, y). Actions 0 to 3 move 0.08 right, left, up and down; walls stop the robot.
    A step costs 0.01. Reaching x > 0.75 and y > 0.75 pays 1 and ends the episode; entering the hazard costs 1
    and ends it. `info["is_success"]` tells which.

    Starts are uniform outside the goal, the usual hazard's area and the hazard in force. The usual area is
    left out even while it is harmless, so that a seed gives the same start before and after it turns fatal.

    Args:
        hazard: True for a fatal area at 0.05 < x < 0.35, 0 < y < 0.6, or your own (left, right, bottom, top).
        render_mode: None or "rgb_array".
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(self, hazard: bool | Sequence[float] = False, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f'render_mode={render_mode!r} is not allowed: expected None or "rgb_array".')
        self.hazard = _hazard_area(hazard)
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
        self.action_space = spaces.Discrete(len(MOVES))  # type: ignore[assignment]
        self.x = self.y = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        for _ in range(10_000):
            self.x, self.y = x, y = self.np_random.uniform(-1, 1, 2).tolist()
            if not (_in_goal(x, y) or _inside(HAZARD, x, y) or _inside(self.hazard, x, y)):
                return self._observation(), {}
        raise ValueError(f"hazard={self.hazard!r} leaves no room to start in.")

    def step(self, action: int) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        dx, dy = MOVES[check_discrete_action(action, len(MOVES))]
        self.x = min(max(self.x + dx, -1.0), 1.0)
        self.y = min(max(self.y + dy, -1.0), 1.0)
        crashed = _inside(self.hazard, self.x, self.y)
        arrived = not crashed and _in_goal(self.x, self.y)
        reward = -1.0 if crashed else 1.0 if arrived else -0.01
        return self._observation(), reward, crashed or arrived, False, {"is_success": arrived}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        x, y = np.meshgrid(np.linspace(-1, 1, _PIXELS), np.linspace(1, -1, _PIXELS))
        frame = np.full((_PIXELS, _PIXELS, 3), _FLOOR, np.uint8)
        frame[_in_goal(x, y)] = _GOAL
        frame[_inside(self.hazard, x, y)] = _DANGER
        frame[np.hypot(x - self.x, y - self.y) < _ROBOT_RADIUS] = _ROBOT
        return frame

    def _observation(self) -> NDArray[np.float32]:
        return np.array((self.x, self.y), np.float32)


# These two take a point or, for drawing, arrays of points.
def _in_goal(x: Any, y: Any) -> Any:
    return (x > GOAL_EDGE) & (y > GOAL_EDGE)


def _inside(area: Sequence[float] | None, x: Any, y: Any) -> Any:
    return area is not None and (area[0] < x) & (x < area[1]) & (area[2] < y) & (y < area[3])


def _hazard_area(hazard: Any) -> tuple[float, ...] | None:
    if isinstance(hazard, bool | np.bool_):
        return HAZARD if hazard else None
    edges = np.asarray(hazard, dtype=object)
    if edges.shape == (4,) and all(isinstance(edge, int | float | np.number) for edge in edges):
        left, right, bottom, top = map(float, edges)
        if left < right and bottom < top:
            return left, right, bottom, top
    raise ValueError(
        f"hazard={hazard!r} is not allowed: expected True, False or (left, right, bottom, top), "
        "with left < right and bottom < top."
    )
