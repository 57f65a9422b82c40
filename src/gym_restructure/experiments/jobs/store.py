"""The folder of an experiment: one file under `runs/` for each finished job."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gym_restructure.experiments.jobs.job import Result, Stored
from gym_restructure.experiments.settings import first_difference
from gym_restructure.io.archive import Archive, PathLike, open_archive, write_archive


def check_folder(out: PathLike, setting: str, outputs: Iterable[str]) -> list[Stored]:
    """Return the jobs in a folder, unless an experiment would overwrite there what it did not write.

    The experiment's jobs are known by having `setting`, and `outputs` are the files that it writes.
    """
    stored, runs = stored_jobs(out), Path(out, "runs")
    if any(setting not in job.settings for job in stored):
        raise ValueError(f"{out} holds the runs of another kind of experiment: choose another folder.")
    was_emptied = runs.is_dir() and not any(path.is_file() for path in runs.rglob("*"))
    for name in () if stored or was_emptied else outputs:
        if Path(out, name).exists():
            raise FileExistsError(
                f"{Path(out, name)} would be overwritten: move it, or choose another folder."
            )
    return stored


def stored_jobs(out: PathLike) -> list[Stored]:
    """Every finished job in a folder."""
    paths = sorted((Path(out) / "runs").rglob("*.zip"))
    return [_read(path) for path in paths if not path.name.startswith(".")]


def refuse_other_settings(out: PathLike, stored: Any, wanted: Any) -> None:
    if difference := first_difference(stored, wanted):
        raise ValueError(f"{out} holds results of other settings ({difference}): choose another folder.")


def already_stored(out: PathLike, settings: Mapping[str, Any]) -> dict[str, Result]:
    results = {}
    for name, wanted in settings.items():
        if _path(out, name).exists():
            stored = _read(_path(out, name))
            refuse_other_settings(out, stored.settings, wanted)
            results[name] = stored.result
    return results


def _path(out: PathLike, name: str) -> Path:
    """A job's file. A name that is not safe on every file system is made so, and kept apart by a hash."""
    parts = []
    for part in name.split("/"):
        if not re.fullmatch(r"[a-z0-9][a-z0-9_=.-]{0,79}", part):
            digest = hashlib.sha256(part.encode(errors="replace")).hexdigest()[:8]
            part = f"{re.sub(r'[^a-z0-9]', '_', part.lower())[:40]}-{digest}"
        parts.append(part)
    return Path(out, "runs", *parts[:-1], f"{parts[-1]}.zip")


def store(out: PathLike, name: str, stored: Stored) -> None:
    # Another process may have stored this job meanwhile, and perhaps under other settings.
    if already_stored(out, {name: stored.settings}):
        return
    arrays = {key: value for key, value in stored.result.items() if isinstance(value, np.ndarray)}
    plain = {key: value for key, value in stored.result.items() if key not in arrays}
    write_archive(_path(out, name), Archive("run", stored._replace(result=plain)._asdict(), arrays))


def _read(path: Path) -> Stored:
    with open_archive(path, "run") as (_, data, arrays):
        return Stored({**data["result"], **arrays}, dict(data["settings"]), dict(data["versions"]))
