"""Learns from a sample and then from its mistakes, where a table of all the examples would not fit.

Each distinct number of an object, such as a block's weight, is a row with one bit for every example. With
real numbers the rows grow with the examples, and so the table with their square.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.examples import Dataset, Example
from gym_restructure.ilp.modes import NUMBER, Mode, Slot
from gym_restructure.ilp.scoring import RuleScorer, ScoredClause
from gym_restructure.prolog.program import Program
from gym_restructure.prolog.terms import Clause, Struct, Var, arguments, signature
from gym_restructure.prolog.theory import Theory

_SAMPLE, _MISTAKES, _ROUNDS = 1000, 300, 8  # The first two are for each class.


def distinct_numbers(modes: Iterable[Mode], data: Dataset, program: Program) -> int:
    """The most values that facts give to any one `-number` slot."""
    most = 0
    for mode in modes:
        key = signature(mode.template)
        for position, slot in enumerate(arguments(mode.template)):
            if slot == Slot("-", NUMBER):
                rows = [*data.facts.get(key, ()), *program.facts.get(key, ())]
                most = max(most, len({row[position] for row in rows}))
    return most


def learn_in_windows(
    learn: Callable[[Dataset], list[Clause]], background: Sequence[Clause], scorer: RuleScorer
) -> list[ScoredClause]:
    """Clauses that are acceptable on all the examples, each with those that it covers."""
    data = scorer.data
    sides = [(data.positives, data.positive_weights), (data.negatives, data.negative_weights)]
    windows: list[list[Example]] = []
    for members, weights in sides:
        scale = members.bit_count() // _SAMPLE + 1
        sample = _spread(members, members.bit_count() // scale)
        windows.append([data.examples[n]._replace(weight=float(weights[n] * scale)) for n in sample])
    fewest_errors, best = np.inf, []
    for _ in range(_ROUNDS):
        clauses = learn(Dataset(*windows))
        covers = _covers(clauses, background, data)
        found = [
            ScoredClause(clause, cover)
            for clause, cover in zip(clauses, covers, strict=True)
            if scorer.acceptable(*scorer.weigh_cover(cover))
        ]
        errors = data.weigh_positives(data.positives & ~bitsets.union(rule.cover for rule in found))
        if errors < fewest_errors:
            fewest_errors, best = errors, found
        # Where noise is expected, the mistakes are mostly that, and to dwell on them would mislead.
        if not errors or scorer.settings.noise is None:
            break
        covered = bitsets.union(covers)
        mistakes = (data.positives & ~covered, data.negatives & covered)
        for window, wrong, (_, weights) in zip(windows, mistakes, sides, strict=True):
            window += [data.examples[n]._replace(weight=float(weights[n])) for n in _spread(wrong, _MISTAKES)]
    return best


def _spread(examples: int, count: int) -> list[int]:
    numbers = bitsets.to_indices(examples)
    chosen = np.random.default_rng(0).permutation(len(numbers))[:count]
    return [numbers[position] for position in sorted(chosen)]


def _covers(clauses: list[Clause], background: Sequence[Clause], data: Dataset) -> list[int]:
    numbered = [Clause(Struct("covered by", (n, head)), body) for n, (head, body) in enumerate(clauses)]
    theory, covers = Theory(numbered, background), [list[int]() for _ in clauses]
    for number, example in enumerate(data.examples):
        for solution in theory.solutions(Struct("covered by", (Var("_"), example.goal)), example.all_facts()):
            covers[solution.args[0]].append(number)
    return [bitsets.from_indices(cover) for cover in covers]
