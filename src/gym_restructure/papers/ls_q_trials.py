"""Trials of the giant-swing experiment (Uragami et al., section 3).

`numba_trials` runs many side by side. Each takes exactly the steps of `TabularAgent(rule, env, seed)` on the
numba engine, so any one of them can be replayed, and looked into, through the public API.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_restructure.envs.swing.dynamics import BAR, BAR_SPEED, HIP, STATE_SIZE, measure
from gym_restructure.envs.swing.physics import LANES_SCRATCH, Array, advance_lanes, pack_robot
from gym_restructure.envs.swing.robot import Robot
from gym_restructure.envs.swing.task import N_ACTIONS, bin_counts, discretise, hip_target, pack_bins
from gym_restructure.tabular import LSRule, QRule, TabularAgent
from gym_restructure.tabular.columns import shared
from gym_restructure.tabular.jit import compile_for
from gym_restructure.tabular.table import TableArrays

SET_STEPS = 1000
SETS = 60
EXPLORING_SETS = 50
"""Epsilon is 0 after these. The later sets are the ones that are scored."""

BINS = bin_counts(pack_bins())
N_STATES = int(np.prod(BINS))

BAR_HEIGHT = 0.5  # the reward with the toe level with the bar
LOOP_STEPS = 100
"""Ours: a stagnant loop keeps the toe below the bar for this many steps or more. The paper counts none."""

Results = dict[str, NDArray[Any]]
"""The measures of `measure_set`, each as an array [trial, set]."""


class Played(NamedTuple):
    """One set of each trial."""

    rewards: Array  # [trial, step]
    turns: Array  # [trial]


def measure_set(played: Played) -> Results:
    """Sum up a set of each trial. `first_rise` is the step at which the toe first gets as high as the bar."""
    trials, steps = played.rewards.shape
    # Between two steps with the toe up lies a stretch with it down. The set's two ends count as up.
    is_up = np.pad(played.rewards >= BAR_HEIGHT, ((0, 0), (1, 1)), constant_values=True).ravel()
    edges = np.flatnonzero(is_up[1:] != is_up[:-1])
    lengths = edges[1::2] - edges[::2]
    is_loop = lengths >= LOOP_STEPS
    trial, end = np.divmod(edges[1::2][is_loop], steps + 2)
    return {
        "reward": played.rewards.sum(axis=1),
        "turns": np.abs(played.turns),
        "loops": np.bincount(trial, minlength=trials),
        "escapes": np.bincount(trial[end < steps], minlength=trials),
        "stagnant_steps": np.bincount(trial, lengths[is_loop], minlength=trials),
        "first_rise": is_up.reshape(trials, -1)[:, 1:].argmax(axis=1) + 1,
    }


def _results(sets: Iterable[Played]) -> Results:
    """Measure the learning sets, and keep the reward of the last set, which was played frozen, apart."""
    *learning, frozen = map(measure_set, sets)
    results = {name: np.stack([each[name] for each in learning], axis=1) for name in frozen}
    return results | {"frozen_reward": frozen["reward"]}


def numba_trials(rule: QRule, seeds: Sequence[int], sets: int = SETS) -> Results:
    """Run one trial for each seed on the numba engine, in SIMD lanes."""
    return _results(_numba_sets(rule, seeds, sets))


class _Lanes(NamedTuple):
    """The robots of the trials. Trial i has the rows from i × N_STATES on in one table."""

    robot: Array
    bins: Array
    states: Array
    rows: NDArray[np.int64]
    actions: NDArray[np.int64]
    targets: Array
    scratch: Array


def _numba_sets(rule: QRule, seeds: Sequence[int], sets: int) -> Iterator[Played]:
    n = len(seeds)
    table = shared(TableArrays.dense(n * N_STATES, N_ACTIONS, rule.initial_value))
    lanes = _Lanes(
        pack_robot(Robot()),
        pack_bins(),
        states=np.zeros((n, STATE_SIZE)),
        rows=np.zeros(n, np.int64),
        actions=np.zeros(n, np.int64),
        targets=np.zeros(n),
        scratch=np.zeros(LANES_SCRATCH),
    )
    play = compile_for(_play_set, rule, table, lanes)
    spaces = gym.spaces.Discrete(N_STATES), gym.spaces.Discrete(N_ACTIONS)
    generators = [TabularAgent(rule, spaces, seed=seed).rng for seed in seeds]
    draws = np.empty((n, SET_STEPS))
    for number in range(sets + 1):
        for generator, row in zip(generators, draws, strict=True):
            generator.random(out=row)
        lanes.states[:] = 0
        played = Played(np.empty((n, SET_STEPS)), np.empty(n))
        play(rule, table, lanes, draws, rule.epsilon_in(number), number == sets, *played)
        yield played


def _play_set(
    rule: QRule,
    table: TableArrays,
    lanes: _Lanes,
    draws: Array,
    epsilon: float,
    frozen: bool,
    rewards: Array,
    turns: Array,
) -> None:
    robot, bins, states, rows, actions, targets, scratch = lanes
    for i in range(len(states)):
        rows[i] = i * N_STATES + discretise(states[i, BAR], states[i, HIP], states[i, BAR_SPEED], bins)
    for step in range(SET_STEPS):
        for i in range(len(states)):
            actions[i] = (
                rule.best(table, rows[i]) if frozen else rule.choose(table, rows[i], epsilon, draws[i, step])
            )
            targets[i] = hip_target(actions[i], states[i, HIP])
        advance_lanes(states, targets, robot, scratch)
        for i in range(len(states)):
            cell, rewards[i, step], turns[i], _ = measure(states[i], robot, bins)
            if not frozen:
                rule.update(table, rows[i], actions[i], rewards[i, step], i * N_STATES + cell)
            rows[i] = i * N_STATES + cell


class _SetRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the rewards and the turns of the set under way."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._rewards: list[float] = []
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        self._rewards.append(float(outcome[1]))
        self._turns = outcome[4]["turns"]
        return outcome

    def played(self) -> Played:
        return Played(np.array([self._rewards]), np.array([self._turns]))


def stepped_trial(rule: QRule, seed: int, engine: str, sets: int = SETS) -> Results:
    """Run one trial through `gym.make` and the agent's own `learn`, on either engine."""
    return _results(_stepped_sets(rule, seed, engine, sets))


