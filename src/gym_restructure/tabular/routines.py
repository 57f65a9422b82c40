"""A rule's work at each step, in Python or compiled, for envs that have to be stepped from Python."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from gym_restructure.tabular.jit import compile_exactly
from gym_restructure.tabular.rules import LearningRule, configured, learn_step
from gym_restructure.tabular.table import TableArrays
from gym_restructure.tabular.trace import Trace

WORTH_COMPILING = 200_000
"""Over about this many steps, compiled routines save the time that loading them takes."""

# The steps that this process has asked of each rule. They decide how a result is computed, never what it is.
_demand: Counter[type] = Counter()


class Routines(NamedTuple):
    """Functions whose first argument is the rule."""

    choose: Callable[[LearningRule, TableArrays, int, float, float], int]
    learn_step: Callable[[LearningRule, TableArrays, Trace, int, float, int, bool], None]
    end_episode: Callable[[LearningRule, TableArrays, Trace], None]


def routines_for(rule: LearningRule, steps: int) -> Routines:
    """Return the routines that pay for that many more steps."""
    kind: type = type(rule)
    _demand[kind] += steps
    return _compiled(kind) if steps and _demand[kind] >= WORTH_COMPILING else _plain(kind)


@cache
def _plain(kind: Any) -> Routines:
    return Routines(kind.choose, learn_step, kind.end_episode)


@cache
def _compiled(kind: Any) -> Routines:
    plain, rule, table, trace = _plain(kind), configured(kind()), TableArrays.empty(1, 1, 0.0), Trace.empty()
    return Routines(
        compile_exactly(plain.choose, rule, table, 0, 0.0, 0.0),
        compile_exactly(plain.learn_step, rule, table, trace, 0, 0.0, 0, True),
        compile_exactly(plain.end_episode, rule, table, trace),
    )
