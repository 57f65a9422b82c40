"""A rule, its table and its random stream, driven from Python one step at a time."""

from array import array
from collections.abc import Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_discrete_action
from gym_restructure.tabular.columns import shared, unshared
from gym_restructure.tabular.observations import Key, Keys
from gym_restructure.tabular.routines import routines_for
from gym_restructure.tabular.rules import LearningRule, configured
from gym_restructure.tabular.table import MISSING, TERMINAL, TableArrays
from gym_restructure.tabular.trace import LENGTH, ROW, Trace

MAX_ACTIONS = 100_000


class EpisodeStatistics(NamedTuple):
    """Finished episodes. A success is 1 or 0, or -1 if the env does not give `info["is_success"]`."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    successes: NDArray[np.int8]

    def part(self, start: int, stop: int) -> EpisodeStatistics:
        return EpisodeStatistics(
            self.returns[start:stop], self.lengths[start:stop], self.successes[start:stop]
        )


class LearningState:
    """Everything that learning changes. Each env that feeds it has a trace of its own."""

    def __init__(
        self,
        rule: LearningRule,
        observation_space: Space[Any],
        action_space: Space[Any],
        rng: np.random.Generator,
    ) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"The action space {action_space} is not allowed: a table needs a Discrete one.")
        if action_space.n > MAX_ACTIONS:
            raise ValueError(
                f"{action_space} has too many actions for a table: the limit is {MAX_ACTIONS:,}."
            )
        self.rule = configured(rule)
        self.keys = Keys(observation_space)
        self.first_action = int(action_space.start)
        self.all_actions = range(int(action_space.n))
        self.table = TableArrays.empty(self.keys.width, len(self.all_actions), self.rule.initial_value)
        self.traces = [Trace.empty()]
        self.rng = rng
        self.n_steps = 0
        self.n_episodes = 0
        self.schedule_start = 0
        """The episode at which epsilon was last set."""
        self.epsilon = self.rule.epsilon_in(0)
        self._rows: dict[Key, int] = {}
        self.expect(0)
        self.drop_statistics()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "table": self.table.trimmed(),
            "traces": list(map(shared, self.traces)),
            "_rows": {},
            "_routines": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, table=unshared(state["table"]), traces=list(map(unshared, state["traces"])))
        self.expect(0)

    def expect(self, steps: int) -> None:
        """Get ready for about that many steps. After `expect(0)`, nothing is compiled."""
        self._routines = routines_for(self.rule, steps)

    def count_episodes(self, count: int) -> None:
        self.n_episodes += count
        self.epsilon = self.rule.epsilon_in(self.n_episodes - self.schedule_start)

    def add_statistics(self, statistics: EpisodeStatistics) -> None:
        for kept, new in zip(self._finished, statistics, strict=True):
            kept.frombytes(np.asarray(new).tobytes())
        self.count_episodes(len(statistics.returns))

    def drop_statistics(self) -> None:
        self._finished: tuple[array[Any], ...] = (array("d"), array("q"), array("b"))

    def take_statistics(self) -> EpisodeStatistics:
        """Hand over the episodes that finished since the last call."""
        finished = self._finished
        self.drop_statistics()
        return EpisodeStatistics(*(np.frombuffer(values, values.typecode) for values in finished))

    def find_row(self, key: Key) -> int:
        row = self._rows.get(key)
        if row is None:
            row = self.table.find_row(self.keys.checked(key))
            if row != MISSING:
                self._rows[key] = row
        return row

    def legal_actions(self, mask: Any) -> Sequence[int]:
        if mask is None:
            return self.all_actions
        flags = np.asarray(mask)
        legal: list[int] = flags.nonzero()[-1].tolist()
        if flags.size != len(self.all_actions) or not legal:
            raise ValueError(
                f"The action mask {mask!r} is not allowed: expected {len(self.all_actions)} truth values, "
                "at least one of them true."
            )
        return legal

    def visit(self, key: Key, mask: Any) -> int:
        """Return the row of a state, adding it if it is new, and note which actions are legal there."""
        row, table = self._rows.get(key), self.table
        if row is None:
            row = self.find_row(key)
        if mask is None:
            if row != MISSING and table.stop[row] - table.first[row] == table.n_actions:
                return row
            legal: Sequence[int] = self.all_actions
        else:
            legal = self.legal_actions(mask)
            if row != MISSING and table.action[table.first[row] : table.stop[row]].tolist() == legal:
                return row
        table = self.table = table.with_room()
        if row == MISSING:
            row = self._rows[key] = table.add_row(tuple(map(int, key)), legal, len(legal))
        else:
            table.set_legal(row, legal, len(legal))
        return row

    def begin(self, env_index: int, observation: Any, mask: Any) -> None:
        """Start an episode. One that was under way in this env is dropped."""
        trace = self.traces[env_index]
        trace.clear()
        trace.position[ROW] = self.visit(self.keys.of(observation), mask)

    def refresh(self, env_index: int, mask: Any) -> None:
        """Note the current state's mask again: it may have changed while learning was paused."""
        self.visit(self.table.key_of(self.traces[env_index].position[ROW]), mask)

    def is_running(self, env_index: int) -> bool:
        return self.traces[env_index].position[ROW] != MISSING

    def act(self, env_index: int) -> int:
        row = self.traces[env_index].position[ROW]
        choose = self._routines.choose
        return self.first_action + choose(self.rule, self.table, row, self.epsilon, self.rng.random())

    def observe(
        self, env_index: int, action: int, reward: Any, observation: Any, mask: Any, info: dict[str, Any]
    ) -> None:
        """Learn from a step after which the episode goes on."""
        self._learn(env_index, action, reward, self.visit(self.keys.of(observation), mask), info)

    def observe_last(
        self,
        env_index: int,
        action: int,
        reward: Any,
        observation: Any,
        terminated: bool,
        info: dict[str, Any],
    ) -> None:
        """Learn from an episode's last step. A time limit bootstraps; a termination does not."""
        next_row = TERMINAL if terminated else self.find_row(self.keys.of(observation))
        self._learn(env_index, action, reward, next_row, info)
        trace = self.traces[env_index]
        self._routines.end_episode(self.rule, self.table, trace)
        returns, lengths, successes = self._finished
        returns.append(trace.total_reward[0])
        lengths.append(trace.position[LENGTH])
        successes.append(-1 if info.get("is_success") is None else bool(info["is_success"]))
        self.count_episodes(1)
        trace.clear()

    def _learn(self, env_index: int, action: int, reward: Any, next_row: int, info: dict[str, Any]) -> None:
        if not isfinite(reward):
            raise ValueError(f"The env gave the reward {reward!r}: expected a finite number.")
        own = True
        if "executed_action" in info:
            action, own = self._executed(action, info), info.get("controller") != "old"
        trace = self.traces[env_index]
        if not trace.has_room():
            trace = self.traces[env_index] = trace.with_room()
        self._routines.learn_step(
            self.rule, self.table, trace, action - self.first_action, float(reward), next_row, own
        )
        self.n_steps += 1

    def _executed(self, chosen: int, info: dict[str, Any]) -> int:
        """A gate may have replaced the action. Credit belongs to what was executed."""
        executed = check_discrete_action(info["executed_action"], len(self.all_actions), self.first_action)
        if info.get("controller") == "new" and executed != chosen:
            # The gate's masks and the old policy's actions would be in another numbering than the agent's.
            raise ValueError(
                f"The agent chose action {chosen}, but the gate received {executed}: a wrapper outside the "
                "gate changes actions, so the wrong ones would be credited. Put that wrapper inside the gate."
            )
        return executed
