"""Slips in rules written by hand that Prolog would not report: the rules would just never hold."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from gym_restructure.core.features import STATE
from gym_restructure.failure.evidence import FAIL
from gym_restructure.ilp import Mode, Slot, Struct, Term, Theory, Var
from gym_restructure.prolog.program import Program
from gym_restructure.prolog.terms import arguments, signature


def check_names(theory: Theory, facts: Sequence[Struct], modes: Sequence[Mode]) -> None:
    """Refuse a call of a predicate that is no fact, has no mode and is not defined."""
    known = {signature(fact) for fact in facts} | {signature(mode.template) for mode in modes}
    background = Program(theory.background)
    known |= {call for clause in theory.background for call in background.reachable(clause.head)}
    program = Program([*theory.clauses, *theory.background])
    for call in program.reachable(FAIL):
        if not (call in known or call in program.clauses or program.is_built_in(call) or call == ("fail", 1)):
            names = sorted(
                f"{name}/{arity}" for name, arity in known if not program.is_built_in((name, arity))
            )
            raise ValueError(
                f"The rules use {call[0]}/{call[1]}, which is not among the features or the modes. "
                f"Those are {textwrap.shorten(', '.join(names), 300)}."
            )


def check_situations(theory: Theory, modes: Sequence[Mode]) -> None:
    """Refuse a situation that is a constant, as in `fail(s)`, or is out of place, as in `on(S,a,b)`."""
    places = {
        signature(mode.template): mode.template.args.index(Slot("+", STATE))
        for mode in modes
        if mode.functor in theory.needs and arguments(mode.template).count(Slot("+", STATE)) == 1
    }
    places[signature(FAIL)] = 0
    for clause in theory.clauses:
        situation = arguments(clause.head)[0] if signature(clause.head) == signature(FAIL) else None
        for call in _calls([clause.head, *clause.body]):
            if (place := places.get(signature(call))) is None:
                continue
            others = list(call.args)
            if not isinstance(others.pop(place), Var) or (situation != Var("_") and situation in others):
                raise ValueError(
                    f"In {call}, argument {place + 1} must be the situation's variable, such as S."
                )


def _calls(goals: Iterable[Term]) -> Iterator[Struct]:
    for goal in goals:
        if isinstance(goal, Struct):
            yield from _calls(goal.args) if goal.functor in (",", ";", "|", "->", "\\+") else [goal]
