"""Commands that are lost at random, so that the last one goes on: dropped packets, or "sticky" actions.

No one value of a knob predicts such steps. But each step shows which of two commands the motors had.
"""

from typing import Any, NamedTuple

import numpy as np

from gym_restructure.diagnosis.contest import LEAST_NATS
from gym_restructure.diagnosis.fitting import Misfit
from gym_restructure.diagnosis.knobs import Values
from gym_restructure.diagnosis.replay import Replay

_FIRST_LOOK = 24
"""After this many steps that could show a loss, go on only if that has explained most of their error."""
_LEAVES = 0.3
_LEAST_OF_EACH = 4


class Losses(NamedTuple):
    """The `chance` of a loss and its `variance`, and the steps' `history` as the motors received it."""

    chance: float
    variance: float
    history: Any


def lost_commands(objective: Misfit[Replay], values: Values) -> Losses | None:
    """Go through the log, and give each step its own command or the last received, whichever fits."""
    replay = objective.replay
    steps, received = replay.steps, replay.steps.history.copy()
    is_lost: list[bool] = []
    own_error = least_error = 0.0

    def error(row: int, command: Any) -> float:
        rows = np.array([row])
        errors = objective.standard(replay.errors(values, rows, replay.quick_draws, {row: command}), rows)
        return float(np.square(errors).sum())

    for row, place in enumerate(steps.positions.tolist()):
        if not steps.ages[place] or np.array_equal(received[place], received[place - 1]):
            continue
        replay.simulator.check_time()
        own, last = error(row, received[place]), error(row, received[place - 1])
        if last < own:
            received[place] = received[place - 1]
        if abs(own - last) > 2 * LEAST_NATS:
            is_lost.append(last < own)
            own_error, least_error = own_error + own, least_error + min(own, last)
            if len(is_lost) == _FIRST_LOOK and least_error >= _LEAVES * own_error:
                return None
    if min(sum(is_lost), len(is_lost) - sum(is_lost)) < _LEAST_OF_EACH:
        return None
    chance = float(np.mean(is_lost))
    return Losses(chance, chance * (1 - chance) / len(is_lost), received)
