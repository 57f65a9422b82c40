"""A knob is one thing that may have changed: a parameter of the simulator, or a fault around it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

from gym_restructure.diagnosis.attributes import Env

if TYPE_CHECKING:
    from gym_restructure.diagnosis.conditions import Condition

Undo = Callable[[], Any]
WIDEST_FACTOR = 1000.0
"""A positive parameter is searched from this many times smaller to this many times larger.

A simulator often has a token value, such as a damping of 0.1, for what a worn robot has plenty of.
"""
_MOST_UNITS = 50.0


class Setter(Protocol):
    def __call__(self, env: Env, value: Any, /) -> Undo:
        """Give the parameter its value in `env`, and return what puts the old one back."""


@dataclass(frozen=True)
class Knob:
    """One thing that may have changed.

    Attributes:
        name: The simulator's own name for it, or one such as `action_gain[2]`.
        variant: Tells apart the forms of one change, such as a mass with or without its inertia.
        condition: Where the change holds, or None for everywhere.
        before: Its value in the old env.
        probes: The values at which it is first tried.
        scale: How it is fitted: by slopes on a "log" or "linear" scale; by search, if its effect comes in
            "steps" or it is "whole"; or as a "choice" among the probes.
        unit: The size of a large change, on any scale but "log".
        part: What it belongs to. The "link" carries each action to the actuators.
        setter: Sets a knob of the simulator.
        target: The field of `Actuators` or `Sensors` that it is, or acts like, and the index there.
        sentence: Says the change, given `before`, `after`, `ratio`, `difference` and the plural ending `s`.
        has_slope: Whether the mean of a step moves with it. If not, another method has fitted it.
        is_integer: Whether the env holds it as an integer, whether or not it needs one.
        adds_chance: Whether it changes how much a step varies.
        is_stand_in: Whether it is tried in place of the knob with the same target, which it acts like.
        forms: The other variants.
    """

    name: str
    variant: str = ""
    condition: Condition | None = None
    before: Any = field(default=0.0, compare=False)
    probes: tuple[Any, ...] = field(default=(), compare=False)
    scale: Literal["log", "linear", "steps", "whole", "choice"] = field(default="linear", compare=False)
    unit: float = field(default=1.0, compare=False)
    low: float = field(default=-math.inf, compare=False)
    high: float = field(default=math.inf, compare=False)
    part: Literal["simulator", "link", "actuators", "sensors"] = field(default="simulator", compare=False)
    setter: Setter | None = field(default=None, compare=False)
    target: tuple[str, Any] = field(default=("", None), compare=False)
    sentence: str = field(default="", compare=False)
    has_slope: bool = field(default=True, compare=False)
    is_integer: bool = field(default=False, compare=False)
    adds_chance: bool = field(default=False, compare=False)
    is_stand_in: bool = field(default=False, compare=False)
    forms: tuple[Knob, ...] = field(default=(), compare=False)

    def __repr__(self) -> str:
        return f"<Knob {self.name} {self.variant}>"

    @property
    def is_smooth(self) -> bool:
        return self.scale in ("log", "linear")

    @property
    def is_flag(self) -> bool:
        return isinstance(self.before, bool)

    def position(self, value: float) -> float:
        """How far `value` is from the old one, on a scale where 1 is a large change."""
        return math.log(value / self.before) if self.scale == "log" else (value - self.before) / self.unit

    def value_at(self, position: float) -> Any:
        """Undo `position`, within the knob's limits."""
        if self.scale == "log":
            limit = math.log(WIDEST_FACTOR)
            value = self.before * math.exp(min(max(position, -limit), limit))
        else:
            value = self.before + self.unit * min(max(position, -_MOST_UNITS), _MOST_UNITS)
        value = min(max(float(value), self.low), self.high)
        return round(value) if self.scale == "whole" else value

    def is_absurd(self, value: Any) -> bool:
        """Whether a fit ran to the end of the range searched, as it does in place of some other change."""
        return (
            self.scale == "log"
            and abs(self.position(value)) > 0.999 * math.log(WIDEST_FACTOR)
            and value / self.before > 1
        )

    def along(self, probe: float, share: float) -> Any:
        """The value whose effect is `share` times that of `probe`.

        An effect may go with a number, as damping's does, or with its inverse, as a mass's does. The nearer
        guess is the safer.
        """
        if self.scale != "log":
            return self.value_at(share * self.position(probe))
        ratio = probe / self.before
        guesses = [(1 + share * (ratio**power - 1), power) for power in (1, -1)]
        positions = [power * math.log(guess) for guess, power in guesses if guess > 0]
        return self.value_at(min([*positions, share * self.position(probe)], key=abs))

    def where(self, condition: Condition | None) -> Knob:
        return replace(self, condition=condition, forms=tuple(form.where(condition) for form in self.forms))


Values = Mapping[Knob, Any]
"""A hypothesis: the knobs that have changed, and their new values."""


def as_literal(text: str) -> str:
    """Make a name safe to put in a knob's sentence."""
    return text.replace("{", "{{").replace("}", "}}")


def without(values: Mapping[Knob, Any], *knobs: Knob) -> dict[Knob, Any]:
    return {knob: value for knob, value in values.items() if knob not in knobs}


def number_knob(name: str, before: float, setter: Setter, *, whole: bool = False, **more: Any) -> Knob:
    """A knob for a number of which nothing is known. It keeps its sign, unless it is zero."""
    if whole:
        near = (before - 1, before + 1, before // 2, before * 2)
        probes = tuple(dict.fromkeys(int(n) for n in near if n != before and (n > 0 or before <= 0)))
        low = 1 if before > 0 else -math.inf
        unit = max(abs(before), 1)
        return Knob(name, before=int(before), probes=probes, scale="whole", unit=unit, low=low, setter=setter)
    if before == 0:
        return Knob(name, **{"probes": (0.1, -0.1, 1.0), "setter": setter, **more})
    defaults = {"probes": (before * 0.4, before * 1.5), "scale": "log", "setter": setter}
    return Knob(name, before=before, **{**defaults, **more})


class Tuner:
    """Keeps one env set to the values last asked for."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._values: dict[Knob, Any] = {}
        self._undo: list[Undo] = []

    def after_reset(self) -> None:
        """Set again what a reset clears, as MuJoCo's does an applied force."""
        for knob, value in self._values.items():
            if knob.setter is not None and getattr(knob.setter, "is_cleared_by_reset", False):
                knob.setter(self._env, value)

    def set(self, values: Values) -> None:
        own = {knob: value for knob, value in values.items() if knob.setter is not None}
        if own == self._values:
            return
        while self._undo:
            self._undo.pop()()
        self._values = {}
        for knob, value in own.items():
            assert knob.setter is not None
            self._undo.append(knob.setter(self._env, value))
            self._values[knob] = value
