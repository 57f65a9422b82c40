"""Changes around any env: to actions on their way in, and to observations on their way out."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.knobs import Knob, Values, as_literal
from gym_restructure.fixes.wording import listed

MAX_DELAY, MAX_HOLD = 12, 6
OBSERVATION_DELAY = "observation_delay"
MAX_CROSSED_MOTORS = 12
MAX_REWIRED_ACTIONS = 12
"""With more discrete actions than this, rules say which of them act as others."""


@dataclass
class Actuators:
    """What happens to an action before the old env gets it, in the order listed here.

    For a Box, each field has an entry for each component of the flattened action. For Discrete actions only
    `delay` and `hold` (one entry each) and `wiring` apply, and for other spaces only the first two.

    Attributes:
        crosstalk: Component i also gets `crosstalk[i, j]` times component j.
        wiring: Motor i gets component `wiring[i]`. Discrete action i, counted from 0, acts as `wiring[i]`.
        delay: Steps by which each motor's command is late. Until then it gets zero.
        hold: A motor takes a new command once in this many steps, counted from the reset.
        cutoff: Commands smaller than this become zero, and others pass as they are.
        dead_band: Commands smaller than this become zero, and others lose this much.
        backlash: The command is taken to be `u` while it is within this of `u`, and else this much nearer.
        lag: `u = lag * u + (1 - lag) * command`, from `u = 0` at each reset.
        rate_limit: The most that `u` can move in a step.
        gain: Multiplies `u`.
        offset: Is added next.
        saturation: The largest size of the result.
    """

    wiring: NDArray[np.int64]
    delay: NDArray[np.int64]
    cutoff: Floats
    dead_band: Floats
    lag: Floats
    rate_limit: Floats
    gain: Floats
    offset: Floats
    saturation: Floats
    backlash: Floats = field(default_factory=lambda: np.zeros(1))
    hold: NDArray[np.int64] = field(default_factory=lambda: np.ones(1, np.int64))
    crosstalk: Floats = field(default_factory=lambda: np.zeros((1, 1)))

    @classmethod
    def of(cls, space: Space[Any], values: Values) -> Actuators:
        """The actuators for an action `space`, as the `values` of the knobs set them."""
        n = int(np.prod(space.shape)) if isinstance(space, spaces.Box) else 1
        wiring = np.arange(int(space.n) if isinstance(space, spaces.Discrete) else n)
        numbers = (np.full(n, value) for value in (0.0, 0.0, 0.0, np.inf, 1.0, 0.0, np.inf, 0.0))
        actuators = cls(wiring, np.zeros(n, np.int64), *numbers)
        actuators.hold, actuators.crosstalk = np.ones(n, np.int64), np.zeros((n, n))
        if _filled(actuators, "actuators", values).crosstalk.any():
            # The sum of two commands is still one that the motor can take.
            actuators.saturation = np.minimum(actuators.saturation, _bound(space))
        return actuators

    @property
    def has_memory(self) -> bool:
        """Whether `u` depends on its own last value."""
        return bool(self.lag.any() or self.backlash.any() or np.isfinite(self.rate_limit).any())

    def mixed(self, actions: Floats) -> Floats:
        """Apply the crosstalk to one of the `actions`, or to rows of them."""
        return actions + actions @ self.crosstalk.T if self.crosstalk.any() else actions

    def lateness(self, age: Any) -> NDArray[np.int64]:
        """How old each motor's command is, `age` steps after the reset."""
        return np.asarray(self.delay + age % self.hold)

    def past_dead_band(self, command: Floats) -> Floats:
        """What the cutoff and the dead band leave of a `command`."""
        size = np.abs(command)
        return np.sign(command) * np.maximum(size - self.dead_band, 0) * (size >= self.cutoff)

    def moved(self, last: Floats, command: Floats) -> Floats:
        """`u` after one step from its `last` value towards a `command`."""
        command = np.minimum(np.maximum(last, command - self.backlash), command + self.backlash)
        return last + np.minimum(
            np.maximum((1 - self.lag) * (command - last), -self.rate_limit), self.rate_limit
        )

    def output(self, level: Floats) -> Floats:
        """Apply the gain, the offset and the saturation to a `level` of `u`."""
        return np.minimum(np.maximum(self.gain * level + self.offset, -self.saturation), self.saturation)

    def executed(self, space: Space[Any], actions: Any, age: NDArray[np.int64]) -> Any:
        """What the old env gets, for runs of `actions` in `space`. `age` counts the steps of each run."""
        lateness = self.lateness(age[:, None])
        earlier, has_come = np.arange(len(age))[:, None] - lateness, age[:, None] >= lateness
        if not isinstance(space, spaces.Box):
            rest = resting_action(space)
            late = [
                actions[at] if come else rest for at, come in zip(earlier[:, 0], has_come[:, 0], strict=True)
            ]
            return [self.rewired(space, action) for action in late]
        level = self.past_dead_band(self.mixed(actions)[np.maximum(earlier, 0), self.wiring] * has_come)
        if self.has_memory:
            order = np.argsort(age, kind="stable")
            for step, rows in enumerate(np.split(order, np.cumsum(np.bincount(age))[:-1])):
                level[rows] = self.moved(level[rows - 1] * (step > 0), level[rows])
        return self.output(level)

    def rewired(self, space: Space[Any], action: Any) -> Any:
        """What an `action` acts as, if its `space` is Discrete. Any other is left as it is."""
        if isinstance(space, spaces.Discrete):
            return int(space.start + self.wiring[int(action) - space.start])
        return action


