"""Examples, and the data set in which each distinct one is a bit."""

import math
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.ilp import bitsets
from gym_restructure.prolog.floats import marked, need_marks
from gym_restructure.prolog.program import FactIndex, Row, index_facts
from gym_restructure.prolog.terms import Signature, Struct, Term, arguments, is_ground, show, signature


class Readings(NamedTuple):
    """The facts `name(S, value)` for a vector of numbers, S being the first argument of the goal.

    Attributes:
        names: The predicates. Every example must have the same ones.
        values: One finite number for each name.
    """

    names: tuple[str, ...]
    values: Any


class Example(NamedTuple):
    """A goal that should or should not follow from a situation.

    Attributes:
        goal: Such as `fail(s)`. In a negative it may hold variables: then no instance should follow.
        facts: Ground facts that hold in this example only.
        weight: How many examples this one counts for.
        readings: More such facts, in a form that is fast for many numbers.
    """

    goal: Term
    facts: Collection[Term] = ()
    weight: float = 1.0
    readings: Readings | None = None

    def all_facts(self) -> list[Term]:
        """The facts, in an order that is the same in every process, and then the readings as facts."""
        facts = list(_ordered(self.facts))
        if self.readings is not None:
            names, values = self.readings
            pairs = zip(names, np.asarray(values, float).tolist(), strict=True)
            facts += [Struct(name, (self.goal.args[0], value)) for name, value in pairs]
        return facts


def _ordered(facts: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(facts, key=repr) if isinstance(facts, (set, frozenset)) else facts)


class Dataset:
    """The distinct examples, each with its weights as a positive and as a negative.

    Attributes:
        seeds: The positives, in the order given.
        facts: For each predicate, the examples that have each of its facts.
        readings: One row for each example, and one column for each of `names`.
    """

    def __init__(self, positives: Iterable[Example], negatives: Iterable[Example]) -> None:
        self.examples: list[Example] = []
        weights: list[list[float]] = []
        numbers: dict[Any, int] = {}
        for side, examples in enumerate((positives, negatives)):
            for example in examples:
                goal, facts, weight, readings = example
                if not 0 < weight < math.inf:
                    raise ValueError(f"The weight of an example must be positive and finite, not {weight!r}.")
                if not isinstance(facts, (tuple, frozenset)):
                    facts = _ordered(facts)
                    example = Example(goal, facts, weight, readings)
                if need_marks(facts) or need_marks((goal,)):
                    goal, facts = marked(goal), tuple(map(marked, _ordered(facts)))
                    example = Example(goal, facts, weight, readings)
                # A 64-bit hash stands for the readings, since a copy of them would double the memory.
                digest = readings and hash(np.asarray(readings.values, float).tobytes())
                number = numbers.setdefault((goal, facts, digest), len(numbers))
                if number == len(weights):
                    if side == 0 and not is_ground(goal):
                        raise ValueError(
                            f"The positive example {show(goal)} has variables; it must be ground."
                        )
                    self.examples.append(example)
                    weights.append([0.0, 0.0])
                weights[number][side] += weight
        self.size = len(self.examples)
        self.all = (1 << self.size) - 1
        # Heavier examples get lower bits, which makes sets faster to weigh.
        table = np.array(weights).reshape(-1, 2)
        order = np.argsort(-table.max(axis=1), kind="stable")
        self.examples = [self.examples[number] for number in order.tolist()]
        self.positive_weights, self.negative_weights = table[order].T.copy()
        self.seeds: list[int] = np.argsort(order)[table[:, 0] > 0].tolist()
        self.positives = bitsets.from_mask(self.positive_weights > 0)
        self.negatives = bitsets.from_mask(self.negative_weights > 0)
        self.weigh_positives = bitsets.weigher(self.positive_weights)
        self.weigh_negatives = bitsets.weigher(self.negative_weights)
        self.facts = self._index_facts()
        self.names, self.readings = self._stack_readings()
        self.columns = {name: column for column, name in enumerate(self.names)}
        self._situations: dict[tuple[int, bool], FactIndex] = {}

    def _index_facts(self) -> dict[Signature, dict[Row, list[int]]]:
        owners: dict[Term, list[int]] = {}
        for number, example in enumerate(self.examples):
            for fact in example.facts:
                try:
                    owners[fact].append(number)
                except KeyError:
                    owners[fact] = [number]
        index: dict[Signature, dict[Row, list[int]]] = {}
        for fact, numbers in owners.items():
            if not is_ground(fact):
                raise ValueError(f"The fact {show(fact)} has variables; an example's facts must be ground.")
            index.setdefault(signature(fact), {})[arguments(fact)] = numbers
        return index

    def _stack_readings(self) -> tuple[tuple[str, ...], NDArray[np.float64]]:
        first = self.examples[0].readings if self.examples else None
        names = first.names if first else ()
        table = np.empty((self.size, len(names)))
        for number, (goal, _, _, readings) in enumerate(self.examples):
            if readings is None and first is None:
                continue
            if readings is None or (readings.names is not names and tuple(readings.names) != tuple(names)):
                raise ValueError("All examples must have readings with the same names, or none may have any.")
            if len(readings.values) != len(names) or not arguments(goal):
                raise ValueError(
                    f"Readings need one value for each of {len(names)} names, and a goal with arguments."
                )
            table[number] = readings.values
        finite = np.isfinite(table).all(axis=0)
        if not finite.all():
            raise ValueError(f"The reading {names[finite.argmin()]!r} is NaN or infinite in some example.")
        return tuple(names), table

    @cached_property
    def private(self) -> frozenset[Signature]:
        """The predicates whose facts differ from one example to the next."""
        return frozenset([*self.facts, *((name, 2) for name in self.names)])

    def situation(self, number: int, calls: Iterable[Signature]) -> FactIndex:
        """The facts of one example, for a proof that may consult `calls`."""
        with_readings = any(name in self.columns for name, _ in calls)
        if (number, with_readings) not in self._situations:
            if len(self._situations) > 5000:
                self._situations.clear()
            example = self.examples[number]
            facts = example.all_facts() if with_readings else _ordered(example.facts)
            self._situations[number, with_readings] = index_facts(facts)
        return self._situations[number, with_readings]
