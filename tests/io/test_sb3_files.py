"""`load_policy` and live models, each against SB3's own `predict` behind SB3's own wrappers."""

import base64
import io
import json
import pickle
import subprocess
import sys
import zipfile
from collections import OrderedDict
from copy import deepcopy
from functools import partial

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import gym_restructure as gr
from gym_restructure.core.policies import Actor, check_spaces
from gym_restructure.core.trained import LiveModel
from gym_restructure.io.archive import open_archive, write_archive
from gym_restructure.io.networks import network_to_archive
from gym_restructure.loading import open_policy

SMALL = {"net_arch": [8, 8]}
SHORT = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs": SMALL, "seed": 0}
BOX, TORQUES, THREE = spaces.Box(-3, 3, (2, 2)), spaces.Box(-1, 4, (2,)), spaces.Discrete(3)
MIXED = spaces.Dict(
    [("z", BOX), ("a", THREE), ("m", spaces.MultiDiscrete([2, 3])), ("b", spaces.MultiBinary(2))]
)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
pendulum = partial(gym.make, "Pendulum-v1", max_episode_steps=6)


class Noise(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


def shaken(model):
    """New networks give nearly the same action everywhere, which would hide a mistake."""
    for parameter in model.policy.parameters():
        parameter.data.normal_(0, 0.7)
    return model


def saved(model, folder, **options):
    model.save(folder / "model.zip")
    return gr.load_policy(folder / "model.zip", **options)


def assert_plays_as(policy, model, raw, steps=14):
    """Play `policy` on a raw env, beside the model behind its own wrappers."""
    envs, actor = model.get_env(), Actor(policy, raw.action_space)
    check_spaces(policy, raw.observation_space, raw.action_space)
    if (statistics := model.get_vec_normalize_env()) is not None:
        statistics.training = False
    envs.seed(3)
    wrapped, (observation, _), state, done = (
        envs.reset(),
        raw.reset(seed=3),
        None,
        np.ones(envs.num_envs, bool),
    )
    for _ in range(steps):
        actions, state = model.predict(wrapped, state, done, deterministic=True)
        np.testing.assert_allclose(actor(observation), actions[0], atol=1e-4)
        wrapped, _, done, _ = envs.step(actions)
        observation = raw.step(actions[0])[0]
        if done[0]:
            observation = raw.reset()[0]
            actor.reset()


def rewrite(path, **members):
    with zipfile.ZipFile(path) as zipped:
        contents = {name: zipped.read(name) for name in zipped.namelist()}
    with zipfile.ZipFile(path, "w") as zipped:
        for name, content in contents.items():
            zipped.writestr(name, members.get(name.replace(".", "_"), lambda same: same)(content))


def with_pickle(name, content):
    return lambda data: json.dumps(
        json.loads(data) | {name: {":serialized:": base64.b64encode(content).decode()}}
    )


@pytest.mark.parametrize(
    ("name", "algorithm", "observed", "actions", "options"),
    [
        ("ppo", PPO, BOX, TORQUES, {}),
        ("ppo", PPO, MIXED, spaces.MultiDiscrete([2, 4]), {"activation_fn": torch.nn.LeakyReLU}),
        ("ppo", partial(PPO, use_sde=True), BOX, TORQUES, {"squash_output": True}),
        ("a2c", A2C, THREE, spaces.MultiBinary(3), {"activation_fn": torch.nn.ELU}),
        ("trpo", TRPO, BOX, THREE, {"net_arch": [], "activation_fn": torch.nn.Sigmoid}),
        ("dqn", DQN, MIXED, THREE, {"activation_fn": torch.nn.SiLU}),
        ("qrdqn", QRDQN, BOX, THREE, {"n_quantiles": 5}),
        ("sac", SAC, BOX, TORQUES, {"activation_fn": torch.nn.Sigmoid}),
        ("sac", partial(SAC, use_sde=True), BOX, TORQUES, {"clip_mean": 0.5}),
        ("tqc", TQC, MIXED, TORQUES, {}),
        ("td3", TD3, BOX, TORQUES, {"activation_fn": torch.nn.Tanh}),
        ("ddpg", DDPG, BOX, TORQUES, {}),
        ("ars", ARS, BOX, TORQUES, {}),
        ("ars", ARS, BOX, THREE, {"with_bias": False}),
        ("maskable_ppo", MaskablePPO, BOX, spaces.MultiBinary(2), {}),
    ],
)
def test_numpy_gives_sb3s_actions(tmp_path, name, algorithm, observed, actions, options):
    policy = "MultiInputPolicy" if observed is MIXED else "MlpPolicy"
    memory = {"buffer_size": 9} if name in ("dqn", "qrdqn", "sac", "tqc", "td3", "ddpg") else {}
    model = shaken(
        algorithm(policy, Noise(observed, actions), policy_kwargs=SMALL | options, seed=0, **memory)
    )
    agent = pickle.loads(pickle.dumps(saved(model, tmp_path)))
    assert (agent.algorithm, agent.observation_space, agent.action_space) == (name, observed, actions)
    batch = gym.vector.utils.batch_space(observed, 40)
    batch.seed(0)
    observations = batch.sample()
    expected = model.predict(observations, deterministic=True)[0]
    for fast in (agent, LiveModel(model), LiveModel(agent.to_sb3(Noise(observed, actions)))):
        assert fast.mlp is not None
        np.testing.assert_allclose(fast.predict(observations)[0], expected, atol=1e-4)
    assert_plays_as(agent, model, Noise(observed, actions), steps=2)


@pytest.mark.parametrize(
    ("algorithm", "policy", "observed", "options"),
    [
        (RecurrentPPO, "MlpLstmPolicy", BOX, {"lstm_hidden_size": 4}),
        (PPO, "MlpPolicy", BOX, {"activation_fn": torch.nn.GELU}),
        (partial(CrossQ, buffer_size=9), "MlpPolicy", BOX, {}),
        (A2C, "CnnPolicy", IMAGE, {"features_extractor_kwargs": {"features_dim": 4}}),
    ],
)
def test_other_stock_networks_run_in_torch(tmp_path, algorithm, policy, observed, options):
    env = partial(Noise, observed, TORQUES)
    envs = VecFrameStack(make_vec_env(env), 2)
    model = algorithm(policy, envs, policy_kwargs=SMALL | options, seed=0)
    assert_plays_as(saved(model, tmp_path, frame_stack=2), model, env(), steps=4)
    assert_plays_as(model, model, env(), steps=4)


def test_masks_and_sampling(tmp_path):
    agent = saved(MaskablePPO("MlpPolicy", Noise(BOX, THREE), **SHORT), tmp_path)
    observations = np.zeros((60, 2, 2))
    assert Actor(agent, THREE).act_batch(observations[:3], np.eye(3, dtype=bool))[0].tolist() == [0, 1, 2]
    drawn = agent.predict(
        observations, deterministic=False, action_masks=np.tile([True, False, True], (60, 1))
    )[0]
    assert set(drawn) == {0, 2}


def test_a_live_model_is_read_as_it_is_now():
    model = PPO("MlpPolicy", VecNormalize(make_vec_env(pendulum)), **SHORT)
    actor, observation = Actor(model, model.action_space), np.float32([0.6, 0.8, 1])

    def new_head():
        model.policy.action_net = torch.nn.Linear(8, 1)

    def new_tensors():
        vector = torch.nn.utils.parameters_to_vector(model.policy.parameters())
        torch.nn.utils.vector_to_parameters(vector * 1.5, model.policy.parameters())

    def extra_layer():
        model.policy.mlp_extractor.policy_net.append(torch.nn.LayerNorm(8))

    for change in (lambda: model.learn(16), new_head, new_tensors, extra_layer):
        before = actor(observation)
        change()
        expected = model.predict(model.get_env().normalize_obs(observation), deterministic=True)[0]
        assert before != pytest.approx(expected, abs=1e-5)
        assert actor(observation) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("stacks_first", [False, True])
def test_statistics_and_frames(tmp_path, stacks_first):
    envs = make_vec_env(pendulum, 2)
    envs = VecNormalize(VecFrameStack(envs, 3)) if stacks_first else VecFrameStack(VecNormalize(envs), 3)
    model = shaken(PPO("MlpPolicy", envs, **SHORT).learn(32))
    model.get_vec_normalize_env().save(tmp_path / "any name.pkl")
    agent = saved(model, tmp_path, frame_stack=3 if stacks_first else None)
    write_archive(tmp_path / "ours", network_to_archive(model))
    with open_archive(tmp_path / "ours") as archive:
        ours = open_policy(archive)
    if stacks_first:  # SB3 cannot pickle a model whose outermost wrapper is another.
        copied = cloudpickle.loads(cloudpickle.dumps(Actor(model, envs.action_space)))
        assert copied(np.ones(3)) == pytest.approx(agent.predict(np.ones(3))[0], abs=1e-5)
    for policy in (agent, model, ours, agent.to_sb3(pendulum)):
        assert_plays_as(policy, model, pendulum())
    assert_plays_as(agent, agent.to_sb3(pendulum()), pendulum())
    stacked = gym.wrappers.FrameStackObservation(pendulum(), 3, padding_type="zero")
    assert_plays_as(model, model, gym.wrappers.FlattenObservation(stacked))


def test_unknown_frames_get_a_hint(tmp_path):
    agent = saved(PPO("MlpPolicy", VecFrameStack(make_vec_env(pendulum), 2), **SHORT), tmp_path)
    with pytest.raises(ValueError, match="frame_stack=2"):
        check_spaces(agent, pendulum().observation_space, agent.action_space)


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (partial(PPO, **SHORT), "Pendulum-v1"),
        (partial(DQN, policy_kwargs=SMALL, buffer_size=999, seed=0), "CartPole-v1"),
    ],
)
def test_a_normalised_model_never_runs_without_its_statistics(tmp_path, algorithm, env):
    model = algorithm("MlpPolicy", VecNormalize(make_vec_env(env, seed=0))).learn(400)
    with pytest.raises(ValueError, match=r"statistics are missing.*statistics="):
        saved(model, tmp_path)
    assert gr.load_policy(tmp_path, statistics=False).preprocessing == []
    with pytest.raises(ValueError, match="lacks its statistics"):
        Actor(type(model).load(tmp_path / "model"), model.action_space)
    model.get_env().save(tmp_path / "statistics.bin")
    assert_plays_as(gr.load_policy(tmp_path, statistics=tmp_path / "statistics.bin"), model, gym.make(env))


