"""What real steps alone tell of the motors: how late a command takes effect, and how much of it is lost.

Each guess at what the motors got is scored by how well a linear model explains the changes of state with it.
"""

from collections.abc import Iterable

import numpy as np

from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.prediction import Floats, scale_of


def has_a_vector_state(log: Log) -> bool:
    return all(log.components.in_box) and 0 < len(log.components.names) <= constants.MAX_COMPONENTS


def recent_paths(log: Log, longer_than: int) -> list[tuple[Floats, Floats]]:
    """The observations and the coded actions of the latest episodes."""
    actions, paths, steps = log.actions, [], 0
    for episode in reversed(log.episodes):
        if len(episode) > longer_than and steps < constants.PREDICTOR_STEPS:
            steps += len(episode)
            paths.append(
                (log.components.rows(episode.observations), actions.coded(actions.rows(episode.actions)))
            )
    return paths


def likely_delay(log: Log) -> int:
    """How many steps ago the action was taken that best explains each change."""
    longest = constants.LONGEST_DELAY
    paths = recent_paths(log, longest)
    guesses = (
        [taken[longest - delay : len(taken) - delay] for _, taken in paths] for delay in range(longest + 1)
    )
    errors = [
        np.mean(left.var(axis=0)) for left in _left_over([rows[longest:] for rows, _ in paths], guesses)
    ]
    is_clear = errors and min(errors) < (1 - constants.MARKED_GAIN) * errors[0] - 1e-9
    return int(np.argmin(errors)) if is_clear else 0


def likely_dead_band(log: Log) -> Floats | None:
    """For each motor, how much of a command it loses, if all lose the same share of their range."""
    low, high = log.actions.bounds
    widths = np.outer(np.linspace(*constants.DEAD_BANDS), (high - low) / 2)
    episodes = log.episodes[-constants.RECENT_EPISODES :]
    commands = [log.actions.rows(each.actions) for each in episodes]
    guesses = ([each - each.clip(-width, width) for each in commands] for width in widths)
    # Contacts leave large errors in a few steps and components, which must not decide.
    errors = [
        np.log(np.abs(left).mean(axis=0) + 1e-6).mean()
        for left in _left_over([log.components.rows(each.observations) for each in episodes], guesses)
    ]
    is_clear = errors and min(errors) < errors[0] - constants.MARKED_GAIN / 2
    return widths[np.argmin(errors)] if is_clear else None


def _left_over(paths: list[Floats], guesses: Iterable[list[Floats]]) -> list[Floats]:
    """For each guess, the errors of the model in standard units. There are none from too few steps."""
    if sum(len(rows) - 1 for rows in paths) < constants.PROBE_STEPS:
        return []
    states = np.vstack([rows[:-1] for rows in paths])
    changes = np.vstack([np.diff(rows, axis=0) for rows in paths])
    changes = changes / scale_of(changes)[1]
    inputs = (np.c_[states, np.vstack(guess), np.ones(len(states))] for guess in guesses)
    return [changes - each @ np.linalg.lstsq(each, changes, rcond=None)[0] for each in inputs]
