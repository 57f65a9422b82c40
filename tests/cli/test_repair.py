import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from by_hand import Rail, centre, work
from repair_worlds import Plane, blocks, outcomes
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import gym_restructure as gr
from gym_restructure.cli import main
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.tabular import QRule, TabularAgent


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = TabularAgent(QRule(learning_rate=1.0, rate_decay=0.0), blocks(3, changed=False), seed=0).learn(
        5000
    )
    agent.save("old.zip")
    return agent


def run(capfd, *arguments):
    status = main(["repair", *arguments, "--json"])
    return status, json.loads(capfd.readouterr().out)


@pytest.mark.parametrize(
    "kwargs", [["n_blocks=3", "no_on_to_on=true"], ['{"n_blocks": 3, "no_on_to_on": true}']]
)
def test_it_repairs_saves_and_overwrites_nothing(old, capfd, kwargs):
    for name in ("repair.zip", "repair-2.zip"):
        status, result = run(capfd, "--env", "BlocksWorld-v0", "--env-kwargs", *kwargs, "--policy", "old.zip")
        assert (status, result["status"], result["saved"]) == (0, "repaired", name)
    assert outcomes(gr.load("repair.zip", old), blocks(3)).all()


def test_out_replaces_an_earlier_repair_and_no_other_file(old, capfd, tmp_path):
    arguments = ["--env", "BlocksWorld-v0", "--env-kwargs", "n_blocks=3", "--policy", "old.zip", "--out"]
    assert [run(capfd, *arguments, "mine")[0] for _ in range(2)] == [0, 0]
    old.save("other.zip")
    (tmp_path / "env.py").write_text("mine")
    for name in ("other.zip", "env.py"):
        before = (tmp_path / name).read_bytes()
        assert "is not a repair" in run(capfd, *arguments, name)[1]["error"]
        assert (tmp_path / name).read_bytes() == before


def test_a_policy_in_a_module_and_a_factory_that_makes_no_env(old, capfd, tmp_path):
    (tmp_path / "mine.py").write_text("from corridor import Corridor\nnothing = dict")
    assert run(capfd, "--env", "mine.py:Corridor", "--policy", "corridor:walk")[1]["status"] == "repaired"
    assert "Gymnasium env" in run(capfd, "--env", "mine.py:nothing", "--policy", "old.zip")[1]["error"]


def test_false_is_not_read_as_text(old, capfd):
    kwargs = ["--env-kwargs", "n_blocks=3", "no_on_to_on=False"]
    assert (
        run(capfd, "--env", "BlocksWorld-v0", *kwargs, "--policy", "old.zip")[1]["status"] == "nothing broken"
    )


@pytest.mark.parametrize("command", [["repair"], ["diagnose", "--env-before", "CartPole-v1"]])
def test_statistics_can_be_named_or_waived(tmp_path, monkeypatch, capfd, command):
    monkeypatch.chdir(tmp_path)
    envs = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    PPO("MlpPolicy", envs, n_steps=16, batch_size=16, n_epochs=1, seed=0).learn(16).save("model.zip")
    envs.save("kept.bin")
    command = [*command, "--env", "CartPole-v1", "--policy", "model.zip", "--budget", "30"]
    assert main(command) == 1
    assert "--no-statistics" in capfd.readouterr().err
    assert main([*command, "--statistics", "kept.bin"]) == main([*command, "--no-statistics"]) == 0
    assert main([*command, "--statistics", "kept.bin", "--no-statistics"]) == 1


def test_an_sb3_file_in_an_env_of_ones_own(old, capfd, tmp_path):
    PPO("MlpPolicy", Plane(), seed=0).save("model.zip")
    (tmp_path / "mine.py").write_text("from repair_worlds import Plane\n")
    arguments = ["--env", "mine.py:Plane", "--policy", "model.zip", "--algo", "ppo", "--min-return", "0"]
    status, result = run(capfd, *arguments, "--budget", "100")
    assert (status, result["env_steps"]) == (0, 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "BlockWorld-v0"], "BlocksWorld"),
        (["--env", "BlocksWorld-v0"], "observation_space"),
        (["--env", "BlocksWorld-v0", "--env-kwargs", "n_blocks"], "NAME=VALUE"),
        (["--env", "BlocksWorld-v0", "--env-kwargs", "{n_blocks: 3}"], "not valid JSON"),
        (["--env", "BlocksWorld-v0", "--out", "old"], "old policy's own file"),
        (["--env", "BlocksWorld-v0", "--min-return", "nan"], "expected a number"),
    ],
)
def test_mistakes_are_named(old, capfd, arguments, message):
    status, result = run(capfd, *arguments, "--policy", "old.zip")
    assert status == 1
    assert message in result["error"]


ROBOT = """
import os, signal
import gymnasium as gym
from by_hand import Rail, centre
from corridor import Corridor, walk

class Robot(gym.Wrapper):
    '''Writes a dot for each step, and sends its own process a signal in the midst of an episode.'''

    def __init__(self):
        super().__init__(Rail(-1.0))

    def step(self, action):
        with open("steps", "a") as file:
            file.write(".")
        if os.path.getsize("steps") == 205:
            os.kill(os.getpid(), getattr(signal, os.environ["SIGNAL"]))
        return self.env.step(action)

def push(obs):
    return 1

def jumps(obs, action):
    return action == 1
"""
ON_THE_ROBOT = ["--env", "robot.py:Robot", "--policy", "robot.py:centre"]


