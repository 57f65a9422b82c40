"""Where the observation is a grid of symbols, finding one that the old policy should see as another."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.policies import Actor
from gym_restructure.core.spaces import numeric_leaves
from gym_restructure.fixes import NO_FIX, Fix, FixedPolicy, Relabelling, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Proposal, Proposer, Task, idle_until


def relabel(log: Log) -> Proposer:
    """Try those that change the blamed decisions and little else. Build on one that helps."""
    if log.offline is None or not relabellings(log):
        return
    base: Fix = NO_FIX
    for _ in range(constants.RELABELLING_ROUNDS):
        yield from idle_until(lambda base=base: bool(_failures(log, base)))  # type: ignore[misc]
        # A single failure may be of a kind that the old policy always had.
        for _ in range(constants.RELABELLED_FAILURES // 2 - len(_failures(log, base))):
            yield Proposal(base)
        if (best := (yield from _best_around(log, base))) == base:
            return
        base = best


def _best_around(log: Log, base: Fix) -> Task[Fix]:
    """Play the fix with the highest upper bound, so that a few unlucky starts write none off (UCB)."""
    promises, rated_on, barred = dict[Fix, float](), 0, set[Fix]()
    while True:
        if len(failures := _failures(log, base)) >= 2 * rated_on:
            promises, rated_on = _promising(log, base, failures), len(failures)
        scores = {fix: _scores(log, fix) for fix in [base, *promises]}
        reach = 1.0 if log.objective.is_success else float(np.ptp(np.concatenate([*scores.values()]))) or 1.0
        means, bounds = {}, {}
        for fix, own in scores.items():
            # A fix is expected to mend half of the failures whose blamed action it changes.
            prior = scores[base].mean() + reach * promises.get(fix, 0.0) / 2
            weight = len(own) + constants.PRIOR_EPISODES
            means[fix] = (own.sum() + constants.PRIOR_EPISODES * prior) / weight
            if len(own) < constants.RUN_EPISODES and fix not in barred:
                bounds[fix] = means[fix] + reach / 2 / weight**0.5
        best = max((fix for fix in means if fix == base or fix not in barred), key=means.__getitem__)
        if not promises or max(bounds.values(), default=-math.inf) < means[best]:
            return best
        yield Proposal(fix := max(bounds, key=bounds.__getitem__), spread=reach / 2)
        if len(_scores(log, fix)) == len(scores[fix]):  # It was refused, or cut short.
            barred.add(fix)


def _promising(log: Log, base: Fix, failures: list[Trial]) -> dict[Fix, float]:
    latest = failures[-constants.RELABELLED_FAILURES :]
    fixes = (chain(base, each) for each in relabellings(log))
    promises = {fix: _promise(log, fix, latest) / len(latest) for fix in fixes}
    least = max([0.0, *promises.values()]) / constants.PROMISE_RATIO
    return {fix: promise for fix, promise in promises.items() if promise > least}


def _failures(log: Log, fix: Fix) -> list[Trial]:
    return [trial for trial in log.judged if trial.follows(fix) and not trial.is_good]


def _scores(log: Log, fix: Fix) -> NDArray[np.float64]:
    trials = (trial for trial in log.judged if trial.follows(fix))
    is_success = log.objective.is_success
    return np.array(
        [trial.succeeded if is_success else trial.episode.total_reward for trial in trials], float
    )


def _promise(log: Log, fix: Fix, failures: list[Trial]) -> float:
    """How much more often `fix` would have changed the most blamed action of a failure than any other."""
    assert log.offline is not None
    actor, total = Actor(FixedPolicy(log.offline.policy, fix, log.describer), log.actions.space), 0.0
    for trial in failures:
        episode, last = trial.episode, slice(-constants.SUSPECTS, None)
        try:
            actions, _ = actor.act_batch(episode.observations[:-1][last], episode.masks[: len(episode)][last])
        except Exception:  # The user's code may raise anything at a grid that the env never gave.
            return 0.0
        is_changed = (log.actions.rows(actions) != log.actions.rows(episode.actions[last])).any(axis=1)
        suspicion = blame(episode, trial.path)[last]
        total += is_changed[suspicion == suspicion.max()].mean() - is_changed.mean() / 2
    return total


def relabellings(log: Log) -> list[Relabelling]:
    """Each way of showing one symbol that was seen as another."""
    return [
        Relabelling(start, stop, *pair)
        for start, stop, symbols in grids(log)
        for pair in itertools.permutations(symbols, 2)
    ]


def grids(log: Log) -> Iterator[tuple[int, int, list[tuple[float, ...]]]]:
    """Yield each grid's first component, its end, and its symbols. With three axes, a cell is the last."""
    observations, stop = [observation for observation, _ in log.seen(500)], 0
    if not observations or log.describer.is_relational:
        return
    for _, leaf in numeric_leaves(log.describer.observation_space):
        shape = leaf.shape or ()
        start, stop, depth = stop, stop + math.prod(shape), shape[-1] if len(shape) == 3 else 1
        if (
            isinstance(leaf, spaces.Box)
            and constants.LEAST_CELLS <= (stop - start) / depth <= constants.MOST_CELLS
        ):
            symbols = np.unique(log.components.rows(observations)[:, start:stop].reshape(-1, depth), axis=0)
            if len(symbols) <= constants.MOST_SYMBOLS:
                yield start, stop, [tuple(symbol) for symbol in symbols.tolist()]