def test_an_off_policy_model_is_told_from_a_raw_one_where_no_bound_or_type_shows_it(tmp_path):
    class Drift(gym.Env):
        observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place = self.np_random.uniform(2, 4, 2).astype(np.float32)
            return self.place, {}

        def step(self, action):
            self.place = self.place + np.float32(0.02 * action - 0.01)
            return self.place, float(action), self.np_random.random() < 0.05, False, {}

    settings = {"policy_kwargs": SMALL, "buffer_size": 999, "seed": 0}
    raw = DQN("MlpPolicy", make_vec_env(Drift, seed=0), **settings).learn(300)
    assert saved(raw, tmp_path).preprocessing == []
    assert Actor(DQN.load(tmp_path / "model"), raw.action_space)(np.float32([3, 3])) in (0, 1)
    model = DQN("MlpPolicy", VecNormalize(make_vec_env(Drift, seed=0)), **settings).learn(300)
    with pytest.raises(ValueError, match=r"suggest.*statistics are missing"):
        saved(model, tmp_path)
    with pytest.raises(ValueError, match="lacks its statistics"):
        Actor(DQN.load(tmp_path / "model"), model.action_space)


class Scattered(gym.Env):
    """Every observation is drawn afresh, as the last one is if training ended with an episode."""

    action_space = THREE

    def __init__(self, size, dtype=np.float32, has_flag=False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (6,), dtype)
        self.size, self.has_flag = size, has_flag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        observation = self.np_random.uniform(-self.size, self.size, 6).astype(self.observation_space.dtype)
        observation[0] = np.sign(observation[0]) if self.has_flag else observation[0]
        return observation, {}

    def step(self, action):
        return self.reset()[0], float(action), False, False, {}


