"""The learning loop over compiled dynamics. It takes the same steps as `Learner`, draw for draw."""

from typing import NamedTuple, Protocol

import numpy as np

from gym_restructure.tabular.columns import Column
from gym_restructure.tabular.learner import EpisodeStatistics
from gym_restructure.tabular.rules import LearningRule, learn_step
from gym_restructure.tabular.table import MISSING, TERMINAL, TableArrays
from gym_restructure.tabular.trace import LENGTH, ROW, Trace

# What `GateTable.trusted` holds where it does not hold the old policy's action.
UNASKED, UNTRUSTED = -2, -1
NO_ACTION = -1


class Dynamics(Protocol):
    """What an env's `compiled_dynamics()` returns: a NamedTuple that shares the env's live state.

    Its methods are plain Python that numba can compile. They allocate nothing, and use no negative index on
    an `array.array`.
    """

    @property
    def observation(self) -> Column:
        """The integers of the current observation."""

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode, drawing from `rng` just as the env's `reset` does."""

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool, bool]:
        """Return the reward, and whether the episode terminated or was truncated."""

    def legal_actions(self, out: Column) -> int:
        """Write the legal actions in ascending order and count them. Only the observation may decide."""

    def is_success(self) -> int:
        """Return `info["is_success"]` at an episode's end, or -1 if the env does not give it."""


class GateTable(NamedTuple):
    """Who acts in each row, and among which actions. A gate is only data here."""

    gated: bool
    trusted: Column
    """The old policy's action in each row where the gate trusts it."""
    checked: Column
    """Whether a row's legal actions are known to be the current ones."""
    legal: Column

    def visit(self, table: TableArrays, dynamics: Dynamics) -> int:
        """Return the current state's row, or `MISSING` if the gate has to be asked about it first."""
        row = table.find_row(dynamics.observation)
        if row >= 0 and self.checked[row]:
            return row
        if self.gated and (row == MISSING or self.trusted[row] == UNASKED):
            return MISSING
        if self.is_trusted(row):
            self.legal[0], n_legal = self.trusted[row], 1
        else:
            n_legal = dynamics.legal_actions(self.legal)
        if row == MISSING:
            row = table.add_row(dynamics.observation, self.legal, n_legal)
        else:
            table.set_legal(row, self.legal, n_legal)
        self.checked[row] = True
        return row

    def is_trusted(self, row: int) -> bool:
        return self.gated and self.trusted[row] >= 0


def run_loop(
    rule: LearningRule,
    table: TableArrays,
    trace: Trace,
    dynamics: Dynamics,
    gate_table: GateTable,
    statistics: EpisodeStatistics,
    rng: np.random.Generator,
    env_rng: np.random.Generator,
    max_steps: int,
    time_limit: int,
    first_episode: int,
    action: int,
    reward: float,
) -> tuple[int, int, bool, int, float]:
    """Go on with an episode until the steps are spent, `statistics` is full, or something needs Python.

    Returns the steps taken, the episodes finished, and whether the gate has to be asked about the current
    state. If so, the step that led there is not yet learned: its action and reward follow, to be passed back.
    """
    steps = episodes = 0
    epsilon = rule.epsilon_in(first_episode)
    terminated = ended = False
    while True:
        if ended:
            row = TERMINAL if terminated else table.find_row(dynamics.observation)
        else:
            row = gate_table.visit(table, dynamics)
            if row == MISSING:
                return steps, episodes, True, action, reward
        if action == NO_ACTION:
            trace.position[ROW] = row
        else:
            learn_step(
                rule, table, trace, action, reward, row, not gate_table.is_trusted(trace.position[ROW])
            )
        if ended:
            rule.end_episode(table, trace)
            statistics.returns[episodes] = trace.total_reward[0]
            statistics.lengths[episodes] = trace.position[LENGTH]
            statistics.successes[episodes] = dynamics.is_success()
            episodes += 1
            epsilon = rule.epsilon_in(first_episode + episodes)
            trace.clear()
        if (
            steps == max_steps
            or episodes == len(statistics.returns)
            or not (table.has_room() and trace.has_room())
        ):
            return steps, episodes, False, NO_ACTION, 0.0
        if ended:
            dynamics.reset(env_rng)
            action, ended = NO_ACTION, False
        else:
            action = rule.choose(table, row, epsilon, rng.random())
            reward, terminated, truncated = dynamics.step(action, env_rng)
            ended = terminated or truncated or trace.position[LENGTH] + 1 >= time_limit
            steps += 1
