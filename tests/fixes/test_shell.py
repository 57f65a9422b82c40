"""Exporting from the shell, and naming a network's preprocessing in a TOML file."""

import json
import runpy

import gymnasium as gym
import pytest
from repair_worlds import blocks, outcomes, stacker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_restructure.cli import main
from gym_restructure.experiments.comparison_file import read_comparison_file

ARGUMENTS = ["repair", "--env", "BlocksWorld-v0", "--env-kwargs", "no_on_to_on=true", "--json"]
ARGUMENTS += ["--policy", "repair_worlds:stacker", "--export"]


def test_the_exported_module_mends_the_blocks(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main([*ARGUMENTS, "fix.py"]) == 0
    assert json.loads(capfd.readouterr().out)["exported"] == "fix.py"
    assert outcomes(runpy.run_path("fix.py")["Repaired"](stacker), blocks()).all()


def test_a_wrong_name_is_refused_before_the_repair_and_a_refused_export_loses_no_repair(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    assert main([*ARGUMENTS, "fix.txt"]) != 0
    assert not list(tmp_path.iterdir())
    assert main([*ARGUMENTS, "policy.onnx"]) != 0
    assert "cannot be exported to ONNX" in capfd.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["repair.zip"]


def test_a_toml_file_names_the_statistics_and_the_frames(tmp_path):
    normalised = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    PPO("MlpPolicy", VecFrameStack(normalised, 2), device="cpu").save(tmp_path / "model.zip")
    (tmp_path / "elsewhere").mkdir()
    normalised.save(tmp_path / "elsewhere" / "moments.pkl")
    text = 'env = "CartPole-v1"\nbudget = 10\n'
    text += 'old_policy = {path = "model.zip", frame_stack = 2, statistics = %s}'
    (tmp_path / "a.toml").write_text(text % '"elsewhere/moments.pkl"')
    policy = read_comparison_file(tmp_path / "a.toml")[0].old_policy(0)
    assert [type(step).__name__ for step in policy.preprocessing] == ["Normalize", "FrameStack"]
    assert policy.observation_space.shape == gym.make("CartPole-v1").observation_space.shape
    (tmp_path / "a.toml").write_text(text % "true")
    with pytest.raises(ValueError, match="statistics = true"):
        read_comparison_file(tmp_path / "a.toml")
