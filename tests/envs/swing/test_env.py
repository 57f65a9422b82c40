import copy
import gc
import math
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from gym_restructure.envs.swing.env import GiantSwingEnv
from gym_restructure.tabular import PAPER_LS, TabularAgent

both_engines = pytest.mark.parametrize("engine", ["numba", "pybullet"])
HOLD = 2
ACTIONS = np.random.default_rng(0).integers(3, size=500).tolist()


def make(engine="numba", **settings):
    return gym.make("gym_restructure:GiantSwing-v0", engine=engine, **settings)


def observe(state, **settings):
    return make(**settings).reset(options={"state": state})[0]


def play(env, actions=ACTIONS[:20]):
    return [env.step(action) for action in actions]


@both_engines
@pytest.mark.parametrize("observation", ["discrete", "continuous"])
def test_passes_both_checkers_without_warnings(engine, observation):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    env = make(engine, observation=observation, random_start=True).unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
        check_for_sb3(env)


@pytest.mark.parametrize(
    ("state", "bins"),
    [
        ((0, 0, 0, 0), (3, 1, 1)),
        ((-0.01, -0.01, -1.01, 0), (2, 0, 0)),
        ((math.pi - 0.01, 0.53, 1, 0), (5, 2, 2)),
        ((math.pi + 0.01, 0.52, -1, 0), (0, 1, 1)),
        ((1.1 - 10 * math.tau, 0, 0.99, 50), (4, 1, 1)),
    ],
)
def test_numbers_the_54_states(state, bins):
    angle, speed, hip = bins
    assert observe(state) == (3 * angle + speed) * 3 + hip
    features = GiantSwingEnv("numba").features(observe(state))
    assert features == {"bar_angle_bin": angle, "bar_speed_bin": speed, "hip_angle_bin": hip}


@both_engines
def test_bins_are_configurable(engine):
    env = make(engine, angle_bins=4, speed_edges=[-5, 0, 0.5, 5], hip_edges=[], gravity=0, bar_damping=0)
    assert env.observation_space == gym.spaces.Discrete(20)
    assert env.reset(options={"state": (-0.1, 0, 1, 0)})[0] == 1 * 5 + 3
    assert env.step(HOLD)[0] == 2 * 5 + 3


def test_continuous_observations_wrap_their_angles():
    observation = observe((3 * math.tau + 1, -0.25, 2, -3), observation="continuous")
    features = GiantSwingEnv("numba", "continuous").features(observation)
    assert features == pytest.approx({"bar_angle": 1, "hip_angle": -0.25, "bar_speed": 2, "hip_speed": -3})


@both_engines
@pytest.mark.parametrize(
    ("bar", "hip", "reward"), [(0, 0, 0), (math.pi, 0, 1), (-math.pi / 2, 0, 0.5), (0, math.pi / 3, 1 / 6)]
)
def test_the_reward_is_the_toes_angle(engine, bar, hip, reward):
    env = make(engine, gravity=0)
    env.reset(options={"state": (bar, hip, 0, 0)})
    assert env.step(HOLD)[1] == pytest.approx(reward)


@both_engines
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("terminate", [False, True])
def test_success_is_a_net_full_turn_from_the_start(engine, direction, terminate):
    env = make(engine, gravity=0, bar_damping=0, terminate_on_success=terminate)
    env.reset(options={"state": (3, 0, direction * 0.3 * math.tau / 0.2, 0)})
    steps = play(env, [HOLD] * 4)
    assert [info["turns"] * direction for *_, info in steps] == pytest.approx([0.3, 0.6, 0.9, 1.2])
    assert [info["is_success"] for *_, info in steps] == [False, False, False, True]
    assert [step[2] for step in steps] == [False, False, False, terminate]
    assert env.reset()[1] == {"turns": 0, "is_success": False}
    assert not env.step(HOLD)[4]["is_success"]


def test_success_stands_when_the_robot_swings_back():
    env = make(bar_damping=0.02)
    env.reset(options={"state": (1, 0, 14.5, 0)})
    infos = [step[4] for step in play(env, [HOLD] * 40)]
    assert infos[-1]["turns"] < 1 < max(info["turns"] for info in infos)
    assert infos[-1]["is_success"]


