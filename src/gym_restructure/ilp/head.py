"""The examples as one head mode sees them, and the facts arranged by the examples that they hold in."""

from typing import Any

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.examples import Dataset
from gym_restructure.ilp.modes import Mode, Slot
from gym_restructure.ilp.relations import DerivedRelation, Relation, StoredRelation
from gym_restructure.prolog.program import Program, Row, picker
from gym_restructure.prolog.query import Query
from gym_restructure.prolog.terms import (
    Signature,
    Struct,
    Term,
    Var,
    arguments,
    is_ground,
    leaves,
    most_general,
    show,
    signature,
    variables,
)

_Owners = dict[Row, Any]
"""A table whose sets are lists until they are first needed, since a list of few examples is far smaller."""

ANY = Var("_")
"""The value of a head's slot in a negative example that has a variable there."""


def _slot_values(template: Term, goal: Term) -> list[Term] | None:
    if isinstance(template, Slot):
        return [goal if is_ground(goal) else ANY]
    if isinstance(goal, Var):
        return [ANY for leaf in leaves(template) if isinstance(leaf, Slot)]
    if not isinstance(template, Struct):
        return [] if template == goal else None
    if not isinstance(goal, Struct) or signature(goal) != signature(template):
        return None
    values: list[Term] = []
    for pair in zip(template.args, goal.args, strict=True):
        part = _slot_values(*pair)
        if part is None:
            return None
        values += part
    return values


class Head:
    """Makes and keeps the relations and the queries of one head mode.

    Attributes:
        variables: One for each slot of the mode.
        values: For each example, the values in those slots, or None if its goal does not fit the mode.
        fitting: The examples whose goal fits.
    """

    def __init__(self, mode: Mode, data: Dataset, program: Program) -> None:
        self.mode, self.data, self.program = mode, data, program
        self.slots = mode.slots
        self.variables = [Var(f"H{n}") for n in range(len(self.slots))]
        self.inputs = {self.variables[n]: n for n, slot in enumerate(self.slots) if slot.sign == "+"}
        self.outputs = {self.variables[n]: n for n, slot in enumerate(self.slots) if slot.sign == "-"}
        by_goal = {goal: self._fit(goal) for goal in {example.goal: None for example in data.examples}}
        self.values = [by_goal[example.goal] for example in data.examples]
        self.fitting = bitsets.from_indices([n for n, values in enumerate(self.values) if values is not None])
        self._groups: dict[tuple[int, ...], dict[Row, list[int]]] = {}
        self._allowing: dict[tuple[int, Term], int] = {}
        self._folded: dict[tuple[Signature, tuple[tuple[int, int], ...]], _Owners | None] = {}
        self._selections: dict[tuple[int, tuple[int, ...]], dict[Row, list[Row]]] = {}
        self._queries: dict[tuple[Term, tuple[Var, ...]], Query] = {}
        self._relations: dict[Term, Relation] = {}
        self._is_private: dict[Term, bool] = {}

    def _fit(self, goal: Term) -> Row | None:
        values = _slot_values(self.mode.template, goal)
        if values is not None and any(values[n] is ANY for n in self.inputs.values()):
            raise ValueError(f"The example {show(goal)} has a variable where its mode has an input.")
        return None if values is None else tuple(values)

    def groups(self, slots: tuple[int, ...]) -> dict[Row, list[int]]:
        """The examples, grouped by their values in some slots."""
        if slots not in self._groups:
            groups = self._groups[slots] = {}
            pick = picker(slots)
            for number, values in enumerate(self.values):
                if values is not None:
                    groups.setdefault(pick(values), []).append(number)
        return self._groups[slots]

    def allowing(self, slot: int, value: Term) -> int:
        """The examples whose goal has `value`, or a variable, in this slot."""
        if (slot, value) not in self._allowing:
            groups = self.groups((slot,))
            self._allowing[slot, value] = bitsets.from_indices(
                groups.get((value,), []) + groups.get((ANY,), [])
            )
        return self._allowing[slot, value]

    def agreeing(self, first: int, second: int) -> int:
        """The examples whose goal can have the same value in two slots."""
        groups = self.groups((first, second)).items()
        return bitsets.from_indices(
            [n for pair, group in groups if pair[0] == pair[1] or ANY in pair for n in group]
        )

    def relation(self, literal: Term) -> Relation:
        if literal not in self._relations:
            kind = DerivedRelation if self._table(literal) is None else StoredRelation
            self._relations[literal] = kind(self, literal)
        return self._relations[literal]

    def query(self, goal: Term, inputs: tuple[Var, ...]) -> Query:
        if (goal, inputs) not in self._queries:
            outputs = [variable for variable in variables(goal) if variable not in inputs]
            self._queries[goal, inputs] = Query(self.program, goal, inputs, outputs)
        return self._queries[goal, inputs]

    def is_private(self, goal: Term) -> bool:
        """Whether a proof of `goal` may consult an example's own facts."""
        key = goal if self.program.is_built_in(signature(goal)) else most_general(signature(goal))
        if key not in self._is_private:
            self._is_private[key] = not self.data.private.isdisjoint(self.program.reachable(key))
        return self._is_private[key]

    def _table(self, literal: Term) -> _Owners | None:
        """All that the literal's predicate holds of, less the arguments where it has an input of the head."""
        args = arguments(literal)
        if any(isinstance(arg, Struct) and not is_ground(arg) for arg in args):
            return None
        key = signature(literal)
        folded = tuple(
            (position, self.inputs[arg]) for position, arg in enumerate(args) if arg in self.inputs
        )
        if (key, folded) not in self._folded:
            program = self.program
            is_derived = key in program.rules or program.is_built_in(key) or key[0] in self.data.columns
            self._folded[key, folded] = self._derive(key, folded) if is_derived else self._fold(key, folded)
        return self._folded[key, folded]

    def _derive(self, key: Signature, folded: tuple[tuple[int, int], ...]) -> _Owners | None:
        """One proof for each example, where that can stand in for one for each example and call."""
        if not folded or not self.program.is_datalog(key):
            return None
        slots = dict(folded)
        args = tuple(self.variables[slots[n]] if n in slots else Var(f"V{n}") for n in range(key[1]))
        try:
            matches = DerivedRelation(self, Struct(key[0], args)).matches((), {(): self.fitting})
        except ValueError:  # Calls with more arguments bound may still end.
            return None
        return dict(matches.answers.get((), ()))

    def facts_like(self, literal: Term) -> list[tuple[Row, int]]:
        """The rows of the literal's table that have its constants."""
        table, rest = self._table(literal), [arg for arg in arguments(literal) if arg not in self.inputs]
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
        shared, groups = self.program.facts.get(key, ()), self.groups(slots)
        owners: dict[Row, list[int]] = {}
        if folded:
            for row in shared:
                if group := groups.get(given(row)):
                    owners.setdefault(rest(row), []).extend(group)
        of_example = picker(slots)
        for row, numbers in self.data.facts.get(key, {}).items():
            wanted = given(row)
            if len(groups) > 1 or wanted not in groups:
                numbers = [n for n in numbers if self.values[n] and of_example(self.values[n]) == wanted]
            owners.setdefault(rest(row), []).extend(numbers)
        table: _Owners = {row: numbers for row, numbers in owners.items() if numbers}
        return table if folded else table | dict.fromkeys(shared, self.fitting)