def briefly_trained(envs):
    return DQN("MlpPolicy", envs, policy_kwargs=SMALL, buffer_size=999, seed=0).learn(300)


@pytest.mark.parametrize(
    ("env", "n_envs"),
    [
        (partial(Scattered, 1), 1),
        (partial(Scattered, 0.1), 1),
        (partial(Scattered, 20), 1),
        # These have a mean square of 1, as normalised ones do.
        (partial(Scattered, 3**0.5, np.float64), 1),
        (partial(Scattered, 3**0.5, has_flag=True), 1),
        (partial(Scattered, 3**0.5), 3),
    ],
)
def test_a_raw_off_policy_model_is_not_refused(tmp_path, env, n_envs):
    model = briefly_trained(make_vec_env(env, n_envs, seed=0))
    assert_plays_as(saved(model, tmp_path), model, env(), steps=2)
    assert_plays_as(DQN.load(tmp_path / "model"), model, env(), steps=2)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("size", [0.1, 1, 20])
def test_the_same_model_normalised_is_refused(tmp_path, size, n_envs):
    model = briefly_trained(VecNormalize(make_vec_env(partial(Scattered, size), n_envs, seed=0)))
    with pytest.raises(ValueError, match="statistics are missing"):
        saved(model, tmp_path)


def test_a_raw_model_does_not_take_the_statistics_that_another_left_beside_it(tmp_path):
    env = partial(Scattered, 20)
    briefly_trained(VecNormalize(make_vec_env(env, seed=1))).get_env().save(tmp_path / "other.pkl")
    assert saved(briefly_trained(make_vec_env(env, seed=0)), tmp_path).preprocessing == []


