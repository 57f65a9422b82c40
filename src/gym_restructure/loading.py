"""Opening saved policies: our own files, which run no code, and SB3's, which do."""

import random
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from gym_restructure.core.policies import Actor
from gym_restructure.descriptions import Description, Features
from gym_restructure.failure import FailurePredicate, GatedPolicy
from gym_restructure.io.archive import Archive, PathLike, is_archive, open_archive
from gym_restructure.io.networks import NETWORK, install_command, network_from_archive
from gym_restructure.io.saved import naming

ALGORITHMS = {
    "a2c": "stable_baselines3:A2C",
    "ddpg": "stable_baselines3:DDPG",
    "dqn": "stable_baselines3:DQN",
    "ppo": "stable_baselines3:PPO",
    "sac": "stable_baselines3:SAC",
    "td3": "stable_baselines3:TD3",
    "maskable_ppo": "sb3_contrib:MaskablePPO",
    "qrdqn": "sb3_contrib:QRDQN",
    "recurrent_ppo": "sb3_contrib:RecurrentPPO",
    "tqc": "sb3_contrib:TQC",
    "trpo": "sb3_contrib:TRPO",
}


def load(
    path: PathLike,
    old_policy: Any = None,
    features: Description | Features | None = None,
    *,
    new_policy: Any = None,
) -> Any:
    """Open a saved repair, `GatedPolicy`, `FailurePredicate` or tabular agent. No code in the file is run.

    Args:
        old_policy: The policy that it was made for. Any other is refused.
        features: The same `features` as it was learned with, if they were your own.
        new_policy: A `GatedPolicy`'s new policy, if `save` warned that it could not store it.
    """
    for policy in (old_policy, new_policy):
        if policy is not None:
            Actor(policy, Space())  # Refuses what is no policy, before the file can get the blame.
    with open_archive(path) as archive, naming(path):
        match archive.kind:
            case "FailurePredicate":
                return FailurePredicate.from_archive(archive, old_policy, features)
            case "GatedPolicy":
                return GatedPolicy.from_archive(archive, old_policy, features, new_policy, open_policy)
            case "PatchedPolicy":
                from gym_restructure.repairing import PatchedPolicy

                return PatchedPolicy.from_archive(archive, old_policy, features)
        return open_policy(archive)


def open_policy(archive: Archive) -> Any:
    """Rebuild a policy that stands alone."""
    if archive.kind == NETWORK:
        return network_from_archive(archive)
    if archive.kind == "tabular agent":
        from gym_restructure.tabular import TabularAgent

        return TabularAgent.from_archive(archive)
    raise ValueError(f"The file holds a {archive.kind!r}, which is not a policy that stands alone.")


def load_policy(path: PathLike, algo: str | None = None) -> Any:
    """Open a tabular agent's file or, given `algo`, a model saved by Stable-Baselines3.

    SB3's files hold pickles, so **opening one runs whatever code is in it**. Name only files that you trust.
    """
    if algo is not None and str(algo).lower() not in ALGORITHMS:
        raise ValueError(f"algo={algo!r} is not allowed: expected one of {', '.join(ALGORITHMS)}.")
    if not (Path(path).is_file() or Path(f"{path}.zip").is_file()):
        raise FileNotFoundError(f"There is no policy file {path}.")
    if is_archive(path):
        with open_archive(path) as archive, naming(path):
            return open_policy(archive)
    if algo is None:
        raise ValueError(
            f"{path} is damaged or is not a gym-restructure file. If SB3 saved it and you trust it, "
            f"name its algorithm as algo: one of {', '.join(ALGORITHMS)}."
        )
    return _load_sb3(path, *ALGORITHMS[algo.lower()].split(":"))


def _load_sb3(path: PathLike, package: str, name: str) -> Any:
    try:
        algorithm = getattr(import_module(package), name)
    except ImportError as error:
        raise ImportError(f"Opening a {name} model needs: {install_command(package)}") from error
    import torch

    # Loading a seeded model reseeds all three global generators.
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            return algorithm.load(path, device="cpu")
    except Exception as error:  # Unpickling can raise anything.
        raise ValueError(f"{path} is damaged or does not hold a {name} model: {error!r}") from error
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
