"""A flag that switches on hidden state, drawn anew for each episode: the phase of a wind, or its direction.

That state is a nuisance parameter. It is fitted for each episode, so that the flag and its sizes can be
judged by the steps. The twin does not keep it, and draws its own.
"""

from typing import NamedTuple

import numpy as np

from gym_restructure.diagnosis.attributes import Floats, Path, layers, read
from gym_restructure.diagnosis.chance import ChanceFit, calm_rows
from gym_restructure.diagnosis.contest import LEAST_NATS
from gym_restructure.diagnosis.fitting import Misfit
from gym_restructure.diagnosis.knobs import Knob, Values
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.simulator import Simulator, as_action
from gym_restructure.diagnosis.state import survey
from gym_restructure.diagnosis.steps import Rows, evenly

_RESETS = 160
_MOST_NUMBERS = 4
_ROWS, _LEAST_ROWS = 60, 10
"""The state is fitted to this many steps in all, and to at least this many of each episode."""
_REFINEMENTS = ((8, (-12, -8, -4, 4, 8, 12)), (4, (-2, -1, 1, 2)))
"""So many of the best draws are tried again, each moved by these multiples of its `unit`."""
_GAINS = np.exp(np.linspace(-2.5, 2.5, 251))
_SIZE_ERROR = 0.05
"""The standard error in a size's position that is allowed for, since the state is itself a fit."""


class _Drawn(NamedTuple):
    """A number that is drawn at each reset, as in `draws`, and then moves by `tick` at each step."""

    path: Path
    draws: Floats
    tick: float

    @property
    def unit(self) -> float:
        return abs(self.tick) or float(np.ptp(self.draws)) / len(self.draws) / 4


def drawn_state(simulator: Simulator, values: Values) -> dict[Path, float]:
    """The numbers that `values` add to the state and that advance steadily, if at all, with their ticks."""
    action = as_action(simulator.action_space, simulator.free[0].actions[0])
    surveys = []
    for seed in range(3):
        if simulator.tune(values, seed) is None:
            return {}
        for _ in range(3):
            surveys.append(survey(simulator.env))
            simulator.step_from(None, action)
    ticks = {}
    for path in surveys[0]:
        held = [each.get(path) for each in surveys]
        if simulator.layout.holds(path) or not all(isinstance(v, np.ndarray) and len(v) == 1 for v in held):
            continue
        table = np.reshape(np.array(held), (3, 3))
        if np.ptp(table[:, 0]) > 0 and np.allclose(np.diff(table), table[0, 1] - table[0, 0]):
            ticks[path] = float(table[0, 1] - table[0, 0])
    return ticks if len(ticks) <= _MOST_NUMBERS else {}


def _sampled_state(simulator: Simulator, values: Values) -> list[_Drawn]:
    ticks, draws = drawn_state(simulator, values), []
    for seed in range(_RESETS):
        simulator.check_time()
        if simulator.tune(values, seed) is not None:
            draws.append([read(layers(simulator.env), path) for path in ticks])
    return [_Drawn(path, each, ticks[path]) for path, each in zip(ticks, np.array(draws).T, strict=True)]


class _Fitter:
    def __init__(self, objective: Misfit[Replay]) -> None:
        self._objective = objective
        self._replay = replay = objective.replay
        owners = [id(run.episode) for run, rows in replay.steps.each_run() for _ in rows]
        numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        self._episodes = np.array([numbers[owner] for owner in owners])
        self.count = len(numbers)
        each, own = max(_ROWS // self.count, _LEAST_ROWS), (self._episodes == at for at in range(self.count))
        self.rows: Rows = np.concatenate(
            [evenly(np.flatnonzero(rows)[calm_rows(objective.spreads[rows])], each) for rows in own]
        )

    def hold(self, drawn: _Drawn, starts: Floats) -> None:
        """Give the number its value at the start of each episode."""
        values = starts[self._episodes] + drawn.tick * self._replay.steps.times
        self._replay.hold(self._replay.nuisance | {drawn.path: values.astype(drawn.draws.dtype)})

    def fit(self, values: Values, drawn: _Drawn) -> None:
        """Hold the best start for each episode. The size of its effect is free, but the same in all."""
        objective, rows = self._objective, self.rows

        def residuals(starts: Floats, draws: int | None = 1) -> Floats:
            self._replay.simulator.check_time()
            self.hold(drawn, starts)
            return objective.residuals(values, rows, draws)[:, :-1]

        starts = np.tile(drawn.draws[:, None], self.count).astype(float)
        tried = np.array([residuals(each) for each in starts])
        centre = tried.mean(axis=0)
        errors = centre + residuals(starts[0], None) - tried[0]
        # An output with a tiny noise floor must not decide alone.
        weights = 1 / (np.mean(errors**2, axis=0) + tried.var(axis=0).mean(axis=0) + 1)
        belongs = self._episodes[rows, None] == np.arange(self.count)

        def ranks() -> Rows:
            effects = centre - tried
            agreement, size = ((effects * each) @ weights @ belongs for each in (errors, effects))
            costs = _GAINS[:, None, None] ** 2 * size - 2 * _GAINS[:, None, None] * agreement
            return np.argsort(costs[costs.min(axis=1).sum(axis=1).argmin()], axis=0)

        for count, moves in _REFINEMENTS:
            best = np.take_along_axis(starts, ranks()[:count], axis=0)
            near = np.concatenate([best + drawn.unit * move for move in moves])
            starts, tried = np.vstack([starts, near]), np.vstack([tried, [residuals(each) for each in near]])
        self.hold(drawn, np.take_along_axis(starts, ranks()[:1], axis=0)[0])


def flag_with_nuisance(objective: Misfit[Replay], values: Values, flag: Knob) -> ChanceFit:
    """Fit the state that the flag adds, which `replay` then holds, and the sizes that act only with it."""
    replay, on = objective.replay, {**values, flag: not flag.before}
    state = _sampled_state(replay.simulator, on)
    fitter = _Fitter(objective)
    for drawn in state:
        fitter.hold(drawn, np.full(fitter.count, drawn.draws[0]))
    for drawn in state:
        fitter.fit(on, drawn)

    def acts(knob: Knob, base: Values) -> bool:
        old, new = (
            replay.sample(each, evenly(fitter.rows, 5)) for each in (base, {**base, knob: knob.probes[0]})
        )
        return not np.array_equal(old, new, equal_nan=True)

    smooth = [knob for knob in replay.simulator.knobs if knob.is_smooth and knob not in values]
    sizes = [knob for knob in smooth if acts(knob, on) and not acts(knob, values)]
    rows = evenly(replay.rows, 2 * _ROWS)
    fitted, cost = on, objective.cost(on, rows)
    for knob in sizes:  # One at a time, since two may have the same effect.
        fit = objective.fit(fitted | {knob: knob.before}, rows, 4)
        fitted, cost = fit if fit.cost < cost - LEAST_NATS else (fitted, cost)
    sizes = [knob for knob in sizes if knob in fitted]
    variances = np.diag(objective.covariance(fitted, sizes, rows)) + _SIZE_ERROR**2 if sizes else np.empty(0)
    changed = {
        knob: float(variance)
        for knob, variance in zip(sizes, variances, strict=True)
        if abs(knob.position(fitted[knob])) > 2 * np.sqrt(variance)
    }
    return ChanceFit.of({knob: fitted[knob] for knob in (flag, *changed)}, changed)