def test_normalised_rewards_need_no_statistics(tmp_path):
    env = partial(Scattered, 1, np.float64)
    model = PPO("MlpPolicy", VecNormalize(make_vec_env(env), norm_obs=False), **SHORT).learn(16)
    assert_plays_as(saved(model, tmp_path), model, env(), steps=2)
    with pytest.raises(TypeError, match="statistics=True"):
        saved(model, tmp_path, statistics=True)


def test_each_model_in_a_folder_gets_its_own_statistics(tmp_path):
    models = {}
    for seed, name in enumerate(("first", "second", "lost")):
        envs = VecNormalize(make_vec_env(pendulum))
        models[name] = shaken(PPO("MlpPolicy", envs, **SHORT | {"seed": seed}).learn(16))
        models[name].save(tmp_path / name)
        if name != "lost":
            envs.save(tmp_path / f"{seed}.pkl")
    SAC("MlpPolicy", pendulum(), buffer_size=99, policy_kwargs={**SMALL}).learn(8).save(tmp_path / "raw")
    for name in ("first", "second"):
        assert_plays_as(gr.load_policy(tmp_path / name), models[name], pendulum())
    assert gr.load_policy(tmp_path / "raw").preprocessing == []
    with pytest.raises(ValueError, match="statistics are missing"):
        gr.load_policy(tmp_path / "lost")
    with pytest.raises(ValueError, match="holds 4 models"):
        gr.load_policy(tmp_path)


@pytest.fixture
def zoo(tmp_path):
    envs = VecFrameStack(VecNormalize(make_vec_env(lambda: TimeFeatureWrapper(pendulum()), 2)), 2)
    model = shaken(PPO("MlpPolicy", envs, **SHORT).learn(32))
    for name in ("Own-v0", "best_model"):
        model.save(tmp_path / name)
    folder = tmp_path / "Own-v0"
    folder.mkdir()
    model.get_vec_normalize_env().save(folder / "vecnormalize.pkl")
    config = OrderedDict(
        env_wrapper="sb3_contrib.common.wrappers.TimeFeatureWrapper",
        frame_stack=2,
        learning_rate="lin_1e-3",
        n_timesteps=32,
        normalize=True,
        policy="MlpPolicy",
    )
    (folder / "config.yml").write_text(yaml.dump(config))
    (folder / "args.yml").write_text(yaml.dump(OrderedDict(env="Own-v0", env_kwargs=None)))
    return model


def test_a_zoo_folder(tmp_path, zoo):
    for path in (tmp_path, tmp_path / "Own-v0", tmp_path / "best_model.zip"):
        agent = gr.load_policy(path)
        assert agent.observation_space == pendulum().observation_space
        assert_plays_as(agent, zoo, pendulum())
    model = agent.to_sb3(pendulum())
    assert (model.n_steps, model.batch_size, model.lr_schedule(0.5)) == (32, 16, 0.0005)
    assert_plays_as(agent, model, pendulum())
    assert_plays_as(model.learn(32), model, pendulum())
    (tmp_path / "Own-v0" / "vecnormalize.pkl").unlink()
    with pytest.raises(ValueError, match="lacks its statistics"):
        gr.load_policy(tmp_path)


def test_episodes_side_by_side_keep_their_own_time_and_frames(tmp_path, zoo):
    agent = gr.load_policy(tmp_path)
    together, alone = Actor(agent, agent.action_space), [Actor(agent, agent.action_space) for _ in range(2)]
    states = [None, None]
    for step, observations in enumerate(np.random.default_rng(0).normal(size=(5, 2, 3))):
        if step == 3:
            states[0] = alone[0].reset()
        actions, states = together.act_batch(observations, None, states)
        np.testing.assert_allclose(actions, [alone[0](observations[0]), alone[1](observations[1])], atol=1e-5)


