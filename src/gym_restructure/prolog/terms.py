"""Prolog terms as plain, hashable data, and the one function that writes them as text."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

Term: TypeAlias = Any
"""An atom (`str`), an `int`, a `float`, a `Var` or a `Struct`."""

Signature: TypeAlias = tuple[str, int]
"""A predicate's name and arity."""

CONS, NIL = "[|]", "[]"
DISJUNCTIONS = ((";", 2), ("|", 2))

INFIX: dict[str, tuple[int, str]] = {
    name: (priority, kind)
    for priority, kind, names in [
        (1200, "xfx", ":- -->"),
        (1105, "xfy", "|"),
        (1100, "xfy", ";"),
        (1050, "xfy", "-> *->"),
        (1000, "xfy", ","),
        (700, "xfx", r"= \= == \== < > =< >= =:= =\= is =.. @< @> @=< @>= =@= \=@="),
        (600, "xfy", ":"),
        (500, "yfx", "+ - /\\ \\/ xor"),
        (400, "yfx", "* / // mod rem div << >>"),
        (200, "xfx", "**"),
        (200, "xfy", "^"),
    ]
    for name in names.split()
}
PREFIX: dict[str, tuple[int, str]] = {
    name: (priority, kind)
    for priority, kind, names in [
        (1200, "fx", ":- ?-"),
        (1150, "fx", "dynamic discontiguous multifile table initialization"),
        (900, "fy", "\\+"),
        (200, "fy", "- + \\ #"),
    ]
    for name in names.split()
}


class Var(NamedTuple):
    """A variable, whose `name` starts with a capital or `_`. Each `Var("_")` is a different one."""

    name: str

    def __str__(self) -> str:
        return show(self)


class Struct(NamedTuple):
    """A compound term, a `functor` with its `args`, such as `Struct("on", ("a", "b", "s"))`."""

    functor: str
    args: tuple[Term, ...]

    def __str__(self) -> str:
        return show(self)


class Clause(NamedTuple):
    """A rule: a `head`, and the goals of its `body`. With none it is a fact. It prints as valid Prolog."""

    head: Term
    body: tuple[Term, ...] = ()

    def __str__(self) -> str:
        text = show(self.head, 999)
        if self.body:
            text += " :- " + ", ".join(show(literal, 999) for literal in self.body)
        return text + "."


ANONYMOUS = Var("_")


def signature(goal: Term) -> Signature:
    if isinstance(goal, str):
        if goal.endswith((")", ").")):
            raise ValueError(f"{goal!r} is text where a goal or a fact is wanted; parse_term reads one.")
        return goal, 0
    if isinstance(goal, Struct):
        return goal.functor, len(goal.args)
    raise ValueError(f"{goal!s} cannot be a goal or a fact: it must be an atom or a compound term.")


def arguments(goal: Term) -> tuple[Term, ...]:
    return goal.args if isinstance(goal, Struct) else ()


def most_general(key: Signature) -> Term:
    """The goal that has a different variable as each argument."""
    name, arity = key
    return Struct(name, tuple(Var(f"V{n}") for n in range(arity))) if arity else name


def leaves(term: Term) -> Iterator[Term]:
    """Everything in `term` that is not compound, from left to right."""
    pending = [term]
    while pending:
        term = pending.pop()
        if type(term) is Struct:
            pending.extend(reversed(term.args))
        else:
            yield term


def variables(term: Term) -> list[Var]:
    """The distinct variables of `term`, in order of appearance."""
    return list(dict.fromkeys(leaf for leaf in leaves(term) if type(leaf) is Var))


def is_ground(term: Term) -> bool:
    if type(term) is not Struct:
        return type(term) is not Var
    kinds = set(map(type, term.args))
    return Var not in kinds and (Struct not in kinds or not variables(term))


def map_leaves(term: Term, change: Callable[[Term], Term]) -> Term:
    if type(term) is Struct:
        return Struct(term.functor, tuple([map_leaves(argument, change) for argument in term.args]))
    return change(term)


def substitute(term: Term, values: Mapping[Term, Term]) -> Term:
    return map_leaves(term, lambda leaf: values.get(leaf, leaf))


