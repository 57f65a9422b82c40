from dataclasses import replace
from functools import partial
from math import inf

import gymnasium as gym
import numpy as np
import pytest
from corridor import JUMP, WALK, Corridor, walk
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import gym_restructure as gr
from gym_restructure.experiments.methods import METHODS, default_methods
from gym_restructure.experiments.methods.guidance import Guided, fading_reuse, random_handover
from gym_restructure.experiments.methods.learners import choose_learner
from gym_restructure.experiments.methods.networks import get_weights
from gym_restructure.experiments.methods.randomisation import Randomised
from gym_restructure.experiments.runs import run_method
from gym_restructure.experiments.scenarios import Scenario, get_scenario
from gym_restructure.tabular import LSRule, QRule, TabularAgent

CORRIDOR = Scenario(
    "corridor", Corridor, 2_000, partial(Corridor, pit=None), lambda seed: walk, eval_episodes=30
)


def with_policy(policy, make_env, budget=40):
    return Scenario(
        "own",
        make_env,
        budget,
        old_policy=lambda seed: policy,
        success=lambda episode: False,
        eval_episodes=1,
    )


def short(env_id):
    return partial(gym.make, env_id, max_episode_steps=5)


def watched(scenario, method, **settings):
    """Run a method and return the policy that it ended with."""
    seen = []

    def spy(run):
        watch = run.watch
        run.watch = lambda policy: (seen.append(policy), watch(policy))
        METHODS[method](run, **settings)

    run_method(scenario, spy, 0, stop_at=inf, per_doubling=1)
    return seen[-1]


@pytest.mark.parametrize(
    "method", ["scratch", "forgetting", "policy-reuse", "jump-start", "gate", "repair", "q-learning", "ls-q"]
)
def test_each_method_recovers_from_a_plain_function(method):
    scenario = replace(CORRIDOR, settings={"forgetting": {"forgetting": 0.9}})
    curve = run_method(scenario, METHODS[method], 0).curve
    assert curve[0].success < 0.7
    assert curve[-1].success == 1


def test_frozen_takes_no_step():
    assert {point.steps for point in run_method(CORRIDOR, METHODS["frozen"], 0).curve} == {0}


@pytest.mark.parametrize("name", ["blocks-4", "blocks-12", "frozen-lake", "minigrid-lava"])
def test_tuned_fine_tuning_recovers_and_leaves_the_old_policy_alone(name):
    scenario = replace(get_scenario(name), eval_episodes=20)
    old = scenario.old_policy(0)
    scenario = replace(scenario, old_policy=lambda seed: old)
    first, second = (run_method(scenario, METHODS["finetune"], 0, per_doubling=1).curve for _ in range(2))
    assert first[0].success < 0.7
    assert first[-1].success == 1
    assert np.array_equal(first, second, equal_nan=True)


@pytest.mark.parametrize("name", ["blocks-4", "frozen-lake-slippery"])
def test_a_table_is_charged_the_same_in_stages_as_through_the_meter(name):
    staged = replace(get_scenario(name), budget=3_000, eval_episodes=5)
    metered = replace(staged, success=lambda episode: episode.rewards[-1] > 0)
    ends = [
        run_method(scenario, METHODS["finetune"], 0, stop_at=inf, per_doubling=1).curve[-1]
        for scenario in (staged, metered)
    ]
    assert ends[0].failed_episodes > 0
    assert np.array_equal(*ends, equal_nan=True)


def test_a_table_is_fine_tuned_by_its_own_rule_and_explores_again():
    old = TabularAgent(LSRule(gamma=0.5, epsilon=0), Corridor(pit=None), seed=0).learn(100)
    agent = watched(with_policy(old, Corridor), "finetune")
    assert (type(agent.rule), agent.rule.gamma, agent.epsilon) == (LSRule, 0.5, 0.1)
    assert (old.num_timesteps, agent.num_timesteps) == (100, 140)


