"""Reading episodes that were recorded elsewhere."""

import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_restructure.core.checking import checked_episodes, spaces_of
from gym_restructure.core.episodes import Episode
from gym_restructure.io.archive import PathLike, check_unpacked_size, open_archive
from gym_restructure.io.journal import KIND, Journal
from gym_restructure.io.logs.datasets import is_minari_folder, open_minari, read_minari
from gym_restructure.io.logs.names import by_field
from gym_restructure.io.logs.tables import read_table
from gym_restructure.io.logs.transitions import Transitions
from gym_restructure.io.saved import naming

__all__ = ["read_episodes"]

_TABLES = (".csv", ".tsv", ".txt")


def read_episodes(source: PathLike | Any, env: gym.Env[Any, Any] | None = None) -> list[Episode]:
    """Read a log of steps, and cut it into episodes. No code in it is run.

    The log has one row a step: `observations`, `actions`, `next_observations` and `terminals`, and optionally
    `rewards`, `timeouts`, `episode` and `is_success`. An episode also ends, unfinished, wherever a row does
    not begin where the last one ended. Without `rewards`, each episode's list of them is empty.

    Names may be singular or plural, in any case, and unknown ones are ignored. These are understood too:
    - `obs` or `state`, `act`, and `next_obs` or `next_state`. Without next observations, each episode's last
      row gives only an observation, and the episode is unfinished.
    - `terminated` or `terminations`, `truncated` or `truncations`, `dones` and `episode_id`. One column that
      marks episodes is required. `dones` terminate, except at a timeout.
    - `success` for `is_success`.

    A folder's files are read in order, `run-2` before `run-10`. An `.npz` may hold 4 GiB. Dict and Tuple
    spaces need Minari, which downloads nothing here. Without `env`, one whole number a step is taken as
    Discrete, and one float as a vector.

    In CSV (`.csv`, `.tsv` or `.txt`), a vector's columns are numbered (`obs_0`, `obs[0]`, `obs1`) or named
    (`obs_x`), or one cell holds it (`[0.1 0.2]`). Commas, semicolons, tabs, bars or spaces separate the
    cells. Decimal commas, 100 lines of title, blank rows, `#` comments and repeated headers are understood.
    Flags are 0/1, true/false, yes/no, or blank for no. NaN, infinity, blank numbers, short rows, separators
    of thousands and UTF-16 are refused.

    Args:
        source: An `.npz` or CSV file; a folder of `.npy` files, one for each name; a folder of `.npz` or CSV
            files; a Minari dataset, its folder or its id; or the `.zip` of a saved `RepairSession`.
        env: If given, observations and actions are checked against its spaces, and take their shapes and
            dtypes. It is not stepped.

    Example:
        >>> np.savez("log.npz", obs=[0, 1, 0], action=[1, 1, 0], next_obs=[1, 2, 0], terminal=[0, 1, 1])
        >>> [episode.observations for episode in read_episodes("log.npz")]
        [[0, 1, 2], [0, 0]]
    """
    if hasattr(source, "iterate_episodes"):
        return read_minari(source, env)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source={source!r:.60} is not allowed: expected a path or a Minari dataset.")
    path = Path(source)
    is_id = not path.exists() and re.fullmatch(r"[\w/-]+-v\d+", str(source)) and not path.is_absolute()
    if is_id or is_minari_folder(path):
        with naming(source):
            return read_minari(open_minari(source), env)
    if not path.exists():
        raise FileNotFoundError(f"There is no log {path}.")
    if path.is_file() and path.suffix.lower() == ".zip":
        with open_archive(path, KIND) as archive, naming(path):
            return checked_episodes(Journal.read(archive, path).episodes, spaces_of(env))
    episodes = []
    for part in _parts(path):
        with naming(part):
            episodes += _read(part).episodes(env)
    return episodes


def _parts(path: Path) -> list[Path]:
    """The log itself, or the logs in a folder, with run-2 before run-10."""
    if path.is_file() or any(path.glob("*.npy")):
        return [path]
    files = [file for file in path.glob("[!.]*") if file.suffix.lower() in (".npz", ".csv", ".tsv")]
    if not files:
        raise FileNotFoundError(f"The folder {path} holds no .npy, .npz or CSV files, and no Minari dataset.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def _read(path: Path) -> Transitions:
    suffix = path.suffix.lower()
    if path.is_file() and suffix in _TABLES:
        return read_table(path)
    if path.is_file() and suffix != ".npz":
        raise ValueError(
            "expected an .npz or CSV file, a folder of .npy files, or a Minari dataset's folder."
        )
    try:
        if path.is_dir():
            files = {file.stem: file for file in path.glob("*.npy")}
            return Transitions({field: np.load(files[name]) for field, name in by_field(files).items()})
        with zipfile.ZipFile(path) as zipped:
            check_unpacked_size(zipped)
        with np.load(path) as arrays:
            return Transitions({field: arrays[name] for field, name in by_field(arrays).items()})
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError(f"it is damaged: {error}") from error
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise ValueError(
            "it holds Python objects, which only running code can read: save arrays of numbers."
        ) from error
