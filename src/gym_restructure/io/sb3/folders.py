"""RL Baselines3 Zoo's folders: `ENV.zip`, and `ENV/` with `config.yml`, `args.yml` and statistics."""

import math
import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from gym_restructure.core.preprocessing import TimeFeature
from gym_restructure.io.sb3.model_file import ModelFile, is_model_file
from gym_restructure.io.sb3.pickles import Record, array_of


def find_model(path: Path) -> Path:
    """The file that `path` stands for: itself, itself with `.zip`, or the model in a folder."""
    for file in (Path(f"{path}.zip"), path) if not path.suffix else (path, Path(f"{path}.zip")):
        if file.is_file():
            return file
    if not path.is_dir():
        raise FileNotFoundError(f"There is no policy file {path}.")
    models = [file for file in sorted(path.glob("*.zip")) if is_model_file(file)]
    final = [file for file in models if file.with_suffix("").is_dir()]
    best = [file for file in models if file.name == "best_model.zip" and any(path.glob("*/config.yml"))]
    for found in (models, final, best):
        if len(found) == 1:
            return found[0]
    if not models:
        raise FileNotFoundError(f"The folder {path} holds no model that SB3 saved.")
    names = ", ".join(file.name for file in models[:5]) + (", ..." if len(models) > 5 else "")
    raise ValueError(f"The folder {path} holds {len(models)} models ({names}): name one of them.")


@dataclass(frozen=True)
class ZooConfig:
    """How the Zoo trained a model. Every value is text, as written."""

    folder: Path
    values: dict[str, Any] = field(repr=False)

    @classmethod
    def beside(cls, model: Path) -> ZooConfig | None:
        # The Zoo's uploads to a model hub lie in one folder; its checkpoints are not named after the env.
        siblings = [file.parent for file in model.parent.glob("*/config.yml")]
        siblings = [each for each in siblings if (each / "args.yml").is_file()]
        for folder in (model.with_suffix(""), model.parent, *(siblings if len(siblings) == 1 else ())):
            values = _read_yaml(folder / "config.yml")
            if {"policy", "n_timesteps"} <= values.keys():
                return cls(folder, values)
        return None

    @property
    def normalizes(self) -> bool:
        """Whether observations were normalised. The entry is a flag, or VecNormalize's arguments."""
        entry = str(self.values.get("normalize", "false")).lower()
        return entry not in ("false", "null", "") and not re.search(r"norm_obs\W+false", entry)

    @property
    def frames(self) -> int:
        stacks = [options for name, options in self._wrappers("vec_env_wrapper") if name == "VecFrameStack"]
        return int(stacks[0]["n_stack"] if stacks else self.values.get("frame_stack", 1))

    def time_feature(self, model: ModelFile) -> TimeFeature | None:
        """The time feature, if that is the env's outermost wrapper."""
        name, options = (self._wrappers("env_wrapper") or [("", {})])[-1]
        if name != "TimeFeatureWrapper":
            return None
        if str(options.get("test_mode")).lower() == "true":
            return TimeFeature(math.inf)
        return TimeFeature(self._time_limit(model) or int(options.get("max_steps", 1000)))

    def warn_of_other_wrappers(self) -> None:
        names = [name for name, _ in self._wrappers("env_wrapper")]
        names = names[:-1] if names[-1:] == ["TimeFeatureWrapper"] else names
        names += [name for name, _ in self._wrappers("vec_env_wrapper") if name != "VecFrameStack"]
        if names:
            warnings.warn(
                f"This agent was trained behind {', '.join(names)}: wrap your env in the same.", stacklevel=4
            )

    def _wrappers(self, key: str) -> list[tuple[str, dict[str, Any]]]:
        entry = self.values.get(key, [])
        entries = [
            each for each in (entry if isinstance(entry, list) else [entry]) if each not in ("null", "")
        ]
        pairs: list[Any] = [
            next(iter(each.items())) if isinstance(each, dict) else (each, {}) for each in entries
        ]
        return [(name.rpartition(".")[2], options or {}) for name, options in pairs]

    def _time_limit(self, model: ModelFile) -> int | None:
        arguments = _read_yaml(self.folder / "args.yml")
        if isinstance(options := arguments.get("env_kwargs"), dict) and "max_episode_steps" in options:
            return int(options["max_episode_steps"])
        spec = gym.registry.get(arguments.get("env", ""))
        if spec is not None and spec.max_episode_steps:
            return spec.max_episode_steps
        # Episodes that ran out of time in training all have the same length, and none is longer.
        episodes = model.get("ep_info_buffer") or []
        if isinstance(episodes, Record):
            episodes = episodes.elements or next(iter(episodes.arguments), [])
        lengths = Counter(int(array_of(episode["l"])) for episode in episodes)
        if lengths and lengths[max(lengths)] > 1:
            return max(lengths)
        name = str(arguments.get("env")).rpartition("-v")[0]
        return next((spec.max_episode_steps for spec in gym.registry.values() if spec.name == name), None)


def _read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        # This loader builds only text, lists and dicts, whatever the tags ask for.
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    match content:
        case dict():
            return content
        case [[*pairs]]:  # An OrderedDict.
            return dict(pairs)
    return {}
