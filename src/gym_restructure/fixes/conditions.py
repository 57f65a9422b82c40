"""A fix under a condition: the paper's restructuring (Matsui et al., Fig. 2), for any kind of fix."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.features import OLD_ACTION, SITUATION
from gym_restructure.core.situations import Describer
from gym_restructure.core.words import body_in_words
from gym_restructure.fixes.fix import Fix, Inner, Memories, Statement, Steps
from gym_restructure.fixes.numeric_clauses import NotNumericError, NumericClauses
from gym_restructure.ilp import Clause, Struct, Theory, parse_clauses
from gym_restructure.prolog.terms import signature

APPLIES = Struct("applies", (SITUATION,))


class Condition(Protocol):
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

    def __call__(self, steps: Steps, old_actions: Any) -> NDArray[np.bool_]:
        describer, count = steps.describer, len(steps.observations)
        if self._last is None or self._last[0] is not describer:
            describer.values(steps.observations[0])  # A callable's features are named by its first call.
            self._last = describer, Theory(self.clauses, describer.background_clauses)
            with suppress(NotNumericError):
                self._last = describer, NumericClauses(self.clauses, describer)
        rules = self._last[1]
        if isinstance(rules, NumericClauses):
            columns, everywhere = rules.columns(steps.observations, old_actions), np.ones(count, dtype=bool)
            return np.any([~everywhere, *(each.holds(columns, everywhere) for each in rules.clauses)], axis=0)
        if old_actions is None:  # Any will do, since the rules do not read it.
            old_actions = describer.actions.from_rows(np.zeros((count, describer.actions.width)))
        situations = zip(steps.observations, old_actions, strict=True)
        return np.array([rules.holds(APPLIES, describer.facts(*pair, rules.needs)) for pair in situations])


@dataclass(frozen=True, eq=False)
class When(Fix):
    """Applies `fix` where `condition` holds. Elsewhere the action is exactly the old policy's."""

    condition: Condition
    fix: Fix

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        if self.fix.alters_observations:
            return self._around_the_policy(steps, memories, inner)
        old = inner(steps.observations)
        holds = self.condition(steps, old)
        # A fix with memory must see every step. Any other is spared those where it has no say.
        rows = np.arange(len(old)) if self.fix.has_memory else np.flatnonzero(holds)
        if not len(rows):
            return old, memories
        masks = None if steps.masks is None else _some(steps.masks, rows)
        some = steps._replace(observations=_some(steps.observations, rows), masks=masks)
        new, kept = self.fix.apply(some, _some(memories, rows), lambda _: _some(old, rows))
        actions, memories = old.copy(), list(memories)
        for row, action, memory in zip(rows.tolist(), new, kept, strict=True):
            actions[row], memories[row] = action if holds[row] else old[row], memory
        return actions, memories

    def _around_the_policy(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        holds, old = self.condition(steps, None), []

        def ask(shown: Any) -> Any:
            old.append(inner(_where(holds, shown, steps.observations)))
            return old[0]

        actions, memories = self.fix.apply(steps, memories, ask)
        return _where(holds, actions, old[0]), memories

    @property
    def _rules(self) -> RuleCondition:
        if not isinstance(self.condition, RuleCondition):
            raise ValueError("A condition that is a function cannot be said or saved: give it as rules.")
        return self.condition

    def check(self, describer: Describer) -> None:
        self.fix.check(describer)
        if self.alters_observations and self._rules.reads_action(describer):
            raise ValueError("The condition for changing an observation cannot read the old action.")

    def is_vectorised(self, describer: Describer) -> bool:
        return False

    def statements(self, describer: Describer) -> list[Statement]:
        clauses = self._rules.clauses
        when = ", or when ".join(body_in_words(clause.body, describer) for clause in clauses)
        words = " ".join(statement.words for statement in self.fix.statements(describer))
        return [Statement(f"When {when}: {words[:1].lower()}{words[1:]}", "\n".join(map(str, clauses)))]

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
        return {"condition": "\n".join(map(str, self._rules.clauses)), "fix": self.fix.to_json()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "When":
        return cls(RuleCondition(parse_clauses(data["condition"])), Fix.from_json(data["fix"]))


def _some(batch: Any, rows: NDArray[np.intp]) -> Any:
    return batch[rows] if isinstance(batch, np.ndarray) else [batch[row] for row in rows]


def _where(holds: NDArray[np.bool_], chosen: Any, others: Any) -> Any:
    mixed = [one if flag else other for flag, one, other in zip(holds, chosen, others, strict=True)]
    return np.array(mixed) if isinstance(chosen, np.ndarray) else mixed
