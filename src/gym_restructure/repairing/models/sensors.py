"""What the old agent's critic tells of the sensors, with no simulator.

A critic has learned how the old env behaves. A biased sensor makes its values disagree with the rewards that
follow, and they agree again when the bias is taken off.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, signal

from gym_restructure.core.critics import Critic
from gym_restructure.core.episodes import Episode
from gym_restructure.repairing import constants
from gym_restructure.repairing.models.prediction import Floats


class Offset(NamedTuple):
    """Adding `value` to the component `place` takes away this `share` of the temporal-difference error."""

    share: float
    place: int
    value: float


def likely_offsets(critic: Critic, episodes: Sequence[Episode]) -> list[Offset]:
    """The best offset of each component, best first. `episodes` are the old policy's own."""
    # Training seldom saw the way to a fatal end, so the values there are wrong with any offset.
    kept = [(each, round(len(each) * (1 - constants.FALL_SHARE * each.terminated))) for each in episodes]
    rows = np.vstack([each.observations[:steps] for each, steps in kept]).astype(float)
    rows = rows[: constants.MOST_CRITIC_STEPS]
    # No step leads from an episode's last row to the next one's first.
    rewards = np.concatenate([[*each.rewards[: steps - 1], np.nan] for each, steps in kept])[: len(rows) - 1]
    if not (is_used := ~np.isnan(rewards)).any():
        return []

    def error(offsets: Floats) -> float:
        values = critic(rows + offsets)
        errors = (rewards + critic.discount * values[1:] - values[:-1])[is_used]
        # Over one step, and over several. A constant error, such as SAC's entropy bonus, says nothing.
        sums = np.array([errors, signal.lfilter([1], [1, -constants.ERROR_TRACE], errors)])
        return float(
            np.log(np.abs(sums - np.median(sums, axis=1, keepdims=True)).mean(axis=1) + 1e-12).mean()
        )

    usual, found = error(np.zeros(rows.shape[1])), []
    grid = np.linspace(*constants.OFFSETS)
    for place, unit in enumerate(np.diag(rows.std(axis=0))):
        if len(np.unique(rows[:, place])) <= 2:  # A switch has no bias.
            continue
        least, size = min((error(size * unit), size) for size in grid)
        found.append((least, place, size, unit))
    offsets = []
    for _, place, size, unit in sorted(found, key=lambda each: each[0])[: constants.MOST_CLUES]:
        reach = grid[1] - grid[0]
        best = optimize.minimize_scalar(
            lambda size, unit=unit: error(size * unit),
            bounds=(size - reach, size + reach),
            options={"xatol": 0.03},
        )
        offsets.append(Offset(1 - float(np.exp(best.fun - usual)), place, float(best.x * unit[place])))
    return sorted(offsets, reverse=True)
