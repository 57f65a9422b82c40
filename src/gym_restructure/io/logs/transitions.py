"""Checking a log's arrays, and cutting them into episodes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.io.logs.names import FLAGS, VECTORS

Array = NDArray[Any]
_CHUNK_NUMBERS = 2**20


def _row(index: int) -> str:
    return f"row {index}"


@dataclass
class Transitions:
    """Arrays with one row a step, by field.

    Args:
        place: Says where a row is to be found in the file.
        scalars: The fields that are a Discrete space's if they hold only whole numbers. Text has no dtypes.
    """

    arrays: dict[str, Array]
    place: Callable[[int], str] = _row
    scalars: Collection[str] = ()

    def episodes(self, env: gym.Env[Any, Any] | None) -> list[Episode]:
        self._check_shapes()
        count = len(self.arrays["observations"])
        flags = {name: self._flag(name) for name in FLAGS}
        # SB3's `dones` hold at a timeout too.
        terminated = flags["terminals"] | (
            flags["dones"] & ~flags["timeouts"] & ("terminals" not in self.arrays)
        )
        truncated = flags["timeouts"] | (flags["dones"] & ~terminated)
        is_last = terminated | truncated
        is_last[-1] = True
        if (ids := self.arrays.get("episode")) is not None:
            is_last[:-1] |= (ids[1:] != ids[:-1]).ravel()
        has_next = "next_observations" in self.arrays
        # Without next observations, an episode's last row gives only its last observation.
        is_step = np.ones(count, bool) if has_next else ~is_last
        values = {
            name: self._values(name, env, np.ones(count, bool) if name == "observations" else is_step)
            for name in (*VECTORS, "rewards")
            if name in self.arrays
        }
        for names in ({"actions"}, {"observations", "next_observations"} & values.keys()):
            if env is None and all(name in self.scalars and _is_whole(values[name]) for name in names):
                values |= {name: values[name][:, 0].astype(np.int64) for name in names}
        if has_next:
            is_last[:-1] |= _differ(values["next_observations"][:-1], values["observations"][1:])
        stops = np.flatnonzero(is_last) + 1
        observations, actions = rows_of(values["observations"]), rows_of(values["actions"])
        finals = rows_of(values["next_observations"][stops - 1]) if has_next else []
        rewards = values["rewards"].astype(float).ravel().tolist() if "rewards" in values else []
        successes = flags["is_success"].tolist() if "is_success" in self.arrays else []
        episodes = []
        for number, (start, stop) in enumerate(zip([0, *stops.tolist()], stops.tolist(), strict=False)):
            end = stop if has_next else stop - 1
            if end > start:
                episode = Episode(
                    observations[start:stop] + finals[number : number + 1],
                    actions[start:end],
                    rewards[start:end],
                    [None] * (end - start),
                    terminated=has_next and bool(terminated[stop - 1]),
                    truncated=has_next and bool(truncated[stop - 1]),
                    infos=[{"is_success": success} for success in successes[start:end]],
                )
                episodes.append(episode)
        if not episodes:
            raise ValueError(
                "it holds no step: each episode has one row, and there are no next_observations."
            )
        return episodes

    def _check_shapes(self) -> None:
        observations = self.arrays["observations"]
        for name, array in self.arrays.items():
            if array.dtype.kind not in "biuf" and name != "episode":
                raise ValueError(f"its {name} are of type {array.dtype}: expected numbers.")
            if not array.ndim or array.shape[:1] != observations.shape[:1]:
                raise ValueError(
                    f"its {name} have shape {array.shape} and its observations {observations.shape}: "
                    "expected one row of each for every step."
                )
            if name not in VECTORS and array.size != len(array):
                raise ValueError(
                    f"its {name} have shape {array.shape}: expected one number a step, of one env."
                )
        if not observations.size:
            raise ValueError("it holds no steps.")
        if (shape := self.arrays.get("next_observations", observations).shape) != observations.shape:
            raise ValueError(
                f"its next_observations have shape {shape}, but its observations {observations.shape}."
            )

    def _flag(self, name: str) -> NDArray[np.bool_]:
        values = self.arrays.get(name, np.zeros(len(self.arrays["observations"]), bool)).ravel()
        if len(wrong := np.flatnonzero((values != 0) & (values != 1))):
            raise ValueError(
                f"its {name} hold {values[wrong[0]]} in {self.place(wrong[0])}: expected 0 or 1."
            )
        return values.astype(bool)

    def _values(self, name: str, env: gym.Env[Any, Any] | None, is_used: NDArray[np.bool_]) -> Array:
        array = self.arrays[name]
        if not is_used.all():
            array = array.copy()
            array[~is_used] = array[np.argmax(is_used)] if is_used.any() else 0
        space = None
        if env is not None and name in VECTORS:
            space = env.action_space if name == "actions" else env.observation_space
        return checked(name, array, space, self.place)


def checked(name: str, array: Array, space: Space[Any] | None, place: Callable[[int], str]) -> Array:
    """Refuse NaN and infinity, and give the rows the space's shape and dtype, if there is one."""

    def refuse(is_wrong: NDArray[np.bool_], expected: str) -> None:
        if is_wrong.any():
            where = np.unravel_index(np.argmax(is_wrong), is_wrong.shape)
            value = "NaN or a blank" if np.isnan(array[where]) else array[where]
            raise ValueError(f"its {name} hold {value} in {place(int(where[0]))}: expected {expected}.")

    if array.dtype.kind == "f":
        refuse(~np.isfinite(array), "finite numbers")
    if space is None:
        return array[:, None] if array.ndim == 1 and array.dtype.kind == "f" else array
    if space.shape is None:
        raise ValueError(
            f"its {name} are one array, which does not fit the env's {type(space).__name__} space."
        )
    is_flat = array.ndim <= 2 and array[0].size == np.prod(space.shape)
    if array.shape[1:] != space.shape and not is_flat:
        raise ValueError(f"its {name} have shape {array.shape[1:]}, but the env's have {space.shape}.")
    if not np.issubdtype(space.dtype, np.floating):
        refuse(array % 1 != 0, "whole numbers")
    if isinstance(space, spaces.Discrete):
        refuse((array < space.start) | (array >= space.start + space.n), f"an element of {space}")
    return array.astype(space.dtype, copy=False).reshape(len(array), *space.shape)


def rows_of(array: Array) -> list[Any]:
    """Whole numbers as ints, as a Discrete space has them, and otherwise views of the array's rows."""
    return array.tolist() if array.ndim == 1 else list(array)


def _is_whole(array: Array) -> bool:
    return bool((array % 1 == 0).all() and abs(array).max() < 2**53)


def _differ(first: Array, second: Array) -> NDArray[np.bool_]:
    """Which rows differ, by more than rounding to float32 explains."""
    differs, size = np.zeros(len(first), bool), max(1, _CHUNK_NUMBERS // max(1, first[:1].size))
    for start in range(0, len(first), size):
        rows = slice(start, start + size)
        is_close = np.isclose(first[rows], second[rows], rtol=2e-7 if first.dtype.kind == "f" else 0, atol=0)
        differs[rows] = ~is_close.reshape(len(is_close), -1).all(axis=1)
    return differs
