"""Rules on numbers, as arrays that a search can vary and run by the thousand. They leave as Prolog."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.features import OLD_ACTION, ComponentFeatures
from gym_restructure.core.words import SITUATION_VARIABLE
from gym_restructure.ilp import Clause, Struct, Term, Var
from gym_restructure.repairing.lab import Lab
from gym_restructure.repairing.patch import LEARNER, LinearLearner, Patch, instead

Floats = NDArray[np.float64]

DECISIVE = 2.0
"""A score that outweighs the old action's 1."""


@dataclass(frozen=True, eq=False)
class Rule:
    """Where `low <= row < high`, act on `weights @ [*row, 1]` as a `LinearLearner` does."""

    low: Floats
    high: Floats
    weights: Floats
    is_learner: bool = False

    @property
    def size(self) -> int:
        """How many numbers one reads in it."""
        return int(
            np.isfinite(self.low).sum() + np.isfinite(self.high).sum() + np.count_nonzero(self.weights)
        )


Rules = tuple[Rule, ...]


class Columns:
    """A situation as a row of numbers: the numeric features, then the old action."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.actions = lab, lab.actions
        values = lab.describer.values(lab.trials[0].episode.observations[0])
        self.features = [name for name, value in values.items() if not isinstance(value, str)]
        self._action_features = ComponentFeatures(self.actions.space, of_action=True)
        old = self._action_features.kinds if self.actions.is_continuous else [OLD_ACTION]
        self.names = [*self.features, *old]
        self.old = slice(len(self.features), len(self.names))
        self.outputs = self.actions.width if self.actions.is_continuous else len(self.actions.choices)

    def row(self, observation: Any, old_action: Any) -> Floats:
        values = self.lab.describer.values(observation)
        return np.array([*(values[name] for name in self.features), *self.actions.vector(old_action)])

    def everywhere(self, weights: Floats) -> Rule:
        return Rule(np.full(len(self.names), -np.inf), np.full(len(self.names), np.inf), weights)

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

    def rewirings(self) -> Iterator[Rules]:
        """Yield the ways to undo miswired controls, simplest first."""
        if self.actions.is_continuous:
            yield from ((self.everywhere(self.mixing(matrix)),) for matrix in _mixings(self.outputs))
            return
        for order in _orders(self.outputs):
            rules = []
            for old, new in enumerate(order):
                if old != new:
                    rules.append(self.everywhere(self.constant(self.actions.choices[new])))
                    rules[-1].low[-1], rules[-1].high[-1] = old, old + 1
            yield tuple(rules)

    def patch(self, rules: Rules) -> Patch:
        weights = next((rule.weights.tolist() for rule in rules if rule.is_learner), None)
        linear = weights and LinearLearner(tuple(self.features), tuple(map(tuple, weights)))
        return Patch(tuple(map(self._clause, rules)), linear=linear or None)

    def _clause(self, rule: Rule) -> Clause:
        body: list[Term] = []
        variables: dict[int, Var] = {}
        is_formula = self.actions.is_continuous and not rule.is_learner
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
        action: Term = LEARNER
        if is_formula:
            components = []
            for index, weights in enumerate(rule.weights.tolist()):
                formula = _formula(weights, variables)
                components.append(
                    Var(f"U{index + 1 if index else ''}") if isinstance(formula, Struct) else formula
                )
                body += [Struct("is", (components[-1], formula))] * isinstance(formula, Struct)
            action = Struct("action", tuple(components))
        elif not rule.is_learner:
            action = self.actions.term(self.actions.choices[int(rule.weights[:, -1].argmax())])
        return Clause(instead(action, SITUATION_VARIABLE), tuple(body))

    def _old_action_is(self, action: Any) -> list[Term]:
        description = self.lab.describer.description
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


def _orders(count: int) -> list[tuple[int, ...]]:
    """Every other order of up to 5 actions. Of up to 12: the swaps, the rotations and the reverse."""
    same = tuple(range(count))
    if count <= 5:
        orders = list(itertools.permutations(same))[1:]
    elif count <= 12:
        swaps = [{a: b, b: a} for a, b in itertools.combinations(same, 2)]
        orders = [tuple(swap.get(action, action) for action in same) for swap in swaps]
        orders += [same[shift:] + same[:shift] for shift in same[1:]] + [same[::-1]]
    else:
        orders = []
    return sorted(orders, key=lambda order: np.count_nonzero(np.subtract(order, same)))


def _mixings(width: int) -> list[Floats]:
    """Reversed, weakened, strengthened, swapped and turned axes."""
    same = np.eye(width)
    matrices = [-same, 2 * same, 0.5 * same]
    if 1 < width <= 8:
        matrices += [same - 2 * np.diag(axis) for axis in same]
        for a, b in itertools.combinations(range(width), 2):
            for signs in itertools.product((1, -1), repeat=2) if width <= 3 else [(1, 1)]:
                matrices.append(same.copy())
                matrices[-1][[a, b]] = same[[b, a]] * np.array(signs)[:, None]
    return matrices
