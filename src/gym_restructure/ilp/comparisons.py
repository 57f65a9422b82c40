"""Thresholds on numbers of which an example may have many, such as the weight of each block."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, repeat
from operator import and_, itemgetter

import numpy as np

from gym_restructure.ilp.bottom import Bottom, Literal
from gym_restructure.ilp.components import TooManyRows
from gym_restructure.ilp.lattice import ClauseNode
from gym_restructure.ilp.relations import CoverTable
from gym_restructure.ilp.scoring import RuleScorer
from gym_restructure.ilp.thresholds import are_whole, as_number, round_between


def best_comparisons(node: ClauseNode, bottom: Bottom, scorer: RuleScorer) -> tuple[list[Literal], int]:
    """For each number that `node` reads, the `<` and the `>=` with the most gain that the seed passes.

    Also returns how many values were looked at.
    """
    literals, looked_at = list[Literal](), 0
    made = sum(not literal.length and literal.inputs == literal.mask for literal in node.body)
    if made >= scorer.settings.max_thresholds:
        return literals, looked_at
    for variable, table in _numbers_read(node, bottom):
        looked_at += len(table)
        values = [value if type(value) is float else as_number(value) for (value,) in table]
        counted = map(and_, table.values(), repeat(node.positives | node.negatives))
        rising = sorted(filter(itemgetter(1), zip(values, counted, strict=True)), key=itemgetter(0))
        whole = are_whole(np.array(values))
        for operator, ordered in (("<", rising), (">=", rising[::-1])):
            if gap := _best_gap(ordered, bottom.numbers[variable], node, scorer):
                bound = round_between(min(gap), max(gap), whole)
                literals.append(bottom.comparison(variable, operator, bound, scorer.cost(0, 1)))
    return literals, looked_at


def _numbers_read(node: ClauseNode, bottom: Bottom) -> Iterator[tuple[int, CoverTable]]:
    for part in node.parts:
        for column, variable in enumerate(part.columns):
            if variable in bottom.numbers:
                with suppress(TooManyRows):
                    yield variable, part.component.project((column,))


def _best_gap(
    ordered: list[tuple[float, int]], own: float, node: ClauseNode, scorer: RuleScorer
) -> tuple[float, float] | None:
    """The two values between which to cut, so as to keep the earlier ones, among them the seed's `own`."""
    prior = scorer.purity(*scorer.weigh(node.positives, node.negatives))
    best, gap, cover, passed_own = 0.0, None, 0, False
    positives = node.positives
    for (value, examples), (following, _) in pairwise(ordered):
        cover |= examples
        if value == following:  # 1 and 1.0.
            continue
        # Past the seed's value, only more positives can raise the gain.
        if value == own or (passed_own and examples & positives):
            passed_own = True
            p, n = scorer.weigh(cover & positives, cover & node.negatives)
            if (gain := p * (scorer.purity(p, n) - prior)) > best:
                best, gap = gain, (value, following)
    return gap
