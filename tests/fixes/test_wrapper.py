"""`RepairWrapper` among Gymnasium's and SB3's tools."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from repair_worlds import blocks, stacker
from stable_baselines3 import PPO
from stable_baselines3.common import env_checker
from stable_baselines3.common.vec_env import SubprocVecEnv

from gym_restructure.core.situations import Describer
from gym_restructure.fixes import ActionCorrection, Adjustment, ObservationCorrection, PatchedPolicy, chain
from gym_restructure.fixes.limits import Limits
from gym_restructure.wrappers import RepairWrapper


@pytest.fixture(scope="module")
def policy():
    env = gym.make("Pendulum-v1")
    model = PPO("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, seed=0, device="cpu").learn(16)
    fix = chain(
        ObservationCorrection((Adjustment("offset", 0, 1.5), Adjustment("lead", 2, 1.0))),
        ActionCorrection((Adjustment("offset", 0, 0.7),)),
    )
    return PatchedPolicy(model, fix, Describer.for_env(env), limits=Limits(max_deviation=0.5))


@pytest.mark.filterwarnings("ignore:.*(unwrapped|symmetric and normalized)")
def test_it_passes_both_env_checkers(policy):
    relational = PatchedPolicy.from_prolog(
        "instead(S,putdown(X)) :- stack(X,_,S), on(X,_,S).", stacker, blocks()
    )
    for env in (RepairWrapper(gym.make("Pendulum-v1"), policy), RepairWrapper(blocks(), relational)):
        check_env(env, skip_render_check=True)
        env_checker.check_env(env)
        assert gym.make(env.spec).policy is env.policy


def test_the_old_model_acts_and_trains_in_other_processes(policy):
    model, plain = policy.old_policy, gym.make("Pendulum-v1")
    envs = SubprocVecEnv([lambda: RepairWrapper(gym.make("Pendulum-v1"), policy)], start_method="spawn")
    try:
        envs.seed(3)
        shown, (observation, _), state = envs.reset(), plain.reset(seed=3), None
        for _ in range(20):
            action, state = policy.predict(observation, state)
            observation, reward, *_ = plain.step(action)
            shown, rewards, _, infos = envs.step(model.predict(shown, deterministic=True)[0])
            np.testing.assert_allclose([*infos[0]["executed_action"], *rewards], [*action, reward], atol=1e-4)
        weights = model.policy.parameters_to_vector()
        model.set_env(envs)
        assert (model.learn(16).policy.parameters_to_vector() != weights).any()
        # The model now holds processes, and the policy can still be sent to others.
        sent = pickle.loads(pickle.dumps(policy))
        np.testing.assert_allclose(sent.predict(observation)[0], policy.predict(observation)[0], atol=1e-5)
    finally:
        envs.close()
        model.set_env(plain)


def test_it_refuses_what_does_not_fit(policy):
    with pytest.raises(TypeError, match=r"expected result\.policy"):
        RepairWrapper(gym.make("Pendulum-v1"), policy.old_policy)
    with pytest.raises(ValueError, match="observation_space"):
        RepairWrapper(gym.make("MountainCarContinuous-v0"), policy)
    env = RepairWrapper(gym.make("Pendulum-v1"), policy)
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0.0])
    env.reset()
    with pytest.raises(ValueError, match="Invalid action"):
        env.step([np.nan])
