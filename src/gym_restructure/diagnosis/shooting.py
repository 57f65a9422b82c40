"""Diagnosis where observations hide part of the state: fit that state, and the knobs, to short stretches.

This is multiple shooting. As in RANSAC, each stretch proposes a value for a knob, and the others judge it.

A stretch has 12 steps, and nine stretches judge each value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.findings import OUT_OF_TIME, TRUSTED_BELOW, Findings
from gym_restructure.diagnosis.knobs import Knob, Values
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.simulator import OutOfTimeError, Simulator, as_action
from gym_restructure.diagnosis.state import Snapshot
from gym_restructure.diagnosis.steps import RealSteps, StepRange

MAX_HIDDEN_NUMBERS = 16
_STRETCH = 12
_STRETCHES = 10
_PROPOSERS = 4
_POOL_STEPS = 6000
_CANDIDATES, _POLISHED = 40, 3
_STARTS = (-1.6, -0.8, -0.25, 0.4, 1.1)
_WRONG_LABEL = 0.2
"""What a mismatch in a whole number weighs, beside real numbers in units of their spread."""
_SLIGHT_DAMPING = 1e-8
"""For a fit that starts near its minimum, where more would hide a knob of small effect."""
_EXACT = 1e-10
_CLOSE = 1e-4
"""A stretch is fitted if its mean squared error, in those units, is less than this."""


def varying_slots(simulator: Simulator) -> list[int]:
    """The positions of the real numbers in the old env's state that take many values."""
    states, reals = simulator.free_states, np.flatnonzero(~simulator.placer.observer.whole).tolist()
    return [slot for slot in reals if len(np.unique(states[:, slot])) > len(states) / 4]


