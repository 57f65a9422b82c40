"""Where the observation is a grid of symbols, finding one that the old policy should see as another."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from gym_restructure.core.policies import Actor
from gym_restructure.core.spaces import numeric_leaves
from gym_restructure.fixes import NO_FIX, Fix, FixedPolicy, Relabelling, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Proposal, Proposer, idle_until


def relabel(log: Log) -> Proposer:
    """Try the few that change the blamed decisions and little else. Build on one that helps."""
    if log.offline is None or not relabellings(log):
        return
    base, tried = NO_FIX, set[Fix]()
    for _ in range(constants.RELABELLING_ROUNDS):
        yield from idle_until(lambda base=base: bool(_failures(log, base)))  # type: ignore[misc]
        fixes = (chain(base, each) for each in relabellings(log))
        promise = {fix: _promise(log, fix, _failures(log, base)) for fix in fixes if fix not in tried}
        chosen = sorted((fix for fix in promise if promise[fix] > 0), key=lambda fix: -promise[fix])[:2]
        tried.update(chosen)
        for fix in [*chosen, base] * constants.RELABELLING_TRIES:
            yield Proposal(fix)
        base = max([base, *chosen], key=lambda fix: _record(log, fix))


def _failures(log: Log, fix: Fix) -> list[Trial]:
    return [trial for trial in log.judged if trial.follows(fix) and not trial.is_good][-5:]


def _record(log: Log, fix: Fix) -> float:
    scores = [log.objective.score(trial.episode) for trial in log.judged if trial.follows(fix)]
    return float(np.mean(scores)) if scores else -math.inf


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