@pytest.mark.parametrize(
    ("algorithm", "policy", "env_id", "settings"),
    [
        (PPO, "MlpPolicy", "CartPole-v1", {"n_steps": 16, "batch_size": 16, "n_epochs": 1}),
        (A2C, "MlpPolicy", "CartPole-v1", {}),
        (DQN, "MlpPolicy", "CartPole-v1", {"learning_starts": 30, "buffer_size": 99, "n_steps": 2}),
        (SAC, "MlpPolicy", "Pendulum-v1", {"learning_starts": 30, "buffer_size": 99}),
        (TD3, "MlpPolicy", "Pendulum-v1", {"learning_starts": 30, "buffer_size": 99}),
        (MaskablePPO, "MlpPolicy", "gym_restructure:BlocksWorld-v0", {"n_steps": 16, "batch_size": 16}),
        (RecurrentPPO, "MlpLstmPolicy", "CartPole-v1", {"n_steps": 16, "batch_size": 16, "n_epochs": 1}),
    ],
)
def test_a_users_model_is_copied_by_finetune_and_imitated_by_scratch(algorithm, policy, env_id, settings):
    old = algorithm(policy, short(env_id)(), gamma=0.9, policy_kwargs={"net_arch": [7]}, seed=1, **settings)
    before = get_weights(old.learn(40))
    scenario = with_policy(old, short(env_id))

    def has_old_weights(model):
        # Target networks drift towards the others even at a learning rate of 0.
        learned = {name: array for name, array in get_weights(model).items() if "target" not in name}
        return all(np.array_equal(array, before[name]) for name, array in learned.items())

    assert has_old_weights(watched(scenario, "finetune", learning_rate=0.0))
    assert not has_old_weights(watched(scenario, "finetune"))
    assert has_old_weights(old)
    fresh = watched(scenario, "scratch", learning_rate=0.0)
    assert (type(fresh), fresh.gamma, fresh.policy.net_arch) == (algorithm, 0.9, [7])
    assert not has_old_weights(fresh)


def test_a_model_of_many_envs_is_fine_tuned_with_its_own_batch_and_noise():
    ppo = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), n_steps=4, batch_size=32)
    assert watched(with_policy(ppo, short("CartPole-v1")), "finetune").rollout_buffer.buffer_size == 32
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.3))
    td3 = TD3("MlpPolicy", make_vec_env("Pendulum-v1", 2), action_noise=noise, buffer_size=99).learn(4)
    agent = watched(with_policy(td3, short("Pendulum-v1")), "finetune")
    assert (repr(agent.action_noise), agent.train_freq.frequency) == (repr(noise), 2)


def test_the_old_policy_and_not_chance_fills_the_buffer_before_the_first_update():
    old = TD3("MlpPolicy", short("Pendulum-v1")(), learning_starts=30, buffer_size=99, seed=0)
    agent = watched(with_policy(old, short("Pendulum-v1")), "finetune")
    expected = old.predict(agent.replay_buffer.observations[:30, 0], deterministic=True)[0] / 2
    np.testing.assert_allclose(agent.replay_buffer.actions[:30, 0], expected, atol=1e-5)
    assert agent._n_updates == 10


def test_a_model_live_or_saved_is_fine_tuned_behind_its_statistics_and_frame_stack(tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1", 2, seed=0))
    model = A2C("MlpPolicy", VecFrameStack(env, 2), seed=0).learn(20)
    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "vecnormalize.pkl")
    for old in (model, gr.load_policy(tmp_path / "model.zip", frame_stack=2)):
        method = partial(METHODS["finetune"], learning_rate=0.0)
        options = {"env": "CartPole-v1", "budget": 40, "seeds": 1, "eval_episodes": 5}
        curve = gr.compare(methods=[method], old_policy=old, **options).runs[0].curve
        assert len(curve) > 3 and len({point.mean_return for point in curve}) == 1


def test_domain_randomisation_trains_for_free_before_its_first_real_step():
    old = A2C("MlpPolicy", short("Pendulum-v1")(), learning_rate=0.01, seed=0)
    scenario = replace(with_policy(old, short("Pendulum-v1")), make_old_env=short("Pendulum-v1"))
    method = partial(METHODS["domain-randomisation"], pretraining_steps=50, cache={})
    first, cached = (run_method(scenario, method, 0, stop_at=inf) for _ in range(2))
    assert [point.steps for point in first.curve[:3]] == [0, 0, 17]
    assert first.curve[0].mean_return != first.curve[1].mean_return
    assert (first.free_steps, first.curve[-1].steps) == (cached.free_steps, 40) == (50, 40)
    np.testing.assert_array_equal(first.curve, cached.curve)


@pytest.mark.parametrize(
    ("env_id", "physics", "task"),
    [
        ("CartPole-v1", lambda env: env.length, lambda env: (env.tau, env.x_threshold)),
        ("Hopper-v5", lambda env: env.model.body_mass[1], lambda env: env.dt),
    ],
)
def test_randomisation_varies_the_physics_within_its_spread_and_leaves_the_task(env_id, physics, task):
    env, nominal = Randomised(gym.make(env_id), 2.0, seed=0), gym.make(env_id).unwrapped
    factors = []
    for _ in range(200):
        env.reset()
        factors.append(physics(env.unwrapped) / physics(nominal))
    assert 0.5 <= min(factors) < 0.55 and 1.8 < max(factors) <= 2
    assert task(env.unwrapped) == task(nominal)


