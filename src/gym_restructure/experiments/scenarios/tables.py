"""The tabular old policies, which are quick enough to train for each seed."""

from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache

from gym_restructure.experiments.scenario import EnvFactory
from gym_restructure.tabular import QRule, TabularAgent


@dataclass(frozen=True, eq=False)
class TrainedTable:
    """Q-learning for so many steps in the env as it was before the change."""

    make_env: EnvFactory
    rule: QRule
    training_steps: int

    def __call__(self, seed: int) -> TabularAgent:
        return _train(self, seed).copy()


@lru_cache(maxsize=32)
def _train(table: TrainedTable, seed: int) -> TabularAgent:
    with closing(table.make_env()) as env:
        return TabularAgent(table.rule, env, seed).learn(table.training_steps)
