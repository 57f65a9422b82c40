"""The neural old policies. They take too long to train on each use, so the package holds their weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import as_file, files
from typing import Any

import gymnasium as gym

from gym_restructure.core.randomness import isolated
from gym_restructure.experiments.methods.networks import algorithm_named, get_weights, set_weights
from gym_restructure.experiments.scenario import EnvFactory
from gym_restructure.io.archive import Archive, PathLike, open_archive, write_archive

_KIND = "network weights"


@dataclass(frozen=True, eq=False)
class ShippedNetwork:
    """An SB3 model, how it was trained, and where its weights are. It is the old policy of every seed."""

    name: str
    make_env: EnvFactory
    algorithm: str
    settings: Mapping[str, Any]
    training_steps: int

    def untrained(self, env: gym.Env[Any, Any]) -> Any:
        return algorithm_named(self.algorithm)(
            "MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]}, seed=0, device="cpu", **self.settings
        )

    def save(self, path: PathLike, model: Any) -> None:
        write_archive(path, Archive(_KIND, {"steps": model.num_timesteps}, get_weights(model)))

    def __call__(self, seed: int) -> Any:
        return _load(self)


@cache
def _load(network: ShippedNetwork) -> Any:
    algorithm_named(network.algorithm)  # Imports torch, so that its generator is restored too.
    with isolated(0):
        model = network.untrained(network.make_env())
    resource = files(__package__) / "weights" / f"{network.name}.zip"
    with as_file(resource) as path, open_archive(path, _KIND) as archive:
        set_weights(model, archive.arrays)
    return model