class ActuatorState:
    """Applies `Actuators` one step at a time."""

    def __init__(self, space: Space[Any]) -> None:
        self._space = space
        self._is_box = isinstance(space, spaces.Box)
        self._rest = np.zeros(int(np.prod(space.shape or ()))) if self._is_box else resting_action(space)
        self._recent = deque([self._rest] * (MAX_DELAY + MAX_HOLD), MAX_DELAY + MAX_HOLD)
        self._level, self._age = self._rest, 0

    def step(self, actuators: Actuators, action: Any) -> Any:
        lateness, self._age = actuators.lateness(self._age).tolist(), self._age + 1
        if not self._is_box:
            self._recent.appendleft(action)
            return actuators.rewired(self._space, self._recent[lateness[0]])
        self._recent.appendleft(actuators.mixed(np.array(action, dtype=float).ravel()))
        sources = zip(lateness, actuators.wiring.tolist(), strict=True)
        command = actuators.past_dead_band(np.array([self._recent[late][wire] for late, wire in sources]))
        self._level = actuators.moved(self._level, command)
        return actuators.output(self._level).astype(self._space.dtype).reshape(self._space.shape or ())


def _bound(space: Any) -> Floats:
    return np.asarray(np.maximum(np.abs(space.low), np.abs(space.high)), dtype=float).ravel()


