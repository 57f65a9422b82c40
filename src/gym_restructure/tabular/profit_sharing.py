"""Profit sharing: at an episode's end, its reward is shared among the actions that led there."""

from typing import NamedTuple

from gym_restructure.tabular.columns import Column
from gym_restructure.tabular.q_learning import decayed
from gym_restructure.tabular.selection import epsilon_greedy, roulette
from gym_restructure.tabular.table import (
    BEST_REWARD,
    ENTRIES,
    INITIAL,
    LOWEST,
    MISSING,
    MOST_LEGAL,
    SCALE,
    TERMINAL,
    TableArrays,
)
from gym_restructure.tabular.trace import RECORDED, Trace

LARGEST_SCALE = 1e100
SMALLEST_WEIGHT = 1e-200
"""A floor that keeps the roulette fair in states that have had no credit for very long."""


def forget(table: TableArrays, fading: Column, forgetting: float) -> float:
    """Multiply a whole column by `forgetting` (Kato and Matsuo), by raising its scale instead of sweeping.

    Now and then the scale has to be divided out. Return the divisor, which is otherwise 1.
    """
    scale = table.scalars[SCALE] = table.scalars[SCALE] / forgetting
    if scale <= LARGEST_SCALE:
        return 1.0
    for entry in range(table.sizes[ENTRIES]):
        fading[entry] = floored(fading[entry] / scale)
    table.scalars[SCALE] = 1.0
    return scale


def floored(weight: float) -> float:
    return weight if weight > SMALLEST_WEIGHT else SMALLEST_WEIGHT


class ProfitSharingRule(NamedTuple):
    """Profit sharing as Matsui et al. use it (section 4). Only a positive total reward teaches it anything.

    It suits short episodes. A weight is `initial_value` plus its credits, and actions are drawn by roulette
    on the weights.

    Attributes:
        initial_value: The weight of an action not yet credited.
        max_actions: L, the most actions that are legal in any state. Credit falls by 1/(L + 1) for each step
            back from the end (Miyazaki's rationality theorem). 0 takes the most seen so far.
        forgetting: Every weight is multiplied by this at each update; 1 forgets nothing.
    """

    initial_value: float = 0.1
    max_actions: int = 0
    forgetting: float = 1.0

    def epsilon_in(self, episode: int) -> float:
        """The roulette does all the exploring."""
        return 0.0

    def choose(self, table: TableArrays, row: int, epsilon: float, u: float) -> int:
        return table.action[roulette(table.value, table.first[row], table.stop[row], u)]

    def preference(self, table: TableArrays, row: int, entry: int) -> float:
        return table.value[entry] / table.scalars[SCALE]

    def best(self, table: TableArrays, row: int) -> int:
        return table.action[epsilon_greedy(table.value, table.first[row], table.stop[row], 0.0, 0.0)]

    def observe(
        self, table: TableArrays, trace: Trace, row: int, action: int, reward: float, next_row: int, own: bool
    ) -> None:
        """Put the step on the path, unless a gate gave it to the old policy (Fig. 2)."""
        if own:
            trace.record(row, action, reward)

    def end_episode(self, table: TableArrays, trace: Trace) -> None:
        if trace.total_reward[0] <= 0.0 or trace.position[RECORDED] == 0:
            return
        if self.forgetting < 1.0:
            divided_out = forget(table, table.value, self.forgetting)
            table.scalars[INITIAL] = floored(table.scalars[INITIAL] / divided_out)
        ratio = 1.0 / (1 + (self.max_actions if self.max_actions > 0 else table.sizes[MOST_LEGAL]))
        credit = trace.total_reward[0] * table.scalars[SCALE]
        for step in range(trace.position[RECORDED] - 1, -1, -1):
            entry = table.find(trace.rows[step], trace.actions[step])
            if entry != MISSING:
                table.value[entry] += credit
                table.visits[entry] += 1.0
            credit *= ratio


