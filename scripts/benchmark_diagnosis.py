"""Measure `diagnose`: docs/diagnose.md reports what this prints.

python scripts/benchmark_diagnosis.py causes ZOO [--seeds 0 1 2] [--budget 500] [--held-out]
python scripts/benchmark_diagnosis.py false-alarms ZOO [--seeds 0 1 2]
python scripts/benchmark_diagnosis.py log FOLDER      # DROPO's hopper10000, as read_episodes reads it
python scripts/benchmark_diagnosis.py scaling
"""

import argparse
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.experiments.benchmark import CASES, changes
from gym_restructure.experiments.benchmark.case import SENSOR_NOISE
from gym_restructure.experiments.benchmark.opaque import OpaqueEnv

HOPPER_V2_MASSES = (3.534, 3.927, 2.714, 5.089)


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def play(policy, env, steps):
    runner, episodes = Runner(env, steps), []
    while not runner.exhausted:
        episodes.append(runner.play(Actor(policy, env.action_space), runner.resets))
    return episodes


def at_random(env):
    space = deepcopy(env.action_space)
    space.seed(0)
    return lambda _: space.sample()


def verdict(diagnosis, causes):
    """Whether just the causes are named, each itself or as a rival, and the worst error in their values."""
    errors = []
    for cause in causes:
        found = [
            each.after
            for change in diagnosis.changes
            for each in (change, *change.rivals)
            if each.name == cause.name
        ]
        size = abs(cause.after) or abs(cause.before)
        errors.append(abs(found[0] - cause.after) / size if found else np.inf)
    is_named = len(diagnosis.changes) == len(causes) and np.isfinite(errors).all()
    return is_named, max(errors, default=0.0)


def causes(options):
    cases = CASES
    if options.held_out:
        from gym_restructure.experiments.benchmark.held_out import HELD_OUT_CASES as cases
    print("| Case | Named | Within 10% | Worst error | CPU s, most |\n|---|---|---|---|---|")
    for name, case in cases.items():
        policy, rows = gr.load_policy(options.path / case.agent), []
        for seed in options.seeds:
            env, simulator = case.make_env(seed), case.make_old_env()
            diagnosis, seconds = timed(
                gr.diagnose, policy, env, env_before=simulator, budget=options.budget, seed=seed
            )
            rows.append((*verdict(diagnosis, case.causes), seconds))
            if options.verbose:
                print(diagnosis)
        named, errors, seconds = np.array(rows).T
        close = (named * (errors <= 0.1)).sum()
        print(
            f"| {name} | {named.sum():.0f} | {close:.0f} | {errors.max():.1%} | {seconds.max():.1f} |",
            flush=True,
        )


def false_alarms(options):
    print("| Agent | Noise | Runs | A change named | Said to differ |\n|---|---|---|---|---|")
    for case in {case.agent: case for case in CASES.values()}.values():
        policy = gr.load_policy(options.path / case.agent)
        for noise in (SENSOR_NOISE, 5 * SENSOR_NOISE):
            runs = [
                gr.diagnose(
                    episodes=play(policy, OpaqueEnv(case.make_old_env(), noise, seed), options.budget),
                    env_before=case.make_old_env(),
                    seed=seed,
                )
                for seed in options.seeds
            ]
            named, differ = sum(bool(run.changes) for run in runs), sum(run.differs for run in runs)
            print(f"| {case.agent} | {noise} | {len(runs)} | {named} | {differ} |", flush=True)


def log(options):
    episodes = gr.read_episodes(options.path)
    diagnosis, seconds = timed(gr.diagnose, episodes=episodes, env_before=gym.make("Hopper-v5"))
    masses = diagnosis.twin().simulator.unwrapped.model.body_mass[1:]
    errors = ", ".join(f"{error:+.1%}" for error in masses / HOPPER_V2_MASSES - 1)
    print(f"{diagnosis}\nErrors in the twin's masses: {errors}. {seconds:.1f} CPU s.")


def scaling(_):
    print("| Env | Logged steps | Named | CPU s | Warm refit | Twin's step time |\n" + "|---" * 6 + "|")
    for name, repeats in (("Hopper-v5", 1), ("Hopper-v5", 1000), ("Ant-v5", 1), ("Humanoid-v5", 1)):
        env = OpaqueEnv(changes.scale_gear(gym.make(name), 1, 0.5), SENSOR_NOISE, 0)
        episodes = play(at_random(env), env, 1000) * repeats
        fit = partial(gr.diagnose, episodes=episodes, env_before=gym.make(name))
        diagnosis, seconds = timed(fit)
        warm = timed(fit, previous=diagnosis)[1]
        twin, plain = (
            timed(play, at_random(env), each, 2000)[1] for each in (diagnosis.twin(), gym.make(name))
        )
        found = ", ".join(f"{change.name} {change.after:.3g}" for change in diagnosis.changes)
        print(
            f"| {name} | {diagnosis.steps:,} | {found} | {seconds:.1f} | {warm:.1f} | {twin / plain:.2f} |",
            flush=True,
        )


def main():
    jobs = {"causes": causes, "false-alarms": false_alarms, "log": log, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 21])
    parser.add_argument("--budget", type=int, default=500)
    parser.add_argument("--held-out", action="store_true", help="Run the held-out changes instead.")
    parser.add_argument("--verbose", action="store_true", help="Print each diagnosis.")
    options = parser.parse_args()
    mujoco.set_mju_user_warning(lambda _: None)
    jobs[options.job](options)


if __name__ == "__main__":
    main()
