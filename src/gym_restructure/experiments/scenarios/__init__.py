"""Changes that break a trained policy: the named ones, and the type for your own."""

from gym_restructure.experiments.scenario import Scenario
from gym_restructure.experiments.scenarios.catalogue import SCENARIOS, get_scenario

__all__ = ["SCENARIOS", "Scenario", "get_scenario"]
