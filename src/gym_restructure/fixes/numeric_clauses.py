"""Clauses that only read features and do arithmetic, evaluated on a whole batch without a prover."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.prolog.arithmetic import COMPARISONS
from gym_restructure.prolog.terms import ANONYMOUS, Clause, Struct, Term, Var

_ARITHMETIC = {("+", 2): operator.add, ("-", 2): operator.sub, ("*", 2): operator.mul, ("-", 1): operator.neg}

Columns = Mapping[str, NDArray[Any]]
Formula = Callable[[Columns], Any]


class NotNumericError(Exception):
    """The clause needs a prover."""


class NumericClause:
    """A clause whose head's first argument is the situation. `names` are the features that it reads."""

    def __init__(self, clause: Clause, kinds: Mapping[str, str]) -> None:
        if not isinstance(clause.head, Struct) or not isinstance(clause.head.args[0], Var):
            raise NotNumericError
        self._situation, self._kinds = clause.head.args[0], kinds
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
            compare, left, right = COMPARISONS[name], self.formula(first), self.formula(second)
            self._tests.append(lambda columns: compare(left(columns), right(columns)))
        elif name == "is":
            self._bind(first, self.formula(second))
        elif name in self._kinds and first == self._situation:
            self.names.append(name)
            if isinstance(second, str | int) and self._kinds[name] != "real":
                self._tests.append(lambda columns: columns[name] == second)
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
            return lambda columns: term
        if isinstance(term, Var) and term in self._values:
            return self._values[term]
        if isinstance(term, Struct) and (function := _ARITHMETIC.get((term.functor, len(term.args)))):
            parts = [self.formula(argument) for argument in term.args]
            return lambda columns: function(*[part(columns) for part in parts])  # type: ignore[operator]
        raise NotNumericError

    def holds(self, columns: Columns, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
        for test in self._tests:
            among = among & test(columns)
        return among


class NumericClauses:
    """Several clauses about the same situations. The describer must have described one already."""

    def __init__(self, clauses: Sequence[Clause], describer: Describer) -> None:
        if describer.is_relational:
            raise NotNumericError
        self._state, self._action = describer.state_features, describer.action_features
        kinds = self._state.kinds | self._action.kinds
        self.clauses = [NumericClause(clause, kinds) for clause in clauses]
        names = dict.fromkeys(name for clause in self.clauses for name in clause.names)
        self._of_state = [name for name in names if name in self._state.kinds]
        self._of_action = [name for name in names if name not in self._state.kinds]

    def columns(self, observations: Any, old_actions: Any) -> Columns:
        columns: dict[str, NDArray[Any]] = {}
        if self._of_state:
            columns.update(
                zip(self._of_state, self._state.columns(observations, self._of_state), strict=True)
            )
        if self._of_action:
            values = self._action.columns(old_actions, self._of_action)
            columns.update(zip(self._of_action, values, strict=True))
        return columns
