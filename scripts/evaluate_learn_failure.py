"""Score `learn_failure`, with its defaults, on episodes that it has not seen. See docs/performance.md.

python scripts/evaluate_learn_failure.py [CASE ...] [--seeds N] [--first-seed N] [--rules]
"""

import argparse
import math
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.objectives import success_test
from gym_restructure.core.policies import Actor
from gym_restructure.core.spaces import key_function
from gym_restructure.envs.swing.task import discretise, pack_bins
from gym_restructure.experiments.scenarios import get_scenario


def car_energy(observation):
    position, velocity = map(float, observation)
    energy = velocity**2 / 2 + 0.0025 * math.sin(3 * position) / 3
    return {"position": position, "velocity": velocity, "energy": energy}


def swing_energy(observation):
    """The robot's energy, roughly, as that of one rigid rod."""
    bar_angle, hip_angle, bar_speed, _ = map(float, observation)
    energy = 0.0175 * bar_speed**2 - 1.47 * math.cos(bar_angle)
    return {"bar_angle": bar_angle, "hip_angle": hip_angle, "bar_speed": bar_speed, "energy": energy}


def swing_policy(seed):
    """The same table for every seed. The slower servo breaks this one, though not all."""
    table, bins = get_scenario("giant-swing").old_policy(5), pack_bins()
    return lambda observation: table.predict(
        discretise(*map(float, observation[:3]), bins), deterministic=True
    )[0]


def lake_from_anywhere():
    """The slippery lake with a new hole near the top left, and a start on every frozen cell."""
    rows = [row.replace("F", "S") for row in MAPS["8x8"]]
    rows[1] = "SSHSSSSS"
    return gym.make("FrozenLake8x8-v1", desc=rows)


def likely_failures(lake, actor):
    """Where the exact chance of failing within the time limit is a third or more."""
    moves = [lake.unwrapped.P[cell][actor(cell)] for cell in range(64)]
    success = np.zeros(64)
    for _ in range(lake.spec.max_episode_steps):
        success = [sum(p * (won if done else success[to]) for p, to, won, done in move) for move in moves]
    return [chance <= 2 / 3 for chance in success]


def cases():
    car = get_scenario("mountain-car")
    lake = replace(get_scenario("frozen-lake-slippery"), make_env=lake_from_anywhere)
    slower_servo = partial(
        gym.make,
        "GiantSwing-v0",
        engine="numba",
        observation="continuous",
        random_start=True,
        terminate_on_success=True,
        max_episode_steps=200,
        servo_speed=5.0,
    )
    swing = replace(get_scenario("giant-swing"), make_env=slower_servo, old_policy=swing_policy)
    return {
        "blocks-4": get_scenario("blocks-4"),
        "blocks-6": get_scenario("blocks-6"),
        "point-robot": replace(get_scenario("point-robot"), features=None),
        "mountain-car": replace(car, features=None),
        "mountain-car-features": replace(car, features=car_energy),
        "giant-swing": replace(swing, features=None),
        "giant-swing-features": replace(swing, features=swing_energy),
        "slippery-lake": replace(lake, features=None),
        "slippery-lake-features": lake,
    }


def balanced_accuracy(pairs):
    failed, predicted = np.array(pairs, dtype=bool).reshape(-1, 2).T
    if failed.all() or not failed.any():
        return math.nan
    return (predicted[failed].mean() + 1 - predicted[~failed].mean()) / 2


def measure(scenario, seed, show_rules):
    env, old = scenario.make_env(), scenario.old_policy(seed)
    actor, key, met = Actor(old, env.action_space), key_function(env.observation_space), set()

    class Watched:
        def predict(self, observation, action_masks=None):
            met.add(key(observation))
            return actor(observation, action_masks), None

    failure = gr.learn_failure(
        Watched(), env, success=scenario.success, features=scenario.features, seed=seed
    )
    if show_rules:
        print(failure, end="\n\n")
    runner, succeeded = Runner(env), success_test(env, scenario.success)
    # Where luck decides an episode, the predicate is scored against the chances instead.
    truth = likely_failures(env, actor) if scenario.make_env is lake_from_anywhere else None
    starts, unmet_starts, steps = [], [], []
    while len(starts) < 4000 and runner.steps < 60_000:
        episode = runner.play(actor, seed=1_000_000 + len(starts))
        failed = not succeeded(episode)
        visited = zip(episode.observations, episode.actions, strict=False)
        pairs = [(truth[step[0]] if truth else failed, failure.holds(*step)) for step in visited]
        starts.append(pairs[0])
        steps += pairs
        if key(episode.observations[0]) not in met:
            unmet_starts.append(pairs[0])
    share = np.mean([failed for failed, _ in starts])
    scores = map(balanced_accuracy, (starts, unmet_starts, steps))
    return share, *scores, len(failure.rules), failure.report.env_steps


def summary(values):
    values = values[~np.isnan(values)]
    return f"{np.median(values):.2f} ({min(values):.2f} to {max(values):.2f})" if len(values) else "none"


def main():
    known = cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(known))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--rules", action="store_true", help="print each predicate")
    arguments = parser.parse_args()
    print("| Case | Starts that fail | Fresh starts | Starts never met | All steps | Rules | Env steps |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.cases or known:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        rows = np.array([measure(known[name], seed, arguments.rules) for seed in seeds])
        scores = [f"{np.median(rows[:, 0]):.2f}", *map(summary, rows.T[1:4])]
        costs = [f"{cost:,.0f}" for cost in np.median(rows[:, 4:], axis=0)]
        print("|", " | ".join([name, *scores, *costs]), "|", flush=True)


if __name__ == "__main__":
    main()
