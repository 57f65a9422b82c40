"""What all learning rules share: their names, the limits of their settings, and the bookkeeping of a step."""

from collections.abc import Callable
from math import isfinite
from numbers import Real
from typing import Any, get_args

from gym_restructure.core.spaces import check_count
from gym_restructure.tabular.profit_sharing import MeanProfitSharingRule, ProfitSharingRule
from gym_restructure.tabular.q_learning import LSRule, QRule
from gym_restructure.tabular.table import TableArrays
from gym_restructure.tabular.trace import LENGTH, ROW, Trace

LearningRule = QRule | LSRule | ProfitSharingRule | MeanProfitSharingRule
RULES: dict[str, type[LearningRule]] = {kind.__name__: kind for kind in get_args(LearningRule)}

Limit = tuple[Callable[[float], bool], str]
_FRACTION: Limit = (lambda value: 0 <= value <= 1, "a number from 0 to 1")


def _limit(rule: LearningRule, name: str) -> Limit:
    if name == "forgetting":
        return lambda value: 1e-6 <= value <= 1, "a number from 1e-6 to 1"
    if name == "initial_value" and not isinstance(rule, QRule):
        return lambda value: 1e-100 <= value <= 1e100, "a number from 1e-100 to 1e100"
    if name == "initial_value":
        return isfinite, "a finite number"
    return _FRACTION


def configured(rule: LearningRule, **settings: Any) -> LearningRule:
    """Return `rule` with these settings, after checking all. A `learning_rate` given alone is constant."""
    if not isinstance(rule, tuple(RULES.values())):
        raise TypeError(f"{rule!r} is not a learning rule: expected an instance of {', '.join(RULES)}.")
    if "learning_rate" in settings and isinstance(rule, QRule):
        # Under a decay, and after many visits, a new rate would change next to nothing.
        settings = {"rate_decay": 0.0} | settings
    checked: dict[str, Any] = {}
    for name, value in (rule._asdict() | settings).items():
        if name not in rule._fields:
            raise ValueError(
                f"{type(rule).__name__} has no setting {name!r}: it has {', '.join(rule._fields)}."
            )
        if name == "max_actions":
            checked[name] = check_count(name, value, least=0)
            continue
        allows, expected = _limit(rule, name)
        if isinstance(value, bool) or not isinstance(value, Real) or not allows(float(value)):
            raise ValueError(f"{name}={value!r} is not allowed: expected {expected}.")
        checked[name] = float(value)
    return rule._replace(**checked)


def learn_step(
    rule: LearningRule, table: TableArrays, trace: Trace, action: int, reward: float, next_row: int, own: bool
) -> None:
    """Learn from the step that led from the trace's row to `next_row`, and move on."""
    position = trace.position
    rule.observe(table, trace, position[ROW], action, reward, next_row, own)
    position[ROW] = next_row
    position[LENGTH] += 1
    trace.total_reward[0] += reward
