"""Scores rules on examples that they were not learned from."""

from collections.abc import Iterable, Sequence

from gym_restructure.ilp.examples import Example
from gym_restructure.prolog.terms import Clause
from gym_restructure.prolog.theory import Theory


def accuracy(
    clauses: Iterable[Clause],
    background: Iterable[Clause],
    positives: Sequence[Example],
    negatives: Sequence[Example],
) -> float:
    """The share of the examples, by weight, that the clauses get right."""
    if not positives and not negatives:
        raise ValueError("There are no examples to test on.")
    theory = Theory(clauses, background)
    right = sum(
        example.weight
        for examples, should_hold in ((positives, True), (negatives, False))
        for example in examples
        if theory.holds(example.goal, example.all_facts()) == should_hold
    )
    return right / sum(example.weight for example in [*positives, *negatives])
