"""Working a `RepairSession` as a robot's engineer would, and small broken worlds to do it in."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from repair_worlds import Plane, blocks, stacker, zigzag

import gym_restructure as gr


class Rail(gym.Env):
    """Bring a slider to the origin. Each step costs its distance."""

    observation_space = spaces.Box(-5, 5, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0.5, 1, 2) * self.np_random.choice([-1, 1], 2)
        self.steps = 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place = np.clip(self.place + 0.25 * np.array([1, self.gain]) * action, -5, 5)
        self.steps += 1
        distance = float(np.abs(self.place).max())
        info = {"is_success": distance < 0.1}
        return self.place.astype(np.float32), -distance, False, self.steps >= 10, info


def centre(observation):
    return np.clip(-2 * observation, -1, 1)


WORLDS = {
    "exploring": (stacker, blocks, lambda: {"features": blocks().unwrapped.description}),
    "corrections": (centre, lambda: Rail(-1.0), lambda: {"proposers": ["corrections"]}),
    "model": (zigzag, lambda: Plane(pit=True), lambda: {"proposers": ["rules from a learned model"]}),
    "twin": (stacker, blocks, lambda: {"env_before": blocks(changed=False), "jobs": 1}),
}


def begin(world, budget=1500, **options):
    policy, make_env, own = WORLDS[world]
    env = make_env()
    options = {"seed": 0, **own(), **options}
    return gr.RepairSession(policy, env.observation_space, env.action_space, budget, **options), env


def reopen(world, path, **options):
    policy, _, own = WORLDS[world]
    return gr.load(path, policy, env_before=own().get("env_before"), **options)


def run(request, env, most=None, override=None, seeded=False):
    """Play a request, and give arrays back. The session is told of the seed only if `seeded`."""
    observations, actions, rewards = [env.reset(seed=request.seed)[0]], [], []
    terminated = truncated = False
    info = {}
    while not (terminated or truncated) and len(actions) < request.max_steps:
        action = request.policy(observations[-1])
        if len(actions) == most:
            break
        actions.append(action if override is None else override(observations[-1], action))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    arrays = map(np.array, (observations, actions, rewards))
    seed = request.seed if seeded else None
    return gr.Episode(*arrays, terminated=terminated, truncated=truncated, info=info, seed=seed)


def work(session, env, episodes=10**9, **options):
    while episodes and (request := session.ask()) is not None:
        session.tell(run(request, env, **options))
        episodes -= 1
    return session.result()


def gist(result):
    """All of a result but its clock."""
    return {name: value for name, value in result.to_json().items() if name != "seconds"}
