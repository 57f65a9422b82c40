"""Residuals in standard units, as an optimiser needs them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.fixes import Residual
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.threshold_rules import Columns

Floats = NDArray[np.float64]


def can_take_a_residual(log: Log) -> bool:
    columns = Columns(log)
    return (
        not log.describer.is_relational and max(len(columns.names), columns.outputs) <= constants.MAX_INPUTS
    )


class ResidualSpace:
    """An input is a feature or the old action, in units of its spread. An output is in units of `reach`.

    Args:
        episodes: Show how much each input varies, and how fast.

    Attributes:
        inputs: How many inputs vary. The others are left out.
        reach: For each output: half of an action's range, or a few times the lead that the old choice has.
        steps_to_change: For how many steps the inputs stay correlated.
    """

    def __init__(self, log: Log, episodes: Sequence[Episode]) -> None:
        columns, actions = Columns(log), log.actions
        paths = [
            np.array([columns.row(*step) for step in zip(each.observations, each.actions, strict=False)])
            for each in episodes
        ]
        rows = np.vstack(paths)
        self._names, self._width = tuple(columns.features), rows.shape[1]
        self._used = np.flatnonzero(rows.std(axis=0) > 1e-9)
        self._centre, self._spread = rows.mean(axis=0)[self._used], rows.std(axis=0)[self._used]
        self.inputs = len(self._used)
        if actions.is_continuous:
            self.reach = (actions.bounds[1] - actions.bounds[0]) / 2
        else:
            self.reach = np.full(columns.outputs, constants.CHOICE_REACH)
        self.steps_to_change = _correlated_steps([self.standardised(path)[:, :-1] for path in paths])

    def standardised(self, rows: Floats) -> Floats:
        """The inputs, and then a 1."""
        return np.c_[(rows[:, self._used] - self._centre) / self._spread, np.ones(len(rows))]

    def residual(self, weights: Floats, hidden: Floats | None = None) -> Residual:
        """`weights` has a row for each output: of the `hidden` units, if any, and then of `standardised`."""
        units = 0 if hidden is None else len(hidden)
        weights = weights * self.reach[:, None]
        of_features, others = np.split(self._raw(weights[:, units:]), [len(self._names)], axis=1)
        joined = np.hstack([of_features, weights[:, :units], others])
        return Residual(self._names, joined, self._raw(hidden) if hidden is not None and units else None)

    def _raw(self, weights: Floats) -> Floats:
        raw = np.zeros((len(weights), self._width + 1))
        raw[:, self._used] = weights[:, :-1] / self._spread
        raw[:, -1] = weights[:, -1] - raw[:, self._used] @ self._centre
        return raw


def _correlated_steps(paths: list[Floats]) -> int:
    """The last lag before the autocorrelation falls away, up to a small share of an episode."""
    longest = int(np.mean([len(path) for path in paths]) / constants.DECISIONS_AN_EPISODE)
    for lag in range(1, longest + 1):
        changes = np.vstack([path[lag:] - path[:-lag] for path in paths])
        if not changes.size or 1 - np.mean(changes**2) / 2 < constants.LEAST_CORRELATION:
            return max(lag - 1, 1)
    return max(longest, 1)
