"""From an SB3 file, and what lies beside it, to an `SB3Agent`."""

import pickle
from pathlib import Path
from typing import Any, Literal

from gymnasium import Space

from gym_restructure.core.preprocessing import FrameStack, Normalize, Step
from gym_restructure.core.spaces import check_count, space_to_json
from gym_restructure.io.archive import PathLike
from gym_restructure.io.preprocessing import steps_to_json
from gym_restructure.io.sb3.agent import ALGORITHMS, SB3Agent
from gym_restructure.io.sb3.folders import ZooConfig
from gym_restructure.io.sb3.model_file import ModelFile, is_model_file
from gym_restructure.io.sb3.pickles import damage_as_value_error, space_of
from gym_restructure.io.sb3.settings import (
    USERS,
    NotStockError,
    detect_algorithm,
    plain,
    policy_arguments,
    read_settings,
)
from gym_restructure.io.sb3.statistics import SavedStatistics, find_statistics


def read_agent(
    path: Path, algo: str | None, statistics: PathLike | Literal[False] | None, frames: int | None
) -> SB3Agent:
    """See `load_policy` for the arguments."""
    with damage_as_value_error():
        if not is_model_file(path):
            raise ValueError("it is damaged, or was saved by neither SB3 nor gym-restructure.")
        model, config = ModelFile(path), ZooConfig.beside(path)
        space = space_of(model.get("observation_space"))
        weights, net_arch = model.weights()
        policy, code = _read_policy(model, net_arch, algo)
        data = {
            **policy,
            "observation_space": space_to_json(space),
            "action_space": space_to_json(space_of(model.get("action_space"))),
            "preprocessing": steps_to_json(_read_steps(model, config, space, statistics, frames)),
            "n_envs": model.entries.get("n_envs", 1),
            "settings": read_settings(model, config),
        }
        if config is not None:
            config.warn_of_other_wrappers()
        return SB3Agent(data, weights, code)


def _read_policy(
    model: ModelFile, net_arch: Any, algo: str | None
) -> tuple[dict[str, Any], tuple[bytes, bytes] | None]:
    try:
        named = plain(model.get("policy_class"))
        arguments = plain(policy_arguments(model, net_arch))
    except ValueError as error:
        if algo is None:
            part = error if isinstance(error, NotStockError) else "a class that is defined in the file"
            raise ValueError(
                f"its policy uses {part}, so opening it runs code from the file. If you trust the file, "
                f"name its algorithm as algo: one of {', '.join(ALGORITHMS)}."
            ) from error
        pickles = [
            model.pickled(name) or pickle.dumps(model.get(name)) for name in ("policy_class", "policy_kwargs")
        ]
        return {"algorithm": algo, "class": {"module": "", "name": ""}}, (pickles[0], pickles[1])
    if algo is not None and algo not in USERS[named["module"]]:
        name = ALGORITHMS[algo].partition(":")[2]
        raise ValueError(f"it does not hold a {name} model. Leave algo out, and it is detected.")
    algorithm = algo or detect_algorithm(model, named["module"])
    return {"algorithm": algorithm, "class": named, "arguments": arguments}, None


def _read_steps(
    model: ModelFile,
    config: ZooConfig | None,
    space: Space[Any],
    statistics: PathLike | Literal[False] | None,
    frames: int | None,
) -> list[Step]:
    if statistics is None:
        saved = find_statistics(model, config, space)
    else:
        saved = None if statistics is False else SavedStatistics.read(Path(statistics))
    # Statistics of a single frame show that frames were stacked after it was normalised, and how many.
    stacked_after = saved.frames_in(space) if saved else 1
    if saved and not stacked_after:
        raise ValueError(f"{saved.path} holds statistics for other observations than the model's.")
    if frames is None:
        frames = max(stacked_after, config.frames if config else 1)
    if stacked_after not in (1, check_count("frame_stack", frames)):
        raise ValueError(
            f"frame_stack={frames} does not fit its statistics, which show {stacked_after} frames."
        )
    steps: list[Step | None] = [
        Normalize(saved.statistics) if saved else None,
        FrameStack(frames) if frames > 1 else None,
    ]
    ordered = [config.time_feature(model) if config else None, *(steps if stacked_after > 1 else steps[::-1])]
    return [step for step in ordered if step is not None]
