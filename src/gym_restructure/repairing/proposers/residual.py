"""With no simulator: a linear residual around the best fix so far, by the policy gradient on real steps.

Every step tells the gradient something, where an episode tells a search one number. But from so few steps it
drifts, so whole episodes judge each update, and it goes back to the best when several in a row do worse.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode
from gym_restructure.core.policies import Mask
from gym_restructure.fixes import Fix, Steps, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.gradient import NoisyResidual, ResidualLearner, Rollout
from gym_restructure.repairing.models.residual_space import can_take_a_residual
from gym_restructure.repairing.proposers.heats import is_dense
from gym_restructure.repairing.protocol import (
    Play,
    Proposal,
    Proposer,
    Quote,
    Task,
    blind_quote,
    idle_until,
    play,
)


def train_residual(log: Log) -> Proposer:
    yield from idle_until(lambda: not log.states_recur)
    if not can_take_a_residual(log):
        return
    rewards = np.concatenate([each.rewards for each in log.episodes])
    yield (
        Quote(constants.REAL_UPDATE_STEPS * 2, constants.GRADIENT_PRICE)
        if is_dense(rewards) and log.actions.is_continuous
        else blind_quote(log)
    )
    while True:
        yield from _climb(log, log.best_fix)


def _climb(log: Log, base: Fix) -> Task[None]:
    """Go on until another search has a better fix to build on."""
    learner = ResidualLearner(log, log.episodes[:20], constants.REAL_PACE)
    kept, own = learner.weights, {base}
    records = [log.objective.score(trial.episode) for trial in log.judged_with(base)]
    best: Candidate | None = None
    setbacks = 0
    while log.best_fix in own:
        # A proposal takes a whole episode, so learning gets as many steps in between.
        until = log.steps + log.usual_length
        while log.steps < until:
            if not (played := (yield from play_with_noise(log, base, learner.explorer))):
                return
            learner.update([rollout for _, rollout in played])
        own.add(fix := chain(base, learner.fix()))
        candidate = yield Proposal(fix)
        record = np.mean(records or -np.inf) if best is None else best.mean
        if candidate.whole_trials and candidate.mean >= record:
            best, kept, setbacks = candidate, learner.weights, 0
        elif (setbacks := setbacks + 1) % constants.SETBACKS == 0:
            learner.weights = kept


def play_with_noise(
    log: Log, base: Fix, new_explorer: Callable[[], NoisyResidual], steps: int = constants.REAL_UPDATE_STEPS
) -> Task[list[tuple[Episode, Rollout]]]:
    """Take about so many steps, or fewer if the user will not have them."""
    played, until = list[tuple[Episode, Rollout]](), log.steps + steps
    while log.steps < until:
        explorer = new_explorer()

        def choose(observation: Any, action: Any, mask: Mask | None, explorer: Fix = explorer) -> Any:
            steps = Steps.of_one(log.describer, observation, mask)
            chosen = explorer.apply(steps, [None], lambda shown: np.array([action]))[0][0]
            return chosen if np.ndim(chosen) else chosen.item()

        most = None if log.objective.is_success else max(until - log.steps, constants.SHORTEST_EPISODE)
        trial = yield from play(Play("Training a linear residual", base, choose, max_steps=most))
        if not 0 < len(trial.episode) <= explorer.steps:
            break
        succeeded = trial.succeeded if log.objective.is_success else None
        (rollout,) = explorer.rollouts([trial.episode], [succeeded])
        played.append((trial.episode, rollout))
    return played