def test_dqn_is_fine_tuned_with_the_settings_given_and_little_exploration():
    scenario = replace(get_scenario("mountain-car"), budget=5, eval_episodes=1, settings={})
    agent = watched(scenario, "finetune", n_steps=9, gamma=0.5)
    assert (agent.replay_buffer.n_steps, agent.replay_buffer.gamma) == (9, 0.5)
    assert agent.exploration_initial_eps == 0.1


def test_fine_tuning_keeps_the_old_normalisation():
    old = A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1", 2, seed=0)), seed=0).learn(20)
    agent = watched(with_policy(old, short("CartPole-v1")), "finetune")
    assert np.array_equal(agent.get_vec_normalize_env().obs_rms.var, old.get_vec_normalize_env().obs_rms.var)


@pytest.mark.parametrize(
    ("learner", "env_id", "action", "stored"),
    [("dqn", "CartPole-v1", 1, 1), ("sac", "Pendulum-v1", [1], 0.5)],
)
def test_off_policy_learners_store_the_action_that_was_executed(learner, env_id, action, stored):
    scenario = replace(with_policy(lambda observation: action, short(env_id), budget=51), learner=learner)
    actions = watched(scenario, "policy-reuse", buffer_size=99).replay_buffer.actions
    # The old policy always takes an episode's first step.
    assert actions[:50:5].ravel().tolist() == [stored] * 10


def controllers(schedule, episodes=400):
    env = Guided(gym.make("CartPole-v1", max_episode_steps=4), lambda observation: 1, schedule, seed=0)
    rows = []
    for episode in range(episodes):
        env.reset(seed=episode)
        infos = [env.step(0)[4] for _ in range(4)]
        assert all(info["executed_action"] == (info["controller"] == "old") for info in infos)
        rows.append([info["executed_action"] for info in infos])
    return np.array(rows)


def test_reuse_fades_within_an_episode():
    assert controllers(fading_reuse(0.5)).mean(axis=0) == pytest.approx([1, 0.5, 0.25, 0.125], abs=0.06)


def test_jump_start_hands_over_once_at_a_uniform_step():
    guided = controllers(random_handover())
    assert (np.diff(guided) <= 0).all()
    assert guided.mean(axis=0) == pytest.approx([0.8, 0.6, 0.4, 0.2], abs=0.06)


def test_a_guiding_controller_sees_the_steps_that_it_does_not_take():
    class Clock:
        def reset(self):
            self.time = -1

        def __call__(self, observation):
            self.time += 1
            return [self.time / 10]

    env = Guided(gym.make("Pendulum-v1"), Clock(), lambda step, *_: step == 3, seed=0)
    env.reset(seed=0)
    actions = [env.step(np.zeros(1))[4]["executed_action"][0] for _ in range(4)]
    assert actions == pytest.approx([0, 0, 0, 0.3])


def test_the_gate_keeps_a_policy_that_is_not_broken():
    scenario = replace(CORRIDOR, old_policy=lambda seed: lambda cell: JUMP if cell == 1 else WALK)
    record = run_method(scenario, METHODS["gate"], 0, stop_at=inf)
    assert record.notes["clauses"] == []
    assert record.curve[-1].success == 1


def test_a_plain_function_gets_the_usual_learner_for_the_spaces():
    assert choose_learner(None, walk, Corridor()).rule is QRule
    assert choose_learner(None, walk, gym.make("CartPole-v1")).algorithm is PPO
    assert choose_learner(None, walk, gym.make("Pendulum-v1")).algorithm is SAC


def test_only_methods_that_apply_are_run_by_default():
    every = ["frozen", "scratch", "finetune", "forgetting", "policy-reuse", "jump-start", "gate", "repair"]
    every += ["repair-no-simulator"]
    assert default_methods(get_scenario("blocks-4")) == every
    assert set(every) - set(default_methods(CORRIDOR)) == {"finetune"}
    neural = default_methods(get_scenario("point-robot"))
    assert set(every) ^ set(neural) == {"forgetting", "domain-randomisation"}
    assert default_methods(replace(CORRIDOR, old_policy=None)) == ["q-learning", "ls-q", "profit-sharing"]


@pytest.mark.parametrize(
    ("fields", "method", "message"),
    [
        ({"old_policy": None}, "gate", "needs an old policy"),
        ({"make_old_env": None}, "forgetting", "needs the old env"),
        ({"learner": "pop"}, "scratch", "learner='pop'.*ppo"),
        ({"settings": {"scratch": {"alpha": 1}}}, "scratch", "no setting 'alpha'"),
        ({"settings": {"ppo": {"alpha": 1}}}, "ppo", "no setting 'alpha'"),
    ],
)
def test_a_method_that_cannot_apply_says_why(fields, method, message):
    with pytest.raises(ValueError, match=message):
        run_method(replace(CORRIDOR, **fields), METHODS[method], 0)