def test_a_set_is_a_thousand_steps_and_random_play_does_not_turn():
    env = make()
    env.reset()
    steps = play(env, ACTIONS * 2)
    assert [step[3] for step in steps] == [False] * 999 + [True]
    assert not steps[-1][4]["is_success"]


def test_random_starts_fill_their_range():
    env = make(random_start=True, observation="continuous")
    env.reset(seed=0)
    starts = np.array([env.reset()[0] for _ in range(2000)])
    assert starts.min(axis=0) == pytest.approx([-math.pi, -math.pi / 6, -3, 0], abs=0.03)
    assert starts.max(axis=0) == pytest.approx([math.pi, math.pi / 3, 3, 0], abs=0.03)


@both_engines
def test_a_used_env_repeats_a_fresh_one_exactly(engine):
    fresh, used = make(engine, random_start=True), make(engine, random_start=True)
    used.reset(seed=1)
    play(used, ACTIONS)
    assert fresh.reset(seed=2) == used.reset(seed=2)
    assert play(fresh, ACTIONS) == play(used, ACTIONS)


@both_engines
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_carries_on_and_never_harms_the_original(engine, duplicate):
    env = make(engine, random_start=True)
    env.reset(seed=0)
    env.unwrapped.set_robot(servo_speed=4)
    play(env)
    closed, collected = duplicate(env), duplicate(env)
    expected = play(closed)
    assert play(collected) == expected
    assert closed.reset() == collected.reset()
    closed.close()
    del collected
    gc.collect()
    assert play(env) == expected


def test_closing_twice_spares_an_env_that_took_over_the_client_number():
    first, second, reference = make("pybullet"), make("pybullet"), make("pybullet")
    for env in (first, second, reference):
        env.reset()
    play(first)
    first.close()
    steps = play(second)
    first.close()
    del first
    gc.collect()
    assert steps + play(second) == play(reference) + play(reference)


def test_no_client_is_left_open():
    import pybullet

    def open_clients():
        gc.collect()
        return sum(pybullet.isConnected(client) for client in range(1024))

    before, kept = open_clients(), []
    for round_number in range(10):
        env = make("pybullet")
        env.reset()
        env.step(0)
        env.unwrapped.set_robot(gravity=5)
        env.step(0)
        if round_number % 2:
            env.close()
            kept.append(env)
    assert open_clients() == before


def test_the_spec_rebuilds_the_constructors_robot():
    settings = {"speed_edges": (-2, 2), "random_start": True, "servo_torque": 0.6}
    env = make(**settings)
    env.unwrapped.set_robot(servo_torque=1)
    rebuilt, expected = gym.make(EnvSpec.from_json(env.spec.to_json())), make(**settings)
    assert rebuilt.reset(seed=0) == expected.reset(seed=0)
    assert play(rebuilt) == play(expected)


def test_takes_numpy_actions():
    env, reference = make(), make()
    assert env.reset() == reference.reset()
    assert play(env, [np.array(1), np.int8(0), np.uint64(2)]) == play(reference, [1, 0, 2])


