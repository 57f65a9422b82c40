"""What the methods need of a learning algorithm, and which one a scenario gets."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
from gymnasium import spaces

from gym_restructure.experiments.methods.networks import (
    ALGORITHMS,
    NetworkLearner,
    algorithm_named,
    algorithm_of,
)
from gym_restructure.experiments.methods.tables import RULES, TableLearner, fits_a_table, table_of
from gym_restructure.experiments.runs import Run

LEARNERS = (*RULES, *ALGORITHMS)


@runtime_checkable
class Learner(Protocol):
    """Makes and trains agents. An agent is a policy; `env` is `run.env`, perhaps wrapped."""

    def can_continue(self, old_policy: Any) -> bool:
        """Whether `resume` can take over what this policy has learned."""

    def start(self, run: Run, env: gym.Env[Any, Any], settings: Mapping[str, Any]) -> Any:
        """Return an untrained agent."""

    def resume(self, run: Run, env: gym.Env[Any, Any], settings: Mapping[str, Any]) -> Any:
        """Return an agent that starts as a copy of `run.old_policy`."""

    def train(self, run: Run, agent: Any) -> None:
        """Train the agent until the run is over."""


def as_learner(learner: Any) -> Learner:
    """Resolve a name, an SB3 class or a `Learner`."""
    if isinstance(learner, str):
        if learner in RULES:
            return TableLearner(RULES[learner])
        if learner in ALGORITHMS:
            return NetworkLearner(algorithm_named(learner))
    elif isinstance(learner, type):
        if hasattr(learner, "policy_aliases"):
            return NetworkLearner(learner)
    elif isinstance(learner, Learner):
        return learner
    raise ValueError(
        f"learner={learner!r} is not allowed: expected one of {', '.join(LEARNERS)}, "
        "an SB3 class or a Learner."
    )


def choose_learner(named: Any, old_policy: Any, env: gym.Env[Any, Any]) -> Learner:
    """The scenario's learner, else the old policy's own algorithm, else the usual one for the spaces.

    That is Q-learning on discrete spaces, SAC for continuous actions, and otherwise PPO.
    """
    if named is not None:
        return as_learner(named)
    if (table := table_of(old_policy)) is not None:
        return TableLearner(type(table.rule))
    if (algorithm := algorithm_of(old_policy)) is not None:
        return NetworkLearner(algorithm)
    if fits_a_table(env):
        return as_learner("q-learning")
    return as_learner("sac" if isinstance(env.action_space, spaces.Box) else "ppo")
