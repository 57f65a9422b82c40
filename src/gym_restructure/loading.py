"""Opening saved policies: our own files and SB3's."""

import os
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
from gymnasium import Space

from gym_restructure.core.objectives import Success
from gym_restructure.core.policies import Actor
from gym_restructure.descriptions import Description, Features
from gym_restructure.failure import FailurePredicate, GatedPolicy
from gym_restructure.fixes import PatchedPolicy
from gym_restructure.fixes.limits import Forbid
from gym_restructure.fixes.new_policy import open_policy
from gym_restructure.io.archive import PathLike, is_archive, open_archive
from gym_restructure.io.saved import naming
from gym_restructure.io.sb3.agent import ALGORITHMS
from gym_restructure.io.sb3.folders import find_model
from gym_restructure.io.sb3.reading import read_agent


def load(
    path: PathLike,
    old_policy: Any = None,
    features: Description | Features | None = None,
    *,
    new_policy: Any = None,
    success: Success | None = None,
    forbid: Forbid | None = None,
    env_before: gym.Env[Any, Any] | None = None,
    scheduler: str | None = None,
) -> Any:
    """Open a saved repair, session, `GatedPolicy`, `FailurePredicate` or tabular agent. No code is run.

    The file holds the old policy's actions on up to 256 observations, and the features are checked on these
    too. Saving and loading ask a copy of your code, so a controller is not disturbed, unless its state is in
    class attributes or its methods' globals. There is a warning if the policy cannot be checked: because it
    is random or cannot be copied, or because it is your own code and its rules were written by hand and saved
    before any use.

    Args:
        path: The file. Without a suffix it gets `.zip`.
        old_policy: The policy that it was made for. Any other is refused.
        features: The same `features` as it was learned with, if they were your own.
        new_policy: A `GatedPolicy`'s new policy, if `save` warned that it could not store it.
        success: A session's test of success, if it had one.
        forbid: The `forbid` of a repair or a session that had one.
        env_before: A session's simulator, if it had one.
        scheduler: The address of a Dask scheduler, on whose workers a session is to play its twin.

    Example:
        >>> import gym_restructure as gr
        >>> lake, right = gym.make("FrozenLake-v1", desc=["SH", "FG"], is_slippery=False), lambda obs: 2
        >>> gr.repair(right, lake, seed=0).policy.save("fix.zip")
        >>> load("fix.zip", right).predict(0)[0]
        1
    """
    for policy in (old_policy, new_policy):
        if policy is not None:
            Actor(policy, Space())  # Refuses what is no policy, before the file can get the blame.
    with open_archive(path) as archive, naming(path):
        match archive.kind:
            case "FailurePredicate":
                return FailurePredicate.from_archive(archive, old_policy, features)
            case "GatedPolicy":
                return GatedPolicy.from_archive(archive, old_policy, features, new_policy)
            case "PatchedPolicy":
                return PatchedPolicy.from_archive(archive, old_policy, features, forbid)
            case "RepairSession":
                from gym_restructure.repairing.resuming import open_session

                return open_session(
                    archive, path, old_policy, features, success, forbid, env_before, scheduler
                )
        return open_policy(archive)


def load_policy(
    path: PathLike,
    algo: str | None = None,
    *,
    statistics: PathLike | Literal[False] | None = None,
    frame_stack: int | None = None,
) -> Any:
    """Open a saved policy, ready to act on the env's raw observations.

    A model that Stable-Baselines3 saved comes back as an `SB3Agent`. If it is made of stock parts, no code in
    the file is run, and an MLP needs neither SB3 nor torch.

    Files of sb3-contrib, and from the time of `gym`, open too. An MLP with ReLU, Tanh, LeakyReLU, ELU, SiLU
    or Sigmoid acts in NumPy. Other networks, CrossQ and `deterministic=False` need the `sb3` extra.

    Args:
        path: A folder of RL Baselines3 Zoo, a zip that SB3 saved, or a tabular agent's file.
        algo: The algorithm, such as "ppo". It is needed only for a policy with classes of your own, and
            **opening that runs whatever code is in the file**.
        statistics: The file that `VecNormalize.save` wrote, if it does not lie beside the model. False says
            that the model needs none.
        frame_stack: How many frames `VecFrameStack` joined in training, if no `config.yml` tells.

    Example:
        >>> from stable_baselines3 import PPO
        >>> PPO("MlpPolicy", "Pendulum-v1").save("model.zip")
        >>> policy = load_policy("model.zip")
        >>> action, state = policy.predict([1.0, 0.0, 0.0])
        >>> policy.algorithm, action.shape
        ('ppo', (1,))
    """
    if algo is not None and str(algo).lower() not in ALGORITHMS:
        raise ValueError(f"algo={algo!r} is not allowed: expected one of {', '.join(ALGORITHMS)}.")
    if not (statistics is False or isinstance(statistics, str | os.PathLike | None)):
        raise TypeError(f"statistics={statistics!r:.60} is not allowed: expected a file's path, or False.")
    file = find_model(Path(path))
    if not is_archive(file):
        with naming(file):
            return read_agent(file, algo and algo.lower(), statistics, frame_stack)
    if statistics is not None or frame_stack is not None:
        raise ValueError(f"statistics and frame_stack are for a file that SB3 saved, and {path} is not one.")
    with open_archive(file) as archive, naming(file):
        return open_policy(archive)
