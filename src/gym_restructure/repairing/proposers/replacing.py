"""Finding which actions to replace where luck decides an episode, so that no single one can rule a fix out.

A Gaussian process pools all the episodes, and each goes to the neighbour of the best with the highest upper
bound (GP-UCB).
"""

from collections.abc import Sequence
from functools import partial
from heapq import nlargest
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gym_restructure.fixes import NO_FIX
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.gaussian_process import GaussianProcess
from gym_restructure.repairing.models.threshold_rules import Columns
from gym_restructure.repairing.protocol import Play, Proposal, Proposer, Quote, Task, idle_until, play

Order = tuple[int, ...]
"""The action that is taken in place of each."""
Played = list[tuple[Order, Trial]]


def replace_actions(log: Log) -> Proposer:
    """A pass ends once no neighbour of the best may be markedly better."""
    if log.actions.is_continuous or not 1 < (count := Columns(log).outputs) <= constants.MAX_REWIRED:
        return

    own = partial(log.judged_with, NO_FIX)
    # A replacement that holds everywhere nearly always loses some start that worked.
    yield from idle_until(
        lambda: not (log.states_recur or log.can_pair) and len({trial.is_good for trial in own()}) > 1
    )
    columns, played = Columns(log), [(tuple(range(count)), trial) for trial in own()]
    barred: set[Order] = set()
    for optimism, price in constants.REPLACING_PASSES:
        yield Quote(count * (count - 1) * log.usual_length, price)
        while True:
            played = played[-constants.MOST_REPLACING_EPISODES :]
            best, lead, hopeful = _ranked(log, played, barred, optimism)
            episodes = sum(order == best for order, _ in played)
            # It is proposed in each round that it leads, so that no unlucky episode writes it off.
            if lead > constants.WORTH_PROPOSING and episodes >= constants.LEAST_RETURNS:
                played += yield from _propose(columns, best, played)
            if not hopeful:
                break
            whole = yield from _from_one_start(columns, hopeful)
            # What was refused or cut short teaches nothing, and would stay the most hopeful for ever.
            barred |= set(hopeful) - {order for order, _ in whole}
            played += whole


def _propose(columns: Columns, order: Order, played: Played) -> Task[Played]:
    log, fix = columns.log, columns.fix(columns.reordering(order))
    known, scores = len(log.trials), [log.objective.score(trial.episode) for _, trial in played]
    yield Proposal(fix, spread=float(np.std(scores)))
    return [(order, trial) for trial in log.trials[known:] if trial.fix == fix and trial.episode.finished]


def _from_one_start(columns: Columns, orders: Sequence[Order]) -> Task[Played]:
    """The start's own worth can then be told from theirs."""
    played, seed = [], None
    for order in orders:
        request = Play("Trying one action for another", columns.fix(columns.reordering(order)), seed=seed)
        trial = yield from play(request)
        if trial.fix is not None and trial.episode.finished:
            played.append((order, trial))
            seed = trial.episode.seed if columns.log.replays else None
    return played


def _ranked(
    log: Log, played: Played, barred: set[Order], optimism: float
) -> tuple[Order, float, list[Order]]:
    """Return the best so far, its lead over the old policy in standard deviations, and what to play next."""
    orders, trials = zip(*played, strict=True)
    merits = np.array([trial.episode.total_reward for trial in trials])
    if log.objective.is_success:
        merits += (np.ptp(merits) or 1.0) * np.array([trial.succeeded for trial in trials])
    starts = [trial.episode.seed for trial in trials] if log.replays else None
    model = GaussianProcess(_points(orders), (merits - merits.mean()) / (merits.std() + 1e-300), starts)
    known = list(dict.fromkeys([tuple(range(len(orders[0]))), *orders]))
    points = _points(known)
    means = model.predict(points)[0] - constants.TERM_COST * np.count_nonzero(points, axis=1)
    leaders = [known[at] for at in np.argsort(-means, kind="stable")[: constants.LEADING_ORDERS]]
    near = _neighbours(log, played, leaders) | {leaders[0]: 1.0}
    mean, deviation = model.predict(_points(list(near)))
    bounds = dict(zip(near, mean + optimism * deviation * np.array(list(near.values())), strict=True))
    least = means.max() + constants.WORTH_PROPOSING
    hopeful = [order for order in near if bounds[order] > least and order not in barred]
    hopeful = nlargest(constants.EPISODES_A_START, hopeful, key=bounds.__getitem__)
    return leaders[0], float(means.max() - means[0]), hopeful


def _neighbours(log: Log, played: Played, leaders: Sequence[Order]) -> dict[Order, float]:
    """The orders one replacement away, each with how much that replacement could matter."""
    count = len(leaders[0])

    def shares(order: Order) -> NDArray[np.float64]:
        olds = [
            log.actions.index(old) for each, trial in played if each == order for old in trial.old_actions
        ]
        return np.bincount(olds, minlength=count) / max(len(olds), 1)

    usual, near = shares(tuple(range(count))), {}
    for order in leaders:
        share = shares(order)
        for old, new in product(np.flatnonzero(share).tolist(), range(count)):
            # Feedback resists a replacement with another action, so a gain may take replacing both.
            is_resisting = share[old] > 2 * usual[old] and new in order[:new] + order[new + 1 :]
            weight = (count * share[old]) ** constants.USAGE_POWER * (1 + is_resisting)
            near[(*order[:old], new, *order[old + 1 :])] = float(weight)
    return near


def _points(orders: Sequence[Order]) -> NDArray[np.float64]:
    """One amount for each replacement."""
    same = np.eye(len(orders[0]))
    return constants.REPLACEMENT_AMOUNT * (same[np.array(orders)] * (1 - same)).reshape(len(orders), -1)
