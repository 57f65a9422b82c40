"""Train an agent on each of three envs from elsewhere, change the env, and repair it with and without a twin.

It needs the `sb3` and `minigrid` extras, and `highway-env`. Trained agents are kept in `--agents`.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformObservation
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

import gym_restructure as gr
from gym_restructure.episodes import Runner
from gym_restructure.policies import Actor

SCORED_EPISODES = 100


class Job(NamedTuple):
    make_env: Callable[[bool], gym.Env]
    train: Callable[[Callable[[], gym.Env]], Any]
    success: Callable[[gr.Episode], bool]
    budget: int
    options: dict[str, Any]


def cartpole(is_changed: bool) -> gym.Env:
    """Two frames of the cart's position and the pole's angle. The pole gets four times as long."""
    env = gym.make("CartPole-v1")
    if is_changed:
        env.unwrapped.length, env.unwrapped.polemass_length = 2.0, 0.2
    positions = TransformObservation(env, lambda obs: obs[::2], gym.spaces.Box(-5, 5, (2,)))
    return FlattenObservation(FrameStackObservation(positions, 2))


def balance(make_env: Callable[[], gym.Env]) -> Callable[[Any], int]:
    """A PD controller, which takes the speeds from the two frames."""
    return lambda obs: int(np.dot([0.1, 1], obs[2:]) + np.dot([8, 8], obs[2:] - obs[:2]) > 0)


def crossing(is_changed: bool) -> gym.Env:
    """The 7 by 7 view. The wall across the room turns to lava."""
    from minigrid.wrappers import ImgObsWrapper

    name = "LavaCrossing" if is_changed else "SimpleCrossing"
    env = ImgObsWrapper(gym.make(f"MiniGrid-{name}S9N1-v0", max_steps=100))
    return gym.wrappers.TransformAction(FlattenObservation(env), int, gym.spaces.Discrete(3))


def train_ppo(make_env: Callable[[], gym.Env]) -> PPO:
    settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.01}
    return PPO("MlpPolicy", make_vec_env(make_env, 8), seed=0, **settings).learn(400_000)


def highway(is_changed: bool) -> gym.Env:
    """The traffic gets half as dense again."""
    return gym.make("highway_env:highway-fast-v0", config={"vehicles_density": 1.5 if is_changed else 1})


def train_dqn(make_env: Callable[[], gym.Env]) -> DQN:
    settings = {"learning_rate": 5e-4, "learning_starts": 200, "gamma": 0.8, "train_freq": 1}
    return DQN("MlpPolicy", make_env(), target_update_interval=50, seed=0, **settings).learn(12_000)


JOBS = {
    "cartpole": Job(cartpole, balance, lambda episode: not episode.terminated, 30_000, {}),
    "lava": Job(crossing, train_ppo, lambda episode: episode.total_reward > 0, 20_000, {}),
    "highway": Job(highway, train_dqn, lambda episode: not episode.terminated, 6_000, {}),
}


def old_policy(name: str, folder: Path) -> Any:
    if (path := folder / f"{name}.zip").exists():
        return gr.load_policy(path, statistics=False)
    policy = JOBS[name].train(lambda: JOBS[name].make_env(False))
    if hasattr(policy, "save"):
        policy.save(path)
    return policy


def outcomes(job: Job, policy: Any, is_changed: bool = True) -> np.ndarray:
    env = job.make_env(is_changed)
    runner, actor = Runner(env), Actor(policy, env.action_space)
    return np.array([job.success(runner.play(actor, seed)) for seed in range(SCORED_EPISODES)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"Some of {', '.join(JOBS)}.")
    parser.add_argument("--agents", type=Path, default=Path("results/agents"))
    parser.add_argument("--twin", action="store_true", help="Give repair the old env.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.agents.mkdir(parents=True, exist_ok=True)
    for name in arguments.jobs:
        job, old = JOBS[name], old_policy(name, arguments.agents)
        broken = outcomes(job, old)
        print(
            f"{name}: {outcomes(job, old, False).mean():.0%} before, {broken.mean():.0%} broken", flush=True
        )
        options = job.options | {"env_before": job.make_env(False) if arguments.twin else None}
        began = time.process_time()
        result = gr.repair(
            old, job.make_env(True), job.budget, success=job.success, seed=arguments.seed, jobs=1, **options
        )
        seconds, repaired = time.process_time() - began, outcomes(job, result.policy)
        print(f"{result}\n{name}: {repaired.mean():.0%} repaired, in {seconds:.0f} CPU s.", end=" ")
        print(f"{(broken & repaired).sum()} of {broken.sum()} working starts are kept.\n", flush=True)


if __name__ == "__main__":
    main()
