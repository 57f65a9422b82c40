"""Forward selection: add the knob that best explains held-out steps, until only noise is left."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.chance import chance_knobs
from gym_restructure.diagnosis.conditions import learn_condition
from gym_restructure.diagnosis.fitting import BLOCK, Fit, Objective, advantage
from gym_restructure.diagnosis.knobs import Knob, Values
from gym_restructure.diagnosis.noise import noise_floor
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.residual import learn_residual, step_inputs
from gym_restructure.diagnosis.screening import QUICK_DRAWS, all_knobs, ranked
from gym_restructure.diagnosis.self_check import SelfCheck
from gym_restructure.diagnosis.simulator import OutOfTimeError
from gym_restructure.diagnosis.steps import Rows, evenly

MAX_CHANGES = 6
OUTLIER = 6.0
"""A step is mispredicted if an error is this many times the noise floor."""
SOME_ERROR = 2.0
"""A smaller excess over the noise floor may be an error in the estimate of that floor."""
LEAST_NATS, LEAST_STANDARD_ERRORS = 10.0, 3.0
"""What a change must gain on held-out steps."""

_SCREENED_ROWS, _FITTED_ROWS = 28, 120
_SHORTLIST, _FINALISTS = 7, 3
_AT_FLOOR = 1.35
_RARE = 0.03
_TIE = 2.0
_WEAK = 0.85
_SLIGHT = 0.02
_SHARED_ERROR = 0.3


class Stage(NamedTuple):
    """A hypothesis on the search's path, and its error at every row."""

    values: dict[Knob, Any]
    errors: Floats


def excess(errors: Floats, reference: Floats, spreads: Floats) -> float:
    """The mean squared error beyond the noise floor, in units of that floor.

    Each output's errors are capped near the largest in `reference`, so that no single step decides.
    """
    squares, known = (np.nan_to_num(each / spreads, nan=np.inf) ** 2 for each in (errors, reference))
    cap = np.clip(np.quantile(np.minimum(known, 1e30), 0.97, axis=0), OUTLIER**2, 1e18)
    return float(np.maximum(np.minimum(squares, cap).mean(axis=0) - _AT_FLOOR**2, 0).sum())


def _is_close(costs: Floats, best: Floats) -> bool:
    nats, standard_errors = advantage(costs, best)
    return nats < 2 * _TIE or (standard_errors < 2 and nats < 5 * LEAST_NATS)


