"""Finding the VecNormalize statistics of a saved model. SB3 keeps them in a file of their own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.mlp import Array
from gym_restructure.core.normalisation import all_numbers, seems_normalised, shows_normalisation
from gym_restructure.core.preprocessing import Normalize, Statistics
from gym_restructure.io.preprocessing import statistics_from
from gym_restructure.io.sb3.folders import ZooConfig
from gym_restructure.io.sb3.model_file import ModelFile, is_model_file
from gym_restructure.io.sb3.pickles import array_of, damage_as_value_error, read_pickle, space_of

_HOW = "pass the file that VecNormalize.save wrote as statistics=, or put it beside the model"
_CLOSE = 0.1
"""After a reset, a raw model's observations lie so far apart that any statistics may narrow the gap."""


class SavedStatistics(NamedTuple):
    path: Path
    statistics: Statistics
    space: Space[Any]
    last_observation: Any
    """Raw, as it was when the file was saved."""

    @classmethod
    def read(cls, path: Path) -> SavedStatistics:
        if not _is_statistics(path):
            raise ValueError(f"{path} is not a file that VecNormalize.save wrote.")
        try:
            with path.open("rb") as file, damage_as_value_error():
                fields = array_of(read_pickle(file).state)
                statistics = statistics_from(fields, lambda moments: array_of(moments.state))
                return cls(path, statistics, space_of(fields["observation_space"]), fields.get("old_obs"))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error

    def frames_in(self, space: Space[Any]) -> int:
        """How many of these observations lie side by side in one of `space`. 0 if they do not fit."""
        if isinstance(space, spaces.Dict) != isinstance(self.space, spaces.Dict):
            return 0
        ours, theirs = _shapes(self.space), _shapes(space)
        if ours.keys() != theirs.keys():
            return 0
        counts = {_frames(ours[name], theirs[name]) for name in ours}
        return counts.pop() if len(counts) == 1 else 0

    def were_saved_with(self, model: ModelFile) -> bool:
        """Whether the last observation that the model saw is the last one here, normalised."""
        seen = model.last_observations()["_last_obs"]
        if (
            seen is None
            or self.last_observation is None
            or isinstance(seen, dict) != isinstance(self.space, spaces.Dict)
        ):
            return False
        scaled = Normalize(self.statistics)(self.last_observation, [])[0]
        parts = (
            [(scaled[name], seen.get(name)) for name in scaled]
            if isinstance(seen, dict)
            else [(scaled, seen)]
        )
        return all(_ends_with(*part) for part in parts)


def find_statistics(model: ModelFile, config: ZooConfig | None, space: Space[Any]) -> SavedStatistics | None:
    """Return the model's statistics, or None if it needs none. Refuse it if they are missing."""
    if config is not None:
        found = next(_candidates(config.folder, space), None)
        if found is None and config.normalizes:
            raise ValueError(
                f"it was trained under VecNormalize, and {config.folder} lacks its statistics: {_HOW}."
            )
        return found if found and (config.normalizes or not found.statistics.norm_obs) else None
    is_normalised = shows_normalisation({**model.entries, **model.last_observations()}, space)
    if is_normalised is False:
        return None
    folders = (model.path.with_suffix(""), model.path.parent)
    candidates = [each for folder in folders for each in _candidates(folder, space)]
    if proven := next((each for each in candidates if each.were_saved_with(model)), None):
        return proven
    # A best model is saved before the last statistics are, so the two need not match.
    candidates = [each for each in candidates if not _belong_to_another_run(each, model)]
    is_likely = is_normalised or seems_normalised(model.last_observations(), model.optimizer()[1])
    if len(candidates) == 1 and (
        is_normalised or _explains_last_observation(candidates[0], model, 1 if is_likely else _CLOSE)
    ):
        return candidates[0]
    if is_likely:
        names = ", ".join(each.path.name for each in candidates[:3])
        problem = (
            f"its statistics are unclear (beside it: {names})" if candidates else "its statistics are missing"
        )
        raise ValueError(
            f"its last observations {'show' if is_normalised else 'suggest'} that it was trained under "
            f"VecNormalize, and {problem}: {_HOW}. "
            "If its observations were not normalised, pass statistics=False (--no-statistics)."
        )
    return None


def _is_statistics(path: Path) -> bool:
    # A replay buffer's pickle may lie here too, and be gigabytes long.
    with path.open("rb") as file:
        return b"VecNormalize" in file.read(256)


def _candidates(folder: Path, space: Space[Any]) -> Iterator[SavedStatistics]:
    for path in sorted(folder.glob("*.pkl")):
        if _is_statistics(path) and (saved := SavedStatistics.read(path)).frames_in(space):
            yield saved


def _belong_to_another_run(saved: SavedStatistics, model: ModelFile) -> bool:
    others = [ModelFile(path) for path in model.path.parent.glob("*.zip") if is_model_file(path)]
    return any(
        other.entries.get("start_time") != model.entries.get("start_time") and saved.were_saved_with(other)
        for other in others
    )


def _explains_last_observation(saved: SavedStatistics, model: ModelFile, share: float) -> bool:
    """Whether normalising leaves less than `share` of the gap between a model's last two observations."""
    seen, original = model.last_observations().values()
    if seen is None or original is None:
        return True  # It has seen none, so nothing speaks against the only statistics there are.
    scaled = Normalize(saved.statistics)(original, [])[0]
    seen, original, scaled = map(all_numbers, (seen, original, scaled))
    return bool(np.linalg.norm(seen - scaled) < share * np.linalg.norm(seen - original))


def _shapes(space: Space[Any]) -> dict[str, Any]:
    return (
        {name: part.shape for name, part in space.items()}
        if isinstance(space, spaces.Dict)
        else {"": space.shape}
    )


def _frames(frame: tuple[int, ...], stack: tuple[int, ...]) -> int:
    if frame == stack:
        return 1
    if len(frame) == len(stack) == 3 and frame[:2] != stack[:2]:
        stack = (*stack[1:], stack[0])  # SB3 moved an image's channels to the front.
    fits = frame and len(frame) == len(stack) and frame[:-1] == stack[:-1] and not stack[-1] % frame[-1]
    return stack[-1] // frame[-1] if fits else 0


def _ends_with(frame: Array, stack: Any) -> bool:
    """Whether `frame` is the newest in `stack`, which may hold only that one."""
    if not isinstance(stack, np.ndarray) or not isinstance(frame, np.ndarray):
        return False
    newest = stack[..., -frame.shape[-1] :]
    return newest.shape == frame.shape and np.allclose(newest, frame, atol=1e-5)
