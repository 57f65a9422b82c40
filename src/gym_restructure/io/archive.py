"""The one file format: a zip of `meta.json` and `.npy` arrays. No pickle, so reading runs no code."""

import io
import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.io.files import PathLike as PathLike
from gym_restructure.io.files import atomic_write as atomic_write

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 4 * 2**30


class Archive(NamedTuple):
    """The contents of a file: what `kind` of thing it holds, plain `data`, and named `arrays`."""

    kind: str
    data: dict[str, Any]
    arrays: Mapping[str, NDArray[Any]]


def pack_arrays(data: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """Move the arrays within nested `data` to `arrays`, and leave their names in their place."""
    if isinstance(data, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = data
        return {"$array": name}
    if isinstance(data, dict):
        return {key: pack_arrays(value, arrays) for key, value in data.items()}
    return [pack_arrays(value, arrays) for value in data] if isinstance(data, list | tuple) else data


def unpack_arrays(data: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    """Undo `pack_arrays`."""
    if isinstance(data, dict):
        if "$array" in data:
            return arrays[data["$array"]]
        return {key: unpack_arrays(value, arrays) for key, value in data.items()}
    return [unpack_arrays(value, arrays) for value in data] if isinstance(data, list) else data


def _with_suffix(path: PathLike) -> Path:
    # As in SB3, `save("model")` writes model.zip.
    return Path(path) if Path(path).suffix else Path(path).with_suffix(".zip")


def check_writable(path: PathLike) -> Path:
    """Fail now, before any costly work, if a file could not be written there. Return its full name."""
    target = _with_suffix(path)
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder: expected the name of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=target.parent):
        return target


def _check_binary(file: BinaryIO) -> BinaryIO:
    if isinstance(file, io.TextIOBase) or not hasattr(file, "write"):
        raise TypeError(f"{file!r} is not allowed: expected a path, or a file opened in binary mode.")
    return file


def write_archive(path: PathLike | BinaryIO, archive: Archive) -> None:
    """Write to a path, atomically, or to an open file, which is left open."""
    meta = {
        "format": "gym-restructure",
        "version": FORMAT_VERSION,
        "kind": archive.kind,
        "data": archive.data,
    }
    with (
        atomic_write(_with_suffix(path))
        if isinstance(path, str | os.PathLike)
        else nullcontext(_check_binary(path)) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped,
    ):
        zipped.writestr("meta.json", json.dumps(meta))
        for name, array in archive.arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def is_archive(path: PathLike) -> bool:
    """Tell our files from other zips, such as SB3's own."""
    if not zipfile.is_zipfile(_with_suffix(path)):
        return False
    with zipfile.ZipFile(_with_suffix(path)) as zipped:
        return "meta.json" in zipped.namelist()


@contextmanager
def open_archive(path: PathLike | BinaryIO, *kinds: str) -> Iterator[Archive]:
    """Read a file of one of `kinds` (any, if none is given).

    Rebuild the saved object inside the `with` block: a missing or mistyped field is then reported as damage.
    """
    source = _with_suffix(path) if isinstance(path, str | os.PathLike) else _check_binary(path)
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        try:
            meta, arrays = _unpack(file)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            OSError,
            RuntimeError,
            MemoryError,
            ValueError,
        ) as error:
            raise ValueError(f"{source} is damaged or is not a gym-restructure file: {error}") from error
    if meta["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {meta['version']}: upgrade gym-restructure to open it."
        )
    if kinds and meta["kind"] not in kinds:
        raise ValueError(f"{source} holds a {meta['kind']}, not a {' or '.join(kinds)}.")
    try:
        yield Archive(meta["kind"], meta["data"], arrays)
    except (KeyError, IndexError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{source} is damaged: {error!r}") from error


def check_unpacked_size(zipped: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in zipped.infolist()) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


def _unpack(file: BinaryIO) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    with zipfile.ZipFile(file) as zipped:
        check_unpacked_size(zipped)
        meta = json.loads(zipped.read("meta.json"))
        match meta:
            case {"format": "gym-restructure", "version": int(), "kind": str(), "data": dict()}:
                return meta, {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        io.BytesIO(zipped.read(name)), allow_pickle=False
                    )
                    for name in zipped.namelist()
                    if name.endswith(".npy")
                }
        raise ValueError("its meta.json is of another form")
