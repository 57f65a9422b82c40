"""The bottom clause: the most specific clause that the modes allow for one example (Muggleton 1995)."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, product
from typing import Any

from gym_restructure.ilp.head import Head
from gym_restructure.ilp.modes import NUMBER, Mode, Slot
from gym_restructure.ilp.relations import Relation
from gym_restructure.ilp.scoring import RuleScorer
from gym_restructure.ilp.tables import FactTables
from gym_restructure.prolog.program import NO_FACTS, Row, picker
from gym_restructure.prolog.query import ALL_ANSWERS
from gym_restructure.prolog.terms import (
    Signature,
    Struct,
    Term,
    Var,
    arguments,
    is_ground,
    signature,
    substitute,
)

MAX_LITERALS = 2000
"""Deeper layers of a bottom clause are cut off here."""
_MAX_CALLS = 5000


class Literal:
    """A candidate for a body. Variables are numbered, and sets of them are bit masks.

    Attributes:
        variables: The number of each of the relation's variables.
        mask: The set of them.
        inputs: Those that must be bound before it.
        length: What it adds to the length of a clause: 0 if it only reads or compares a number, else 1.
        cost: What it takes from the score of a clause.
    """

    __slots__ = ("bit", "cost", "inputs", "length", "mask", "relation", "variables")

    def __init__(
        self, relation: Relation, variables: tuple[int, ...], inputs: int, length: int, cost: float
    ) -> None:
        self.relation, self.variables, self.inputs, self.length = relation, variables, inputs, length
        self.cost, self.mask, self.bit = cost, 0, 0
        for variable in variables:
            self.mask |= 1 << variable

    def goal(self) -> Term:
        names = {
            old: Var(f"H{number}")
            for old, number in zip(self.relation.variables, self.variables, strict=True)
        }
        return substitute(self.relation.literal, names)


class Bottom:
    """The bottom clause of one example. The variable of the head's slot n has the number n.

    Attributes:
        head: The head, with variables.
        fitting: The examples whose goal it matches.
        outputs: The variables that the body must bind.
        required: If not None, the set of literals of which the body must have one.
        numbers: The value in this example of each variable that may get a threshold.
    """

    def __init__(self, tables: FactTables, seed: int, scorer: RuleScorer) -> None:
        self._tables, self.literals, head = tables, list[Literal](), tables.head
        self.numbers: dict[int, float] = {}
        self.terms: dict[str, dict[Term, int]] = {}  # By type, the variable that stands for each term.
        self.fitting, self.outputs = head.fitting, 0
        self.required: int | None = None
        self.cost = scorer.cost(constants=sum(slot.sign == "#" for slot in head.slots))
        values = head.values[seed]
        assert values is not None
        args = list(values)
        for n, slot in sorted(enumerate(head.slots), key=lambda item: item[1].sign != "+"):
            if slot.sign == "#":
                self.fitting &= head.allowing(n, values[n])
                continue
            first = self.terms.setdefault(slot.type, {}).setdefault(values[n], n)
            args[n] = head.variables[first]
            if first != n:
                self.fitting &= head.agreeing(first, n)
            elif slot.sign == "-":
                self.outputs |= 1 << n
        self.head = head.mode.fill(args)

    def is_complete(self, literals: int, bound: int) -> bool:
        """Whether a body with these sets of literals and variables makes a clause."""
        return not self.outputs & ~bound and (self.required is None or self.required & literals > 0)

    def add(self, literal: Literal) -> Literal:
        literal.bit = 1 << len(self.literals)
        self.literals.append(literal)
        return literal

    def comparison(self, variable: int, operator: str, bound: float, cost: float) -> Literal:
        """Add a threshold on one of `numbers`."""
        of_head = self._tables.head.variables
        name = of_head[variable] if variable < len(of_head) else Var("V0")
        relation = self._tables.relation(Struct(operator, (name, bound)))
        return self.add(Literal(relation, (variable,), 1 << variable, 0, cost))


def numbers_are_arguments(head: Mode, body: Sequence[Mode]) -> bool:
    """Whether a number can be passed on to another literal, and not only be compared with a threshold."""
    return Slot("-", NUMBER) in head.slots or any(Slot("+", NUMBER) in mode.slots for mode in body)


class _BodyMode:
    def __init__(self, mode: Mode, head: Head) -> None:
        self.mode, self.slots = mode, mode.slots
        inputs = [n for n, slot in enumerate(self.slots) if slot.sign == "+"]
        others = [n for n in range(len(self.slots)) if n not in inputs]
        self._in_order = picker([(inputs + others).index(n) for n in range(len(self.slots))])
        names = [Var(f"S{n}") for n in range(len(self.slots))]
        self.query = head.query(mode.fill(names), tuple(names[n] for n in inputs))
        self.length = int({slot.type for slot in self.slots if slot.sign == "-"} != {NUMBER})
        signs = sorted(slot.sign for slot in self.slots)
        self.is_equality = signature(mode.template) == ("=", 2) and signs == ["#", "+"]
        self.input_types = tuple(self.slots[n].type for n in inputs)
        self.relations: dict[tuple[Any, ...], Relation] = {}
        self._data, self._is_private = head.data, head.is_private(mode.fill(names))
        self._answers: dict[Row, list[Row]] = {}

    def given(self, inputs: Row) -> list[Term]:
        """The arguments that have a value before the call."""
        values = iter(inputs)
        call = self.mode.fill(next(values) if slot.sign == "+" else Var("_") for slot in self.slots)
        return list(filter(is_ground, arguments(call)))

    def answers(self, calls: list[Row], seed: int) -> Iterator[Row]:
        """The values of the slots in each answer to each call."""
        known = {} if self._is_private or len(self._answers) > _MAX_CALLS else self._answers
        if new := [row for row in calls if row not in known]:
            situation = self._data.situation(seed, self.query.calls) if self._is_private else NO_FACTS
            results = self.query.answer_all(
                [(row, situation) for row in new], self.mode.recall or ALL_ANSWERS
            )
            for row, answers in zip(new, results, strict=True):
                known[row] = [
                    self._in_order(row + answer) for answer in answers if all(map(is_ground, answer))
                ]
        return chain.from_iterable(map(known.__getitem__, calls))


def _new_calls(types: tuple[str, ...], ready: dict[str, dict[Term, int]], layer: int) -> list[Row]:
    """The inputs of these types that have become possible in this layer."""
    pools = [ready.get(kind, {}) for kind in types]
    return [
        row
        for row in islice(product(*pools), _MAX_CALLS)
        if max([pool[term] for pool, term in zip(pools, row, strict=True)], default=0) == layer
    ]


class Saturator:
    """Builds bottom clauses for one head mode. If any predicates are `required`, a clause must call one."""

    def __init__(
        self, head: Head, modes: Sequence[Mode], scorer: RuleScorer, required: Collection[Signature]
    ) -> None:
        self._required = required
        self.head, self.scorer, self.settings = head, scorer, scorer.settings
        self._tables = FactTables(head)
        self._modes = [_BodyMode(mode, head) for mode in modes]
        self._share_numbers = numbers_are_arguments(head.mode, modes)
        # `+type = #type` lets a variable be fixed. That is done in place: on(X,a) rather than on(X,Y), Y = a.
        self._fixable = {mode.input_types[0] for mode in self._modes if mode.is_equality}
        self._head_inputs = set(head.inputs.values())
        self._input_types = {mode.input_types for mode in self._modes}

    def saturate(self, seed: int) -> Bottom:
        bottom = self._saturate(seed)
        if self._required:
            bottom.required = sum(
                literal.bit
                for literal in bottom.literals
                if signature(literal.relation.literal) in self._required
            )
        return bottom

    def _saturate(self, seed: int) -> Bottom:
        bottom = Bottom(self._tables, seed, self.scorer)
        self._count, self._known = len(self.head.slots), dict[tuple[Relation, tuple[int, ...]], Literal]()
        # By type: the terms that can be inputs, with the layer that made them so.
        ready = {
            kind: {term: 0 for term, number in terms.items() if number in self._head_inputs}
            for kind, terms in bottom.terms.items()
        }
        goal = self.head.data.examples[seed].goal
        for layer in range(self.settings.depth):
            calls = {types: _new_calls(types, ready, layer) for types in self._input_types}
            for mode in self._modes:
                inputs = calls[mode.input_types]
                if signature(mode.mode.template) == signature(goal):
                    # A recursive call on nothing but the head's own arguments would go round in circles.
                    inputs = [
                        row for row in inputs if not Counter(mode.given(row)) <= Counter(arguments(goal))
                    ]
                for values in mode.answers(inputs, seed):
                    if len(bottom.literals) >= MAX_LITERALS:
                        return bottom
                    self._add(bottom, mode, values)
                    for slot, value in zip(mode.slots, values, strict=True):
                        if slot.sign == "-":
                            ready.setdefault(slot.type, {}).setdefault(value, layer + 1)
        return bottom

    def _add(self, bottom: Bottom, mode: _BodyMode, values: Row) -> None:
        # For each slot: a variable, None for the constant, or either.
        options: list[tuple[int | None, ...]] = []
        for slot, value in zip(mode.slots, values, strict=True):
            if slot.sign == "#":
                options.append((None,))
                continue
            terms = bottom.terms.setdefault(slot.type, {})
            number = terms.get(value)
            is_number = slot.type == NUMBER and isinstance(value, (int, float))
            # Two measurements that happen to be equal are not thereby the same thing.
            if number is None or (is_number and slot.sign == "-" and not self._share_numbers):
                number = terms[value] = self._count
                self._count += 1
            if is_number and number not in self._head_inputs and self.settings.max_thresholds:
                bottom.numbers[number] = value
            if mode.is_equality and number not in self._head_inputs:
                return
            fixable = slot.type in self._fixable and number not in self._head_inputs
            options.append((number, None) if fixable else (number,))
        for choice in islice(product(*options), 16):
            if any(number is not None for number in choice) or mode.query.calls[0] in self.head.data.private:
                self._add_literal(bottom, mode, values, choice)

    def _add_literal(
        self, bottom: Bottom, mode: _BodyMode, values: Row, choice: tuple[int | None, ...]
    ) -> None:
        local: list[int] = []
        shape: list[Any] = []
        inputs, first_local = 0, len(self.head.slots)
        for slot, value, number in zip(mode.slots, values, choice, strict=True):
            if number is None:
                shape.append((value,))
                continue
            if number not in self._head_inputs:
                if number not in local:
                    local.append(number)
                if slot.sign == "+":
                    inputs |= 1 << number
            shape.append(number if number < first_local else ~local.index(number))
        relation = mode.relations.get(tuple(shape))
        if relation is None:
            args = [s[0] if isinstance(s, tuple) else Var(f"H{s}" if s >= 0 else f"V{~s}") for s in shape]
            relation = mode.relations[tuple(shape)] = self._tables.relation(mode.mode.fill(args))
        key = (relation, tuple(local))
        earlier = self._known.get(key)
        if earlier and inputs & earlier.inputs == inputs:
            earlier.inputs = inputs
        elif not earlier or inputs & earlier.inputs != earlier.inputs:
            length = mode.length if any(number in bottom.numbers for number in local) else 1
            cost = self.scorer.cost(length, 1, choice.count(None))
            self._known[key] = bottom.add(Literal(relation, key[1], inputs, length, cost))