@pytest.mark.parametrize("action", [1.5, 1.0, -1, 3, None, "0", np.array([0, 1])])
def test_refuses_bad_actions(action):
    env = GiantSwingEnv("numba")
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 2"):
        env.step(action)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("engine", "ode"),
        ("observation", "pixels"),
        ("random_start", "false"),
        ("terminate_on_success", "no"),
        ("angle_bins", 0),
        ("angle_bins", 10**30),
        ("speed_edges", [1, -1]),
        ("speed_edges", 3),
        ("hip_edges", [math.nan]),
        ("hip_edges", "ab"),
        ("leg_mass", 0),
        ("leg_mass", 10**400),
        ("gravity", math.nan),
        ("servo_speed", "5"),
        ("bar_damping", 50),
        ("servo_sped", 5),
        ("render_mode", "ansi"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refuses_bad_settings_by_name(name, value):
    with pytest.raises(ValueError, match=f"{name}.*expected"):
        GiantSwingEnv(**{name: value})


def test_a_refused_change_changes_nothing():
    env, reference = make(), make()
    assert env.reset() == reference.reset()
    with pytest.raises(ValueError, match="servo_torque=-1"):
        env.unwrapped.set_robot(gravity=1, servo_torque=-1)
    assert play(env) == play(reference)


@pytest.mark.parametrize(
    "options", [{"state": [0, 0]}, {"state": [math.nan] * 4}, {"state": [0, 0, 101, 0]}, {"stat": [0] * 4}]
)
def test_refuses_bad_starts(options):
    with pytest.raises(ValueError, match=r"stat.*expected"):
        make().reset(options=options)


def test_a_frame_shows_where_the_robot_is():
    env = make(render_mode="rgb_array")
    env.reset(options={"state": (math.pi / 2, math.pi / 2, 0, 0)})  # the body to the right, the leg upwards
    frame = env.render()
    assert (frame.shape, frame.dtype) == ((320, 320, 3), np.uint8)
    assert tuple(frame[160, 200]) == (0x00, 0x72, 0xB2)
    assert tuple(frame[110, 232]) == (0xE6, 0x9F, 0x00)


@both_engines
def test_records_video(engine, tmp_path):
    from moviepy.video.io.VideoFileClip import VideoFileClip

    env = gym.wrappers.RecordVideo(make(engine, render_mode="rgb_array"), str(tmp_path / "videos"))
    env.reset()
    play(env, ACTIONS[:9])
    env.close()
    with VideoFileClip(str(next(tmp_path.glob("videos/*.mp4")))) as clip:
        assert (clip.fps, clip.duration) == (5, pytest.approx(2, abs=0.25))


def run_script(folder, source):
    script = folder / "script.py"
    script.write_text(source)
    result = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_without_pybullet_it_runs_on_numba_and_names_the_extra(tmp_path):
    source = """
import sys
sys.modules["pybullet"] = None
import gymnasium as gym
env = gym.make("gym_restructure:GiantSwing-v0")
env.reset()
print(env.unwrapped.engine, env.step(1)[0])
try:
    gym.make("GiantSwing-v0", engine="pybullet")
except gym.error.DependencyNotInstalled as error:
    print(error)
"""
    printed = run_script(tmp_path, source)
    assert printed.startswith("numba 30\n")
    assert "gym-restructure[pybullet]" in printed


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_workers_find_the_env_and_change_their_robots(start_method):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    workers = make_vec_env(
        "gym_restructure:GiantSwing-v0",
        n_envs=2,
        env_kwargs={"observation": "continuous", "servo_torque": 50},
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": start_method},
    )
    try:
        workers.reset()
        workers.env_method("set_robot", servo_speed=2, indices=[0])
        workers.env_method("set_robot", servo_speed=4, indices=[1])
        assert workers.step(np.array([0, 0]))[0][:, 1] == pytest.approx([0.4, 0.8])
    finally:
        workers.close()


@pytest.mark.parametrize("terminate", [False, True])
def test_an_agent_learns_the_same_compiled_as_stepped(terminate):
    def learn(compiled):
        env = make(random_start=True, terminate_on_success=terminate, max_episode_steps=200, servo_speed=7)
        agent = TabularAgent(PAPER_LS, env, seed=0).learn(9_050, compiled=compiled)
        values = [agent.values(state).tolist() for state in range(54)]
        return agent.last_episodes.successes.tolist(), values, env.unwrapped.state, play(env), env.reset()

    stepped = learn(compiled=False)
    assert set(stepped[0]) == {0, 1}
    assert learn(compiled=True) == stepped


@pytest.mark.parametrize("settings", [{"engine": "pybullet"}, {"render_mode": "human"}])
def test_the_compiled_loop_never_stands_in_for_pybullet_or_a_window(settings):
    assert GiantSwingEnv(**{"engine": "numba", **settings}).compiled_dynamics() is None
