"""Learning a residual by the natural policy gradient, with generalised advantage estimates.

The residual and the critic are both linear in fixed features, so each update is two least-squares problems.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, signal

from gym_restructure.core.episodes import Episode
from gym_restructure.fixes import Residual, Steps
from gym_restructure.fixes.fix import Inner, Memories
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.residual_space import ResidualSpace
from gym_restructure.repairing.models.transient import TransientFix

Floats = NDArray[np.float64]


class Rollout(NamedTuple):
    """An episode under `NoisyResidual`. Each step has the residual's inputs, a standard normal, and a reward.

    `succeeded` is None where only the return counts.
    """

    inputs: Floats
    noise: Floats
    rewards: Floats
    terminated: bool
    succeeded: bool | None

    @property
    def score(self) -> float:
        return float(self.rewards.sum() if self.succeeded is None else self.succeeded)


class NoisyResidual(TransientFix):
    """Adds noise to a residual's outputs, and records its episodes. They all begin at its first call."""

    def __init__(self, residual: Residual, deviation: Floats, hold: int, seed: int) -> None:
        self._residual, self._deviation, self._hold = residual, deviation, hold
        self._rng = np.random.default_rng(seed)
        self._inputs: list[Floats] = []
        self._noise: list[Floats] = []

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        residual = self._residual
        features, old = residual.inputs(steps, inner)
        outputs = residual.outputs(features, old)
        is_held = len(self._noise) % self._hold
        self._noise.append(self._noise[-1] if is_held else self._rng.standard_normal(outputs.shape))
        self._inputs.append(np.concatenate([features, old], axis=1))
        return residual.act(steps, old, outputs + self._deviation * self._noise[-1]), memories

    @property
    def steps(self) -> int:
        return len(self._noise)

    def rollouts(self, episodes: Sequence[Episode], successes: Sequence[bool | None]) -> list[Rollout]:
        inputs, noise = np.array(self._inputs), np.array(self._noise)
        return [
            Rollout(
                inputs[: len(episode.rewards), row],
                noise[: len(episode.rewards), row],
                np.array(episode.rewards),
                episode.terminated,
                succeeded,
            )
            for row, (episode, succeeded) in enumerate(zip(episodes, successes, strict=True))
        ]


def natural_step(
    features: Floats, noise: Floats, advantages: Floats, damping: float, divergence: float
) -> Floats:
    """The change of the weights that moves the noisy policy by this Kullback-Leibler divergence."""
    gradient = features.T @ (advantages[:, None] * noise)
    fisher = features.T @ features / len(features)
    step: Floats = linalg.solve(fisher + damping * np.eye(len(fisher)), gradient, assume_a="pos")
    length = (2 * divergence / (np.sum(step * (fisher @ step)) + 1e-300)) ** 0.5
    return constants.EXPLORATION * float(length) * step


