"""The kinds of fix, and the policy that applies one around an old policy."""

from gym_restructure.fixes.conditions import When
from gym_restructure.fixes.corrections import ActionCorrection, Adjustment, ObservationCorrection
from gym_restructure.fixes.fix import NO_FIX, Chain, Fix, Steps, chain
from gym_restructure.fixes.new_policy import NewPolicy
from gym_restructure.fixes.patched import PatchedPolicy
from gym_restructure.fixes.policy import FixedPolicy
from gym_restructure.fixes.predictor import Predictor
from gym_restructure.fixes.relabelling import Relabelling
from gym_restructure.fixes.residual import Residual
from gym_restructure.fixes.rules import Rules, Table
from gym_restructure.fixes.shield import Shield

__all__ = [
    "NO_FIX",
    "ActionCorrection",
    "Adjustment",
    "Chain",
    "Fix",
    "FixedPolicy",
    "NewPolicy",
    "ObservationCorrection",
    "PatchedPolicy",
    "Predictor",
    "Relabelling",
    "Residual",
    "Rules",
    "Shield",
    "Steps",
    "Table",
    "When",
    "chain",
]