def resting_action(space: Space[Any]) -> Any:
    """What a late actuator does before its first command comes."""
    if isinstance(space, spaces.Discrete):
        return int(space.start)
    if isinstance(space, spaces.Dict):
        return {name: resting_action(part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(resting_action, space))
    return np.zeros(space.shape or (), space.dtype) + getattr(space, "start", 0)


@dataclass
class Sensors:
    """What happens to the old env's observation: `reading = scale * observation[order] + bias`.

    Each field has an entry for each number in the observation, in the order of `core.spaces.Components`.

    Attributes:
        order: Sensor i reads number `order[i]`.
        scale: Multiplies that number.
        bias: Is added next.
        lag: Then `reading = lag * last reading + (1 - lag) * reading`, but for an episode's first.
    """

    order: NDArray[np.int64]
    scale: Floats
    bias: Floats
    lag: Floats = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def of(cls, size: int, values: Values) -> Sensors:
        """The sensors for `size` numbers, as the `values` of the knobs set them."""
        return _filled(cls(np.arange(size), np.ones(size), *np.zeros((2, size))), "sensors", values)

    def reading(self, observation: Floats, last: Floats | None = None) -> Floats:
        """What the changed env shows for the old env's `observation`, after the reading `last` if any."""
        reading = self.scale * observation[..., self.order] + self.bias
        return reading if last is None else reading + self.lag * (last - reading)

    def corrected(self, reading: Floats, last: Floats | None = None) -> Floats:
        """Undo a `reading` that followed `last`. A sensor that is stuck, with a scale of 0, gives NaN."""
        if last is not None:
            reading = reading + self.lag / (1 - self.lag) * (reading - last)
        return ((reading - self.bias) / np.where(self.scale, self.scale, np.nan))[..., np.argsort(self.order)]


def _filled(interface: Any, part: str, values: Values) -> Any:
    for knob, value in values.items():
        if knob.part == part:
            name, index = knob.target
            array = getattr(interface, name)
            if isinstance(index, tuple) and array.ndim == 1:
                array[list(index)] = array[list(index[::-1])]
            elif isinstance(index, frozenset):
                array[list(index)] = value
            else:
                array[slice(None) if index is None else index] = value
    return interface


def places(knob: Knob) -> frozenset[int] | None:
    """The motors or sensors whose fault a `knob` is, or None for all."""
    index = knob.target[1]
    return None if index is None else frozenset([index] if isinstance(index, int) else index)


def siblings(knob: Knob, knobs: Sequence[Knob]) -> list[Knob]:
    """Those of `knobs` that are the same fault as `knob`, each in a single motor or sensor."""
    if knob.part == "simulator" or knob.is_stand_in or knob.scale == "choice":
        return []
    kind = knob.part, knob.target[0], knob.variant
    return [
        each
        for each in knobs
        if (each.part, each.target[0], each.variant) == kind and isinstance(each.target[1], int)
    ]


def shared(members: Sequence[Knob]) -> Knob:
    """One fault with one value in several motors or sensors, such as a filter on all the speeds."""
    first = members[0]
    fault, labels = first.name.partition("[")[0], [each.name.partition("[")[2][:-1] for each in members]
    noun = fault.partition("_")[0]
    predicate = first.sentence.removeprefix(f"{noun.capitalize()} {as_literal(labels[0])} ")
    return replace(
        first,
        name=f"{fault}[{','.join(labels)}]",
        target=(first.target[0], frozenset(each.target[1] for each in members)),
        sentence=f"Each of {noun}s {as_literal(listed(labels))} {predicate}",
    )


def _swap(kind: str, pair: tuple[int, int], labels: Sequence[Any], sentence: str) -> Knob:
    first, second = (labels[index] for index in pair)
    is_action = kind == "action_wiring"
    return Knob(
        f"{kind}[{first},{second}]",
        before=pair,
        probes=(pair[::-1],),
        scale="choice",
        part="actuators" if is_action else "sensors",
        target=("wiring" if is_action else "order", pair),
        sentence=f"{sentence} {first} and {second} are swapped",
    )


def _actuator(fault: str, index: int | None, sentence: str, **more: Any) -> Knob:
    name = f"action_{fault}" + ("" if index is None else f"[{index}]")
    subject = "Every action" if index is None else f"Action {index}"
    return Knob(name, part="actuators", target=(fault, index), sentence=f"{subject} {sentence}", **more)


def _delay(index: int | None) -> Knob:
    probes = tuple(range(1, MAX_DELAY + 1))
    limits: dict[str, Any] = {"before": 0, "low": 0, "high": MAX_DELAY, "scale": "whole"}
    return _actuator("delay", index, "comes {after} step{s} late", probes=probes, **limits)


def _hold() -> Knob:
    limits: dict[str, Any] = {"before": 1, "low": 1, "high": MAX_HOLD, "scale": "whole"}
    probes = tuple(range(2, MAX_HOLD + 1))
    return _actuator("hold", None, "is taken up only once in {after} steps", probes=probes, **limits)


def _crosstalk(gets: int, gives: int, reach: Sequence[float]) -> Knob:
    unit = reach[gets] / reach[gives]
    knob = Knob(
        f"action_crosstalk[{gets},{gives}]",
        probes=(0.3 * unit,),
        unit=unit,
        part="actuators",
        target=("crosstalk", (gets, gives)),
        sentence=f"Action {gets} also gets {{after:.3g}} times action {gives}",
    )
    pair = sorted((gets, gives))
    mutual = replace(
        knob,
        name="action_coupling[{},{}]".format(*pair),
        target=("crosstalk", (pair, pair[::-1])),
        sentence="Actions {} and {} each also get {{after:.3g}} times the other".format(*pair),
    )
    return replace(knob, forms=(mutual,))


ACTION_LOSS = Knob(
    "action_loss",
    low=0.0,
    high=0.99,
    sentence="Each action is lost with a chance of {after:.2f}, and the last one goes on",
    part="link",
    has_slope=False,
)


def observation_delay() -> Knob:
    """It looks the same as late actions, but that rewards and endings come on time."""
    sentence = "Observations come {after} step{s} late"
    return replace(_delay(None), name=OBSERVATION_DELAY, sentence=sentence, is_stand_in=True)


def _motor_knobs(index: int | None, reach: float) -> Iterator[Knob]:
    def shares(*values: float) -> tuple[float, ...]:
        return tuple(reach * value for value in values)

    # At their extremes these would all be a dead motor, which is a gain of 0.
    band_size: dict[str, Any] = {"unit": reach, "low": 0.0, "high": 0.85 * reach}
    sized: dict[str, Any] = {"unit": reach, "low": 0.02 * reach}
    yield _actuator("gain", index, "has {after:.3g} times its effect", before=1.0, probes=(0.5, -1.0))
    yield _actuator("offset", index, "is offset by {after:.3g}", probes=shares(0.2), unit=reach)
    yield _delay(index)
    yield _actuator(
        "lag",
        index,
        "lags, keeping {after:.2f} of its last value",
        probes=(0.3, 0.6, 0.85),
        low=0.0,
        high=0.97,
    )
    band = "has a dead band of {after:.3g}: smaller commands do nothing, and larger ones"
    soft = _actuator("dead_band", index, f"{band} lose that much", probes=shares(0.1, 0.4), **band_size)
    widths = shares(0.1, 0.2, 0.3, 0.45, 0.6, 0.8)
    hard = _actuator("cutoff", index, f"{band} pass unchanged", probes=widths, scale="steps", **band_size)
    yield from (soft, replace(hard, name=soft.name, variant="cutoff"))
    yield _actuator(
        "saturation", index, "saturates at {after:.3g}", before=reach, probes=shares(0.3, 0.7), **sized
    )
    yield _actuator(
        "backlash", index, "has a backlash of {after:.3g} each way", probes=shares(0.15), **band_size
    )
    limit = "moves by at most {after:.3g} a step"
    yield _actuator("rate_limit", index, limit, before=2 * reach, probes=shares(0.1, 0.3, 0.8), **sized)


def actuator_knobs(space: Space[Any], actions: Any) -> list[Knob]:
    """The faults that actions of this space can have. `actions` give the scale of an unbounded Box."""
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        bound = _bound(space)
        reach = np.where(bound < 1e6, bound, np.abs(actions).max(axis=0) + 1e-9).tolist()
        motors = range(len(reach))
        knobs = [*_motor_knobs(None, max(reach)), _hold()]
        if len(reach) > 1:
            knobs += [knob for index in motors for knob in _motor_knobs(index, reach[index])]
        if len(reach) <= MAX_CROSSED_MOTORS:
            knobs += [_crosstalk(*pair, reach) for pair in itertools.permutations(motors, 2)]
        pairs = itertools.combinations(motors, 2)
        return knobs + [_swap("action_wiring", pair, motors, "Actions") for pair in pairs]
    knobs = [_delay(None), _hold()]
    if isinstance(space, spaces.Discrete) and space.n <= MAX_REWIRED_ACTIONS:
        indices = range(int(space.n))
        labels = range(int(space.start), int(space.start + space.n))
        knobs += [
            _swap("action_wiring", pair, labels, "Actions") for pair in itertools.combinations(indices, 2)
        ]
        for index in indices:
            others = tuple(other for other in indices if other != index)
            knob = _actuator("wiring", index, "acts as action {after}", before=index, scale="choice")
            knobs.append(replace(knob, probes=others))
    return knobs


def _sensor_labels(space: Space[Any], names: Sequence[str]) -> Sequence[Any]:
    return range(len(names)) if isinstance(space, spaces.Box) else names


def sensor_knobs(
    space: Space[Any], names: Sequence[str], spreads: dict[int, float], seen: Floats
) -> list[Knob]:
    """A bias, a scale and a lag for each component in `spreads`, which says how much it usually varies.

    Args:
        seen: How much each component varied in the real env.
    """

    def knob(fault: str, index: int | None, sentence: str, **more: Any) -> Knob:
        label = None if index is None else _sensor_labels(space, names)[index]
        name = f"observation_{fault}" + ("" if index is None else f"[{label}]")
        subject = "Every observation" if index is None else f"Observation {as_literal(str(label))}"
        return Knob(name, part="sensors", target=(fault, index), sentence=f"{subject} {sentence}", **more)

    knobs = []
    together: dict[int | None, float] = (
        {None: min(spreads.values())} if len(spreads) == len(names) > 1 else {}
    )
    for index, spread in [*together.items(), *spreads.items()]:
        probes = tuple(spread * share for share in (0.3, -0.3, 1.2, -1.2))
        knobs.append(knob("bias", index, "is off by {after:+.3g}", probes=probes, unit=spread))
        knobs.append(
            knob("scale", index, "reads {after:.3g} times its value", before=1.0, probes=(1.3, 0.6, -1.0))
        )
        smoothing = "is smoothed, keeping {after:.2f} of its last reading"
        knobs.append(knob("lag", index, smoothing, probes=(0.4, 0.85), low=0.0, high=0.97))
        if index is not None and seen[index] < 0.05 * spread:
            stuck: dict[str, Any] = {"variant": "stuck", "before": 1.0, "probes": (0.0,), "scale": "choice"}
            knobs.append(knob("scale", index, "is stuck", **stuck))
    return knobs


def sensor_swap(space: Space[Any], names: Sequence[str], pair: tuple[int, int]) -> Knob:
    knob = _swap("observation_order", pair, _sensor_labels(space, names), "Observations")
    return replace(knob, sentence=as_literal(knob.sentence))