class MeanProfitSharingRule(NamedTuple):
    """Our variant, for long episodes and rewards of any sign. Like the paper's, it never bootstraps.

    The paper's credit dies out within a few steps, which is how it keeps detours from being reinforced. Here
    credit reaches far back, and a detour, a loop that lost reward, gets none. A weight is the mean of an
    action's credits, not their sum, so an action does not gain merely from being chosen often.

    Each positive reward is a profit. With only costs, the profit is 1 for ending on the cheapest step, so
    penalties are weighed against each other only on loops.

    Attributes:
        gamma: Credit falls by this factor for each step back from a reward.
        epsilon: The chance of a random action instead of the roulette's.
        rate_decay: An action's n-th credit moves its weight by the fraction `n ** -rate_decay`.
        initial_value: The weight of an action not yet tried.
        forgetting: Every such count n is multiplied by this after each episode; 1 forgets nothing.
    """

    gamma: float = 0.98
    epsilon: float = 0.03
    rate_decay: float = 0.75
    initial_value: float = 0.1
    forgetting: float = 1.0

    def epsilon_in(self, episode: int) -> float:
        return self.epsilon

    def choose(self, table: TableArrays, row: int, epsilon: float, u: float) -> int:
        """Spin the roulette on the eighth powers of the weights: means lie much closer together than sums."""
        first, stop = table.first[row], table.stop[row]
        if u < epsilon:
            return table.action[epsilon_greedy(table.value, first, stop, epsilon, u)]
        per_greatest = 1.0 / table.greatest(row)
        for entry in range(first, stop):
            share = table.value[entry] * per_greatest
            share *= share
            share *= share
            table.scratch[entry - first] = share * share
        return table.action[first + roulette(table.scratch, 0, stop - first, (u - epsilon) / (1.0 - epsilon))]

    def preference(self, table: TableArrays, row: int, entry: int) -> float:
        return table.value[entry]

    def best(self, table: TableArrays, row: int) -> int:
        return table.action[epsilon_greedy(table.value, table.first[row], table.stop[row], 0.0, 0.0)]

    def observe(
        self, table: TableArrays, trace: Trace, row: int, action: int, reward: float, next_row: int, own: bool
    ) -> None:
        if reward > table.scalars[BEST_REWARD]:
            table.scalars[BEST_REWARD] = reward
        # A task that only has costs, such as CliffWalking, pays by ending at the lowest cost there is.
        ends_costs = next_row == TERMINAL and trace.total_reward[0] + reward < 0.0
        if ends_costs and table.scalars[BEST_REWARD] == reward <= 0.0:
            reward = 1.0
        trace.record(row if own else MISSING, action, reward)

    def end_episode(self, table: TableArrays, trace: Trace) -> None:
        if self.forgetting < 1.0:
            forget(table, table.visits, self.forgetting)
        # For now, a row's first `extra` holds the most reward that followed a later visit to its state.
        for step in range(trace.position[RECORDED]):
            if trace.rows[step] != MISSING:
                table.extra[table.first[trace.rows[step]]] = LOWEST
        credit = reward_to_come = 0.0
        for step in range(trace.position[RECORDED] - 1, -1, -1):
            row, reward = trace.rows[step], trace.rewards[step]
            credit = self.gamma * credit + (reward if reward > 0.0 else 0.0)
            reward_to_come += reward
            if row != MISSING:
                is_detour = reward_to_come < table.extra[table.first[row]]
                if not is_detour:
                    table.extra[table.first[row]] = reward_to_come
                self.average(table, table.find(row, trace.actions[step]), 0.0 if is_detour else credit)

    def average(self, table: TableArrays, entry: int, credit: float) -> None:
        if entry != MISSING:
            table.visits[entry] += table.scalars[SCALE]
            rate = decayed(table.visits[entry] / table.scalars[SCALE], self.rate_decay)
            table.value[entry] = floored(table.value[entry] + rate * (credit - table.value[entry]))


PAPER_PROFIT_SHARING = ProfitSharingRule(initial_value=0.1, max_actions=12)
PAPER_FORGETTING = PAPER_PROFIT_SHARING._replace(forgetting=0.9999)