class HiddenState:
    """The real numbers in the old env's state that affect what follows, and many states to start fits from.

    Attributes:
        slots: Their positions in the state's vector.
        is_unobserved: Whether the observation fails to show any of them exactly.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.spreads, varies = simulator.free_states.std(axis=0), varying_slots(simulator)
        self.slots = np.array(
            [slot for slot in varies[: 4 * MAX_HIDDEN_NUMBERS] if self._matters(slot)], dtype=np.int64
        )
        observer = simulator.placer.observer
        observed = {*observer.slots.tolist(), *(slot for slot, _, _ in observer.angles)}
        self.is_unobserved = simulator.set_state is None and not observed.issuperset(self.slots.tolist())
        self._pools: dict[bool, tuple[Floats, list[Snapshot]]] = {}

    def _matters(self, slot: int) -> bool:
        simulator = self._simulator
        for episode, snapshots in zip(simulator.free, simulator.snapshots, strict=True):
            start = snapshots[len(episode) // 2]
            vector = simulator.layout.vector(start)
            moved = vector + 0.1 * self.spreads * (np.arange(len(vector)) == slot)
            actions = episode.actions[:3]
            one, other = (
                rollout(simulator, each, actions)
                for each in (start, simulator.layout.with_vector(start, vector, moved))
            )
            if not np.allclose(one, other, rtol=0, atol=1e-4 * np.abs(one).max(), equal_nan=True):
                return True
        return False

    def pool(self, at_reset: bool) -> tuple[Floats, list[Snapshot]]:
        """States, each with its observation and the reward that led to it."""
        if at_reset not in self._pools:
            simulator, outputs, snapshots = self._simulator, [], []

            def note(episode: Any) -> None:
                outputs.append(
                    [*simulator.vector(episode.observations[-1]), *(episode.rewards[-1:] or [0.0])]
                )
                snapshots.append(simulator.state.save())

            simulator.tune({})
            while len(snapshots) < (_POOL_STEPS // 4 if at_reset else _POOL_STEPS):
                simulator.play(10_000 + len(snapshots), 0 if at_reset else 5 * _STRETCH, note)
            self._pools[at_reset] = np.array(outputs), snapshots
        return self._pools[at_reset]


def rollout(simulator: Simulator, start: Snapshot, actions: Sequence[Any]) -> Floats:
    simulator.state.load(start)
    return np.array([simulator.outputs(simulator.step_from(None, action))[:-1] for action in actions])


def stretches(steps: RealSteps) -> list[StepRange]:
    """Short runs spread over the episodes. Those at a reset come first, as their states are best known."""
    runs = [
        StepRange(episode, first, min(first + _STRETCH, len(episode)))
        for episode in steps.episodes[-4 * _STRETCHES :]
        for first in range(0, max(len(episode) - _STRETCH // 2, 1), _STRETCH)
    ]
    shuffled = [runs[index] for index in np.random.default_rng(0).permutation(len(runs))]
    at_reset = [run for run in shuffled if run.first == 0 and run.last == _STRETCH][: _STRETCHES // 2]
    return [*at_reset, *(run for run in shuffled if not any(run is each for each in at_reset))][:_STRETCHES]


class _Shot(NamedTuple):
    error: float
    start: Snapshot
    values: dict[Knob, Any]
    predicted: Floats


class _Shooter:
    def __init__(self, replay: Replay, hidden: HiddenState) -> None:
        self._replay, self._hidden, self._simulator = replay, hidden, replay.simulator
        simulator = replay.simulator
        self._is_label = np.array([*simulator.components.is_integer, False])
        rewards = [reward for episode in simulator.free for reward in episode.rewards]
        spreads = np.append(simulator.free_observations.std(axis=0), np.std(rewards))
        self._spreads = np.where(spreads > 0, spreads, 1)
        self._tuned: Values | None = None
        self.rows = [np.array(rows) for _, rows in replay.steps.each_run()]
        self._candidates = [self._likely_starts(run, rows[0]) for run, rows in replay.steps.each_run()]

    def _likely_starts(self, run: StepRange, row: int) -> list[Snapshot]:
        simulator, episode = self._simulator, run.episode
        outputs, snapshots = self._hidden.pool(run.first == 0)
        reward = episode.rewards[run.first - 1] if run.first and len(episode.rewards) else np.nan
        target = self._replay.steps.before[row]
        distances = (self._standard(np.append(target, reward) - outputs) ** 2).sum(axis=1)
        nearest = [
            (snapshots[at], outputs[at, :-1]) for at in np.argsort(distances, kind="stable")[:_CANDIDATES]
        ]
        if run.first == 0 and episode.seed is not None:
            shown = simulator.vector(simulator.reset(int(episode.seed)))
            nearest.insert(0, (simulator.state.save(), shown))
        return [simulator.placed(each, target) for each in nearest]

    def _standard(self, errors: Floats) -> Floats:
        return np.where(self._is_label, _WRONG_LABEL * (errors != 0), np.nan_to_num(errors / self._spreads))

    def _shoot(
        self, stretch: int, start: Snapshot, values: Values, length: int = _STRETCH
    ) -> tuple[_Shot, Floats]:
        replay, simulator, rows = self._replay, self._simulator, self.rows[stretch][:length]
        if values != self._tuned:
            self._tuned, self._is_sound = dict(values), simulator.tune(values) is not None
            self._actions = [as_action(simulator.action_space, each) for each in replay.executed(values)]
        predicted = rollout(simulator, start, [self._actions[row] for row in rows])
        residuals = self._standard(replay.outputs[rows] - predicted).clip(-10, 10)
        residuals[np.isnan(predicted) | (not self._is_sound)] = 10
        return _Shot(float(np.mean(residuals**2)), start, dict(values), predicted), residuals

    def has_effect(self, shot: _Shot, values: Values) -> bool:
        stretches = range(min(len(self.rows), _PROPOSERS))
        old, new = (
            np.concatenate([self._shoot(stretch, shot.start, each)[1] for stretch in stretches])
            for each in ({}, values)
        )
        return not np.array_equal(old, new)

    def _moved(self, shot: _Shot, knobs: Sequence[Knob], move: Floats) -> tuple[Snapshot, dict[Knob, Any]]:
        layout, slots = self._simulator.layout, self._hidden.slots
        old = layout.vector(shot.start)
        new = old.copy()
        new[slots] += move[: len(slots)] * self._hidden.spreads[slots]
        steps = zip(knobs, move[len(slots) :].tolist(), strict=True)
        moved = {knob: knob.value_at(knob.position(shot.values[knob]) + step) for knob, step in steps if step}
        return layout.with_vector(shot.start, old, new), shot.values | moved

    def polished(
        self, stretch: int, shot: _Shot, knobs: Sequence[Knob], first_damping: float = 0.01
    ) -> _Shot:
        """Levenberg-Marquardt on the start and `knobs`: on half the stretch first, which is tamer."""
        size = len(self._hidden.slots) + len(knobs)
        for length, rounds in ((_STRETCH // 2 + 1, 4), (_STRETCH, 12)):
            shot, residuals = self._shoot(stretch, shot.start, shot.values, length)
            damping = first_damping
            for _ in range(rounds):
                if shot.error < _EXACT:
                    break
                nearby = (
                    self._shoot(stretch, *self._moved(shot, knobs, 1e-4 * unit), length)[1]
                    for unit in np.eye(size)
                )
                slopes = np.array([((each - residuals) * ~self._is_label).ravel() / 1e-4 for each in nearby])
                curvature, last = slopes @ slopes.T, shot
                for _ in range(4):
                    move = -np.linalg.solve(curvature + damping * np.eye(size), slopes @ residuals.ravel())
                    trial, its_residuals = self._shoot(stretch, *self._moved(shot, knobs, move), length)
                    if trial.error < shot.error:
                        shot, residuals, damping = trial, its_residuals, damping / 10
                        break
                    damping *= 20
                if shot.error > 0.9 * last.error:
                    break
        return shot

    def fit(self, stretch: int, values: Values, knobs: Sequence[Knob] = (), tries: int = _POLISHED) -> _Shot:
        if values:
            self._simulator.check_time()
        shots = [self._shoot(stretch, start, values, _STRETCH // 2)[0] for start in self._candidates[stretch]]
        best = None
        for shot in sorted(shots, key=lambda shot: shot.error)[:tries]:
            shot = self.polished(stretch, shot, knobs)
            best = shot if best is None or shot.error < best.error else best
            if best.error < _EXACT:
                break
        assert best is not None
        return best

    def fit_all(self, values: Values) -> list[_Shot]:
        return [self.fit(stretch, values) for stretch in range(len(self.rows))]

    def proposal(self, stretch: int, knob: Knob) -> _Shot:
        if not knob.is_smooth:
            shots = [self.fit(stretch, {knob: value}, tries=1) for value in knob.probes[:4]]
        else:
            shots = [self.fit(stretch, {knob: knob.value_at(start)}, [knob], tries=1) for start in _STARTS]
        return min(shots, key=lambda shot: shot.error)


def _typical(shots: Sequence[_Shot]) -> float:
    """The geometric mean error, which a fit that stuck in a local minimum does not spoil."""
    return float(np.exp(np.mean([np.log(shot.error + _EXACT) for shot in shots])))


def _are_fitted(shots: Sequence[_Shot], share: float, below: float) -> bool:
    return bool(np.mean([shot.error < below for shot in shots]) >= share)


def diagnose_hidden(replay: Replay, hidden: HiddenState, previous: Findings | None) -> Findings:
    shooter = _Shooter(replay, hidden)
    old = best = shooter.fit_all({})
    findings = Findings(
        "stretches with hidden state", *(np.concatenate([shot.predicted for shot in old]),) * 2
    )
    try:
        if not _are_fitted(old, 0.8, 100 * _EXACT):
            best = _best_hypothesis(shooter, replay, old, previous)
            best = best if best is old else _with_second_knob(shooter, replay, best)
    except OutOfTimeError:
        findings.caveats.append(OUT_OF_TIME)
    values = best[0].values
    findings.differs = bool(values) or not _are_fitted(old, 0.5, _CLOSE)
    findings.unexplained = findings.twin_error = _typical(best) / _typical(old) * findings.differs
    if values and not _are_fitted(best, 0.5, _CLOSE):
        findings.are_named, findings.unexplained = False, 1.0
        findings.twin_error = max(findings.twin_error, 2 * TRUSTED_BELOW)
    findings.values, findings.twin = dict(values), np.concatenate([shot.predicted for shot in best])
    findings.uncertain = [knob for knob in values if knob.is_smooth]
    if findings.uncertain:
        estimates, variances = _estimated(shooter, best, findings.uncertain)
        findings.values |= estimates
        findings.covariance = np.diag(variances)
    return findings


def _estimated(shooter: _Shooter, shots: list[_Shot], knobs: list[Knob]) -> tuple[dict[Knob, Any], Floats]:
    """The median of the values that the better stretches each give, and the variances of its positions."""
    fitted = sorted(range(len(shots)), key=lambda at: shots[at].error)[: max(len(shots) * 2 // 3, 1)]
    fits = [shooter.polished(at, shots[at], knobs, _SLIGHT_DAMPING).values for at in fitted]
    positions = np.array([[knob.position(fit[knob]) for knob in knobs] for fit in fits])
    medians = np.median(positions, axis=0).tolist()
    variances = positions.var(axis=0) / max(len(fits) - 1, 1) + _EXACT
    return {knob: knob.value_at(at) for knob, at in zip(knobs, medians, strict=True)}, variances


def _with_second_knob(shooter: _Shooter, replay: Replay, shots: list[_Shot]) -> list[_Shot]:
    """If one change leaves a little error, add a knob that leaves none. Many would mend a part."""
    values = shots[0].values
    if _are_fitted(shots, 0.5, _EXACT) or not _are_fitted(shots, 0.5, _CLOSE):
        return shots
    known = [knob for knob in values if knob.is_smooth]
    middle = sorted(range(len(shots)), key=lambda at: shots[at].error)[len(shots) // 2]
    for knob in [knob for knob in replay.simulator.knobs if knob.is_smooth and knob not in values]:
        replay.simulator.check_time()
        starts = [shot._replace(values=values | {knob: knob.before}) for shot in shots]
        if shooter.polished(middle, starts[middle], [*known, knob], _SLIGHT_DAMPING).error < _EXACT:
            trial = shooter.fit_all(values | _estimated(shooter, starts, [*known, knob])[0])
            if _are_fitted(trial, 0.5, 10 * _EXACT) and _typical(trial) < TRUSTED_BELOW * _typical(shots):
                return trial
    return shots


def _best_hypothesis(
    shooter: _Shooter, replay: Replay, old: list[_Shot], previous: Findings | None
) -> list[_Shot]:
    if previous and previous.values and previous.are_named:
        shots = shooter.fit_all(previous.values)
        if _are_fitted(shots, 0.5, _CLOSE) and _typical(shots) < TRUSTED_BELOW * _typical(old):
            return shots
    knobs = replay.simulator.knobs_for(replay.steps.history)
    first = old[0]
    knobs = [knob for knob in knobs if any(shooter.has_effect(first, {knob: value}) for value in knob.probes)]
    best = old
    for stretch in [at for at, shot in enumerate(old) if shot.error > 100 * _EXACT][:_PROPOSERS]:
        proposals = sorted((shooter.proposal(stretch, knob) for knob in knobs), key=lambda shot: shot.error)
        for proposal in proposals[:2]:
            if proposal.error > TRUSTED_BELOW * old[stretch].error:
                continue
            shots = shooter.fit_all(proposal.values)
            # The stretch that proposed the value is no judge of it.
            judges = [at for at in range(len(old)) if at != stretch]
            gain = (
                _typical([shots[at] for at in judges]) / _typical([old[at] for at in judges]) if judges else 1
            )
            if gain < TRUSTED_BELOW and _typical(shots) < _typical(best):
                best = shots
            if _are_fitted(best, 0.5, 100 * _EXACT) and best is not old:
                return best
    return best
