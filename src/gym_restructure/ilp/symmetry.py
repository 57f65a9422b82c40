"""Merges examples whose situations differ only in their names, as those of a large problem file often do."""

from collections.abc import Sequence
from operator import itemgetter

from gym_restructure.ilp.examples import Example
from gym_restructure.ilp.modes import Mode, Slot
from gym_restructure.prolog.library import CORE
from gym_restructure.prolog.program import Program, picker
from gym_restructure.prolog.terms import Struct, Term, Var, arguments, leaves

_BLIND_TO_NAMES = {key for key in CORE if not key[0].startswith("@")}


def with_shared_names(examples: list[Example], modes: Sequence[Mode], program: Program) -> list[Example]:
    """Give one name to all the situations that have the same facts, if no clause could tell them apart."""
    if any(example.facts or example.readings or not arguments(example.goal) for example in examples):
        return examples
    descriptions: dict[Term, list[int]] = {example.goal.args[0]: [] for example in examples}
    if not _are_interchangeable(descriptions, examples, modes, program):
        return examples
    kinds = 0  # Each distinct fact, less its situation, gets a number.
    for (_, arity), rows in program.facts.items():
        for position in range(arity):
            column = set(map(itemgetter(position), rows))
            if any(
                leaf in descriptions
                for value in column
                if isinstance(value, Struct)
                for leaf in leaves(value)
            ):
                return examples
            if column.isdisjoint(descriptions):
                continue
            numbers: dict[Term, int] = {}
            rest = picker([other for other in range(arity) if other != position])
            for row in rows:
                if (description := descriptions.get(row[position])) is not None:
                    description.append(numbers.setdefault(rest(row), kinds + len(numbers)))
            kinds += len(numbers)
    first: dict[tuple[int, ...], Term] = {}
    shared = {name: first.setdefault(tuple(sorted(facts)), name) for name, facts in descriptions.items()}
    return [
        Example(Struct(goal.functor, (shared[goal.args[0]], *goal.args[1:])), (), weight)
        for goal, _, weight, _ in examples
    ]


def _are_interchangeable(
    names: dict[Term, list[int]], examples: Sequence[Example], modes: Sequence[Mode], program: Program
) -> bool:
    """Whether the names occur only in facts, and can neither be inspected nor become part of a rule."""
    situations = {arguments(mode.template)[:1] for mode in modes if mode.head}
    if len(situations) != 1 or not all(isinstance(name, str) for name in names):
        return False
    (situation,) = situations.pop() or (None,)
    if not isinstance(situation, Slot) or situation.sign != "+":
        return False
    goals = [mode.fill(Var("_") for _ in mode.slots) for mode in modes if not mode.head]
    calls = {key for goal in goals for key in program.reachable(goal)}
    goals += [term for rules in program.rules.values() for head, body in rules for term in (head, *body)]
    goals += {argument for example in examples for argument in example.goal.args[1:]}
    return (
        all(Slot("#", situation.type) not in mode.slots for mode in modes)
        and all(key in _BLIND_TO_NAMES for key in calls if program.is_built_in(key))
        and not any(leaf in names for goal in goals for leaf in leaves(goal))
    )
