"""Time a policy's greedy action beside SB3's own `predict`, and the reading of a long log."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import gym_restructure as gr
from gym_restructure.core.policies import Actor


def microseconds(call, seconds=0.15):
    best = np.inf
    for _ in range(3):
        calls, start = 0, time.process_time()
        while (spent := time.process_time() - start) < seconds:
            call()
            calls += 1
        best = min(best, spent / calls)
    return best * 1e6


def stock_predict(model, observations):
    statistics = model.get_vec_normalize_env()
    return model.predict(
        statistics.normalize_obs(observations) if statistics else observations, deterministic=True
    )


def time_policies(folder):
    models = {
        "PPO 64x64, normalised": PPO("MlpPolicy", VecNormalize(make_vec_env("HalfCheetah-v5"))),
        "SAC 256x256": SAC("MlpPolicy", "HalfCheetah-v5", buffer_size=1),
    }
    print("| Network | Rows | SB3, µs | Loaded, µs | Live model, µs |\n|---|---|---|---|---|")
    for name, model in models.items():
        model.save(folder / "model")
        if statistics := model.get_vec_normalize_env():
            statistics.save(folder / "statistics")
        loaded = gr.load_policy(folder / "model", statistics=folder / "statistics" if statistics else False)
        for rows in (1, 64, 4096):
            batch = np.random.default_rng(0).normal(size=(rows, 17))
            given = batch[0] if rows == 1 else batch
            actors = [Actor(policy, model.action_space) for policy in (loaded, model)]
            peer = microseconds(partial(stock_predict, model, given))
            ours = [microseconds(partial(actor if rows == 1 else actor.act_batch, given)) for actor in actors]
            cells = " | ".join(f"{each:,.0f} ({peer / each:.1f}x)" for each in ours)
            print(f"| {name} | {rows:,} | {peer:,.0f} | {cells} |")


def time_logs(folder):
    names = [
        f"{field}_{i}" for field, size in (("obs", 11), ("next_obs", 11), ("action", 3)) for i in range(size)
    ]
    print("\n| Steps | .npz, s | CSV, s |\n|---|---|---|")
    for steps in (100_000, 1_000_000):
        path = np.random.default_rng(0).normal(size=(steps + 1, 11))
        arrays = {"observations": path[:-1], "next_observations": path[1:], "actions": path[1:, :3]}
        arrays["terminals"] = np.arange(steps) % 500 == 499
        np.savez(folder / "log.npz", **arrays)
        table, header = np.column_stack(list(arrays.values())), ",".join([*names, "terminal"])
        np.savetxt(folder / "log.csv", table, "%.7g", ",", header=header)
        cells = []
        for name in ("log.npz", "log.csv"):
            start = time.process_time()
            gr.read_episodes(folder / name)
            cells.append(f"{time.process_time() - start:.2f}")
        print(f"| {steps:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        time_policies(Path(temporary))
        time_logs(Path(temporary))
