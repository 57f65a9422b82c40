"""The methods that a comparison knows by name. docs/compare.md describes each."""

from gym_restructure.experiments.methods.learners import Learner
from gym_restructure.experiments.methods.recovering import plain_agent
from gym_restructure.experiments.methods.registry import METHODS, default_methods

__all__ = ["METHODS", "Learner", "default_methods", "plain_agent"]
