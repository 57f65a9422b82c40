"""The gate with stock agents. Training is tiny: these test the wiring."""

import copy
import random
import sys
import warnings

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from hazards import ON_TO_ON, builder, changed_blocks, never, rollout, zero
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

import gym_restructure as gr
from gym_restructure.agents import QLearning
from gym_restructure.loading import load_policy
from gym_restructure.wrappers import PreconditionGateWrapper as Gate

SHORT = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
LEANS_RIGHT = "fail(S) :- obs_2(S,V), V > 0."


def tiny(algorithm, env, **settings):
    recurrent = algorithm is RecurrentPPO
    shape = {"net_arch": [8], "activation_fn": torch.nn.ELU} | ({"lstm_hidden_size": 8} if recurrent else {})
    return algorithm(
        "MlpLstmPolicy" if recurrent else "MlpPolicy", env, policy_kwargs=shape, seed=0, **settings
    )


def greedy(model):
    """Return a callable that plays one episode of a model, keeping its state."""
    state = None

    def act(observation):
        nonlocal state
        action, state = model.predict(observation, state, np.array([state is None]), deterministic=True)
        return action

    return act


def idle(observation):
    return np.zeros(1)


@pytest.mark.parametrize(
    ("algorithm", "settings", "name", "old"),
    [
        (PPO, SHORT, "CartPole-v1", zero),
        (A2C, {}, "CartPole-v1", zero),
        (DQN, {"learning_starts": 16, "buffer_size": 100}, "CartPole-v1", zero),
        (SAC, {"learning_starts": 28, "buffer_size": 100, "batch_size": 8}, "Pendulum-v1", idle),
        (MaskablePPO, SHORT, "CartPole-v1", zero),
        (RecurrentPPO, SHORT, "CartPole-v1", zero),
    ],
)
def test_stock_agents_train_behind_the_gate_and_save_without_pickle(algorithm, settings, name, old, tmp_path):
    env = gym.make(name, max_episode_steps=25)
    gated = Gate(env, old, LEANS_RIGHT)
    new = tiny(algorithm, gated, **settings).learn(32)
    assert gated.real_steps == new.num_timesteps
    gr.GatedPolicy(old, new, gated.failure).save(tmp_path / "policy")
    state = torch.random.get_rng_state()
    loaded = gr.load(tmp_path / "policy", old)
    assert torch.equal(torch.random.get_rng_state(), state)
    controllers = set()
    for seed in range(4):
        observations, _, infos = rollout(gated, greedy(new), seed)
        controllers |= {info["controller"] for info in infos}
        np.testing.assert_allclose(rollout(env, greedy(loaded), seed)[0], observations, atol=1e-4)
    assert controllers == {"old", "new"}
    assert len(evaluate_policy(loaded, make_vec_env(name, 2), 2, return_episode_rewards=True)[0]) == 2


def test_an_sb3_tabular_agent_is_saved_as_its_table(tmp_path):
    gated = Gate(gym.make("Taxi-v4"), zero, "fail(S) :- obs(S,V), V > 250.")
    new = QLearning("TabularPolicy", gated, seed=0).learn(300, callback=lambda *_: True)
    gr.GatedPolicy(zero, new, gated.failure).save(tmp_path / "policy")
    states = np.arange(500)
    expected = np.where(states > 250, new.predict(states, deterministic=True)[0], 0)
    assert expected.any()
    assert (gr.load(tmp_path / "policy", zero).predict(states, deterministic=True)[0] == expected).all()


def test_maskable_ppo_in_subprocesses_stores_what_was_executed(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    envs = make_vec_env(
        "gym_restructure:BlocksWorld-v0",
        2,
        seed=0,
        vec_env_cls=SubprocVecEnv,
        wrapper_class=Gate,
        wrapper_kwargs={"old_policy": builder, "failure": never},
    )
    envs.env_method("set_failure", ON_TO_ON)
    steps = []

    def record(names, _):
        steps.extend(zip(names["actions"], names["infos"], strict=True))
        return True

    tiny(MaskablePPO, envs, **SHORT).learn(64, callback=record)
    envs.close()
    assert all(action == info["executed_action"] for action, info in steps)
    assert {info["controller"] for _, info in steps} == {"old", "new"}


def test_ppo_straight_from_learn_can_be_the_old_policy():
    old = tiny(PPO, gym.make("FrozenLake-v1"), **SHORT).learn(32)
    env = gym.wrappers.RecordEpisodeStatistics(Gate(gym.make("FrozenLake-v1"), old, never))
    for other in (copy.deepcopy(env), gym.make(env.spec)):
        assert other.get_wrapper_attr("old_policy") is old
        assert (
            rollout(other, zero, 0)[0]
            == rollout(gym.make("FrozenLake-v1"), lambda o: int(greedy(old)(o)), 0)[0]
        )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)


