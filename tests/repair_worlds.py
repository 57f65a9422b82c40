"""Small envs and policies, each broken in a known way, for the tests of `repair`."""

from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.objectives import success_test
from gym_restructure.core.policies import Actor
from gym_restructure.tabular import QRule, TabularAgent


class Counted(gym.Wrapper):
    """Counts steps apart from the library's own count, and can press Ctrl-C at one of them."""

    def __init__(self, env, interrupt_at=None):
        super().__init__(env)
        self.steps, self.interrupt_at = 0, interrupt_at

    def step(self, action):
        self.steps += 1
        if self.steps == self.interrupt_at:
            raise KeyboardInterrupt
        return self.env.step(action)


class Unseeded(gym.Wrapper):
    """Ignores seeds, as a real robot does."""

    def __init__(self, env):
        super().__init__(env)
        env.reset(seed=1)

    def reset(self, *, seed=None, options=None):
        return self.env.reset()


class Plane(gym.Env):
    """Reach the upper right corner of a square. `pit` is a fatal disc in the middle."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, pit=False, continuous=False):
        self.pit = pit
        self.action_space = spaces.Box(-1, 1, (2,), np.float32) if continuous else spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.place = 0, self.np_random.uniform(-1, [-0.3, 0.5])
        return self.place.astype(np.float32), {}

    def step(self, action):
        move = action if np.ndim(action) else [(1, 0), (-1, 0), (0, 1), (0, -1)][action]
        self.steps, self.place = self.steps + 1, np.clip(self.place + 0.15 * np.array(move), -1, 1)
        won, lost = bool(self.place.min() > 0.7), bool(self.pit and np.hypot(*self.place - 0.2) < 0.25)
        reward = 1.0 if won else -1.0 if lost else -0.01
        return self.place.astype(np.float32), reward, won or lost, self.steps >= 40, {"is_success": won}


def zigzag(observation):
    return 0 if observation[0] < observation[1] else 2


def beeline(observation):
    offset = 0.9 - observation
    return offset / max(np.abs(offset).max(), 0.15)


def blocks(n_blocks=4, changed=True):
    return gym.make("gym_restructure:BlocksWorld-v0", n_blocks=n_blocks, no_on_to_on=changed)


def stacker(observation):
    """Builds the tower from the bottom up, moving blocks straight onto it where it can."""
    under, n = [int(block) for block in observation], len(observation)
    top = n
    while top and under[top - 1] == top:
        top -= 1
    clear = [block for block in range(n) if block not in under]
    if top < n and top in clear and top - 1 in clear:
        return (top - 1) * n + top
    loose = [block for block in clear if under[block] != n and block != top]
    return loose[0] * (n + 1) if loose else 0


def lake(rows, slippery=False):
    return gym.make("FrozenLake-v1", desc=rows, is_slippery=slippery)


@cache
def lake_policy(rows, slippery=False):
    rule = QRule(learning_rate=1.0, rate_decay=0.5, gamma=0.95, epsilon=0.5)
    return TabularAgent(rule, lake(list(rows), slippery), seed=0).learn(200_000)


def outcomes(policy, env, success=None, episodes=100):
    """Whether each of some fixed starts, which `repair` has not seen, ends in success."""
    runner, actor, judge = Runner(env), Actor(policy, env.action_space), success_test(env, success)
    return np.array([judge(runner.play(actor, seed)) for seed in range(episodes)])


def repair_with(proposers, policy, env, budget=20_000, seed=0, **settings):
    """`repair`, with only these searches."""
    spaces = env.observation_space, env.action_space
    return gr.resume(
        gr.RepairSession(policy, *spaces, budget, proposers=proposers, seed=seed, **settings), env
    )


def mean_return(policy, env, episodes=20):
    runner, actor = Runner(env), Actor(policy, env.action_space)
    return np.mean([runner.play(actor, seed).total_reward for seed in range(episodes)])


class Cart(gym.Env):
    """Hold a cart at 0, for 40 steps. There is no success flag: each step costs the distance."""

    observation_space, action_space = (
        spaces.Box(-50, 50, (2,), np.float64),
        spaces.Box(-4, 4, (1,), np.float64),
    )

    def __init__(self, mass=1.0, slope=0.0):
        self.mass, self.slope = mass, slope

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.state = (
            0,
            np.array([self.np_random.choice([-1, 1]) * self.np_random.uniform(0.8, 1), 0]),
        )
        return self.state.copy(), {}

    def step(self, action):
        speed = self.state[1] + 0.25 * (np.clip(action[0], -4, 4) / self.mass + self.slope)
        self.steps, self.state = self.steps + 1, np.clip([self.state[0] + 0.25 * speed, speed], -50, 50)
        return self.state.copy(), -abs(self.state[0]), False, self.steps == 40, {}


def centring(observation):
    return np.clip([-3 * observation[0] - 2.5 * observation[1]], -4, 4)
