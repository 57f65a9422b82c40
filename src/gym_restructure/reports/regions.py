"""Where a fix's rules apply: their ranges of each feature, and the old policy's steps that lie in them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gym_restructure.core.episodes import Episode
from gym_restructure.core.situations import Describer
from gym_restructure.fixes import Fix, Rules, When
from gym_restructure.fixes.conditions import APPLIES, RuleCondition
from gym_restructure.fixes.rules import instead
from gym_restructure.ilp import Clause, Struct, Term, Theory, Var
from gym_restructure.prolog.terms import signature

MOST_STEPS = 2_000


class JudgedStep(NamedTuple):
    episode: Episode
    time: int
    succeeded: bool


class RuleRegion(NamedTuple):
    """Where one rule, or one way to meet a condition, applies.

    Attributes:
        number: That of its sentence among the fix's statements, from 1.
        ranges: The least and most of each feature that it bounds.
        is_whole: Whether those are all that it asks.
        steps: Those of the given steps at which it applies.
    """

    number: int
    ranges: dict[str, tuple[float, float]]
    is_whole: bool
    steps: list[JudgedStep]


def some_steps(episodes: Sequence[tuple[Episode, bool]]) -> list[JudgedStep]:
    steps = [
        JudgedStep(episode, time, succeeded)
        for episode, succeeded in episodes
        for time in range(len(episode))
    ]
    return steps[:: -(-len(steps) // MOST_STEPS) or 1]


def regions(fix: Fix, describer: Describer, steps: Sequence[JudgedStep]) -> list[RuleRegion]:
    texts = [(statement.clause or "").splitlines() for statement in fix.statements(describer)]
    return [
        RuleRegion(number, *_ranges(clause, describer, is_alone), found)
        for clause, found, is_alone in _applying(fix, describer, steps, True)
        for number in [place for place, lines in enumerate(texts, 1) if str(clause) in lines][:1]
    ]


def _applying(
    fix: Fix, describer: Describer, steps: Sequence[JudgedStep], is_outermost: bool
) -> Iterator[tuple[Clause, list[JudgedStep], bool]]:
    for part in fix.parts:
        if isinstance(part, Rules):
            goal, clauses = instead(Var("Action")), part.clauses
        elif isinstance(part, When) and isinstance(part.condition, RuleCondition):
            goal, clauses = APPLIES, part.condition.clauses
        else:
            yield from _applying(part, describer, steps, is_outermost) if part.parts != (part,) else ()
            continue
        theory = Theory(clauses, describer.background_clauses)
        firsts = [
            theory.first_clause(
                goal, describer.facts(episode.observations[at], episode.actions[at], theory.needs)
            )
            for episode, at, _ in steps
        ]
        for place, clause in enumerate(clauses):
            if signature(clause.head) == signature(goal):
                yield (
                    clause,
                    [step for step, first in zip(steps, firsts, strict=True) if first == place],
                    is_outermost,
                )
        if isinstance(part, When):
            inside = [step for step, first in zip(steps, firsts, strict=True) if first is not None]
            yield from _applying(part.fix, describer, inside, False)


def _ranges(clause: Clause, describer: Describer, is_whole: bool) -> tuple[dict[str, Any], bool]:
    state, action = describer.state_features.kinds, describer.action_features.kinds
    names: dict[Term, str] = {}
    ranges: dict[str, tuple[float, float]] = {}

    def narrow(name: str, low: float = -math.inf, high: float = math.inf) -> None:
        least, most = ranges.get(name, (low, high))
        ranges[name] = max(least, low), min(most, high)

    for literal in clause.body:
        match literal:
            case Struct(name, (_, Var() as value)) if name in state and value not in names:
                names[value] = name
            case Struct(name, (_, int() as value)) if name in state:
                narrow(name, value - 0.5, value + 0.5)
            case Struct(">" | ">=", (Var() as value, int() | float() as bound)) if value in names:
                narrow(names[value], low=bound)
            case Struct("<" | "=<", (Var() as value, int() | float() as bound)) if value in names:
                narrow(names[value], high=bound)
            case Struct(name, (_, Var())) if name in action:
                pass
            case Struct("is", _):
                pass
            case _:
                is_whole = False
    return ranges, is_whole
