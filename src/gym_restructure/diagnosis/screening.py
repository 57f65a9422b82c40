"""A quick, rough ranking of every knob, from a probe or two on a few steps."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.fitting import Fit, Misfit
from gym_restructure.diagnosis.interface import (
    Sensors,
    observation_delay,
    sensor_knobs,
    sensor_swap,
)
from gym_restructure.diagnosis.knobs import Knob, Values
from gym_restructure.diagnosis.noise import OUTLIER
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.steps import Rows, evenly

_SENSOR_ROWS = 16
_MENDED = 0.1
_SWAPS_TRIED = 3
_FEW_MOTORS = 6
_MAX_SWAPPED_SENSORS = 64


def all_knobs(replay: Replay) -> list[Knob]:
    simulator, steps = replay.simulator, replay.steps
    observer = simulator.placer.observer
    spreads = np.maximum(steps.before.std(axis=0), simulator.free_observations.std(axis=0))
    # A count or a flag is not biased or scaled by a little.
    sensors = np.flatnonzero(
        (steps.before % 1 != 0).any(axis=0) | (simulator.free_observations % 1 != 0).any(axis=0)
    ).tolist()
    if len(sensors) > _MAX_SWAPPED_SENSORS and simulator.set_state is None:
        # Of so many sensors most are derived, and a fault in those shows plainly in their own errors.
        errors = np.abs(np.median(replay.errors({}, replay.rows, 1)[:, :-1], axis=0)) / (spreads + 1e-12)
        read = {*observer.channels.tolist(), *np.argsort(-np.nan_to_num(errors))[:4].tolist()}
        sensors = [index for index in sensors if index in read]
    sized = {index: float(spreads[index]) or 1.0 for index in sensors}
    return [
        *simulator.knobs_for(steps.history),
        observation_delay(),
        *sensor_knobs(
            simulator.observation_space, simulator.components.names, sized, steps.before.std(axis=0)
        ),
    ]


def _likely_swaps(replay: Replay, values: Values) -> Iterator[Knob]:
    """Rank all swaps of two sensors by a linear model of the old env, which costs no steps."""
    simulator, steps = replay.simulator, replay.steps
    size = steps.before.shape[1]
    if not 1 < size <= _MAX_SWAPPED_SENSORS:
        return
    rows, sensors = evenly(replay.rows, 100), Sensors.of(size, values)
    sides = (steps.before, steps.earlier), (steps.after, steps.before)
    before, after = (np.nan_to_num(sensors.corrected(side[rows], last[rows])) for side, last in sides)
    runs = [np.array([simulator.vector(each) for each in episode.observations]) for episode in simulator.free]
    inputs = np.concatenate([run[:-1] for run in runs])
    changes = np.concatenate([np.diff(run, axis=0) for run in runs])
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    slopes = np.linalg.lstsq(inputs, changes, rcond=1e-4)[0]
    usual = np.abs(changes - inputs @ slopes).mean(axis=0) + 1e-9

    def misfit(pair: tuple[int, int]) -> float:
        order = np.arange(size)
        order[list(pair)] = pair[::-1]
        errors = (after - before)[:, order] - before[:, order] @ slopes[:-1] - slopes[-1]
        return float(np.log(np.abs(errors).mean(axis=0) + usual).sum())

    for pair in sorted(itertools.combinations(range(size), 2), key=misfit)[:_SWAPS_TRIED]:
        yield sensor_swap(simulator.observation_space, simulator.components.names, pair)


class Screening(NamedTuple):
    """The knobs that have any effect on some rows.

    Attributes:
        ranked: Each with a first guess at its value, the most promising first.
        local: The one that mends the most rows, whatever it does to the others, as a change that holds under
            a condition would. It is empty unless that is half of them.
        mended: Those rows.
    """

    ranked: list[Fit]
    local: dict[Knob, Any]
    mended: Rows


class _Ranking:
    """Scores a probe by the best point on the line through it, with the known changes free to adjust."""

    def __init__(self, objective: Misfit[Replay], values: Values, rows: Rows) -> None:
        self.objective, self.values, self.rows = objective, values, rows
        self.draws = objective.replay.quick_draws
        self.base = objective.residuals(values, rows)
        self.quick = objective.residuals(values, rows, self.draws)
        self.known = objective.slopes(
            values, [knob for knob in values if knob.is_smooth and knob.has_slope], rows, self.draws
        )
        self.cost = objective.costs(self.base).sum()

    def simulated(self, knob: Knob, value: Any) -> Floats:
        return self.objective.residuals({**self.values, knob: value}, self.rows, self.draws) - self.quick

    def mended(self, knob: Knob, value: Any, effect: Floats) -> tuple[dict[Knob, Any], Rows]:
        """The value that the typical row calls for, and the rows from which it takes nearly all the error."""
        share = 1.0
        if knob.is_smooth:
            share = float(np.median(-(self.base * effect).sum(axis=1) / ((effect**2).sum(axis=1) + 1e-12)))
            value = knob.along(value, share)
        old, new = (np.abs(each).max(axis=1) for each in (self.base, self.base + share * effect))
        return {knob: value}, self.rows[(old > OUTLIER) & (new < _MENDED * old)]

    def best(self, knob: Knob, value: Any, effect: Floats) -> Fit:
        """The fit's cost is the change in cost for each row."""
        objective = self.objective
        fits = [(value, self.base + effect)]
        slopes = np.concatenate([self.known, effect[..., None]], axis=-1) if knob.is_smooth else self.known
        if slopes.shape[-1]:
            start = self.base if knob.is_smooth else self.base + effect
            move = objective.solve(start, slopes)
            along = knob.along(value, float(move[-1])) if knob.is_smooth else value
            fits.append((along, start + slopes @ move))
        costs = [objective.costs(residuals).sum() for _, residuals in fits]
        return Fit({knob: fits[int(np.argmin(costs))][0]}, float(min(costs) - self.cost) / len(self.rows))


