"""Many lists of numeric rules, run side by side."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.repairing.models.threshold_rules import Columns, Floats, RuleList


class RuleBatch:
    """The lists are padded to one length with rules that never hold."""

    def __init__(self, columns: Columns, candidates: Sequence[RuleList]) -> None:
        self._columns = columns
        shape = (len(candidates), max(1, *map(len, candidates)))
        low, high = np.full((2, len(columns.names), *shape), np.inf)
        low[:] = -np.inf
        self._is_real = np.zeros(shape, dtype=bool)
        self._weights = np.zeros((*shape, columns.outputs, len(columns.names) + 1))
        for owner, rules in enumerate(candidates):
            for place, rule in enumerate(rules):
                low[:, owner, place], high[:, owner, place] = rule.low, rule.high
                self._weights[owner, place], self._is_real[owner, place] = rule.weights, True
        bounded = (np.isfinite(low) | np.isfinite(high)).any(axis=(1, 2))
        self._bounds = [(column, low[column], high[column]) for column in np.flatnonzero(bounded)]

    def actions(self, owners: NDArray[np.int_], rows: Floats) -> Floats:
        """Return for each row the action, as a vector, that the candidate `owners[row]` takes."""
        holds = self._is_real.take(owners, axis=0)
        for column, low, high in self._bounds:
            values = rows[:, column, None]
            holds &= (values >= low.take(owners, axis=0)) & (values < high.take(owners, axis=0))
        actions, patched = rows[:, self._columns.old].copy(), np.flatnonzero(holds.any(axis=1))
        weights = self._weights[owners[patched], holds[patched].argmax(axis=1)]
        outputs = np.einsum("noc,nc->no", weights[:, :, :-1], rows[patched]) + weights[:, :, -1]
        if isinstance(space := self._columns.actions.space, spaces.Box):
            actions[patched] = outputs.clip(space.low.ravel(), space.high.ravel())
        else:
            outputs[np.arange(len(patched)), actions[patched, 0].astype(int)] += 1
            actions[patched, 0] = outputs.argmax(axis=1)
        return actions
