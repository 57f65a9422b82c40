"""One-step predictions: put the simulator in each observed state, and step it with the action taken."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_restructure.diagnosis.attributes import Floats, Path, layers, write
from gym_restructure.diagnosis.conditions import Condition
from gym_restructure.diagnosis.interface import ACTION_LOSS, OBSERVATION_DELAY, Actuators, Sensors
from gym_restructure.diagnosis.knobs import Values
from gym_restructure.diagnosis.simulator import Simulator, as_action
from gym_restructure.diagnosis.state import Snapshot
from gym_restructure.diagnosis.steps import RealSteps, Rows, StepRange

_DRAWS, _ENGINE_DRAWS = 24, 6
"""A random simulator's prediction is the mean of this many steps: the fewer if its state is large."""
_SMALL_STATE = 16
_REMEMBERED_NUMBERS = 2_000_000
_CONTACT_MARGIN = 12


def _key(values: Values, part: str) -> frozenset[Any]:
    return frozenset((knob.name, knob.variant, value) for knob, value in values.items() if knob.part == part)


class Replay:
    """Predicts each logged step under a hypothesis. A prediction is the next observation and the reward.

    Attributes:
        endings: Whether the simulator ended the episode at each step, when it last followed the log.
        touching: Whether a Box2D body was then in contact with anything.
        nuisance: For hidden numbers that no snapshot holds, their fitted value at each row.
        received: The history of actions, with each that was lost replaced by the one before.
    """

    def __init__(self, simulator: Simulator, steps: RealSteps, seed: int) -> None:
        self.simulator, self.steps, self.seed = simulator, steps, seed
        self.rows = np.arange(len(steps))
        self.outputs = steps.outputs
        self.is_random = simulator.is_random
        self._size = steps.before.shape[1]
        self._holds: dict[Condition, Any] = {}
        self._carried: list[tuple[Snapshot, Floats]] = []
        self._predictions: dict[Any, Floats] = {}
        self._starts: dict[Any, Snapshot] = {}
        self.nuisance: dict[Path, Floats] = {}
        self.received = steps.history

    def hold(self, nuisance: dict[Path, Floats]) -> None:
        self.nuisance, self._predictions = nuisance, {}

    @property
    def draws(self) -> int:
        if not self.is_random:
            return 1
        return _DRAWS if sum(self.simulator.layout.sizes) <= _SMALL_STATE else _ENGINE_DRAWS

    @property
    def quick_draws(self) -> int:
        """As many as it takes to see what a knob does, when both sides have the same random numbers."""
        return max(self.draws // 4, 1)

    def holds(self, condition: Condition) -> Any:
        if condition not in self._holds:
            situations = zip(self.steps.observations, self.steps.actions, strict=True)
            self._holds[condition] = np.array([condition(*situation) for situation in situations])
        return self._holds[condition]

    def _regimes(self, values: Values, rows: Rows) -> Iterator[tuple[Values, Rows]]:
        """Split rows by the conditions that hold in them. Each part comes as positions in `rows`."""
        conditions = list(dict.fromkeys(knob.condition for knob in values if knob.condition is not None))
        if not conditions:
            yield values, np.arange(len(rows))
            return
        truth = np.column_stack([self.holds(condition)[rows] for condition in conditions])
        for pattern in np.unique(truth, axis=0):
            holding = [None, *(each for each, holds in zip(conditions, pattern, strict=True) if holds)]
            active = {knob: value for knob, value in values.items() if knob.condition in holding}
            yield active, np.flatnonzero((truth == pattern).all(axis=1))

    def executed(self, values: Values) -> Any:
        """The action that the old env gets at each row."""
        steps = self.steps
        space = steps.action_space
        is_box = isinstance(space, spaces.Box)
        result: Any = np.empty((len(steps), steps.history.shape[1])) if is_box else [None] * len(steps)  # type: ignore[union-attr]
        for active, rows in self._regimes(values, self.rows):
            actions = self.received if ACTION_LOSS in values else steps.history
            if _key(active, "actuators"):
                actions = Actuators.of(space, active).executed(space, actions, steps.ages)
            if is_box:
                result[rows] = actions[steps.positions[rows]]
            else:
                for row in rows.tolist():
                    result[row] = actions[steps.positions[row]]
        return result

    def follow(self, values: Values) -> Floats:
        """Go through the log in order, so that what observations do not show is carried from step to step."""
        simulator, steps = self.simulator, self.steps
        actions = self.executed(values)
        regime = {row: active for active, rows in self._regimes(values, self.rows) for row in rows.tolist()}
        self._carried, self._predictions, self._starts = [], {}, {}
        self.endings, self.touching = np.zeros((2, len(steps)), dtype=bool)
        for number, (run, rows) in enumerate(steps.each_run()):
            seed = self.seed + number if run.episode.seed is None else int(run.episode.seed)
            active = regime[rows[0]]
            first = simulator.tune(active, seed)
            snapshot = simulator.state.save()
            shown = simulator.vector(simulator.reset(seed) if first is None else first)
            for row in rows:
                if regime[row] is not active:
                    active = regime[row]
                    simulator.tune(active, seed)
                self._carried.append((snapshot, shown))
                outputs = self._step(self.start(active, row), actions[row], row, 0)
                self._predictions[self._identity(active), row, np.asarray(actions[row]).tobytes(), 0] = (
                    outputs
                )
                self.endings[row], self.touching[row] = outputs[-1] == 1, simulator.state.is_touching()
                if np.isfinite(outputs).all() and not self.endings[row]:
                    snapshot, shown = simulator.state.save(), outputs[:-2]
                elif row != rows[-1]:
                    simulator.tune(active, seed)
        return self.errors(values, self.rows)

    def beyond_sensors(self) -> Any:
        """Mark the readings beyond where the simulator's sensor is clipped, though its state is not."""
        simulator, steps = self.simulator, self.steps
        observer, limits = simulator.placer.observer, np.full(self._size, np.inf)
        shown = np.abs([each for _, each in self._carried])
        for row in np.unique(shown.argmax(axis=0)).tolist():
            snapshot, observation = self._carried[row]
            clipped = observer.channels[observer.is_beyond(simulator.layout.vector(snapshot), observation)]
            limits[clipped] = shown.max(axis=0)[clipped]
        return np.abs(steps.after) > 1.001 * limits

    def before_contacts(self) -> list[StepRange]:
        """The runs, each cut short at its first contact.

        Box2D keeps the impulses of contacts where they cannot be set, and its terrain is seldom observed.
        """
        runs = []
        self.follow({})
        # Each draw has a terrain of its own.
        actions = self.executed({})
        for draw in range(3 * self.draws):
            self.simulator.tune({}, self.seed + draw)
            for row in self.rows[:: _CONTACT_MARGIN // 2].tolist():
                has_ended = self._step(self.start({}, row), actions[row], row, draw)[-1] != 0
                self.touching[row] |= self.simulator.state.is_touching()
                if has_ended:
                    self.simulator.tune({}, self.seed + draw)
        for run, rows in self.steps.each_run():
            touches = np.flatnonzero(self.touching[rows])
            free = max(touches[0] - _CONTACT_MARGIN, 0) if len(touches) else len(rows)
            runs += [run._replace(last=run.first + int(free))] if free else []
        return runs

    def start(self, values: Values, row: int) -> Snapshot:
        """The state that a row starts from, given what `values` say of the sensors."""
        key = _key(values, "sensors"), row
        if key not in self._starts:
            target = Sensors.of(self._size, values).corrected(self.steps.before[row], self.steps.earlier[row])
            self._starts[key] = self.simulator.placed(self._carried[row], target)
        return self._starts[key]

    def _identity(self, values: Values) -> Any:
        return _key(values, "simulator"), _key(values, "sensors")

    def _step(self, start: Snapshot, action: Any, row: int, draw: int) -> Floats:
        simulator = self.simulator
        chance = (self.seed * len(self.rows) + row) * 4096 + draw
        for path, values in self.nuisance.items():
            write(layers(simulator.env), path, values[row].item())
        return simulator.outputs(
            simulator.step_from(start, as_action(simulator.action_space, action), chance)
        )

    def sample(
        self, values: Values, rows: Rows, draw: int = 0, actions: Any = None, noise: Floats | None = None
    ) -> Floats:
        """One step from each row's state: the sensors' reading, the reward, and 1 for an ending.

        Args:
            actions: Stand in for `executed(values)`.
            noise: Is added to the observation that each step starts from, a row each.
        """
        simulator, steps = self.simulator, self.steps
        actions = self.executed(values) if actions is None else actions
        result = np.full((len(rows), self._size + 2), np.nan)
        earlier, before = steps.earlier[rows], steps.before[rows]
        if noise is not None:
            earlier, before = earlier + np.roll(noise, 1, axis=0), before + noise
        if len(self._predictions) * self._size > _REMEMBERED_NUMBERS:
            self._predictions, self._starts = {}, {}
        for active, part in self._regimes(values, rows):
            sensors, identity = Sensors.of(self._size, active), self._identity(active)
            is_tuned = False
            for index, row in zip(part.tolist(), rows[part].tolist(), strict=True):
                key = identity, row, np.asarray(actions[row]).tobytes(), draw
                if noise is None and key in self._predictions:
                    result[index] = self._predictions[key]
                    continue
                if not is_tuned and simulator.tune(active, self.seed + draw) is None:
                    break
                if noise is None:
                    start = self.start(active, row)
                else:
                    target = sensors.corrected(before[index], earlier[index])
                    start = simulator.placed(self._carried[row], target)
                result[index] = outputs = self._step(start, actions[row], row, draw)
                if noise is None:
                    self._predictions[key] = outputs
                # An ending may leave marks that no snapshot covers.
                is_tuned = outputs[-1] == 0
            result[part, :-2] = sensors.reading(result[part, :-2], before[part])
        return result

    def errors(self, values: Values, rows: Rows, draws: int | None = None, actions: Any = None) -> Floats:
        """What really followed each row, less the prediction. It is 0 for a reward that was not logged."""
        actions = self.executed(values) if actions is None else actions
        samples = [self.sample(values, rows, draw, actions) for draw in range(min(draws or 99, self.draws))]
        real = self.outputs[rows]
        if late := sum(value for knob, value in values.items() if knob.name == OBSERVATION_DELAY):
            # The step that a late observation shows was paid for earlier.
            is_logged = (rows >= late) & (
                self.steps.times[(rows - late) % len(self.rows)] == self.steps.times[rows] - late
            )
            real[:, -1] = np.where(is_logged, self.steps.rewards[(rows - late) % len(self.rows)], np.nan)
        return np.where(np.isnan(real), 0.0, real - np.mean(samples, axis=0)[:, :-1])

    def action_slopes(self, values: Values, rows: Rows, draws: int) -> Floats:
        """How each row's prediction moves with each part of a Box action: (rows, outputs, parts)."""
        actions = self.executed(values)
        base = self.errors(values, rows, draws, actions)
        slopes = []
        for component in range(actions.shape[1]):
            column = actions[:, component]
            # Towards the middle, since the simulator may clip at the bounds.
            middle, width = (column.max() + column.min()) / 2, np.ptp(column) or 1.0
            shift = np.where(column > middle, -0.2, 0.2) * width
            moved = actions.copy()
            moved[:, component] += shift
            slopes.append((base - self.errors(values, rows, draws, moved)) / shift[rows, None])
        return np.nan_to_num(np.stack(slopes, axis=-1))
