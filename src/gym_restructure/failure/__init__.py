"""Where an old policy fails, learned as rules, and the policy that is gated by them."""

from gym_restructure.failure.gated_policy import GatedPolicy
from gym_restructure.failure.learning import learn_failure
from gym_restructure.failure.predicate import FailurePredicate
from gym_restructure.failure.report import FailureReport

__all__ = ["FailurePredicate", "FailureReport", "GatedPolicy", "learn_failure"]
