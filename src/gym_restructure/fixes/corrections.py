"""Corrections of single actions and observations: wiring, sign, gain, offset, dead band and lag."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes import formulas
from gym_restructure.fixes.fix import Fix, Inner, Memories, Steps, recalled
from gym_restructure.fixes.showing import shown
from gym_restructure.fixes.wording import Phrase, listed, number

Floats = NDArray[np.float64]

NEUTRAL = {"lead": 0.0, "gain": 1.0, "offset": 0.0, "dead_band": 0.0, "least": 0.0}
"""The value at which each kind of adjustment does nothing. A "source" does nothing at its own index."""

FORMULAS: dict[str, Callable[..., Any]] = {
    "source": formulas.pick,
    "lead": formulas.lead,
    "gain": np.multiply,
    "offset": np.add,
    "dead_band": formulas.away_from_zero,
    "least": formulas.pulse,
}
"""What each kind of adjustment does, in the order in which they are made."""

EXTRA_MEMORY = {"lead": 1, "least": 0}
"""The kinds that remember a number for each component, and how many more."""

# For a positive value, and for a negative one.
_PHRASES = {
    "lead": (
        "add to {names} {size} times its change since the last step",
        "subtract from {names} {size} times its change since the last step",
    ),
    "gain": ("multiply {names} by {size}", "multiply {names} by -{size}"),
    "offset": ("add {size} to {names}", "subtract {size} from {names}"),
    "dead_band": ("move {names} away from zero by {size}", "move {names} towards zero by {size}"),
    "least": ("give {names} in pulses of at least {size}, with the same sum over time",) * 2,
}

MOST_SENTENCES_A_KIND = 2
_LISTS = {"gain": ("multiply", "{names} by {value}"), "offset": ("add", "{value} to {names}")}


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

    def adjusted(self, *adjustments: Adjustment) -> Correction:
        """Return a correction with these in place of its own of the same kind and place."""
        merged = {each[:2]: each for each in (*self.adjustments, *adjustments)}
        return type(self)(tuple(sorted(each for each in merged.values() if not each.is_neutral)))

    def value(self, kind: str, place: int) -> float:
        own = (each.value for each in self.adjustments if each[:2] == (kind, place))
        return next(own, NEUTRAL.get(kind, place))

    def vectors(self, width: int) -> dict[str, NDArray[Any]]:
        """For each kind that is used, its value at each of `width` components."""
        vectors: dict[str, NDArray[Any]] = {}
        for kind, place, value in self.adjustments:
            neutral = np.arange(width) if kind == "source" else np.full(width, NEUTRAL[kind])
            vectors.setdefault(kind, neutral)[place] = value
        return {kind: vectors[kind] for kind in FORMULAS if kind in vectors}

    @cached_property
    def _stages(self) -> dict[int, list[tuple[Callable[..., Any], NDArray[Any], int | None]]]:
        return {}

    def _correct(self, rows: Floats, memories: Memories) -> tuple[Floats, Memories]:
        width = rows.shape[1]
        if (stages := self._stages.get(width)) is None:
            # NumPy is three times as quick where shapes match, as a row's does that of a single step.
            stages = self._stages[width] = [
                (FORMULAS[kind], values if kind == "source" else values[None], EXTRA_MEMORY.get(kind))
                for kind, values in self.vectors(width).items()
            ]
        kept: list[Floats] = []
        for formula, values, extra in stages:
            if extra is None:
                rows = formula(rows, values)
            else:
                own = recalled([memory and memory[len(kept)] for memory in memories], width + extra)
                rows, own = formula(rows, own, values)
                kept.append(own)
        return rows, [tuple([own[row] for own in kept]) for row in range(len(rows))] if kept else memories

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
        if len({each[:2] for each in self.adjustments}) < len(self.adjustments):
            raise ValueError("The fix has two adjustments of one kind for one component.")

    def _words(self, describer: Describer, whole: str) -> list[str]:
        names, groups = self.names(describer), defaultdict(list)
        active = [each for each in self.adjustments if not each.is_neutral]
        sources = {place: int(value) for kind, place, value in active if kind == "source"}
        if all(sources.get(source) == place for place, source in sources.items()):
            phrases = [f"swap {names[a]} and {names[b]}" for a, b in sources.items() if a < b]
        else:
            phrases = [
                f"put {listed([f'{names[b]} in the place of {names[a]}' for a, b in sources.items()])}"
            ]
        for kind in NEUTRAL:
            for each in active:
                if each.kind == kind and (kind != "least" or each.value > 0):
                    groups[kind, each.value].append(names[each.place])
        for (kind, value), group in groups.items():
            alike = [(other, listed(of)) for (same, other), of in groups.items() if same == kind]
            if kind in _LISTS and len(alike) > MOST_SENTENCES_A_KIND:
                if value == alike[0][0]:
                    verb, form = _LISTS[kind]
                    items = [form.format(names=of, value=number(each, NEUTRAL[kind])) for each, of in alike]
                    phrases.append(f"{verb} {listed(items)}")
                continue
            is_reversal = (kind, value) == ("gain", -1)
            phrase = "reverse the sign of {names}" if is_reversal else _PHRASES[kind][int(value < 0)]
            subject = whole if len(group) == len(names) > 1 else listed(group)
            if kind == "lead" and 1 < len(group) < len(names):
                subject = f"each of {subject}"
            phrases.append(phrase.format(names=subject, size=number(abs(value), unlike=NEUTRAL[kind])))
        return phrases

    @cached_property
    def has_memory(self) -> bool:
        return any(each.kind in EXTRA_MEMORY for each in self.adjustments)

    @property
    def size(self) -> int:
        return len({(each.kind, each.value) for each in self.adjustments})

    def to_data(self) -> dict[str, Any]:
        return {"adjustments": [[kind, int(place), float(value)] for kind, place, value in self.adjustments]}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Correction:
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

    def phrases(self, describer: Describer) -> list[Phrase]:
        return [Phrase(words) for words in self._words(describer, "every component of the action")]


class ObservationCorrection(Correction):
    """Corrects the observation before the old policy sees it. An offset here also moves a setpoint.

    A correction takes no component out of the space's bounds.
    """

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        true = steps.describer.components.rows(steps.observations)
        rows, memories = self._correct(true, memories)
        return inner(shown(steps, rows, true)), memories

    @property
    def alters_observations(self) -> bool:
        return True

    def names(self, describer: Describer) -> list[str]:
        return describer.components.names

    def phrases(self, describer: Describer) -> list[Phrase]:
        # A component that is no quantity, such as a Discrete one, is shown as it is.
        in_box = describer.components.in_box
        heeded = ObservationCorrection(tuple(each for each in self.adjustments if in_box[each.place]))
        return [
            Phrase(
                f"{words}, before the old policy sees {'them' if ' and ' in words else 'it'}",
                on_observation=True,
            )
            for words in heeded._words(describer, "every component of the observation")
        ]
