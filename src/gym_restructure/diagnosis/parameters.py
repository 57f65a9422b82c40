"""Finding an env's knobs with no list: its constructor's arguments, its attributes and its constants."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import gymnasium as gym
import numpy as np

from gym_restructure.diagnosis.attributes import (
    Env,
    Path,
    fingerprint,
    layers,
    leaves,
    numbers,
    path_name,
    read,
    shaped_like,
    write,
)
from gym_restructure.diagnosis.knobs import Knob, Setter, Undo, number_knob
from gym_restructure.diagnosis.state import StateLayout

MAX_ELEMENTS = 16
"""A longer array is taken for data, not for parameters."""

# Switching these could open a window, write a file or reach a device. None of them is physics.
_NOT_PHYSICS = re.compile(
    r"(^|[_.])(render\w*|gui|headless|display|screen|window|viewer|camera|verbose|debug|log|logging|save|"
    r"record|plot|show|real|realtime|hardware|remote|connect\w*|port|seed|isopen|copy)($|[_.\[])",
    re.IGNORECASE,
)


def _with_element(old: Any, index: int, value: Any) -> Any:
    if isinstance(value, bool) and np.ndim(old) == 0:
        return value
    vector = numbers(old)
    assert vector is not None
    vector[index] = value
    return shaped_like(old, vector)


@dataclass(frozen=True)
class _Attribute:
    path: Path
    index: int

    def __call__(self, env: Env, value: Any) -> Undo:
        root = layers(env)
        old = read(root, self.path)
        write(root, self.path, _with_element(old, self.index, value), shared=True)
        return partial(write, root, self.path, old)


@dataclass(frozen=True)
class _Argument:
    """Constructs a new env with the argument, and takes over the attributes that depend on it."""

    arguments: Mapping[str, Any]
    name: str
    index: int
    attributes: tuple[str, ...]

    def __call__(self, env: Env, value: Any) -> Undo:
        held = vars(env.unwrapped)
        # Several arguments may feed one attribute, so each is built on those set before it.
        given = held.get("_diagnosed_arguments", self.arguments)
        arguments = {**given, self.name: _with_element(given[self.name], self.index, value)}
        fresh = vars(type(env.unwrapped)(**arguments))
        old = {"_diagnosed_arguments": given} | {name: held.get(name) for name in self.attributes}
        held.update({name: fresh[name] for name in self.attributes}, _diagnosed_arguments=arguments)
        return partial(held.update, old)


@dataclass(frozen=True)
class _Constant:
    """Gives one env its own copies of the methods that read a module's constant, so no other env sees it."""

    name: str
    index: int
    methods: tuple[str, ...]

    def __call__(self, env: Env, value: Any) -> Undo:
        core = env.unwrapped
        old = {name: getattr(core, name) for name in self.methods}
        for name, method in old.items():
            function = method.__func__
            scope = function.__globals__
            scope = {**scope, self.name: _with_element(scope[self.name], self.index, value)}
            own = FunctionType(function.__code__, scope, name, function.__defaults__, function.__closure__)
            own.__kwdefaults__ = function.__kwdefaults__
            setattr(core, name, MethodType(own, core))
        return partial(vars(core).update, old)


def _elements(
    name: str, value: Any, setter: Callable[[int], Setter], runs: Callable[[Knob, Any], bool]
) -> Iterator[Knob]:
    """A knob for each number in `value` that the env can run with another value of."""
    vector = numbers(value)
    if vector is None or len(vector) > MAX_ELEMENTS or _NOT_PHYSICS.search(name):
        return
    kind = np.asarray(value).dtype.kind
    for index, before in enumerate(vector.tolist()):
        label = f"{name}[{index}]" if np.ndim(value) else name
        if kind == "b":
            forms = [
                Knob(label, before=bool(before), probes=(not before,), scale="choice", setter=setter(index))
            ]
        elif np.isfinite(before):
            forms = [number_knob(label, before, setter(index), whole=whole) for whole in (False, True)]
        else:
            continue
        for knob in forms[: 1 if kind == "f" else 2]:
            # A number written as an integer may well be a real one. Trying a fraction tells.
            trials = [knob.value_at(0.0137), knob.value_at(-0.0137)] if knob.is_smooth else knob.probes
            if any(runs(knob, trial) for trial in trials):
                yield dataclasses.replace(knob, is_integer=kind in "iu")
                break


