"""Time what the gate adds to a step, and watch its memory over a million steps that never repeat a state.

python scripts/benchmark_gate.py
"""

import gc
import sys
import time

import gymnasium as gym
import numpy as np

import gym_restructure as gr
from gym_restructure.tabular import QRule, TabularAgent
from gym_restructure.wrappers import ChangeMonitor, PreconditionGateWrapper

STEPS = 20_000


class Drift(gym.Env):
    """Does almost nothing, so that the wrapper's cost shows. Its states repeat after `period` steps."""

    def __init__(self, width, period, action_space):
        self.observation_space = gym.spaces.Box(0, np.inf, (width,), np.float64)
        self.action_space, self.period, self.steps = action_space, period, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape), {}

    def step(self, action):
        self.steps += 1
        observation = np.zeros(self.observation_space.shape)
        observation[0] = self.steps % self.period
        return observation, 0.0, False, self.steps % 200 == 0, {"is_success": True}


def play(env, actions):
    """Return the CPU microseconds a step, and the actions that were executed."""
    env.reset(seed=0)
    executed = []
    started = time.process_time()
    for action in actions:
        _, _, terminated, truncated, info = env.step(action)
        executed.append(info.get("executed_action", action))
        if terminated or truncated:
            env.reset()
    return (time.process_time() - started) * 1e6 / len(actions), executed


def compare(name, wrapped):
    wrapped.action_space.seed(0)
    actions = [wrapped.action_space.sample() for _ in range(STEPS)]
    _, executed = play(wrapped, actions)
    rounds = [(play(wrapped.env, executed)[0], play(wrapped, actions)[0]) for _ in range(5)]
    bare, total = np.min(rounds, axis=0)
    print(f"| {name} | {bare:.1f} | {total:.1f} | {total - bare:.1f} |", flush=True)


def drifting(width, period, action_space):
    action = action_space.sample()
    return PreconditionGateWrapper(
        Drift(width, period, action_space), lambda _: action, "fail(S) :- obs_0(S,V), V < 50."
    )


def main():
    print("| Case | Bare step, µs | Wrapped, µs | Added, µs |\n|---|---|---|---|")
    for n_blocks in (4, 10):
        env = gym.make("BlocksWorld-v0", n_blocks=n_blocks)
        old = TabularAgent(QRule(), env, seed=0).learn(20_000, compiled=False)
        env.unwrapped.set_rule(no_on_to_on=True)
        failure = gr.learn_failure(old, env, examples=100, seed=0)
        compare(f"BlocksWorld, {n_blocks} blocks, remembered", PreconditionGateWrapper(env, old, failure))
    compare(
        "Taxi, own functions",
        PreconditionGateWrapper(gym.make("Taxi-v4"), lambda _: 0, lambda state: state % 3),
    )
    choice, torque = gym.spaces.Discrete(2), gym.spaces.Box(-1, 1, (6,))
    compare("20 numbers, Box actions, own policy", drifting(20, 200, torque))
    for width in (20, 200):
        compare(f"{width} numbers, every state new", drifting(width, 10**9, choice))
    compare("ChangeMonitor", ChangeMonitor(Drift(20, 200, choice), 0.95))

    print("\n| Steps, every state new | Most Python memory blocks in use |\n|---|---|")
    env = drifting(20, 10**9, choice)
    for quarter in range(1, 5):
        blocks = []
        for _ in range(25):
            play(env, [0] * 10_000)
            gc.collect()
            blocks.append(sys.getallocatedblocks())
        print(f"| {(quarter - 1) * 250_000:,} to {quarter * 250_000:,} | {max(blocks):,} |", flush=True)


if __name__ == "__main__":
    main()
