"""The corrections worth trying, in families, from the few and coarse to the many and fine."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from gym_restructure.fixes import (
    NO_FIX,
    ActionCorrection,
    Adjustment,
    Fix,
    ObservationCorrection,
    chain,
)
from gym_restructure.fixes.corrections import Correction
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.threshold_rules import Columns
from gym_restructure.repairing.proposers.symbols import grids
from gym_restructure.repairing.wirings import orders, replacements, wirings


@dataclass(frozen=True)
class Corrections:
    """What is corrected so far. `reordering` holds the rules that reorder discrete actions."""

    observation: Correction = ObservationCorrection()  # noqa: RUF009
    action: Correction = ActionCorrection()  # noqa: RUF009
    reordering: Fix = NO_FIX

    @property
    def fix(self) -> Fix:
        return chain(self.observation, self.action, self.reordering)

    @classmethod
    def of(cls, fix: Fix) -> Corrections | None:
        """Return None if `fix` holds anything else."""
        found = cls()
        for part in fix.parts:
            if isinstance(part, Correction):
                found = (
                    replace(found, observation=part)
                    if part.alters_observations
                    else replace(found, action=part)
                )
        return found if found.fix == fix else None


@dataclass(frozen=True)
class Move:
    """A further correction of one `side`, "action" or "observation", or else another `reordering`."""

    side: str
    steps: tuple[Adjustment, ...] = ()
    reordering: Fix = NO_FIX

    @property
    def has_amount(self) -> bool:
        """Whether it can be made larger or smaller, unlike a swap or a reversal."""
        is_switch = (kind == "source" or (kind == "gain" and value < 0) for kind, _, value in self.steps)
        return bool(self.steps) and not any(is_switch)

    def after(self, base: Corrections, amount: float = 1.0) -> Corrections:
        if self.reordering:
            return replace(base, reordering=self.reordering)
        correction: Correction = getattr(base, self.side)

        def moved(kind: str, place: int, step: float) -> Adjustment:
            if kind == "source":
                return Adjustment(kind, place, correction.value(kind, int(step)))
            now = correction.value(kind, place)
            value = now * math.copysign(abs(step) ** amount, step) if kind == "gain" else now + step * amount
            return Adjustment(kind, place, float(f"{value:.3g}"))

        return replace(base, **{self.side: correction.adjusted(*(moved(*step) for step in self.steps))})


def families(log: Log, scale: float) -> Iterator[list[Move]]:
    """Yield the families that suit the spaces. `scale` sets how far the moves with an amount go."""
    actions, gains = log.actions, (2.0**scale, 0.5**scale)
    # Where frames are stacked, this scales a speed as the old policy sees it.
    speeds = (4**scale - 1, 0.25**scale - 1)
    yield [
        Move("observation", (Adjustment("lead", at, lead),)) for lead in speeds for at in _newest_frame(log)
    ]
    if not actions.is_continuous:
        columns = Columns(log)
        for family in (orders(columns.outputs), replacements(columns.outputs)):
            yield [Move("", reordering=columns.fix(columns.reordering(order))) for order in family]
    else:
        low, high = actions.bounds
        reach, places = scale * (high - low) / 8, range(actions.width)
        reversals, _, swaps = wirings(actions.width)
        yield [Move("action", wiring) for wiring in reversals]
        yield [Move("action", wiring) for wiring in swaps]
        yield [
            *(Move("action", tuple(Adjustment("gain", at, gain) for at in places)) for gain in gains),
            *(Move("action", tuple(Adjustment("lead", at, lead) for at in places)) for lead in (scale / 2,)),
            Move("action", tuple(Adjustment("dead_band", at, reach[at]) for at in places)),
        ]
        yield [
            Move("action", (Adjustment("gain", at, gain),))
            for gain in gains
            for at in places
            if at or places[1:]
        ]
        yield [
            Move("action", (Adjustment("offset", at, way * reach[at]),)) for at in places for way in (1, -1)
        ]
    spreads = _influential(log)
    yield [
        Move("observation", (Adjustment("offset", at, way * scale * spread),))
        for at, spread in spreads.items()
        for way in (1, -1)
    ]
    if spreads:
        yield [Move("observation", tuple(Adjustment("lead", at, scale) for at in spreads))]
    for gain in (-1.0, *gains):
        yield [Move("observation", (Adjustment("gain", at, gain),)) for at in spreads]


def axes(log: Log, scale: float) -> dict[Move, float]:
    """One of each pair of opposite moves, but for sensors' gains, with the odds that it helps."""
    odds = {}
    for moves in families(log, scale):
        kept = [
            move
            for move in moves
            if move.has_amount
            and move.steps[0].value > (move.steps[0].kind == "gain")
            and (move.side, move.steps[0].kind) != ("observation", "gain")
        ]
        for place, move in enumerate(kept):
            # Sensors stand in the order of their influence.
            odds[move] = 3 / (place + 2) if move.side == "observation" else 1.0 if move.steps[1:] else 0.5
    return odds


def _newest_frame(log: Log) -> list[int]:
    """The components that others repeat a step later, and that repeat none themselves."""
    if log.states_recur or log.describer.is_relational or len(log.components.names) > constants.MAX_CORRECTED:
        return []
    rows = log.components.rows(max(log.episodes, key=len).observations[:30])
    repeats = (rows[:-1, :, None] == rows[1:, None, :]).all(axis=0) & (np.ptp(rows[:-1], axis=0) > 0)
    return np.flatnonzero(repeats.any(axis=1) & ~repeats.any(axis=0)).tolist()


def _influential(log: Log) -> dict[int, float]:
    """The components of the observation that move the old action, most first, each with its spread.

    There are none if the old policy cannot take observations that the env never gave.
    """
    components, old = log.components, log.offline
    if log.describer.is_relational or len(components.names) > constants.MAX_CORRECTED:
        return {}
    observations, _, masks = zip(*log.decisions(200), strict=True)
    rows = components.rows(observations)
    # What never varied may still be a setpoint.
    spreads = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.abs(rows[0]) / 10 + 0.1)
    # A fall makes a few values wild, and the quartiles pass over those.
    quartiles = stats.iqr(rows, axis=0, scale="normal")
    spreads = np.where(quartiles > 0, np.minimum(quartiles, spreads), spreads)
    spreads = np.where(components.is_integer, np.maximum(spreads.round(), 1), spreads)
    symbols = {at for start, stop, _ in grids(log) for at in range(start, stop)}
    places = [at for at in np.flatnonzero(components.in_box).tolist() if at not in symbols]
    if old is not None and places:
        some = slice(None, None, 1 + len(rows) // 30)

        def actions_at(shift: np.ndarray) -> np.ndarray:
            shown = components.replaced(observations[some], rows[some] + shift)
            return log.actions.coded(log.actions.rows(old.act_batch(shown, masks[some])[0]))

        try:
            shifts = np.diag(spreads)
            influence = {at: np.abs(actions_at(shifts[at]) - actions_at(-shifts[at])).mean() for at in places}
        except Exception:  # The user's code may raise anything there.
            return {}
        places = sorted((at for at in places if influence[at] > 0), key=lambda at: -influence[at])
    return {at: float(spreads[at]) for at in places}
