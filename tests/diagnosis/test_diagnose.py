import gymnasium as gym
import pytest

import gym_restructure as gr


def test_names_a_changed_argument():
    real, simulator = gym.make("Pendulum-v1", g=14.0), gym.make("Pendulum-v1")
    (change,) = gr.diagnose(lambda obs: [-obs[2] / 4], real, env_before=simulator, budget=100).changes
    assert (change.name, change.before, change.after) == ("g", 10, pytest.approx(14, rel=1e-3))
