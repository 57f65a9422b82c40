"""Diagnosis by playing each episode again from its seed, which also restores its hidden state and its chance.

It works only if the real env obeys seeds and has no sensor noise. Nothing is assumed: a hypothesis counts
only as far as it reproduces the log, number for number.

Knobs are fitted to the earliest mismatches. If the log is never reproduced, another method takes over.
"""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.findings import MAX_CHANGES, OUT_OF_TIME, Findings
from gym_restructure.diagnosis.fitting import Misfit
from gym_restructure.diagnosis.interface import Actuators, Sensors, sensor_knobs
from gym_restructure.diagnosis.knobs import Knob, Values, without
from gym_restructure.diagnosis.simulator import OutOfTimeError, Simulator, as_action
from gym_restructure.diagnosis.steps import RealSteps, Rows, StepRange
from gym_restructure.diagnosis.study import Study

_METHOD = "whole episodes from their seeds"
_TOLERANCE, _ROUNDING = 1e-4, 1e-6
"""A number is reproduced if it is within these shares of its spread, plus its size."""
_FITTED_EPISODES = 8
_WRONG_NUMBERS, _MOST_AHEAD = 32, 12
"""A fit looks past the first mismatch far enough to see this many wrong numbers, or this many steps."""
_LEAST_GAIN = 2.0
"""A knob must make the typical wrong number this many times nearer."""
_ROUNDS, _LEADERS = 8, 3
_MOST_DIGITS = 7
_TRACED_EPISODES, _TRACED_STEPS = 3, 20


def seeded_runs(episodes: Sequence[Episode], most: int) -> list[StepRange]:
    """The latest episodes that have a seed, up to `most` steps."""
    runs: list[StepRange] = []
    for episode in reversed(episodes):
        if episode.seed is not None and len(episode) and most > 0:
            runs.append(StepRange(episode, 0, min(len(episode), most)))
            most -= len(episode)
    return runs[::-1]