@pytest.fixture
def robot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    (tmp_path / "robot.py").write_text(ROBOT)


@pytest.mark.parametrize(("name", "lost"), [("SIGKILL", 5), ("SIGTERM", 0), ("SIGINT", 0)])
def test_a_signal_ends_the_command_and_loses_one_episode_at_most(robot, capfd, monkeypatch, name, lost):
    monkeypatch.setenv("SIGNAL", name)
    command = [sys.executable, "-m", "gym_restructure", "repair", *ON_THE_ROBOT]
    stopped = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    )
    # A shell leaves its loop only if the command dies of the signal.
    assert stopped.returncode == -getattr(signal, name)
    assert "repair.session.zip" in stopped.stderr
    assert Path("repair.zip").exists() == (name != "SIGKILL")

    resuming = [*ON_THE_ROBOT, "--resume", "repair.session.zip"]
    assert "begun without --max-failures" in run(capfd, *resuming, "--max-failures", "3")[1]["error"]
    status, result = run(capfd, *resuming)
    assert (status, result["status"]) == (0, "repaired")
    assert result["env_steps"] == Path("steps").stat().st_size - lost


def test_a_run_that_used_its_budget_keeps_its_session_and_goes_on(robot, capfd):
    arguments = ["--env", "robot.py:Corridor", "--policy", "robot.py:walk", "--budget"]
    first = run(capfd, *arguments, "20")[1]
    assert (first["env_steps"], first["session"]) == (20, "repair.session.zip")
    assert "only be raised" in run(capfd, *arguments, "10", "--resume", first["session"])[1]["error"]
    second = run(capfd, *arguments, "5000", "--resume", first["session"])[1]
    assert (second["status"], second["budget"], "session" in second) == ("repaired", 5000, False)


def test_a_finished_or_mistaken_run_leaves_no_session_behind(robot, capfd):
    arguments = ["--env", "robot.py:Corridor", "--policy"]
    assert run(capfd, *arguments, "robot.py:walk")[0] == 0
    assert run(capfd, *arguments, "robot.py:walk", "--level", "2")[0] == 1
    assert not list(Path().glob("*session*"))


def test_a_repaired_policy_is_repaired_again_into_one_file(robot, capfd):
    arguments = ["--env", "robot.py:Rail", "--policy", "robot.py:centre", "--env-attr"]
    assert run(capfd, *arguments, "gain=-1", "--out", "first")[1]["status"] == "repaired"
    assert run(capfd, *arguments, "gain=-1", "--fix", "first.zip")[1]["status"] == "nothing broken"
    assert run(capfd, *arguments, "gain=1", "--fix", "first.zip", "--out", "both")[1]["status"] == "repaired"
    assert outcomes(gr.load("both.zip", centre), Rail(), episodes=20).all()
    assert "--fix first.zip" in run(capfd, "--env", "robot.py:Rail", "--policy", "first.zip")[1]["error"]


def test_an_attribute_is_set_in_the_changed_env_alone(robot, capfd):
    arguments = ["--env", "CartPole-v1", "--policy", "robot.py:push", "--budget", "40", "--env-attr"]
    before = ["--env-before", "CartPole-v1", "--target", "1"]
    (change,) = run(capfd, *arguments, "length=1.5", *before)[1]["diagnosis"]["changes"]
    assert (change["name"], change["before"], change["after"]) == (
        "length",
        0.5,
        pytest.approx(1.5, rel=0.02),
    )
    assert "no such attribute" in run(capfd, *arguments, "lenght=1.5")[1]["error"]


def test_logs_alone_give_an_unverified_fix(robot, capfd):
    episodes = [Runner(Rail(-1.0)).play(Actor(centre, Rail.action_space), seed) for seed in range(10)]
    rows = [
        [*episode.observations[step], *episode.actions[step], *episode.observations[step + 1], step == 9]
        for episode in episodes
        for step in range(10)
    ]
    header = "obs_0,obs_1,act_0,act_1,next_obs_0,next_obs_1,timeout"
    np.savetxt("log.csv", rows, "%.9g", ",", header=header, comments="")
    result = run(
        capfd, "--policy", "robot.py:centre", "--episodes", "log.csv", "--env-before", "robot.py:Rail"
    )[1]
    assert (result["status"], result["env_steps"]) == ("unverified", 0)
    assert outcomes(gr.load(result["saved"], centre), Rail(-1.0), episodes=20).all()


def test_limits_from_the_shell(robot, capfd):
    arguments = ["--env", "robot.py:Corridor", "--policy", "robot.py:walk", "--forbid", "robot.py:jumps"]
    result = run(capfd, *arguments, "--max-failures", "20")[1]
    assert (result["status"], result["failed_episodes"]) == ("nothing helped", 20)


def test_a_session_with_a_simulator_resumes(old, capfd):
    env = blocks(3)
    session = gr.RepairSession(
        old, env.observation_space, env.action_space, env_before=blocks(3, False), seed=0
    )
    work(session, env, 5, seeded=True)
    session.save("night.zip")
    arguments = [
        "--env",
        "BlocksWorld-v0",
        "--env-kwargs",
        "n_blocks=3",
        "no_on_to_on=true",
        "--policy",
        "old.zip",
    ]
    before = ["--env-before", "BlocksWorld-v0", "--env-before-kwargs", "n_blocks=3"]
    result = run(capfd, *arguments, *before, "--resume", "night.zip")[1]
    assert (result["status"], result["env_steps"]) == ("repaired", gr.resume(session, env).env_steps)
