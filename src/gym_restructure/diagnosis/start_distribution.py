"""Diagnosis from first observations alone, where the old env cannot be put in the states of the log.

A permutation test says whether they differ. A knob is fitted to them by the method of simulated moments.
"""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.findings import OUT_OF_TIME, Findings
from gym_restructure.diagnosis.knobs import Knob, Values, without
from gym_restructure.diagnosis.simulator import OutOfTimeError, Simulator
from gym_restructure.diagnosis.starts import first_observations
from gym_restructure.diagnosis.steps import RealSteps

_RESETS, _PROBED_RESETS = 64, 4
_FIRST_SEED = 10**6
_PERMUTATIONS = 1999
_DIFFERS, _AGREES = 0.002, 0.02
"""Starts differ if the p-value is at most the first, and a knob explains them if it is over the second."""
_LEAST_EPISODES = 5
"""With fewer, the test would pass wrong knobs too."""
_LEAST_SPREAD = 0.2
"""Of the usual spread. A number that never varies in the old env would otherwise make much of any noise."""
_REACH = 2.0
_SHOWN_NUMBERS = 3


class _Starts:
    """Compares the real first observations with the simulator's, by each number's mean and spread."""

    def __init__(self, simulator: Simulator, real: Floats) -> None:
        self._simulator, self.real = simulator, real
        self._sampled: dict[Any, Floats] = {}
        self.old = self.sample({})
        both = np.concatenate([real, self.old])
        spreads = simulator.free_observations.std(axis=0)
        usual = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
        self.scales = np.hypot(both.std(axis=0), _LEAST_SPREAD * usual)
        self._centre = np.median(real, axis=0)

    def sample(self, values: Values, count: int = _RESETS) -> Floats:
        """NaN stands for a start that the env refuses."""
        if (key := (frozenset(values.items()), count)) not in self._sampled:
            starts = np.full((count, self.real.shape[1]), np.nan)
            for index in range(count):
                if values:
                    self._simulator.check_time()
                first = self._simulator.tune(values, _FIRST_SEED + index)
                if first is None or len(start := self._simulator.vector(first)) != starts.shape[1]:
                    break
                starts[index] = start
            self._sampled[key] = starts
        return self._sampled[key]

    def _moments(self, starts: Floats) -> Floats:
        standard = (starts - self._centre) / self.scales
        return np.hstack([standard, np.abs(standard)])

    def _gaps(self, values: Values) -> Floats:
        return self._moments(self.real).mean(axis=0) - self._moments(self.sample(values)).mean(axis=0)

    def distance(self, values: Values) -> float:
        return float(np.nan_to_num((self._gaps(values) ** 2).sum(), nan=1e12))

    def test(self, values: Values) -> tuple[float, float]:
        """The p-value of the distance, and how far it exceeds that which chance gives."""
        both = self._moments(np.concatenate([self.real, self.sample(values)]))
        count = len(self.real)
        weights = np.repeat([1 / count, -1 / _RESETS], [count, _RESETS])
        shuffled = np.random.default_rng(0).permuted(np.tile(weights, (_PERMUTATIONS, 1)), axis=1)
        by_chance, seen = ((shuffled @ both) ** 2).sum(axis=1), self.distance(values)
        return (1 + (by_chance >= seen - 1e-9).sum()) / (1 + _PERMUTATIONS), max(seen - by_chance.mean(), 0)

    def fitted(self, knob: Knob) -> Any:
        """The knob's best value, or None if it has no effect on starts."""
        old = self.old[:_PROBED_RESETS]
        values = [each for each in knob.probes if (self.sample({knob: each}, _PROBED_RESETS) != old).any()]
        if values and knob.is_smooth:
            best = minimize_scalar(
                lambda position: self.distance({knob: knob.value_at(position)}),
                bounds=(-_REACH, _REACH),
                method="bounded",
                options={"xatol": 0.01, "maxiter": 10},
            )
            return knob.value_at(best.x)
        return min(values, key=lambda value: self.distance({knob: value}), default=None)

    def variance(self, knob: Knob, value: float) -> float:
        """That of the knob's position, by the delta method."""
        slopes = (
            self._gaps({knob: knob.value_at(knob.position(value) + 0.1)}) - self._gaps({knob: value})
        ) / 0.1
        sides = (self._moments(each) @ slopes for each in (self.real, self.sample({knob: value})))
        return float(sum(side.var(ddof=1) / len(side) for side in sides) / (slopes @ slopes + 1e-12) ** 2)


def compare_starts(simulator: Simulator, steps: RealSteps, findings: Findings) -> None:
    """Add what the first observations show to findings that could check little else."""
    real = first_observations(simulator, steps)
    if not len(real):
        return
    # Episodes that share a seed are one draw, however often they were played.
    seeds = [episode.seed for episode in steps.episodes if episode.seed is not None]
    if len(set(seeds)) < len(seeds) == len(real):
        real = real[np.unique(seeds, return_index=True)[1]]
    starts = _Starts(simulator, real)
    p_value, excess = starts.test({})
    if p_value > _DIFFERS:
        findings.caveats.append(f"The first observations, {len(real):,} in all, show no change.")
        return
    findings.differs, findings.unexplained, findings.twin_error = True, 1.0, 1.0
    findings.caveats.append(_difference_in_words(simulator, starts))
    fits: dict[Knob, Any] = {}
    try:
        for knob in simulator.knobs if len(real) >= _LEAST_EPISODES else ():
            if (value := starts.fitted(knob)) is not None and starts.test({knob: value})[0] > _AGREES:
                fits[knob] = value
        if not fits:
            return
        best = min(fits, key=lambda knob: starts.distance({knob: fits[knob]}))
        if best.is_smooth:
            findings.uncertain, findings.covariance = [best], np.array([[starts.variance(best, fits[best])]])
    except OutOfTimeError:
        findings.caveats.append(OUT_OF_TIME)
        return
    findings.method = "first observations"
    findings.values, findings.rivals = {best: fits[best]}, {best: without(fits, best)}
    findings.unexplained = findings.twin_error = min(starts.test(findings.values)[1] / excess, 1.0)


def _difference_in_words(simulator: Simulator, starts: _Starts) -> str:
    real, old, names = starts.real, starts.old, simulator.components.names
    gaps = np.abs(real.mean(axis=0) - old.mean(axis=0)) / starts.scales
    means = "; ".join(
        f"{names[index]} averages {real[:, index].mean():.3g}, not {old[:, index].mean():.3g}"
        for index in np.argsort(-gaps, kind="stable")[:_SHOWN_NUMBERS]
        if gaps[index] > gaps.max() / 2
    )
    words = f"The {len(real):,} episodes start otherwise than the old env's do: {means}."
    seen = np.concatenate([old, simulator.free_observations])
    if (seen % 1 == 0).all() and 0 < len(new := np.setdiff1d(real, seen)) <= _SHOWN_NUMBERS:
        listed = " and ".join(f"{value:g}" for value in new)
        words += (
            f" They show the value{'s' * (len(new) > 1)} {listed}, which the old env was never seen to give."
        )
    return words