class SeededReplay:
    """Predicts whole episodes from their seeds and actions. An episode has a row for each observation.

    Args:
        played: Where predictions are kept, so that a later fit need not play the same episodes again.

    Attributes:
        real: The observation, the reward and 1 for an ending. NaN stands for what is not known.
        tolerances: How far a prediction of each observation and reward may be off.
        episodes: The rows of each episode.
    """

    is_random = False

    def __init__(self, simulator: Simulator, steps: RealSteps, played: dict[Any, Floats]) -> None:
        self.simulator, self.steps = simulator, steps
        outputs = np.column_stack([steps.outputs, np.where(steps.may_be_timed_out, np.nan, steps.terminated)])
        self._steps = [np.array(rows) for _, rows in steps.each_run()]
        parts = [np.vstack([[*steps.before[rows[0]], np.nan, 0], outputs[rows]]) for rows in self._steps]
        self.real = np.concatenate(parts)
        self.episodes = np.split(np.arange(len(self.real)), np.cumsum([len(part) for part in parts])[:-1])
        spreads = np.append(simulator.free_observations.std(axis=0), np.nan_to_num(steps.rewards).std())
        sizes = np.abs(np.nan_to_num(self.real[:, :-1]))
        self.tolerances = _TOLERANCE * np.where(spreads > 0, spreads, 1) + _ROUNDING * sizes
        self._played = played
        self._scripts = [(run.episode.seed, pickle.dumps(run.episode.actions)) for run in steps.runs]

    def _key(self, values: Values, episode: int) -> Any:
        return frozenset(item for item in values.items() if item[0].part != "sensors"), self._scripts[episode]

    def forget_all_but(self, *hypotheses: Values) -> None:
        kept = {self._key(values, episode) for values in hypotheses for episode in range(len(self.episodes))}
        for key in self._played.keys() - kept:
            del self._played[key]

    def _play(self, values: Values, episode: int, length: int, until_wrong: bool = False) -> Floats:
        """The first `length` rows of an episode, or fewer with `until_wrong`."""
        simulator, rows = self.simulator, self.episodes[episode]
        sensors = Sensors.of(self.steps.before.shape[1], values)

        def sensed(outputs: Floats) -> Floats:
            return np.concatenate([sensors.reading(outputs[..., :-2]), outputs[..., -2:]], axis=-1)

        key = self._key(values, episode)
        if len(known := self._played.get(key, np.empty((0, self.real.shape[1])))) >= length or (
            until_wrong and self.mismatches(sensed(known), rows[: len(known)]).any()
        ):
            return sensed(known[:length])
        simulator.check_time()
        space, steps = simulator.action_space, self._steps[episode][: length - 1]
        actions = self.steps.history[steps[0] : steps[-1] + 1] if len(steps) else []
        if len(steps) and any(knob.part == "actuators" for knob in values):
            actions = Actuators.of(space, values).executed(space, actions, np.arange(len(steps)))
        outputs = np.full((length, self.real.shape[1]), np.nan)
        first = simulator.tune(values, int(self.steps.runs[episode].episode.seed or 0))
        if first is not None and len(start := simulator.vector(first)) == outputs.shape[1] - 2:
            outputs[0] = *start, 0, 0
        for time, action in enumerate(actions):
            if np.isnan(outputs[time]).any():
                break
            if until_wrong and self.mismatches(sensed(outputs[time]), rows[time]).any():
                outputs = outputs[: time + 1]
                break
            simulator.check_time()
            outputs[time + 1] = simulator.outputs(simulator.step_from(None, as_action(space, action), None))
        self._played[key] = outputs
        return sensed(outputs)

    def mismatches(self, predicted: Floats, rows: Any) -> Any:
        """Which numbers of `rows` are not reproduced."""
        real = self.real[rows]
        is_near = np.abs(real - predicted)[..., :-1] <= self.tolerances[rows]
        return ~np.concatenate([is_near, (real == predicted)[..., -1:]], axis=-1) & ~np.isnan(real)

    def predicted(self, values: Values, rows: Rows) -> Floats:
        parts = []
        for episode, own in enumerate(self.episodes):
            if len(times := rows[(rows >= own[0]) & (rows <= own[-1])] - own[0]):
                parts.append(self._play(values, episode, times[-1] + 1)[times])
        return np.concatenate(parts)

    def errors(self, values: Values, rows: Rows, draws: int | None = None) -> Floats:
        real = self.real[rows, :-1]
        return np.where(np.isnan(real), 0.0, real - self.predicted(values, rows)[:, :-1])

    def reproduces(self, values: Values, rows: Rows) -> bool:
        return not self.mismatches(self.predicted(values, rows), rows).any()

    def followed(self, values: Values) -> list[Rows]:
        """The rows of each episode up to its first mismatch, and with it."""
        followed = []
        for episode, rows in enumerate(self.episodes):
            predicted = self._play(values, episode, len(rows), until_wrong=True)
            wrong = np.flatnonzero(self.mismatches(predicted, rows[: len(predicted)]).any(axis=1))
            followed.append(rows[: wrong[0] + 1] if len(wrong) else rows)
        return followed

    def parted(self, values: Values) -> list[Rows]:
        """The same, of only the episodes that have a mismatch. The shortest come first."""
        return sorted((rows for rows in self.followed(values) if not self.reproduces(values, rows)), key=len)

    def traces(self, values: Values) -> Floats:
        """A prediction for each logged step. It is NaN after a mismatch, but for enough to show a drift."""
        traces, followed = np.full(self.real.shape, np.nan), self.followed(values)
        for episode, own in enumerate(self.episodes[:_TRACED_EPISODES]):
            followed[episode] = own[: len(followed[episode]) + _TRACED_STEPS]
        rows = np.concatenate(followed)
        traces[rows] = self.predicted(values, rows)
        return np.delete(traces, [rows[0] for rows in self.episodes], axis=0)[:, :-1]


