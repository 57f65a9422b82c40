"""A change in where episodes start, which no single step shows."""

import itertools
from typing import NamedTuple

import numpy as np

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.interface import OBSERVATION_DELAY, Sensors, places
from gym_restructure.diagnosis.knobs import Values
from gym_restructure.diagnosis.simulator import Simulator
from gym_restructure.diagnosis.steps import RealSteps

_RESETS = 150
_MARGIN = 0.3
"""A start is new if it lies this share of the old range outside that range."""
_ENOUGH_FOR_SPREAD = 4


class MovedStart(NamedTuple):
    """A number in the first observation has the mean `after`, and `stretch` times its old spread."""

    channel: int
    before: float
    after: float
    stretch: float

    def moved(self, value: float) -> float:
        return self.after + self.stretch * (value - self.before)


def first_observations(simulator: Simulator, steps: RealSteps) -> Floats:
    """Those at a reset. A piece of a log need not begin at one, unless it has a seed or follows an ending."""
    firsts = [
        simulator.vector(episode.observations[0])
        for last, episode in itertools.pairwise([None, *steps.episodes[:1000]])
        if episode and (episode.seed is not None or (last and last.finished))
    ]
    return np.array(firsts)


def moved_starts(simulator: Simulator, steps: RealSteps, values: Values, noise: Floats) -> list[MovedStart]:
    """Compare the first observations with those of the simulator under `values`."""
    firsts = first_observations(simulator, steps)
    everywhere = {knob: value for knob, value in values.items() if knob.condition is None}
    is_late = any(knob.name == OBSERVATION_DELAY for knob in values)
    if not len(firsts) or is_late or simulator.tune(everywhere) is None:
        return []
    real = Sensors.of(len(noise), everywhere).corrected(firsts)
    old = np.array([simulator.vector(simulator.reset(seed)) for seed in range(_RESETS // 10)])
    if not _is_outside(real, old, noise).any():
        return []
    old = np.array([simulator.vector(simulator.reset(seed)) for seed in range(_RESETS)])
    observer, outside = simulator.placer.observer, _is_outside(real, old, noise)
    settable = {*observer.channels.tolist(), *(channel for _, *pair in observer.angles for channel in pair)}
    # A bias that was fitted a little wrongly would show here too.
    sensors = [knob for knob in values if knob.part == "sensors"]
    faulty = {index for knob in sensors for index in places(knob) or range(len(noise))}
    moved = []
    for index in np.flatnonzero(outside.mean(axis=0) >= 1 / 3).tolist():
        if (index in settable or simulator.set_state) and index not in faulty:
            spreads = real[:, index].std(), old[:, index].std()
            stretch = spreads[0] / spreads[1] if len(real) >= _ENOUGH_FOR_SPREAD and spreads[1] else 1.0
            moved.append(
                MovedStart(index, float(old[:, index].mean()), float(real[:, index].mean()), float(stretch))
            )
    return moved


def _is_outside(real: Floats, old: Floats, noise: Floats) -> Floats:
    low, high = old.min(axis=0), old.max(axis=0)
    margin = _MARGIN * (high - low) + 8 * noise + 1e-4 * (np.abs(low) + 1)
    return ((real < low - margin) | (real > high + margin)).astype(float)
