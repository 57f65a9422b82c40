"""Minari's datasets, which already come as episodes."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.episodes import Episode
from gym_restructure.io.archive import PathLike
from gym_restructure.io.logs.transitions import checked, rows_of


def is_minari_folder(path: Path) -> bool:
    return (path / "data" / "metadata.json").is_file() or (
        (path / "metadata.json").is_file() and path.name == "data"
    )


def open_minari(source: PathLike) -> Any:
    """Open a dataset's folder, or one that Minari already keeps under this id. Nothing is downloaded."""
    path = Path(source)
    try:
        import minari

        root = path if path.exists() else Path(minari.storage.get_dataset_path(str(source)))
        if not is_minari_folder(root):
            raise FileNotFoundError(f"There is no log {source}, and Minari keeps no dataset of that id.")
        folder = root / "data" if (root / "data").is_dir() else root
        # If the spaces are not recorded, Minari learns them by calling an entry point that the file names.
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError(
                "it does not record its spaces. If you trust it, pass minari.MinariDataset(path)."
            )
        return minari.MinariDataset(folder)
    except ImportError as error:
        missing = "" if path.exists() else f"There is no log {source}. "
        raise ImportError(f'{missing}Minari datasets need: pip install "gym-restructure[minari]"') from error


def read_minari(dataset: Any, env: gym.Env[Any, Any] | None) -> list[Episode]:
    source = env or dataset
    episodes = []
    for data in dataset.iterate_episodes():
        if not (count := len(data.rewards)):
            continue
        infos = _info_rows(data.infos or {}, count)
        episode = Episode(
            _rows("observations", data.observations, source.observation_space, data.id),
            _rows("actions", data.actions, source.action_space, data.id),
            np.ravel(_rows("rewards", np.asarray(data.rewards, float), None, data.id)).tolist(),
            [None] * count,
            terminated=bool(data.terminations[-1]),
            truncated=bool(data.truncations[-1]),
            infos=infos if any(infos) else [],
        )
        if not len(episode.observations) - 1 == len(episode) == count:
            raise ValueError(
                f"its episode {data.id} does not have one more observation than actions and rewards."
            )
        episodes.append(episode)
    return episodes


def _rows(name: str, batch: Any, space: Space[Any] | None, episode: int) -> list[Any]:
    if isinstance(space, spaces.Dict) and isinstance(batch, dict) and batch.keys() == space.keys():
        parts = [_rows(name, batch[key], part, episode) for key, part in space.items()]
        return [dict(zip(space, row, strict=True)) for row in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple) and isinstance(batch, tuple) and len(batch) == len(space):
        return list(
            zip(*(_rows(name, *pair, episode) for pair in zip(batch, space, strict=True)), strict=True)
        )
    if isinstance(batch, dict | tuple):
        raise ValueError(f"its {name} have other parts than the env's.")
    if isinstance(space, spaces.Text):
        return list(batch)
    return rows_of(checked(name, np.asarray(batch), space, lambda row: f"step {row} of episode {episode}"))


def _info_rows(infos: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """Each step's info. Minari keeps that of the reset first."""
    columns = {
        name: _info_rows(values, count) if isinstance(values, dict) else values[-count:]
        for name, values in infos.items()
        if isinstance(values, dict) or (np.ndim(values) and len(values) in (count, count + 1))
    }
    return [{name: values[step] for name, values in columns.items()} for step in range(count)]
