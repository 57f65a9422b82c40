"""The compiled loop gives what stepping gives, and gives way wherever it might not."""

import inspect
import os
import subprocess
import sys
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from stable_baselines3.common.monitor import Monitor
from tabular_helpers import assert_same_agent

from gym_restructure.envs.blocks import BlocksWorldEnv
from gym_restructure.tabular import (
    PAPER_LS,
    MeanProfitSharingRule,
    ProfitSharingRule,
    QRule,
    TabularAgent,
    driver,
    routines,
)
from gym_restructure.wrappers import PreconditionGateWrapper

RULES = [QRule(), PAPER_LS, ProfitSharingRule(forgetting=0.2), MeanProfitSharingRule(forgetting=0.9)]


def blocks(**kwargs):
    return gym.make("BlocksWorld-v0", **kwargs)


def both_ways(rule, make, job):
    """Run `job(agent, compiled)` both ways, compare all that is left behind, and return the envs."""
    agents = [TabularAgent(rule, make(), seed=3) for _ in range(2)]
    for agent, compiled in zip(agents, (False, True), strict=True):
        job(agent, compiled)
    assert_same_agent(*agents)
    np.testing.assert_equal(*(tuple(agent.last_episodes) for agent in agents))
    stepped, compiled = (agent.env for agent in agents)
    assert stepped.np_random.bit_generator.state == compiled.np_random.bit_generator.state
    return stepped, compiled


def in_stages(agent, compiled):
    agent.learn(1503, compiled=compiled).learn(episodes=3, resume=True, compiled=compiled)
    agent.learn(7, resume=True, compiled=False).learn(1000, resume=True, compiled=compiled)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
@pytest.mark.parametrize("kwargs", [{}, {"n_blocks": 10, "max_steps": 300}, {"max_episode_steps": 3}])
def test_every_rule_on_blocks(rule, kwargs):
    both_ways(rule, lambda: blocks(**kwargs), in_stages)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("Taxi-v4", {}),
        ("Taxi-v4", {"is_rainy": True}),
        ("FrozenLake8x8-v1", {}),
        ("CliffWalkingSlippery-v1", {}),
    ],
)
def test_toy_text_and_its_wrappers_are_left_as_stepping_leaves_them(name, kwargs):
    def state(env):
        counters = (
            env.total_steps,
            env.needs_reset,
            len(env.rewards),
            sum(env.rewards),
            len(env.episode_times),
        )
        base, elapsed = env.unwrapped, getattr(env.env, "_elapsed_steps", None)
        return counters, env.episode_returns, env.episode_lengths, elapsed, base.s, base.lastaction

    stepped, compiled = both_ways(QRule(), lambda: Monitor(gym.make(name, **kwargs)), in_stages)
    assert state(stepped) == state(compiled)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_the_compiled_rule_on_a_stepped_env(rule, monkeypatch, tmp_path):
    def make():
        env = blocks(n_blocks=6, max_steps=200)
        return gym.wrappers.TransformReward(env, lambda reward: np.float32(reward + 1.01))

    def job(agent, compiled):
        monkeypatch.setattr(routines, "WORTH_COMPILING", 1)
        in_stages(agent, None if compiled else False)
        assert inspect.isbuiltin(agent.learner._routines.learn_step) == compiled
        agent.save(tmp_path / "agent")
        twins = agent.copy(), TabularAgent.load(tmp_path / "agent")
        for each in (agent, *twins):
            each.set_env(make()).configure(initial_value=1).learn(500, compiled=None if compiled else False)
            assert_same_agent(each, agent)

    both_ways(rule, make, job)


def test_an_edited_transition_table_is_read_again():
    def job(agent, compiled):
        agent.learn(500, compiled=compiled)
        agent.env.unwrapped.P[0][1][:] = [(1.0, 15, 7.0, True)]
        assert agent.learn(500, compiled=compiled).last_episodes.returns.max() == 7

    both_ways(QRule(), lambda: gym.make("FrozenLake-v1"), job)


