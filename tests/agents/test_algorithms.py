import copy
import io
import itertools
import pickle
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    LogEveryNTimesteps,
    StopTrainingOnMaxEpisodes,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor, VecNormalize
from tabular_helpers import Corridor, OneState, assert_same_agent
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gym_restructure.agents import LSQ, ProfitSharing, QLearning
from gym_restructure.tabular import PAPER_LS, ProfitSharingRule, TabularAgent
from gym_restructure.wrappers import PreconditionGateWrapper

ALGORITHMS = [QLearning, LSQ, ProfitSharing]
POLICY = "TabularPolicy"


def blocks(**kwargs):
    return gym.make("BlocksWorld-v0", **kwargs)


def every_step(locals_, globals_):
    return True


def mean_return(model, env, episodes):
    env.reset(seed=0)
    total = 0
    for _ in range(episodes):
        observation, done = env.reset()[0], False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(
                model.predict(observation, deterministic=True)[0]
            )
            total, done = total + reward, terminated or truncated
    return total / episodes


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("name", "steps", "episodes", "least"),
    [
        ("Taxi-v4", 300_000, 200, 6),
        ("FrozenLake-v1", 500_000, 200, 0.6),
        ("CliffWalking-v1", 100_000, 1, -19),
        ("Blackjack-v1", 20_000, 2000, -0.17),
        ("BlocksWorld-v0", 50_000, 200, 5.5),
    ],
)
def test_the_defaults_learn(algorithm, name, steps, episodes, least):
    model = algorithm(POLICY, name, seed=0).learn(steps)
    assert mean_return(model, gym.make(name, max_episode_steps=100), episodes) >= least


