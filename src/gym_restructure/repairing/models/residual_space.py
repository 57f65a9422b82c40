"""Linear residuals as points for an optimiser."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.fixes import Fix, Residual
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.threshold_rules import Columns


def can_take_a_residual(log: Log) -> bool:
    outputs = len(log.actions.choices) or log.actions.width
    inputs = len(log.describer.values(log.trials[0].episode.observations[0]))
    return not log.describer.is_relational and outputs * inputs <= constants.MAX_RESIDUAL_WEIGHTS


class ResidualSpace:
    """A point holds the weights in units of each input's spread. Zero changes nothing, and a point drawn from
    a standard normal moves an action by about half of its range.

    Args:
        steps: Observations with their actions, which show how much each input varies.
    """

    def __init__(self, log: Log, steps: Sequence[tuple[Any, Any]]) -> None:
        columns, actions = Columns(log), log.actions
        rows = np.array([columns.row(*each) for each in steps])
        self._names, self._centre, spread = tuple(columns.features), rows.mean(axis=0), rows.std(axis=0)
        is_used = spread > 1e-9
        if actions.is_continuous:
            low, high = actions.bounds
            reach = (high - low) / 2
        else:
            is_used[columns.old] = False  # A choice's index is no quantity.
            reach = np.full(columns.outputs, 4.0)
        self._used, self._spread = np.flatnonzero(is_used), spread[is_used]
        self._shape = columns.outputs, len(self._used) + 1
        self._reach = reach[:, None] / np.sqrt(self._shape[1])
        self.size = self._shape[0] * self._shape[1]

    def fix(self, point: NDArray[np.float64]) -> Fix:
        scaled = point.reshape(self._shape) * self._reach
        weights = np.zeros((self._shape[0], len(self._centre) + 1))
        weights[:, self._used] = scaled[:, :-1] / self._spread
        weights[:, -1] = scaled[:, -1] - weights[:, :-1] @ self._centre
        return Residual(self._names, weights)
