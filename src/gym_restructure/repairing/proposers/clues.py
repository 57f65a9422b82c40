"""With no simulator: trying the corrections that the steps so far point to, instead of racing them all."""

import numpy as np

from gym_restructure.core.critics import Critic
from gym_restructure.core.episodes import Episode
from gym_restructure.core.policies import on_raw_observations
from gym_restructure.fixes import NO_FIX, Adjustment, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.motors import has_a_vector_state, likely_dead_band
from gym_restructure.repairing.models.sensors import likely_offsets
from gym_restructure.repairing.proposers.heats import Heats
from gym_restructure.repairing.proposers.moves import Corrections, Move
from gym_restructure.repairing.protocol import Proposal, Proposer, Quote, Task, idle_until, idle_until_steps


def follow_the_motors(log: Log) -> Proposer:
    """Look for a dead band each time that the steps have doubled."""
    if not (has_a_vector_state(log) and log.actions.is_continuous):
        return
    while (widths := likely_dead_band(log)) is None:
        if log.steps > constants.MAX_TRANSITIONS:
            return
        yield from idle_until_steps(log, 2 * log.steps)
    yield Quote(log.usual_length, constants.PRICE_WITH_A_CLUE)
    steps = tuple(Adjustment("dead_band", at, width) for at, width in enumerate(widths.tolist()))
    yield from _try_amounts(log, Move("action", steps))


def follow_the_critic(log: Log) -> Proposer:
    """Watch the old policy for a while, and try the offsets that its critic points to."""
    if not has_a_vector_state(log) or (critic := Critic.of(on_raw_observations(log.old.policy))) is None:
        return
    yield from idle_until(lambda: not log.states_recur)

    def own() -> list[Episode]:
        return [trial.episode for trial in log.trials if trial.fix == NO_FIX]

    while log.budget and (missing := constants.CRITIC_STEPS - sum(map(len, own()))) > 0:
        yield Quote(missing + log.usual_length)
        if (yield Proposal(NO_FIX)).is_refused:
            return
    offsets = likely_offsets(critic, own()) if own() else []
    # Any change raises the critic's error, and some offset lowers it a little. So a weak clue costs more.
    for share, place, value in offsets:
        if share > max(constants.MARKED_GAIN, offsets[0].share / 3):
            yield Quote(log.usual_length, constants.STRONG_CLUE / share)
            yield from _try_amounts(log, Move("observation", (Adjustment("offset", place, value),)))


def _mean_score(log: Log, fix: Fix) -> float:
    return float(np.mean([log.objective.score(each.episode) for each in log.judged_with(fix)] or -np.inf))


def _first_amount(log: Log, move: Move) -> Task[tuple[float, float | None]]:
    """Where parts of episodes tell enough, race a few amounts. Return the best and its promise, or else 0."""
    own = [trial for trial in log.judged_with(NO_FIX) if trial.episode.finished]
    if not own or any(trial.episode.terminated for trial in own):
        return 1.0, None
    if not (heats := Heats(log, NO_FIX, own)).is_short:
        return 1.0, None
    gains = {}
    for amount in (constants.CLUE_STEP**power for power in (0, -1, -2)):
        gains[amount], _ = yield from heats.gain(move.after(Corrections(), amount).fix, 1)
    best = max(gains, key=gains.__getitem__)
    return (best, heats.promise(gains[best], 1)) if gains[best] >= heats.least_gain(1) else (0.0, None)


def _try_amounts(log: Log, move: Move) -> Task[None]:
    """Try the amount that the clue gives, and then larger or smaller ones for as long as that helps."""
    record = max(_mean_score(log, NO_FIX), _mean_score(log, log.best_fix))
    best = 0.0
    first, promise = yield from _first_amount(log, move)
    if not first:
        return
    # A motor needs more where it saturates, and a critic overrates an offset that leads where it is flat.
    for factor in (constants.CLUE_STEP, 1 / constants.CLUE_STEP)[:: 1 if move.side == "action" else -1]:
        amount = best * factor or first
        while 1 / constants.LARGEST_AMOUNT <= amount <= constants.LARGEST_AMOUNT:
            candidate = yield Proposal(move.after(Corrections(), amount).fix, None if best else promise)
            if not candidate.whole_trials or candidate.mean <= record:
                break
            record, best, amount = candidate.mean, amount, amount * factor
        if best != first:
            return
