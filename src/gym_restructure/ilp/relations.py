"""What one literal says of every example at once.

The inputs of a clause's head have one value in each example, so they are folded into the set of examples. A
literal is then a table from the values of its other variables to the examples in which those values make it
true.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import filterfalse, repeat
from operator import itemgetter, or_

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.head import Head
from gym_restructure.prolog.program import NO_FACTS, Row, picker
from gym_restructure.prolog.query import ALL_ANSWERS, Query
from gym_restructure.prolog.terms import (
    Struct,
    Term,
    Var,
    arguments,
    is_ground,
    variables,
)

CoverTable = dict[Row, int]
"""For each tuple of values, a set of examples."""


class Matches:
    """The answers to a literal, for each tuple of values of the variables that are bound before it.

    Attributes:
        answers: The values of its other variables, with the examples in which they are an answer.
        any: The examples in which there is an answer.
    """

    def __init__(self) -> None:
        self.answers: dict[Row, list[tuple[Row, int]]] = {}
        self.any: CoverTable = {}

    def add(self, key: Row, values: Row, examples: int) -> None:
        if key in self.any:
            self.any[key] |= examples
            self.answers[key].append((values, examples))
        else:
            self.any[key] = examples
            self.answers[key] = [(values, examples)]


class Relation:
    """A literal, whose `variables` are all of its own but the inputs of the head."""

    def __init__(self, head: Head, literal: Term) -> None:
        self.head, self.literal = head, literal
        self.variables = [variable for variable in variables(literal) if variable not in head.inputs]
        self._outputs = [(n, head.outputs[v]) for n, v in enumerate(self.variables) if v in head.outputs]
        self._matches: dict[tuple[int, ...], Matches] = {}

    def matches(self, bound: tuple[int, ...], demand: CoverTable) -> Matches:
        """The answers when the variables at `bound` have values. They are complete for those in `demand`."""
        raise NotImplementedError

    @property
    def possible(self) -> int:
        """Examples outside this set have no answer, whatever is bound."""
        return self.head.fitting

    def _agreeing_with_goal(self, row: Row, examples: int) -> int:
        for position, slot in self._outputs:
            examples &= self.head.allowing(slot, row[position])
        return examples


class StoredRelation(Relation):
    """A literal of a predicate whose instances are all listed. `facts` gives those with its constants."""

    def __init__(self, head: Head, literal: Term, facts: Callable[[], list[tuple[Row, int]]]) -> None:
        super().__init__(head, literal)
        self._facts = facts

    @cached_property
    def _rows(self) -> list[tuple[Row, int]]:
        rest = [arg for arg in arguments(self.literal) if arg not in self.head.inputs]
        rows = self._facts()
        for position, arg in enumerate(rest):
            if isinstance(arg, Var) and (first := rest.index(arg)) != position:
                rows = [item for item in rows if item[0][position] == item[0][first]]
        pick = picker([rest.index(variable) for variable in self.variables])
        rows = [(pick(row), examples) for row, examples in rows]
        if self._outputs:
            rows = [
                (row, left) for row, examples in rows if (left := self._agreeing_with_goal(row, examples))
            ]
        return rows

    @cached_property
    def possible(self) -> int:
        return bitsets.union(examples for _, examples in self._rows)

    def matches(self, bound: tuple[int, ...], demand: CoverTable) -> Matches:
        if bound not in self._matches:
            matches = self._matches[bound] = Matches()
            key, others = picker(bound), picker([n for n in range(len(self.variables)) if n not in bound])
            for row, examples in self._rows:
                matches.add(key(row), others(row), examples)
        return self._matches[bound]


class DerivedRelation(Relation):
    """A literal that takes a proof. Each call is proved once, when it is first needed."""

    def __init__(self, head: Head, literal: Term) -> None:
        super().__init__(head, literal)
        self._known: dict[tuple[int, ...], CoverTable] = {}
        # Constants are passed as inputs, so that literals which differ only in them share one compiled query.
        args = arguments(literal)
        self._constants = {Var(f"K{n}"): arg for n, arg in enumerate(args) if is_ground(arg)}
        general = tuple(Var(f"K{n}") if is_ground(arg) else arg for n, arg in enumerate(args))
        self._goal = Struct(literal.functor, general) if args else literal
        self._head_inputs = [variable for variable in variables(literal) if variable in head.inputs]
        self._is_private = head.is_private(self._goal)

    def matches(self, bound: tuple[int, ...], demand: CoverTable) -> Matches:
        if bound not in self._matches:
            self._matches[bound], self._known[bound] = Matches(), {}
        known = self._known[bound]
        if self._is_private or self._head_inputs:
            if missing := {
                key: left for key, wanted in demand.items() if (left := wanted & ~known.get(key, 0))
            }:
                self._record(bound, self._prove_in_each(bound, missing))
                known.update(
                    zip(
                        missing,
                        map(or_, missing.values(), map(known.get, missing, repeat(0)), strict=True),
                        strict=True,
                    )
                )
        elif keys := list(filterfalse(known.__contains__, demand)):
            self._record(bound, self._prove_for_all(bound, keys))
            known.update(dict.fromkeys(keys, self.head.fitting))
        return self._matches[bound]

    def _query(self, bound: tuple[int, ...]) -> tuple[Query, int]:
        """The query, and how many answers it should give."""
        inputs = (*[self.variables[n] for n in bound], *self._constants, *self._head_inputs)
        return self.head.query(self._goal, inputs), ALL_ANSWERS if len(bound) < len(self.variables) else 1

    def _prove_for_all(self, bound: tuple[int, ...], keys: list[Row]) -> dict[tuple[Row, Row], int]:
        (query, wanted), constants = self._query(bound), tuple(self._constants.values())
        results = query.answer_all(zip([key + constants for key in keys], repeat(NO_FACTS)), wanted)
        fitting = self.head.fitting
        return {(key, values): fitting for key, found in zip(keys, results, strict=True) for values in found}

    def _prove_in_each(self, bound: tuple[int, ...], missing: CoverTable) -> dict[tuple[Row, Row], int]:
        """Examples that agree on all that the proof can see share it."""
        head, is_private = self.head, self._is_private
        (query, wanted), constants = self._query(bound), tuple(self._constants.values())
        of_example = picker([head.inputs[variable] for variable in self._head_inputs])
        tasks: dict[tuple[int, Row, Row], list[int]] = {}
        for key, examples in missing.items():
            for n in bitsets.to_indices(examples):
                tasks.setdefault((n if is_private else -1, key, of_example(head.values[n])), []).append(n)
        order = sorted(tasks, key=itemgetter(0))
        calls = (
            (key + constants + given, head.data.situation(n, query.calls) if is_private else NO_FACTS)
            for n, key, given in order
        )
        owners: dict[tuple[Row, Row], list[int]] = {}
        for task, answers in zip(order, query.answer_all(calls, wanted), strict=True):
            for values in answers:
                owners.setdefault((task[1], values), []).extend(tasks[task])
        return {answer: bitsets.from_indices(numbers) for answer, numbers in owners.items()}

    def _record(self, bound: tuple[int, ...], found: dict[tuple[Row, Row], int]) -> None:
        order_in_row = [*bound, *(n for n in range(len(self.variables)) if n not in bound)]
        as_row = picker([order_in_row.index(n) for n in range(len(order_in_row))])
        for (key, values), examples in found.items():
            if self._outputs:
                examples = self._agreeing_with_goal(as_row(key + values), examples)
            if examples and (not values or all(map(is_ground, values))):
                self._matches[bound].add(key, values, examples)
