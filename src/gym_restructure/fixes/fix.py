"""What every kind of fix has in common: it stands between the env and the old policy."""

import base64
import hashlib
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.wording import Phrase
from gym_restructure.io.archive import Archive, open_archive, pack_arrays, unpack_arrays, write_archive

Memories = Sequence[Any]
"""What a fix remembers of each episode. An entry is None at the episode's start, or if nothing is kept."""

BEGUN = "begun"
"""The memory of an episode under way, whose state a controller keeps inside itself."""

Inner = Callable[[Any], Any]
"""The policy that a fix is put around. It maps a batch of observations to actions, and is called once."""


class Steps(NamedTuple):
    """One step in each of several episodes. Observations and actions of array spaces come stacked."""

    describer: Describer
    observations: Any
    masks: Any = None
    deterministic: bool = True

    @classmethod
    def of_one(cls, describer: Describer, observation: Any, mask: Any = None) -> Steps:
        """A step of a single episode."""
        is_stacked = isinstance(describer.observation_space, spaces.Box)
        observations = np.asarray(observation)[None] if is_stacked else [observation]
        return cls(describer, observations, None if mask is None else [mask])

    def mask(self, row: int) -> Any:
        return None if self.masks is None else self.masks[row]


def recalled(memories: Memories, width: int) -> NDArray[np.float64]:
    """Stack memories that are vectors, with zeros for the episodes that begin."""
    if len(memories) == 1 and memories[0] is not None:
        return np.asarray(memories[0])[None]
    return np.array([np.zeros(width) if memory is None else memory for memory in memories])


class Statement(NamedTuple):
    """One thing that a fix does, in words and, if it is a rule, in Prolog."""

    words: str
    clause: str | None = None


class HoldsCodeError(ValueError):
    """A fix holds a user's function or policy, which no file can."""


class Fix(ABC):
    """A change to what an old policy sees or does. Fixes are immutable, and equal if their data are."""

    _kinds: ClassVar[dict[str, type[Fix]]] = {}

    def __init_subclass__(cls) -> None:
        Fix._kinds[cls.__name__] = cls

    @abstractmethod
    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        """Return the actions, and the memories for the next step. Nothing changes before `inner` returns."""

    @abstractmethod
    def phrases(self, describer: Describer) -> list[Phrase]:
        """Say what the fix does, in the order in which it happens."""

    def statements(self, describer: Describer) -> list[Statement]:
        """The `phrases`, as sentences."""
        return [Statement(str(phrase), phrase.clause) for phrase in self.phrases(describer)]

    @property
    @abstractmethod
    def size(self) -> int:
        """How many numbers and names one has to read in it."""

    @abstractmethod
    def to_data(self) -> dict[str, Any]:
        """Return the arguments of `from_data`, as plain values and arrays."""

    @classmethod
    @abstractmethod
    def from_data(cls, data: Mapping[str, Any]) -> Fix: ...

    def check(self, describer: Describer) -> None:  # noqa: B027
        """Refuse spaces that the fix does not fit."""

    def is_vectorised(self, describer: Describer) -> bool:
        """Whether a batch takes about as long as one step."""
        return True

    @property
    def alters_observations(self) -> bool:
        return False

    @property
    def has_memory(self) -> bool:
        return False

    @property
    def parts(self) -> tuple[Fix, ...]:
        return (self,)

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **self.to_data()}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Fix:
        if data["kind"] not in Fix._kinds:
            raise ValueError(f"Unknown kind of fix {data['kind']!r}.")
        return Fix._kinds[data["kind"]].from_data(data)

    def to_text(self) -> str:
        """The fix as a saved repair holds it, in Base64, to fit in a line of a journal."""
        file, arrays = io.BytesIO(), dict[str, Any]()
        write_archive(file, Archive("Fix", pack_arrays(self.to_json(), arrays), arrays))
        return base64.b64encode(file.getvalue()).decode()

    @staticmethod
    def from_text(text: str) -> Fix:
        with open_archive(io.BytesIO(base64.b64decode(text)), "Fix") as archive:
            return Fix.from_json(unpack_arrays(archive.data, archive.arrays))

    @cached_property
    def key(self) -> str:
        try:
            data = self.to_json()
        except HoldsCodeError:
            return f"code at {id(self)}"
        return json.dumps(data, default=lambda array: hashlib.sha256(array.tobytes()).hexdigest())

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Fix) and self.key == other.key)

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        return self.size > 0


@dataclass(frozen=True, eq=False)
class Chain(Fix):
    """Fixes around one another. The first is next to the old policy, and the last has the last word."""

    fixes: tuple[Fix, ...] = ()

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        blank = (None,) * len(self.fixes)
        if self.has_memory:
            kept = list(zip(*(memory or blank for memory in memories), strict=True))
        else:
            kept = [memories] * len(self.fixes)  # type: ignore[list-item]

        def through(place: int, observations: Any) -> Any:
            if place < 0:
                return inner(observations)
            seen = steps if observations is steps.observations else steps._replace(observations=observations)
            actions, kept[place] = self.fixes[place].apply(seen, kept[place], partial(through, place - 1))  # type: ignore[call-overload]
            return actions

        actions = through(len(self.fixes) - 1, steps.observations)
        return actions, list(zip(*kept, strict=True)) if self.has_memory else memories

    def phrases(self, describer: Describer) -> list[Phrase]:
        # An observation passes through the fixes from the outside in, and the action back out.
        parts = [fix.phrases(describer) for fix in self.fixes]
        inwards = [phrase for part in reversed(parts) for phrase in part if phrase.on_observation]
        return inwards + [phrase for part in parts for phrase in part if not phrase.on_observation]

    def check(self, describer: Describer) -> None:
        for fix in self.fixes:
            fix.check(describer)

    def is_vectorised(self, describer: Describer) -> bool:
        return all(fix.is_vectorised(describer) for fix in self.fixes)

    @property
    def size(self) -> int:
        return sum(fix.size for fix in self.fixes)

    @property
    def alters_observations(self) -> bool:
        return any(fix.alters_observations for fix in self.fixes)

    @cached_property
    def has_memory(self) -> bool:
        return any(fix.has_memory for fix in self.fixes)

    @property
    def parts(self) -> tuple[Fix, ...]:
        return self.fixes

    def to_data(self) -> dict[str, Any]:
        return {"fixes": [fix.to_json() for fix in self.fixes]}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Fix:
        return cls(tuple(map(Fix.from_json, data["fixes"])))


NO_FIX: Fix = Chain()


def chain(*fixes: Fix) -> Fix:
    """Put fixes around one another, innermost first. Those that do nothing are left out."""
    parts = tuple(_parts(fixes))
    return parts[0] if len(parts) == 1 else Chain(parts)


def _parts(fixes: Sequence[Fix]) -> Iterator[Fix]:
    return (part for fix in fixes for part in fix.parts if part)