def _stepped_sets(rule: QRule, seed: int, engine: str, sets: int) -> Iterator[Played]:
    with _SetRecorder(gym.make("gym_restructure:GiantSwing-v0", engine=engine)) as env:
        agent = TabularAgent(rule, env, seed=seed)
        for _ in range(sets):
            agent.learn(episodes=1)
            yield env.played()
        observation, _ = env.reset()
        for _ in range(SET_STEPS):
            observation, *_ = env.step(agent.predict(observation, deterministic=True)[0])
        yield env.played()


class CloseUp(NamedTuple):
    """The start of set 51 in one trial. Each array has an entry for the start and one after each step."""

    seed: int
    states: Array  # [step, field of State]
    cells: NDArray[np.int64]
    loop_cell: int
    """The state visited most before the toe first rose to the bar. The tables' entries below are its own."""
    values: Array  # [step, action]
    preferences: Array  # [step, action]
    counts: Array  # [step, action, greedy or not], for LS-Q only


def close_up(rule: QRule, seed: int, steps: int, first_rise: int) -> CloseUp:
    """Replay a trial, and watch its tables step by step once epsilon has reached 0."""
    with gym.make("gym_restructure:GiantSwing-v0", engine="numba") as env:
        agent = TabularAgent(rule, env, seed=seed).learn(episodes=EXPLORING_SETS, compiled=False)
        states, snapshots = [(0.0,) * 4], [agent.copy()]
        for step in range(steps):
            agent.learn(1, resume=step > 0, compiled=False)
            states.append(env.get_wrapper_attr("state"))
            snapshots.append(agent.copy())
    bins = pack_bins()
    cells = np.array([discretise(bar, hip, speed, bins) for bar, hip, speed, _ in states])
    cell = int(np.bincount(cells[:first_rise]).argmax())
    return CloseUp(
        seed,
        np.array(states),
        cells,
        cell,
        values=np.array([each.values(cell) for each in snapshots]),
        preferences=np.array([each.preferences(cell) for each in snapshots]),
        counts=np.array([each.counts(cell) for each in snapshots if isinstance(rule, LSRule)]),
    )
