"""Measure `diagnose`: docs/diagnose.md reports what this prints.

python scripts/benchmark_diagnosis.py causes ZOO [--seeds 0 1 2] [--budget 500] [--held-out]
python scripts/benchmark_diagnosis.py false-alarms ZOO [--seeds 0 1 2]
python scripts/benchmark_diagnosis.py log FOLDER      # DROPO's hopper10000, as read_episodes reads it
python scripts/benchmark_diagnosis.py scaling
python scripts/benchmark_diagnosis.py sysid ZOO       # needs mujoco[sysid]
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


def sysid(options):
    """`mujoco.sysid` on the same steps, with the true knob alone, and with ten that `diagnose` tries."""
    case = CASES["hopper-heavy-torso"]
    policy, truth = gr.load_policy(options.path / case.agent), case.causes[0].after
    print("| Method | Knobs | Torso, kg | Error | CPU s |\n|---|---|---|---|---|")
    for seed in options.seeds:
        episodes = play(policy, case.make_env(seed), options.budget)
        diagnosis, seconds = timed(gr.diagnose, episodes=episodes, env_before=case.make_old_env())
        rows = [("diagnose", "all", diagnosis.twin().simulator.unwrapped.model.body_mass[1], seconds)]
        for count in (1, 10):
            for length in (2, 10):
                rows.append(
                    (f"sysid, {length} steps", count, *timed(identified_mass, case, episodes, count, length))
                )
        for method, count, mass, seconds in rows:
            print(
                f"| {method} | {count} | {mass:.3f} | {mass / truth - 1:+.1%} | {seconds:.1f} |", flush=True
            )


def identified_mass(case, episodes, count, length):
    """Fit the first `count` of the masses, gears and dampings to sequences of `length` steps."""
    from mujoco import sysid as peer

    env = case.make_old_env().unwrapped
    spec, model, skip = mujoco.MjSpec.from_file(env.fullpath), env.model, env.frame_skip

    def mass(body, spec, parameter):
        spec.geom(f"{body}_geom").density = 1000 * parameter.value[0]

    def gear(motor, spec, parameter):
        spec.actuators[motor].gear[0] = model.actuator_gear[motor, 0] * parameter.value[0]

    def damping(joint, spec, parameter):
        spec.joint(f"{joint}_joint").damping[0] = parameter.value[0]

    links = ("torso", "thigh", "leg", "foot")
    modifiers = [partial(mass, link) for link in links] + [partial(gear, motor) for motor in range(3)]
    modifiers += [partial(damping, link) for link in links[1:]]
    parameters = peer.ParameterDict()
    for index, modifier in enumerate(modifiers[:count]):
        parameters.add(peer.Parameter(str(index), 1.0, 0.1, 10.0, modifier=modifier))
    joints = [model.joint(joint).name for joint in range(model.njnt)]
    names = [(f"{joint}_qpos", peer.SignalType.MjStateQPos) for joint in joints[1:]]
    names += [(f"{joint}_qvel", peer.SignalType.MjStateQVel) for joint in joints]
    starts, controls, readings = [], [], []
    for episode in episodes:
        for first in range(0, len(episode) - length + 1, length):
            seen = np.array(episode.observations[first : first + length + 1])
            if np.abs(seen).max() < 9.9:  # Hopper's sensors clip speeds at 10.
                actions = np.repeat(episode.actions[first : first + length], skip, axis=0)
                actions = np.vstack([actions, actions[-1]]).astype(float)
                times = np.arange(len(actions)) * model.opt.timestep
                starts.append(peer.create_initial_state(model, np.append(0, seen[0, :5]), seen[0, 5:]))
                controls.append(peer.TimeSeries(times, actions))
                readings.append(peer.TimeSeries.from_names(times[skip::skip], seen[1:], model, names))
    labels = [str(index) for index in range(len(starts))]
    sequences = peer.ModelSequences(
        "hopper", spec, labels, starts, controls, readings, allow_missing_sensors=True
    )
    residuals = peer.build_residual_fn(models_sequences=[sequences])
    fitted, _ = peer.optimize(parameters, residuals, optimizer="mujoco", verbose=False)
    return model.body_mass[1] * fitted["0"].value[0]


def main():
    jobs = {"causes": causes, "false-alarms": false_alarms, "log": log, "scaling": scaling, "sysid": sysid}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--budget", type=int, default=500)
    parser.add_argument("--held-out", action="store_true", help="Run the held-out changes instead.")
    parser.add_argument("--verbose", action="store_true", help="Print each diagnosis.")
    options = parser.parse_args()
    mujoco.set_mju_user_warning(lambda _: None)
    jobs[options.job](options)


if __name__ == "__main__":
    main()
