"""The old policy and the user's features, answering for thousands of simulated states at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy.spatial import KDTree

from gym_restructure.repairing import constants
from gym_restructure.repairing.models.threshold_rules import Columns, Floats


class OffDistributionError(Exception):
    """The user's code cannot deal with a state that the env never gave."""


@contextmanager
def on_simulated_states() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OffDistributionError from error


class Surrogate:
    """Turns simulated states into rows of `Columns`.

    A policy that takes batches is asked directly. Any other may be slow, so it is asked a bounded number of
    times, and the nearest answers stand in for it.
    """

    def __init__(self, columns: Columns) -> None:
        self._columns, self._log = columns, columns.log
        log = self._log
        self._space = log.describer.observation_space
        steps = [situation[:2] for trial in log.trials for situation in trial.decisions]
        self._asked = states = np.array([log.components.vector(observation) for observation, _ in steps])
        rows = np.array([columns.row(*step) for step in steps])
        self._answers = rows[:, columns.old]
        self._scale = np.maximum(states.std(axis=0), 1e-9)
        self._old = log.offline
        has_state = self._old is None or log.old.is_recurrent or self._old.has_reset
        # A policy with a memory, or one that draws lots, answers differently when asked again: leave it be.
        is_steady = not has_state and np.allclose(self._ask(states[:20]), self._answers[:20], atol=1e-3)
        is_quick = getattr(log.old.policy, "is_vectorised", log.old.takes_batches)
        self._takes_batches = is_steady and is_quick and isinstance(self._space, spaces.Box)
        self._can_ask = is_steady and not self._takes_batches
        # Nearness counts only along what the policy responds to.
        sensitivity = self._sensitivity() if self._can_ask else np.ones(states.shape[1])
        self._axes = np.flatnonzero(sensitivity)
        self._metric = sensitivity[self._axes] / self._scale[self._axes]
        self._tree = KDTree(self._measured(states))
        features, first = log.describer.features, steps[0][0]
        names = zip(features(first), log.describer.values(first), strict=True) if callable(features) else ()
        self._keys = [key for key, name in names if name in columns.features]
        self._sources = self._copied_components(states)
        self.cost = 0.5 + 0.25 * len(self._axes) * (not self._takes_batches) + 2 * (self._sources is None)
        """The computing that one row takes, on the scale of `Simulation.work`."""

    def observation(self, state: Floats) -> Any:
        return spaces.unflatten(self._space, state)

    @on_simulated_states()
    def rows(self, states: Floats) -> Floats:
        features = self._features(states) if self._sources is None else states[:, self._sources]
        return np.hstack([features, self._batch(states) if self._takes_batches else self._nearest(states)])

    def study(self, states: Floats) -> None:
        """Ask the policy about coordinates around `states`, which the search is likely to visit."""
        log = self._log
        if not self._can_ask or len(self._asked) >= constants.MAX_QUESTIONS:
            return
        picked = states[log.rng.integers(len(states), size=constants.QUESTIONS_AT_ONCE)]
        spreads = log.rng.choice([0.0, 0.05, 0.2, 0.6], size=(len(picked), 1))
        picked = picked + spreads * self._scale * log.rng.standard_normal(picked.shape)
        answers = self._ask(picked)
        self._asked, self._answers = np.vstack([self._asked, picked]), np.vstack([self._answers, answers])
        self._tree = KDTree(self._measured(self._asked))

    def salience(self, of_components: Floats) -> Floats:
        """Carry the components' salience over to the features."""
        return np.ones(len(self._columns.features)) if self._sources is None else of_components[self._sources]

    @on_simulated_states()
    def _ask(self, states: Floats) -> Floats:
        space = spaces.flatten_space(self._space)
        assert isinstance(space, spaces.Box)
        return self._batch(states.clip(space.low, space.high))

    def _sensitivity(self) -> Floats:
        """How much the policy's action changes when each component alone is moved."""
        rng, width = self._log.rng, self._asked.shape[1]
        states = self._asked[
            rng.integers(len(self._asked), size=constants.QUESTIONS_AT_ONCE // max(width, 15))
        ]
        unmoved = self._ask(states)
        changes = np.array(
            [
                np.abs(self._ask(states + axis * rng.standard_normal((len(states), 1))) - unmoved).mean()
                for axis in np.diag(self._scale)
            ]
        )
        # With few components, one that seemed idle is kept: it may matter where the policy has not been yet.
        return (
            np.maximum(np.sqrt(changes / changes.max()), 0.2 * (width <= 6))
            if changes.any()
            else np.ones(width)
        )

    def _measured(self, states: Floats) -> Floats:
        return states[:, self._axes] * self._metric

    def _features(self, states: Floats) -> Floats:
        features = self._log.describer.features
        if not callable(features):
            return states
        if isinstance(self._space, spaces.Box):
            observations = list(states.astype(self._space.dtype).reshape(-1, *self._space.shape))
        else:
            observations = [self.observation(state) for state in states]
        # The describer's checks were passed on real states, and would cost more than the rest of a step.
        values = [[given[key] for key in self._keys] for given in map(features, observations)]
        return np.array(values, dtype=float).reshape(len(states), len(self._keys))

    @on_simulated_states()
    def _copied_components(self, states: Floats) -> list[int] | None:
        """If every feature merely names a component, say which. Then the callable need not run."""
        rng = np.random.default_rng(0)
        mixed = np.vstack([states[:200], rng.permuted(states[-200:], axis=0)])
        equal = np.isclose(self._features(mixed)[:, :, None], mixed[:, None, :], rtol=1e-6, atol=1e-9).all(
            axis=0
        )
        return equal.argmax(axis=1).tolist() if equal.any(axis=1).all() else None

    def _batch(self, states: Floats) -> Floats:
        assert self._old is not None
        observations: Any
        if isinstance(self._space, spaces.Box):
            observations = states.astype(self._space.dtype).reshape(-1, *self._space.shape)
        else:
            observations = [self.observation(state) for state in states]
        return self._log.actions.rows(self._old.act_batch(observations)[0])

    def _nearest(self, states: Floats) -> Floats:
        # `eps` accepts a neighbour that is nearly the nearest, which is several times quicker.
        if not self._log.actions.is_continuous:
            return self._answers[self._tree.query(self._measured(states), eps=0.5)[1]]
        distances, nearest = self._tree.query(self._measured(states), k=min(3, len(self._asked)), eps=0.5)
        weights = 1 / (distances + 1e-9)
        return np.einsum("nk,nka->na", weights / weights.sum(axis=1, keepdims=True), self._answers[nearest])
