"""The paper's change to Progol: a positive that does not generalise keeps its whole description (Fig. 8)."""

from functools import cached_property

import numpy as np

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.examples import Dataset
from gym_restructure.ilp.head import Head
from gym_restructure.ilp.modes import Mode, Slot
from gym_restructure.ilp.tables import FactTables
from gym_restructure.prolog.program import Program
from gym_restructure.prolog.terms import Clause, Struct, Term, arguments, substitute, tidy


class Describer:
    """Makes clauses in which only the situation, the first argument of the goal, is a variable."""

    def __init__(self, data: Dataset, program: Program) -> None:
        self.data, self.program = data, program
        self._heads: dict[Term, FactTables] = {}

    @cached_property
    def _background_about(self) -> dict[Term, list[Term]]:
        about: dict[Term, list[Term]] = {
            example.goal.args[0]: [] for example in self.data.examples if arguments(example.goal)
        }
        for (name, _), rows in self.program.facts.items():
            for row in rows:
                for argument in row:
                    if argument in about:
                        about[argument].append(Struct(name, row))
        return about

    def describe(self, number: int) -> tuple[Clause, int] | None:
        """The clause for one example and the examples that it covers, or None if nothing is known of it."""
        example = self.data.examples[number]
        goal, facts = example.goal, example._replace(readings=None).all_facts()
        if not arguments(goal):
            return None
        situation = goal.args[0]
        facts += self._background_about[situation]
        if not facts and example.readings is None:
            return None
        mode = Mode(Struct(goal.functor, (Slot("+", ""), *goal.args[1:])), head=True)
        if mode not in self._heads:
            self._heads[mode] = FactTables(Head(mode, self.data, self.program))
        head = self._heads[mode].head
        variable = head.variables[0]
        body = list(dict.fromkeys(substitute(fact, {situation: variable}) for fact in facts))
        cover = head.fitting
        for literal in body:
            cover &= self._heads[mode].relation(literal).matches((), {(): cover}).any.get((), 0)
        if example.readings is not None:
            values = self.data.readings[number]
            same = np.flatnonzero(bitsets.to_mask(cover, self.data.size))
            for column, value in enumerate(values.tolist()):
                same = same[self.data.readings[same, column] == value]
                body.append(Struct(self.data.names[column], (variable, value)))
            cover = bitsets.from_indices(same.tolist())
        return tidy(Clause(mode.fill([variable]), tuple(body))), cover
