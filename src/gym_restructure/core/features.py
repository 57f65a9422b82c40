"""Named features as facts: `speed(S,0.02)`, `lane(S,3)`, `holding(S,true)`."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.spaces import Components
from gym_restructure.descriptions import Features
from gym_restructure.ilp import Mode, Slot, Struct, Term
from gym_restructure.prolog.library import has_side_effects

SITUATION = "$s"
"""The constant that stands for the situation. No object is likely to have its name."""
STATE = "state"
"""The situation's type in mode declarations."""
OLD_ACTION = "old_action"

MAX_FEATURES = 50_000
MAX_EXACT_FEATURES = 256
"""An observation with more integers than this is taken for an image, whose pixels get thresholds only."""

# ISO Prolog's predicates of two arguments, which no program may redefine, and the heads of our own rules.
_RESERVED = frozenset(
    """atom_chars atom_codes atom_length call char_code char_conversion clause close copy_term
    current_char_conversion current_prolog_flag get_byte get_char get_code instead is keysort length
    message_queue_create message_queue_property mutex_create mutex_property number_chars number_codes
    peek_byte peek_char peek_code phrase predicate_property put_byte put_char put_code read read_term
    set_prolog_flag set_stream_position sort stream_property subsumes_term term_variables
    thread_get_message thread_peek_message thread_property thread_send_message thread_signal
    unify_with_occurs_check with_mutex write write_canonical write_term writeq""".split()  # noqa: SIM905
)
_LARGEST = sys.float_info.max


def as_term(name: str, value: Any) -> Term:
    """Return a Python or NumPy value as an atom or a number. Prolog has no infinity, so that is clipped."""
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int):
        return value
    if isinstance(value, float) and value == value:
        return min(max(value, -_LARGEST), _LARGEST)
    raise ValueError(f"{name} is {value!r}: expected a number (not NaN), a truth value or a label.")


def count_numbers(space: Space[Any]) -> int:
    """Count the numbers in an element of a space, without naming each as `Components` does."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return sum(map(count_numbers, space.values() if isinstance(space, spaces.Dict) else space))
    return 0 if space.shape is None else math.prod(space.shape)


def _is_reserved(name: str) -> bool:
    is_word = name[:1].isalnum() and not name.startswith(OLD_ACTION)
    return not is_word or name in _RESERVED or has_side_effects(Struct(name, (SITUATION, 0)))


def _predicate_names(names: Sequence[Any]) -> list[str]:
    """Keep each name as it is, unless Prolog or the old action has it: then put `feature_` in front."""
    chosen: dict[str, None] = {}
    for name in map(str, names):
        while name in chosen or _is_reserved(name):
            name = f"feature_{name}"
        chosen[name] = None
    return list(chosen)


class FeatureSet(ABC):
    """Features by name and kind. A "real" is learned by thresholds, a "label" by =, an "integer" by both."""

    kinds: dict[str, str]
    whole: set[str]
    """The features that take whole numbers only."""

    @abstractmethod
    def values(self, element: Any, only: Collection[str] | None = None) -> dict[str, Any]:
        """Return the features of an observation or action, or those of them named in `only`."""

    @abstractmethod
    def columns(self, elements: Any, names: Sequence[str]) -> list[NDArray[Any]]:
        """Return the values of each of `names` over a batch of observations or actions."""

    def matrix(self, elements: Any, names: Sequence[str]) -> NDArray[np.float64]:
        """The `columns` of numeric features, side by side."""
        return np.array(self.columns(elements, names), dtype=float).reshape(len(names), len(elements)).T

    def facts(self, element: Any, only: Collection[str] | None = None) -> list[Struct]:
        return [Struct(name, (SITUATION, value)) for name, value in self.values(element, only).items()]

    def split(self, element: Any) -> tuple[list[Struct], NDArray[np.float64]]:
        """Return the facts of the labels and integers, and the values of `real_names`."""
        facts = self.facts(element)
        reals = [fact.args[1] for fact in facts if self.kinds[fact.functor] == "real"]
        return [fact for fact in facts if self.kinds[fact.functor] != "real"], np.array(reals, dtype=float)

    @property
    def real_names(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind == "real"]

    def modes(self) -> list[Mode]:
        number, constant = Slot("-", "number"), Slot("#", "value")
        slots = {"real": [number], "label": [constant], "integer": [constant, number]}
        return [
            Mode(Struct(name, (Slot("+", STATE), slot)), 1)
            for name, kind in self.kinds.items()
            for slot in slots[kind]
        ]


class UserFeatures(FeatureSet):
    """The features that a callable gives. Their names and kinds are those of its first answer."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._names: dict[Any, str] = {}
        self.kinds = {}
        self.whole = set()

    def values(self, element: Any, only: Collection[str] | None = None) -> dict[str, Any]:
        given = self._features(element)
        if not isinstance(given, Mapping) or not given:
            raise TypeError(f"features gave {given!r}: expected a dict of names and values.")
        terms = {key: as_term(f"The feature {key!r}", value) for key, value in given.items()}
        if not self._names:
            self._names = dict(zip(terms, _predicate_names(list(terms)), strict=True))
            self.kinds = {name: _kind(terms[key]) for key, name in self._names.items()}
            self.whole = set(self.kinds)
        if terms.keys() != self._names.keys():
            raise ValueError(
                f"features gave {list(terms)} after {list(self._names)}: the names must not vary."
            )
        for key, name in self._names.items():
            if isinstance(terms[key], str) != (self.kinds[name] == "label"):
                raise ValueError(
                    f"The feature {key!r} is {given[key]!r}: it must not mix numbers and labels."
                )
            if not isinstance(terms[key], int):
                self.whole.discard(name)
            elif self.kinds[name] == "real":
                terms[key] = float(terms[key])  # As `max(0, x)` gives. To Prolog, 0 is not 0.0.
        return {name: terms[key] for key, name in self._names.items() if only is None or name in only}

    def columns(self, elements: Any, names: Sequence[str]) -> list[NDArray[Any]]:
        values = [self.values(element) for element in elements]
        return [np.array([each[name] for each in values]) for name in names]


