"""Forward selection: add the knob that best explains held-out steps, until only noise is left."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.chance import chance_knobs
from gym_restructure.diagnosis.contest import (
    FITTED_ROWS,
    TIE,
    Contest,
    Winner,
    is_close,
    split,
    with_condition,
)
from gym_restructure.diagnosis.effects import Flags
from gym_restructure.diagnosis.findings import MAX_CHANGES
from gym_restructure.diagnosis.fitting import Misfit
from gym_restructure.diagnosis.interface import ACTION_LOSS
from gym_restructure.diagnosis.knobs import Knob, Values, without
from gym_restructure.diagnosis.losses import lost_commands
from gym_restructure.diagnosis.noise import AT_FLOOR, OUTLIER, SOME_ERROR, excess, noise_floor, sensor_noise
from gym_restructure.diagnosis.nuisance import drawn_state, flag_with_nuisance
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.residual import learn_residual, step_inputs
from gym_restructure.diagnosis.screening import all_knobs
from gym_restructure.diagnosis.self_check import SelfCheck
from gym_restructure.diagnosis.steps import Rows, evenly

_SCREENED_ROWS = 28
_RARE = 0.03
"""So small a share of mispredicted steps is to be expected of contacts."""
_SELDOM = 0.15
_WEAK = 0.85
"""A knob is weak if it leaves more than this share of the error. Two such in a row end the search."""
_NOISE_MARGIN = 1.5
_PLAIN_EFFECT, _AGREEMENT, _AGREEING = 3.0, 0.35, 0.85
_SLIGHT = 0.02
_SHARED_ERROR = 0.3
_CHANCE_FLOOR = 2.0
_OFTEN_TOUCHING = 0.25
_NUISANCE_LEAVES = 0.1
"""Hidden state that is fitted to each episode explains part of any slow error, so it must explain most."""


class Stage(NamedTuple):
    """A hypothesis on the search's path, and its error at every row."""

    values: dict[Knob, Any]
    errors: Floats


