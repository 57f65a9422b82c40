"""What the package needs of Gymnasium's spaces: keys, named components, action checks and a JSON form."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray


def check_discrete_action(action: Any, n: int, start: int = 0) -> int:
    """Return `action` as an int. NumPy integers and the 0-d arrays from SB3's `predict` are accepted."""
    try:
        index: int | None = action.__index__()
    except AttributeError, TypeError:
        index = None
    if index is None or not start <= index < start + n:
        raise ValueError(f"Invalid action {action!r}: expected an integer from {start} to {start + n - 1}.")
    return index


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return the argument `name` as an int, or say why it is not a count."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name}={value!r} is not allowed: expected an integer of at least {least}.")
    return int(value)


def copied(element: Any) -> Any:
    """A copy of an observation or an action, to hand to a policy or an env that may change it in place."""
    if isinstance(element, np.ndarray):
        return element.copy()
    return element if isinstance(element, int | np.generic) else deepcopy(element)


def key_function(space: Space[Any]) -> Callable[[Any], Hashable]:
    """Return a quick function that gives equal, hashable keys for equal elements of `space`."""
    if isinstance(space, spaces.Discrete):
        return int
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        dtype = space.dtype
        return lambda value: np.asarray(value, dtype).tobytes()
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = [(name, key_function(part)) for name, part in _parts(space)]
        return lambda value: tuple([key(value[name]) for name, key in parts])
    return _key_by_structure


def _key_by_structure(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, dict):
        return tuple((name, _key_by_structure(value[name])) for name in sorted(value))
    if isinstance(value, tuple | list):
        return tuple(_key_by_structure(part) for part in value)
    return value


def _parts(space: spaces.Tuple | spaces.Dict) -> list[tuple[Any, Space[Any]]]:
    return list(enumerate(space.spaces) if isinstance(space, spaces.Tuple) else space.spaces.items())


def numeric_leaves(
    space: Space[Any], path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Space[Any]]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for name, part in _parts(space):
            yield from numeric_leaves(part, (*path, name))
    elif isinstance(space, spaces.Discrete | spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space


class Components:
    """The numbers in an element of a space, as one flat vector with a name for each. Text is left out.

    A Box of shape (2,) gives `obs_0` and `obs_1`; a Dict gives its keys.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._leaves = list(numeric_leaves(space))
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"
        self._vector_type = space.dtype if is_vector else None
        self.names: list[str] = []
        self.is_integer: list[bool] = []
        self.in_box: list[bool] = []
        """Whether each is a quantity. The numbers of other spaces are labels."""
        for path, leaf in self._leaves:
            stem = path if path and isinstance(path[0], str) else ("obs", *path)
            for index in np.ndindex(leaf.shape or ()):
                self.names.append("_".join(map(str, (*stem, *index))))
                self.is_integer.append(not np.issubdtype(leaf.dtype, np.floating))
                self.in_box.append(isinstance(leaf, spaces.Box))

    def vector(self, value: Any) -> NDArray[np.float64]:
        leaves = [np.empty(0)]
        for path, _ in self._leaves:
            leaf = value
            for name in path:
                leaf = leaf[name]
            leaves.append(np.ravel(leaf))
        return np.concatenate(leaves, dtype=np.float64)

    def rows(self, values: Any) -> NDArray[np.float64]:
        """The `vector` of each of several elements."""
        if isinstance(values, np.ndarray):
            return values.reshape(len(values), -1).astype(float)
        return np.array([self.vector(value) for value in values])

    def replaced(self, values: Any, rows: NDArray[np.float64]) -> Any:
        """Undo `rows`: return copies of `values` that hold these numbers. Bounds are not enforced."""
        if self._vector_type is not None:
            return rows.astype(self._vector_type)
        start = 0
        for path, leaf in self._leaves:
            shape = leaf.shape or ()
            numbers = rows[:, start : (start := start + math.prod(shape))].reshape(len(rows), *shape)
            if isinstance(leaf, spaces.Box):
                if leaf.dtype.kind in "iu":
                    numbers = numbers.round().clip(np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)
                numbers = numbers.astype(leaf.dtype)
                if not path:
                    return numbers
                values = [_with_leaf(value, path, part) for value, part in zip(values, numbers, strict=True)]
        return values


def _with_leaf(value: Any, path: tuple[Any, ...], leaf: Any) -> Any:
    if not path:
        return leaf
    name, part = path[0], _with_leaf(value[path[0]], path[1:], leaf)
    return {**value, name: part} if isinstance(value, dict) else (*value[:name], part, *value[name + 1 :])


def is_batch(space: Space[Any], observation: Any) -> bool:
    """Tell a batch of observations, as a VecEnv gives, from a single one."""
    for path, leaf in numeric_leaves(space):
        value = observation
        for name in path:
            value = value[name]
        shape, expected = np.shape(value), leaf.shape or ()
        if expected not in (shape, shape[1:]):
            raise ValueError(f"An observation of shape {shape} does not fit {leaf}, singly or as a batch.")
        return shape != expected
    return False


def unbatch(space: Space[Any], batch: Any) -> Sequence[Any]:
    """Split a batch of observations into single ones."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        names = [name for name, _ in _parts(space)]
        rows = zip(*(unbatch(part, batch[name]) for name, part in _parts(space)), strict=True)
        return [
            row if isinstance(space, spaces.Tuple) else dict(zip(names, row, strict=True)) for row in rows
        ]
    return list(batch)


def space_to_json(space: Space[Any]) -> dict[str, Any]:
    """Describe a space in plain values, so that files need no pickle."""
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"kind": "MultiDiscrete", **counts, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Box):
        bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
        return {"kind": "Box", **bounds, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[name, space_to_json(part)] for name, part in space.spaces.items()]}
    # Text, graphs and the like have no named components, and their keys follow from their structure.
    return {"kind": "Other"}


def space_from_json(data: dict[str, Any]) -> Space[Any]:
    """Undo `space_to_json`. A space without a JSON form comes back as a bare `Space`."""
    match data["kind"]:
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"], dtype=data["dtype"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Box":
            dtype = np.dtype(data["dtype"])
            return spaces.Box(np.array(data["low"], dtype), np.array(data["high"], dtype), dtype=dtype.type)
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in data["parts"]])
        case "Dict":
            return spaces.Dict([(name, space_from_json(part)) for name, part in data["parts"]])
        case "Other":
            return Space()
    raise ValueError(f"Unknown kind of space {data['kind']!r}.")


def saved_spaces(data: Mapping[str, Any]) -> tuple[Space[Any], Space[Any]]:
    try:
        return space_from_json(data["observation_space"]), space_from_json(data["action_space"])
    except (AssertionError, ValueError) as error:
        raise ValueError(f"The saved spaces are damaged: {error}") from error
