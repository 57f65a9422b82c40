"""The proposers. Each reads the log, and asks for episodes or puts fixes forward: see `protocol.py`."""

from collections.abc import Callable

from gym_restructure.repairing.log import Log
from gym_restructure.repairing.proposers.anticipation import anticipate
from gym_restructure.repairing.proposers.clues import follow_the_critic, follow_the_motors
from gym_restructure.repairing.proposers.corrections import correct
from gym_restructure.repairing.proposers.detours import try_detours
from gym_restructure.repairing.proposers.exploration import explore
from gym_restructure.repairing.proposers.model_search import search_in_a_model
from gym_restructure.repairing.proposers.replacing import replace_actions
from gym_restructure.repairing.proposers.residual import train_residual
from gym_restructure.repairing.proposers.shielding import learn_a_shield
from gym_restructure.repairing.proposers.steadying import steady_the_gait
from gym_restructure.repairing.proposers.substitution import substitute
from gym_restructure.repairing.proposers.symbols import relabel
from gym_restructure.repairing.proposers.variation import vary_rules
from gym_restructure.repairing.protocol import Proposer

PROPOSERS: dict[str, Callable[[Log], Proposer]] = {
    "relabelled symbols": relabel,
    "rules from exploring": explore,
    "rules from a learned model": search_in_a_model,
    "a predictor": anticipate,
    "a fitted dead band": follow_the_motors,
    "a step by the critic": steady_the_gait,
    "offsets from the critic": follow_the_critic,
    "corrections": correct,
    "replaced actions": replace_actions,
    "single changes of action": substitute,
    "a shield": learn_a_shield,
    "rules from detours": try_detours,
    "variations of rules": vary_rules,
    "a linear residual": train_residual,
}
