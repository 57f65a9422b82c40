"""Finding fixes where no model fits and no single detour helps, as in chaos: vary rules on real episodes."""

import numpy as np

from gym_restructure.repairing import constants
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.threshold_rules import Columns, RuleList
from gym_restructure.repairing.proposers.climbing import Variant, climb
from gym_restructure.repairing.proposers.mutations import Mutator
from gym_restructure.repairing.protocol import Proposer, blind_quote, idle_until


def vary_rules(log: Log) -> Proposer:
    """Mutate the best rules so far, around the blamed steps of one of their failures."""
    yield from idle_until(lambda: not log.states_recur)
    yield blind_quote(log)
    columns = Columns(log)
    rows = np.array([columns.row(observation, old) for observation, old, _ in log.decisions(1000)])
    mutator = Mutator(columns, rows, np.ones(len(columns.features)))

    def vary(parent: Variant[RuleList]) -> Variant[RuleList]:
        failure = parent.failures[log.rng.integers(len(parent.failures))]
        suspicion, decisions = blame(failure.episode), failure.decisions
        steps = log.rng.choice(len(suspicion), constants.SUSPECTS, p=suspicion / suspicion.sum())
        rules = mutator.mutate(parent.form, np.array([columns.row(*decisions[step][:2]) for step in steps]))
        return Variant(rules, columns.fix(rules))

    unchanged: RuleList = ()
    yield from climb(log, unchanged, vary)