@pytest.mark.parametrize(
    ("space", "encode"),
    [
        (spaces.Discrete(4, start=-2), lambda cell: cell - 2),
        (spaces.MultiDiscrete([[2, 2]], start=[[5, 0]]), lambda cell: np.array([[5 + cell // 2, cell % 2]])),
        (spaces.MultiBinary(3), lambda cell: (np.arange(3) < cell).astype(np.int8)),
        (
            spaces.Box(0, 255, (5, 4, 3), np.uint8),
            lambda cell: np.uint8(np.arange(60) == cell).reshape(5, 4, 3),
        ),
        (
            spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]),
            lambda cell: (cell // 2, np.int8([cell % 2])),
        ),
        (
            spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2)),
            lambda cell: {"b": cell // 2, "a": cell % 2},
        ),
    ],
)
@pytest.mark.parametrize("n_envs", [1, 2])
def test_every_kind_of_space(space, encode, n_envs, tmp_path):
    envs = make_vec_env(
        lambda: gym.wrappers.TimeLimit(Corridor(space, encode, spaces.Discrete(3, start=-1)), 20), n_envs
    )
    QLearning(POLICY, envs, seed=0).learn(1500).save(tmp_path / "model")
    model = QLearning.load(tmp_path / "model")
    assert evaluate_policy(model, envs, 2, return_episode_rewards=True) == ([1, 1], [3, 3])
    assert model.predict(encode(1), deterministic=True)[0] == 1


@pytest.mark.parametrize("wrap", [lambda envs: envs, lambda envs: VecNormalize(envs, False, False, False)])
@pytest.mark.parametrize("callback", [None, every_step])
def test_time_limits_bootstrap_and_terminations_do_not(wrap, callback):
    for ending, value in [((False, True), 1.75), ((True, False), 1), ((True, True), 1)]:
        envs = wrap(
            make_vec_env(OneState, env_kwargs=dict(zip(("terminated", "truncated"), ending, strict=True)))
        )
        assert QLearning(POLICY, envs, gamma=0.5, learning_rate=1).learn(3, callback).core.values(0) == value


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_how_the_steps_are_taken_changes_nothing(algorithm, tmp_path):
    def learn(observed):
        evaluation = EvalCallback(Monitor(blocks()), eval_freq=1100, deterministic=True, verbose=0)
        evaluation.eval_env.seed(0)
        folder = tmp_path / str(observed)
        callbacks = [evaluation, CheckpointCallback(1700, folder), LogEveryNTimesteps(900)]
        model = algorithm(POLICY, blocks(), seed=0)
        model.set_logger(Logger(None, [log := Log()]))
        model.learn(4000, callbacks + [Recorder()] * observed, log_interval=300)
        assert sorted(path.name for path in folder.iterdir()) == [
            f"rl_model_{n}_steps.zip" for n in (1700, 3400)
        ]
        return model, algorithm.load(folder / "rl_model_1700_steps"), log.rows

    algorithm(POLICY, blocks()).learn(50_000)  # From now on, short stretches are compiled too.
    (quick, quick_saved, quick_log), (slow, slow_saved, slow_log) = learn(False), learn(True)
    assert_same_agent(quick, slow)
    assert_same_agent(quick_saved, slow_saved)
    assert quick_log == slow_log
    assert any("eval/mean_reward" in row for row in quick_log) and "rollout/success_rate" in quick_log[-1]


class Log(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(
            {key: value for key, value in key_values.items() if "fps" not in key and "elapsed" not in key}
        )


class Recorder(BaseCallback):
    def __init__(self):
        super().__init__()
        self.steps, self.rollouts = [], 0

    def _on_step(self):
        self.steps.append(
            {name: self.locals[name] for name in ("actions", "new_obs", "rewards", "dones", "infos")}
        )
        return True

    def _on_rollout_end(self):
        self.rollouts += 1


def test_a_callback_sees_every_step_and_can_change_the_env():
    class Switch(Recorder):
        def _on_step(self):
            if self.n_calls == 1500:
                self.training_env.env_method("set_rule", True)
            return super()._on_step()

    QLearning(POLICY, blocks(), seed=0).learn(3000, switch := Switch())
    steps = switch.steps
    stuck = [
        (one["new_obs"] == other["new_obs"]).all() and not other["dones"][0]
        for one, other in itertools.pairwise(steps)
    ]
    assert len(steps) == 3000 and not any(stuck[:1499]) and any(stuck[1499:])
    assert switch.rollouts == 1 + sum(step["dones"][0] for step in steps)


def test_the_default_ls_q_swings():
    model = LSQ(POLICY, gym.make("GiantSwing-v0", engine="numba"), seed=0).learn(60_000)
    assert np.mean([episode["r"] for episode in model.ep_info_buffer][-10:]) > 300


def test_callbacks_can_stop_learning():
    assert QLearning(POLICY, OneState(True)).learn(100, StopTrainingOnMaxEpisodes(7)).num_timesteps == 7
    stop = EvalCallback(Monitor(blocks()), StopTrainingOnRewardThreshold(-99), eval_freq=50, verbose=0)
    assert QLearning(POLICY, blocks()).learn(1e6, stop).num_timesteps == 50


def test_subprocesses_learn_what_local_envs_learn():
    workers = make_vec_env("gym_restructure:BlocksWorld-v0", 2, vec_env_cls=SubprocVecEnv)
    local = make_vec_env("BlocksWorld-v0", 2)
    models = [ProfitSharing(POLICY, envs, seed=0).learn(600) for envs in (workers, local)]
    workers.close()
    assert_same_agent(*models)
    assert models[0].num_timesteps == 600


@pytest.mark.filterwarnings("ignore:.*already wrapped", "ignore:rich is experimental")
def test_vec_wrappers_masks_tensorboard_and_the_progress_bar(tmp_path):
    envs = VecMonitor(make_vec_env("BlocksWorld-v0", 2, env_kwargs={"n_blocks": 3}))
    model = LSQ(POLICY, envs, seed=0, tensorboard_log=str(tmp_path)).learn(2000, progress_bar=True)
    assert evaluate_with_masks(model, envs, 20)[0] > 7
    events = EventAccumulator(str(tmp_path / "LSQ_1")).Reload()
    assert events.Scalars("rollout/success_rate")[-1].step == 2000
    assert QLearning(POLICY, blocks()).learn(50_000, progress_bar=True).num_timesteps == 50_000


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_training_resumes_exactly(algorithm, tmp_path):
    whole = algorithm(POLICY, blocks(), seed=0).learn(1006)
    first = algorithm(POLICY, env := blocks(), seed=0).learn(503)
    first.save(tmp_path / "half")
    loaded = algorithm.load(tmp_path / "half", copy.deepcopy(env), force_reset=False)
    for model in (loaded, copy.deepcopy(first), pickle.loads(pickle.dumps(first)), first):
        assert_same_agent(model.learn(503, reset_num_timesteps=False), whole)
        assert model.num_timesteps == 1006
    whole.save(tmp_path / "whole")
    assert_same_agent(algorithm.load(tmp_path / "whole", blocks()).learn(100), whole.learn(100))


@pytest.mark.parametrize("reset", [True, False])
def test_exploration_goes_on_after_loading_unless_it_is_set(reset, tmp_path):
    QLearning(POLICY, OneState(True), preset="paper").learn(25).save(tmp_path / "model")
    kept = QLearning.load(tmp_path / "model", OneState(True)).learn(5, reset_num_timesteps=reset)
    overridden = QLearning.load(tmp_path / "model", OneState(True), epsilon=0.3).learn(
        5, reset_num_timesteps=reset
    )
    assert [kept.epsilon, overridden.epsilon] == pytest.approx([0.4, 0.2])
    assert kept.num_timesteps == (5 if reset else 30)
    kept.learning_rate = 0.25
    assert kept.core.rule.rate_at(1000) == 0.25


def test_presets_parameters_and_the_core_share_one_table(tmp_path):
    assert LSQ(POLICY, blocks(), preset="paper").core.rule == PAPER_LS
    model = ProfitSharing(POLICY, blocks(), preset="paper", forgetting=0.9999, seed=0).learn(500)
    assert model.core.rule == ProfitSharingRule(forgetting=0.9999)
    model.save(tmp_path / "model")
    assert_same_agent(TabularAgent.load(tmp_path / "model"), model)
    for source in (model.get_parameters(), tmp_path / "model"):
        other = ProfitSharing(POLICY, blocks(no_on_to_on=True))
        other.set_parameters(source)
        assert_same_agent(other, model)
        assert other.learn(10).core.num_timesteps == 510


def test_open_files_stand_for_paths(tmp_path):
    model = QLearning(POLICY, blocks(), seed=0).learn(200)
    model.save(buffer := io.BytesIO())
    assert_same_agent(QLearning.load(buffer), model)
    with (tmp_path / "model.zip").open("wb") as file:
        model.core.save(file)
    assert_same_agent(TabularAgent.load(tmp_path / "model"), model)
    with (tmp_path / "model.zip").open() as file, pytest.raises(TypeError, match="binary mode"):
        QLearning.load(file)
    with pytest.raises(ValueError, match="damaged"):
        QLearning.load(io.BytesIO(buffer.getvalue()[:-30]))


@pytest.mark.parametrize("n_envs", [1, 2])
def test_actions_may_be_remapped_inside_the_gate_only(n_envs):
    def swapped(env):
        return gym.wrappers.TransformAction(env, lambda action: 1 - action, env.action_space)

    def gated(env):
        return PreconditionGateWrapper(env, lambda _: 0, lambda cell: cell > 0)

    model = QLearning(POLICY, make_vec_env(lambda: gated(swapped(Corridor())), n_envs), seed=0).learn(500)
    assert [model.predict(cell, deterministic=True)[0] for cell in range(3)] == [0, 0, 0]
    outside = make_vec_env(lambda: swapped(gated(swapped(Corridor()))), n_envs)
    with pytest.raises(ValueError, match="Put that wrapper inside the gate"):
        QLearning(POLICY, outside, seed=0).learn(500)


def test_global_random_state_is_left_alone(tmp_path):
    def state():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))

    before = state()
    QLearning(POLICY, blocks(), seed=0).learn(100).save(tmp_path / "model")
    QLearning.load(tmp_path / "model", blocks()).set_random_seed(1)
    assert state() == before


def test_bad_input_is_named(tmp_path):
    QLearning(POLICY, blocks()).save(path := tmp_path / "model")
    normalised = VecNormalize(make_vec_env("CartPole-v1"))
    for attempt, message in [
        (lambda: QLearning("MlpPolicy", blocks()), "expected 'TabularPolicy'"),
        (lambda: QLearning(POLICY, blocks(), preset="best"), "preset='best'"),
        (lambda: QLearning(POLICY, blocks(), forgetting=0.9), "no setting 'forgetting'"),
        (lambda: QLearning(POLICY, blocks(), learning_rate=lambda progress: 1), "learning_rate=<function"),
        (lambda: QLearning(POLICY, "CartPole-v1"), "DiscretizeObservation"),
        (lambda: QLearning(POLICY, normalised), "norm_obs=False"),
        (lambda: QLearning(POLICY, blocks()).learn(1.5), "total_timesteps=1.5"),
        (lambda: QLearning.load(path, blocks(n_blocks=5)), r"\[5 5 5 5\].*\[6 6 6 6 6\]"),
        (lambda: QLearning.load(path).learn(1), "no env"),
        (lambda: LSQ.load(path), "learns by QRule"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


def test_custom_objects_give_a_saved_table_wider_bounds(tmp_path):
    def lake(most):
        space = gym.spaces.Box(0, most, (1,), np.int64)
        return gym.wrappers.TransformObservation(
            gym.make("FrozenLake-v1"), lambda cell: np.array([cell]), space
        )

    old, wide = QLearning("TabularPolicy", lake(15), seed=0).learn(2_000), lake(99)
    old.save(tmp_path / "old")
    with pytest.raises(ValueError, match="observation_space"):
        QLearning.load(tmp_path / "old", wide)
    new = QLearning.load(tmp_path / "old", wide, custom_objects={"observation_space": wide.observation_space})
    cells = np.arange(16)[:, None]
    assert (new.predict(cells, deterministic=True)[0] == old.predict(cells, deterministic=True)[0]).all()
    assert new.learn(10).predict(np.array([99]))[0] in wide.action_space
    with pytest.raises(ValueError, match="cannot be read for"):
        QLearning.load(tmp_path / "old", custom_objects={"action_space": gym.spaces.Discrete(5)})
