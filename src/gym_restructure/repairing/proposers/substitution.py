"""Finding fixes where one observation hides several states, so that no plan on the graph can be trusted."""

from collections import Counter

import numpy as np

from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.graph import Node
from gym_restructure.repairing.proposers.climbing import Variant, climb
from gym_restructure.repairing.proposers.induction import fix_for
from gym_restructure.repairing.protocol import Proposer, idle_until

Fixes = dict[Node, int]


def substitute(log: Log) -> Proposer:
    """Change the action in one more state: one that failures pass through, by a change little tried."""
    yield from idle_until(lambda: log.states_recur and log.graph.hides_state)
    tries: Counter[tuple[Node, int]] = Counter()

    def vary(parent: Variant[Fixes]) -> Variant[Fixes]:
        visits = Counter(node for trial in parent.failures for node in trial.path[:-1])
        changes = [
            (node, action)
            for node in visits
            for action in log.actions.legal(node.mask)
            if action != parent.form.get(node, node.old)
        ]
        if not changes:
            return Variant(parent.form, parent.fix)
        odds = (
            np.array([visits[node] ** 0.5 * 0.05 ** tries[node, action] for node, action in changes]) + 1e-300
        )
        node, action = changes[log.rng.choice(len(changes), p=odds / odds.sum())]
        tries[node, action] += 1
        fixes = {state: fix for state, fix in {**parent.form, node: action}.items() if fix != state.old}
        keeps = [other for other in log.graph.nodes.values() if other.edges and other not in fixes]
        return Variant(fixes, fix_for(log, fixes, keeps))

    unchanged: Fixes = {}
    yield from climb(log, unchanged, vary)
