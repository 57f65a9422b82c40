"""Rules on numbers, as arrays that a search can vary and run by the thousand. They leave as Prolog."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.features import OLD_ACTION, ComponentFeatures
from gym_restructure.core.words import SITUATION_VARIABLE
from gym_restructure.fixes import ActionCorrection, Adjustment, Fix, Rules, chain
from gym_restructure.fixes.rules import instead
from gym_restructure.ilp import Clause, Struct, Term, Var
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.wirings import orders, wirings

Floats = NDArray[np.float64]

DECISIVE = 2.0
"""A score that outweighs the old action's 1."""


@dataclass(frozen=True, eq=False)
class ThresholdRule:
    """Where `low <= row < high`, act on `weights @ [*row, 1]` instead: a continuous action, or scores."""

    low: Floats
    high: Floats
    weights: Floats

    @property
    def size(self) -> int:
        """How many numbers one reads in it."""
        return int(
            np.isfinite(self.low).sum() + np.isfinite(self.high).sum() + np.count_nonzero(self.weights)
        )


RuleList = tuple[ThresholdRule, ...]


class Columns:
    """A situation as a row of numbers: the numeric features, then the old action."""

    def __init__(self, log: Log) -> None:
        self.log, self.actions = log, log.actions
        values = log.describer.values(log.episodes[0].observations[0])
        self.features = [name for name, value in values.items() if not isinstance(value, str)]
        self._action_features = ComponentFeatures(self.actions.space, of_action=True)
        old = self._action_features.kinds if self.actions.is_continuous else [OLD_ACTION]
        self.names = [*self.features, *old]
        self.old = slice(len(self.features), len(self.names))
        self.outputs = self.actions.width if self.actions.is_continuous else len(self.actions.choices)

    def row(self, observation: Any, old_action: Any) -> Floats:
        values = self.log.describer.values(observation)
        return np.array([*(values[name] for name in self.features), *self.actions.vector(old_action)])

    def everywhere(self, weights: Floats) -> ThresholdRule:
        return ThresholdRule(np.full(len(self.names), -np.inf), np.full(len(self.names), np.inf), weights)

    def constant(self, action: Any) -> Floats:
        weights = np.zeros((self.outputs, len(self.names) + 1))
        if self.actions.is_continuous:
            weights[:, -1] = np.round(self.actions.vector(action), 4)
        else:
            weights[self.actions.index(action), -1] = DECISIVE
        return weights

    def mixing(self, matrix: Floats) -> Floats:
        """The weights that give `matrix @ old_action`, for continuous actions."""
        weights = np.zeros((self.outputs, len(self.names) + 1))
        weights[:, self.old] = matrix
        return weights

    def rewirings(self) -> Iterator[RuleList]:
        """Yield the ways to undo miswired controls, simplest first."""
        if not self.actions.is_continuous:
            yield from map(self.reordering, orders(self.outputs))
            return
        for wiring in itertools.chain.from_iterable(wirings(self.outputs)):
            correction, matrix = ActionCorrection().adjusted(*wiring), np.zeros((self.outputs, self.outputs))
            for place in range(self.outputs):
                matrix[place, int(correction.value("source", place))] = correction.value("gain", place)
            yield (self.everywhere(self.mixing(matrix)),)

    def reordering(self, order: Sequence[int]) -> RuleList:
        """The rules that take action `order[i]` for action `i`."""
        rules = []
        for old, new in enumerate(order):
            if old != new:
                rules.append(self.everywhere(self.constant(self.actions.choices[new])))
                rules[-1].low[-1], rules[-1].high[-1] = old, old + 1
        return tuple(rules)

    def fix(self, rules: RuleList) -> Fix:
        """Leaves out any rule whose bounds have crossed, since it can never hold."""
        rules = tuple(rule for rule in rules if (rule.low < rule.high).all())
        correction = self._as_correction(rules[0]) if rules and self.actions.is_continuous else None
        return chain(Rules(tuple(map(self._clause, rules))) if correction is None else correction)

    def _as_correction(self, rule: ThresholdRule) -> Fix | None:
        """A rule that holds everywhere and only rescales the old action reads better as a correction."""
        mixing = rule.weights[:, self.old]
        if np.isfinite([rule.low, rule.high]).any() or rule.weights[:, : self.old.start].any():
            return None
        if (np.count_nonzero(mixing, axis=1) != 1).any():
            return None
        values = {
            "source": np.abs(mixing).argmax(axis=1),
            "gain": mixing.sum(axis=1),
            "offset": rule.weights[:, -1],
        }
        return ActionCorrection().adjusted(
            *(Adjustment(kind, at, float(value)) for kind in values for at, value in enumerate(values[kind]))
        )

    def _clause(self, rule: ThresholdRule) -> Clause:
        body: list[Term] = []
        variables: dict[int, Var] = {}
        is_formula = self.actions.is_continuous
        for column, (name, low, high) in enumerate(
            zip(self.names, rule.low.tolist(), rule.high.tolist(), strict=True)
        ):
            if name == OLD_ACTION and not self.actions.is_continuous:
                if low > -np.inf:
                    body += self._old_action_is(self.actions.choices[int(low)])
            elif low > -np.inf or high < np.inf or (is_formula and rule.weights[:, column].any()):
                variable = variables[column] = Var(f"V{len(variables) + 1 if variables else ''}")
                body.append(Struct(name, (SITUATION_VARIABLE, variable)))
                body += [Struct(">=", (variable, low))] * (low > -np.inf)
                body += [Struct("<", (variable, high))] * (high < np.inf)
        action: Term
        if is_formula:
            components = []
            for index, weights in enumerate(rule.weights.tolist()):
                formula = _formula(weights, variables)
                components.append(
                    Var(f"U{index + 1 if index else ''}") if isinstance(formula, Struct) else formula
                )
                body += [Struct("is", (components[-1], formula))] * isinstance(formula, Struct)
            action = Struct("action", tuple(components))
        else:
            action = self.actions.term(self.actions.choices[int(rule.weights[:, -1].argmax())])
        return Clause(instead(action, SITUATION_VARIABLE), tuple(body))

    def _old_action_is(self, action: Any) -> list[Term]:
        description = self.log.describer.description
        if description and description.action:
            term = self.actions.term(action)
            name, arguments = (term.functor, term.args) if isinstance(term, Struct) else (str(term), ())
            return [Struct(name, (*arguments, SITUATION_VARIABLE))]
        values = self._action_features.values(action)
        return [Struct(name, (SITUATION_VARIABLE, value)) for name, value in values.items()]


def _formula(weights: list[float], variables: dict[int, Var]) -> Term:
    parts = [
        (weights[column], variable) for column, variable in reversed(variables.items()) if weights[column]
    ]
    total: Term | None = None
    for weight, variable in [*parts, (weights[-1], None)] if weights[-1] or not parts else parts:
        factor = weight if total is None else abs(weight)
        part = factor if variable is None else variable if factor == 1 else Struct("*", (factor, variable))
        total = part if total is None else Struct("-" if weight < 0 else "+", (total, part))
    assert total is not None
    return total
