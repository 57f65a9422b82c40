"""Compiled dynamics for Gymnasium's toy-text envs, read from their transition table `P`."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.tabular.columns import Column, column

TOY_TEXT = {
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
    "gymnasium.envs.toy_text.taxi.TaxiEnv",
}
"""The classes whose `step` and `reset` are known to do just what `FiniteMDP` does."""
_STATE = ("P", "initial_state_distrib", "s", "lastaction")


class FiniteMDP(NamedTuple):
    """The outcomes of action a in state s lie from `first[s * n_actions + a]` to the next such place."""

    n_actions: int
    observation: Column
    last_action: Column
    starts: Column
    start_cumulative: Column
    first: Column
    cumulative: Column
    next_state: Column
    reward: Column
    terminated: Column

    def reset(self, rng: np.random.Generator) -> None:
        # Like Gymnasium's `categorical_sample`, this falls back on index 0 if the chances sum to less than u.
        u, low, size = rng.random(), 0, len(self.starts) + 1
        while size > 1:
            half = size >> 1
            low += half * (self.start_cumulative[low + half - 1] <= u)
            size -= half
        self.observation[0] = self.starts[low] if low < len(self.starts) else 0
        self.last_action[0] = -1

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool, bool]:
        pair = self.observation[0] * self.n_actions + action
        u, first, stop = rng.random(), self.first[pair], self.first[pair + 1]
        outcome = first
        for index in range(first, stop):
            outcome += self.cumulative[index] <= u
        outcome = outcome if outcome < stop else first
        self.observation[0], self.last_action[0] = self.next_state[outcome], action
        return self.reward[outcome], self.terminated[outcome] != 0, False

    def legal_actions(self, out: Column) -> int:
        for action in range(self.n_actions):
            out[action] = action
        return self.n_actions

    def is_success(self) -> int:
        return -1


class ToyText:
    """Keeps a `FiniteMDP` in step with an env, whose table a user may edit at any time."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._source: Any = None
        self._mdp: FiniteMDP | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.env,)

    def read(self) -> FiniteMDP | None:
        """Return the dynamics in the env's current state, or None if the table does not tell them."""
        env = self.env
        if getattr(env, "fickle_passenger", False) or not all(hasattr(env, name) for name in _STATE):
            return None
        starts = np.asarray(env.initial_state_distrib, float).tolist()
        if self._source != (env.P, starts):
            table = {
                state: {a: list(map(tuple, each)) for a, each in row.items()} for state, row in env.P.items()
            }
            self._mdp = _finite_mdp(table, starts, int(env.observation_space.n), int(env.action_space.n))
            self._source = table, starts
        if self._mdp is None or not 0 <= env.s < env.observation_space.n:
            return None
        self._mdp.observation[0] = env.s
        self._mdp.last_action[0] = -1 if env.lastaction is None else env.lastaction
        return self._mdp

    def write_back(self, mdp: FiniteMDP) -> None:
        self.env.s = mdp.observation[0]
        self.env.lastaction = None if mdp.last_action[0] < 0 else mdp.last_action[0]


def _finite_mdp(table: Any, starts: list[float], n_states: int, n_actions: int) -> FiniteMDP | None:
    """Flatten the table. Compiled code checks no bounds, so one with gaps is left to the env's own errors."""
    pairs = [table.get(state, {}).get(action) for state in range(n_states) for action in range(n_actions)]
    if not all(pairs) or len(starts) > n_states or min(starts) < 0:
        return None
    chances, next_states, rewards, terminated = np.array([each for pair in pairs for each in pair], float).T
    if not (np.isfinite(rewards) & (chances >= 0) & (next_states >= 0) & (next_states < n_states)).all():
        return None
    possible = np.flatnonzero(starts)
    return FiniteMDP(
        n_actions,
        observation=column("q", [0]),
        last_action=column("q", [-1]),
        starts=column("q", possible),
        start_cumulative=column("d", np.cumsum(starts)[possible]),
        first=column("q", np.cumsum([0, *map(len, pairs)])),
        cumulative=column("d", [total for pair in pairs for total in accumulate(each[0] for each in pair)]),
        next_state=column("q", next_states),
        reward=column("d", rewards),
        terminated=column("b", terminated),
    )
