"""With no simulator: trying the corrections that the steps so far point to, instead of racing them all."""

from collections.abc import Iterator

import numpy as np

from gym_restructure.core.critics import Critic
from gym_restructure.core.episodes import Episode
from gym_restructure.core.policies import on_raw_observations
from gym_restructure.fixes import NO_FIX, Adjustment
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.motors import has_a_vector_state, likely_dead_band
from gym_restructure.repairing.models.sensors import likely_offsets
from gym_restructure.repairing.proposers.moves import Corrections, Move
from gym_restructure.repairing.protocol import Proposal, Proposer, Quote, Task, idle_until, idle_until_steps


def follow_clues(log: Log) -> Proposer:
    """Look again each time that the steps have doubled. A clue is followed once."""
    if not has_a_vector_state(log):
        return
    yield from idle_until(lambda: not log.states_recur)
    followed: set[tuple[str, int, bool]] = set()
    critic, judged_steps = Critic.of(on_raw_observations(log.old.policy)), 0
    while True:
        clues = list(_of_motors(log))
        own = [trial.episode for trial in log.trials if trial.fix == NO_FIX]
        if critic is not None and judged_steps < (steps := min(sum(map(len, own)), constants.CRITIC_STEPS)):
            judged_steps = steps
            clues += _of_sensors(critic, own) if steps >= constants.PROBE_STEPS else []
        for price, move in clues:
            kind, place, value = move.steps[0]
            if (kind, place, value > 0) not in followed:
                followed.add((kind, place, value > 0))
                yield Quote(log.usual_length, price)
                yield from _try_amounts(log, move)
        if log.steps > constants.PREDICTOR_STEPS / 2:
            return
        yield from idle_until_steps(log, 2 * log.steps)


def _of_motors(log: Log) -> Iterator[tuple[float, Move]]:
    if log.actions.is_continuous and (widths := likely_dead_band(log)) is not None:
        steps = tuple(Adjustment("dead_band", at, width) for at, width in enumerate(widths.tolist()))
        yield constants.PRICE_WITH_A_CLUE, Move("action", steps)


def _of_sensors(critic: Critic, episodes: list[Episode]) -> Iterator[tuple[float, Move]]:
    """Any change raises the critic's error, and some offset lowers it a little. So a weak clue costs more."""
    offsets = likely_offsets(critic, episodes)
    for share, place, value in offsets:
        if share > max(constants.MARKED_GAIN, offsets[0].share / 2):
            yield constants.STRONG_CLUE / share, Move("observation", (Adjustment("offset", place, value),))


def _try_amounts(log: Log, move: Move) -> Task[None]:
    """Try the amount that the clue gives, and then larger or smaller ones for as long as that helps."""
    record = float(np.mean([log.objective.score(each.episode) for each in log.judged if each.fix == NO_FIX]))
    best = 0.0
    # A motor needs more where it saturates, and a critic overrates an offset that leads where it is flat.
    for factor in (constants.CLUE_STEP, 1 / constants.CLUE_STEP)[:: 1 if move.side == "action" else -1]:
        amount = best * factor or 1.0
        while 1 / constants.LARGEST_AMOUNT <= amount <= constants.LARGEST_AMOUNT:
            candidate = yield Proposal(move.after(Corrections(), amount).fix)
            if not candidate.whole_trials or candidate.mean <= record:
                break
            record, best, amount = candidate.mean, amount, amount * factor
        if best != 1.0:
            return