class Search:
    """Finds the changes behind the steps of a `Replay`.

    Attributes:
        path: The hypotheses accepted, each with about one more change than the last. The first has none.
        rivals: For each knob accepted, those that did nearly as well in its place, with their values.
        variances: Those of the positions of the knobs that were fitted to the scatter of the steps.
    """

    def __init__(self, replay: Replay, check: SelfCheck, describer: Describer) -> None:
        self.replay, self._check, self._describer = replay, check, describer
        self._train = split(replay.rows)[0]
        self.path: list[Stage] = []
        self.rivals: dict[Knob, dict[Knob, Any]] = {}
        self.variances: dict[Knob, float] = {}
        self._own_errors: Floats | None = None

    @property
    def values(self) -> dict[Knob, Any]:
        return self.path[-1].values

    @property
    def _is_in_contact(self) -> bool:
        return bool(self.replay.touching.mean() > _OFTEN_TOUCHING)

    @cached_property
    def _knobs(self) -> list[Knob]:
        return all_knobs(self.replay)

    def adopt(self, values: Values) -> None:
        """Make `values` the hypothesis, and work out the hidden state and the noise floor under it."""
        replay = self.replay
        replay.is_random = replay.simulator.is_random or any(knob.adds_chance for knob in values)
        errors = replay.follow(values)
        if self._own_errors is None:
            self._own_errors = self._check.errors
            if self._is_in_contact:
                noise = sensor_noise(errors, replay.steps)[0]
                self._own_errors = self._check.errors_in_contact(replay.steps, noise)
        self.floor = noise_floor(replay, values, errors, self._own_errors)
        if not self._check.sees_rewards:
            self.floor.spreads[:, -1] = np.inf
        self.reward_spreads = self.floor.spreads[:, -1].copy()
        # What an unforeseen ending pays is explained with the ending.
        self.floor.spreads[replay.endings != replay.steps.terminated, -1] = np.inf
        self.objective = Misfit(replay, self.floor.spreads)
        self.path.append(Stage(dict(values), errors))

    def restore(self) -> None:
        """Take the replay over again, after another search has used it."""
        self._go_back_to(len(self.path) - 1)

    def _go_back_to(self, index: int) -> None:
        values = self.path[index].values
        del self.path[index:]
        self.adopt(values)

    def resume(self, values: Values, rivals: dict[Knob, dict[Knob, Any]]) -> None:
        """Start from the knobs of an earlier diagnosis, refitted."""
        self.path.append(Stage({}, self.replay.follow({})))
        self.adopt({knob: value for knob, value in values.items() if knob.has_slope})
        self._refit(self.replay.rows)
        self.rivals = dict(rivals)

    def _refit(self, rows: Rows) -> None:
        if self.values:
            values = self.objective.fit(self.values, rows, rounds=3).values
            self.path[-1] = Stage(values, self.replay.errors(values, self.replay.rows))

    @property
    def residuals(self) -> Floats:
        return self.objective.standard(self.path[-1].errors, self.replay.rows)

    @property
    def mispredicted(self) -> Flags:
        return np.abs(self.residuals).max(axis=1) > OUTLIER

    @property
    def is_at_floor(self) -> bool:
        residuals, wrong = self.residuals, self.mispredicted
        rare = (
            _RARE
            + _NOISE_MARGIN * (np.abs(self.floor.errors / self.floor.spreads).max(axis=1) > OUTLIER).mean()
        )
        # The steps on which the state is least known are the last to be predicted well.
        if self._errs_in_under(rare + _RARE) and self.excess(self.path[0]) > 10 * SOME_ERROR:
            return True
        offsets = np.abs(residuals.clip(-OUTLIER, OUTLIER).mean(axis=0))
        most_offset = max(0.2, 3 / np.sqrt(len(residuals)))
        if self._is_in_contact:
            # The terrain is not the real one, and spoils whole stretches in the same direction.
            rare, most_offset = rare + 3 * _RARE, max(most_offset, 1.0)
        return bool(
            self.objective.scales(residuals).max() < AT_FLOOR
            and wrong.mean() < rare
            and offsets.max() < most_offset
        )

    def _errs_in_under(self, share: float) -> bool:
        """Whether there are changes, and they leave only noise in all but this share of the steps."""
        if not self.values or (wrong := self.mispredicted).mean() >= share:
            return False
        usual = self.residuals[~wrong]
        return excess(usual, usual, np.ones(1)) < SOME_ERROR / 2

    @property
    def _may_err_everywhere(self) -> bool:
        """A stand-in, a hidden phase and chance all spoil most steps, and take long to look for."""
        return not (self.is_at_floor or self._errs_in_under(_SELDOM) or self.replay.nuisance)

    def excess(self, stage: Stage) -> float:
        own, by_noise = (
            excess(each, self.path[0].errors, self.floor.spreads)
            for each in (stage.errors, self.floor.errors)
        )
        return max(own - _NOISE_MARGIN * by_noise, 0.0)

    def grow(self) -> None:
        """Add changes while they help."""
        weak = 0
        while len(self.path) <= MAX_CHANGES + 2 and len(self.values) < MAX_CHANGES and weak < 2:
            if self.replay.nuisance:
                break  # What is left is mostly the error in that fit, for which any knob may stand in.
            if self.is_at_floor or (winner := self._next()) is None:
                break
            self.rivals[winner.knob] = winner.rivals
            self.adopt(winner.values)
            self._refit(self._train)
            is_weak = self.excess(self.path[-1]) > _WEAK * self.excess(self.path[-2])
            weak = (weak + 1) * (is_weak and not self.is_consistent(winner.knob))

    def grow_otherwise(self) -> None:
        """If error is left that no contact excuses, start again without the first change.

        That one may only have stood in for two, and then no further knob can make up the difference.
        """
        if len(self.path) < 2 or not self._may_err_everywhere or self.replay.touching.any():
            return
        path, knobs, left = list(self.path), self._knobs, self.excess(self.path[-1])
        if left > self.excess(path[0]) / 2 and not any(map(self.is_consistent, self.values)):
            return  # What stands in for two explains much, and the time is needed for other searches.
        self._knobs = [knob for knob in knobs if knob not in path[1].values]
        try:
            self._go_back_to(0)
            self.grow()
        finally:
            self._knobs = knobs
            if not (self.is_at_floor and self.excess(self.path[-1]) <= left):
                self.path = path
                self.restore()

    def is_consistent(self, knob: Knob) -> bool:
        """Whether most steps, each taken alone, call for about the knob's fitted effect.

        That is so of a true change even beside others that are unexplained. A knob that stands in for
        something else is too much at some steps and too little at others.
        """
        if not knob.has_slope:
            return True  # It has passed a test of its own.
        rows = evenly(self.replay.rows, 4 * FITTED_ROWS)
        scales = self.objective.scales(self.residuals)
        off, on = (
            self.objective.residuals(each, rows) / scales
            for each in (without(self.values, knob), self.values)
        )
        off, on = off[:, :-1], on[:, :-1]  # One number a step, as the reward is, agrees too easily.
        sizes = ((off - on) ** 2).sum(axis=1)
        shown = sizes > _PLAIN_EFFECT**2
        shares = (off * (off - on)).sum(axis=1)[shown] / sizes[shown]
        return bool(shown.sum() >= FITTED_ROWS / 6 and np.mean(np.abs(shares - 1) < _AGREEMENT) >= _AGREEING)

    def keep_consistent(self) -> bool:
        """Drop the knobs that are not consistent, unless none is. Say whether any is."""
        kept = {knob: value for knob, value in self.values.items() if self.is_consistent(knob)}
        if kept and kept != self.values:
            del self.path[-1]
            self.adopt(kept)
            self._refit(self.replay.rows)
        return bool(kept)

    def _next(self) -> Winner | None:
        """Hold a contest on the mispredicted steps and, if no knob helps much, a more lenient one on all.

        Of two changes that cancel in some output, either alone makes that output worse. So the second contest
        allows each output some of the error of the worst.
        """
        replay, train = self.replay, self._train

        def left(winner: Winner | None) -> float:
            errors = self.path[-1].errors if winner is None else replay.errors(winner.values, replay.rows)
            return self.excess(Stage({}, errors))

        wrong = train[self.mispredicted[train]]
        # With few plain errors the evidence is thin at each step, and more steps are needed.
        telling = (
            evenly(wrong, _SCREENED_ROWS)
            if len(wrong) >= len(train) / 10
            else evenly(train, 2 * _SCREENED_ROWS)
        )
        first = Contest(self.objective, self.values, self._knobs, self._describer).winner(
            telling, thorough=False
        )
        if left(first) < max(left(None) / 2, SOME_ERROR):
            return first
        changes = np.append(np.std(replay.steps.after - replay.steps.before, axis=0), 0)
        errors = np.median(np.abs(np.nan_to_num(self.path[-1].errors)), axis=0)
        worst = np.max(errors[changes > 0] / changes[changes > 0], initial=0)
        lenient = Misfit(replay, np.hypot(self.floor.spreads, _SHARED_ERROR * worst * changes))
        telling = evenly(wrong if 3 <= len(wrong) < len(train) / 10 else train, _SCREENED_ROWS)
        second = Contest(lenient, self.values, self._knobs, self._describer).winner(telling, thorough=True)
        return second if left(second) < _WEAK * left(first) else first

    def add_losses(self) -> None:
        """Put the errors down to commands that were lost, if that explains most of them."""
        replay, stage = self.replay, self.path[-1]
        if self.is_at_floor or ACTION_LOSS in stage.values or (left := self.excess(stage)) < SOME_ERROR:
            return
        # A knob may have been standing in for the losses, and a fault of the actuators most easily.
        others = {
            knob: value
            for knob, value in stage.values.items()
            if knob.part != "actuators" and self.is_consistent(knob)
        }
        if (losses := lost_commands(self.objective, others)) is None:
            return
        replay.received, values = losses.history, others | {ACTION_LOSS: losses.chance}
        if self.excess(Stage({}, replay.errors(values, replay.rows))) < _NUISANCE_LEAVES * left:
            self.variances[ACTION_LOSS] = losses.variance
            self.adopt(values)

    def add_nuisance(self) -> None:
        """Put the errors down to a flag with hidden state of its own, if that leaves little of them."""
        replay = self.replay
        if not self._may_err_everywhere or (left := self.excess(self.path[-1])) < SOME_ERROR:
            return
        flags = [knob for knob in replay.simulator.knobs if knob.is_flag and knob not in self.values]
        for flag in [flag for flag in flags if drawn_state(replay.simulator, {flag: not flag.before})]:
            sound = {knob: value for knob, value in self.values.items() if self.is_consistent(knob)}
            fit = None
            try:
                found = flag_with_nuisance(self.objective, sound, flag)
                errors = replay.errors(sound | found.values, replay.rows)
                if self.excess(Stage({}, errors)) < min(
                    _NUISANCE_LEAVES * self.excess(self.path[0]), left / 2
                ):
                    fit = found
            finally:
                if fit is None:
                    replay.hold({})
            if fit is not None:
                self.variances |= fit.variances
                self.adopt(sound | fit.values)
                return

    def add_chance(self) -> None:
        """Put the errors down to a knob of chance, unless they can be predicted from the state."""
        stage, replay, spreads = self.path[-1], self.replay, self.floor.spreads
        if not self._may_err_everywhere or self.excess(stage) < SOME_ERROR:
            return
        if (fit := chance_knobs(replay, stage.values, stage.errors, spreads)) is None:
            return
        learned = learn_residual(step_inputs(replay.steps), stage.errors, spreads)
        if learned is None or self.excess(Stage({}, learned[1])) > self.excess(stage) / 2:
            self.variances |= fit.variances
            self.adopt(stage.values | fit.values)
            if self.objective.scales(self.residuals).max() > _CHANCE_FLOOR:
                self._go_back_to(len(self.path) - 2)

    def settle(self) -> None:
        """Take back the last changes that are too weak to be believed, and fit the rest to all steps."""
        path, rows = self.path, self.replay.rows
        kept = max([0, *(at for at in range(1, len(path)) if self._is_believable(path[at - 1], path[at]))])
        if kept < len(path) - 1 and not (kept == 0 and self.keep_consistent()):
            self._go_back_to(kept)
        if len(self.values) > 1 and len(path) > 2:
            # Only now is the noise floor known well.
            fewer = Contest(self.objective, {}, (), self._describer).pruned(
                self.values, list(self.values)[-1]
            )
            path[-1] = path[-1]._replace(values=fewer)
        for knob in [knob for knob in self.values if knob.condition is not None]:
            # The held-out steps sharpen the condition too.
            other = with_condition(self.objective, self._describer, self.values, knob, rows)
            if other and self.objective.cost(other, rows) <= self.objective.cost(self.values, rows):
                path[-1] = path[-1]._replace(values=other)
        self._refit(rows)
        for knob in [knob for knob in self.values if self.rivals.get(knob)]:
            self._rematch(knob)

    def _is_believable(self, before: Stage, after: Stage) -> bool:
        """While something else is wrong, a knob that helps only a little may just be standing in for it."""
        earlier, later = self.excess(before), self.excess(after)
        new = [knob for knob in after.values if knob not in before.values]
        if any(not knob.has_slope for knob in new):
            return True
        if all(knob.is_smooth and abs(knob.position(after.values[knob])) < _SLIGHT for knob in new):
            return later < SOME_ERROR < earlier / 50
        return later < max(SOME_ERROR, earlier / 2)

    def _rematch(self, knob: Knob) -> None:
        """Let a knob and its rivals compete again, on more steps and beside all the other changes."""
        objective, rows = self.objective, evenly(self.replay.rows, 4 * FITTED_ROWS)
        entrants = {knob: self.values[knob], **without(self.rivals[knob], *self.values)}
        others = without(self.values, knob)
        fits = {each: objective.fit(others | {each: value}, rows, 2) for each, value in entrants.items()}
        costs = {each: objective.costs(objective.residuals(fit.values, rows)) for each, fit in fits.items()}
        best = next(each for each in fits if fits[each].cost < min(fit.cost for fit in fits.values()) + TIE)
        self.rivals[best] = {
            each: fits[each].values[each]
            for each in without(fits, best)
            if is_close(costs[each], costs[best])
        }
        if best != knob:
            self.path[-1] = Stage(fits[best].values, self.replay.errors(fits[best].values, self.replay.rows))
