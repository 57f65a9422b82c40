"""Say what changed between the env that a policy was trained in and the real one, and build a twin."""

from gym_restructure.diagnosis.conditions import Condition
from gym_restructure.diagnosis.diagnosing import diagnose
from gym_restructure.diagnosis.effects import Effect
from gym_restructure.diagnosis.findings import Traces
from gym_restructure.diagnosis.interface import Actuators, Sensors
from gym_restructure.diagnosis.result import Change, Diagnosis
from gym_restructure.diagnosis.twin import Twin

__all__ = ["Actuators", "Change", "Condition", "Diagnosis", "Effect", "Sensors", "Traces", "Twin", "diagnose"]