def name_anonymous(term: Term) -> Term:
    """Give each `_` a name of its own."""
    taken = set(variables(term))
    if ANONYMOUS not in taken:
        return term
    fresh = (Var(f"_{n}") for n in range(10**9) if Var(f"_{n}") not in taken)
    return map_leaves(term, lambda leaf: next(fresh) if leaf == ANONYMOUS else leaf)


def make_list(items: Iterable[Term], tail: Term = NIL) -> Term:
    for item in reversed(list(items)):
        tail = Struct(CONS, (item, tail))
    return tail


def unchain(term: Term, functor: str) -> list[Term]:
    """Flatten a right-nested chain of a binary functor. For a list, the last item is its tail."""
    items = []
    while type(term) is Struct and term.functor == functor and len(term.args) == 2:
        item, term = term.args
        items.append(item)
    return [*items, term]


def tidy(clause: Clause) -> Clause:
    """Name the variables A, B, C, ... in order of appearance."""
    whole = Struct(":-", (clause.head, *clause.body))
    names = {old: Var(chr(65 + n % 26) + str(n // 26 or "")) for n, old in enumerate(variables(whole))}
    head, *body = substitute(whole, names).args
    return Clause(head, tuple(body))


_PLAIN_ATOM = re.compile(r"[a-z][A-Za-z0-9_]*|\[\]|!")
_VARIABLE_NAME = re.compile(r"[^\W\d]\w*")
_SWI_OPERATORS = {"as", "divmod", "rdiv", "tdiv", "tnot", "public", "volatile"}
_SWI_OPERATORS |= {"meta_predicate", "thread_local"}


@functools.lru_cache(maxsize=1 << 14)
def _quote(atom: str) -> str:
    if _PLAIN_ATOM.fullmatch(atom):
        return atom
    escaped = ("\\" + c if c in "\\'" else c if c.isprintable() else f"\\x{ord(c):x}\\" for c in atom)
    return "'" + "".join(escaped) + "'"


def show(term: Term, priority: int = 1200) -> str:
    """Write `term` as Prolog text that reads back as the same term, where operators up to `priority` fit."""
    if isinstance(term, str):
        is_operator = term in INFIX or term in PREFIX or term in _SWI_OPERATORS
        return f"({_quote(term)})" if is_operator and priority < 1200 else _quote(term)
    if isinstance(term, Struct):
        return _show_compound(term, priority)
    if isinstance(term, Var):
        if not _VARIABLE_NAME.fullmatch(term.name) or not (term.name[0] == "_" or term.name[0].isupper()):
            raise ValueError(
                f"{term.name!r} cannot name a variable: use a word that starts with a capital or _."
            )
        return term.name
    if type(term) is not float and isinstance(term, (int, Integral)):
        return str(int(term))
    if isinstance(term, (float, Real)) and math.isfinite(term):
        text = repr(float(term))
        return text if "." in text else text.replace("e", ".0e")
    raise ValueError(f"{term!r} is not a Prolog term: use a str, a finite number, a Var or a Struct.")


def _show_compound(term: Struct, priority: int) -> str:
    functor, args = term
    if functor == CONS and len(args) == 2:
        *items, tail = unchain(term, CONS)
        rest = "" if tail == NIL else "|" + show(tail, 999)
        return "[" + ",".join([show(item, 999) for item in items]) + rest + "]"
    if len(args) == 2 and functor in INFIX and functor != ":":  # The priority of `:` differs between Prologs.
        own, kind = INFIX[functor]
        left, right = show(args[0], own - (kind != "yfx")), show(args[1], own - (kind != "xfy"))
        text = f"{left}, {right}" if functor == "," else f"{left} {functor} {right}"
    elif len(args) == 1 and functor == "\\+":
        own, text = 900, "\\+ " + show(args[0], 900)
    elif args:
        return _quote(functor) + "(" + ",".join([show(argument, 999) for argument in args]) + ")"
    else:
        raise ValueError(f"Struct({functor!r}, ()) has no arguments: use the atom {functor!r}.")
    return text if own <= priority else f"({text})"
