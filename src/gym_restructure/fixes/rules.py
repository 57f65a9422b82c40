"""Fixes that replace the old action: rules for `instead(S, Action)`, and a table of states."""

import hashlib
import math
import textwrap
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_restructure.core.features import SITUATION
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import key_function
from gym_restructure.fixes.fix import Fix, Inner, Memories, Steps
from gym_restructure.fixes.formulas import follow
from gym_restructure.fixes.numeric_clauses import Formula, NotNumericError, NumericClauses, Values
from gym_restructure.fixes.residual import Residual
from gym_restructure.fixes.wording import LEARNER, Phrase, counted, rule_phrases
from gym_restructure.ilp import Clause, Struct, Term, Theory, Var, parse_clauses, show
from gym_restructure.prolog.library import BUILT_IN
from gym_restructure.prolog.terms import is_ground, signature


def instead(action: Term, situation: Term = SITUATION) -> Struct:
    return Struct("instead", (situation, action))


def digest(key: Hashable) -> int:
    """Name an observation by 64 bits that are the same in every process, however large it is."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "little")


def check_names(clauses: Sequence[Clause], describer: Describer) -> None:
    """Refuse a rule that reads a feature that there is not: it would never apply, and nobody would know."""
    features = [*describer.state_features.kinds, *describer.action_features.kinds]
    if not describer.state_features.kinds:
        return  # A description does not list its facts, nor a callable its features until it is called.
    known = {*features, *(signature(clause.head)[0] for clause in clauses), *(name for name, _ in BUILT_IN)}
    if unknown := Theory(clauses).needs - known:
        raise ValueError(
            f"A rule reads {min(unknown)!r}, which is no feature: expected one of "
            f"{textwrap.shorten(', '.join(features), 200, placeholder=' ...')}."
        )


@dataclass(frozen=True, eq=False)
class Rules(Fix):
    """Takes the action of the first rule that gives a legal one.

    Attributes:
        clauses: Rules for `instead(Situation, Action)`, and any that they call.
        learner: What acts for a rule whose action is `learner`. Only files of format 1 have one, and they may
            mix such rules with others in an order that no chain of other fixes can give.
    """

    clauses: tuple[Clause, ...] = ()
    learner: Residual | None = None

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        return self.prepared(steps.describer).act(steps, inner(steps.observations)), memories

    def action(self, describer: Describer, observation: Any, old_action: Any, mask: Any) -> Any:
        """The action in one situation, by proof."""
        return self.prepared(describer).prove(observation, old_action, mask)

    def prepared(self, describer: Describer) -> PreparedRules:
        prepared = self.__dict__.get("_last")
        if prepared is None or prepared.describer is not describer:
            prepared = self.__dict__["_last"] = PreparedRules(self, describer)
        return prepared

    def __reduce__(self) -> tuple[Any, ...]:
        return Rules, (self.clauses, self.learner)

    def check(self, describer: Describer) -> None:
        check_names(self.clauses, describer)
        if self.learner is not None:
            self.learner.check(describer)
        for clause in self.clauses:
            action = clause.head.args[1] if signature(clause.head) == ("instead", 2) else Var("Any")
            if action == LEARNER:
                if self.learner is None:
                    raise ValueError("A rule hands over to the learner, but the fix has none.")
            elif describer.actions.is_continuous and not isinstance(action, Var):
                parts, width = action.args if isinstance(action, Struct) else (), describer.actions.width
                if len(parts) != width or not all(isinstance(part, int | float | Var) for part in parts):
                    raise ValueError(
                        f"A rule gives {show(action)}: expected action(...) of {counted(width, 'number')}. "
                        "Work out a formula in the body, as in: U is 2 * V."
                    )

    def is_vectorised(self, describer: Describer) -> bool:
        numeric = self.prepared(describer).numeric if describer.state_features.kinds else None
        return numeric is not None and numeric[0].takes_columns

    def phrases(self, describer: Describer) -> list[Phrase]:
        return rule_phrases(self.clauses, describer)

    @property
    def size(self) -> int:
        return sum(1 + len(clause.body) for clause in self.clauses) + (
            self.learner.size if self.learner else 0
        )

    def to_data(self) -> dict[str, Any]:
        learner = None if self.learner is None else self.learner.to_data()
        return {"rules": "\n".join(map(str, self.clauses)), "learner": learner}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Rules:
        learner = None if data["learner"] is None else Residual.from_data(data["learner"])
        return cls(tuple(parse_clauses(data["rules"])), learner)


class PreparedRules:
    """Rules made ready for one describer. Numeric ones are applied to a whole batch, and others proved."""

    def __init__(self, rules: Rules, describer: Describer) -> None:
        self._rules, self.describer, self._actions = rules, describer, describer.actions

    @cached_property
    def _theory(self) -> Theory:
        return Theory(self._rules.clauses, self.describer.background_clauses)

    @cached_property
    def numeric(self) -> tuple[NumericClauses, list[list[Formula]]] | None:
        """The bodies, and for each head a formula for each number of its action."""
        with suppress(NotNumericError):
            bodies = NumericClauses(self._rules.clauses, self.describer)
            heads = []
            for clause, body in zip(self._rules.clauses, bodies.clauses, strict=True):
                if signature(clause.head) != ("instead", 2):
                    return None
                heads.append([body.formula(term) for term in self._numbers(clause.head.args[1])])
            return bodies, heads
        return None

    @cached_property
    def _constant_actions(self) -> list[Any]:
        """For each numeric rule, its action if that is continuous and always the same."""
        terms = (clause.head.args[1] for clause in self._rules.clauses)
        return [
            self._actions.named(term) if self._actions.is_continuous and is_ground(term) else None
            for term in terms
        ]

    def _numbers(self, action: Term) -> tuple[Term, ...]:
        actions = self._actions
        if actions.is_continuous:
            if isinstance(action, Struct) and len(action.args) == actions.width:
                return action.args
        elif is_ground(action) and (choice := actions.named(action)) is not None:
            return (actions.index(choice),)
        raise NotNumericError

    def act(self, steps: Steps, old_actions: Any) -> Any:
        if "numeric" not in self.__dict__:
            self.describer.values(steps.observations[0])  # A callable's features are named by its first call.
            if callable(self.describer.features):
                self._rules.check(self.describer)
        observations, numeric = steps.observations, self.numeric
        if numeric and len(observations) == 1 and type(old_actions) is np.ndarray:
            action = self._on_numbers(observations[0], old := old_actions[0], steps.mask(0))
            return old_actions if action is old else np.asarray(action)[None]
        columns = (
            numeric[0].batch_columns(observations, old_actions) if numeric and steps.masks is None else None
        )
        if columns is not None:
            fired, rows = self.on_columns(columns, self._actions.rows(old_actions))
            if np.isfinite(rows).all():
                fired = np.broadcast_to(fired, (len(rows), 1)).reshape(-1, *[1] * (old_actions.ndim - 1))
                return np.where(fired, self._actions.from_rows(rows), old_actions)
        choose = self.prove if numeric is None else self._on_numbers
        actions = old_actions.copy()
        for row in range(len(actions)):
            old = old_actions[row]
            if (action := choose(observations[row], old, steps.mask(row))) is not old:
                actions[row] = action
        return actions

    def on_columns(self, columns: Values, old_rows: Any, legal: Any = None) -> tuple[Any, Any]:
        """Return where numeric rules apply, and the actions as rows. `legal` has a column for each choice."""
        assert self.numeric is not None
        bodies, heads = self.numeric
        fired, parts = np.False_, [old_rows[:, place : place + 1] for place in range(self._actions.width)]
        for body, head in reversed(list(zip(bodies.clauses, heads, strict=True))):
            numbers, fires = [formula(columns) for formula in head], body.holds_where(columns)
            if legal is not None:
                fires = fires & legal[:, numbers[0] : numbers[0] + 1]
            parts = [np.where(fires, new, old) for new, old in zip(numbers, parts, strict=True)]
            fired = fired | fires
        return fired, np.concatenate(parts, axis=-1)

    def _on_numbers(self, observation: Any, old_action: Any, mask: Any) -> Any:
        (bodies, heads), actions = self.numeric, self._actions  # type: ignore[misc]
        values = bodies.values(observation, old_action)
        for place, body in enumerate(bodies.clauses):
            if not body.holds(values):
                continue
            if (action := self._constant_actions[place]) is not None:
                return action.copy()
            numbers = [formula(values) for formula in heads[place]]
            if actions.is_continuous:
                if not math.isfinite(sum(numbers)):
                    return self.prove(observation, old_action, mask)  # It says what is too large.
                return actions.from_numbers(numbers)
            if actions.allows(choice := actions.choices[numbers[0]], mask):
                return choice
        return old_action

    def prove(self, observation: Any, old_action: Any, mask: Any) -> Any:
        old = old_action.item() if isinstance(old_action, np.generic) else old_action
        if self.describer.is_relational:
            return follow(
                lambda action: self._first_legal(observation, action, mask), old, self._actions.term
            )
        first = self._first_legal(observation, old, mask)
        return old if first is None else first

    def _first_legal(self, observation: Any, old_action: Any, mask: Any) -> Any:
        facts = self.describer.facts(observation, old_action, self._theory.needs)
        for answer in self._theory.solutions(instead(Var("Action")), facts):
            term = answer.args[1]
            action = self._learned(observation, old_action) if term == LEARNER else self._actions.named(term)
            if action is not None and self._actions.allows(action, mask):
                return action
        return None

    def _learned(self, observation: Any, old_action: Any) -> Any:
        if self._rules.learner is None:
            raise ValueError("A rule hands over to the learner, but the fix has none.")
        steps = Steps(self.describer, [observation])
        return self._rules.learner.apply(steps, [None], lambda _: np.array([old_action]))[0][0]


@dataclass(frozen=True, eq=False)
class Table(Fix):
    """Takes a stored action, by its index, in each of some states, known by their `digest`."""

    entries: Mapping[int, int]

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        actions, choices = inner(steps.observations).copy(), steps.describer.actions
        key = key_function(steps.describer.observation_space)
        for row, observation in enumerate(steps.observations):
            index = self.entries.get(digest(key(observation)))
            if index is not None and choices.allows(choices.choices[index], steps.mask(row)):
                actions[row] = choices.choices[index]
        return actions, memories

    def check(self, describer: Describer) -> None:
        if not all(0 <= index < len(describer.actions.choices) for index in self.entries.values()):
            raise ValueError(f"The fix's table has an action that is not in {describer.action_space}.")

    def is_vectorised(self, describer: Describer) -> bool:
        return False

    def phrases(self, describer: Describer) -> list[Phrase]:
        return [
            Phrase(f"in {counted(len(self.entries), 'listed state')}, take the action in a learned table")
        ]

    @property
    def size(self) -> int:
        return 2 * len(self.entries)

    def to_data(self) -> dict[str, Any]:
        return {"entries": sorted((int(state), int(action)) for state, action in self.entries.items())}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Table:
        return cls({int(state): int(action) for state, action in data["entries"]})
