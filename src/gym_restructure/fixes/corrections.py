"""Corrections of single actions and observations: wiring, sign, gain, offset, dead band and lag."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, Inner, Memories, Statement, Steps
from gym_restructure.fixes.wording import listed

Floats = NDArray[np.float64]

NEUTRAL = {"lead": 0.0, "gain": 1.0, "offset": 0.0, "dead_band": 0.0, "least": 0.0}
"""The value at which each kind of adjustment does nothing. A "source" does nothing at its own index."""

_PHRASES = {
    "lead": "Add to {names} {value:.3g} times its change since the last step.",
    "gain": "Multiply {names} by {value:.3g}.",
    "offset": "Add {value:.3g} to {names}.",
    "dead_band": "Move {names} away from zero by {value:.3g}.",
    "least": "Give {names} in pulses of at least {value:.3g}, with the same sum over time.",
}


class Adjustment(NamedTuple):
    """One number of a correction: its `kind` ("source", or one in `NEUTRAL`), for the component `place`."""

    kind: str
    place: int
    value: float

    @property
    def is_neutral(self) -> bool:
        return self.value == NEUTRAL.get(self.kind, self.place)


@dataclass(frozen=True, eq=False)
class Correction(Fix):
    """Adjusts a vector, in this order:

    - source: `x[i] = input[source[i]]`
    - lead: `x += lead * (x - x at the last step)`, which undoes a first-order lag
    - gain and offset: `x = gain * x + offset`
    - dead_band: `x += dead_band * sign(x)`, for a motor that loses that much of every command
    - least: a command smaller than this, which the motor would ignore, is carried over until it is not
    """

    adjustments: tuple[Adjustment, ...] = ()

    def adjusted(self, *adjustments: Adjustment) -> "Correction":
        """Return a correction with these in place of its own of the same kind and place."""
        merged = {each[:2]: each for each in (*self.adjustments, *adjustments)}
        return type(self)(tuple(sorted(each for each in merged.values() if not each.is_neutral)))

    def value(self, kind: str, place: int) -> float:
        own = (each.value for each in self.adjustments if each[:2] == (kind, place))
        return next(own, NEUTRAL.get(kind, place))

    @cached_property
    def _vectors(self) -> dict[int, dict[str, NDArray[Any]]]:
        return {}

    def vectors(self, width: int) -> dict[str, NDArray[Any]]:
        """For each kind that is used, its value at each of `width` components."""
        if width not in self._vectors:
            vectors: dict[str, NDArray[Any]] = {}
            for kind, place, value in self.adjustments:
                neutral = np.arange(width) if kind == "source" else np.full(width, NEUTRAL[kind])
                vectors.setdefault(kind, neutral)[place] = value
            self._vectors[width] = vectors
        return self._vectors[width]

    def _correct(self, rows: Floats, memories: Memories) -> tuple[Floats, Memories]:
        vectors = self.vectors(rows.shape[1])
        if "source" in vectors:
            rows = rows[:, vectors["source"]]
        if self.has_memory:
            # Each episode remembers its last input, and what is carried over.
            pairs = zip(rows, memories, strict=True)
            kept = np.array([(row, 0 * row) if memory is None else memory for row, memory in pairs])
            change, kept[:, 0] = rows - kept[:, 0], rows
            rows, memories = rows + vectors.get("lead", 0.0) * change, list(kept)
        if "gain" in vectors:
            rows = rows * vectors["gain"]
        if "offset" in vectors:
            rows = rows + vectors["offset"]
        if "dead_band" in vectors:
            rows = rows + vectors["dead_band"] * np.sign(rows)
        if "least" in vectors:
            wanted, least = rows + kept[:, 1], vectors["least"]
            rows = np.sign(wanted) * np.maximum(np.abs(wanted), least) * (2 * np.abs(wanted) >= least)
            kept[:, 1] = wanted - rows
        return rows, memories

    @abstractmethod
    def names(self, describer: Describer) -> list[str]:
        """Name each component of the vector."""

    def check(self, describer: Describer) -> None:
        places = range(len(self.names(describer)))
        for kind, place, value in self.adjustments:
            fits = value in places if kind == "source" else kind in NEUTRAL and math.isfinite(value)
            if place not in places or not fits:
                raise ValueError(
                    f"The fix's {kind} of {value} for component {place} does not fit the spaces."
                )

    def _sentences(self, describer: Describer, whole: str) -> list[str]:
        names, groups = self.names(describer), defaultdict(list)
        sources = {place: int(value) for kind, place, value in self.adjustments if kind == "source"}
        if all(sources.get(source) == place for place, source in sources.items()):
            sentences = [f"Swap {names[a]} and {names[b]}." for a, b in sources.items() if a < b]
        else:
            sentences = [f"Take {listed([f'{names[a]} from {names[b]}' for a, b in sources.items()])}."]
        for kind in NEUTRAL:
            for each in self.adjustments:
                if each.kind == kind:
                    groups[kind, each.value].append(names[each.place])
        for (kind, value), group in groups.items():
            phrase = "Reverse the sign of {names}." if (kind, value) == ("gain", -1) else _PHRASES[kind]
            subject = whole if len(group) == len(names) > 1 else listed(group)
            sentences.append(phrase.format(names=subject, value=value))
        return sentences

    @cached_property
    def has_memory(self) -> bool:
        return any(each.kind in ("lead", "least") for each in self.adjustments)

    @property
    def size(self) -> int:
        return len({(each.kind, each.value) for each in self.adjustments})

    def to_data(self) -> dict[str, Any]:
        return {"adjustments": [[kind, int(place), float(value)] for kind, place, value in self.adjustments]}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Correction":
        return cls(tuple(Adjustment(kind, int(at), float(value)) for kind, at, value in data["adjustments"]))


class ActionCorrection(Correction):
    """Corrects the old policy's continuous action, and clips the result to the space."""

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        actions = steps.describer.actions
        rows, memories = self._correct(actions.rows(inner(steps.observations)), memories)
        return actions.from_rows(rows), memories

    def names(self, describer: Describer) -> list[str]:
        actions = describer.actions
        return [f"action[{index}]" for index in range(actions.width * actions.is_continuous)]

    def statements(self, describer: Describer) -> list[Statement]:
        return [Statement(words) for words in self._sentences(describer, "every component of the action")]


class ObservationCorrection(Correction):
    """Corrects the observation before the old policy sees it. An offset here also moves a setpoint."""

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        components = steps.describer.components
        rows, memories = self._correct(components.rows(steps.observations), memories)
        return inner(components.replaced(steps.observations, rows)), memories

    @property
    def alters_observations(self) -> bool:
        return True

    def names(self, describer: Describer) -> list[str]:
        return describer.components.names

    def statements(self, describer: Describer) -> list[Statement]:
        sentences = self._sentences(describer, "every component of the observation")
        return [Statement(f"{words[:-1]}, before the old policy sees it.") for words in sentences]