def test_an_env_that_was_used_in_between_changes_nothing():
    def job(agent, compiled):
        agent.learn(103, compiled=compiled).env.reset(seed=9)
        agent.learn(300, resume=True, compiled=compiled)

    both_ways(QRule(), blocks, job)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_the_gate_as_data(rule):
    old = TabularAgent(QRule(), blocks(), seed=0).learn(3000)

    def job(agent, compiled):
        in_stages(agent, compiled)
        agent.env.set_failure("fail(S) :- on(b,_,S).")
        agent.learn(1000, resume=True, compiled=compiled)
        agent.set_env(blocks()).learn(300, compiled=compiled)
        agent.set_env(make()).learn(300, compiled=compiled)

    def make():
        return PreconditionGateWrapper(blocks(no_on_to_on=True), old, "fail(S) :- on(a,_,S).")

    assert [env.real_steps for env in both_ways(rule, make, job)] == [300, 300]


class Bonus(BlocksWorldEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


class IcyLake(FrozenLakeEnv):
    def step(self, action):
        return super().step(0)


def patched():
    env = blocks()
    env.unwrapped.action_masks = lambda: np.ones(16, bool)
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.wrappers.TransformReward(blocks(), abs),
        lambda: gym.wrappers.RecordEpisodeStatistics(blocks()),
        lambda: gym.wrappers.TimeLimit(Monitor(blocks()), 3),
        lambda: Monitor(blocks(), info_keywords=("is_success",)),
        lambda: PreconditionGateWrapper(blocks(), lambda _: 0, lambda _: True, skip_trusted=True),
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
        Bonus,
        IcyLake,
        patched,
    ],
)
def test_code_that_the_loop_does_not_reproduce_is_never_skipped(make):
    with pytest.raises(ValueError, match="cannot be compiled"):
        TabularAgent(QRule(), make()).learn(10, compiled=True)


@pytest.mark.parametrize("name", ["_max_episode_steps", "episode_times", "_steps_since_rendering"])
def test_a_wrapper_that_keeps_other_state_is_stepped(name):
    env = Monitor(gym.make("Taxi-v4"))
    agent = TabularAgent(QRule(), env, seed=0).learn(40, compiled=True)
    setattr(env if name == "episode_times" else env.env, name, deque() if name == "episode_times" else 200.0)
    with pytest.raises(ValueError, match="does not keep the expected state"):
        agent.learn(40, compiled=True)
    assert agent.learn(60).num_timesteps == 100


def test_a_failure_callable_is_never_skipped(monkeypatch):
    monkeypatch.setattr(driver, "WORTH_LOADING", 100)
    old = TabularAgent(QRule(), blocks(), seed=0).learn(3000)

    def learned(compiled):
        gate = PreconditionGateWrapper(blocks(no_on_to_on=True), old, lambda _: gate.real_steps > 1500)
        return TabularAgent(QRule(), gate, seed=0).learn(3000, compiled=compiled)

    assert_same_agent(learned(None), learned(False))


def test_a_patched_class_is_stepped(monkeypatch):
    original, calls = BlocksWorldEnv.step, []
    monkeypatch.setattr(BlocksWorldEnv, "step", lambda env, action: calls.append(1) or original(env, action))
    TabularAgent(QRule(), blocks()).learn(50_000)
    assert len(calls) == 50_000


def test_the_disk_cache_is_used_until_another_file_changes(tmp_path):
    (tmp_path / "main.py").write_text(
        "from gym_restructure.tabular.jit import compile_for\n"
        "from part import Part\n"
        "def run(part): return part.answer()\n"
        "loop = compile_for(run, Part(1))\n"
        "print(loop(Part(1)), len(loop.stats.cache_hits))\n"
    )
    printed = []
    for added in (1, 1, 20):
        (tmp_path / "part.py").write_text(
            "from typing import NamedTuple\n"
            "class Part(NamedTuple):\n"
            "    x: int\n"
            f"    def answer(self): return self.x + {added}\n"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        printed.append(
            subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path, env=environment).split()
        )
    assert printed == [[b"2", b"0"], [b"2", b"1"], [b"21", b"0"]]
