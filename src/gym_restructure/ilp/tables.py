"""The facts, arranged by the examples that they hold in."""

from functools import partial
from typing import Any

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.head import Head
from gym_restructure.ilp.relations import DerivedRelation, Relation, StoredRelation
from gym_restructure.prolog.program import Row, picker
from gym_restructure.prolog.terms import Signature, Struct, Term, Var, arguments, is_ground, signature

_Owners = dict[Row, Any]
"""A table whose sets are lists until they are first needed, since a list of few examples is far smaller."""


class FactTables:
    """Makes and keeps the relations of one head mode. Literals of one predicate share its table."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self._folded: dict[tuple[Signature, tuple[tuple[int, int], ...]], _Owners | None] = {}
        self._selections: dict[tuple[int, tuple[int, ...]], dict[Row, list[Row]]] = {}
        self._relations: dict[Term, Relation] = {}

    def relation(self, literal: Term) -> Relation:
        if literal not in self._relations:
            self._relations[literal] = (
                DerivedRelation(self.head, literal)
                if self._table(literal) is None
                else StoredRelation(self.head, literal, partial(self._facts_like, literal))
            )
        return self._relations[literal]

    def _table(self, literal: Term) -> _Owners | None:
        """All that the literal's predicate holds of, less the arguments where it has an input of the head."""
        args = arguments(literal)
        if any(isinstance(arg, Struct) and not is_ground(arg) for arg in args):
            return None
        key = signature(literal)
        folded = tuple(
            (position, self.head.inputs[arg]) for position, arg in enumerate(args) if arg in self.head.inputs
        )
        if (key, folded) not in self._folded:
            program = self.head.program
            is_derived = key in program.rules or program.is_built_in(key) or key[0] in self.head.data.columns
            self._folded[key, folded] = self._derive(key, folded) if is_derived else self._fold(key, folded)
        return self._folded[key, folded]

    def _derive(self, key: Signature, folded: tuple[tuple[int, int], ...]) -> _Owners | None:
        """One proof for each example, where that can stand in for one for each example and call."""
        if not folded or not self.head.program.is_datalog(key):
            return None
        slots = dict(folded)
        args = tuple(self.head.variables[slots[n]] if n in slots else Var(f"V{n}") for n in range(key[1]))
        try:
            matches = DerivedRelation(self.head, Struct(key[0], args)).matches((), {(): self.head.fitting})
        except ValueError:  # Calls with more arguments bound may still end.
            return None
        return dict(matches.answers.get((), ()))

    def _facts_like(self, literal: Term) -> list[tuple[Row, int]]:
        """The rows of the literal's table that have its constants."""
        table, rest = self._table(literal), [arg for arg in arguments(literal) if arg not in self.head.inputs]
        assert table is not None
        constant = tuple(position for position, arg in enumerate(rest) if not isinstance(arg, Var))
        pick = picker(constant)
        if (id(table), constant) not in self._selections:
            selection = self._selections[id(table), constant] = {}
            for row in table:
                selection.setdefault(pick(row), []).append(row)
        rows = self._selections[id(table), constant].get(pick(tuple(rest)), [])
        for row in rows:
            if type(table[row]) is list:
                table[row] = bitsets.from_indices(table[row])
        return [(row, table[row]) for row in rows]

    def _fold(self, key: Signature, folded: tuple[tuple[int, int], ...]) -> _Owners:
        positions, slots = [position for position, _ in folded], tuple(slot for _, slot in folded)
        given, rest = picker(positions), picker([p for p in range(key[1]) if p not in positions])
        shared, groups = self.head.program.facts.get(key, ()), self.head.groups(slots)
        owners: dict[Row, list[int]] = {}
        if folded:
            for row in shared:
                if group := groups.get(given(row)):
                    owners.setdefault(rest(row), []).extend(group)
        of_example = picker(slots)
        for row, numbers in self.head.data.facts.get(key, {}).items():
            wanted = given(row)
            if len(groups) > 1 or wanted not in groups:
                numbers = [
                    n for n in numbers if self.head.values[n] and of_example(self.head.values[n]) == wanted
                ]
            owners.setdefault(rest(row), []).extend(numbers)
        table: _Owners = {row: numbers for row, numbers in owners.items() if numbers}
        return table if folded else table | dict.fromkeys(shared, self.head.fitting)
