"""A MiniGrid task whose lava can be harmless."""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_discrete_action

_TURN_LEFT_TURN_RIGHT_FORWARD = 3


class PoseWrapper(gym.Wrapper[NDArray[np.int64], Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Observe the agent's (column, row, direction) in a fixed layout, and keep the actions that move."""

    def __init__(self, env: gym.Env[Any, Any], harmful_lava: bool = True) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, harmful_lava=harmful_lava)
        gym.Wrapper.__init__(self, env)
        self.harmful_lava = harmful_lava
        self._grid = cast(Any, env.unwrapped)
        self.observation_space = spaces.MultiDiscrete([self._grid.width, self._grid.height, 4])
        self.action_space = spaces.Discrete(_TURN_LEFT_TURN_RIGHT_FORWARD)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.int64], dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        return self._pose(), info

    def step(self, action: Any) -> tuple[NDArray[np.int64], float, bool, bool, dict[str, Any]]:
        move = check_discrete_action(action, _TURN_LEFT_TURN_RIGHT_FORWARD)
        _, reward, terminated, truncated, info = self.env.step(move)
        # MiniGrid lets the agent walk onto lava, and then ends the episode with no reward.
        if reward == 0 and not self.harmful_lava:
            terminated = False
        return self._pose(), float(reward), terminated, truncated, info

    def _pose(self) -> NDArray[np.int64]:
        return np.array([*self._grid.agent_pos, self._grid.agent_dir], np.int64)


def minigrid_lava(harmful: bool, render_mode: str | None = None) -> gym.Env[Any, Any]:
    """MiniGrid's DistShift1, from any free cell and direction."""
    try:
        import minigrid  # noqa: F401
    except ModuleNotFoundError as error:
        raise ImportError("This scenario needs MiniGrid: pip install 'gym-restructure[minigrid]'.") from error
    grid = gym.make(
        "MiniGrid-DistShift1-v0",
        agent_start_pos=None,
        max_steps=50,
        # The view is not used, and the smallest is the quickest.
        agent_view_size=3,
        highlight=False,
        render_mode=render_mode,
    )
    return PoseWrapper(grid, harmful)
