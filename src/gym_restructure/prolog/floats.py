"""Keeps `1` and `1.0` apart, and `0.0` and `-0.0`, as Prolog does and Python does not.

Matching is done with dicts and `==`. So a whole float is marked on its way into a proof or a data set, and
unmarked on its way out.
"""

import math
from collections.abc import Iterable

from gym_restructure.prolog.terms import Struct, Term, map_leaves


class _Whole(float):
    """A float that equals no integer, nor the zero of the other sign."""

    __slots__ = ()
    __hash__ = float.__hash__

    def __eq__(self, other: object) -> bool:
        is_equal = isinstance(other, float) and float.__eq__(self, other)
        return is_equal and math.copysign(1, self) == math.copysign(1, other)  # type: ignore[arg-type]

    def __ne__(self, other: object) -> bool:
        return not self == other


def need_marks(terms: Iterable[Term]) -> bool:
    for term in terms:
        if type(term) is str:
            continue
        if need_marks(term[1]) if type(term) is Struct else isinstance(term, float) and term.is_integer():
            return True
    return False


def marked(term: Term) -> Term:
    if isinstance(term, float):
        return _Whole(term) if term.is_integer() else term
    return map_leaves(term, marked) if type(term) is Struct and need_marks(term[1]) else term


def marked_row(row: tuple[Term, ...]) -> tuple[Term, ...]:
    return tuple(map(marked, row)) if need_marks(row) else row


def unmarked(term: Term) -> Term:
    if type(term) is Struct and need_marks(term[1]):
        return map_leaves(term, unmarked)
    return float(term) if type(term) is _Whole else term
