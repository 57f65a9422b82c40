"""The examples as one head mode sees them."""

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.examples import Dataset
from gym_restructure.ilp.modes import Mode, Slot
from gym_restructure.prolog.program import Program, Row, picker
from gym_restructure.prolog.query import Query
from gym_restructure.prolog.terms import (
    ANONYMOUS,
    Struct,
    Term,
    Var,
    is_ground,
    leaves,
    most_general,
    show,
    signature,
    variables,
)

ANY = ANONYMOUS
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
    """The values that the examples give to the slots of one head mode, and the queries asked about them.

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
        self._queries: dict[tuple[Term, tuple[Var, ...]], Query] = {}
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
