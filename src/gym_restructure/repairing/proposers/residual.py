"""The last resort: a linear residual around the old policy, trained on real episodes."""

from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.cma import Cma
from gym_restructure.repairing.models.residual_space import ResidualSpace, can_take_a_residual
from gym_restructure.repairing.protocol import Play, Proposal, Proposer, Quote, blind_quote, idle_until


def train_residual(log: Log) -> Proposer:
    """Propose the mean of each generation in which some member did well."""
    yield from idle_until(lambda: not log.states_recur)
    if not can_take_a_residual(log):
        return
    steps, price = blind_quote(log)
    yield Quote(2 * steps, price)
    space = ResidualSpace(log, log.episodes[:20])
    shape = len(space.reach), space.inputs + 1
    search = Cma(shape[0] * shape[1], constants.RESIDUAL_STEP / shape[1] ** 0.5, log.fresh_seed())
    while True:
        seed = log.fresh_seed() if log.replays else None
        trials = yield [
            Play("Training a linear residual", space.residual(point.reshape(shape)), seed=seed)
            for point in search.ask()
        ]
        search.tell([sum(trial.rank > other.rank for other in trials) for trial in trials])
        if any(trial.is_good for trial in trials):
            yield Proposal(space.residual(search.mean.reshape(shape)))
