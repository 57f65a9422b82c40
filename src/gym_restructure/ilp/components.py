"""Coverage of groups of literals that share variables.

A body falls into such components, and covers the examples that all of them cover. Far fewer components than
clauses turn up in a search, and the same ones turn up in the next search, so each is joined once and kept.
"""

from itertools import repeat
from operator import and_, itemgetter

from gym_restructure.ilp.bitsets import union
from gym_restructure.ilp.relations import CoverTable, Relation
from gym_restructure.prolog.program import Row, picker

_CACHE_BYTES = 200 * 2**20

Links = tuple[int, ...]
"""For each variable of a literal, its column in the component that the literal joins, or -1 if it is new."""


class TooManyRows(Exception):
    """A join would take too much memory."""


class TableCache:
    """Bounds the memory that the components of one root take, counted in sets of examples."""

    def __init__(self, examples: int) -> None:
        self.capacity = _CACHE_BYTES // (examples // 8 + 200)
        self.max_rows = self.capacity // 5
        self.components = 0
        self._rows = 0
        self._holders: list[dict[tuple[int, ...], CoverTable]] = []

    def keep(
        self, holder: dict[tuple[int, ...], CoverTable], columns: tuple[int, ...], table: CoverTable
    ) -> None:
        if self._rows + len(table) > self.capacity:  # Tables can be computed again.
            while self._holders:
                self._holders.pop().clear()
            self._rows = 0
        holder[columns] = table
        self._holders.append(holder)
        self._rows += len(table)


class Component:
    """Some literals, with a column for each of their variables. This base class is the component with none.

    Attributes:
        cover: The examples in which the literals have a solution.
    """

    __slots__ = ("_children", "_projections", "cache", "cover", "width")

    def __init__(self, cover: int, width: int, cache: TableCache) -> None:
        self.cover, self.width, self.cache = cover, width, cache
        cache.components += 1
        self._children: dict[object, Component] = {}
        self._projections: dict[tuple[int, ...], CoverTable] = {}

    def extended(self, relation: Relation, links: Links) -> Component:
        child = self._children.get((relation, links))
        if child is None:
            child = self._children[relation, links] = _Extension(self, relation, links)
        return child

    def beside(self, other: Component) -> Component:
        """Both components, the columns of `other` last, ready for a literal that connects them."""
        if other not in self._children:
            self._children[other] = _Product(self, other)
        return self._children[other]

    def project(self, columns: tuple[int, ...]) -> CoverTable:
        """The values that the solutions give to some variables, each with its examples."""
        if not columns:
            return {(): self.cover}
        table = self._projections.get(columns)
        if table is None:
            table = self._solve(columns)
            self.cache.keep(self._projections, columns, table)
        return table

    def _solve(self, columns: tuple[int, ...]) -> CoverTable:
        raise NotImplementedError


class _Extension(Component):
    __slots__ = ("_bound", "_parent", "_relation", "_shared")

    def __init__(self, parent: Component, relation: Relation, links: Links) -> None:
        self._parent, self._relation = parent, relation
        self._bound = tuple([n for n, column in enumerate(links) if column >= 0])
        self._shared = tuple([column for column in links if column >= 0])
        demand = parent.project(self._shared)
        answered = relation.matches(self._bound, demand).any
        few, many = (demand, answered) if len(demand) < len(answered) else (answered, demand)
        # The union, over the keys that both have, of the examples that both give. No loop runs in Python.
        cover = union(filter(None, map(and_, few.values(), map(many.get, few, repeat(0)), strict=True)))
        super().__init__(cover, parent.width + len(links) - len(self._bound), parent.cache)

    def _solve(self, columns: tuple[int, ...]) -> CoverTable:
        # Only the columns that are asked for, or joined on, are taken from the parent.
        old = self._parent.width
        taken = tuple(sorted({*self._shared, *(column for column in columns if column < old)}))
        matches, rows = self._relation.matches(self._bound, {}), self._parent.project(taken)
        keys = rows if taken == self._shared else map(picker([taken.index(c) for c in self._shared]), rows)
        pick = picker([taken.index(c) if c < old else len(taken) + c - old for c in columns])
        table: CoverTable = {}
        if max(columns) < old:  # Then it matters only whether the literal has an answer.
            left = map(and_, rows.values(), map(matches.any.get, keys, repeat(0)), strict=True)
            for row, examples in filter(itemgetter(1), zip(map(pick, rows), left, strict=True)):
                table[row] = table[row] | examples if row in table else examples
            return table
        joined = zip(rows, rows.values(), map(matches.answers.get, keys, repeat(())), strict=True)
        limit = self.cache.max_rows
        for row, examples, found in filter(itemgetter(2), joined):
            for values, where in found:
                if both := examples & where:
                    result = pick(row + values)
                    table[result] = table[result] | both if result in table else both
            if len(table) > limit:
                raise TooManyRows
        return table


class _Product(Component):
    __slots__ = ("_left", "_right")

    def __init__(self, left: Component, right: Component) -> None:
        super().__init__(left.cover & right.cover, left.width + right.width, left.cache)
        self._left, self._right = left, right

    def _solve(self, columns: tuple[int, ...]) -> CoverTable:
        split = self._left.width
        on_left, on_right = [c for c in columns if c < split], [c for c in columns if c >= split]
        pick = picker([(on_left + on_right).index(column) for column in columns])
        lefts = _by_examples(self._left.project(tuple(on_left)))
        rights = _by_examples(self._right.project(tuple(column - split for column in on_right)))
        table: CoverTable = {}
        for left_examples, left_rows in lefts.items():
            for right_examples, right_rows in rights.items():
                if both := left_examples & right_examples:
                    if len(table) + len(left_rows) * len(right_rows) > self.cache.max_rows:
                        raise TooManyRows
                    for left in left_rows:
                        for right in right_rows:
                            table[pick(left + right)] = both
        return table


def _by_examples(table: CoverTable) -> dict[int, list[Row]]:
    groups: dict[int, list[Row]] = {}
    for row, examples in table.items():
        groups.setdefault(examples, []).append(row)
    return groups
