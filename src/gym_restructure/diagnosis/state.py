"""Saving and restoring a simulator's state, which is whatever was seen to change as it ran."""

import pickle
from array import array
from collections import deque
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_restructure.diagnosis.attributes import (
    Env,
    Floats,
    Path,
    fingerprint,
    is_a,
    layers,
    leaves,
    numbers,
    read,
    shaped_like,
    write,
)
from gym_restructure.diagnosis.box2d_bodies import body_state, depth, set_body_state

Snapshot = list[Any]
"""A value for each numeric path of a `StateLayout`, and then a list of its opaque objects."""

_ABSENT = b"absent"


def survey(env: Env) -> dict[Path, Any]:
    """Record what the env holds now: numbers as vectors, and other things as fingerprints."""
    record = {}
    for path, leaf in leaves(env).items():
        vector = body_state(leaf, False) if is_a(leaf, "b2Body") else numbers(leaf)
        record[path] = fingerprint(leaf) if vector is None else vector
    return record


@dataclass(frozen=True)
class StateLayout:
    """Where an env keeps its state.

    Attributes:
        numeric: The paths of numbers and arrays that keep their size.
        sizes: How many numbers each holds.
        opaque: The attributes that have to be copied whole.
    """

    numeric: tuple[Path, ...]
    sizes: tuple[int, ...]
    opaque: tuple[Path, ...]

    @classmethod
    def from_surveys(cls, surveys: Sequence[dict[Path, Any]], also: Sequence[Path] = ()) -> StateLayout:
        """Take what differs among `surveys` for the state, and the numbers at the paths `also`."""
        sizes: dict[Path, int] = {}
        opaque: dict[Path, None] = {}
        in_engine = set()
        for path in dict.fromkeys(path for each in surveys for path in each):
            values = [each.get(path, _ABSENT) for each in surveys]
            if all(isinstance(value, np.ndarray) for value in values) and len(set(map(len, values))) == 1:
                if path in also or len({value.tobytes() for value in values}) > 1:
                    sizes[path] = len(values[0])
            elif any(value is None for value in values):
                in_engine.add(path[:2])
            elif len({value.tobytes() if isinstance(value, np.ndarray) else value for value in values}) > 1:
                opaque[path[:2]] = None
        whole = tuple(path for path in opaque if path not in in_engine)
        sizes = {path: size for path, size in sizes.items() if path[:2] not in whole}
        return cls(tuple(sizes), tuple(sizes.values()), whole)

    def holds(self, path: Path) -> bool:
        return path in self.numeric or path[:2] in self.opaque

    def vector(self, snapshot: Snapshot) -> Floats:
        parts = [np.ravel(value) for value in snapshot[:-1]]
        return np.concatenate([np.empty(0), *parts], dtype=float)

    def with_vector(self, snapshot: Snapshot, old: Floats, new: Floats) -> Snapshot:
        """Return a snapshot like one whose vector is `old`, but with the numbers `new`."""
        changed, first, differs = list(snapshot), 0, (old != new).tolist()
        for index, size in enumerate(self.sizes):
            if any(differs[first : first + size]):
                changed[index] = shaped_like(snapshot[index], new[first : first + size])
            first += size
        return changed


class StateAccess:
    """Saves and loads the state of one env, which must have been reset."""

    def __init__(self, env: Env, layout: StateLayout) -> None:
        self._layers = layers(env)
        self.env, self.layout = env, layout
        self._saved: list[Any] = []
        held = [read(self._layers, path) for path in layout.numeric]
        depths = {index: depth(value) for index, value in enumerate(held) if is_a(value, "b2Body")}
        self._bodies = dict(sorted(depths.items(), key=lambda pair: pair[1]))
        core: Any = env.unwrapped
        self._mujoco = (core.model, core.data) if is_a(getattr(core, "data", None), "MjData") else None
        if self._mujoco:
            from mujoco import mj_kinematics

            self._place_bodies = mj_kinematics

    @property
    def has_bodies(self) -> bool:
        return bool(self._bodies)

    def is_touching(self) -> bool:
        bodies = (read(self._layers, self.layout.numeric[index]) for index in self._bodies)
        return any(edge.contact.touching for body in bodies for edge in body.contacts)

    def save(self) -> Snapshot:
        values = [read(self._layers, path) for path in self.layout.numeric]
        kept = [
            body_state(value, self._bodies[index] > 0) if index in self._bodies else _copied(value)
            for index, value in enumerate(values)
        ]
        if not _is_same_data(objects := self._objects(), self._saved):
            self._saved = self._copied_together(objects)
        return [*kept, self._saved]

    def _objects(self) -> list[Any]:
        return [getattr(self._layers[layer], name, None) for layer, name in self.layout.opaque]

    def load(self, snapshot: Snapshot) -> None:
        paths = self.layout.numeric
        for index, path in enumerate(paths):
            value = snapshot[index]
            is_same = type(value) is list and _is_same_data([read(self._layers, path)], [value])
            if not (is_same or index in self._bodies):
                write(self._layers, path, _copied(value))
        for index, hinges in self._bodies.items():
            set_body_state(read(self._layers, paths[index]), snapshot[index], hinges > 0)
        if not _is_same_data(self._objects(), snapshot[-1]):
            for path, value in zip(self.layout.opaque, self._copied_together(snapshot[-1]), strict=True):
                write(self._layers, path, value)
        if self._mujoco:
            self._place_bodies(*self._mujoco)  # Some rewards read the bodies' positions before the step.

    def _copied_together(self, objects: list[Any]) -> list[Any]:
        if all(value is None or _is_plain_data(value) for value in objects):
            return pickle.loads(pickle.dumps(objects)) if any(objects) else list(map(copy, objects))
        kept = [*self._layers, self._layers[0].np_random]
        return deepcopy(objects, {id(each): each for each in kept})


def _is_plain_data(value: Any) -> bool:
    """Whether it looks like nested lists of numbers, which pickle copies much faster than deepcopy."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value[:1]))
    return isinstance(value, int | float | str | np.generic)


def _is_same_data(objects: list[Any], others: list[Any]) -> bool:
    """Whether plain data needs no new copy, as a terrain does not until the next reset."""
    try:
        return all(map(_is_plain_data, objects)) and objects == others
    except ValueError:  # There are arrays in it.
        return False


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, int | float | np.generic):
        return value
    if type(value) is array:
        return value[:]
    if type(value) is deque:  # Of frames, which pickle copies slowly.
        return deque(map(_copied, value), value.maxlen)
    return pickle.loads(pickle.dumps(value))  # Several times quicker than deepcopy.
