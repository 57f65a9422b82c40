"""With no simulator: what real steps tell of the motors and the sensors, and the gradient on them."""

import gymnasium as gym
import pytest
from repair_worlds import Cart, Unseeded, centring, mean_return, repair_with

from gym_restructure.experiments.benchmark.changes import bias_sensor, dead_band
from gym_restructure.experiments.scenarios import get_scenario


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
