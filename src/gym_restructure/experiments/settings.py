"""Settings as plain values, to store beside results and to tell whether stored results still apply."""

import dataclasses
import functools
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from pickle import PicklingError
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import joblib
import numpy as np

_LONGEST_SHOWN = 2_000
_NO_SETTINGS = ("_np_random_seed", "_saved_kwargs")
_SPECIAL = ("__init__", "__call__")


def describe(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """Turn a setting into JSON values that are equal in every process, and differ when the setting does.

    A user's function or class is described by its code and the values it refers to; a model by its weights.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else str(value)
    if id(value) in enclosing:
        return "..."
    inner = functools.partial(describe, enclosing=(*enclosing, id(value)))
    if isinstance(value, Mapping):
        return {str(name): _shortened(inner(part)) for name, part in value.items()}
    if isinstance(value, list | tuple | range):
        return [inner(part) for part in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    if isinstance(value, functools.partial):
        return inner({"call": value.func, **dict(enumerate(value.args)), **value.keywords})
    if isinstance(value, MethodType):
        return inner({"call": value.__func__, "on": value.__self__})
    if isinstance(value, FunctionType | type) and not _is_from_a_library(value):
        return f"{value.__name__} {_digest(inner(_ingredients(value)))}"
    if isinstance(value, CodeType):
        return inner([value.co_code.hex(), value.co_consts, value.co_names])
    if isinstance(value, ModuleType):
        return value.__name__
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}:{value.__qualname__}"
    if isinstance(value, PurePath | gym.Space):
        return str(value)
    if hasattr(value, "as_setting"):
        return value.as_setting()
    if dataclasses.is_dataclass(value):
        return inner({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    return f"{type(value).__name__} {_digest([inner(type(value)), _contents(value, inner)])}"


def _is_from_a_library(code: FunctionType | type) -> bool:
    """A library's code is known by its name, unless it was made at run time and may close over settings."""
    module = code.__module__ or ""
    if "<" in code.__qualname__ or not hasattr(sys.modules.get(module), code.__qualname__.partition(".")[0]):
        return False
    return _is_a_library(module)


def _is_a_library(module: str) -> bool:
    package = module.partition(".")[0]
    is_installed = "-packages" in (getattr(sys.modules.get(module), "__file__", None) or "")
    return is_installed or package == "gym_restructure" or package in sys.stdlib_module_names


def _ingredients(function: FunctionType | type) -> list[Any]:
    if isinstance(function, type):
        members = vars(function).items()
        return [
            function.__bases__,
            {name: part for name, part in members if name in _SPECIAL or name[:2] != "__"},
        ]
    used = set(_global_names(function.__code__))
    names = sorted(used & function.__globals__.keys())
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = [function.__defaults__, function.__kwdefaults__]
    referred = [*cells, *(function.__globals__[name] for name in names)]
    # `config.PIT` is as much a setting as `PIT` is.
    attributes = [
        {name: vars(module)[name] for name in sorted(used & vars(module).keys())}
        for module in referred
        if isinstance(module, ModuleType) and not _is_a_library(module.__name__)
    ]
    return [function.__code__, defaults, referred, attributes]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _contents(value: Any, inner: Any) -> Any:
    if isinstance(value, gym.Env):
        return inner({name: part for name, part in vars(value).items() if _is_env_setting(name, part)})
    if hasattr(value, "to_archive"):
        return inner(value.to_archive())
    if hasattr(value, "get_parameters"):
        statistics = getattr(getattr(value, "_vec_normalize_env", None), "obs_rms", None)
        return inner([value.get_parameters(), statistics])
    if hasattr(value, "state_dict"):
        return inner(value.state_dict())
    if not _is_from_a_library(type(value)) and hasattr(value, "__dict__"):
        return inner(vars(value))
    if hasattr(value, "detach"):
        value = value.detach().cpu().numpy()
    with suppress(PicklingError, TypeError, AttributeError):
        return joblib.hash(value)
    return None


def _is_env_setting(name: str, value: Any) -> bool:
    is_plain = isinstance(value, gym.Env | str | int | float | np.ndarray | np.generic | dict | list | tuple)
    return is_plain and name not in _NO_SETTINGS


def _digest(description: Any) -> str:
    return str(joblib.hash(json.dumps(description, sort_keys=True)))[:12]


def _shortened(description: Any) -> Any:
    is_long = not isinstance(description, dict) and len(json.dumps(description)) > _LONGEST_SHOWN
    return _digest(description) if is_long else description


def first_difference(stored: Any, wanted: Any, path: str = "") -> str | None:
    """Name a setting in which two descriptions differ, such as `scenario.budget was 100 and is now 200`."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        names = dict.fromkeys([*stored, *wanted])
        found = (first_difference(stored.get(name), wanted.get(name), f"{path}.{name}") for name in names)
        return next(filter(None, found), None)
    return None if stored == wanted else f"{path[1:]} was {stored!s:.80} and is now {wanted!s:.80}"
