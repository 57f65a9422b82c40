"""Training a tabular agent in a run. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_restructure.core.episodes import Episode
from gym_restructure.core.spaces import Components
from gym_restructure.experiments.runs import Run
from gym_restructure.experiments.scenario import ReturnAtLeast
from gym_restructure.repairing.constants import TABLE_FINETUNING
from gym_restructure.tabular import LSRule, MeanProfitSharingRule, QRule, TabularAgent

RULES = {"q-learning": QRule, "ls-q": LSRule, "profit-sharing": MeanProfitSharingRule}


def table_of(policy: Any) -> TabularAgent | None:
    """The tabular agent that a policy is, or that its SB3 shell holds."""
    core = getattr(policy, "core", policy)
    return core if isinstance(core, TabularAgent) else None


def forgetting_table(policy: Any) -> TabularAgent | None:
    """The policy's table, if it learns by profit sharing."""
    table = table_of(policy)
    return table if table is not None and hasattr(table.rule, "forgetting") else None


def fits_a_table(env: gym.Env[Any, Any]) -> bool:
    is_integer = Components(env.observation_space).is_integer
    return isinstance(env.action_space, spaces.Discrete) and bool(is_integer) and all(is_integer)


@dataclass(frozen=True)
class TableLearner:
    """A kind of rule, such as `QRule`. An old table with the same kind lends it its settings."""

    rule: Any

    def can_continue(self, old_policy: Any) -> bool:
        table = table_of(old_policy)
        return table is not None and type(table.rule) is self.rule

    def start(self, run: Run, env: gym.Env[Any, Any], settings: Mapping[str, Any]) -> TabularAgent:
        old = table_of(run.old_policy)
        rule = old.rule if old is not None and self.can_continue(old) else self.rule()
        return TabularAgent(rule, env, seed=run.seed).configure(**settings)

    def resume(self, run: Run, env: gym.Env[Any, Any], settings: Mapping[str, Any]) -> TabularAgent:
        old = table_of(run.old_policy)
        assert old is not None
        defaults = TABLE_FINETUNING if issubclass(self.rule, QRule) else {}
        return old.copy(seed=run.seed).set_env(env).configure(**{**defaults, **settings})

    def train(self, run: Run, agent: TabularAgent) -> None:
        if agent.env is not run.env or not isinstance(run.scenario.success, ReturnAtLeast | None):
            agent.learn(run.remaining)
            return
        # The compiled loop cannot pass through the run's meter. It keeps each episode's flag and return,
        # which is not enough for a test of the user's own.
        with run.scenario.make_env() as env:
            agent.set_env(env)
            for stage, steps in enumerate(run.stages()):
                ended = agent.learn(steps, resume=stage > 0).last_episodes
                run.charge(steps, episodes=len(ended.returns), failed_episodes=_count_failed(run, ended))


def _count_failed(run: Run, ended: Any) -> int:
    if run.objective == "success" and run.scenario.success is None:
        return int((ended.successes <= 0).sum())
    returns, counts = np.unique(ended.returns, return_counts=True)
    failed = [run.has_failed(Episode([], rewards=[total])) for total in returns]
    return int(counts[np.array(failed, bool)].sum())
