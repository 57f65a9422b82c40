"""The episode under way in one env."""

from typing import NamedTuple

from gym_restructure.tabular.columns import Column, column, padded, zeros
from gym_restructure.tabular.table import MISSING

# Places in `Trace.position`.
ROW, LENGTH, RECORDED = range(3)

STEP_COLUMNS = {"rows": "q", "actions": "q", "rewards": "d"}


class Trace(NamedTuple):
    """Where the episode stands and, for rules that learn at its end, the steps so far."""

    position: Column
    """The current row (`MISSING` between episodes), the number of steps taken, and how many are recorded."""
    total_reward: Column
    rows: Column
    """`MISSING` at the steps that another controller chose."""
    actions: Column
    rewards: Column

    def clear(self) -> None:
        self.position[ROW] = MISSING
        self.position[LENGTH] = self.position[RECORDED] = 0
        self.total_reward[0] = 0.0

    def record(self, row: int, action: int, reward: float) -> None:
        step = self.position[RECORDED]
        self.rows[step], self.actions[step], self.rewards[step] = row, action, reward
        self.position[RECORDED] = step + 1

    def has_room(self) -> bool:
        return self.position[RECORDED] < len(self.rows)

    # The methods below allocate, so they are for Python only.

    @classmethod
    def empty(cls) -> Trace:
        steps = {name: zeros(typecode, 128) for name, typecode in STEP_COLUMNS.items()}
        return cls(column("q", [MISSING, 0, 0]), zeros("d", 1), **steps)

    def with_room(self) -> Trace:
        if self.has_room():
            return self
        length = 2 * len(self.rows) + 1
        return self._replace(**{name: padded(getattr(self, name), length) for name in STEP_COLUMNS})