def test_recurrent_ppo_as_the_old_policy_plays_as_it_does_alone():
    env = gym.make("Pendulum-v1", max_episode_steps=15)
    old = tiny(RecurrentPPO, env, **SHORT)
    gated = Gate(gym.make(env.spec), old, never)
    for seed in (0, 1):
        assert rollout(gated, idle, seed)[0] == rollout(env, greedy(old), seed)[0]
    assert rollout(gated, idle, 0)[0] != rollout(env, lambda observation: greedy(old)(observation), 0)[0]


def test_an_old_policy_trained_under_vec_normalize_keeps_its_frozen_statistics(tmp_path):
    stack = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    old = tiny(PPO, stack, **SHORT).learn(64)
    env, count = gym.make("Pendulum-v1", max_episode_steps=15), stack.obs_rms.count
    expected = rollout(env, lambda observation: greedy(old)(stack.normalize_obs(observation)), 0)[0]
    assert rollout(Gate(env, old, never), idle, 0)[0] == expected != rollout(env, greedy(old), 0)[0]
    assert stack.obs_rms.count == count
    old.save(tmp_path / "old")
    stack.save(tmp_path / "statistics")
    loaded = PPO.load(
        tmp_path / "old", VecNormalize.load(tmp_path / "statistics", make_vec_env("Pendulum-v1"))
    )
    assert rollout(Gate(env, loaded, never), idle, 0)[0] == expected


def test_monitors_inside_and_outside_agree():
    inside = Monitor(changed_blocks())
    outside = Monitor(Gate(inside, builder, ON_TO_ON))
    tiny(A2C, outside).learn(60)
    assert inside.get_episode_rewards() == outside.get_episode_rewards() != []
    assert inside.total_steps == outside.total_steps == outside.env.real_steps


def test_skipping_counts_episodes_that_the_old_policy_solves_alone():
    arguments = {"old_policy": builder, "failure": never, "skip_trusted": True}
    envs = make_vec_env("BlocksWorld-v0", wrapper_class=Gate, wrapper_kwargs=arguments, seed=0)
    model = tiny(A2C, envs).learn(20)
    assert list(model.ep_success_buffer) == [True] * 20
    assert sum(episode["l"] for episode in model.ep_info_buffer) == envs.get_attr("real_steps")[0] > 20


def test_an_sb3_file_opens_and_leaves_random_state_alone(tmp_path):
    env, path = gym.make("CartPole-v1"), tmp_path / "old.zip"
    old = tiny(PPO, env, **SHORT)
    old.save(path)

    def draws(action):
        random.seed(5), np.random.seed(5), torch.manual_seed(5)
        action()
        return random.random(), np.random.random(), torch.rand(1).item()

    assert draws(lambda: load_policy(path, "PPO")) == draws(lambda: None)
    assert rollout(Gate(env, path, never, algo="ppo"), zero, 0)[0] == rollout(env, greedy(old), 0)[0]
    for algo, message in (("pop", "algo='pop'"), ("dqn", "not hold a DQN")):
        with pytest.raises(ValueError, match=message):
            load_policy(path, algo)
    with pytest.raises(ValueError, match="not a gym-restructure file"):
        gr.load(path)


def test_other_action_bounds_are_refused():
    narrow = gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    with pytest.raises(ValueError, match=r"action_space is Box\(-2, 2, .* Box\(-1, 1, "):
        Gate(narrow, tiny(PPO, "Pendulum-v1"), never)


def test_a_normalised_model_acts_in_a_subprocess(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    stack = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    old = tiny(PPO, stack, **SHORT).learn(32)
    arguments = {"old_policy": old, "failure": never}
    envs = make_vec_env(
        "Pendulum-v1", vec_env_cls=SubprocVecEnv, wrapper_class=Gate, wrapper_kwargs=arguments
    )
    expected = old.predict(stack.normalize_obs(envs.reset()), deterministic=True)[0][0]
    assert envs.step(np.zeros((1, 1)))[3][0]["executed_action"] == pytest.approx(expected, abs=1e-6)
    assert envs.get_attr("old_policy")[0].num_timesteps == 32
    envs.close()


def test_a_gated_policy_uses_the_current_statistics_and_can_be_pickled_again_and_again():
    stack, env = VecNormalize(make_vec_env("Pendulum-v1", seed=0)), gym.make("Pendulum-v1")
    new, observation = tiny(PPO, stack, **SHORT), np.float32([0.6, 0.8, 3])
    gated = gr.GatedPolicy(idle, new, lambda _: True, env=env)
    gated.predict(observation, deterministic=True)
    expected = greedy(new.learn(32))(stack.normalize_obs(observation))
    for _ in range(3):
        assert gated.predict(observation, deterministic=True)[0] == pytest.approx(expected, abs=1e-6)
        gated = cloudpickle.loads(cloudpickle.dumps(gated))
