"""Learning a `Predictor`: of the observation as it will be when a late action arrives."""

import warnings
from copy import deepcopy

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gym_restructure.fixes import Predictor
from gym_restructure.fixes.predictor import Layer
from gym_restructure.repairing import constants

Floats = NDArray[np.float64]
Scale = tuple[Floats, Floats]
"""A mean and a spread."""


def look_ahead_pairs(rows: Floats, actions: Floats, delay: int, is_late: bool) -> tuple[Floats, Floats]:
    """An episode's inputs and targets. Where actions are late, it is the last ones that are under way.

    Args:
        rows: More than `delay` observations.
        actions: Coded, one for each observation but perhaps the last.
    """
    count, width = len(rows) - delay, actions.shape[1]
    actions = np.vstack([np.zeros((delay * is_late, width)), actions])
    pending = sliding_window_view(actions.ravel(), delay * width)[::width]
    return np.hstack([rows[:count], pending[:count]]), rows[delay:] - rows[:count]


def scale_of(rows: Floats) -> Scale:
    return rows.mean(axis=0), np.maximum(rows.std(axis=0), 1e-6)


class PredictorLearner:
    """Fits in standard units, which the first `inputs` and `targets` set."""

    def __init__(self, delay: int, inputs: Floats, targets: Floats, seed: int) -> None:
        from sklearn.neural_network import MLPRegressor

        self._delay, self._scales = delay, (scale_of(inputs), scale_of(targets))
        self._rng = np.random.default_rng(seed)
        self._network = MLPRegressor(
            hidden_layer_sizes=constants.PREDICTOR_LAYERS,
            batch_size=128,
            learning_rate_init=constants.PREDICTOR_RATE,
            alpha=constants.PREDICTOR_DECAY,
            random_state=seed,
        )

    def linear(self, inputs: Floats, targets: Floats) -> Predictor:
        from sklearn.linear_model import Ridge

        ridge = Ridge().fit(*self._standardised(inputs, targets))
        weights = np.reshape(ridge.coef_, (targets.shape[1], -1)).T
        return self._predictor([(weights, np.atleast_1d(ridge.intercept_))])

    def network(self, inputs: Floats, targets: Floats, samples: int) -> Predictor:
        """Train the network on so many more `samples`. The last rows are the latest, and count most."""
        network, (shown, wanted) = self._network, self._standardised(inputs, targets)
        wanted, stages = wanted if wanted.shape[1] > 1 else wanted[:, 0], []
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Training interrupted")  # It would swallow Ctrl-C.
            for _ in range(constants.PREDICTOR_STAGES):
                drawn = self._rng.power(constants.RECENCY, samples // constants.PREDICTOR_STAGES)
                rows = (drawn * (len(shown) - 1)).round().astype(int)
                try:
                    network.partial_fit(shown[rows], wanted[rows])
                except UserWarning:
                    raise KeyboardInterrupt from None
                stages.append(deepcopy(network.coefs_ + network.intercepts_))
        # The mean of the last third is free of the noise that the latest batches leave.
        means = [np.mean(each, axis=0) for each in zip(*stages[-len(stages) // 3 :], strict=True)]
        return self._predictor(list(zip(means[: len(means) // 2], means[len(means) // 2 :], strict=True)))

    def _standardised(self, *parts: Floats) -> list[NDArray[np.float32]]:
        pairs = zip(parts, self._scales, strict=True)
        return [((part - mean) / spread).astype(np.float32) for part, (mean, spread) in pairs]

    def _predictor(self, layers: list[Layer]) -> Predictor:
        """Fold the standardisation into the first layer and the last."""
        (mean, spread), (target_mean, target_spread) = self._scales
        weights, biases = layers[0]
        layers[0] = weights / spread[:, None], biases - (mean / spread) @ weights
        weights, biases = layers[-1]
        layers[-1] = weights * target_spread, biases * target_spread + target_mean
        return Predictor(self._delay, tuple(layers))
