"""Learn where a policy fails, as readable rules, and repair only that part.

Importing the package registers its environments. Everything else loads on first use, so that the import
brings in no torch, numba, pybullet or Prolog.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gym_restructure import envs as envs

if TYPE_CHECKING:
    from gym_restructure.core.episodes import Episode as Episode
    from gym_restructure.descriptions import Description as Description
    from gym_restructure.diagnosis import Diagnosis as Diagnosis
    from gym_restructure.diagnosis import diagnose as diagnose
    from gym_restructure.experiments.comparing import compare as compare
    from gym_restructure.failure import FailurePredicate as FailurePredicate
    from gym_restructure.failure import GatedPolicy as GatedPolicy
    from gym_restructure.failure import learn_failure as learn_failure
    from gym_restructure.fixes import PatchedPolicy as PatchedPolicy
    from gym_restructure.io.logs import read_episodes as read_episodes
    from gym_restructure.loading import load as load
    from gym_restructure.loading import load_policy as load_policy
    from gym_restructure.repairing import RepairResult as RepairResult
    from gym_restructure.repairing import RepairSession as RepairSession
    from gym_restructure.repairing import repair as repair
    from gym_restructure.repairing import resume as resume

__version__ = "0.1.0"

_HOMES = {
    "Description": "descriptions",
    "Episode": "core.episodes",
    "FailurePredicate": "failure",
    "GatedPolicy": "failure",
    "learn_failure": "failure",
    "Diagnosis": "diagnosis",
    "diagnose": "diagnosis",
    "PatchedPolicy": "fixes",
    "RepairSession": "repairing",
    "RepairResult": "repairing",
    "repair": "repairing",
    "resume": "repairing",
    "read_episodes": "io.logs",
    "load": "loading",
    "load_policy": "loading",
    "compare": "experiments",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(["__version__", "envs", *_HOMES])
