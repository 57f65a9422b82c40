"""With no simulator: one step of policy improvement by the agent's own critic, for a gait that falls.

Such a step is small. It is worth a try where episodes are paid to last, since there a little more balance
can add most of an episode.
"""

import numpy as np

from gym_restructure.core.critics import Critic
from gym_restructure.core.episodes import Episode
from gym_restructure.core.policies import on_raw_observations
from gym_restructure.fixes import NO_FIX, ActionCorrection, Fix, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.advantage import improvement
from gym_restructure.repairing.models.gradient import NoisyResidual, Rollout
from gym_restructure.repairing.models.motors import has_a_vector_state, likely_delay
from gym_restructure.repairing.models.residual_space import ResidualSpace, can_take_a_residual
from gym_restructure.repairing.proposers.residual import play_with_noise
from gym_restructure.repairing.protocol import Proposal, Proposer, Quote, Task, idle_until


def steady_the_gait(log: Log) -> Proposer:
    """Steady the old policy, and then each correction of its actions that becomes the best fix."""
    critic = Critic.of(on_raw_observations(log.old.policy))
    if critic is None or not (log.actions.is_continuous and can_take_a_residual(log)):
        return
    done: set[Fix] = set()
    while True:
        yield from idle_until(lambda: _base(log) not in done and _falls(log, _base(log)))
        done.add(base := _base(log))
        yield from _steady(log, critic, base)


def _base(log: Log) -> Fix:
    """A correction of actions brings the env nearer to the one that the critic knows."""
    return log.best_fix if isinstance(log.best_fix, ActionCorrection) else NO_FIX


def _episodes(log: Log, fix: Fix) -> list[Episode]:
    return [trial.episode for trial in log.judged_with(fix)]


def _falls(log: Log, fix: Fix) -> bool:
    return any(each.terminated and np.median(each.rewards) > 0 for each in _episodes(log, fix))


def _steady(log: Log, critic: Critic, base: Fix) -> Task[None]:
    """Each round pools all the noisy steps so far, and lengthens its step for as long as that helps."""
    space, played = ResidualSpace(log, _episodes(log, base)), list[tuple[Episode, Rollout]]()
    nothing = space.residual(np.zeros((len(space.reach), space.inputs + 1)))

    def new_explorer() -> NoisyResidual:
        return NoisyResidual(nothing, constants.EXPLORATION * space.reach, 1, log.fresh_seed())

    for price in constants.STEADYING_PRICES:
        yield Quote(sum(constants.STEADYING_STEPS), price)
        if _base(log) not in (base, NO_FIX):
            return
        for steps in constants.STEADYING_STEPS:
            played += (new := (yield from play_with_noise(log, base, new_explorer, steps)))
            # An action that takes effect late is not judged by the next state.
            if not new or (has_a_vector_state(log) and likely_delay(log)):
                return
        weights, gain = improvement(critic, space, played)
        own = _episodes(log, base)
        record = float(np.mean([log.objective.score(each) for each in own]))
        # The performance difference lemma: the return gains the advantages of all its steps.
        promise = None if log.objective.is_success else record + gain * np.mean([*map(len, own)])
        for amount in constants.STEADYING_AMOUNTS if gain > 0 else ():
            candidate = yield Proposal(chain(base, space.residual(amount * weights)), promise)
            if not candidate.whole_trials or candidate.mean <= record:
                break
            record, promise = candidate.mean, None