def _kind(term: Term) -> str:
    return "label" if isinstance(term, str) else "integer" if isinstance(term, int) else "real"


class ComponentFeatures(FeatureSet):
    """One feature for each number in an element of a space, read as a vector since there may be thousands."""

    def __init__(self, space: Space[Any], *, of_action: bool = False) -> None:
        if (count := count_numbers(space)) > MAX_FEATURES:
            limit = f"has {count:,} components, and rules can read at most {MAX_FEATURES:,}"
            advice = "pass features=, a callable obs -> {name: value}"
            raise ValueError(f"The action {limit}." if of_action else f"The observation {limit}: {advice}.")
        self._components = Components(space)
        if of_action:
            names = Components(spaces.Dict({OLD_ACTION: space})).names
        else:
            names = _predicate_names(self._components.names)
        self._positions = {name: position for position, name in enumerate(names)}
        is_integer = np.array(self._components.is_integer, dtype=bool)
        self.whole = set(compress(names, is_integer))
        self._is_real = ~is_integer | (is_integer.sum() > MAX_EXACT_FEATURES)
        # The order of discrete actions means nothing, so they get no thresholds.
        exact = "label" if of_action else "integer"
        self.kinds = {
            name: "real" if real else exact for name, real in zip(names, self._is_real, strict=True)
        }
        self._exact_names = [name for name, kind in self.kinds.items() if kind != "real"]

    def _vector(self, element: Any) -> NDArray[np.float64]:
        vector = self._components.vector(element)
        if len(vector) != len(self.kinds):
            raise ValueError(f"{element!r} has {len(vector)} components: expected {len(self.kinds)}.")
        if np.isfinite(vector).all():
            return vector
        if np.isnan(vector).any():
            raise ValueError(f"The observation has NaN in it: {element!r}.")
        return vector.clip(-_LARGEST, _LARGEST)

    def values(self, element: Any, only: Collection[str] | None = None) -> dict[str, Any]:
        if not self.kinds:
            return {}
        vector = self._vector(element)
        return {
            name: (float if self.kinds[name] == "real" else int)(vector[self._positions[name]])
            for name in (self.kinds if only is None else only)
            if name in self.kinds
        }

    def columns(self, elements: Any, names: Sequence[str]) -> list[NDArray[Any]]:
        rows = self._components.rows(elements)
        return [rows[:, self._positions[name]] for name in names]

    def split(self, element: Any) -> tuple[list[Struct], NDArray[np.float64]]:
        return self.facts(element, self._exact_names), self._vector(element)[self._is_real]
