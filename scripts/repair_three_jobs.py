"""Change three envs from elsewhere, and repair a controller or a trained agent of each.

Needs `minigrid` and `highway-env`, and with --trained, Stable-Baselines3.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TransformObservation

import gym_restructure as gr
from gym_restructure.episodes import Runner
from gym_restructure.policies import Actor

SCORED_EPISODES = 50
TURN_LEFT, TURN_RIGHT, FORWARD = range(3)
LANE_LEFT, IDLE, LANE_RIGHT, FASTER, SLOWER = range(5)


class Job(NamedTuple):
    make_env: Callable[[bool], gym.Env]
    policy: Callable[[Any], int]
    budget: int
    options: dict[str, Any]


def cartpole(is_changed: bool) -> gym.Env:
    """Two frames of the cart's position and the pole's angle. The pole gets four times as long."""
    env = gym.make("CartPole-v1")
    if is_changed:
        env.unwrapped.length, env.unwrapped.polemass_length = 2.0, 0.2
    return FrameStackObservation(
        TransformObservation(env, lambda obs: obs[::2], gym.spaces.Box(-5, 5, (2,))), 2
    )


def balance(frames: np.ndarray) -> int:
    return int(np.dot([0.1, 1], frames[1]) + np.dot([8, 8], frames[1] - frames[0]) > 0)


def crossing(is_changed: bool) -> gym.Env:
    """The 7 by 7 view. The wall across the room turns to lava."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(
        gym.make(f"MiniGrid-{'Lava' if is_changed else 'Simple'}CrossingS9N1-v0", max_steps=100)
    )


def follow_the_wall(view: np.ndarray) -> int:
    is_wall = view[:, :, 0] == 2
    has_gap = (
        not is_wall[2, 6] and is_wall[2, 5] and not is_wall[4, 6] and (is_wall[3, 5] or not is_wall[4, 5])
    )
    return TURN_LEFT if has_gap else TURN_RIGHT if is_wall[3, 5] else FORWARD


def highway(is_changed: bool, density: float = 1.5) -> gym.Env:
    """The traffic gets denser."""
    return gym.make("highway_env:highway-fast-v0", config={"vehicles_density": density if is_changed else 1})


def overtake(vehicles: np.ndarray) -> int:
    """Keep the speed, and move to a free lane or brake when a car is within 30 m ahead."""
    lane, others = round(3 * vehicles[0, 2]), vehicles[1:][vehicles[1:, 0] > 0]
    taken = {lane + round(3 * across) for ahead, across in others[:, 1:3] if ahead < 30 / 200}
    if lane not in taken:
        return FASTER if vehicles[0, 3] < 22 / 80 else IDLE
    free = [side for side in (-1, 1) if 0 <= lane + side <= 2 and lane + side not in taken]
    return IDLE + free[0] if free else SLOWER


def lasts(episode: gr.Episode) -> bool:
    return not episode.terminated


JOBS = {
    "cartpole": Job(cartpole, balance, 30_000, {"success": lasts}),
    "lava": Job(crossing, follow_the_wall, 5_000, {"success": lambda episode: episode.total_reward > 0}),
    "highway": Job(highway, overtake, 20_000, {"success": lasts, "keep_starts": False}),
}


class Training(NamedTuple):
    algorithm: str
    steps: int
    envs: int
    settings: dict[str, Any]


PPO_SETTINGS = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "ent_coef": 0.01}
RAW_SYMBOLS = {"policy_kwargs": {"normalize_images": False, "net_arch": [128, 128]}, "n_epochs": 4}
DQN_SETTINGS = {"gamma": 0.8, "learning_rate": 5e-4, "target_update_interval": 50, "train_freq": 1}
TRAININGS = {
    "cartpole": Training("PPO", 200_000, 16, PPO_SETTINGS),
    "lava": Training("PPO", 600_000, 16, PPO_SETTINGS | RAW_SYMBOLS),
    "highway": Training("DQN", 10_000, 1, DQN_SETTINGS | {"policy_kwargs": {"net_arch": [256, 256]}}),
}


def trained(name: str, folder: Path) -> Any:
    """An agent that was trained before the change. It is kept in `folder`."""
    if not (path := folder / f"{name}.zip").exists():
        import stable_baselines3
        from stable_baselines3.common.env_util import make_vec_env

        algorithm, steps, count, settings = TRAININGS[name]
        envs = make_vec_env(lambda: JOBS[name].make_env(False), count, seed=1000)
        model = getattr(stable_baselines3, algorithm)("MlpPolicy", envs, seed=1000, device="cpu", **settings)
        model.learn(steps).save(path)
    return gr.load_policy(path)


def outcomes(job: Job, policy: Any, is_changed: bool = True) -> np.ndarray:
    env = job.make_env(is_changed)
    runner, actor = Runner(env), Actor(policy, env.action_space)
    return np.array([job.options["success"](runner.play(actor, seed)) for seed in range(SCORED_EPISODES)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"Some of {', '.join(JOBS)}.")
    parser.add_argument("--twin", action="store_true", help="Give repair the old env.")
    parser.add_argument(
        "--trained", type=Path, help="Repair SB3 agents, which are trained once into this folder."
    )
    parser.add_argument("--free-budget", type=int, help="The twin's steps.")
    parser.add_argument("--density", type=float, default=1.5, help="Of the changed traffic.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.jobs:
        job = JOBS[name]
        if name == "highway":
            job = job._replace(make_env=partial(highway, density=arguments.density))
        if arguments.trained:
            job = job._replace(policy=trained(name, arguments.trained))
        before, broken = outcomes(job, job.policy, is_changed=False), outcomes(job, job.policy)
        print(f"{name}: {before.mean():.0%} before, {broken.mean():.0%} broken", flush=True)
        twin = {"env_before": job.make_env(False), "free_budget": arguments.free_budget}
        options = job.options | (twin if arguments.twin else {})
        began = time.process_time()
        result = gr.repair(job.policy, job.make_env(True), job.budget, seed=arguments.seed, jobs=1, **options)
        seconds, repaired = time.process_time() - began, outcomes(job, result.policy)
        print(f"{result}\n{name}: {repaired.mean():.0%} repaired, in {seconds:.0f} CPU s.", end=" ")
        print(f"{(broken & repaired).sum()} of {broken.sum()} working starts are kept.\n", flush=True)


if __name__ == "__main__":
    main()
