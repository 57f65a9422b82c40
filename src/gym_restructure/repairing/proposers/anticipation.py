"""With no simulator: noticing that actions take effect late, and learning from real steps to look ahead."""

import math
from collections.abc import Callable

import numpy as np

from gym_restructure.fixes import NO_FIX, Predictor
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.motors import has_a_vector_state, likely_delay, recent_paths
from gym_restructure.repairing.models.prediction import Floats, PredictorLearner, look_ahead_pairs
from gym_restructure.repairing.proposers.heats import Heats
from gym_restructure.repairing.protocol import (
    Proposal,
    Proposer,
    Quote,
    Task,
    idle_until,
    idle_until_steps,
)


def anticipate(log: Log) -> Proposer:
    """Wait for the other searches' steps to show a delay. Then fit again after each try, while that helps."""
    if not has_a_vector_state(log):
        return
    # Under the old policy alone, an action's effect cannot be told from that of the state.
    yield from idle_until(lambda: not log.states_recur and any(trial.changed_steps for trial in log.trials))
    while not (delay := likely_delay(log)):
        if log.steps > constants.MAX_TRANSITIONS:
            return
        yield from idle_until_steps(log, constants.REFIT_GROWTH * log.steps)
    # A rhythm can pass for a delay, so what costs less than one whole episode goes first.
    yield Quote(log.usual_length / constants.PRICE_WITH_A_CLUE, constants.PRICE_WITH_A_CLUE)
    inputs, targets = _pairs(log, delay)
    learner = PredictorLearner(delay, inputs, targets, log.fresh_seed())

    def refitted(samples: int) -> Predictor:
        inputs, targets = _pairs(log, delay)
        if len(inputs) < constants.LEAST_NETWORK_STEPS:
            return learner.linear(inputs, targets)
        return learner.network(inputs, targets, samples)

    promise = yield from _warm_up(log, refitted)
    record, fruitless = -math.inf, 0
    while fruitless < constants.FRUITLESS_PREDICTORS:
        candidate = yield Proposal(refitted(constants.REAL_PREDICTOR_SAMPLES), promise, supersedes=True)
        earned = np.mean([trial.episode.total_reward for trial in candidate.trials] or -math.inf)
        record, fruitless = max(record, float(earned)), 0 if earned > record else fruitless + 1
        promise = None


def _warm_up(log: Log, refitted: Callable[[int], Predictor]) -> Task[float | None]:
    """Where parts of episodes tell enough, refit after each part while that helps. Return what that promises.

    Each predictor leads to states that it has not seen, so a whole episode of an early one is mostly wasted.
    """
    own = [trial for trial in log.judged_with(NO_FIX) if trial.episode.finished]
    if not own or any(each.terminated for each in log.episodes):
        return None
    if not (heats := Heats(log, NO_FIX, own)).is_short:
        return None
    gains, heat = list[float](), constants.WARM_UP_HEAT
    for _ in range(constants.MOST_WARM_UPS):
        gain, _ = yield from heats.gain(refitted(constants.REAL_PREDICTOR_SAMPLES // 2), heat)
        gains.append(gain)
        if len(gains) - np.argmax(gains) > constants.WARM_UP_PATIENCE:
            break
    return heats.promise(gains[-1], heat) if gains[-1] >= heats.least_gain(heat) else None


def _pairs(log: Log, delay: int) -> list[Floats]:
    pairs = [look_ahead_pairs(*path, delay, is_late=True) for path in recent_paths(log, delay)[::-1]]
    return [np.vstack(each) for each in zip(*pairs, strict=True)]
