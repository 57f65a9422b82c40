"""Recursive rules.

The search judges one clause at a time, so there a recursive call is answered by the positives and by the
rules that need no recursion. That may flatter a clause, which could lack a base case or never end. The rules
to keep are therefore chosen here, by bounded proofs of the examples from the whole program.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.examples import Dataset, Example
from gym_restructure.ilp.scoring import RuleScorer, ScoredClause
from gym_restructure.prolog.limits import ProofError
from gym_restructure.prolog.terms import Clause, Signature, Struct, leaves, signature
from gym_restructure.prolog.theory import Theory

MAX_INFERENCES = 100_000
"""Rules that need more than this for one example are taken never to end."""
_MAX_BASE_FACTS = 10
_COVERED = "covered by one clause"


def proved(theory: Theory, data: Dataset, among: int, wrapper: str | None = None) -> int:
    """The examples in a set whose goal follows, or whose goal inside `wrapper(...)` does."""

    def holds(example: Example) -> bool:
        return theory.holds(
            Struct(wrapper, (example.goal,)) if wrapper else example.goal, example.all_facts()
        )

    return bitsets.from_indices([n for n in bitsets.to_indices(among) if holds(data.examples[n])])


class _Tested(NamedTuple):
    """Clauses, with the examples that they cover together."""

    clauses: list[Clause]
    cover: int
    score: float


def _size(clauses: Sequence[Clause]) -> int:
    return sum(1 + len(clause.body) for clause in clauses)


class RecursiveChoice:
    """Chooses among clauses of which some call `recursive`: what is being learned, or its callers."""

    def __init__(
        self, recursive: Collection[Signature], background: Sequence[Clause], scorer: RuleScorer
    ) -> None:
        self.recursive, self.background, self.scorer, self.data = recursive, background, scorer, scorer.data

    def choose(
        self, plain: list[ScoredClause], proposed: list[ScoredClause], given: int
    ) -> list[ScoredClause] | None:
        """A program that does better than the `plain` rules, or as well with fewer literals.

        Args:
            plain: The best rules without recursion.
            proposed: The recursive rules that the search found.
            given: The examples that follow from the background alone.
        """
        if not proposed:
            return None
        best = _Tested([], given, self._score(given))
        unexplained = self.data.positives & ~given & ~bitsets.union(rule.cover for rule in proposed)
        for rule in [*proposed, *plain, *self._base_facts(unexplained)]:
            # A recursive rule may add nothing until its base case has come. A short one may replace others.
            is_short = any(len(rule.clause.body) < len(clause.body) for clause in best.clauses)
            if self._recurs(rule.clause) or is_short or rule.cover & self.data.positives & ~best.cover:
                tested = self._test([*best.clauses, rule.clause])
                best = tested if tested and tested.score >= best.score else best
        # Single facts go first, then the longest rules.
        for clause in sorted(best.clauses, key=lambda clause: -(len(clause.body) or math.inf)):
            tested = self._test([other for other in best.clauses if other != clause])
            best = tested if tested and tested.score >= best.score else best
        rules = [
            ScoredClause(clause, self._cover(clause, best.clauses, best.cover)) for clause in best.clauses
        ]
        without = self._score(given | bitsets.union(rule.cover for rule in plain))
        is_better = (best.score, -_size(best.clauses)) > (without, -_size([rule.clause for rule in plain]))
        is_allowed = len(rules) <= (self.scorer.settings.max_rules or len(rules)) and all(
            self.scorer.tolerates(*self.scorer.weigh_cover(rule.cover)) for rule in rules
        )
        return rules if is_better and is_allowed and any(map(self._recurs, best.clauses)) else None

    def _recurs(self, clause: Clause) -> bool:
        return any(signature(literal) in self.recursive for literal in clause.body)

    def _base_facts(self, positives: int) -> list[ScoredClause]:
        """The smallest of these goals. One such as `even(0)` may be a base case as it stands."""
        if self.data.private or self.scorer.settings.ungeneralised == "drop":
            return []
        facts = [
            ScoredClause(Clause(self.data.examples[n].goal), 1 << n) for n in bitsets.to_indices(positives)
        ]
        return sorted(facts, key=lambda fact: len(list(leaves(fact.clause.head))))[:_MAX_BASE_FACTS]

    def _score(self, cover: int) -> float:
        return float(self.scorer.score(*self.scorer.weigh_cover(cover)))

    def _test(self, clauses: list[Clause]) -> _Tested | None:
        """None if a proof does not end, or if some clause now covers more negatives than `noise` allows."""
        clauses = sorted(clauses, key=self._recurs)  # Prolog should try the base cases first.
        try:
            cover = proved(Theory(clauses, self.background, MAX_INFERENCES), self.data, self.data.all)
            wrong = cover & self.data.negatives
            for clause in clauses if self.data.weigh_negatives(wrong) > self.scorer.noise else ():
                if self.data.weigh_negatives(self._cover(clause, clauses, wrong)) > self.scorer.noise:
                    return None
        except ProofError:
            return None
        return _Tested(clauses, cover, self._score(cover))

    def _cover(self, clause: Clause, clauses: list[Clause], among: int) -> int:
        """The examples that have a proof which starts with `clause`."""
        first = Clause(Struct(_COVERED, (clause.head,)), clause.body)
        theory = Theory([first], [*self.background, *clauses], MAX_INFERENCES)
        return proved(theory, self.data, among, _COVERED)
