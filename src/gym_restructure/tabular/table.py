"""A table that holds only the states visited, and for each only the actions offered there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.tabular.columns import Column, column, padded, shared, zeros

MISSING = -1
"""The row of a state, or the entry of an action, that the table does not hold."""
TERMINAL = -2
"""The row that follows the last step of an episode that terminated."""

# Places in `TableArrays.sizes` and in `TableArrays.scalars`.
ROWS, ENTRIES, MOST_LEGAL = range(3)
INITIAL, SCALE, BEST_REWARD = range(3)
LOWEST = -1e300

ROW_COLUMNS = {"first": "q", "stop": "q", "end": "q"}
ENTRY_COLUMNS = {"action": "i", "value": "d", "visits": "d", "extra": "d"}


ROW_BITS = 0xFFFFFFFF


def stamp_of(key: Any, width: int) -> Any:
    """Return a key's Fibonacci hash, of 31 bits, shifted above `ROW_BITS`. It may be a key of columns.

    Within 63 bits, Python, NumPy and numba agree.
    """
    mixed = 0
    for index in range(width):
        mixed = ((mixed + key[index]) & 0x7FFFFFFF) * 1327217885
    return (mixed & 0x7FFFFFFF) << 32


def home_slot(stamp: Any, capacity: int) -> Any:
    """Spread the stamps, in their order, over two slots for each row that there is room for."""
    return (stamp >> 32) * capacity >> 30


class TableArrays(NamedTuple):
    """One row for each state, and one entry for each of its actions.

    A row's entries lie from `first` to `end`. Those before `stop` were legal at the last visit, and are in
    the order of their actions. A state's key is the `width` integers of its observation.
    """

    width: int
    n_actions: int
    sizes: Column
    scalars: Column
    """The value of a new entry, the scale of the column that forgetting fades, and the best reward seen."""
    keys: Column
    slots: Column
    """A hash table with linear probing. A slot holds the stamp of a row's key, plus its number, plus one.

    A last third takes what spills over the end, so a search never wraps round.
    """
    first: Column
    stop: Column
    end: Column
    action: Column
    value: Column
    visits: Column
    extra: Column
    """A second number that the learning rule may keep for each entry."""
    scratch: Column

    def find_row(self, key: Sequence[int]) -> int:
        return (self.slots[self.slot_of(key, stamp_of(key, self.width))] & ROW_BITS) - 1

    def slot_of(self, key: Sequence[int], stamp: int) -> int:
        """Return the slot that holds `key`, or the free one in which it belongs."""
        slot = home_slot(stamp, len(self.first))
        while self.slots[slot] != 0:
            row = (self.slots[slot] ^ stamp) - 1
            # Under another stamp this is no row, and the key, which is far away in memory, is not read.
            if row < ROW_BITS:
                differences = 0
                for index in range(self.width):
                    differences |= self.keys[row * self.width + index] ^ key[index]
                if differences == 0:
                    break
            slot += 1
        return slot

    def find(self, row: int, action: int) -> int:
        """Return the entry of `action` in `row`."""
        first, end = self.first[row], self.end[row]
        if first + action < end and self.action[first + action] == action:
            return first + action
        for entry in range(first, end):
            if self.action[entry] == action:
                return entry
        return MISSING

    def greatest(self, row: int) -> float:
        """Return the greatest value among the legal actions."""
        if row < 0:
            return 0.0 if row == TERMINAL else self.scalars[INITIAL]
        value, first = self.value, self.first[row]
        best = value[first]
        for entry in range(first + 1, self.stop[row]):
            best = value[entry] if value[entry] > best else best
        return best

    def has_room(self) -> bool:
        """Whether one more call of `add_row` or `set_legal` is sure to fit."""
        return self.sizes[ROWS] < len(self.first) and self.sizes[ENTRIES] + self.n_actions <= len(self.value)

    def add_row(self, key: Sequence[int], legal: Sequence[int], n_legal: int) -> int:
        row, first = self.sizes[ROWS], self.sizes[ENTRIES]
        for index in range(self.width):
            self.keys[row * self.width + index] = key[index]
        for index in range(n_legal):
            self.action[first + index] = legal[index]
            self.value[first + index] = self.scalars[INITIAL]
        self.first[row] = first
        self.stop[row] = self.end[row] = self.sizes[ENTRIES] = first + n_legal
        self.sizes[ROWS] = row + 1
        if n_legal > self.sizes[MOST_LEGAL]:
            self.sizes[MOST_LEGAL] = n_legal
        # Last, so that Ctrl-C cannot leave a half-made row to be found.
        stamp = stamp_of(key, self.width)
        self.slots[self.slot_of(key, stamp)] = stamp + row + 1
        return row

    def set_legal(self, row: int, legal: Sequence[int], n_legal: int) -> None:
        """Bring the entries of the `legal` actions to the front of the row. The others keep their values."""
        for index in range(n_legal):
            place = self.first[row] + index
            if place >= self.end[row] or self.action[place] != legal[index]:
                if self.find(row, legal[index]) == MISSING:
                    self.widen(row)
                self.swap(self.first[row] + index, self.find(row, legal[index]))
        self.stop[row] = self.first[row] + n_legal
        if n_legal > self.sizes[MOST_LEGAL]:
            self.sizes[MOST_LEGAL] = n_legal

    def widen(self, row: int) -> None:
        """Move a row to the end of the table, and give it every action, so that it never moves again."""
        first = self.sizes[ENTRIES]
        end = first + self.end[row] - self.first[row]
        for action in range(self.n_actions):
            if self.find(row, action) == MISSING:
                self.action[end], self.value[end] = action, self.scalars[INITIAL]
                end += 1
        for entry in range(self.first[row], self.end[row]):
            self.swap(entry, first + entry - self.first[row])
        self.first[row] = first
        self.end[row] = self.sizes[ENTRIES] = end

    def swap(self, one: int, other: int) -> None:
        self.action[one], self.action[other] = self.action[other], self.action[one]
        self.value[one], self.value[other] = self.value[other], self.value[one]
        self.visits[one], self.visits[other] = self.visits[other], self.visits[one]
        self.extra[one], self.extra[other] = self.extra[other], self.extra[one]

    # The methods below allocate, so they are for Python only.

    @classmethod
    def empty(cls, width: int, n_actions: int, initial_value: float) -> TableArrays:
        """Return a table with room for one row."""
        return cls(
            width,
            n_actions,
            sizes=zeros("q", 3),
            scalars=column("d", [initial_value, 1.0, LOWEST]),
            keys=zeros("q", width),
            slots=zeros("q", 3),
            scratch=zeros("d", n_actions),
            **{name: zeros(typecode, 1) for name, typecode in ROW_COLUMNS.items()},
            **{name: zeros(typecode, n_actions) for name, typecode in ENTRY_COLUMNS.items()},
        )

    @classmethod
    def dense(cls, n_states: int, n_actions: int, initial_value: float) -> TableArrays:
        """Return a table whose row s is state s, with every action legal."""
        table = cls.empty(1, n_actions, initial_value)
        for state in range(n_states):
            table = table.with_room()
            table.add_row((state,), range(n_actions), n_actions)
        return table

    def key_of(self, row: int) -> tuple[int, ...]:
        return tuple(self.keys[row * self.width : (row + 1) * self.width])

    def with_room(self) -> TableArrays:
        """Return this table, or a larger one that takes its place."""
        table, n_rows, n_entries = self, self.sizes[ROWS], self.sizes[ENTRIES] + self.n_actions
        if n_entries > len(self.value):
            table = table._replace(
                **{name: padded(getattr(self, name), 8 * n_entries) for name in ENTRY_COLUMNS}
            )
        if n_rows >= len(self.first):
            capacity = max(64, 1 << n_rows.bit_length())
            table = table._replace(
                keys=padded(self.keys, capacity * self.width),
                slots=_spread(shared(self.slots), capacity),
                **{name: padded(getattr(self, name), capacity) for name in ROW_COLUMNS},
            )
        return table

    def trimmed(self) -> TableArrays:
        """Return the table without its spare entries, as NumPy arrays that share its memory."""
        table: TableArrays = shared(self)
        return table._replace(**{name: getattr(table, name)[: self.sizes[ENTRIES]] for name in ENTRY_COLUMNS})

    def excerpt(self, row: int, legal: Sequence[int]) -> TableArrays:
        """Return a table of this one row, which may be `MISSING`, as it would be with other legal actions."""
        table = TableArrays.empty(0, self.n_actions, self.scalars[INITIAL])
        table.add_row((), legal, len(legal))
        for place, action in enumerate(legal if row != MISSING else ()):
            entry = self.find(row, action)
            if entry != MISSING:
                table.value[place] = self.value[entry]
                table.visits[place] = self.visits[entry]
                table.extra[place] = self.extra[entry]
        return table


def _spread(old_slots: NDArray[np.int64], capacity: int) -> Column:
    """Return the slots for that many rows. In sorted order, each goes home or right after the one before."""
    taken = np.sort(old_slots[old_slots != 0])
    rank = np.arange(len(taken))
    slots = zeros("q", 3 * capacity)
    shared(slots)[np.maximum.accumulate(home_slot(taken, capacity) - rank) + rank] = taken
    return slots
