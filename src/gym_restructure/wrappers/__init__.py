"""Gymnasium wrappers: the gate, a repair, the change monitor and the discretiser."""

from gym_restructure.wrappers.discretize import DiscretizeObservation
from gym_restructure.wrappers.gate import PreconditionGateWrapper
from gym_restructure.wrappers.monitor import ChangeMonitor
from gym_restructure.wrappers.repair import RepairWrapper

__all__ = ["ChangeMonitor", "DiscretizeObservation", "PreconditionGateWrapper", "RepairWrapper"]