def test_an_mlp_needs_no_torch(tmp_path, zoo, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    script = "import sys; sys.modules['torch'] = None; import gym_restructure as gr, numpy as np\n"
    script += "print(gr.load_policy('.').predict(np.ones(3))[0][0])"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert float(run.stdout) == pytest.approx(
        Actor(gr.load_policy(tmp_path), zoo.action_space)(np.ones(3))[0]
    )


def test_hyperparameters_are_handed_on(tmp_path):
    env = partial(BitFlippingEnv, 3, True, 3)
    settings = {
        "replay_buffer_class": HerReplayBuffer,
        "replay_buffer_kwargs": {"n_sampled_goal": 2, "goal_selection_strategy": "final"},
        "action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(3), np.full(3, 0.25), theta=0.3),
        "learning_rate": LinearSchedule(0.01, 0.002, 0.5),
        "train_freq": (2, "step"),
        "seed": 0,
        "policy_kwargs": SMALL | {"optimizer_class": torch.optim.AdamW},
    }
    old = SAC(
        "MultiInputPolicy", make_vec_env(env, 2), buffer_size=99, batch_size=4, learning_starts=12, **settings
    )
    new = saved(old.learn(24), tmp_path).to_sb3(env, gamma=0.5)
    assert (new.n_envs, new.batch_size, new.gamma, new.train_freq) == (2, 4, 0.5, old.train_freq)
    assert (new.lr_schedule(0.75), new.replay_buffer.n_sampled_goal) == (pytest.approx(0.006), 2)
    assert (new.action_noise._theta, type(new.actor.optimizer)) == (0.3, torch.optim.AdamW)
    assert new.log_ent_coef == old.log_ent_coef != 0
    assert new.learn(24)._n_updates > 0


def test_a_schedule_that_is_code_is_not_guessed(tmp_path):
    old = PPO("MlpPolicy", pendulum(), learning_rate=lambda left: 0.001 + left**2, **SHORT).learn(16)
    with pytest.warns(UserWarning, match="learning_rate only as code"):
        assert saved(old, tmp_path).to_sb3(pendulum()).learning_rate == 0.001


def test_own_classes_need_the_algorithm_named(tmp_path):
    model = shaken(
        PPO("MlpPolicy", pendulum(), **SHORT | {"policy_kwargs": {"features_extractor_class": Doubling}})
    )
    with pytest.raises(ValueError, match=r"runs code from the file.*name its algorithm"):
        saved(model, tmp_path)
    agent = pickle.loads(pickle.dumps(gr.load_policy(tmp_path, "ppo")))
    for policy in (agent, model, agent.to_sb3(pendulum())):
        assert_plays_as(policy, model, pendulum(), steps=3)


@pytest.mark.parametrize(
    "entry", ["observation_space", "policy_kwargs", "learning_rate", "_last_obs", "weights"]
)
def test_no_pickle_is_run(tmp_path, entry):
    class Marking:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    saved(PPO("MlpPolicy", pendulum(), **SHORT), tmp_path)
    if entry == "weights":
        torch.save({"action_net.weight": Marking()}, file := io.BytesIO())
        rewrite(tmp_path / "model.zip", policy_pth=lambda _: file.getvalue())
    else:
        rewrite(tmp_path / "model.zip", data=with_pickle(entry, pickle.dumps(Marking())))
    try:
        gr.load_policy(tmp_path).to_sb3(pendulum(), learning_rate=0.1)
    except ValueError as error:
        assert "model.zip" in str(error)
    assert not (tmp_path / "mark").exists()


def test_old_files_with_gyms_spaces_shared_layers_and_torchs_first_format(tmp_path):
    model = shaken(PPO("MlpPolicy", pendulum(), **SHORT))
    weights = {
        name.replace("policy_net.0", "shared_net.0").replace("_net.2", "_net.0"): tensor
        for name, tensor in model.policy.state_dict().items()
        if "extractor.value_net.0" not in name
    }
    torch.save(weights, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    space = pickle.dumps(model.observation_space, 3).replace(b"gymnasium.", b"gym.")
    saved(model, tmp_path)
    rewrite(
        tmp_path / "model.zip",
        policy_pth=lambda _: file.getvalue(),
        data=with_pickle("observation_space", space),
    )
    agent = gr.load_policy(tmp_path)
    assert_plays_as(agent, model, pendulum())
    assert_plays_as(agent.to_sb3(pendulum()), model, pendulum())


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "model.zip"
    PPO("MlpPolicy", pendulum(), **SHORT).learn(16).save(path)
    return path


@given(st.sampled_from(["data", "policy_pth"]), st.floats(0, 1), st.binary(max_size=3))
def test_a_damaged_file_opens_or_is_named(small_file, member, place, junk):
    def damage(content):
        at = int(place * len(content))
        return content[:at] + junk + content[at + 2 :]

    path = small_file.with_name("damaged.zip")
    path.write_bytes(small_file.read_bytes())
    rewrite(path, **{member: damage})
    try:
        agent = gr.load_policy(path)
    except ValueError as error:
        assert "damaged.zip" in str(error)
    else:
        assert agent.predict(np.zeros(3))[0].shape == (1,)
