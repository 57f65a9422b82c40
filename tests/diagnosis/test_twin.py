import pickle
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from simulators import Puck, Remembering, Smoothed, Tampered, diagnosed, episodes_of

from gym_restructure.diagnosis import Actuators
from gym_restructure.diagnosis.interface import ActuatorState
from gym_restructure.experiments.benchmark import changes

REAL = {
    "knob": lambda: Puck(wind=(0, 0.5)),
    "lag and bias": lambda: changes.bias_sensor(changes.LagActions(Puck(), 0.5), 2, 0.3),
    "smoothed": lambda: Smoothed([0, 0, 0.7, 0]),
    "held": lambda: Remembering(lambda last, action, time: last if time % 4 else action),
    "condition": lambda: Tampered(Puck(), act=lambda obs, action: action * (0.2 if action[0] > 0 else 1)),
}


@pytest.mark.filterwarnings("ignore:.*(symmetric|render)")
@pytest.mark.parametrize("name", REAL)
def test_a_twin_is_an_env_that_plays_as_the_real_one(name):
    diagnosis = pickle.loads(pickle.dumps(diagnosed(REAL[name](), Puck(), steps=400)))
    check_env(diagnosis.twin(randomize=True, noise=True))
    (real,) = episodes_of(REAL[name](), 40, seed=9)
    for twin in (diagnosis.twin(), deepcopy(diagnosis.twin()), pickle.loads(pickle.dumps(diagnosis.twin()))):
        (played,) = episodes_of(twin, 40, seed=9)
        assert np.array(played.observations) == approx(np.array(real.observations), abs=0.01)
        assert played.total_reward == approx(real.total_reward, rel=0.01) and played.truncated


def test_a_condition_switches_a_parameter_that_box2d_reads_at_a_reset():
    def make():
        env = gym.make("LunarLander-v3")

        def act(obs, action):
            env.unwrapped.world.gravity = 0, -10 if obs[1] > 1.2 else -4
            return action

        return Tampered(env, act)

    diagnosis = diagnosed(make(), gym.make("LunarLander-v3"), steps=160, policy=lambda _: 0)
    (change,) = diagnosis.changes
    assert (change.name, change.after) == ("gravity", approx(-4, rel=0.02)) and change.condition
    real, twin = (episodes_of(env, 50, lambda _: 0, seed=2)[0] for env in (make(), diagnosis.twin()))
    assert real.observations[-1][1] < 1.1 and twin.observations[-1] == approx(real.observations[-1], abs=0.03)


def test_a_twin_keeps_the_time_limit_and_the_threshold():
    twin = diagnosed(gym.make("MountainCar-v0"), gym.make("MountainCar-v0"), steps=30).twin()
    assert (twin.spec.max_episode_steps, twin.spec.reward_threshold) == (200, -110)
    assert [len(episode) for episode in episodes_of(twin, 400)] == [200, 200]
    with pytest.raises(gym.error.ResetNeeded):
        deepcopy(twin).step(0)


def test_parameters_are_drawn_from_the_interval_by_the_seed():
    diagnosis = diagnosed(Puck(wind=(0.5, 0)), Puck(), noise=0.01)
    twin = diagnosis.twin(randomize=True)
    draws = [twin.reset(seed=seed) and twin.parameters.get("wind[0]") for seed in [*range(200), 0]]
    winds = [draw for draw in draws if draw is not None]
    assert draws[0] == draws[-1]
    assert np.quantile(winds, [0.025, 0.975]) == approx(diagnosis.changes[0].interval, abs=np.std(winds))


def test_traces_show_the_twin_closer_than_the_old_env():
    traces = diagnosed(Puck(wind=(0.5, 0)), Puck(), steps=80).traces
    assert traces.names == ["obs_0", "obs_1", "obs_2", "obs_3", "reward"]
    assert (traces.real - traces.old)[:, 2] == approx(np.full(80, 0.05))
    assert traces.twin == approx(traces.real, abs=1e-3)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_actuators_give_the_same_step_by_step_as_all_at_once(seed):
    rng, space = np.random.default_rng(seed), gym.spaces.Box(-1, 1, (3,), np.float64)
    actuators = Actuators(rng.permutation(3), rng.integers(0, 5, 3), *rng.uniform(0, 0.6, (7, 3)))
    actuators.backlash, actuators.crosstalk = rng.uniform(0, 0.3, 3), rng.uniform(-1, 1, (3, 3))
    actuators.hold = rng.integers(1, 7, 3)
    lengths = rng.integers(1, 12, 3)
    actions, stepped = rng.uniform(-1, 1, (lengths.sum(), 3)), []
    for run in np.split(actions, np.cumsum(lengths)[:-1]):
        state = ActuatorState(space)
        stepped += [state.step(actuators, action) for action in run]
    ages = np.concatenate([np.arange(length) for length in lengths])
    assert actuators.executed(space, actions, ages) == approx(np.array(stepped))
