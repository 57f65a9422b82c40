"""Elements of any space as plain JSON values."""

import base64
import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

_MOST_LISTED, _MOST_BYTES = 512, 2**28
"""Larger arrays, such as pictures, are packed. None unpacks to more than the second."""


def encode(value: Any) -> Any:
    """Return an element of any space in plain values, from which `decode` needs no space to rebuild it."""
    if isinstance(value, np.ndarray) and value.size > _MOST_LISTED and value.dtype.kind in "biuf":
        packed = base64.b64encode(zlib.compress(value.tobytes(), 1)).decode()
        return ["packed", packed, value.dtype.str, list(value.shape)]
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
        case ["packed", text, dtype, shape] if np.dtype(dtype).kind in "biuf":
            try:
                content = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES)
            except zlib.error as error:
                raise ValueError(str(error)) from error
            return np.frombuffer(content, dtype).reshape(shape).copy()
        case ["dict", parts]:
            return {name: decode(part) for name, part in parts}
        case ["tuple", parts]:
            return tuple(map(decode, parts))
        case ["graph", parts]:
            return spaces.GraphInstance(*map(decode, parts))
    return data
