"""The public API documents its arguments, and the examples in docstrings give what they show."""

import doctest
import importlib
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import gymnasium as gym
import pytest

import gym_restructure as gr
from gym_restructure.tabular import LearningRule

PACKAGE = Path(gr.__file__).parent


def modules_with(text):
    paths = [path for path in sorted(PACKAGE.rglob("*.py")) if text in path.read_text(encoding="utf-8")]
    return [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in paths
    ]


@pytest.mark.parametrize("name", modules_with(">>> "))
def test_examples_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted > failed == 0


# These serve the package's other modules, and no page of the manual offers them.
INNER_PACKAGES = ("fixes", "experiments.jobs", "experiments.methods")
INNER_METHODS = {"to_archive", "from_archive", "from_json", "act"}
IN_NO_LIST = ["descriptions:register_description", "wrappers.sb3:ChangeCallback"]


def is_ours(value):
    return getattr(value, "__module__", "").startswith(gr.__name__)


def exposed():
    """What each `__all__` and each package that loads its names on first use offers, and the envs."""
    for name in modules_with("\n__all__ = ") + modules_with("\n_HOMES = "):
        if not name.endswith(INNER_PACKAGES):
            module = importlib.import_module(name)
            yield from (getattr(module, each) for each in getattr(module, "__all__", None) or module._HOMES)
    yield from (resolve_name(f"{gr.__name__}.{name}") for name in IN_NO_LIST)
    points = [str(spec.entry_point) for spec in gym.registry.values()]
    yield from (resolve_name(point) for point in points if point.startswith(f"{gr.__name__}.envs"))


def arguments_of(function):
    return {name for name in inspect.signature(function).parameters if name != "self" and name[0] != "_"}


def callables_of(value):
    """Each thing to call, its docstring, and the arguments that Gymnasium or SB3 documents for it."""
    if not inspect.isclass(value):
        yield value, value.__doc__, set()
        return
    ours = list(filter(is_ours, value.__mro__))
    if ours and not getattr(value, "_is_protocol", False):
        yield value, "\n".join(kind.__doc__ or "" for kind in ours), set()
    # A learning rule is its settings to a user. Only the learner calls its methods.
    names = set() if issubclass(value, LearningRule) else {name for kind in ours for name in vars(kind)}
    for name in names - INNER_METHODS:
        method = getattr(value, name, None)
        is_method = callable(method) and inspect.isroutine(method)
        if (name == "__call__" or name[0] != "_") and is_method and is_ours(method):
            theirs = [
                getattr(kind, name) for kind in value.__mro__ if kind not in ours and name in vars(kind)
            ]
            yield method, inspect.getdoc(method), set().union(*map(arguments_of, theirs))


def test_every_public_argument_is_documented():
    """It has an entry or is named in backticks, in its own docstring or in one that this is "as"."""
    found = [each for value in filter(callable, exposed()) if is_ours(value) for each in callables_of(value)]
    texts = {function.__qualname__: text or "" for function, text, _ in found}
    missing = set()
    for function, _, inherited in found:
        name = function.__qualname__
        others = re.findall(r"(?i)\b(?:as|as in|as for|those of)\s+`([\w.]+)`", texts[name])
        others += [f"{name.partition('.')[0]}.{other}" for other in others]
        text = "\n".join(texts.get(each, "") for each in [name, *others])
        documented = {*re.findall(r"(?m)^ *\**(\w+):", text), *re.findall(r"`(\w+)[`=]", text)}
        if left := arguments_of(function) - documented - inherited:
            missing.add(f"{function.__module__}: {name}({', '.join(sorted(left))})")
    assert {"repair", "TabularAgent.learn", "Comparison", "GiantSwingEnv"} <= texts.keys()
    assert not missing, "\n".join(sorted(missing))
