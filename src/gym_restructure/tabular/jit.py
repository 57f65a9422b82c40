"""Compiling plain functions, with the methods of the NamedTuples that they are given, and caching the result.

Functions that are passed as arguments or closed over miss numba's disk cache; methods of NamedTuples hit it.
numba itself notices a change only in the file of the outermost function, so the cache is keyed here on every
source that goes into it.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any


def compile_for(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Compile `function` for NamedTuples of the classes of `arguments`. Call it with `shared` ones."""
    return _compile(function, tuple(_tuple_classes(arguments)))


def compile_exactly(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """Compile `function` for arguments of just the types of `examples`, down to the columns' item types.

    Calls are not checked. Finding the type of a tuple of arrays would take longer than a step in Python.
    """
    import numba

    compiled: Any = compile_for(function, *examples)
    # Under NUMBA_DISABLE_JIT, it is still a plain function.
    return compiled if inspect.isfunction(compiled) else compiled.compile(tuple(map(numba.typeof, examples)))


def _tuple_classes(values: tuple[Any, ...]) -> Iterator[type]:
    for value in values:
        if isinstance(value, tuple):
            if hasattr(value, "_fields"):
                yield type(value)
            yield from _tuple_classes(value)


@cache
def _compile(function: FunctionType, classes: tuple[type, ...]) -> Callable[..., Any]:
    import numba

    from gym_restructure.tabular.numba_extensions import OPTIONS

    reached = _reachable(function, classes)
    # A name of its own gives each version of the sources its own cache files.
    renamed = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    try:
        renamed.__qualname__ = f"{function.__name__}_{_digest(reached, classes)}"
        return numba.njit(cache=True, **OPTIONS)(renamed)
    except OSError, RuntimeError:
        # There is no source file to key on, as in a notebook, or no folder to write to.
        return numba.njit(**OPTIONS)(renamed)


def _reachable(function: FunctionType, classes: tuple[type, ...]) -> list[FunctionType]:
    """List the functions and methods that `function` may call, and make each known to numba."""
    from gym_restructure.tabular.numba_extensions import register_function, register_method

    reached = [function]
    for caller in reached:
        for name in caller.__code__.co_names:
            callees = []
            for kind in classes:
                if inspect.isfunction(method := getattr(kind, name, None)):
                    register_method(name, method)
                    callees.append(method)
            named = caller.__globals__.get(name)
            if inspect.isfunction(named) and _package(named) in (_package(caller), _package(compile_for)):
                register_function(named)
                callees.append(named)
            elif named is not None and hasattr(named, "py_func"):
                callees.append(named.py_func)
            reached += [callee for callee in dict.fromkeys(callees) if callee not in reached]
    return reached


def _package(function: Callable[..., Any]) -> str:
    return function.__module__.partition(".")[0]


def _digest(functions: list[FunctionType], classes: tuple[type, ...]) -> str:
    files = {function.__code__.co_filename for function in functions} | {
        str(Path(__file__).with_name("numba_extensions.py"))
    }
    files |= {getattr(sys.modules[kind.__module__], "__file__", "<unknown>") for kind in classes}
    # numba freezes the globals that a function reads, and they may have been imported from yet another file.
    constants = [
        value
        for function in functions
        for value in map(function.__globals__.get, function.__code__.co_names)
        if isinstance(value, int | float | tuple)
    ]
    digest = hashlib.sha256(repr((classes, constants)).encode())
    for source in sorted(Path(file).read_bytes() for file in files):
        digest.update(source)
    return digest.hexdigest()[:16]
