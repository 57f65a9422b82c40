"""The numba engine: Bullet's integration, with a whole step in one compiled call."""

from gym_restructure.envs.swing.dynamics import numba_step
from gym_restructure.envs.swing.robot import Robot
from gym_restructure.tabular.jit import compile_for


class NumbaEngine:
    step = staticmethod(compile_for(numba_step))

    def set_robot(self, robot: Robot) -> None:
        """Each step is handed the robot, so there is nothing to keep."""

    def close(self) -> None:
        """There is nothing to release."""
