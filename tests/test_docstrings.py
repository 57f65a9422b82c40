"""The examples in docstrings give what they show."""

import doctest
import importlib

import pytest

MODULES = [
    "experiments.benchmark.case",
    "experiments.comparing",
    "experiments.scenario",
    "experiments.scenarios.catalogue",
    "failure.learning",
    "failure.predicate",
    "ilp.learner",
    "ilp.modes",
    "prolog.parser",
    "prolog.theory",
    "repairing.driver",
    "repairing.session",
    "tabular.agent",
    "wrappers.monitor",
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_hold(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"gym_restructure.{name}"))
    assert attempted > failed == 0
