"""Finds the recursive predicates that can be tabled when Prolog's own search would go round in circles."""

from collections.abc import Iterable, Iterator

from gym_restructure.prolog.program import Program
from gym_restructure.prolog.terms import (
    DISJUNCTIONS,
    Signature,
    Struct,
    Term,
    most_general,
    signature,
    variables,
)


def tabled_cycles(program: Program, predicates: Iterable[Signature]) -> dict[Signature, int]:
    """Number the groups of predicates that call each other, where a table of answers keeps their meaning."""
    callees = {key: set(program.reachable(most_general(key))) for key in predicates if key in program.rules}
    cycles: dict[Signature, int] = {}
    for number, key in enumerate(callees):
        cycle = {other for other in callees if other in callees[key] and key in callees[other]}
        if key not in cycles and not _takes_apart(program, key, cycle) and _can_be_tabled(program, cycle):
            cycles |= dict.fromkeys(cycle, number)
    return cycles


def _takes_apart(program: Program, key: Signature, cycle: set[Signature]) -> bool:
    """Whether some argument shrinks in every recursive call, as a list does. That cannot go in circles."""
    calls = [
        (head, goal) for head, body in program.rules[key] for goal in _goals(body) if signature(goal) == key
    ]
    return cycle == {key} and any(
        all(type(head.args[n]) is Struct and goal.args[n] in variables(head.args[n]) for head, goal in calls)
        for n in range(key[1])
    )


def _can_be_tabled(program: Program, cycle: set[Signature]) -> bool:
    """Whether there is a recursive call, and none is negated, collected by `findall` or followed by a cut."""
    is_recursive = False
    for rule in (rule for key in cycle for rule in program.rules[key]):
        has_recurred = False
        for goal in _goals(rule.body):
            if signature(goal) in cycle:
                is_recursive = has_recurred = True
            elif (has_recurred and goal == "!") or not cycle.isdisjoint(program.reachable(goal)):
                return False
    return is_recursive


def _goals(body: Iterable[Term]) -> Iterator[Term]:
    """The goals of a body from left to right, with the cut that is part of `->`."""
    for goal in body:
        if signature(goal) in ((",", 2), *DISJUNCTIONS):
            yield from _goals(goal.args)
        elif signature(goal) == ("->", 2):
            yield from _goals((goal.args[0], "!", goal.args[1]))
        else:
            yield goal
