"""Fits a box, `low =< value < high` on a few columns, around positives in a table of numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.ilp import bitsets
from gym_restructure.ilp.scoring import RuleScorer
from gym_restructure.prolog.terms import Term

Side = tuple[int, bool]
"""A column, and whether the bound on it is an upper one."""
Bounds = dict[Side, float]
Indices = NDArray[np.intp]
Criterion = Callable[[Any, Any], Any]

_SCREENING_CELLS = 100_000
_LEAST_WORTH = 0.02  # Where noise is allowed, the share of a rule's score that each of its bounds must earn.


def as_number(value: Term) -> float:
    if isinstance(value, (str, tuple)) or not abs(value) < 1e308:
        raise ValueError(
            f"A mode gives {value!s} the type number, but it is not a finite number; rename the type."
        )
    return float(value)


def round_between(low: float, high: float, whole: bool = False) -> float:
    """The number with the fewest digits in the middle half of a gap, or if asked the middlemost integer."""
    middle, margin = low / 2 + high / 2, high / 4 - low / 4
    coarsest = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(max(coarsest, -307), 1 if whole else coarsest + 18):
        if abs((value := round(middle, digits)) - middle) <= margin and low < value <= high:
            return int(value) if whole else value + 0.0  # Never -0.0.
    return int(high) if whole else high


def are_whole(values: Any) -> bool:
    """Whether these look like counts or indices. NaN stands for no value."""
    return not np.any((np.mod(values, 1) > 0) | (np.abs(values) > 1e15))


class BoxFitter:
    """Bounds are added greedily by FOIL's gain. Then each is moved to where it scores best, or dropped."""

    def __init__(self, table: NDArray[np.float64], scorer: RuleScorer) -> None:
        self.table, self.scorer = table, scorer
        self._whole: dict[int, bool] = {}
        self._unseeded: dict[tuple[int, int], Bounds | None] = {}

    def _is_whole(self, column: int) -> bool:
        if column not in self._whole:
            self._whole[column] = are_whole(self.table[:, column])
        return self._whole[column]

    def cover(self, box: Bounds) -> int:
        return bitsets.from_mask(self._passes(box, slice(None), len(self.table)))

    def fit(self, positives: int, negatives: int, seed: int) -> Bounds | None:
        """An acceptable box among these examples: the best anywhere, or else one around the seed."""
        data = self.scorer.data
        self._p = data.positive_weights * bitsets.to_mask(positives, data.size)
        self._n = data.negative_weights * bitsets.to_mask(negatives, data.size)
        rows = np.flatnonzero(self._p + self._n)
        if len(self._unseeded) > 100:
            self._unseeded.clear()
        if (positives, negatives) not in self._unseeded:
            self._unseeded[positives, negatives] = self._fit(rows, None)
        return self._unseeded[positives, negatives] or self._fit(rows, self.table[seed])

    def _passes(self, box: Bounds, rows: Indices | slice, size: int) -> NDArray[np.bool_]:
        inside = np.ones(size, np.bool_)
        for (column, upper), bound in box.items():
            values = self.table[rows, column]
            inside &= values < bound if upper else values >= bound  # NaN, for no value, fails both.
        return inside

    def _inside(self, box: Bounds, rows: Indices) -> Indices:
        return rows[self._passes(box, rows, len(rows))]

    def _merit(self, p: Any, n: Any) -> Any:
        return np.where(self.scorer.acceptable(p, n), self.scorer.score(p, n), -np.inf)

    def _merit_of(self, rows: Indices) -> float:
        return float(self._merit(self._p[rows].sum(), self._n[rows].sum()))

    def _fit(self, rows: Indices, seed: NDArray[np.float64] | None) -> Bounds | None:
        scorer, limit = self.scorer, self.scorer.settings.max_thresholds
        box: Bounds = {}
        best, best_merit, inside = box, -np.inf, rows
        for _ in range(4 * limit):
            p, n = self._p[inside].sum(), self._n[inside].sum()
            if n == 0:
                break
            prior, least = scorer.purity(p, n), scorer.positives_needed(max(best_merit, 0))

            def gain(p: Any, n: Any, prior: float = prior, least: float = least) -> Any:
                return np.where(p > least, p * (scorer.purity(p, n, np.log) - prior), -np.inf)

            sides = list(box) if len(box) == limit else self._screen(inside, gain, seed)
            value, side, bound = self._best_cut(inside, sides, gain, seed)
            if value <= 0:
                break
            box = box | {side: bound}
            inside = self._inside({side: bound}, inside)
            if (merit := self._merit_of(inside)) > best_merit or best_merit == -np.inf:
                best, best_merit = box, merit
        return self._polish(best, rows, seed)

    def _polish(self, box: Bounds, rows: Indices, seed: NDArray[np.float64] | None) -> Bounds | None:
        merit = -np.inf
        for _ in range(3):
            before = box
            for side in list(box):
                others = {other: bound for other, bound in box.items() if other != side}
                inside = self._inside(others, rows)
                value, _, bound = self._best_cut(inside, [side], self._merit, seed)
                without = self._merit_of(inside)
                if without > 0 and without >= value * (1 - _LEAST_WORTH):
                    box, merit = others, without
                elif value > -np.inf:
                    box, merit = box | {side: bound}, value
            if box == before:
                break
        return box if box and merit > 0 else None

    def _screen(
        self, rows: Indices, criterion: Criterion, seed: NDArray[np.float64] | None
    ) -> list[Side] | None:
        """The few sides that look best on a sample of each class, or None if the rows are few anyway."""
        half = max(_SCREENING_CELLS // self.table.shape[1], 600) // 2
        if len(rows) <= 2 * half:
            return None
        samples, scales = [], []
        for group in (rows[self._p[rows] > 0], rows[self._p[rows] == 0]):
            samples.append(group[np.linspace(0, len(group) - 1, min(len(group), half)).astype(np.intp)])
            scales.append(np.full(len(samples[-1]), len(group) / max(len(samples[-1]), 1)))
        sample, scale = np.concatenate(samples), np.concatenate(scales)
        merits, _ = self._sweep(
            self.table[sample].T, self._p[sample] * scale, self._n[sample] * scale, criterion, seed
        )
        tops = merits.max(axis=2)
        ranked = np.argsort(-tops, axis=None, kind="stable")[:3]
        return [
            (int(column), bool(upper))
            for upper, column in zip(*np.unravel_index(ranked, tops.shape), strict=True)
        ]

    def _best_cut(
        self, rows: Indices, sides: list[Side] | None, criterion: Criterion, seed: NDArray[np.float64] | None
    ) -> tuple[float, Side, float]:
        """The best bound on one of `sides`, or on any if that is None, with its value under the criterion."""
        nothing = -np.inf, (0, False), 0.0
        if len(rows) < 2:
            return nothing
        columns = (
            np.arange(self.table.shape[1]) if sides is None else np.unique([column for column, _ in sides])
        )
        values = self.table[rows[None, :], columns[:, None]]
        merits, ordered = self._sweep(
            values, self._p[rows], self._n[rows], criterion, seed if seed is None else seed[columns]
        )
        if sides is not None:
            is_offered = np.array(
                [[(column, upper) in sides for column in columns] for upper in (False, True)]
            )
            merits[~is_offered] = -np.inf
        value = merits.max()
        if value == -np.inf:
            return nothing
        # Among equals, the widest gap for the column's range is the least likely to be chance.
        uppers, indices, cuts = np.nonzero(merits >= value - 1e-12 * abs(value))
        low, high = ordered[indices, cuts], ordered[indices, cuts + 1]
        span = (
            np.fmax.reduce(ordered[indices], axis=1) / 2 - ordered[indices, 0] / 2 if len(cuts) < 1000 else 1
        )
        best = np.argmax((high / 2 - low / 2) / np.maximum(span, 1e-300))
        side = int(columns[indices[best]]), bool(uppers[best])
        return float(value), side, round_between(float(low[best]), float(high[best]), self._is_whole(side[0]))

    @staticmethod
    def _sweep(values: Any, p: Any, n: Any, criterion: Criterion, seed: Any) -> tuple[Any, Any]:
        """The criterion for a lower and an upper bound after each sorted value of each row of `values`."""
        order = np.argsort(values, axis=1)
        ordered = np.take_along_axis(values, order, axis=1)
        known = ~np.isnan(ordered)
        below_p, below_n = np.cumsum(p[order] * known, axis=1), np.cumsum(n[order] * known, axis=1)
        lower = criterion(below_p[:, -1:] - below_p[:, :-1], below_n[:, -1:] - below_n[:, :-1])
        merits = np.stack([lower, criterion(below_p[:, :-1], below_n[:, :-1])])
        allowed = ordered[:, :-1] < ordered[:, 1:]
        if seed is not None:
            allowed = allowed & np.stack([ordered[:, 1:] <= seed[:, None], ordered[:, :-1] >= seed[:, None]])
        return np.where(allowed, merits, -np.inf), ordered
