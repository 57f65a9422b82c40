"""Q-learning, and LS-Q (Uragami et al.), which learns the same values but chooses by other ones."""

from math import sqrt
from typing import NamedTuple

from gym_restructure.tabular.selection import epsilon_greedy
from gym_restructure.tabular.table import MISSING, TableArrays
from gym_restructure.tabular.trace import Trace


def decayed(visits: float, power: float) -> float:
    """Return `visits ** -power`. The defaults go by square roots: a general power takes a third of a step."""
    if power == 0.5:
        return 1.0 / sqrt(visits)
    if power == 0.75:
        return 1.0 / sqrt(visits * sqrt(visits))
    return visits**-power


class QRule(NamedTuple):
    """One-step Q-learning with epsilon-greedy selection.

    Attributes:
        learning_rate: The rate of an action's first update.
        gamma: The discount.
        epsilon: The chance of a random action in the first episode.
        rate_decay: The rate is `learning_rate * visits(s, a) ** -rate_decay`; 0 keeps it constant.
        min_learning_rate: The rate decays no further than this.
        epsilon_decay: What epsilon loses after each episode.
        min_epsilon: Epsilon decays no further than this.
        initial_value: The value of an action not yet tried.
    """

    learning_rate: float = 1.0
    gamma: float = 0.99
    epsilon: float = 0.2
    rate_decay: float = 0.5
    min_learning_rate: float = 0.01
    epsilon_decay: float = 0.0
    min_epsilon: float = 0.0
    initial_value: float = 0.0

    def epsilon_in(self, episode: int) -> float:
        floor = self.min_epsilon if self.min_epsilon < self.epsilon else self.epsilon
        epsilon = self.epsilon - episode * self.epsilon_decay
        return epsilon if epsilon > floor else floor

    def rate_at(self, visits: float) -> float:
        if self.rate_decay == 0.0 or self.learning_rate <= self.min_learning_rate:
            return self.learning_rate
        rate = self.learning_rate * decayed(visits, self.rate_decay)
        return rate if rate > self.min_learning_rate else self.min_learning_rate

    def choose(self, table: TableArrays, row: int, epsilon: float, u: float) -> int:
        return table.action[epsilon_greedy(table.value, table.first[row], table.stop[row], epsilon, u)]

    def best(self, table: TableArrays, row: int) -> int:
        return self.choose(table, row, 0.0, 0.0)

    def preference(self, table: TableArrays, row: int, entry: int) -> float:
        """Return the number by which actions are ranked."""
        return table.value[entry]

    def update(self, table: TableArrays, row: int, action: int, reward: float, next_row: int) -> None:
        entry = table.find(row, action)
        if entry != MISSING:
            self.back_up(table, entry, reward, next_row)

    def back_up(self, table: TableArrays, entry: int, reward: float, next_row: int) -> None:
        """Q(s, a) += rate * (r + gamma * max Q(s', .) - Q(s, a))"""
        visits = table.visits[entry] = table.visits[entry] + 1.0
        error = reward + self.gamma * table.greatest(next_row) - table.value[entry]
        table.value[entry] += self.rate_at(visits) * error

    def observe(
        self, table: TableArrays, trace: Trace, row: int, action: int, reward: float, next_row: int, own: bool
    ) -> None:
        """Learn from a step, whoever chose it: Q-learning is off-policy."""
        self.update(table, row, action, reward, next_row)

    def end_episode(self, table: TableArrays, trace: Trace) -> None:
        """Nothing is left to learn."""


def loosely_symmetric(a: float, b: float, c: float, d: float) -> float:
    """The LS model of an action taken a times as the greedy one and b times not; its rivals have c and d."""
    support = a + b * d / (b + d)
    return support / (support + b + a * c / (a + c))


class LSRule(QRule):
    """LS-Q: epsilon-greedy on the LS values of the C-table. The settings are those of `QRule`.

    The C-table counts how often an action was taken while its Q-value was the greatest, and while it was not.
    Both counts start at 1. `table.extra` holds the first, less that 1, and `table.visits` the sum of the two.
    """

    __slots__ = ()

    def rank(self, table: TableArrays, row: int) -> None:
        """Write the LS values of the legal actions to `table.scratch`."""
        first, stop, visits, extra = table.first[row], table.stop[row], table.visits, table.extra
        all_greedy = all_visits = 0.0
        for entry in range(first, stop):
            all_greedy += extra[entry]
            all_visits += visits[entry]
        all_greedy, all_other = all_greedy + (stop - first), all_visits - all_greedy + (stop - first)
        for entry in range(first, stop):
            greedy = 1.0 + extra[entry]
            other = 2.0 + visits[entry] - greedy
            table.scratch[entry - first] = loosely_symmetric(
                greedy, other, all_greedy - greedy, all_other - other
            )

    def choose(self, table: TableArrays, row: int, epsilon: float, u: float) -> int:
        if u >= epsilon:
            self.rank(table, row)
        place = epsilon_greedy(table.scratch, 0, table.stop[row] - table.first[row], epsilon, u)
        return table.action[table.first[row] + place]

    def preference(self, table: TableArrays, row: int, entry: int) -> float:
        self.rank(table, row)
        return table.scratch[entry - table.first[row]]

    def update(self, table: TableArrays, row: int, action: int, reward: float, next_row: int) -> None:
        entry = table.find(row, action)
        if entry != MISSING:
            table.extra[entry] += table.value[entry] >= table.greatest(row)
            self.back_up(table, entry, reward, next_row)


# The counts trail the Q-values, so LS-Q needs values that settle sooner, and more exploration.
DEFAULT_LS = LSRule(gamma=0.95, epsilon=0.3, rate_decay=0.3)
PAPER_Q = QRule(
    learning_rate=0.9, gamma=0.9, epsilon=1.0, rate_decay=0.0, epsilon_decay=0.02, min_epsilon=0.0
)
PAPER_LS = LSRule(*PAPER_Q)
