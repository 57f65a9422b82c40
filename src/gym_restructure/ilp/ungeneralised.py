"""What becomes of a positive that no rule covers.

In the paper it keeps its whole description (Matsui et al., Fig. 8). In Progol and Aleph it stays a fact.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.examples import Example
from gym_restructure.ilp.head import Head
from gym_restructure.ilp.hypothesis import Rule
from gym_restructure.ilp.modes import Mode, Slot
from gym_restructure.ilp.scoring import RuleScorer, ScoredClause
from gym_restructure.ilp.tables import FactTables
from gym_restructure.prolog.floats import marked, unmarked
from gym_restructure.prolog.program import Program
from gym_restructure.prolog.terms import Clause, Struct, Term, arguments, signature, substitute, tidy
from gym_restructure.prolog.theory import Theory


class UngeneralisedClauses:
    """Makes clauses in which only the situation, the first argument of the goal, is a variable."""

    def __init__(self, body: Sequence[Mode], program: Program, scorer: RuleScorer) -> None:
        self.data, self.program, self.scorer = scorer.data, program, scorer
        self._allowed = {signature(mode.template) for mode in body}
        self._tables: dict[Mode, FactTables] = {}

    def of_uncovered(self, covered: int) -> Iterator[ScoredClause]:
        """A description of each positive outside `covered`, unless it would cover too many negatives."""
        for number in self.data.seeds:
            if covered >> number & 1 or not (described := self._describe(number)):
                continue
            if self.scorer.tolerates(*self.scorer.weigh_cover(described.cover)):
                covered |= described.cover
                yield described

    @cached_property
    def _background_about(self) -> dict[Term, list[Term]]:
        about: dict[Term, list[Term]] = {
            example.goal.args[0]: [] for example in self.data.examples if arguments(example.goal)
        }
        for key in filter(self._allowed.__contains__, self.program.facts):
            for row in self.program.facts[key]:
                for argument in row:
                    if argument in about:
                        about[argument].append(Struct(key[0], row))
        return about

    def _describe(self, number: int) -> ScoredClause | None:
        data, example = self.data, self.data.examples[number]
        goal = example.goal
        # What the background says of one argument, such as that 2 is a number, need not fix the others.
        if not arguments(goal) or (len(goal.args) > 1 and not example.facts and example.readings is None):
            return None
        situation = goal.args[0]
        facts = [f for f in example._replace(readings=None).all_facts() if signature(f) in self._allowed]
        facts += self._background_about[situation]
        columns = [column for column, name in enumerate(data.names) if (name, 2) in self._allowed]
        if not facts and not columns:
            return None
        mode = Mode(Struct(goal.functor, (Slot("+", ""), *goal.args[1:])), head=True)
        if mode not in self._tables:
            self._tables[mode] = FactTables(Head(mode, data, self.program))
        tables = self._tables[mode]
        variable, cover = tables.head.variables[0], tables.head.fitting
        body = list(dict.fromkeys(substitute(fact, {situation: variable}) for fact in facts))
        for literal in body:
            cover &= tables.relation(literal).matches((), {(): cover}).any.get((), 0)
        if columns:
            same = np.flatnonzero(bitsets.to_mask(cover, data.size))
            exactly = data.readings.view(np.int64)  # To Prolog, -0.0 is not 0.0.
            for column in columns:
                same = same[exactly[same, column] == exactly[number, column]]
                body.append(Struct(data.names[column], (variable, float(data.readings[number, column]))))
            cover = bitsets.from_indices(same.tolist())
        return ScoredClause(tidy(Clause(mode.fill([variable]), tuple(body))), cover)


def as_facts(positives: Iterable[Example], negatives: Iterable[Example]) -> list[Rule]:
    """Each positive as a fact, unless a negative denies it. The examples may have no facts of their own."""
    support: Counter[Term] = Counter()
    for example in positives:
        support[marked(example.goal)] += example.weight  # type: ignore[assignment]
    denied = Theory([], [Clause(example.goal) for example in negatives] if support else [])
    return [
        Rule(Clause(unmarked(goal)), float(weight), 1.0)
        for goal, weight in support.items()
        if not denied.holds(goal)
    ]