class Search:
    """Finds the changes behind the steps of a `Replay`.

    Attributes:
        path: The hypotheses accepted, each with about one more change than the last. The first has none.
        rivals: For each knob accepted, the hypotheses that did nearly as well without it.
        variances: Those of the positions of the knobs that were fitted to the scatter of the steps.
    """

    def __init__(self, replay: Replay, check: SelfCheck, describer: Describer) -> None:
        self.replay, self._check, self._describer = replay, check, describer
        rows = replay.rows
        is_held_out = rows // min(BLOCK, max(len(rows) // 12, 1)) % 2 == 1
        self._train, self._held_out = rows[~is_held_out], evenly(rows[is_held_out], 2 * _FITTED_ROWS)
        self.path: list[Stage] = []
        self.rivals: dict[Knob, list[dict[Knob, Any]]] = {}
        self.variances: dict[Knob, float] = {}
        self.ran_out_of_time = False

    @property
    def values(self) -> dict[Knob, Any]:
        return self.path[-1].values

    @cached_property
    def knobs(self) -> list[Knob]:
        return all_knobs(self.replay)

    def adopt(self, values: Values) -> None:
        """Make `values` the hypothesis, and work out the hidden state and the noise floor under it."""
        errors = self.replay.follow(values)
        self.floor = noise_floor(self.replay, values, errors, self._check.errors)
        if not self._check.sees_rewards:
            self.floor.spreads[:, -1] = np.inf
        self.objective = Objective(self.replay, self.floor.spreads)
        self.residuals = self.objective.standard(errors, self.replay.rows)
        self.path.append(Stage(dict(values), errors))

    @property
    def mispredicted(self) -> Any:
        return np.abs(self.residuals).max(axis=1) > OUTLIER

    @property
    def is_at_floor(self) -> bool:
        errors = self.path[-1].errors
        if self.values and self.mispredicted.mean() < 2 * _RARE:
            # The steps on which the state is least known are the last to be predicted well.
            usual = errors[~self.mispredicted]
            if excess(usual, usual, self.floor.spreads[~self.mispredicted]) < SOME_ERROR / 2:
                return True
        offsets = np.abs(self.residuals.clip(-OUTLIER, OUTLIER).mean(axis=0))
        return bool(
            self.objective.scales(self.residuals).max() < _AT_FLOOR
            and self.mispredicted.mean() < _RARE
            and offsets.max() < max(0.3, 3 / np.sqrt(len(self.residuals)))
        )

    def excess(self, stage: Stage) -> float:
        return excess(stage.errors, self.path[0].errors, self.floor.spreads)

    def resume(self, values: Values) -> None:
        """Start from an earlier diagnosis, refitted."""
        self.path.append(Stage({}, self.replay.follow({})))
        self.adopt(values)
        self.path[-1] = self.refitted()

    def keep_rivals(self, rivals: dict[Knob, list[dict[Knob, Any]]]) -> None:
        """Let earlier rivals compete again, on the steps that there are now."""
        rows = evenly(self.replay.rows, 4 * _FITTED_ROWS)

        def costs(values: Values) -> Floats:
            return self.objective.costs(self.objective.residuals(values, rows))

        for knob, others in rivals.items():
            if knob not in self.values or not others:
                continue
            fits = [self.objective.fit(values, rows, 2) for values in [self.values, *others]]
            best = next(fit for fit in fits if fit.cost < min(each.cost for each in fits) + _TIE)
            winner = next((each for each in best.values if each not in self.values), knob)
            self.rivals[winner] = [
                fit.values
                for fit in fits
                if fit is not best and _is_close(costs(fit.values), costs(best.values))
            ]
            if best is not fits[0]:
                del self.path[-1]
                self.adopt(best.values)

    def refitted(self, rows: Rows | None = None) -> Stage:
        values = self.objective.fit(self.values, self.replay.rows if rows is None else rows, rounds=3).values
        errors = self.replay.errors(values, self.replay.rows)
        self.residuals = self.objective.standard(errors, self.replay.rows)
        return Stage(values, errors)

    def grow(self) -> None:
        """Add changes while they help."""
        weak = 0
        try:
            self._add_chance()
            while len(self.path) <= MAX_CHANGES + 2 and len(self.values) < MAX_CHANGES and weak < 2:
                if self.is_at_floor or (values := self._next_either_way()) is None:
                    break
                self.adopt(values)
                self.path[-1] = self.refitted(self._train)
                weak = (weak + 1) * (self.excess(self.path[-1]) > _WEAK * self.excess(self.path[-2]))
        except OutOfTimeError:
            self.ran_out_of_time = True

    def _add_chance(self) -> None:
        """Put the errors down to a knob of chance, unless they can be predicted from the state."""
        stage, replay, spreads = self.path[-1], self.replay, self.floor.spreads
        if self.excess(stage) < SOME_ERROR:
            return
        if (fit := chance_knobs(replay, stage.values, stage.errors, spreads)) is None:
            return
        learned = learn_residual(step_inputs(replay.steps), stage.errors, spreads)
        if learned is None or self.excess(Stage({}, learned[1])) > self.excess(stage) / 2:
            replay.is_random, self.variances = True, fit.variances
            self.adopt(stage.values | fit.values)

    def _next_either_way(self) -> dict[Knob, Any] | None:
        """Of two changes that cancel in some output, either alone makes that output worse.

        So if no knob helps much, try again with each output allowed some of the error of the worst.
        """
        replay, sharp = self.replay, self.objective

        def left(values: Values | None) -> float:
            errors = self.path[-1].errors if values is None else replay.errors(values, replay.rows)
            return self.excess(Stage({}, errors))

        found = self._next()
        changes = np.append(np.std(replay.steps.after - replay.steps.before, axis=0), 0)
        errors = np.median(np.abs(np.nan_to_num(self.path[-1].errors)), axis=0)
        allowance = _SHARED_ERROR * np.max(errors[changes > 0] / changes[changes > 0], initial=0) * changes
        if left(found) < max(left(None) / 2, SOME_ERROR) or np.all(
            allowance < 2 * np.median(sharp.spreads, axis=0)
        ):
            return found
        self.objective = Objective(replay, np.hypot(sharp.spreads, allowance))
        try:
            other = self._next()
        finally:
            self.objective = sharp
        return other if left(other) < _WEAK * left(found) else found

    def _held_out_costs(self, values: Values) -> Floats:
        return self.objective.costs(self.objective.residuals(values, self._held_out))

    def _is_better(self, values: Values, than: Values) -> bool:
        nats, standard_errors = advantage(self._held_out_costs(than), self._held_out_costs(values))
        return nats > LEAST_NATS and standard_errors > LEAST_STANDARD_ERRORS

    def _next(self) -> dict[Knob, Any] | None:
        """Successive halving: probe every knob on a few steps, fit the best, and refit the best of those."""
        objective, values = self.objective, self.values
        wrong = self._train[self.mispredicted[self._train]]
        telling = evenly(wrong if len(wrong) >= 6 else self._train, _SCREENED_ROWS)
        is_blurred = len(wrong) < 6  # Then the evidence is thin at each step, and more steps are needed.
        telling = evenly(self._train, 2 * _SCREENED_ROWS) if is_blurred else telling
        shortlist = {}
        for guess in ranked(objective, values, self.knobs, telling)[:_SHORTLIST]:
            self.replay.simulator.check_time()
            shortlist[next(iter(guess.values))] = objective.fit(
                values | guess.values, telling, 4, QUICK_DRAWS
            )
        leaders = sorted(shortlist, key=lambda knob: shortlist[knob].cost)[:_FINALISTS]
        # One that is far behind on these few steps will not catch up.
        start = objective.cost(values, telling, QUICK_DRAWS)
        gains = {knob: start - shortlist[knob].cost for knob in leaders}
        leaders = [knob for knob in leaders if gains[knob] >= 0.6 * gains[leaders[0]] - LEAST_NATS]
        rows = evenly(self._train, _FITTED_ROWS)
        finalists = {knob: objective.fit(shortlist[knob].values, rows, 4) for knob in leaders}
        for knob in sorted(finalists, key=lambda knob: finalists[knob].cost)[:1]:
            for form, other in self._forms(knob, finalists[knob].values):
                finalists[form] = objective.fit(other, rows, 2)
        for knob, other in [
            *((knob, shortlist[knob].values) for knob in leaders[:2]),
            *((k, values) for k in values),
        ]:
            if knob.condition is None and (local := self._conditional(knob, other)):
                finalists[list(local)[-1]] = objective.fit(local, rows, 2)
        return self._winner(finalists)

    def _forms(self, knob: Knob, values: Values) -> Iterator[tuple[Knob, dict[Knob, Any]]]:
        others = {each: value for each, value in values.items() if each != knob}
        gears = [each for each in self.knobs if each.variant == "gear" and each.target == knob.target]
        for form in [*knob.forms, *gears]:
            yield form, others | {form: values[knob]}

    def _winner(self, finalists: dict[Knob, Fit]) -> dict[Knob, Any] | None:
        costs = {knob: self._held_out_costs(fit.values) for knob, fit in finalists.items()}
        # Among equals, the simulator's own knobs come first, and wider ones before narrower.
        order = {knob: index for index, knob in enumerate(self.knobs)}
        totals = {
            knob: costs[knob].sum() + fit.cost + LEAST_NATS * (knob.condition is not None)
            for knob, fit in finalists.items()
        }
        tied = [knob for knob in finalists if totals[knob] < min(totals.values()) + _TIE]
        best = min(
            tied, key=lambda knob: (knob.part != "simulator", order.get(knob, len(order))), default=None
        )
        if best is None or not self._is_better(finalists[best].values, self.values):
            return None
        self.rivals[best] = [
            fit.values
            for knob, fit in finalists.items()
            if knob.name != best.name and (knob in tied or _is_close(costs[knob], costs[best]))
        ]
        return self._pruned(finalists[best].values)

    def _conditional(self, knob: Knob, values: Values, rows: Rows | None = None) -> dict[Knob, Any] | None:
        """If the knob helps at some steps and harms at others, learn which is which."""
        rows = evenly(self._train, 2 * _FITTED_ROWS) if rows is None else rows
        others = {each: value for each, value in values.items() if each != knob}
        without, within = (
            np.abs(self.objective.residuals(each, rows)).max(axis=1)
            for each in (others, others | {knob.where(None): values[knob]})
        )
        helped, harmed = (
            rows[(worse > OUTLIER) & (worse > 3 * better)]
            for worse, better in ((without, within), (within, without))
        )
        if min(len(helped), len(harmed)) < max(3, _RARE * (len(helped) + len(harmed))):
            return None
        steps = self.replay.steps
        positives, negatives = (
            [(steps.observations[row], steps.actions[row]) for row in side] for side in (helped, harmed)
        )
        condition = learn_condition(self._describer, positives, negatives, purity=0.9)
        return None if condition is None else others | {knob.where(condition): values[knob]}

    def settle(self) -> None:
        """Take back the last changes that are too weak to be believed, and fit the rest to all steps."""
        path = self.path
        kept = max([0, *(at for at in range(1, len(path)) if self._is_believable(path[at - 1], path[at]))])
        if kept < len(path) - 1:
            values = path[kept].values
            del path[kept:]
            self.adopt(values)
        if self.values:
            self._relearn_conditions()
            path[-1] = self.refitted()

    def _is_believable(self, before: Stage, after: Stage) -> bool:
        """While something else is wrong, a knob that helps only a little may just be standing in for it."""
        earlier, later = self.excess(before), self.excess(after)
        new = [knob for knob in after.values if knob not in before.values]
        if any(not knob.has_slope for knob in new) or (earlier > SOME_ERROR and later < earlier / 2):
            return True
        is_slight = all(knob.is_smooth and abs(knob.position(after.values[knob])) < _SLIGHT for knob in new)
        return later < SOME_ERROR and not is_slight

    def _relearn_conditions(self) -> None:
        """Learn each condition again, now from the held-out steps too."""
        values = self.values
        for knob in [knob for knob in values if knob.condition is not None]:
            other = self._conditional(knob, values, self.replay.rows)
            if other and self.objective.cost(other, self.replay.rows) <= self.objective.cost(
                values, self.replay.rows
            ):
                values = other
        self.path[-1] = self.path[-1]._replace(values=values)

    def _pruned(self, values: dict[Knob, Any]) -> dict[Knob, Any]:
        """Drop earlier changes that only stood in for the latest."""
        rows = evenly(self._train, _FITTED_ROWS)
        for knob in [knob for knob in list(values)[:-1] if knob.has_slope]:
            with suppress(OutOfTimeError):
                self.replay.simulator.check_time()
                fewer = self.objective.fit(
                    {k: value for k, value in values.items() if k != knob}, rows, 3
                ).values
                values = values if self._is_better(values, fewer) else fewer
        return values
