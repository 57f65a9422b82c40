"""An episode of the swing, in plain Python that numba can compile.

Its whole state is one array: a `State`, then the bar angle at the start, then 1 once it has made a full turn.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.envs.swing.physics import Array, advance, link_lengths
from gym_restructure.envs.swing.task import BENT, EXTENDED, N_ACTIONS, discretise, hip_target, toe_reward

BAR, HIP, BAR_SPEED, HIP_SPEED, START, HAS_TURNED = range(6)
STATE_SIZE = 6

START_SPEED = 3.0  # rad/s: the most that the bar turns at in a random start

Measurement = tuple[int, float, float, bool]
"""The discrete state, the reward, the net turns so far, and whether they have ever reached one."""


def measure(state: Array, robot: Array, bins: Array) -> Measurement:
    """Read off the state that either engine has just reached."""
    bar, hip = state[BAR], state[HIP]
    turns = (bar - state[START]) / math.tau
    if abs(turns) >= 1:
        state[HAS_TURNED] = 1
    body_length, leg_length = link_lengths(robot)
    reward = toe_reward(bar, hip, body_length, leg_length)
    return discretise(bar, hip, state[BAR_SPEED], bins), reward, turns, state[HAS_TURNED] == 1


def numba_step(state: Array, action: int, robot: Array, bins: Array) -> Measurement:
    advance(state, hip_target(action, state[HIP]), robot)
    return measure(state, robot, bins)


class Swing(NamedTuple):
    """The env's live state, in the form that the tabular agents' compiled loop can take over."""

    observation: NDArray[np.int64]
    state: Array
    robot: Array
    bins: Array
    random_start: bool
    terminate_on_success: bool

    def start_at(self, bar: float, hip: float, bar_speed: float, hip_speed: float) -> None:
        state = self.state
        state[BAR], state[HIP], state[BAR_SPEED], state[HIP_SPEED] = bar, hip, bar_speed, hip_speed
        state[START], state[HAS_TURNED] = bar, 0
        self.observation[0] = discretise(bar, hip, bar_speed, self.bins)

    def reset(self, rng: np.random.Generator) -> None:
        bar = hip = bar_speed = 0.0
        if self.random_start:
            bar = math.pi * (2 * rng.random() - 1)
            hip = EXTENDED + (BENT - EXTENDED) * rng.random()
            bar_speed = START_SPEED * (2 * rng.random() - 1)
        self.start_at(bar, hip, bar_speed, 0.0)

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool, bool]:
        self.observation[0], reward, _, success = numba_step(self.state, action, self.robot, self.bins)
        return reward, success and self.terminate_on_success, False

    def legal_actions(self, out: NDArray[np.int64]) -> int:
        for action in range(N_ACTIONS):
            out[action] = action
        return N_ACTIONS

    def is_success(self) -> bool:
        return self.state[HAS_TURNED] == 1
