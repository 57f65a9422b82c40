"""Finding fixes where one observation hides several states, so that only whole episodes tell the truth."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.graph import Node
from gym_restructure.repairing.proposers.induction import fix_for
from gym_restructure.repairing.protocol import Proposal, Proposer, idle_until


@dataclass
class _Variant:
    """The actions to take in some states, the fix that generalises them, and the episodes played with it."""

    actions: dict[Node, int]
    fix: Fix
    trials: list[Trial] = field(default_factory=list)


def substitute(log: Log) -> Proposer:
    """Climb: propose the variant with the best record, changed in one more state, or at times as it is."""
    yield from idle_until(lambda: log.states_recur and log.graph.hides_state)
    tries: Counter[tuple[Node, int]] = Counter()
    variants = [_Variant({}, NO_FIX, [trial for trial in log.judged if trial.fix == NO_FIX])]
    while True:
        variant = _leader(variants)
        if log.rng.random() < 0.8:
            variants.append(variant := _varied(log, variant, tries))
        candidate = yield Proposal(variant.fix)
        variant.trials = [trial for trial in candidate.trials if trial.is_good is not None]


def _varied(log: Log, parent: _Variant, tries: Counter[tuple[Node, int]]) -> _Variant:
    """Change the action in a state that failures pass through, by a change that has been little tried."""
    failures = [trial for trial in parent.trials if not trial.is_good] or parent.trials
    visits = Counter(node for trial in failures for node in trial.path[:-1])
    changes = [
        (node, action)
        for node in visits
        for action in log.actions.legal(node.mask)
        if action != parent.actions.get(node, node.old)
    ]
    if not changes:
        return _Variant(parent.actions, parent.fix)
    odds = np.array([visits[node] ** 0.5 * 0.05 ** tries[node, action] for node, action in changes]) + 1e-300
    node, action = changes[log.rng.choice(len(changes), p=odds / odds.sum())]
    tries[node, action] += 1
    actions = {state: new for state, new in {**parent.actions, node: action}.items() if new != state.old}
    keeps = [other for other in log.graph.nodes.values() if other.edges and other not in actions]
    return _Variant(actions, fix_for(log, actions, keeps))


def _leader(variants: list[_Variant]) -> _Variant:
    returns = [[trial.episode.total_reward for trial in variant.trials] for variant in variants]
    weight = constants.RETURN_WEIGHT / (np.concatenate(returns).std() + 1e-9)
    scores = [
        [bool(trial.is_good) + weight * total for trial, total in zip(variant.trials, totals, strict=True)]
        for variant, totals in zip(variants, returns, strict=True)
    ]
    usual = np.mean([score for record in scores for score in record[:1]] + scores[0])
    means = [
        (sum(record) + constants.VARIANT_PRIOR * usual) / (len(record) + constants.VARIANT_PRIOR)
        for record in scores
    ]
    return variants[int(np.argmax(means))]