def _constructor_arguments(core: Env) -> dict[str, Any] | None:
    """The arguments that would construct the env as it is now, if they can be told."""
    parameters = list(inspect.signature(type(core).__init__).parameters.values())[1:]
    arguments = dict(core.spec.kwargs) if core.spec else {}
    for parameter in parameters:
        name = parameter.name
        if parameter.kind is parameter.VAR_KEYWORD:
            # Such arguments often fill a dataclass of parameters.
            for held in vars(core).values():
                if dataclasses.is_dataclass(held) and not isinstance(held, type):
                    fields = {each.name: getattr(held, each.name) for each in dataclasses.fields(held)}
                    if all(isinstance(value, int | float) for value in fields.values()):
                        arguments |= fields
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            given = arguments.get(name, parameter.default)
            held = getattr(core, name, getattr(core, f"_{name}", given))
            is_same_kind = numbers(held) is not None and numbers(given) is not None
            arguments[name] = held if given is parameter.empty or is_same_kind else given
            if arguments[name] is parameter.empty:
                return None
    return arguments | ({"render_mode": None} if "render_mode" in arguments else {})


def _constructed(kind: type, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    try:
        held = vars(kind(**arguments))
    except Exception:
        return None
    # A space is compared as it prints, since its pickle holds its random generator.
    return {
        name: repr(value) if isinstance(value, gym.Space) else fingerprint(value)
        for name, value in held.items()
        if not name.startswith("_ezpickle")
        and not getattr(type(value), "__module__", "").startswith("mujoco")
        if name != "mujoco_renderer"
    }


def _derived_attributes(core: Env, arguments: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """For each numeric argument, the attributes that depend on it. None may change a space."""
    plain, again = (_constructed(type(core), arguments) for _ in range(2))
    if plain is None or again is None:
        return {}
    derived = {}
    for name, value in arguments.items():
        vector = numbers(value)
        if vector is None or len(vector) > MAX_ELEMENTS or _NOT_PHYSICS.search(name):
            continue
        if isinstance(value, bool):
            trials: list[Any] = [not value]
        else:
            trials = [shaped_like(value, other) for other in (vector * 0.9 + 0.01, vector + 1)]
        built = (_constructed(type(core), {**arguments, name: trial}) for trial in trials)
        other = next(filter(None, built), plain)
        differing = tuple(key for key in other if other[key] != plain.get(key) == again.get(key))
        if differing and not any(key.endswith("_space") for key in differing):
            derived[name] = differing
    return derived


@dataclass(frozen=True)
class _Class:
    attribute: str
    classes: Mapping[str, type]

    def __call__(self, env: Env, value: str) -> Undo:
        core = env.unwrapped
        undo = partial(setattr, core, self.attribute, getattr(core, self.attribute))
        setattr(core, self.attribute, self.classes[value])
        return undo


def _class_knobs(core: Env) -> Iterator[Knob]:
    """An argument that is a class may be any related one that another registered form of the env has."""
    parameters = inspect.signature(type(core).__init__).parameters
    specs = [
        spec for spec in gym.registry.values() if core.spec and spec.entry_point == core.spec.entry_point
    ]
    for name, parameter in parameters.items():
        if not isinstance(held := vars(core).get(name), type):
            continue
        classes = {
            each.__name__: each
            for each in (spec.kwargs.get(name, parameter.default) for spec in specs)
            if isinstance(each, type) and each is not held
            if (each.__module__, each.__bases__) == (held.__module__, held.__bases__)
            if not _NOT_PHYSICS.search(f"{name}.{re.sub('(?=[A-Z][a-z])', '_', each.__name__)}")
        }
        if classes:
            setter = _Class(name, classes)
            yield Knob(name, before=held.__name__, probes=tuple(classes), scale="choice", setter=setter)


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values hold the same numbers, or neither is numbers."""
    first, second = numbers(one), numbers(other)
    return first is second if first is None or second is None else np.array_equal(first, second)


def _module_constants(core: Env) -> Iterator[tuple[str, Any, tuple[str, ...]]]:
    methods = {
        name: function
        for name, function in inspect.getmembers(type(core), inspect.isfunction)
        if not name.startswith(("__", "render")) and inspect.ismethod(getattr(core, name))
        if function.__module__ == type(core).step.__module__
    }
    scope = getattr(type(core).step, "__globals__", {})
    for name in dict.fromkeys(name for function in methods.values() for name in function.__code__.co_names):
        if name.isupper() and name in scope:
            yield name, scope[name], tuple(key for key in methods if name in methods[key].__code__.co_names)


def own_knobs(env: Env, layout: StateLayout, runs: Callable[[Knob, Any], bool]) -> list[Knob]:
    """Find the knobs of an env that has been reset.

    Args:
        env: A copy of the simulator.
        layout: Its state, which holds no knobs.
        runs: Says whether the env can be reset and stepped with a knob at a value.
    """
    core = env.unwrapped
    knobs: list[Knob] = []
    taken: set[str] = set()
    arguments = _constructor_arguments(core) or {}
    derived = _derived_attributes(core, arguments) if arguments else {}
    fresh = type(core)(**arguments) if derived else None
    for name, attributes in derived.items():
        # An argument that was not kept is only guessed to be its default. What depends on it shows if so.
        if not all(
            _is_same(getattr(fresh, each, None), getattr(core, each, None))
            for each in attributes
            if not layout.holds((0, each))
        ):
            continue
        # An argument that is merely stored is quicker to set as the attribute.
        if [attribute.lstrip("_") for attribute in attributes] != [name] or not _is_same(
            getattr(core, attributes[0], None), arguments[name]
        ):
            setter = partial(_Argument, arguments, name, attributes=attributes)
            knobs += _elements(name, arguments[name], setter, runs)
            taken.update(attributes)
    classes = [kind for kind in type(core).__mro__[::-1] if kind not in gym.Env.__mro__]
    held = {(0, name): value for kind in classes for name, value in vars(kind).items() if name[:2] != "__"}
    for path, value in (held | leaves(env)).items():
        is_time_limit = isinstance(layers(env)[path[0]], gym.wrappers.TimeLimit)
        is_engine = path[:2] == (0, "data") and hasattr(core, "model")
        if not (layout.holds(path) or is_time_limit or is_engine or (path[0] == 0 and path[1] in taken)):
            knobs += _elements(path_name(path), value, partial(_Attribute, path), runs)
    for name, value, methods in _module_constants(core):
        knobs += _elements(name, value, partial(_Constant, name, methods=methods), runs)
    knobs += _class_knobs(core)
    return list({knob.name: knob for knob in reversed(knobs)}.values())[::-1]


@dataclass(frozen=True)
class _UserSetter:
    function: Callable[[Env, Any], Any]
    before: Any

    def __call__(self, env: Env, value: Any) -> Undo:
        self.function(env, value)
        return partial(self.function, env, self.before)


def user_knobs(given: Mapping[str, tuple[Any, Callable[[Env, Any], Any]]]) -> list[Knob]:
    """Knobs from `{name: (old value, function(env, value))}`."""
    knobs = []
    for name, entry in given.items():
        if not (isinstance(entry, tuple) and len(entry) == 2 and callable(entry[1])) or not (
            isinstance(entry[0], int | float | np.number) and np.isfinite(entry[0])
        ):
            raise TypeError(
                f"knobs[{name!r}]={entry!r} is not allowed: expected (the old value, a function (env, value) "
                "that sets it)."
            )
        before, setter = entry[0], _UserSetter(entry[1], entry[0])
        if isinstance(before, bool):
            knobs.append(Knob(name, before=before, probes=(not before,), scale="choice", setter=setter))
        else:
            knobs.append(number_knob(name, float(before), setter))
    return knobs
