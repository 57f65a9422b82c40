"""Putting a simulator in the state that an observation shows, by a map learned from its own free steps.

What the observation does not show keeps the value that the simulator gave it, as in a Luenberger observer.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gym_restructure.diagnosis.attributes import Floats

_EXACT = 1e-4
"""The error, as a share of a number's spread, that float32 observations leave in an exact map."""
_WELL_PREDICTED = 0.1
_MOST_ROWS = 0.7
"""A map holds if it does in this share of the samples: the others may be clipped or wrapped."""
_COMPARED_CHANNELS = 8
_FEW_VALUES = 10


@dataclass(frozen=True)
class Observer:
    """A map from observations to the numbers of a state.

    Attributes:
        slots, channels, slopes, intercepts: State numbers that one component of the observation shows.
        angles: Rows of (state number, component with its cosine, component with its sine).
        followers, gains: State numbers that are nearly linear in the whole observation, and their slopes.
        whole: Which state numbers are integers.
    """

    slots: NDArray[np.int64]
    channels: NDArray[np.int64]
    slopes: Floats
    intercepts: Floats
    angles: list[tuple[int, int, int]]
    followers: NDArray[np.int64]
    gains: Floats
    whole: NDArray[np.bool_]

    @classmethod
    def learn(cls, states: Floats, observations: Floats, is_whole: NDArray[np.bool_]) -> Observer:
        """Learn from states and their observations, a row each."""
        varying = np.flatnonzero(np.ptp(observations, axis=0) > 0)
        standard = (observations - observations.mean(axis=0))[:, varying] / observations.std(axis=0)[varying]
        shown, angles, others = [], [], []
        for slot in np.flatnonzero(np.ptp(states, axis=0) > 0).tolist():
            values = states[:, slot]
            likeness = np.abs(standard.T @ (values - values.mean()))
            likely = varying[np.argsort(-likeness.round(6), kind="stable")[:_COMPARED_CHANNELS]]
            lines = ((channel, _line(observations[:, channel], values)) for channel in likely.tolist())
            if found := next(((slot, channel, *line) for channel, line in lines if line), None):
                shown.append(found)
                continue
            cosine, sine = (
                np.flatnonzero(np.abs(observations - wave(values)[:, None]).max(axis=0) < _EXACT)
                for wave in (np.cos, np.sin)
            )
            if len(cosine) and len(sine):
                angles.append((slot, int(cosine[0]), int(sine[0])))
            elif not is_whole[slot]:
                others.append(slot)
        gains, holds = _regression(standard, states[:, others])
        slopes = np.zeros((holds.sum(), observations.shape[1]))
        slopes[:, varying] = gains[:, holds].T / observations.std(axis=0)[varying]
        columns = np.array(shown).reshape(-1, 4).T
        slots, channels = columns[:2].astype(np.int64)
        followers = np.array(others, dtype=np.int64)[holds]
        return cls(slots, channels, columns[2], columns[3], angles, followers, slopes, is_whole)

    def is_beyond(self, state: Floats, shown: Floats) -> NDArray[np.bool_]:
        """For each of `slots`, whether its value lies past what its sensor can show."""
        held = state[self.slots]
        return np.abs(self.slopes * shown[self.channels] + self.intercepts - held) > 1e-3 * (np.abs(held) + 1)

    def place(self, state: Floats, shown: Floats, target: Floats) -> Floats:
        """Move `state`, whose observation is `shown`, to where it shows `target`. NaN there means unknown."""
        target = np.where(np.isnan(target), shown, target)
        placed = state.copy()
        own, wanted, held = shown[self.channels], target[self.channels], state[self.slots]
        seen = self.slopes * wanted + self.intercepts
        # Where both sensors are at the same limit, the simulator knows better how far beyond it the value is.
        is_clipped = self.is_beyond(state, shown) & (np.abs(wanted - own) < 0.01 * np.abs(own))
        placed[self.slots] = np.where(is_clipped, held, seen)
        for slot, cosine, sine in self.angles:
            placed[slot] += math.remainder(math.atan2(target[sine], target[cosine]) - state[slot], math.tau)
        if len(self.followers):
            placed[self.followers] += self.gains @ (target - shown)
        return np.where(self.whole, placed.round(), placed)


def _line(x: Floats, y: Floats) -> tuple[float, float] | None:
    """The slope and intercept of a line through most of the points, if there is one."""
    # A sensor may be at its limit for most of the time.
    inside = (x > x.min()) & (x < x.max())
    if len(np.unique(x[inside])) > _FEW_VALUES:
        x, y = x[inside], y[inside]
    run, rise = np.diff(x), np.diff(y)
    moves = np.abs(run) > 0.01 * np.abs(run).max()
    slope = float(np.median(rise[moves] / run[moves]))
    on_line = np.abs(y - slope * x - np.median(y - slope * x)) <= 30 * _EXACT * y.std()
    # Points that all coincide, as those of a number that seldom changes do, lie on any line.
    unusual = y != np.median(y)
    if (
        slope == 0
        or not unusual.any()
        or min(on_line.mean(), on_line[unusual].mean()) < _MOST_ROWS
        or np.ptp(x[on_line]) == 0
    ):
        return None
    slope, intercept = np.polyfit(x[on_line], y[on_line], 1)
    if (np.abs(y - slope * x - intercept) <= _EXACT * y.std()).mean() < _MOST_ROWS:
        return None
    is_same = abs(slope - 1) < _EXACT and abs(intercept) < _EXACT * y.std()
    return (1.0, 0.0) if is_same else (float(slope), float(intercept))


def _regression(inputs: Floats, targets: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Regress each target on the inputs, and say whether the first half of the rows predicts the second."""

    def slopes(rows: slice) -> Floats:
        x, y = inputs[rows] - inputs[rows].mean(axis=0), targets[rows] - targets[rows].mean(axis=0)
        return np.linalg.solve(x.T @ x + 1e-4 * len(x) * np.eye(x.shape[1]), x.T @ y)

    half = len(inputs) // 2
    errors = (targets - inputs @ slopes(slice(half)))[half:]
    spread, left = (
        np.quantile(np.abs(each - np.median(each, axis=0)), _MOST_ROWS, axis=0)
        for each in (targets[half:], errors)
    )
    return slopes(slice(None)), left < _WELL_PREDICTED * spread
