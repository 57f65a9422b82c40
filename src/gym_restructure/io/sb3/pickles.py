"""Reading pickles as data. Whatever a pickle would import or call becomes an inert record of that."""

import io
import math
import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, ClassVar

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.io.archive import check_unpacked_size

_STORAGES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class Record:
    """A call that was not made. Each name in a pickle gets its own subclass, which stands for that name."""

    module: ClassVar[str] = ""
    name: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Record:
        record = super().__new__(cls)
        record.arguments, record.state, record.items, record.elements = arguments, None, {}, []
        return record

    def __call__(self, *arguments: Any) -> Record:
        return Record(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.elements.append(value)


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Record", (Record,), {"module": module, "name": name})

    def persistent_load(self, identifier: Any) -> Any:
        return identifier


@contextmanager
def damage_as_value_error() -> Iterator[None]:
    try:
        yield
    except ValueError, ImportError, OSError:
        raise
    except Exception as error:  # A damaged pickle or zip can raise nearly anything.
        raise ValueError(f"it is damaged: {error!r}") from error


def read_pickle(file: BinaryIO) -> Any:
    """Read one pickle. Arrays and ordered dicts in it are records, which `array_of` and `dict_of` rebuild."""
    with damage_as_value_error():
        return _Reader(file).load()


def dict_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, Record) and value.name == "OrderedDict":
        return dict(*value.arguments) | value.items
    return dict(value)


def array_of(value: Any) -> Any:
    """Rebuild a NumPy array or number, or a dict of them. Anything else is returned as it is."""
    if isinstance(value, dict) or (isinstance(value, Record) and value.name == "OrderedDict"):
        return {name: array_of(part) for name, part in dict_of(value).items()}
    if not isinstance(value, Record) or not value.module.startswith("numpy"):
        return value
    match value.name, value.arguments, value.state:
        case "scalar", (dtype, data), _:
            return np.frombuffer(data, _dtype_of(dtype))[0].item()
        case "_frombuffer", (data, dtype, shape, order), _:
            return np.frombuffer(data, _dtype_of(dtype)).reshape(shape, order=order).copy()
        case "_reconstruct", _, (_, shape, dtype, is_fortran, data):
            return (
                np.frombuffer(data, _dtype_of(dtype)).reshape(shape, order="F" if is_fortran else "C").copy()
            )
    return value


def _dtype_of(record: Record) -> np.dtype[Any]:
    dtype = np.dtype(record.arguments[0]).newbyteorder(record.state[1])
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype}: expected numbers.")
    return dtype


def space_of(record: Any) -> Space[Any]:
    """Rebuild one of Gymnasium's spaces, or of the old Gym's."""
    fields = record.state
    if "spaces" in fields:
        return spaces.Dict([(name, space_of(part)) for name, part in dict_of(fields["spaces"]).items()])
    if "low" in fields:
        dtype = _dtype_of(fields["dtype"]).type
        return spaces.Box(*(array_of(fields[name]).astype(dtype) for name in ("low", "high")), dtype=dtype)
    if "nvec" in fields:
        return spaces.MultiDiscrete(array_of(fields["nvec"]), start=array_of(fields.get("start")))
    if record.name == "MultiBinary":
        return spaces.MultiBinary(array_of(fields["n"]))
    return spaces.Discrete(array_of(fields["n"]), start=array_of(fields.get("start", 0)))


def read_tensors(content: bytes) -> tuple[Any, Callable[[Any], NDArray[Any]]]:
    """Read what `torch.save` wrote. Return the object, and a function that makes its tensors arrays."""
    file = io.BytesIO(content)
    if content.startswith(b"PK"):
        zipped = zipfile.ZipFile(file)
        check_unpacked_size(zipped)
        root = zipped.namelist()[0].partition("/")[0]
        saved = read_pickle(io.BytesIO(zipped.read(f"{root}/data.pkl")))
        return saved, lambda tensor: _array_of_tensor(tensor, lambda key: zipped.read(f"{root}/data/{key}"))
    # Before torch 1.6: three pickles of header, the object, its storages' keys, and then their contents.
    dtypes: dict[str, str] = {}

    class Reader(_Reader):
        def persistent_load(self, identifier: Any) -> Any:
            dtypes[identifier[2]] = _STORAGES[identifier[1].name]
            return identifier

    *_, saved, keys = (Reader(file).load() for _ in range(5))
    storages = {
        key: file.read(int.from_bytes(file.read(8), "little") * np.dtype(dtypes[key]).itemsize)
        for key in keys
    }
    return saved, lambda tensor: _array_of_tensor(tensor, storages.__getitem__)


def _array_of_tensor(tensor: Record, storage: Callable[[str], bytes]) -> NDArray[Any]:
    if tensor.name == "_rebuild_parameter":
        tensor = tensor.arguments[0]
    (_, kind, key, *_), offset, shape, strides = tensor.arguments[:4]
    dtype, data = np.dtype(_STORAGES[kind.name]), storage(key)
    if math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError("one of its tensors is larger than its data.")
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps).copy()
