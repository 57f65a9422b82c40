"""Tuning many numbers at once in the twin, by CMA-ES: corrections of every component, or a residual."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.fixes import ActionCorrection, Adjustment, Fix, ObservationCorrection, Steps, chain
from gym_restructure.fixes.fix import Inner, Memories
from gym_restructure.fixes.showing import shown
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.cma import Cma
from gym_restructure.repairing.models.residual_space import ResidualSpace
from gym_restructure.repairing.twin.transient import TransientFix
from gym_restructure.repairing.twin.trials import TwinTrials

Floats = NDArray[np.float64]


class Space(Protocol):
    size: int

    def fix(self, point: Floats) -> Fix: ...

    def fix_by_row(self, points: Floats) -> Fix:
        """One fix for episodes played side by side, each under its own point."""


class CorrectionSpace:
    """An offset for each observation, and a gain and an offset for each action.

    Discrete actions have none, so the observations get the gains. Offsets are in units of each one's spread.
    """

    def __init__(self, log: Log, episodes: Sequence[Episode]) -> None:
        spread = log.components.rows([each for episode in episodes for each in episode.observations]).std(
            axis=0
        )
        is_used = np.array(log.components.in_box) & (spread > 0) & (len(spread) <= constants.MAX_CORRECTED)
        self._used, self._spread = np.flatnonzero(is_used), spread
        self._is_continuous = log.actions.is_continuous
        self._reach = np.subtract(*log.actions.bounds) / 2 if self._is_continuous else np.empty(0)
        self.size = len(self._used) + (2 * len(self._reach) or len(self._used))

    def _vectors(self, points: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """For each point: the observations' gains and offsets, then the actions'."""
        shifts, rest = np.split(points, [len(self._used)], axis=1)
        gains, offsets = np.ones((len(points), len(self._spread))), np.zeros((len(points), len(self._spread)))
        offsets[:, self._used] = shifts * self._spread[self._used]
        if not self._is_continuous:
            gains[:, self._used] = np.exp(np.clip(2 * rest, -5, 5))
            return gains, offsets, rest[:, :0], rest[:, :0]
        logarithms, pushes = np.split(rest, 2, axis=1)
        return gains, offsets, np.exp(np.clip(logarithms, -5, 5)), pushes * self._reach

    def fix(self, point: Floats) -> Fix:
        def adjustments(gains: Floats, offsets: Floats) -> Iterator[Adjustment]:
            for kind, values in (("gain", gains[0]), ("offset", offsets[0])):
                yield from (
                    Adjustment(kind, at, float(f"{value:.3g}") + 0.0) for at, value in enumerate(values)
                )

        vectors = self._vectors(point[None])
        return chain(
            ObservationCorrection().adjusted(*adjustments(*vectors[:2])),
            ActionCorrection().adjusted(*adjustments(*vectors[2:])),
        )

    def fix_by_row(self, points: Floats) -> Fix:
        return _CorrectionsByRow(*self._vectors(points))


class _CorrectionsByRow(TransientFix):
    def __init__(self, *vectors: Floats) -> None:
        self._vectors = vectors

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        components, space = steps.describer.components, steps.describer.actions
        gains, offsets, action_gains, action_offsets = self._vectors
        rows = components.rows(steps.observations)
        actions = inner(shown(steps, rows * gains + offsets, rows))
        if space.is_continuous:
            actions = space.from_rows(space.rows(actions) * action_gains + action_offsets)
        return actions, memories

    @property
    def alters_observations(self) -> bool:
        return True


class Residuals(ResidualSpace):
    def fix_by_row(self, points: Floats) -> Fix:
        return _ResidualsByRow([self.fix(point) for point in points])


class _ResidualsByRow(TransientFix):
    def __init__(self, fixes: Sequence[Fix]) -> None:
        self._fixes = fixes

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        actions = inner(steps.observations).copy()
        for row, fix in enumerate(self._fixes):
            one = slice(row, row + 1)
            step = Steps(
                steps.describer, steps.observations[one], None if steps.masks is None else steps.masks[one]
            )
            actions[one] = fix.apply(step, [None], lambda _, one=one: actions[one])[0]  # type: ignore[misc]
        return actions, memories


def evolve(trials: TwinTrials, space: Space, base: Fix, step: float, usual_length: float) -> Iterator[Floats]:
    """Yield the mean after each generation, for ever. Its members share starts, new each time."""
    log, width = trials.log, trials.width
    population = constants.SIDE_BY_SIDE * int(
        np.ceil(np.clip(1.5 * space.size, *constants.POPULATION) / constants.SIDE_BY_SIDE)
    )
    search = Cma(space.size, step, log.fresh_seed(), population)
    # A return is judged on the first steps: that is cheaper, and standing still to avoid a fall does not pay.
    horizon = trials.longest if log.objective.is_success else constants.FIRST_HORIZON
    starts = int(np.clip(constants.FIRST_HORIZON // usual_length, 1, 8))
    can_end_early = False
    while True:
        points = search.ask()
        fixes = [
            chain(base, space.fix_by_row(points[first : first + width]))
            for first in range(0, population, width)
        ]
        seeds = [log.fresh_seed() for _ in range(starts)]
        played = trials.play([(fix, [seed] * width) for seed in seeds for fix in fixes], horizon)
        # The return tells apart those that succeed equally often.
        merits = played.scores + 0.1 * played.returns / (np.abs(played.returns).max() + 1e-12)
        can_end_early |= bool(played.terminated.any())
        if not (can_end_early or log.objective.is_success):
            # The rest of an episode goes as its last steps do, so a tumble costs more than these show.
            merits += played.last_rewards * max(usual_length - horizon, 0) / 2
        search.tell(merits.reshape(starts, population).mean(axis=0).tolist())
        if can_end_early and np.mean(played.lengths >= horizon) > 0.5:
            horizon = min(round(1.25 * horizon), trials.longest)
        yield search.mean
