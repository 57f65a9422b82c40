"""Learning on one env: in the compiled loop where that is possible and pays, and otherwise step by step."""

from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np

from gym_restructure.core.episodes import MAX_EPISODE_STEPS
from gym_restructure.core.policies import mask_reader
from gym_restructure.tabular.columns import forward
from gym_restructure.tabular.jit import compile_for
from gym_restructure.tabular.learner import EpisodeStatistics, LearningState
from gym_restructure.tabular.loop import NO_ACTION, UNASKED, UNTRUSTED, GateTable, run_loop
from gym_restructure.tabular.stack import NO_LIMIT, NotCompilable, WrapperStack, observation_from_key
from gym_restructure.tabular.toy_text import ToyText
from gym_restructure.tabular.trace import LENGTH, ROW

WORTH_LOADING = 50_000
"""Loading numba and a cached loop takes about as long as this many stepped steps."""
WORTH_CALLING = 32
"""Entering a loaded loop takes about as long as this many."""
CHUNK_STEPS = 2**18
"""The loop returns to Python at least this often, so that Ctrl-C is heard."""

# The steps that this process has asked of each loop. They decide how a result is computed, never what it is.
_demand: Counter[tuple[type, type]] = Counter()


class Driver:
    """Feeds a learner from one env."""

    def __init__(self, learner: LearningState, env: gym.Env[Any, Any]) -> None:
        self.learner = learner
        self.env = env
        self._toy_text = ToyText(env.unwrapped)
        self._asked: Any = None  # Who gave the answers in `_trusted`.
        self._trusted = np.empty(0, np.int32)
        self._observation: Any = None
        self.has_reset = False

    def reset(self, seed: int | None = None) -> None:
        self._observation, _ = self.env.reset(seed=seed)
        self.has_reset = True
        self.learner.begin(0, self._observation, mask_reader(self.env)())

    def observation(self) -> Any:
        """Return the current observation of the episode under way."""
        if self._observation is not None:
            return self._observation
        learner = self.learner
        return observation_from_key(learner.keys.space, learner.table.key_of(learner.traces[0].position[ROW]))

    def run(self, steps: int | None, episodes: int | None, compiled: bool | None) -> None:
        """Learn until either limit is reached. No reset follows an episode that ends on the last step."""
        learner, first_step = self.learner, self.learner.n_steps
        if compiled is False:
            learner.expect(0)
        last_step = NO_LIMIT if steps is None else learner.n_steps + steps
        last_episode = NO_LIMIT if episodes is None else learner.n_episodes + episodes
        while learner.n_steps < last_step and learner.n_episodes < last_episode:
            if not learner.is_running(0):
                self.reset()
            trace = learner.traces[0]
            if steps is None and trace.position[LENGTH] >= MAX_EPISODE_STEPS:
                raise ValueError(
                    f"An episode ran for over {MAX_EPISODE_STEPS:,} steps without ending: give the env a "
                    "time limit, with gym.make(..., max_episode_steps=...), or learn for a number of steps."
                )
            steps_left, episodes_left = last_step - learner.n_steps, last_episode - learner.n_episodes
            usual_length = 1 + learner.n_steps // (1 + learner.n_episodes)
            expected = min(steps_left, episodes_left * usual_length)
            stack = self._stack(expected, compiled)
            if stack is None:
                if compiled is None and (learner.n_steps == first_step or steps is None):
                    learner.expect(expected)
                self._step(min(steps_left, WORTH_LOADING), episodes_left)
            elif stack.stands_at(learner.table.key_of(trace.position[ROW]), trace.position[LENGTH]):
                self._run_compiled(stack, min(steps_left, CHUNK_STEPS), episodes_left)
            else:
                # Something else has used the env, as an EvalCallback on the training env does.
                self._step(min(steps_left, WORTH_LOADING), 1)

    def _stack(self, steps: int, compiled: bool | None) -> WrapperStack | None:
        """Return the env taken apart, if about that many steps are to be compiled."""
        if compiled is None:
            loop = type(self.learner.rule), type(self.env.unwrapped)
            _demand[loop] += steps
            if _demand[loop] < WORTH_LOADING or steps < WORTH_CALLING:
                return None
        elif not compiled:
            return None
        try:
            stack = WrapperStack(self.env, self._toy_text)
            old = stack.gate and stack.gate.old_policy
            if getattr(getattr(old, "core", old), "learner", None) is self.learner:
                raise NotCompilable("the gate's old policy is the one that is learning")
            return stack
        except NotCompilable as reason:
            if compiled:
                raise ValueError(f"The loop cannot be compiled: {reason}.") from None
            return None

    def _step(self, steps: int, episodes: int) -> None:
        learner, env, read_mask = self.learner, self.env, mask_reader(self.env)
        act, observe, step = learner.act, learner.observe, env.step
        last_episode = learner.n_episodes + episodes
        learner.refresh(0, read_mask())
        observation = self._observation
        for left in range(steps - 1, -1, -1):
            action = act(0)
            observation, reward, terminated, truncated, info = step(action)
            if terminated or truncated:
                learner.observe_last(0, action, reward, observation, terminated, info)
                if left == 0 or learner.n_episodes == last_episode:
                    break
                observation, _ = env.reset()
                learner.begin(0, observation, read_mask())
            else:
                observe(0, action, reward, observation, read_mask(), info)
        self._observation = observation

    def _run_compiled(self, stack: WrapperStack, max_steps: int, max_episodes: int) -> None:
        learner, gate = self.learner, stack.gate
        if gate is not None and (asked := (gate.router, gate.router.old_training_steps)) != self._asked:
            self._asked, self._trusted = asked, np.empty(0, np.int32)
        size = min(max_steps, max_episodes)
        statistics = EpisodeStatistics(np.empty(size), np.empty(size, np.int64), np.empty(size, np.int8))
        gate_table = GateTable(
            gate is not None, self._trusted, np.empty(0, bool), np.empty(learner.table.n_actions, "q")
        )
        loop = compile_for(
            run_loop, learner.rule, learner.table, learner.traces[0], stack.dynamics, gate_table
        )
        dynamics, time_limit = forward(stack.dynamics), stack.time_limit()
        first_episode = learner.n_episodes - learner.schedule_start
        steps, episodes, action, reward, must_ask = 0, 0, NO_ACTION, 0.0, False
        while must_ask or (steps < max_steps and episodes < size and (steps == 0 or learner.is_running(0))):
            if must_ask:
                row, trusted = self._ask_gate(stack)
            learner.table, learner.traces[0] = learner.table.with_room(), learner.traces[0].with_room()
            gate_table = self._fit(gate_table)
            if must_ask:
                gate_table.trusted[row] = trusted
            new_steps, new_episodes, must_ask, action, reward = loop(
                learner.rule,
                forward(learner.table),
                forward(learner.traces[0]),
                dynamics,
                gate_table,
                statistics.part(episodes, size),
                learner.rng,
                stack.base.np_random,
                max_steps - steps,
                time_limit,
                first_episode + episodes,
                action,
                reward,
            )
            steps, episodes = steps + new_steps, episodes + new_episodes
        statistics = statistics.part(0, episodes)
        learner.n_steps += steps
        learner.add_statistics(statistics)
        stack.catch_up(steps, statistics, learner.traces[0])
        self._observation = None

    def _ask_gate(self, stack: WrapperStack) -> tuple[int, int]:
        """Return the current state's row, and the old policy's action if the gate trusts it there."""
        stack.write_dynamics()
        observation, mask = stack.observation(), mask_reader(stack.base)()
        trusted = stack.gate.trusted_action(observation, mask)
        if trusted is not None:
            mask = np.arange(self.learner.table.n_actions) == trusted
        return self.learner.visit(
            self.learner.keys.of(observation), mask
        ), UNTRUSTED if trusted is None else trusted

    def _fit(self, gate_table: GateTable) -> GateTable:
        """Give `gate_table` a place for every row that the table has room for."""
        capacity = len(self.learner.table.first)
        if gate_table.gated and len(self._trusted) < capacity:
            self._trusted = np.append(
                self._trusted, np.full(capacity - len(self._trusted), UNASKED, np.int32)
            )
        checked = gate_table.checked if len(gate_table.checked) == capacity else np.zeros(capacity, bool)
        return gate_table._replace(trusted=self._trusted, checked=checked)
