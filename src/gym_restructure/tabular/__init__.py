"""Tabular learners that need no torch. Each equation is written once, and runs stepped or compiled.

numba is imported only when a loop is compiled.
"""

from gym_restructure.tabular.agent import TabularAgent
from gym_restructure.tabular.profit_sharing import (
    PAPER_FORGETTING,
    PAPER_PROFIT_SHARING,
    MeanProfitSharingRule,
    ProfitSharingRule,
)
from gym_restructure.tabular.q_learning import DEFAULT_LS, PAPER_LS, PAPER_Q, LSRule, QRule
from gym_restructure.tabular.rules import LearningRule

__all__ = [
    "DEFAULT_LS",
    "PAPER_FORGETTING",
    "PAPER_LS",
    "PAPER_PROFIT_SHARING",
    "PAPER_Q",
    "LSRule",
    "LearningRule",
    "MeanProfitSharingRule",
    "ProfitSharingRule",
    "QRule",
    "TabularAgent",
]
