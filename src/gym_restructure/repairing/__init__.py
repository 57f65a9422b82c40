"""`repair`. `race.py` shows the whole method, `session.py` its interface, and `verifier.py` the verdicts."""

from gym_restructure.repairing.driver import repair, resume
from gym_restructure.repairing.estimates import MeanReturn, SuccessRate
from gym_restructure.repairing.requests import Request
from gym_restructure.repairing.result import RepairResult
from gym_restructure.repairing.session import RepairSession

__all__ = ["MeanReturn", "RepairResult", "RepairSession", "Request", "SuccessRate", "repair", "resume"]
