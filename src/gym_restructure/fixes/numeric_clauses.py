"""Clauses that only read features and do arithmetic, evaluated without a prover: on numbers or on columns."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gym_restructure.core.features import UserFeatures
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import Components
from gym_restructure.prolog.arithmetic import COMPARISONS
from gym_restructure.prolog.terms import ANONYMOUS, Clause, Struct, Term, Var

_ARITHMETIC: dict[tuple[str, int], Callable[..., Any]] = {
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("-", 1): operator.neg,
    ("abs", 1): abs,
}

Values = Mapping[str, Any]
"""Features by name: each a number or a label, or each a column of shape (steps, 1)."""
Formula = Callable[[Values], Any]


class NotNumericError(Exception):
    """The clause needs a prover."""


class NumericClause:
    """A clause whose head's first argument is the situation. `names` are the features that it reads."""

    def __init__(self, clause: Clause, describer: Describer) -> None:
        if not isinstance(clause.head, Struct) or not isinstance(clause.head.args[0], Var):
            raise NotNumericError
        self._situation, self._state = clause.head.args[0], describer.state_features
        self._kinds = self._state.kinds | describer.action_features.kinds
        self._values: dict[Term, Formula] = {}
        self._tests: list[Formula] = []
        self.names: list[str] = []
        for literal in clause.body:
            self._read(literal)

    def _read(self, literal: Term) -> None:
        if not isinstance(literal, Struct) or len(literal.args) != 2:
            raise NotNumericError
        name, (first, second) = literal.functor, literal.args
        if name in COMPARISONS:
            self._tests.append(self._applied(COMPARISONS[name], first, second))
        elif name == "is":
            self._bind(first, self.formula(second))
        elif name in self._kinds and first == self._situation:
            self.names.append(name)
            if (
                isinstance(self._state, UserFeatures)
                and name in self._state.kinds
                and type(second) is not Var
            ):
                # A callable may give 1 and then 1.0, which differ in Prolog.
                self._tests.append(
                    lambda values: values[name] == second and type(values[name]) is type(second)
                )
            elif isinstance(second, int) and self._kinds[name] != "real":
                self._tests.append(lambda values: values[name] == second)
            elif self._kinds[name] != "label":
                self._bind(second, operator.itemgetter(name))
            else:
                raise NotNumericError
        else:
            raise NotNumericError

    def _bind(self, variable: Term, value: Formula) -> None:
        if not isinstance(variable, Var) or variable in (*self._values, self._situation, ANONYMOUS):
            raise NotNumericError
        self._values[variable] = value

    def formula(self, term: Term) -> Formula:
        """Compile an arithmetic term over the clause's variables."""
        if isinstance(term, int | float):
            return lambda values: term
        if isinstance(term, Var) and term in self._values:
            return self._values[term]
        if isinstance(term, Struct) and (function := _ARITHMETIC.get((term.functor, len(term.args)))):
            return self._applied(function, *term.args)
        raise NotNumericError

    def _applied(self, function: Callable[..., Any], first: Term, second: Term = None) -> Formula:
        left = self.formula(first)
        if second is None:
            return lambda values: function(left(values))
        if isinstance(second, int | float):
            return lambda values: function(left(values), second)
        right = self.formula(second)
        return lambda values: function(left(values), right(values))

    def holds(self, values: Values) -> bool:
        for test in self._tests:  # noqa: SIM110 (`all` takes twice as long.)
            if not test(values):
                return False
        return True

    def holds_where(self, columns: Values) -> Any:
        """A column of truth values, or one for all steps if the clause reads nothing."""
        holds = np.True_
        for test in self._tests:
            holds = holds & test(columns)
        return holds


class NumericClauses:
    """Several clauses about the same situations. The describer must have described one already.

    Attributes:
        takes_columns: Whether `columns` can be used. A user's callable gives one step's features at a time.
    """

    def __init__(self, clauses: Sequence[Clause], describer: Describer) -> None:
        if describer.is_relational:
            raise NotNumericError
        self._state, self._components = describer.state_features, describer.components
        self._action_components = Components(describer.action_space)
        self.clauses = [NumericClause(clause, describer) for clause in clauses]
        names = {name for clause in self.clauses for name in clause.names}
        self._of_state, self._of_action = (
            {name: place for place, name in enumerate(features.kinds) if name in names}
            for features in (self._state, describer.action_features)
        )
        self.takes_columns = not (self._of_state and isinstance(self._state, UserFeatures))

    def values(self, observation: Any, old_action: Any) -> Values:
        """One step's features."""
        if not self.takes_columns:
            values = self._state.values(observation)
        elif self._of_state:
            is_array = isinstance(observation, np.ndarray)
            numbers = observation if is_array else self._components.vector(observation)
            values = {name: numbers.item(place) for name, place in self._of_state.items()}
            if not math.isfinite(sum(values.values())):
                values = self._state.values(observation, self._of_state)  # It refuses NaN.
        else:
            values = {}
        for name, place in self._of_action.items():
            values[name] = old_action.item(place)
        return values

    def columns(self, numbers: Any, old_actions: Any) -> Values:
        """The features of a batch, from the components of its observations and of its old actions."""
        pairs = (numbers, self._of_state), (old_actions, self._of_action)
        return {name: rows[:, place : place + 1] for rows, places in pairs for name, place in places.items()}

    def batch_columns(self, observations: Any, old_actions: Any) -> Values | None:
        """The `columns`, or None where going step by step is quicker or is needed."""
        if len(observations) < 4 or not self.takes_columns:
            return None
        numbers = self._components.rows(observations)
        if not np.isfinite(numbers).all():
            return None
        return self.columns(numbers, self._action_components.rows(old_actions) if self._of_action else None)