class _Search:
    """Mends the earliest mismatches, a knob at a time, and then follows the episodes further.

    Attributes:
        values: The last hypothesis that reproduced all the rows to which it was fitted.
        rows: Those rows.
    """

    def __init__(self, replay: SeededReplay) -> None:
        self._replay, self.objective = replay, Misfit(replay, replay.tolerances)
        self.values: dict[Knob, Any] = {}
        self.rivals: dict[Knob, dict[Knob, Any]] = {}
        self.rows: Rows = np.empty(0, dtype=np.int64)

    def run(self) -> None:
        replay, values = self._replay, self.values
        for _ in range(2 * MAX_CHANGES):
            if len(values) >= MAX_CHANGES or not (parted := replay.parted(values)[:_FITTED_EPISODES]):
                return
            lasts = np.sort([rows[-1] for rows in parted])
            wrong = replay.mismatches(replay.predicted(values, lasts), lasts).sum()
            ahead = min(_WRONG_NUMBERS // wrong, _MOST_AHEAD)
            near = np.union1d(self.rows, np.concatenate(parted))
            further = [
                own[: len(rows) + ahead] for rows in parted for own in replay.episodes if own[0] == rows[0]
            ]
            far = np.union1d(near, np.concatenate(further))
            if (better := self._improved(values, parted[0], near, far)) is None:
                return
            values = better
            if replay.reproduces(values, far):
                self.values = values = self._simplest(values, far)
                self.rows = far

    def _improved(self, values: Values, soonest: Rows, near: Rows, far: Rows) -> dict[Knob, Any] | None:
        """The best hypothesis with at most one more change. Far from a mismatch, a fit has false minima."""
        replay, objective = self._replay, self.objective
        if values and replay.reproduces(refitted := objective.fit(values, far, _ROUNDS).values, far):
            return refitted
        fits = self._entrants(values, soonest, near)
        for rows in (near, far):
            fits = {knob: objective.fit(fit, rows, _ROUNDS).values for knob, fit in fits.items()}
            if exact := self._exact(fits, near, far):
                return exact
        # Of two changes that cancel in some output, neither helps much alone. Pairs are many, so they are
        # tried only if a start has shown that seeds are obeyed.
        leaders = sorted(fits, key=lambda knob: objective.cost(fits[knob], far))[:_LEADERS]
        for leader in leaders if len(soonest) > 1 else ():
            pairs = {
                knob: objective.fit(fits[leader] | {knob: knob.before}, far, _ROUNDS).values
                for knob in fits
                if knob.is_smooth and knob not in fits[leader]
            }
            if exact := self._exact(pairs, near, far):
                return exact
        is_wrong = np.abs(objective.residuals(values, far)) > 1

        def distance(trial: Values) -> float:
            return float(np.log1p(np.abs(objective.residuals(trial, far))).sum() / max(is_wrong.sum(), 1))

        nearest = min(fits.values(), key=distance, default=dict(values))
        return nearest if distance(nearest) < distance(values) - np.log(_LEAST_GAIN) else None

    def _exact(self, fits: dict[Knob, dict[Knob, Any]], near: Rows, far: Rows) -> dict[Knob, Any] | None:
        """The smallest of the hypotheses that reproduce the rows. The others become its rivals."""
        exact = [
            knob for knob in fits if all(self._replay.reproduces(fits[knob], rows) for rows in (near, far))
        ]
        if not exact:
            return None
        best, *rivals = sorted(exact, key=lambda knob: len(fits[knob]))
        self.rivals[best] = {each: fits[each][each] for each in rivals if each.name != best.name}
        return fits[best]

    def _entrants(self, values: Values, soonest: Rows, rows: Rows) -> dict[Knob, dict[Knob, Any]]:
        """A first guess with each knob that moves a wrong number, at the end of the rows `soonest`."""
        replay, steps = self._replay, self._replay.steps
        simulator = replay.simulator
        is_wrong = replay.mismatches(replay.predicted(values, soonest), soonest)[-1]

        def moves(base: Values, knob: Knob, value: Any) -> bool:
            old, new = (replay.predicted(each, soonest)[-1] for each in (base, {**base, knob: value}))
            return bool(np.isfinite(new).all() and (old != new)[is_wrong].any())

        readings = np.flatnonzero(is_wrong[:-2] & (steps.before % 1 != 0).any(axis=0))
        spreads = {index: float(steps.before[:, index].std()) or 1.0 for index in readings.tolist()}
        knobs = [
            *simulator.knobs_for(steps.history),
            *sensor_knobs(
                simulator.observation_space, simulator.components.names, spreads, steps.before.std(axis=0)
            ),
        ]
        entrants = {}
        for knob in [knob for knob in knobs if knob not in values]:
            if trials := [{**values, knob: value} for value in knob.probes if moves(values, knob, value)]:
                entrants[knob] = min(trials, key=lambda trial: self.objective.cost(trial, rows))
        idle = [knob for knob in simulator.knobs if knob.is_smooth and knob not in {*entrants, *values}]
        for flag in [knob for knob in entrants if knob.is_flag]:
            # A flag may switch on an effect whose size has changed too.
            on = entrants[flag]
            entrants[flag] = on | {knob: knob.before for knob in idle if moves(on, knob, knob.probes[0])}
        return entrants

    def _simplest(self, values: dict[Knob, Any], rows: Rows) -> dict[Knob, Any]:
        """Drop the knobs that are not needed, and round the rest: an unstable env forgives no last digit."""
        replay, objective = self._replay, self.objective
        for knob in list(values) if len(values) > 1 else ():
            fewer = objective.fit(without(values, knob), rows, _ROUNDS).values
            values = fewer if replay.reproduces(fewer, rows) else values
        values = objective.fit(values, rows, 1).values
        for digits in range(1, _MOST_DIGITS + 1):
            rounded = values | {
                knob: float(f"{values[knob]:.{digits}g}") for knob in values if knob.is_smooth
            }
            if replay.reproduces(rounded, rows):
                return rounded
        return values


def diagnose_seeded(study: Study, steps: RealSteps, previous: Findings | None) -> Findings | None:
    """Return what the seeds show, or None if the real env does not seem to obey them.

    Its `unexplained` is 0 if every step was reproduced, and else the share of the episodes that were not.
    """
    simulator = study.simulator
    replay = SeededReplay(simulator, steps, study.played)
    search, caveats = _Search(replay), []
    with simulator.hurried(np.inf):
        if not _is_repeatable(simulator):
            return None
        old, wrong = replay.traces({}), replay.parted({})
        earlier = previous.values if previous is not None and previous.method == _METHOD else {}
        if previous is not None and wrong and earlier and not replay.parted(earlier):
            search.values, search.rivals = earlier, previous.rivals
            search.rows = np.sort(np.concatenate(wrong[:_FITTED_EPISODES]))
    try:
        search.run()
    except OutOfTimeError:
        caveats.append(OUT_OF_TIME)
    with simulator.hurried(np.inf):
        findings = _findings(replay, search, old, wrong, caveats)
    replay.forget_all_but({}, search.values)
    return findings


def _is_repeatable(simulator: Simulator) -> bool:
    """Whether the old env itself obeys seeds, as far as its first few steps show."""
    if simulator.uses_global:
        return False
    episode = simulator.free[0]
    simulator.tune({})
    again = simulator.play(0, min(len(episode), _MOST_AHEAD), lambda _: None, episode.actions)
    pairs = zip(episode.observations, again.observations, strict=False)
    return all(np.array_equal(simulator.vector(one), simulator.vector(other)) for one, other in pairs)


def _findings(
    replay: SeededReplay, search: _Search, old: Floats, wrong: list[Rows], caveats: list[str]
) -> Findings | None:
    values, steps = search.values, replay.steps
    left = replay.parted(values)
    smooth = [knob for knob in values if knob.is_smooth]
    is_counted = (steps.after % 1 == 0).all()
    if values and is_counted and len(wrong) - len(left) < 2:
        return None  # With few outcomes to choose from, one episode may be reproduced by luck.
    if left and not values:
        starts = np.unique(replay.real[[rows[0] for rows in replay.episodes], :-2], axis=0)
        if is_counted or len(left[0]) == 1 or len(starts) < 2:
            return None
    findings = Findings(_METHOD, old, replay.traces(values), values, caveats=caveats, differs=bool(wrong))
    if smooth:
        if not np.abs(search.objective.slopes(values, smooth, search.rows)).max(axis=(0, 1)).all():
            return None  # A threshold was passed by luck, which does not tell its value.
        findings.uncertain = smooth
        findings.covariance = search.objective.covariance(values, smooth, search.rows)
    findings.rivals = {knob: search.rivals.get(knob, {}) for knob in values}
    if left:
        findings.unexplained = findings.twin_error = min(len(left) / len(wrong), 1)
        names = [*replay.simulator.components.names, "the reward", "the ending"]
        last = left[0][-1:]
        first = names[replay.mismatches(replay.predicted(values, last), last)[0].argmax()]
        findings.caveats.append(
            f"Played from the same seeds, {len(left)} of {len(replay.episodes)} episodes go otherwise in the "
            f"twin: the earliest at step {len(left[0]) - 1}, in {first}. Later steps were not compared."
        )
    return findings