class ResidualLearner:
    """Starts with a linear residual that changes nothing.

    Args:
        episodes: Show how much each input varies, and how fast.
        pace: How far an update moves, and how much it is damped where the inputs hardly vary.
    """

    def __init__(
        self, log: Log, episodes: Sequence[Episode], pace: tuple[float, float] = constants.TWIN_PACE
    ) -> None:
        self._log, self._space = log, ResidualSpace(log, episodes)
        self._divergence, self._damping = pace
        # Noise that is drawn anew each step would average out before a slow system felt it.
        # Another choice is a large change, so it is held for less.
        steps = self._space.steps_to_change
        self.hold = steps if log.actions.is_continuous else math.ceil(steps / constants.CHOICES_A_HOLD)
        self._discount = 1 - 1 / (constants.DISCOUNT_STEPS[0] + constants.DISCOUNT_STEPS[1] * steps)
        self._trace = 1 - 1 / (constants.TRACE_HOLDS * self.hold)
        self._hidden = self._random_units(0)
        self._weights = np.zeros((self._space.inputs + 1, len(self._space.reach)))
        self._average = self._weights.copy()
        self._critic = _Critic(self._random_units(constants.CRITIC_UNITS), self._discount)
        self._worth = 0.0

    def _random_units(self, count: int) -> Floats:
        inputs = self._space.inputs
        return (
            self._log.rng.standard_normal((inputs + 1, count))
            * np.c_[[max(inputs, 1) ** -0.5] * inputs + [0.7]]
        )

    @property
    def weights(self) -> Floats:
        """Those of `fix`. Set them to go on from there."""
        return self._average.copy()

    @weights.setter
    def weights(self, weights: Floats) -> None:
        self._weights, self._average = weights.copy(), weights.copy()

    def widen(self, units: int) -> None:
        """Give the residual a layer of random hidden units, whose outputs start at zero."""
        self._hidden = self._random_units(units)
        self.weights = np.pad(self._average, ((units, 0), (0, 0)))

    def fix(self, terms: int | None = None) -> Residual:
        """The average of the latest updates, which is steadier than the last. Keep its largest `terms`."""
        least = 0.0 if terms is None else np.sort(np.abs(self._average), axis=None)[-terms]
        return self._residual(np.where(np.abs(self._average) >= least, self._average, 0.0))

    def _residual(self, weights: Floats) -> Residual:
        return self._space.residual(weights.T, self._hidden.T)

    def explorer(self) -> NoisyResidual:
        deviation = constants.EXPLORATION * self._space.reach
        return NoisyResidual(self._residual(self._weights), deviation, self.hold, self._log.fresh_seed())

    def update(self, rollouts: Sequence[Rollout]) -> None:
        inputs = self._space.standardised(np.vstack([each.inputs for each in rollouts]))
        by_step = self._critic.advantages(inputs, rollouts, self._rewards(rollouts), self._trace)
        # One draw of noise is one decision, and gets the advantage of its first step.
        advantages = np.concatenate(
            [np.repeat(each[:: self.hold], self.hold)[: len(each)] for each in by_step]
        )
        advantages = np.clip((advantages - advantages.mean()) / (advantages.std() + 1e-12), -4, 4)
        features = np.hstack([np.tanh(inputs @ self._hidden), inputs])
        noise = np.vstack([each.noise for each in rollouts])
        # The more decisions a step rests on, the further it may move the policy.
        divergence = self._divergence * (len(features) / self.hold) ** 0.5
        self._weights += natural_step(features, noise, advantages, self._damping, divergence)
        self._average += constants.AVERAGING * (self._weights - self._average)

    def _rewards(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        """Where success counts, it is worth a usual return more than failure."""
        self._worth = self._worth or float(np.mean([abs(each.rewards.sum()) for each in rollouts])) or 1.0
        rewards = [each.rewards.copy() for each in rollouts]
        for own, rollout in zip(rewards, rollouts, strict=True):
            if rollout.succeeded is not None:
                own[-1] += self._worth * (rollout.succeeded - 0.5)
        return rewards


class _Critic:
    """Values as a linear function of the inputs and of random ReLU units."""

    def __init__(self, units: Floats, discount: float) -> None:
        self._units, self._discount = units.astype(np.float32), discount
        self._weights = np.zeros(sum(units.shape))
        self._gram = np.zeros((len(self._weights),) * 2)

    def advantages(
        self, inputs: Floats, rollouts: Sequence[Rollout], rewards: Sequence[Floats], trace: float
    ) -> list[Floats]:
        """Learn from these episodes, and return the advantage of each of their steps."""
        narrow = np.clip(inputs, -5, 5).astype(np.float32)
        features = np.hstack([np.maximum(narrow @ self._units, 0), narrow])
        ends = np.cumsum([len(each) for each in rewards])

        def estimates(trace: float) -> list[Floats]:
            found = []
            values = np.split(features @ self._weights.astype(np.float32), ends[:-1])
            for rollout, earned, value in zip(rollouts, rewards, values, strict=True):
                # An episode that was only cut short goes on much as it was.
                after = np.append(value[1:], 0.0 if rollout.terminated else value[-1])
                errors = earned + self._discount * after - value
                found.append(signal.lfilter([1], [1, -self._discount * trace], errors[::-1])[::-1])
            return found

        is_new = not self._gram.any()
        if is_new:
            self._weights[-1] = np.concatenate(rewards).mean() / (1 - self._discount)
        # Earlier episodes fade, but still hold the values where the new ones did not go.
        steps = max(len(features), constants.GRADIENT_STEPS)
        self._gram = self._gram / 2 ** (len(features) / steps) + features.T @ features
        factor = linalg.cho_factor(self._gram + 1e-3 * steps * np.eye(len(self._gram)))
        for _ in range(3 if is_new else 1):
            errors = np.concatenate(estimates(max(trace, constants.CRITIC_TRACE))).astype(np.float32)
            self._weights += linalg.cho_solve(factor, features.T @ errors)
        return estimates(trace)
