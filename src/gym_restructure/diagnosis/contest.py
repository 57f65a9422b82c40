"""One round of the search: which single knob, added to those known, best explains held-out steps?"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.conditions import learn_condition
from gym_restructure.diagnosis.fitting import BLOCK, Fit, Misfit, advantage
from gym_restructure.diagnosis.interface import places, shared, siblings
from gym_restructure.diagnosis.knobs import Knob, Values, without
from gym_restructure.diagnosis.noise import OUTLIER
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.screening import screened
from gym_restructure.diagnosis.steps import Rows, evenly

LEAST_NATS, LEAST_STANDARD_ERRORS = 10.0, 3.0
"""What a change must gain on held-out steps."""
TIE = 2.0
"""Hypotheses within this many nats of each other are equals."""

FITTED_ROWS = 120
_SHORTLIST, _FINALISTS = 7, 3
_LEAST_FOR_CONDITION = 3
_PURITY = 0.9
_LEAST_GROUP = 3
"""Fewer motors or sensors with the same fault are named one by one."""


class Winner(NamedTuple):
    """The new knob, the hypothesis with it, and the knobs that did nearly as well in its place."""

    knob: Knob
    values: dict[Knob, Any]
    rivals: dict[Knob, Any]


def is_close(costs: Floats, best: Floats) -> bool:
    """Whether the steps, with these costs each, fail to rule a hypothesis out beside the best."""
    nats, standard_errors = advantage(costs, best)
    return nats < 2 * TIE or (standard_errors < 2 and nats < 5 * LEAST_NATS)


def split(rows: Rows) -> tuple[Rows, Rows]:
    """Rows to fit, and rows to hold out, in alternate blocks."""
    is_held_out = rows // min(BLOCK, max(len(rows) // 12, 1)) % 2 == 1
    return rows[~is_held_out], rows[is_held_out]


def with_condition(
    objective: Misfit[Replay], describer: Describer, values: Values, knob: Knob, rows: Rows
) -> dict[Knob, Any] | None:
    """If the knob mends some steps and spoils others, learn which. It comes last, under that rule."""
    others = without(values, knob)
    off, on = (
        np.abs(objective.residuals(each, rows)).max(axis=1)
        for each in (others, others | {knob.where(None): values[knob]})
    )
    mended, spoiled = (
        rows[(worse > OUTLIER) & (worse > 3 * better)] for worse, better in ((off, on), (on, off))
    )
    # Any wrong knob helps here and harms there. The right one leaves few steps wrong both ways.
    is_neither = (np.minimum(off, on) > OUTLIER) & (np.minimum(off, on) > 0.1 * np.maximum(off, on))
    if min(len(mended), len(spoiled)) < _LEAST_FOR_CONDITION or is_neither.sum() > len(mended) + len(spoiled):
        return None
    steps = objective.replay.steps
    positives, negatives = (
        [(steps.observations[row], steps.actions[row]) for row in side] for side in (mended, spoiled)
    )
    condition = learn_condition(describer, positives, negatives, _PURITY)
    return None if condition is None else others | {knob.where(condition): values[knob]}


class Contest:
    """Successive halving: probe every knob on a few steps, fit the best, and refit the best of those."""

    def __init__(
        self, objective: Misfit[Replay], values: Values, knobs: Sequence[Knob], describer: Describer
    ) -> None:
        self._objective, self._values, self._knobs, self._describer = (
            objective,
            dict(values),
            knobs,
            describer,
        )
        self._train, held_out = split(objective.replay.rows)
        self._held_out = evenly(held_out, 2 * FITTED_ROWS)
        self._fitted = evenly(self._train, FITTED_ROWS)

    def winner(self, telling: Rows, thorough: bool) -> Winner | None:
        """The best knob, if it is clearly better than none.

        Args:
            telling: The rows on which every knob is probed.
            thorough: Simulate each fault of the actuators, and do not estimate it from slopes.
        """
        screening = screened(self._objective, self._values, self._knobs, telling, thorough)
        leaders = self._leaders(screening.ranked, telling)
        finalists = {knob: self._objective.fit(values, self._fitted, 4) for knob, values in leaders.items()}
        for knob in sorted(finalists, key=lambda knob: finalists[knob].cost)[:1]:
            for form, values in self._forms(knob, finalists[knob].values):
                finalists[form] = self._objective.fit(values, self._fitted, 2)
        for knob in [knob for knob in screening.local if knob not in leaders]:
            leaders[knob] = self._objective.fit(self._values | screening.local, screening.mended, 4).values
        finalists |= self._conditional({**leaders, **dict.fromkeys(self._values, self._values)}, finalists)
        return self._best(
            {knob: fit for knob, fit in finalists.items() if not knob.is_absurd(fit.values[knob])}
        )

    def _leaders(self, guesses: list[Fit], rows: Rows) -> dict[Knob, dict[Knob, Any]]:
        objective, draws = self._objective, self._objective.replay.quick_draws
        fits = {}
        for guess in guesses[:_SHORTLIST]:
            objective.replay.simulator.check_time()
            fits[next(iter(guess.values))] = objective.fit(self._values | guess.values, rows, 4, draws)
        start = objective.cost(self._values, rows, draws)
        gains = {knob: start - fit.cost for knob, fit in fits.items() if not knob.is_absurd(fit.values[knob])}
        best = sorted(gains, key=lambda knob: -gains[knob])
        best[_FINALISTS:] = [knob for knob in best[_FINALISTS:] if gains[knob] > gains[best[0]] - 2 * TIE > 0]
        # One that is far behind on these few steps will not catch up.
        return {knob: fits[knob].values for knob in best if gains[knob] >= 0.6 * gains[best[0]] - LEAST_NATS}

    def _forms(self, knob: Knob, values: Values) -> Iterator[tuple[Knob, dict[Knob, Any]]]:
        stand_ins = [
            each for each in self._knobs if each.is_stand_in and each.target == knob.target and each != knob
        ]
        for form in [*knob.forms, *stand_ins]:
            yield form, without(values, knob) | {form: values[knob]}
        if group := self._group(knob, values):
            yield group, without(values, knob) | {group: values[knob]}

    def _group(self, knob: Knob, values: Values) -> Knob | None:
        """The same fault in other motors or sensors: each joins or leaves where that plainly helps."""
        others = without(values, knob)
        family = [each for each in siblings(knob, self._knobs) if each not in others]
        if len(family) <= _LEAST_GROUP:
            return None

        def cost(members: set[Knob]) -> float:
            self._objective.replay.simulator.check_time()
            return self._objective.cost(others | dict.fromkeys(members, values[knob]), self._fitted)

        first = members = set(family) if places(knob) is None else {knob}
        least = cost(members)
        for each in family * 2:  # One that was judged early may have been making up for a later one.
            if (toggled := cost(members ^ {each})) < least - LEAST_NATS:
                members, least = members ^ {each}, toggled
        if members == first or len(members) < _LEAST_GROUP:
            return None
        return shared([each for each in family if each in members])

    def _conditional(
        self, hypotheses: dict[Knob, dict[Knob, Any]], plain: dict[Knob, Fit]
    ) -> dict[Knob, Fit]:
        """The same knobs under learned conditions, where that takes most of the error away."""
        objective, fits = self._objective, {}

        def typical(values: Values) -> float:
            return float(
                np.minimum(np.abs(objective.residuals(values, self._held_out)).max(axis=1), 1e6).mean()
            )

        for knob, values in hypotheses.items():
            if knob.condition is not None or not knob.has_slope:
                continue
            objective.replay.simulator.check_time()
            if local := with_condition(
                objective, self._describer, values, knob, evenly(self._train, 2 * FITTED_ROWS)
            ):
                fit = objective.fit(local, self._fitted, 2)
                everywhere = plain[knob].values if knob in plain else self._values
                if typical(fit.values) < typical(everywhere) / 2:
                    fits[list(local)[-1]] = fit
        return fits

    def _costs(self, values: Values) -> Floats:
        return self._objective.costs(self._objective.residuals(values, self._held_out))

    def _is_better(self, values: Values, than: Values) -> bool:
        nats, standard_errors = advantage(self._costs(than), self._costs(values))
        # A robot that has fallen shows its fault in only a few steps, but by a great deal.
        return nats > LEAST_NATS and standard_errors > LEAST_STANDARD_ERRORS - (nats > 10 * LEAST_NATS)

    def _best(self, finalists: dict[Knob, Fit]) -> Winner | None:
        if not finalists or not len(self._held_out):
            return None
        costs = {knob: self._costs(fit.values) for knob, fit in finalists.items()}
        totals = {
            knob: costs[knob].sum() + fit.cost + LEAST_NATS * (knob.condition is not None)
            for knob, fit in finalists.items()
        }
        tied = [knob for knob in finalists if totals[knob] < min(totals.values()) + TIE]
        # Among equals, the simulator's own knobs come first, and wider ones before narrower.
        order = {knob.name: index for index, knob in reversed(list(enumerate(self._knobs)))}
        best = min(tied, key=lambda knob: (knob.part != "simulator", order.get(knob.name, len(order))))
        values = finalists[best].values
        if not self._is_better(values, self._values):
            return None
        rivals = {
            knob: fit.values[knob]
            for knob, fit in finalists.items()
            if knob.name != best.name and (knob in tied or is_close(costs[knob], costs[best]))
        }
        return Winner(best, self.pruned(values, best), rivals)

    def pruned(self, values: Values, kept: Knob) -> dict[Knob, Any]:
        """Drop the other changes that only stood in for `kept`."""
        for knob in [knob for knob in values if knob != kept and knob.has_slope]:
            fewer = self._objective.fit(without(values, knob), self._fitted, 3).values
            values = values if self._is_better(values, fewer) else fewer
        return dict(values)
