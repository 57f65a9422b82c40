import copy

import numpy as np
import pytest

from gym_restructure.experiments.benchmark import CASES
from gym_restructure.experiments.benchmark.changes import DelayActions, LagActions, dead_band
from gym_restructure.experiments.benchmark.held_out import HELD_OUT_CASES

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def observations(env, seed=0, steps=150):
    env.action_space.seed(0)
    seen = [env.reset(seed=seed)[0]]
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(observation)
        if terminated or truncated:
            seen.append(env.reset()[0])
    return np.array(seen[:steps])


@pytest.mark.parametrize("case", (CASES | HELD_OUT_CASES).values(), ids=lambda case: case.name)
def test_each_change_shows_in_the_observations_by_more_than_the_noise(case):
    old, changed = observations(case.make_old_env()), observations(case.make_scoring_env())
    assert np.abs(old - changed).max() > 0.01


def test_the_held_out_cases_use_other_agents():
    assert not {case.agent for case in CASES.values()} & {case.agent for case in HELD_OUT_CASES.values()}


@pytest.mark.parametrize("name", ["hopper-heavy-torso", "cheetah-heavy-torso", "walker-heavy-torso"])
def test_the_listed_masses_are_the_models(name):
    case = CASES[name]
    envs = case.make_old_env(), case.change(case.make_old_env())
    masses = [env.unwrapped.model.body("torso").mass[0] for env in envs]
    assert masses == pytest.approx(case.causes[0][1:], rel=1e-4)


def test_the_changed_env_shows_nothing_but_its_spaces_and_steps():
    env = CASES["pendulum-heavy"].make_env()
    assert env.unwrapped is env and env.spec is None and not env.has_wrapper_attr("m")
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(env)


def test_hardware_ignores_seeds_and_has_noisy_sensors():
    case = CASES["hopper-weak-foot"]
    env = case.make_env(seed=1)
    first = env.reset(seed=0)[0]
    assert np.abs(first - env.reset(seed=0)[0]).max() > 0.004
    assert np.array_equal(first, case.make_env(seed=1).reset(seed=5)[0])
    assert env.step(np.zeros(3))[4] == {}
    scoring, old = case.make_scoring_env(), case.make_old_env()
    errors = [scoring.reset(seed=seed)[0] - old.reset(seed=seed)[0] for seed in range(100)]
    assert np.std(errors) == pytest.approx(0.001, rel=0.1)


@pytest.mark.parametrize(
    ("change", "torques"),
    [
        (lambda env: DelayActions(env, 2), [0, 0, 1]),
        (lambda env: LagActions(env, 0.6), [0.4, 0.32, -0.208]),
        (lambda env: dead_band(env, 0.3), [0.7, 0, -0.7]),
    ],
)
def test_what_the_motor_gets_in_each_episode(change, torques):
    env = change(CASES["pendulum-heavy"].make_old_env())
    for _ in range(2):
        env.reset(seed=0)
        for action, torque in zip([1, 0.2, -1], torques, strict=True):
            env.step(np.array([action]))
            assert env.unwrapped.last_u == pytest.approx(torque)
