"""What the old agent's critic tells of its actions, with no simulator.

Its temporal-difference error shows at once whether a little noise on an action helped, where a return needs
many more draws. That holds only near the policy that the critic knows, so it is good for one step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from gym_restructure.core.critics import Critic
from gym_restructure.core.episodes import Episode
from gym_restructure.repairing import constants
from gym_restructure.repairing.models.gradient import Floats, Rollout, natural_step
from gym_restructure.repairing.models.residual_space import ResidualSpace


class Improvement(NamedTuple):
    """The weights of a linear residual, and what it adds to the value at each step, by cross-validation."""

    weights: Floats
    gain: float


def improvement(
    critic: Critic, space: ResidualSpace, played: Sequence[tuple[Episode, Rollout]]
) -> Improvement:
    """`played` are episodes of the old policy with new noise at each step."""
    features = space.standardised(np.vstack([rollout.inputs for _, rollout in played]))
    noise = np.vstack([rollout.noise for _, rollout in played])
    errors = np.concatenate([_errors(critic, episode) for episode, _ in played])
    # A fall that the critic did not foresee would drown out all the other steps.
    reach = constants.LARGEST_ERROR * stats.median_abs_deviation(errors, scale="normal")
    errors = np.clip(errors - np.median(errors), -reach, reach)
    # What the state and the last step foretell is not the noise's doing.
    known = np.c_[features, np.roll(errors, 1), np.roll(noise, 1, axis=0)]
    advantages = errors - known @ np.linalg.lstsq(known, errors, rcond=None)[0]

    def step(rows: slice) -> Floats:
        return natural_step(features[rows], noise[rows], advantages[rows], *constants.CRITIC_PACE)

    # An action moved by d, under noise of deviation s, gains E[advantage * (noise . d)] / s.
    even, odd = slice(0, None, 2), slice(1, None, 2)
    gains = [
        advantages[tested] @ np.sum(noise[tested] * (features[tested] @ step(fitted)), axis=1)
        for fitted, tested in ((even, odd), (odd, even))
    ]
    return Improvement(step(slice(None)).T, float(sum(gains)) / len(errors) / constants.EXPLORATION)


def _errors(critic: Critic, episode: Episode) -> Floats:
    values = critic(np.array(episode.observations, dtype=float))
    values[-1] *= not episode.terminated
    errors: Floats = episode.rewards + critic.discount * values[1:] - values[:-1]
    return errors
