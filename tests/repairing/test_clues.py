"""With no simulator: what real steps tell of the motors and the sensors, and the gradient on them."""

import gymnasium as gym
import numpy as np
import pytest
from repair_worlds import Cart, Unseeded, centring, mean_return, repair_with

from gym_restructure.core.critics import Critic
from gym_restructure.experiments.benchmark.changes import DelayActions, bias_sensor, dead_band
from gym_restructure.experiments.scenarios import get_scenario
from gym_restructure.fixes import NO_FIX, ActionCorrection, Adjustment, Predictor
from gym_restructure.repairing.proposers import PROPOSERS
from gym_restructure.repairing.protocol import Proposal


@pytest.mark.parametrize("width", [0.0, 1.2])
def test_a_dead_band_is_read_from_the_steps(width):
    env = Unseeded(dead_band(Cart(), width))
    result = repair_with(["a fitted dead band", "corrections"], centring, env, 1200, target=-1)
    assert ("a fitted dead band" in result.tried) == bool(width)
    assert mean_return(result.policy, env) > mean_return(centring, Cart()) - 0.3


def test_the_critic_points_to_the_sensor_that_is_off():
    old, env = get_scenario("pendulum").old_policy(0), bias_sensor(gym.make("Pendulum-v1"), 0, 0.5)
    result = repair_with(["offsets from the critic"], old, Unseeded(env), 3000, target=-200)
    (words,) = result.explanations
    assert words.startswith("Subtract 0.5") and "from obs_0" in words
    assert (
        mean_return(result.policy, env)
        > mean_return(old, gym.make("Pendulum-v1")) - 60
        > mean_return(old, env)
    )


def test_the_gradient_on_real_steps_makes_up_for_a_slope():
    result = repair_with(["a linear residual"], centring, Unseeded(Cart(slope=2)), 12_000, target=-3)
    assert mean_return(result.policy, Cart(slope=2)) > mean_return(centring, Cart(slope=2)) / 2


class Beam(gym.Env):
    """Pays 1 a step until the walker is off the beam. `sag` pushes it to one side."""

    observation_space = gym.spaces.Box(-2, 2, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, sag):
        self.sag = sag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.1, 0.1, 1)
        return self.place, {}

    def step(self, action):
        self.place = self.place + 0.3 * (action + self.sag)
        return self.place, 1.0, bool(abs(self.place[0]) > 1), False, {}


class BeamCritic:
    discount = 0.95

    def __call__(self, rows):
        return 20 - 10 * rows[:, 0] ** 2


def steadied(monkeypatch, env):
    monkeypatch.setattr(Critic, "of", lambda policy: BeamCritic())
    env = gym.wrappers.TimeLimit(env, 200)
    result = repair_with(["a step by the critic"], lambda obs: -0.1 * obs, env, 1500, target=190)
    return result, mean_return(result.policy, env, 5)


@pytest.mark.parametrize("sag", [-0.13, 0.13])
def test_one_step_by_the_critic_keeps_a_walker_on_its_beam(monkeypatch, sag):
    result, earned = steadied(monkeypatch, Beam(sag))
    assert earned == 200 and result.return_before.mean < 60
    assert 600 <= result.tried["a step by the critic"] < 700


def test_the_critic_is_not_asked_about_actions_that_come_late(monkeypatch):
    result, _ = steadied(monkeypatch, DelayActions(Beam(0.13), 2))
    assert not result.explanations and result.tried["a step by the critic"] < 250


def test_a_step_by_the_critic_is_taken_on_top_of_a_correction_of_actions(monkeypatch):
    reversal = ActionCorrection().adjusted(Adjustment("gain", 0, -1.0))

    def reverse(log):
        for _ in range(8):
            yield Proposal(reversal)
            yield Proposal(NO_FIX)

    monkeypatch.setattr(Critic, "of", lambda policy: BeamCritic())
    monkeypatch.setitem(PROPOSERS, "reversing", reverse)
    env = gym.wrappers.TimeLimit(gym.wrappers.TransformAction(Beam(0.13), np.negative, None), 200)
    result = repair_with(["reversing", "a step by the critic"], lambda obs: -0.1 * obs, env, 4000, target=190)
    assert result.found_by == "a step by the critic" and result.policy.fix.parts[0] == reversal
    assert mean_return(result.policy, env, 5) == 200


class JostledCart(Cart):
    """It is pushed at random, for as long as a time limit allows."""

    def step(self, action):
        self.state[1] += self.np_random.normal(0, 0.05)
        return *super().step(action)[:3], False, {}


def test_early_predictors_are_trained_on_parts_of_long_episodes():
    env = Unseeded(gym.wrappers.TimeLimit(DelayActions(JostledCart(), 3), 800))
    result = repair_with(["a predictor", "corrections"], centring, env, 8000, target=-100)
    policy = next(policy for _, policy in result.history if isinstance(policy.fix, Predictor))
    assert mean_return(policy, env, 3) > -100 > mean_return(centring, env, 3)
    assert result.tried["a predictor"] % 800, "It played only whole episodes."
