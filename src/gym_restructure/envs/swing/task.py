"""Actions, reward and discretisation (Uragami et al., sections 2.2 and 3).

They are plain functions, so the pybullet engine runs the very code that numba compiles.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_count

ACTIONS = ("bend", "extend", "hold")
N_ACTIONS = len(ACTIONS)
BEND, EXTEND, HOLD = range(N_ACTIONS)
BENT, EXTENDED = math.radians(60), math.radians(-30)

ANGLE_BINS = 6
SPEED_EDGES = (-1.0, 1.0)
HIP_EDGES = (0.0, math.radians(30))


def hip_target(action: int, hip_angle: float) -> float:
    if action == HOLD:
        return min(max(hip_angle, EXTENDED), BENT)
    return BENT if action == BEND else EXTENDED


def toe_reward(bar_angle: float, hip_angle: float, body_length: float, leg_length: float) -> float:
    """The toe's angle about the bar: 0 straight below it, 1 straight above."""
    from_body = math.atan2(leg_length * math.sin(hip_angle), body_length + leg_length * math.cos(hip_angle))
    return abs(2 * _turn_from_top(bar_angle + from_body) - 1)


def _turn_from_top(angle: float) -> float:
    turns = angle / math.tau + 0.5
    return turns - math.floor(turns)


def pack_bins(
    angle_bins: int = ANGLE_BINS,
    speed_edges: Sequence[float] = SPEED_EDGES,
    hip_edges: Sequence[float] = HIP_EDGES,
) -> NDArray[np.float64]:
    """Check the bins and put them in one array, which is cheap to hand to compiled code.

    It holds the numbers of bar-angle, bar-speed and hip-angle bins, then the speed edges, then the hip edges.
    """
    speeds, hips = _checked_edges("speed_edges", speed_edges), _checked_edges("hip_edges", hip_edges)
    if check_count("angle_bins", angle_bins) > 1_000_000:
        raise ValueError(f"angle_bins={angle_bins!r} is not allowed: expected at most 1,000,000.")
    return np.array([angle_bins, len(speeds) + 1, len(hips) + 1, *speeds, *hips], dtype=np.float64)


def _checked_edges(name: str, edges: Sequence[float]) -> NDArray[np.float64]:
    try:
        array = np.array(edges, dtype=np.float64)
        if array.ndim == 1 and np.isfinite(array).all() and (np.diff(array) > 0).all():
            return array
    except TypeError, ValueError:
        pass
    raise ValueError(f"{name}={edges!r} is not allowed: expected a list of finite, increasing numbers.")


def bin_counts(bins: NDArray[np.float64]) -> tuple[int, int, int]:
    return int(bins[0]), int(bins[1]), int(bins[2])


def discretise(bar_angle: float, hip_angle: float, bar_speed: float, bins: NDArray[np.float64]) -> int:
    """Number the paper's state (P, W, R) in row-major order. A value on an edge is in the bin above it."""
    angles, speeds, hips = bin_counts(bins)
    angle = min(int(_turn_from_top(bar_angle) * angles), angles - 1)
    speed = _edges_passed(bar_speed, bins, 3, speeds - 1)
    hip = _edges_passed(hip_angle, bins, 2 + speeds, hips - 1)
    return (angle * speeds + speed) * hips + hip


def _edges_passed(value: float, bins: NDArray[np.float64], first: int, count: int) -> int:
    passed = 0
    for edge in range(first, first + count):
        passed += 1 if value >= bins[edge] else 0
    return passed
