"""Scenarios, baselines and stored runs. Each name loads on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "compare": "experiments.comparing",
    "Comparison": "experiments.comparison",
    "Run": "experiments.runs",
    "Scenario": "experiments.scenario",
    "report_repair": "reports.repair",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"gym_restructure.{_HOMES[name]}"), name)
