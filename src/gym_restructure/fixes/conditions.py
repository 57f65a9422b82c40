"""A fix under a condition: the paper's restructuring (Matsui et al., Fig. 2), for any kind of fix."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.features import OLD_ACTION, SITUATION
from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, HoldsCodeError, Inner, Memories, Steps
from gym_restructure.fixes.numeric_clauses import NotNumericError, NumericClauses, Values
from gym_restructure.fixes.rules import check_names
from gym_restructure.fixes.wording import Phrase, clause_in_words
from gym_restructure.ilp import Clause, Struct, Theory, parse_clauses
from gym_restructure.prolog.terms import signature

APPLIES = Struct("applies", (SITUATION,))


class FixCondition(Protocol):
    def __call__(self, steps: Steps, old_actions: Any, /) -> NDArray[np.bool_]:
        """Say at which steps it holds. `old_actions` is None if the old policy has yet to be asked."""


class RuleCondition:
    """Holds where some rule for `applies(S)` does."""

    def __init__(self, clauses: Sequence[Clause]) -> None:
        if any(signature(clause.head) != signature(APPLIES) for clause in clauses):
            raise ValueError("A fix's condition must be rules for applies(S).")
        self.clauses = tuple(clauses)
        self._last: tuple[Describer, NumericClauses | Theory] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RuleCondition, (self.clauses,)

    def reads_action(self, describer: Describer) -> bool:
        needs = Theory(self.clauses, describer.background_clauses).needs
        return any(name.startswith(OLD_ACTION) or name in describer.action_predicates for name in needs)

    def words(self, describer: Describer) -> tuple[str, ...]:
        """When it holds, as the one entry of a `Phrase.when`. There is none if it always does."""
        ways = [clause_in_words(clause, describer)[1] for clause in self.clauses]
        if not all(ways):
            return ()
        return ways[0] if len(ways) == 1 else ("either " + ", or ".join(when for (when,) in ways),)

    def prepared(self, describer: Describer) -> NumericClauses | Theory:
        """The quickest form of the rules. The describer must have described a situation already."""
        if self._last is None or self._last[0] is not describer:
            check_names(self.clauses, describer)
            self._last = describer, Theory(self.clauses, describer.background_clauses)
            with suppress(NotNumericError):
                self._last = describer, NumericClauses(self.clauses, describer)
        return self._last[1]

    def __call__(self, steps: Steps, old_actions: Any) -> NDArray[np.bool_]:
        describer, count = steps.describer, len(steps.observations)
        if not describer.state_features.kinds:
            describer.values(steps.observations[0])  # A callable's features are named by its first call.
        rules = self.prepared(describer)
        if isinstance(rules, NumericClauses):
            if (columns := rules.batch_columns(steps.observations, old_actions)) is not None:
                return np.broadcast_to(holds_where(rules, columns), (count, 1))[:, 0]
            holds = np.zeros(count, dtype=bool)
            for row in range(count):
                values = rules.values(
                    steps.observations[row], None if old_actions is None else old_actions[row]
                )
                holds[row] = any([clause.holds(values) for clause in rules.clauses])  # noqa: C419
            return holds
        if old_actions is None:  # Any will do, since the rules do not read it.
            old_actions = describer.actions.from_rows(np.zeros((count, describer.actions.width)))
        situations = zip(steps.observations, old_actions, strict=True)
        return np.array([rules.holds(APPLIES, describer.facts(*pair, rules.needs)) for pair in situations])


def holds_where(rules: NumericClauses, columns: Values) -> Any:
    return reduce(operator.or_, (clause.holds_where(columns) for clause in rules.clauses), np.False_)


@dataclass(frozen=True, eq=False)
class When(Fix):
    """Applies `fix` where `condition` holds. Elsewhere the action is exactly the old policy's."""

    condition: FixCondition
    fix: Fix

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        if self.fix.alters_observations:
            return self._around_the_policy(steps, memories, inner)
        old = inner(steps.observations)
        holds = self.condition(steps, old)
        count = np.count_nonzero(holds)
        if count == len(old):
            return self.fix.apply(steps, memories, lambda _: old)
        # A fix with memory must see every step. Any other is spared those where it has no say.
        if self.fix.has_memory:
            new, memories = self.fix.apply(steps, memories, lambda _: old)
            return _where(holds, new, old), memories
        if not count:
            return old, memories
        rows = np.flatnonzero(holds)
        masks = None if steps.masks is None else _some(steps.masks, rows)
        some = steps._replace(observations=_some(steps.observations, rows), masks=masks)
        new, _ = self.fix.apply(some, [None] * len(rows), lambda _: _some(old, rows))
        actions = old.copy()
        if isinstance(actions, np.ndarray):
            actions[rows] = new
        else:
            for row, action in zip(rows, new, strict=True):
                actions[row] = action
        return actions, memories

    def _around_the_policy(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        holds, old = self.condition(steps, None), []

        def ask(shown: Any) -> Any:
            old.append(inner(_where(holds, shown, steps.observations)))
            return old[0]

        actions, memories = self.fix.apply(steps, memories, ask)
        return _where(holds, actions, old[0]), memories

    @property
    def rules(self) -> RuleCondition:
        if not isinstance(self.condition, RuleCondition):
            raise HoldsCodeError("A condition that is a function cannot be written down: give it as rules.")
        return self.condition

    def check(self, describer: Describer) -> None:
        self.fix.check(describer)
        if isinstance(self.condition, RuleCondition):
            check_names(self.condition.clauses, describer)
            if self.alters_observations and self.condition.reads_action(describer):
                raise ValueError("The condition for changing an observation cannot read the old action.")

    def is_vectorised(self, describer: Describer) -> bool:
        if not isinstance(self.condition, RuleCondition) or not describer.state_features.kinds:
            return False
        rules = self.condition.prepared(describer)
        return isinstance(rules, NumericClauses) and rules.takes_columns and self.fix.is_vectorised(describer)

    def phrases(self, describer: Describer) -> list[Phrase]:
        when: tuple[str, ...] = ("the given function says so",)
        text = None
        if isinstance(self.condition, RuleCondition):
            if not self.condition.clauses:
                return []
            when, text = self.condition.words(describer), "\n".join(map(str, self.condition.clauses))
        phrases = []
        for phrase in self.fix.phrases(describer):
            if not phrase.is_definition:
                # The condition's Prolog is given once.
                clause, text = "\n".join(filter(None, (text, phrase.clause))) or None, None
                phrase = phrase._replace(when=when + phrase.when, clause=clause)
            phrases.append(phrase)
        return phrases

    @property
    def alters_observations(self) -> bool:
        return self.fix.alters_observations

    @property
    def has_memory(self) -> bool:
        return self.fix.has_memory

    @property
    def size(self) -> int:
        clauses = self.condition.clauses if isinstance(self.condition, RuleCondition) else ()
        return self.fix.size + sum(len(clause.body) for clause in clauses)

    def to_data(self) -> dict[str, Any]:
        return {"condition": "\n".join(map(str, self.rules.clauses)), "fix": self.fix.to_json()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> When:
        return cls(RuleCondition(parse_clauses(data["condition"])), Fix.from_json(data["fix"]))


def _some(batch: Any, rows: NDArray[np.intp]) -> Any:
    return batch[rows] if isinstance(batch, np.ndarray) else [batch[row] for row in rows]


def _where(holds: NDArray[np.bool_], chosen: Any, others: Any) -> Any:
    if isinstance(chosen, np.ndarray):
        return np.where(holds.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, others)
    return [one if flag else other for flag, one, other in zip(holds, chosen, others, strict=True)]
