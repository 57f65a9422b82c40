"""The last resort: a linear residual around the old policy, trained by CMA-ES."""

import numpy as np
from numpy.typing import NDArray

from gym_restructure.fixes import NO_FIX, Fix, Residual, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.threshold_rules import Columns
from gym_restructure.repairing.protocol import Play, Proposal, Proposer, Quote, idle_until


class ResidualSearch:
    """CMA-ES over a residual's weights, in units of each input's spread. It starts at no change.

    Args:
        base: The fix to put the residual around.
        step: The first generation's spread, as a share of the action's half range.
    """

    def __init__(
        self, log: Log, base: Fix = NO_FIX, step: float = 0.2, population: int | None = None
    ) -> None:
        from cmaes import CMA, SepCMA

        columns, actions = Columns(log), log.actions
        rows = np.array([columns.row(observation, old) for observation, old, _ in log.decisions(1000)])
        self._base, self._names = base, tuple(columns.features)
        self._centre, spread = rows.mean(axis=0), rows.std(axis=0)
        is_used = spread > 1e-9
        if actions.is_continuous:
            self._reach = np.subtract(*actions.bounds[::-1])[:, None] / 2
        else:
            is_used[columns.old] = False  # A choice's index is no quantity.
            self._reach = np.full((columns.outputs, 1), 4.0)
        self._used, self._spread = np.flatnonzero(is_used), spread[is_used]
        self._shape = columns.outputs, len(self._used) + 1
        size = max(int(np.prod(self._shape)), 2)
        kind = CMA if size <= constants.FULL_COVARIANCE else SepCMA
        sigma = step / np.sqrt(self._shape[1])
        self._optimiser = kind(np.zeros(size), sigma, seed=log.fresh_seed(), population_size=population)
        self._asked: list[NDArray[np.float64]] = []

    @property
    def population(self) -> int:
        return int(self._optimiser.population_size)

    @property
    def mean(self) -> Fix:
        return self._fix(self._optimiser._mean)

    def ask(self) -> list[Fix]:
        self._asked = [self._optimiser.ask() for _ in range(self.population)]
        return [self._fix(point) for point in self._asked]

    def tell(self, scores: list[float]) -> None:
        self._optimiser.tell([(point, -score) for point, score in zip(self._asked, scores, strict=True)])

    def _fix(self, point: NDArray[np.float64]) -> Fix:
        scaled = np.resize(point, self._shape) * self._reach
        weights = np.zeros((self._shape[0], len(self._centre) + 1))
        weights[:, self._used] = scaled[:, :-1] / self._spread
        weights[:, -1] = scaled[:, -1] - weights[:, :-1] @ self._centre
        return chain(self._base, Residual(self._names, weights))


def can_take_a_residual(log: Log) -> bool:
    outputs = len(log.actions.choices) or log.actions.width
    inputs = len(log.describer.values(log.trials[0].episode.observations[0]))
    return not log.describer.is_relational and outputs * inputs <= constants.MAX_RESIDUAL_WEIGHTS


def train_residual(log: Log) -> Proposer:
    """Train on real episodes, and propose the mean of each generation in which some member did well."""
    yield from idle_until(lambda: not log.states_recur)
    if not can_take_a_residual(log):
        return
    yield Quote(constants.RESIDUAL_EPISODES * log.usual_length)
    search = ResidualSearch(log, step=constants.REAL_RESIDUAL_STEP)
    while True:
        seed = log.fresh_seed() if log.replays else None
        trials = yield [Play("Training a linear residual", fix, seed=seed) for fix in search.ask()]
        search.tell([sum(trial.rank > other.rank for other in trials) for trial in trials])
        if any(trial.is_good for trial in trials):
            yield Proposal(search.mean)
