"""Reads facts about atoms and numbers without the tokeniser. Nearly all of a large file is such facts."""

import re
import sys
from collections.abc import Callable

from gym_restructure.prolog.terms import Struct, Term, make_list

_FLAT_FACT = re.compile(r"\s*([a-z]\w*)\((?:([-\w., ']+)|([-\w., '\[\]]{1,400}))\)\.(?=\s)", re.ASCII)
_FLAT_ARGUMENT = re.compile(
    r" *(?:([a-z]\w*|'[-\w. ]+')|(-?\d{1,18})|(-?\d{1,18}\.\d{1,40})|\[([^\[\]]+)\]) *", re.ASCII
)
_COMMA_OUTSIDE_LIST = re.compile(r",(?![^\[\]]*\])")


class _FlatArguments(dict[str, Term]):
    """Converts each distinct argument once. All but atoms, numbers and flat lists are a KeyError."""

    def __missing__(self, text: str) -> Term:
        match = _FLAT_ARGUMENT.fullmatch(text)
        if not match:
            raise KeyError(text)
        atom, integer, decimal, items = match.groups()
        if items:
            return make_list([self[item] for item in items.split(",")])
        value = self[text] = atom.strip("'") if atom else int(integer) if integer else float(decimal)
        return value


def flat_fact_reader(text: str) -> Callable[[int], tuple[Struct, int, int] | None]:
    """Build `read(position)`, which gives the next clause with its start and end, if it is a flat fact."""
    convert, match_fact, intern = _FlatArguments().__getitem__, _FLAT_FACT.match, sys.intern
    new = tuple.__new__  # Struct's own constructor is written in Python.

    def read(position: int) -> tuple[Struct, int, int] | None:
        if not (match := match_fact(text, position)):
            return None
        name, plain, with_lists = match.groups()
        args = plain.split(",") if plain else _COMMA_OUTSIDE_LIST.split(with_lists)
        try:
            return new(Struct, (intern(name), tuple(map(convert, args)))), match.start(1), match.end()
        except KeyError:
            return None

    return read
