"""With no simulator: noticing that actions take effect late, and learning from real steps to look ahead."""

import math

import numpy as np

from gym_restructure.fixes import Predictor
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.prediction import Floats, as_predictor, look_ahead_pairs, scale_of
from gym_restructure.repairing.protocol import Proposal, Proposer, Quote, idle_until, idle_until_steps


def anticipate(log: Log) -> Proposer:
    """Wait for the other searches' steps to show a delay. Then fit again after each try, while that helps."""
    components = log.components
    if not (all(components.in_box) and 0 < len(components.names) <= constants.MAX_COMPONENTS):
        return
    # Under the old policy alone, an action's effect cannot be told from that of the state.
    yield from idle_until(lambda: not log.states_recur and any(trial.changed_steps for trial in log.trials))
    while not (delay := _delay(log)):
        if log.steps > constants.MAX_TRANSITIONS:
            return
        yield from idle_until_steps(log, constants.REFIT_GROWTH * log.steps)
    # A rhythm can pass for a delay, so what costs less than one whole episode goes first.
    yield Quote(log.usual_length / constants.PRICE_WITH_A_CLUE, constants.PRICE_WITH_A_CLUE)
    record, fruitless = -math.inf, 0
    while fruitless < constants.FRUITLESS_PREDICTORS:
        candidate = yield Proposal(_fit(log, delay), supersedes=True)
        earned = np.mean([trial.episode.total_reward for trial in candidate.trials] or -math.inf)
        record, fruitless = max(record, float(earned)), 0 if earned > record else fruitless + 1


def _paths(log: Log, longer_than: int) -> list[tuple[Floats, Floats]]:
    """The observations and the coded actions of the latest episodes."""
    actions, paths, steps = log.actions, [], 0
    for episode in reversed(log.episodes):
        if len(episode) > longer_than and steps < constants.PREDICTOR_STEPS:
            steps += len(episode)
            paths.append(
                (log.components.rows(episode.observations), actions.coded(actions.rows(episode.actions)))
            )
    return paths


def _delay(log: Log) -> int:
    """How many steps ago the action was taken that best explains each change, in a linear model."""
    longest = constants.LONGEST_DELAY
    paths = _paths(log, longest)
    if sum(len(taken) - longest for _, taken in paths) < constants.PROBE_STEPS:
        return 0
    states = np.vstack([rows[longest:-1] for rows, _ in paths])
    changes = np.vstack([np.diff(rows[longest:], axis=0) for rows, _ in paths])
    errors = []
    for delay in range(longest + 1):
        earlier = np.vstack([taken[longest - delay : len(taken) - delay] for _, taken in paths])
        inputs = np.c_[states, earlier, np.ones(len(states))]
        left = changes - inputs @ np.linalg.lstsq(inputs, changes, rcond=None)[0]
        errors.append(np.mean(left.var(axis=0) / scale_of(changes)[1] ** 2))
    return int(np.argmin(errors)) if min(errors) < (1 - constants.MARKED_GAIN) * errors[0] - 1e-9 else 0


def _fit(log: Log, delay: int) -> Predictor:
    """Ridge regression on the inputs, and on as many random ReLU units as the steps can support."""
    from sklearn.linear_model import Ridge

    pairs = [look_ahead_pairs(*path, delay, is_late=True) for path in _paths(log, delay)]
    parts = [np.vstack(each) for each in zip(*pairs, strict=True)]
    scales = [scale_of(part) for part in parts]
    inputs, targets = ((part - mean) / spread for part, (mean, spread) in zip(parts, scales, strict=True))
    count, width = inputs.shape
    units = min(count // constants.STEPS_A_UNIT, constants.MOST_UNITS)
    # Two ReLU units of opposite sign pass an input on.
    weights = np.hstack([np.eye(width), -np.eye(width), log.rng.standard_normal((width, units)) / width**0.5])
    biases = np.r_[np.zeros(2 * width), 0.7 * log.rng.standard_normal(units)]
    ridge = Ridge(alpha=1e-3 * count).fit(np.maximum(inputs @ weights + biases, 0), targets)
    last = np.reshape(ridge.coef_, (targets.shape[1], -1)).T, np.atleast_1d(ridge.intercept_)
    return as_predictor(delay, [(weights, biases), last], scales)
