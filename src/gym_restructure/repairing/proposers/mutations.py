"""Small changes to a list of numeric rules, aimed at the decisions that are blamed for its failures."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gym_restructure.repairing import constants
from gym_restructure.repairing.models.threshold_rules import Columns, Floats, RuleList, ThresholdRule


class Mutator:
    def __init__(self, columns: Columns, rows: Floats, salience: Floats) -> None:
        self._columns, self._actions, self._rng = columns, columns.actions, columns.log.rng
        self._scale = np.maximum(rows.std(axis=0), 1e-6)
        self._digits = np.ceil(-np.log10(self._scale / 15)).astype(int)
        # A choice's index has no order, so it is tested only for equality.
        self._ordered = len(columns.names) if self._actions.is_continuous else len(columns.features)
        self._odds = np.append(salience, np.full(self._actions.width, salience.max(initial=0.1) / 2))

    def _pick(self, count: int, among: int) -> list[int]:
        """Draw up to `count` of the first `among` columns, the salient ones more often."""
        return np.argsort(self._rng.exponential(1 / self._odds[:among]))[:count].tolist()

    def mutate(self, rules: RuleList, suspects: Floats) -> RuleList:
        rng = self._rng
        if not rules or (len(rules) < constants.MAX_EVOLVED_RULES and rng.random() < 0.35):
            added = self._mirrored(suspects) if rng.random() < 0.25 else (self._new_rule(suspects),)
            place = 0 if rng.random() < 0.6 else rng.integers(len(rules) + 1)
            return (*rules[:place], *added, *rules[place:])[: constants.MAX_EVOLVED_RULES]
        place, kind = int(rng.integers(len(rules))), rng.random()
        rule = rules[place]
        if kind < 0.05:
            return (*rules[:place], *rules[place + 1 :])
        if kind < 0.1:
            rule = self._new_rule(suspects)
        elif kind < (0.45 if self._actions.is_continuous else 0.18):
            rule = replace(rule, weights=self._other_weights(rule.weights))
        else:
            rule = self._reshaped(rule, suspects[rng.integers(len(suspects))])
        changed = (*rules[:place], rule, *rules[place + 1 :])
        return self.mutate(changed, suspects) if rng.random() < 0.25 else changed

    def simplifications(self, rules: RuleList) -> Iterator[RuleList]:
        """Yield the rules with one rule, one bound or one term left out."""
        for place, rule in enumerate(rules):
            yield (*rules[:place], *rules[place + 1 :])
            for column in range(len(rule.low)):
                for side in ("low", "high") if column < self._ordered else ("both",):
                    if np.isfinite(rule.high if side == "high" else rule.low)[column]:
                        yield (*rules[:place], _opened(rule, column, side), *rules[place + 1 :])
            if self._actions.is_continuous:
                for term in np.argwhere(rule.weights):
                    weights = rule.weights.copy()
                    weights[tuple(term)] = 0
                    yield (*rules[:place], replace(rule, weights=weights), *rules[place + 1 :])

    def _bounded(self, rule: ThresholdRule, column: int, low: float, high: float) -> ThresholdRule:
        rule = replace(rule, low=rule.low.copy(), high=rule.high.copy())
        digits = self._digits[column]
        rule.low[column], rule.high[column] = round(low, digits) + 0.0, round(high, digits) + 0.0
        return rule

    def _for_old_action(self, rule: ThresholdRule, row: Floats) -> ThresholdRule:
        rule = replace(rule, low=rule.low.copy(), high=rule.high.copy())
        rule.low[-1], rule.high[-1] = row[-1], row[-1] + 1
        return rule

    def _new_rule(self, suspects: Floats) -> ThresholdRule:
        """A box around one suspect, or around all those in which the old policy does the same."""
        rng = self._rng
        rule = self._columns.everywhere(self._new_weights())
        row = suspects[rng.integers(len(suspects))]
        group = row[None]
        if not self._actions.is_continuous:
            if rng.random() < 0.5:
                group = suspects[suspects[:, -1] == row[-1]]
            if rng.random() < 0.4:
                rule = self._for_old_action(rule, row)
        low, high = np.quantile(group, [0.1, 0.9], axis=0)
        width, sides = rng.choice([0.1, 0.3, 1.0]), rng.choice([0.6, 1.0])
        for column in self._pick(int(rng.choice([1, 2, 2, 3])), self._ordered):
            below, above = np.where(
                rng.random(2) < sides, self._scale[column] * rng.exponential(width, 2), np.inf
            )
            rule = self._bounded(rule, column, low[column] - below, high[column] + above)
        return rule

    def _mirrored(self, suspects: Floats) -> RuleList:
        """Two rules that push opposite ways on the two sides of a feature, as a controller does."""
        rng = self._rng
        if not self._ordered:
            return (self._new_rule(suspects),)
        rule = (
            self._new_rule(suspects) if rng.random() < 0.5 else self._columns.everywhere(self._new_weights())
        )
        (column,) = self._pick(1, self._ordered)
        middle = 0.0 if rng.random() < 0.6 else suspects[rng.integers(len(suspects)), column]
        gap = self._scale[column] * rng.exponential(0.5) * (rng.random() < 0.5)
        if self._actions.is_continuous:
            opposite = rule.weights.copy()
            opposite[:, -1] *= -1
        else:
            opposite = self._new_weights()
        below = self._bounded(replace(rule, weights=opposite), column, -np.inf, middle - gap)
        return self._bounded(rule, column, middle + gap, np.inf), below

    def _reshaped(self, rule: ThresholdRule, suspect: Floats) -> ThresholdRule:
        rng = self._rng
        bounded = np.flatnonzero(np.isfinite(rule.low) | np.isfinite(rule.high))
        column = int(
            rng.choice(bounded) if len(bounded) and rng.random() < 0.75 else self._pick(1, len(rule.low))[0]
        )
        if column >= self._ordered:
            is_open = rule.low[column] == -np.inf
            return self._for_old_action(rule, suspect) if is_open else _opened(rule, column, "both")
        bounds, side = [rule.low[column], rule.high[column]], rng.integers(2)
        shift = self._scale[column] * rng.choice([0.07, 0.2, 0.6]) * rng.standard_normal()
        if np.isinf(bounds[side]) or rng.random() < 0.15:
            bounds[side] = suspect[column] + shift
        elif rng.random() < 0.1:
            bounds[side] = np.inf if side else -np.inf
        else:
            bounds[side] += shift
        return self._bounded(rule, column, *bounds)

    def _new_weights(self) -> Floats:
        rng = self._rng
        if not self._actions.is_continuous or rng.random() < 0.5:
            return self._columns.constant(self._actions.draw(rng))
        return self._other_weights(self._columns.mixing(np.eye(self._columns.outputs)), fresh=False)

    def _other_weights(self, weights: Floats, fresh: bool = True) -> Floats:
        rng = self._rng
        if not self._actions.is_continuous or (fresh and rng.random() < 0.15):
            return self._new_weights()
        weights = weights.copy()
        output = rng.integers(len(weights))
        used = np.flatnonzero(weights[output])
        column = rng.choice(used) if len(used) and rng.random() < 0.6 else self._term()
        low, high = self._actions.bounds
        unit = (high - low)[output] / 2 / np.append(self._scale, 1)[column]
        if weights[output, column] and rng.random() < 0.6:
            value = weights[output, column] * np.exp(0.5 * rng.standard_normal())
        else:
            value = weights[output, column] + unit * rng.choice([0.1, 0.4, 1.5]) * rng.standard_normal()
        weights[output, column] = float(
            f"{np.clip(value, -constants.MAX_GAIN * unit, constants.MAX_GAIN * unit):.2g}"
        )
        if not weights[output, :-1].any():
            weights[output, -1] = weights[output, -1].clip(low[output], high[output])
        return weights

    def _term(self) -> int:
        """Draw a column of the weights. The last is the constant."""
        return len(self._odds) if self._rng.random() < 0.25 else self._pick(1, len(self._odds))[0]


def _opened(rule: ThresholdRule, column: int, side: str) -> ThresholdRule:
    rule = replace(rule, low=rule.low.copy(), high=rule.high.copy())
    if side != "high":
        rule.low[column] = -np.inf
    if side != "low":
        rule.high[column] = np.inf
    return rule