def screened(
    objective: Misfit[Replay], values: Values, knobs: Sequence[Knob], rows: Rows, thorough: bool
) -> Screening:
    """Probe each knob on `rows`. With `thorough`, faults of actuators are simulated and not estimated."""
    replay = objective.replay
    ranking = _Ranking(objective, values, rows)
    # Sensors have many probes, and a fault in one shows at nearly every step.
    brief = _Ranking(objective, values, evenly(rows, _SENSOR_ROWS))
    is_box = isinstance(replay.steps.action_space, spaces.Box)
    is_few = is_box and np.size(replay.steps.actions[0]) <= _FEW_MOTORS
    if is_box:
        # A step is nearly linear in its action, so one set of slopes serves every fault of the actuators.
        slopes = replay.action_slopes(values, rows, replay.quick_draws) / objective.spreads[rows, :, None]
        slopes[np.isnan(replay.outputs[rows])] = 0
        executed = replay.executed(values)[rows]
    found = []
    local: list[tuple[dict[Knob, Any], Rows]] = [({}, rows[: len(rows) // 2])]
    for knob in [*knobs, *_likely_swaps(replay, values)]:
        if knob in values or (knob.is_stand_in and knob.part != "simulator"):
            continue
        replay.simulator.check_time()
        scorer, fits = brief if knob.part == "sensors" else ranking, []
        for value in knob.probes:
            # A swap moves actions furthest, where slopes tell least.
            is_simulated = is_few and (thorough or knob.scale == "choice")
            if is_box and knob.part == "actuators" and not is_simulated:
                effect = np.einsum(
                    "roa,ra->ro", slopes, executed - replay.executed({**values, knob: value})[rows]
                )
            else:
                effect = scorer.simulated(knob, value)
            if np.abs(effect).max() > 0.01:
                fits.append(scorer.best(knob, value, effect))
                local.append(scorer.mended(knob, value, effect))
        if fits:
            found.append(min(fits, key=lambda fit: fit.cost))
    return Screening(sorted(found, key=lambda fit: fit.cost), *max(local, key=lambda pair: len(pair[1])))
