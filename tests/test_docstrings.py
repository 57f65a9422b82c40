"""The examples in docstrings give what they show."""

import doctest
import importlib
from pathlib import Path

import pytest

import gym_restructure

SOURCE = Path(gym_restructure.__file__).parent
MODULES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(f"gym_restructure.{name}"))
    assert attempted > failed == 0
