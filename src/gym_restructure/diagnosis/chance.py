"""Knobs that change how much a step varies, and not its mean: a gusty wind, or the size of a noise.

They are fitted by the method of simulated moments, to the mean squared error of each output.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.knobs import Knob, Values, without
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.steps import Rows, evenly

_ROWS, _DRAWS = 10, 48
_PROBED_ROWS, _PROBED_DRAWS = 5, 8
_BLOCK = 40
"""A disturbance may vary slowly, so steps count as independent only in blocks of this many."""
_LEAST_GAIN = 0.75
"""The share of the mismatch in variances that the knobs must remove."""


class ChanceFit(NamedTuple):
    """New knobs with their values, and the variance of the position of each that is smooth."""

    values: dict[Knob, Any]
    variances: dict[Knob, float]

    @classmethod
    def of(cls, values: Values, variances: dict[Knob, float]) -> ChanceFit:
        marked = {replace(knob, has_slope=False, adds_chance=True): value for knob, value in values.items()}
        return cls(marked, variances)


def calm_rows(spreads: Floats) -> Rows:
    """A disturbance shows best at the steps that vary least without it."""
    sizes = np.log(spreads[:, :-1]).sum(axis=1)
    return np.flatnonzero(sizes <= np.quantile(sizes, 0.35, method="higher") + 1e-6)


class _Moments:
    def __init__(self, replay: Replay, values: Values, errors: Floats, spreads: Floats) -> None:
        self._replay, self._values = replay, values
        self._calm = calm_rows(spreads)
        self._floor = np.median(spreads[self._calm, :-1] ** 2, axis=0)
        squares = np.nan_to_num(errors[self._calm, :-1]) ** 2
        squares = np.minimum(squares, 4 * np.quantile(squares, 0.8, axis=0))
        self._seen = np.log(np.maximum(squares.mean(axis=0), self._floor))
        blocks = [
            squares[self._calm // _BLOCK == block].mean(axis=0) for block in np.unique(self._calm // _BLOCK)
        ]
        self.variances = (
            np.var(blocks, axis=0) / np.exp(2 * self._seen) / max(len(blocks) - 1, 1) + 1 / _DRAWS
        )
        self._rows = evenly(self._calm, _ROWS)
        self._base = self._variance(values)

    def _samples(self, values: Values, rows: Rows, draws: int) -> Floats:
        self._replay.simulator.check_time()
        return np.nan_to_num([self._replay.sample(values, rows, draw)[:, :-2] for draw in range(draws)])

    def _variance(self, values: Values) -> Floats:
        return np.median(self._samples(values, self._rows, _DRAWS).var(axis=0, ddof=1), axis=0)

    def mismatch(self, values: Values) -> Floats:
        """For each output, the logarithm of the variance simulated over the variance seen."""
        return np.log(self._floor + np.maximum(self._variance(values) - self._base, 0)) - self._seen

    def only_scatters(self, values: Values, knob: Knob, value: Any) -> bool:
        rows = evenly(self._rows, _PROBED_ROWS)
        effects = self._samples({**values, knob: value}, rows, _PROBED_DRAWS) - self._samples(
            values, rows, _PROBED_DRAWS
        )
        effects /= np.sqrt(self._floor)
        scatter, shift = (
            np.median(effects.var(axis=0), axis=0).sum(),
            np.median(effects.mean(axis=0) ** 2, axis=0).sum(),
        )
        return bool(scatter > max(1.5 * shift, 0.5))


def chance_knobs(replay: Replay, values: Values, errors: Floats, spreads: Floats) -> ChanceFit | None:
    """Find knobs under which errors like these are what chance gives, or return None."""
    simulator = replay.simulator
    flags = [knob for knob in simulator.knobs if knob.is_flag and knob not in values]
    if not flags and not simulator.draws_numbers:
        return None
    moments, found = _Moments(replay, values, errors, spreads), dict(values)

    def cost(trial: Values) -> float:
        return float((moments.mismatch(trial) ** 2).sum())

    start = cost(found)
    for flag in flags:
        trial = found | {flag: not flag.before}
        if moments.only_scatters(found, flag, not flag.before) and cost(trial) < 0.9 * cost(found):
            found = trial
    if found == values and not simulator.draws_numbers:
        return None
    variances = {}
    sizes = [knob for knob in simulator.knobs if knob.is_smooth and knob not in values]
    for knob in [knob for knob in sizes if moments.only_scatters(found, knob, knob.probes[-1])]:
        trial, variance = _fitted(moments, found, knob)
        if abs(knob.position(trial[knob])) > 0.1 and cost(trial) < 0.9 * cost(found):
            found, variances[knob] = trial, variance
    if cost(found) > (1 - _LEAST_GAIN) * start or found == values:
        return None
    return ChanceFit.of(without(found, *values), variances)


def _fitted(moments: _Moments, values: Values, knob: Knob) -> tuple[dict[Knob, Any], float]:
    """Gauss-Newton in the logarithm of the knob's size, in which a log variance is nearly linear."""
    size = knob.before or knob.probes[0]
    for _ in range(4):
        here, near = (moments.mismatch({**values, knob: size * factor}) for factor in (1, np.exp(0.2)))
        slopes = (near - here) / 0.2
        # The outputs that it moves most are its own. In the others, it has to share the blame.
        weights = slopes**4 + 1e-12
        move = float(np.clip(-(weights * slopes) @ here / (weights @ slopes**2 + 1e-12), -2.5, 2.5))
        size = knob.value_at(knob.position(size * np.exp(move)))
        if abs(move) < 0.05:
            break
    variance = float(weights @ moments.variances / (weights @ slopes**2 + 1e-12))
    return {**values, knob: size}, variance * (1 if knob.scale == "log" else (size / knob.unit) ** 2)
