"""Measure `diagnose`: docs/performance.md reports what this prints.

python scripts/benchmark_diagnosis.py causes ZOO [--seeds 0 1 2] [--budget 500] [--held-out]
python scripts/benchmark_diagnosis.py false-alarms ZOO [--seeds 0 1 2]
python scripts/benchmark_diagnosis.py log FOLDER      # DROPO's hopper10000, as read_episodes reads it
python scripts/benchmark_diagnosis.py scaling
python scripts/benchmark_diagnosis.py hidden ZOO                 # needs minigrid and highway-env
python scripts/benchmark_diagnosis.py sysid ZOO [--budget 200]   # needs mujoco[sysid]
"""

import argparse
import itertools
import logging
import time
from contextlib import redirect_stdout
from copy import copy, deepcopy
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import mujoco
import numpy as np

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.diagnosis.mujoco_model import model_knobs
from gym_restructure.experiments.benchmark import CASES, changes
from gym_restructure.experiments.benchmark.case import SENSOR_NOISE
from gym_restructure.experiments.benchmark.opaque import OpaqueEnv

HOPPER_V2_MASSES = (3.534, 3.927, 2.714, 5.089)
SYSID_LENGTHS, SYSID_EVALUATIONS = (2, 5, 20), 25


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


def hidden(options):
    """Changes to envs that hide much of their state: with seeds that are obeyed, and ignored."""
    from minigrid.wrappers import ImgObsWrapper

    def positions(length):
        env = changes.set_attributes(gym.make("CartPole-v1"), length=length)
        seen = gym.wrappers.TransformObservation(env, lambda obs: obs[::2], gym.spaces.Box(-5, 5, (2,)))
        return gym.wrappers.FrameStackObservation(seen, 2)

    def highway(density):
        return gym.make("highway_env:highway-fast-v0", config={"vehicles_density": density})

    def crossing(kind):
        return ImgObsWrapper(gym.make(f"MiniGrid-{kind}CrossingS9N1-v0"))

    def lander(is_windy):
        return wind.change(wind.make_old_env()) if is_windy else wind.make_old_env()

    wind = CASES["lander-wind"]
    print("| Env | Seeds | Real steps | Named | Trusted | CPU s |\n" + "|---" * 6 + "|")
    for make, old, new, steps in (
        (positions, 0.5, 1.0, 200),
        (highway, 1, 1.7, 100),
        (crossing, "Simple", "Lava", 1000),
        (lander, False, True, 500),
    ):
        for seed, is_hardware in itertools.product(options.seeds, (False, True)):
            env = OpaqueEnv(make(new), own_seed=seed if is_hardware else None)
            policy = gr.load_policy(options.path / wind.agent) if make is lander else at_random(env)
            episodes = play(policy, env, steps)
            diagnosis, seconds = timed(gr.diagnose, episodes=episodes, env_before=make(old), seed=seed)
            found = ", ".join(f"{change.name} {change.after}" for change in diagnosis.changes)
            seeds = "ignored" if is_hardware else "obeyed"
            print(
                f"| {make.__name__} | {seeds} | {steps} | {found} | {diagnosis.trusted} | {seconds:.1f} |",
                flush=True,
            )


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
    """Time `mujoco.sysid` on the same steps, until the torso's mass is within 1% and stays so."""
    case = CASES["hopper-heavy-torso"]
    policy, (cause,) = gr.load_policy(options.path / case.agent), case.causes
    logging.disable(logging.WARNING)
    # A knob for a whole array would duplicate those of its elements, and a push is no part of a model.
    knobs = model_knobs(case.make_old_env().unwrapped.model, actions_are_controls=True)
    knobs = [knob for knob in knobs if "[" in knob.name and not knob.setter.is_cleared_by_reset]
    print("| Seed | Method | Knobs | Last error | CPU s to 1% | Over diagnose's |\n" + "|---" * 6 + "|")
    for seed in options.seeds:
        episodes = play(policy, case.make_env(seed), options.budget)
        diagnosis, own = timed(gr.diagnose, episodes=episodes, env_before=case.make_old_env())
        mass = diagnosis.twin().simulator.unwrapped.model.body_mass[1]
        print(f"| {seed} | diagnose | all | {mass / cause.after - 1:+.2%} | {own:.2f} | 1 |", flush=True)
        true_knob = [knob for knob in knobs if knob.name == cause.name]
        for chosen, length in itertools.product((knobs, true_knob), SYSID_LENGTHS):
            seconds, masses = identified_masses(case, episodes, chosen, length)
            errors = masses / cause.after - 1
            stays = [at for at in range(len(errors)) if np.abs(errors[at:]).max() <= 0.01]
            cost = (
                f"{seconds[stays[0]]:.2f} | {seconds[stays[0]] / own:.2f}"
                if stays
                else f"not in {seconds[-1]:.1f} |"
            )
            print(
                f"| {seed} | sysid, {length} steps | {len(chosen)} | {errors[-1]:+.2%} | {cost} |", flush=True
            )


def identified_masses(case, episodes, knobs, length):
    """Fit `knobs` to sequences of `length` steps. Return each iteration's CPU time and torso mass."""
    from mujoco import sysid as peer

    env = case.make_old_env().unwrapped
    spec, model, skip = mujoco.MjSpec.from_file(env.fullpath), env.model, env.frame_skip
    parameters, start = peer.ParameterDict(), time.process_time()
    for knob in knobs:
        # Each is fitted as its position, plus 3, so that all have one scale and none is zero.
        lowest = -0.01 if knob.low == knob.before else -2
        parameters.add(peer.Parameter(knob.name, 3.0, 3 + lowest, 5.0))

    @lru_cache(maxsize=2 * len(knobs))  # The peer asks for each model once for every sequence.
    def model_at(positions):
        holder = SimpleNamespace(model=copy(model), data=env.data)
        for knob, position in zip(knobs, positions, strict=True):
            knob.setter(SimpleNamespace(unwrapped=holder), knob.value_at(position - 3))
        return holder.model

    def build_model(parameters, _):
        return model_at(tuple(parameters.as_vector().tolist()))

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

    def compare(_parameters, _predicted, measured, *_, state):
        """The state at each logged time, less the reading."""
        return (state[skip - 1 :: skip, 2:] - measured.data).ravel(), measured, measured

    residuals = peer.build_residual_fn(
        models_sequences=[sequences], build_model=build_model, n_threads=1, modify_residual=compare
    )
    history = []

    def note(positions):
        history.append((time.process_time() - start, model_at(tuple(positions.tolist())).body_mass[1]))

    settings = {"loss": "soft_l1", "f_scale": 0.01, "max_iters": SYSID_EVALUATIONS, "callback": note}
    with redirect_stdout(None):
        peer.optimize(parameters, residuals, "scipy_parallel_fd", verbose=False, **settings)
    return np.array(history).T


def main():
    jobs = {
        job.__name__.replace("_", "-"): job for job in (causes, false_alarms, hidden, log, scaling, sysid)
    }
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
