"""Fixes that replace the old action: rules for `instead(S, Action)`, and a table of states."""

import hashlib
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_restructure.core.features import SITUATION
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import key_function
from gym_restructure.fixes.fix import Fix, Inner, Memories, Statement, Steps
from gym_restructure.fixes.numeric_clauses import Formula, NotNumericError, NumericClauses
from gym_restructure.fixes.residual import Residual
from gym_restructure.fixes.wording import LEARNER, rule_in_words
from gym_restructure.ilp import Clause, Struct, Term, Theory, Var, parse_clauses
from gym_restructure.prolog.terms import is_ground, signature

MAX_CHAIN = 100


def instead(action: Term, situation: Term = SITUATION) -> Struct:
    return Struct("instead", (situation, action))


def digest(key: Hashable) -> int:
    """Name an observation by 64 bits that are the same in every process, however large it is."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "little")


@dataclass(frozen=True, eq=False)
class Rules(Fix):
    """Takes the action of the first rule that gives a legal one.

    Attributes:
        clauses: Rules for `instead(Situation, Action)`, and any that they call.
        learner: What acts for a rule whose action is `learner`.
    """

    clauses: tuple[Clause, ...] = ()
    learner: Residual | None = None

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        return self._prepared(steps.describer).act(steps, inner(steps.observations)), memories

    def action(self, describer: Describer, observation: Any, old_action: Any, mask: Any) -> Any:
        """The action in one situation, by proof."""
        return self._prepared(describer).prove(observation, old_action, mask)

    def _prepared(self, describer: Describer) -> "_PreparedRules":
        prepared = self.__dict__.get("_last")
        if prepared is None or prepared.describer is not describer:
            prepared = self.__dict__["_last"] = _PreparedRules(self, describer)
        return prepared

    def __reduce__(self) -> tuple[Any, ...]:
        return Rules, (self.clauses, self.learner)

    def check(self, describer: Describer) -> None:
        if self.learner is not None:
            self.learner.check(describer)

    def is_vectorised(self, describer: Describer) -> bool:
        return describer.features is None and self._prepared(describer).numeric is not None

    def statements(self, describer: Describer) -> list[Statement]:
        return [
            Statement(rule_in_words(clause, describer, is_first=place == 0), str(clause))
            for place, clause in enumerate(self.clauses)
        ]

    @property
    def size(self) -> int:
        return sum(1 + len(clause.body) for clause in self.clauses) + (
            self.learner.size if self.learner else 0
        )

    def to_data(self) -> dict[str, Any]:
        learner = None if self.learner is None else self.learner.to_data()
        return {"rules": "\n".join(map(str, self.clauses)), "learner": learner}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Rules":
        learner = None if data["learner"] is None else Residual.from_data(data["learner"])
        return cls(tuple(parse_clauses(data["rules"])), learner)


class _PreparedRules:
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
        if self.numeric is None or steps.masks is not None:
            olds = old_actions.tolist() if old_actions.ndim == 1 else old_actions
            situations = enumerate(zip(steps.observations, olds, strict=True))
            return np.array(
                [self.prove(*pair, steps.mask(row)) for row, pair in situations], old_actions.dtype
            )
        bodies, heads = self.numeric
        columns, rows = bodies.columns(steps.observations, old_actions), None
        waiting = np.ones(len(old_actions), dtype=bool)
        for body, head in zip(bodies.clauses, heads, strict=True):
            if np.count_nonzero(fires := body.holds(columns, waiting)):
                rows = self._actions.rows(old_actions).copy() if rows is None else rows
                for place, formula in enumerate(head):
                    np.copyto(rows[:, place], formula(columns), where=fires)
                waiting = waiting ^ fires
        if rows is None:
            return old_actions
        actions = self._actions.from_rows(rows)
        actions[waiting] = old_actions[waiting]
        return actions

    def prove(self, observation: Any, old_action: Any, mask: Any) -> Any:
        first = self._first_legal(observation, old_action, mask)
        if first is None:
            return old_action
        return self._followed(observation, old_action, first, mask) if self.describer.is_relational else first

    def _first_legal(self, observation: Any, old_action: Any, mask: Any) -> Any:
        facts = self.describer.facts(observation, old_action, self._theory.needs)
        for answer in self._theory.solutions(instead(Var("Action")), facts):
            term = answer.args[1]
            action = self._learned(observation, old_action) if term == LEARNER else self._actions.named(term)
            if action is not None and self._actions.allows(action, mask):
                return action
        return None

    def _followed(self, observation: Any, old_action: Any, first: Any, mask: Any) -> Any:
        """A relational rule may object to its own replacement too, as along a chain of prerequisites."""
        term, action = self._actions.term, first
        passed = [term(old_action)]
        while term(action) not in passed and len(passed) <= MAX_CHAIN:
            passed.append(term(action))
            further = self._first_legal(observation, action, mask)
            if further is None or term(further) == passed[-1]:
                return action
            action = further
        return first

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

    def statements(self, describer: Describer) -> list[Statement]:
        return [Statement(f"In {len(self.entries)} states that no rule fits, a learned table acts.")]

    @property
    def size(self) -> int:
        return 2 * len(self.entries)

    def to_data(self) -> dict[str, Any]:
        return {"entries": sorted(self.entries.items())}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Table":
        return cls({int(state): int(action) for state, action in data["entries"]})
