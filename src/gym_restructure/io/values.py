"""Elements of any space as plain JSON values."""

from typing import Any

import numpy as np
from gymnasium import spaces


def encode(value: Any) -> Any:
    """Return an element of any space in plain values, from which `decode` needs no space to rebuild it."""
    if isinstance(value, np.ndarray):
        return ["array", value.tolist(), str(value.dtype)]
    if isinstance(value, dict):
        return ["dict", [[name, encode(part)] for name, part in value.items()]]
    if isinstance(value, tuple | list):
        return [
            "graph" if isinstance(value, spaces.GraphInstance) else "tuple",
            [encode(part) for part in value],
        ]
    return value.item() if isinstance(value, np.generic) else value


def decode(data: Any) -> Any:
    match data:
        case ["array", values, dtype] if np.dtype(dtype).kind in "biuf":
            return np.array(values, dtype=dtype)
        case ["dict", parts]:
            return {name: decode(part) for name, part in parts}
        case ["tuple", parts]:
            return tuple(map(decode, parts))
        case ["graph", parts]:
            return spaces.GraphInstance(*map(decode, parts))
    return data
