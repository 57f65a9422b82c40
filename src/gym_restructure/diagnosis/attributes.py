"""Finding, reading and writing the values that an env and its wrappers hold."""

import pickle
from array import array
from collections import deque
from collections.abc import Iterator
from copy import copy
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

Env = gym.Env[Any, Any]
Floats = NDArray[np.float64]
Path = tuple[Any, ...]
"""A layer's number, counted outwards from the unwrapped env, and then attribute names, keys or indices."""

MAX_NUMBERS = 4096
_MAX_DEPTH = 4
_MAX_CHILDREN = 32
_SCALARS = (bool, int, float, np.bool_, np.number)
_SEQUENCES = (list, tuple, deque, array)
_MACHINERY = (gym.Space, gym.Env, EnvSpec, ModuleType, np.random.Generator, np.random.RandomState)
_BOOKKEEPING = ("_ezpickle", "_saved_kwargs", "_cached_spec", "_np_random", "metadata", "_metadata", "render")
MUJOCO_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat", "ctrl", "time", "qacc_warmstart")


def layers(env: Env) -> list[Env]:
    """The unwrapped env, and then each wrapper around it."""
    return [*layers(env.env), env] if isinstance(env, gym.Wrapper) else [env]


def is_a(value: Any, class_name: str) -> bool:
    """Recognise an object of an optional library without importing it."""
    return type(value).__name__ == class_name


def numbers(value: Any) -> Floats | None:
    """Return a number, or a regular nest of them, as a flat vector. Anything else gives None."""
    if isinstance(value, _SCALARS):
        return np.array([value], dtype=float)
    if not isinstance(value, (np.ndarray, *_SEQUENCES)) or hasattr(value, "_fields"):
        return None
    if not isinstance(value, np.ndarray) and not (
        0 < len(value) <= MAX_NUMBERS and numbers(value[0]) is not None
    ):
        return None
    try:
        table = np.array(value)
    except ValueError:
        return None
    return table.astype(float).ravel() if table.dtype.kind in "biuf" and table.size <= MAX_NUMBERS else None


def shaped_like(template: Any, vector: Floats) -> Any:
    """Undo `numbers`. Whole numbers keep the template's type, and others become floats."""
    if isinstance(template, _SCALARS):
        value = float(vector[0])
        kind: Any = type(template)
        return kind(value) if value.is_integer() else value
    if isinstance(template, np.ndarray):
        fits = template.dtype.kind == "f" or (vector == np.round(vector)).all()
        return vector.reshape(template.shape).astype(template.dtype if fits else float)
    parts = [shaped_like(*pair) for pair in zip(template, vector.reshape(len(template), -1), strict=True)]
    if isinstance(template, deque):
        return deque(parts, template.maxlen)
    return array(template.typecode, parts) if isinstance(template, array) else type(template)(parts)


def fingerprint(value: Any) -> bytes | None:
    """Bytes that differ if the value does, or None for what cannot be compared, such as an open window."""
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def leaves(env: Env) -> dict[Path, Any]:
    """Everything that the env holds, taken apart down to numbers, arrays, Box2D bodies and opaque objects."""
    seen: set[int] = set()
    return {
        path: leaf
        for index, layer in enumerate(layers(env))
        for name, value in vars(layer).items()
        if not name.startswith(_BOOKKEEPING)
        for path, leaf in _leaves(value, (index, name), seen)
    }


def _leaves(value: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    library = getattr(type(value), "__module__", "")
    if isinstance(value, _MACHINERY) or callable(value):
        return
    if is_a(value, "MjData"):
        yield from (((*path, name), getattr(value, name)) for name in MUJOCO_STATE)
    elif is_a(value, "b2Body"):
        if value.mass > 0 and id(value) not in seen:
            seen.add(id(value))
            yield path, value
    elif library.startswith(("Box2D", "mujoco", "pygame", "gymnasium.envs.mujoco.mujoco_rendering")):
        return
    elif len(path) <= _MAX_DEPTH and numbers(value) is None and (children := _children(value)):
        for key, child in children:
            yield from _leaves(child, (*path, key), seen)
    else:
        yield path, value


def _children(value: Any) -> list[tuple[Any, Any]]:
    if hasattr(value, "_fields"):
        children = list(zip(value._fields, value, strict=True))
    elif isinstance(value, dict):
        children = list(value.items()) if all(isinstance(key, str) for key in value) else []
    elif isinstance(value, list | tuple | deque):
        is_plain = len(value) and isinstance(value[0], (str, *_SEQUENCES))
        children = [] if is_plain else list(enumerate(value))
    else:
        children = list(getattr(value, "__dict__", {}).items())
    return children if len(children) <= _MAX_CHILDREN else []


def _child(parent: Any, key: Any) -> Any:
    return parent[key] if isinstance(key, int) or isinstance(parent, dict) else getattr(parent, key)


def read(root: Any, path: Path) -> Any:
    for key in path:
        root = _child(root, key)
    return root


def write(parent: Any, path: Path, value: Any, *, shared: bool = False) -> Any:
    """Put `value` at `path`, and return `parent`, or its replacement if it is a tuple.

    With `shared`, the containers on the way are copied first, since a class or another env may hold them too.
    """
    key, is_tuple = path[0], isinstance(parent, tuple)
    if len(path) > 1:
        child = _child(parent, key)
        is_own = not shared or isinstance(child, gym.Env)
        value = write(child if is_own else copy(child), path[1:], value, shared=shared)
        if value is child:
            return parent
    if is_tuple:
        if hasattr(parent, "_fields"):
            return parent._replace(**{key: value})
        return (*parent[:key], value, *parent[key + 1 :])
    if isinstance(key, int) or isinstance(parent, dict):
        parent[key] = value
    elif is_a(parent, "MjData"):
        setattr(parent, key, value)
    else:
        object.__setattr__(parent, key, value)  # Also for frozen dataclasses.
    return parent


def path_name(path: Path) -> str:
    """Name a value as its env does: `LINK_MASS_2`, `params.mass`, `links[0].length`."""
    parts = (f"[{key}]" if isinstance(key, int) else f".{key.lstrip('_')}" for key in path[1:])
    return "".join(parts).lstrip(".")
