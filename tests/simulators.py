"""Small envs in the ways that users write them, and ways to change them that `diagnose` cannot see into."""

from copy import deepcopy
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.experiments.benchmark.opaque import OpaqueEnv

PUSH = 2.0


class Puck(gym.Env):
    """A mass on a plane, with two thrusters and drag. The observation is x, y and their rates."""

    observation_space, action_space = Box(-50, 50, (4,), np.float64), Box(-1, 1, (2,), np.float64)
    DRAG = 0.5

    def __init__(self, mass=1.0, wind=(0, 0), gusts=0.0, reach=40.0, cost=0.1):
        self.lightness, self.wind, self.gusts = 1 / mass, np.array(wind), gusts
        self.reach, self.cost = reach, cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.speed, self.time = self.np_random.uniform(-1, 1, 2), np.zeros(2), 0
        return np.concatenate([self.at, self.speed]), {}

    def step(self, action):
        force = PUSH * action + self.wind + self.gusts * self.np_random.normal(size=2)
        self.speed = self.speed + 0.1 * (force * self.lightness - self.DRAG * self.speed)
        self.at, self.time = self.at + 0.1 * self.speed, self.time + 1
        reward = -self.at @ self.at - self.cost * action @ action
        is_out = bool(abs(self.at[0]) > self.reach)
        return np.concatenate([self.at, self.speed]), float(reward), is_out, self.time == 40, {}


class Stock(gym.Env):
    """Order up to 12 items a day, against a Poisson demand."""

    observation_space, action_space = Box(0, 999, (1,)), Discrete(13)

    def __init__(self, demand=4):
        self.demand = demand

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items, self.day = 20, 0
        return np.float32([self.items]), {}

    def step(self, action):
        self.items, self.day = max(self.items + action - self.np_random.poisson(self.demand), 0), self.day + 1
        return np.float32([self.items]), -0.1 * self.items, False, self.day == 30, {}


@dataclass(frozen=True)
class Wheels:
    grip: float = 1.0
    slip: float = 0.2


class Rover(gym.Env):
    """Has a Dict observation, a goal drawn at each reset, and parameters in a shared, frozen dataclass."""

    observation_space = Dict({"at": Box(-9, 9, (1,)), "goal": Box(-9, 9, (1,))})
    action_space = Box(-1, 1, (1,))
    wheels = Wheels()

    def __init__(self, wheels=wheels):
        self.wheels = wheels

    def _seen(self):
        return {"at": np.float32([self.at]), "goal": np.float32([self.goal])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, 2).tolist()
        return self._seen(), {}

    def step(self, action):
        self.at += 0.2 * (self.wheels.grip * float(action[0]) - self.wheels.slip * self.at)
        return self._seen(), -abs(self.at - self.goal), False, False, {}


class Sailing(Puck):
    """A Puck in a swell, if there is one, whose phase is drawn at each reset."""

    def __init__(self, has_swell=False, height=1.0):
        super().__init__()
        self.has_swell, self.height = has_swell, height

    def reset(self, *, seed=None, options=None):
        start = super().reset(seed=seed)
        if self.has_swell:
            self.phase = self.np_random.uniform(0, 2 * np.pi)
        return start

    def step(self, action):
        if self.has_swell:
            self.phase += 0.05
            action = action + self.height * np.array([np.sin(self.phase), 0]) / PUSH
        return super().step(action)


class Traffic(gym.Env):
    """Follow the cars ahead, of which only the gaps to three are seen. Its parameters are in a dict."""

    observation_space, action_space = Box(-999, 999, (3,), np.float64), Discrete(3)

    def __init__(self, **config):
        self.config = {"density": 1, "top_speed": 3.0, "push": 0.5} | config

    def _seen(self):
        return np.array([self.cars[number][0] for number in range(3)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        gaps = np.cumsum(self.np_random.uniform(8, 12, 5)) / self.config["density"]
        speeds = self.np_random.uniform(0.5, 1, 5) * self.config["top_speed"]
        self.cars, self.time = dict(enumerate(zip(gaps, speeds, strict=True))), 0
        return self._seen(), {}

    def step(self, action):
        own, self.time = 2 + self.config["push"] * (action - 1), self.time + 1
        self.cars = {number: (gap + speed - own, speed) for number, (gap, speed) in self.cars.items()}
        return self._seen(), own, False, self.time == 8, {}


class Tampered(gym.Wrapper):
    """Changes each action by `act(observation, action)`, and each outcome by `outcome(*outcome)`."""

    def __init__(self, env, act=lambda _, action: action, outcome=lambda *outcome: outcome):
        super().__init__(env)
        self._act, self._outcome = act, outcome

    def reset(self, **arguments):
        self._last, info = self.env.reset(**arguments)
        return self._last, info

    def step(self, action):
        outcome = self._outcome(*self.env.step(self._act(self._last, action)))
        self._last = outcome[0]
        return outcome


def at_random(env, seed=0):
    space = deepcopy(env.action_space)
    space.seed(seed)
    return lambda _: space.sample()


def episodes_of(env, steps, policy=None, seed=0):
    runner, actor, episodes = Runner(env, steps), Actor(policy or at_random(env, seed), env.action_space), []
    while not runner.exhausted:
        episodes.append(runner.play(actor, 1000 * seed + runner.resets))
    return episodes


def diagnosed(real, simulator, steps=200, noise=0.0, policy=None, seed=0, **more):
    """Diagnose `real` as hardware: opaque, and deaf to seeds."""
    episodes = episodes_of(OpaqueEnv(real, noise, own_seed=seed + 77), steps, policy, seed)
    return gr.diagnose(episodes=episodes, env_before=simulator, seed=seed, **more)


def named(diagnosis):
    return {change.name: change.after for change in diagnosis.changes}


class Remembering(gym.Wrapper):
    """A puck whose motors get `act(what they last got, action, time)`."""

    def __init__(self, act):
        super().__init__(Puck())
        self.act = act

    def reset(self, **arguments):
        self.last, self.time = np.zeros(2), 0
        return self.env.reset(**arguments)

    def step(self, action):
        self.last, self.time = self.act(self.last, action, self.time), self.time + 1
        return self.env.step(self.last)


class Smoothed(gym.ObservationWrapper):
    """A puck whose sensors each keep a share of their last reading."""

    def __init__(self, shares):
        super().__init__(Puck())
        self.shares = np.array(shares)

    def reset(self, **arguments):
        self.last = None
        return super().reset(**arguments)

    def observation(self, obs):
        self.last = obs if self.last is None else self.shares * self.last + (1 - self.shares) * obs
        return self.last
