"""Copies of a user's code that share no state with it."""

import io
import pickle
import site
import sysconfig
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages(), "<frozen")


def isolated_copy(value: Any, is_shared: Callable[[Any], bool]) -> Any:
    """Copy `value` with the closures and the globals of the user's functions in it, which `deepcopy` shares.

    Classes, modules, installed libraries' functions and whatever `is_shared` accepts are not copied.
    """
    shared: list[Any] = []
    unnamed: dict[FunctionType, FunctionType] = {}

    class Writer(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            # Unpickling a class in the process that holds it would overwrite the user's own methods.
            if isinstance(part, type | ModuleType) or is_shared(part):
                shared.append(part)
                return len(shared) - 1
            return None

        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, FunctionType) and _is_importable_user_code(part):
                if part not in unnamed:
                    unnamed[part] = _unnamed(part)
                return next, (iter([unnamed[part]]),)
            return super().reducer_override(part)

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    buffer = io.BytesIO()
    Writer(buffer).dump(value)
    buffer.seek(0)
    return Reader(buffer).load()


def _is_importable_user_code(function: FunctionType) -> bool:
    return not (
        "<locals>" in function.__qualname__
        or function.__code__.co_filename.startswith(_LIBRARIES)
        or str(function.__module__).startswith("gym_restructure.")
    )


def _unnamed(function: FunctionType) -> FunctionType:
    """The same function under a name that cannot be imported, so that cloudpickle copies it by value."""
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    copy.__qualname__ = f"<locals>.{function.__qualname__}"
    return copy
