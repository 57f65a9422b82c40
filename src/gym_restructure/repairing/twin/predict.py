"""Learning in the twin what the observation will be when a late action arrives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.fixes import NO_FIX, Fix, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.models.prediction import PredictorLearner, look_ahead_pairs
from gym_restructure.repairing.models.transient import TransientFix
from gym_restructure.repairing.twin.trials import TwinTrials

Floats = NDArray[np.float64]


def learn_predictors(trials: TwinTrials, before: TwinTrials, delay: int, around: Fix) -> Iterator[Fix]:
    """Yield a linear predictor, then ever better networks, each inside the fix `around`.

    The first steps come from the old env, where the old policy still works. Later ones come from the twin
    under the last predictor, which so learns about the states that its own errors lead to.
    """
    inputs, targets = _collect(before, NO_FIX, NO_FIX, delay, is_late=False)
    learner = PredictorLearner(delay, inputs, targets, trials.log.fresh_seed())
    yield chain(learner.linear(inputs, targets), around)
    for _ in range(constants.PREDICTOR_ROUNDS):
        predictor = learner.network(inputs, targets, constants.PREDICTOR_SAMPLES)
        yield chain(predictor, around)
        more = _collect(trials, predictor, around, delay, is_late=True)
        inputs, targets = (np.vstack(pair) for pair in zip((inputs, targets), more, strict=True))


class _Recorder(TransientFix):
    """Notes what passes it. It jolts some actions, so that their effect shows apart from the policy's."""

    def __init__(self, rng: np.random.Generator, noise: float) -> None:
        self._rng, self._noise = rng, noise
        self.rows: list[Floats] = []
        self.actions: list[Floats] = []

    def apply(self, steps: Any, memories: Any, inner: Any) -> tuple[Any, Any]:
        space, actions = steps.describer.actions, inner(steps.observations)
        if space.is_continuous:
            jolt = self._noise * np.subtract(*space.bounds) / 2 * self._rng.standard_normal(space.width)
            actions = space.from_rows(space.rows(actions) + jolt)
        elif self._rng.random() < self._noise:
            actions = np.array([space.draw(self._rng, steps.mask(0))])
        self.rows.append(steps.describer.components.rows(steps.observations)[0])
        self.actions.append(space.coded(space.rows(actions))[0])
        return actions, memories


def _collect(trials: TwinTrials, inner: Fix, around: Fix, delay: int, is_late: bool) -> tuple[Floats, Floats]:
    """Return the predictor's inputs and targets."""
    pairs, rng = [], trials.log.rng
    until = trials.log.free_steps + constants.PREDICTOR_STEPS
    while trials.log.free_steps < until:
        recorder = _Recorder(rng, 0.0 if is_late else rng.uniform(0, constants.PREDICTOR_NOISE))
        trials.episode(chain(inner, recorder, around), constants.PREDICTOR_STEPS // 20)
        rows, actions = np.array(recorder.rows), np.array(recorder.actions)
        if len(rows) > delay:
            pairs.append(look_ahead_pairs(rows, actions, delay, is_late))
    if not pairs:
        raise TooShortError
    inputs, targets = map(np.vstack, zip(*pairs, strict=True))
    return inputs, targets


class TooShortError(Exception):
    """Every episode is over before its first action arrives."""
