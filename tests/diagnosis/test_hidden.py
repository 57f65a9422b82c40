"""Envs whose steps depend on more than their observations, with seeds that they obey and as hardware."""

import gymnasium as gym
import minigrid.wrappers
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from pytest import approx
from simulators import Sailing, Tampered, Traffic, diagnosed, episodes_of, named

import gym_restructure as gr
from gym_restructure.experiments.benchmark import changes
from gym_restructure.experiments.benchmark.opaque import OpaqueEnv


def seeded(real, simulator, steps=200, **more):
    return gr.diagnose(episodes=episodes_of(OpaqueEnv(real), steps), env_before=simulator, **more)


def positions(**attributes):
    env = changes.set_attributes(gym.make("CartPole-v1"), **attributes)
    return FrameStackObservation(
        TransformObservation(env, lambda obs: obs[::2], gym.spaces.Box(-5, 5, (2,))), 2
    )


def maze(name):
    return minigrid.wrappers.ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0"))


@pytest.mark.parametrize("run", [seeded, diagnosed])
@pytest.mark.parametrize("change", [{"length": 2.0, "polemass_length": 0.2}, {}])
def test_two_frames_of_positions(run, change):
    diagnosis = run(positions(**change), positions(), 120)
    assert named(diagnosis) == approx(change, rel=0.02)
    assert diagnosis.trusted and diagnosis.differs == bool(change)


def test_a_value_that_is_not_round():
    diagnosis = seeded(positions(length=np.pi / 3), positions())
    assert named(diagnosis) == {"length": approx(np.pi / 3, rel=1e-3)} and diagnosis.trusted


def test_the_landers_wind_from_seeds():
    real = gym.make("LunarLander-v3", enable_wind=True, wind_power=6.0)
    diagnosis = seeded(real, gym.make("LunarLander-v3"), 150)
    assert named(diagnosis) == {"enable_wind": True, "wind_power": approx(6)}
    one, other = (episodes_of(env, 50, seed=4)[0].observations for env in (real, diagnosis.twin()))
    assert np.array_equal(one, other)


def test_a_phase_is_fitted_for_each_episode_of_hardware():
    diagnosis = diagnosed(Sailing(True, 2.0), Sailing(), 120, noise=0.001)
    assert named(diagnosis) == {"has_swell": True, "height": approx(2, rel=0.05)} and diagnosis.trusted
    twin = diagnosis.twin()
    pushes = [twin.reset(seed=seed) and twin.step(np.zeros(2))[0][2] for seed in range(50)]
    assert (min(pushes), max(pushes)) == approx((-0.2, 0.2), abs=0.02)


def test_a_phase_does_not_stand_in_for_another_change():
    real = Tampered(Sailing(), act=lambda obs, action: action + np.array([0.6 * np.sin(3 * obs[1]), 0]))
    assert not diagnosed(real, Sailing(), noise=0.001).changes


def test_a_parameter_in_a_dict_that_shows_in_the_starts():
    diagnosis = seeded(Traffic(density=1.7), Traffic())
    assert named(diagnosis) == {"config.density": approx(1.7)} and diagnosis.trusted
    diagnosis = diagnosed(Traffic(density=1.7), Traffic(), noise=0.01)
    (change,) = diagnosis.changes
    assert change.name == "config.density" and 1.5 < change.interval[0] < 1.7 < change.interval[1] < 1.9
    assert not diagnosis.trusted and diagnosis.twin().reset(seed=0)[0][0] < 8


def test_says_how_little_it_can_tell_without_the_state_or_seeds():
    for seed in range(5):
        diagnosis = diagnosed(Traffic(), Traffic(), noise=0.01, seed=seed)
        assert not diagnosis.differs and not diagnosis.trusted and "no telling" in str(diagnosis)


def test_says_where_episodes_part_if_no_knob_mends_them():
    real = Tampered(Traffic(), outcome=lambda obs, reward, *rest: (obs, reward - (obs[0] > 12), *rest))
    diagnosis = seeded(real, Traffic())
    assert diagnosis.differs and not diagnosis.changes and not diagnosis.trusted
    assert "in the reward" in str(diagnosis)


def test_a_time_limit_that_is_logged_as_an_ending_is_no_change():
    episodes = episodes_of(Traffic(), 80)
    for episode in episodes:
        episode.terminated, episode.truncated = True, False
    diagnosis = gr.diagnose(episodes=episodes, env_before=Traffic())
    assert diagnosis.trusted and not diagnosis.differs


def test_a_refit_from_seeds_searches_no_more():
    first = seeded(Traffic(push=0.8), Traffic(), 40)
    again = seeded(Traffic(push=0.8), Traffic(), 80, previous=first)
    assert named(first) == named(again) == {"config.push": approx(0.8)} and again.free_steps < 100


def test_lava_under_a_partial_view():
    diagnosis = seeded(maze("LavaCrossingS9N1"), maze("SimpleCrossingS9N1"), 500)
    assert [(each.name, each.before, each.after) for each in diagnosis.changes] == [
        ("obstacle_type", "Wall", "Lava")
    ]
    assert np.array_equal(*(env.reset(seed=3)[0] for env in (diagnosis.twin(), maze("LavaCrossingS9N1"))))
    diagnosis = seeded(maze("LavaCrossingS9N1"), maze("Empty-8x8"), 500)
    assert diagnosis.differs and not diagnosis.changes and not diagnosis.trusted
    assert "the value 9, which the old env was never seen to give" in str(diagnosis)
