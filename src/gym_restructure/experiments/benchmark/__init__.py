"""Changes to the envs of published agents, from the RL Baselines3 Zoo. docs/benchmark.md lists them."""

from gym_restructure.experiments.benchmark.case import Case, Cause
from gym_restructure.experiments.benchmark.development import CASES

__all__ = ["CASES", "Case", "Cause"]
