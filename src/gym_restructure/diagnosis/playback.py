"""Following a log exactly, where observations can be counted and so either match or do not."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.effects import Evidence
from gym_restructure.diagnosis.knobs import Values
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.simulator import Simulator
from gym_restructure.diagnosis.state import Snapshot
from gym_restructure.diagnosis.steps import RealSteps, element_from, evenly

_MOST_DRAWS, _FEW_DRAWS = 1500, 60
"""A random simulator gets this many tries to give what was seen: the fewer once it has often failed to."""
_OFTEN = 20
_REWARD_DRAWS = 100
_RESETS = 50
_MAX_OTHER_ACTIONS = 32
REWARD_TOLERANCE = 1e-5


class Playback(Replay):
    """Keeps the simulator in step with the log, and puts it back when the two part.

    Args:
        sees_state: Whether an observation tells the state. If not, only a seed does, and the rest of an
            episode is lost once it parts from the simulator.

    Attributes:
        followed: The steps whose starting state is known.
        predicted: For each, the simulator's outcome that is most like the real one.
    """

    def __init__(self, simulator: Simulator, steps: RealSteps, seed: int, sees_state: bool) -> None:
        super().__init__(simulator, steps, seed)
        self.sees_state, self.allows_new_chance = sees_state, True
        self.real = np.column_stack([self.outputs, steps.terminated])

    def is_random_with(self, values: Values) -> bool:
        """A knob may give a say to random numbers that the old env draws and ignores."""
        simulator = self.simulator
        may_be = self.allows_new_chance and simulator.draws_numbers
        return simulator.is_random or (may_be and any(knob.setter for knob in values))

    def start(self, values: Values, row: int) -> Snapshot:
        return self._carried[row][0]

    def follow(self, values: Values) -> Floats:
        simulator, steps = self.simulator, self.steps
        actions = self.executed(values)
        self._carried, self._predictions = [], {}
        self._impossible: set[bytes] = set()
        self.followed = np.zeros(len(steps), dtype=bool)
        self.predicted = self.real.copy()
        self.reward_noise = REWARD_TOLERANCE * (1 + np.abs(np.nan_to_num(steps.rewards)))
        self.is_random, obeys_seeds = self.is_random_with(values), True
        for number, (run, rows) in enumerate(steps.each_run()):
            seed = self.seed + number if run.episode.seed is None else int(run.episode.seed)
            first = simulator.tune(values, seed)
            shown = simulator.vector(simulator.reset(seed) if first is None else first)
            last = simulator.state.save()
            here: Snapshot | None = last
            is_seeded = run.episode.seed is not None and run.first == 0
            obeys_seeds &= not is_seeded or np.array_equal(shown, steps.before[rows[0]])
            if not (self.sees_state or (is_seeded and not simulator.is_random)):
                here = None
            for row in rows:
                target = steps.before[row]
                if here is not None and np.array_equal(shown, target):
                    pass
                elif (
                    row > rows[0] and self.followed[row - 1] and np.array_equal(steps.before[row - 1], target)
                ):
                    here = simulator.placer.with_clocks(self._carried[-1][0], here or last)
                else:
                    here = self._reach(last, shown, row, values) if self.sees_state else None
                self._carried.append((here or last, target))
                if here is None:
                    continue
                self.followed[row] = True
                self.predicted[row] = outputs = self._most_like(here, actions[row], row)
                last, shown = simulator.state.save(), outputs[:-2]
                if np.isnan(outputs).any() or (outputs[-1] and row != rows[-1]):
                    simulator.tune(values, seed)
                    simulator.state.load(last)
                here = last
        if not (obeys_seeds or self.sees_state):
            self.followed[:] = False
            self.predicted = self.real.copy()
        return np.nan_to_num(self.outputs - self.predicted[:, :-1])

    def _most_like(self, start: Snapshot, action: Any, row: int) -> Floats:
        """Step until the outcome is the real one, and leave the simulator there if it ever is."""
        real = self.real[row]
        if not self.is_random:
            return self._step(start, action, row, 0)
        key = self.steps.before[row].tobytes() + np.asarray(action).tobytes() + real.tobytes()
        is_hopeless = key in self._impossible or len(self._impossible) > _OFTEN
        alike: list[tuple[int, Floats]] = []
        for draw in range(_FEW_DRAWS if is_hopeless else _MOST_DRAWS):
            outputs = self._step(start, action, row, draw)
            if np.array_equal(outputs[:-2], real[:-2]):
                if outputs[-1] == real[-1] and not abs(outputs[-2] - real[-2]) > self.reward_noise[row]:
                    return outputs
                alike.append((draw, outputs))
                if len(alike) >= _REWARD_DRAWS and outputs[-1] == real[-1]:
                    break
        self._impossible.add(key)
        alike = [each for each in alike if each[1][-1] == real[-1]] or alike
        outputs = self._step(start, action, row, alike[0][0] if alike else 0)
        if alike:
            rewards = np.array([each[-2] for _, each in alike])
            outputs[-2] = rewards.mean()
            self.reward_noise[row] += 6 * rewards.std()
        return outputs

    def _reach(self, last: Snapshot, shown: Floats, row: int, values: Values) -> Snapshot | None:
        """Find a state with this row's observation, by the cheapest way that works."""
        simulator, target = self.simulator, self.steps.before[row]
        placer = simulator.placer
        if target.tobytes() in placer.known or simulator.can_be_placed:
            return simulator.placed((last, np.nan_to_num(shown)), target)
        observation = self.steps.observations[row]
        # Many envs take a starting state as an option. What comes back shows whether this one does.
        attempts: list[tuple[int, Any]] = [
            (0, {"state": observation}),
            *((seed, None) for seed in range(10**6, 10**6 + _RESETS)),
        ]
        for seed, options in attempts:
            with suppress(Exception):
                if np.array_equal(simulator.vector(simulator.reset(seed, options)), target):
                    placer.known[target.tobytes()] = simulator.state.save()
                    return placer.with_clocks(placer.known[target.tobytes()], last)
        if row and self.followed[row - 1]:
            for action in self.other_actions:
                if np.array_equal(self._step(self._carried[-1][0], action, row, 0)[:-2], target):
                    placer.known[target.tobytes()] = simulator.state.save()
                    return placer.known[target.tobytes()]
        return None

    @property
    def other_actions(self) -> range:
        space = self.steps.action_space
        is_few = isinstance(space, spaces.Discrete) and space.n <= _MAX_OTHER_ACTIONS
        return range(int(space.start), int(space.start + space.n)) if is_few else range(0)  # type: ignore[attr-defined]

    def differs(self, outputs: Floats, rows: Any) -> Any:
        """Which of the simulator's outcomes are not the real ones."""
        real = self.real[rows]
        is_same = (outputs[:, :-2] == real[:, :-2]).all(axis=1) & (outputs[:, -1] == real[:, -1])
        return self.followed[rows] & (
            ~is_same | (np.abs(outputs[:, -2] - real[:, -2]) > self.reward_noise[rows])
        )

    def evidence(self, values: Values) -> Evidence:
        """Compare the log with the simulator, which must just have followed it under `values`."""
        steps, predicted = self.steps, np.nan_to_num(self.predicted)
        right = self.followed & (predicted[:, :-2] == steps.after).all(axis=1)
        wrong = self.followed & ~right
        as_action = {}
        stayed = (steps.after == steps.before).all(axis=1)
        for action in self.other_actions if (wrong & ~stayed).any() else ():
            same = [action] * len(steps)
            rows = evenly(np.flatnonzero(wrong), 40)
            if (self.sample(values, rows, actions=same)[:, :-2] == steps.after[rows]).all(axis=1).any():
                as_action[action] = (self.sample(values, self.rows, actions=same)[:, :-2] == steps.after).all(
                    axis=1
                )
        space = self.simulator.observation_space
        return Evidence(
            moved_right=right,
            moved_wrong=wrong,
            stayed=stayed,
            arrivals=[
                element_from(space, *pair) for pair in zip(steps.observations, predicted[:, :-2], strict=True)
            ],
            as_action=as_action,
            ends=predicted[:, -1] == 1,
            goes_on=predicted[:, -1] == 0,
            reward_errors=np.nan_to_num(steps.rewards - predicted[:, -2]),
            reward_noise=self.reward_noise,
        )
