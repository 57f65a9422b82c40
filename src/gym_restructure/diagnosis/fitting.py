"""Fitting knobs by robust least squares: Student's t errors, with a scale of its own for each output."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.knobs import Knob, Values
from gym_restructure.diagnosis.steps import Rows

_HUGE = 1e9
_LEAST_SCALE = 0.8
"""No fit gains by beating the noise floor, which is at 1."""
_SMALL_GAIN = 0.5
_LONGEST_STEP = 1.5
BLOCK = 5
"""Neighbouring steps share their noise, so they are held out and counted in blocks of this many."""


class Fit(NamedTuple):
    values: dict[Knob, Any]
    cost: float


class ErrorModel(Protocol):
    is_random: bool

    def errors(self, values: Values, rows: Rows, draws: int | None = None) -> Floats:
        """What was logged at each row, less what the hypothesis `values` predicts."""


class Misfit[P: ErrorModel]:
    """The negative log-likelihood of logged steps under a hypothesis, in nats.

    Args:
        spreads: What each error is measured in: the noise floor of its step and output.
    """

    def __init__(self, replay: P, spreads: Floats) -> None:
        self.replay, self.spreads = replay, spreads
        is_random = replay.is_random
        # Contacts give outliers. Chance may be skewed, and then only a nearly normal loss finds the mean.
        self.freedom = 20.0 if is_random else 4.0
        self.step = 0.15 if is_random else 0.02

    def standard(self, errors: Floats, rows: Rows) -> Floats:
        return np.nan_to_num(errors / self.spreads[rows], nan=_HUGE).clip(-_HUGE, _HUGE)

    def residuals(self, values: Values, rows: Rows, draws: int | None = None) -> Floats:
        return self.standard(self.replay.errors(values, rows, draws), rows)

    def scales(self, residuals: Floats) -> Floats:
        """The scale of each output, by a few rounds of EM from the median."""
        squares, freedom = residuals**2, self.freedom
        variance = np.maximum(2 * np.partition(squares, len(squares) // 2, axis=0)[len(squares) // 2], 1)
        for _ in range(3):
            weighted = (freedom + 1) * squares / (freedom + squares / variance)
            variance = np.maximum(weighted.mean(axis=0), _LEAST_SCALE**2)
        return np.sqrt(variance)

    def costs(self, residuals: Floats) -> Floats:
        """The cost of each row."""
        scales, freedom = self.scales(residuals), self.freedom
        return np.log(scales).sum() + (freedom + 1) / 2 * np.log1p((residuals / scales) ** 2 / freedom).sum(
            axis=1
        )

    def cost(self, values: Values, rows: Rows, draws: int | None = None) -> float:
        return float(self.costs(self.residuals(values, rows, draws)).sum())

    def weights(self, residuals: Floats) -> Floats:
        """Those of iteratively reweighted least squares."""
        return (self.freedom + 1) / (self.freedom * self.scales(residuals) ** 2 + residuals**2)

    def solve(self, residuals: Floats, slopes: Floats, rounds: int = 3) -> Floats:
        """The move x for which `residuals + slopes @ x` costs least."""
        flat = slopes.reshape(-1, slopes.shape[-1])
        move: Any = np.zeros(slopes.shape[-1])
        for _ in range(rounds):
            weighted = flat.T * self.weights(residuals + slopes @ move).ravel()
            curvature = weighted @ flat
            curvature[np.diag_indices_from(curvature)] *= 1 + 1e-6
            move = -np.linalg.lstsq(curvature, weighted @ residuals.ravel(), rcond=1e-14)[0]
        return move

    def slopes(self, values: Values, knobs: Sequence[Knob], rows: Rows, draws: int | None = None) -> Floats:
        """Finite differences of the residuals in each knob's position: (rows, outputs, knobs)."""
        base = self.residuals(values, rows, draws)
        columns = [np.zeros((*base.shape, 0))]
        for knob in knobs:
            position = knob.position(values[knob])
            near = knob.value_at(position + self.step)
            near = near if near != values[knob] else knob.value_at(position - self.step)
            moved = self.residuals({**values, knob: near}, rows, draws)
            failed = np.maximum(np.abs(moved), np.abs(base)) >= _HUGE
            columns.append((np.where(failed, 0, moved - base) / (knob.position(near) - position))[..., None])
        return np.concatenate(columns, axis=-1)

    def fit(self, values: Values, rows: Rows, rounds: int, draws: int | None = None) -> Fit:
        """Improve all of `values` together: Gauss-Newton for the smooth knobs, and search for the others."""
        best = Fit(dict(values), self.cost(values, rows, draws))
        smooth = [knob for knob in values if knob.is_smooth and knob.has_slope]
        for _ in range(rounds if smooth else 0):
            start = best
            residuals = self.residuals(start.values, rows, draws)
            move = self.solve(residuals, self.slopes(start.values, smooth, rows, draws))
            move /= max(np.abs(move).max() / _LONGEST_STEP, 1)
            for share in (1, 0.3):
                moved = {
                    knob: knob.value_at(knob.position(start.values[knob]) + share * step)
                    for knob, step in zip(smooth, move.tolist(), strict=True)
                }
                best = self._better(best, start.values | moved, rows, draws)
                if best is not start:
                    break
            if start.cost - best.cost < _SMALL_GAIN:
                break
        for knob in values:
            if knob.scale in ("steps", "whole") and knob.has_slope:
                best = self._searched(best, knob, rows, draws)
        return best

    def _better(self, best: Fit, values: Values, rows: Rows, draws: int | None) -> Fit:
        cost = self.cost(values, rows, draws)
        return Fit(dict(values), cost) if cost < best.cost else best

    def _searched(self, best: Fit, knob: Knob, rows: Rows, draws: int | None) -> Fit:
        """Compass search: go on while a step helps, and halve it when neither way does."""
        least = 1 / knob.unit if knob.scale == "whole" else 0.002
        step = max(0.1, least)
        while step >= least:
            start, position = best, knob.position(best.values[knob])
            for sign in (1, -1):
                best = self._better(
                    best, {**start.values, knob: knob.value_at(position + sign * step)}, rows, draws
                )
            step /= 2 if best is start else 1
        return best

    def covariance(self, values: Values, knobs: Sequence[Knob], rows: Rows) -> Floats:
        """That of the knobs' positions: the plain estimate, plus a sandwich one over blocks."""
        slopes = self.slopes(values, knobs, rows)
        residuals = self.residuals(values, rows)
        weights = self.weights(residuals)
        information = np.einsum("ro,rok,rol->kl", weights, slopes, slopes) * (
            self.freedom / (self.freedom + 2)
        )
        # A knob that the steps say nothing about is known only to within a large change.
        plain = np.linalg.inv(information + np.eye(len(information)))
        scores = np.einsum("ro,rok->rk", weights * residuals, slopes)
        blocks = np.add.reduceat(scores, np.arange(0, len(rows), BLOCK))
        return plain + plain @ blocks.T @ blocks @ plain


def advantage(worse: Floats, better: Floats) -> tuple[float, float]:
    """How many nats `better` saves over `worse`, given the cost of each row, and that in standard errors."""
    savings = np.add.reduceat(worse - better, np.arange(0, len(worse), min(BLOCK, max(len(worse) // 8, 1))))
    # One enormous saving must not hide many modest ones behind its variance.
    tamed = np.arcsinh(savings / BLOCK)
    return float(savings.sum()), float(tamed.sum() / (np.sqrt(len(tamed)) * tamed.std() + 1e-9))
