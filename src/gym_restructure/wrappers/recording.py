"""Recording a wrapper's arguments in the env's spec, from which Gymnasium can make the env again."""

import os
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class _Shared:
    """Keeps a live object in the env's spec, which Gymnasium deep-copies. A network in training cannot be."""

    value: Any

    def __deepcopy__(self, memo: dict[int, Any]) -> _Shared:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shared) and other.value is self.value


def recorded(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if value is None or isinstance(value, str | _Shared) else _Shared(value)


def live(value: Any) -> Any:
    return value.value if isinstance(value, _Shared) else value
