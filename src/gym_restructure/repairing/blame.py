"""Which decisions of a failed episode are the likely cause."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.repairing import constants


def blame(episode: Episode, states: Sequence[Hashable] = ()) -> NDArray[np.float64]:
    """Rate each step from 0 to 1: suspect a penalty, else a fatal end, else a loop, and what led to it."""
    rewards = np.array(episode.rewards)
    usual = np.median(rewards)
    penalties = rewards < usual - 5 * max(np.median(np.abs(rewards - usual)), 0.2 * abs(usual))
    visits = Counter(states[: len(episode)])
    if penalties.any():
        suspicion = penalties.astype(float)
    elif episode.terminated:
        suspicion = np.zeros(len(episode))
        suspicion[-1] = 1
    elif max(visits.values(), default=0) > 1:
        suspicion = np.array([visits[state] - 1 for state in states[: len(episode)]], dtype=float)
        suspicion /= suspicion.max()
    else:
        return np.full(len(episode), 0.3)  # Merely too slow: no step stands out.
    for step in range(len(episode) - 2, -1, -1):
        suspicion[step] = max(suspicion[step], constants.BLAME_FADE * suspicion[step + 1])
    return suspicion
