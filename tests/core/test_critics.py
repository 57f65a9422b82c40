"""An agent's critic, read without torch, against SB3's own values."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_restructure.core.critics import Critic
from gym_restructure.core.policies import on_raw_observations


def state_values(model, observations):
    return model.policy.predict_values(observations)[:, 0]


def action_values(model, observations):
    return torch.cat(model.critic(observations, model.actor(observations, deterministic=True)), 1).mean(1)


def best_values(model, observations):
    return model.q_net(observations).max(1).values


def observations_of(model):
    return np.random.default_rng(0).uniform(-1, 1, (20, *model.observation_space.shape)).astype(np.float32)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "values"),
    [
        (PPO, "CartPole-v1", state_values),
        (PPO, "Pendulum-v1", state_values),
        (SAC, "Pendulum-v1", action_values),
        (DQN, "CartPole-v1", best_values),
    ],
)
def test_it_gives_the_values_that_sb3_does(algorithm, env_id, values):
    model = algorithm("MlpPolicy", gym.make(env_id), gamma=0.9, seed=0)
    critic, observations = Critic.of(on_raw_observations(model)), observations_of(model)
    assert critic.discount == 0.9
    expected = values(model, torch.as_tensor(observations)).detach().numpy()
    np.testing.assert_allclose(critic(observations), expected, atol=1e-5)


def test_values_are_in_the_envs_own_units_under_vecnormalize():
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    env.obs_rms.mean[:], env.obs_rms.var[:], env.ret_rms.var = 0.5, 4.0, 9.0
    observations = observations_of(model := PPO("MlpPolicy", env, seed=0))
    expected = 3 * state_values(model, torch.as_tensor((observations - 0.5) / 2)).detach().numpy()
    np.testing.assert_allclose(Critic.of(on_raw_observations(model))(observations), expected, atol=1e-4)


def test_a_function_and_a_model_on_stacked_frames_have_none():
    assert Critic.of(lambda observation: 0) is None
    assert (
        Critic.of(on_raw_observations(PPO("MlpPolicy", VecFrameStack(make_vec_env("CartPole-v1"), 2))))
        is None
    )
