"""The shared base: files, spaces, episodes, policies and descriptions."""

import io
import json
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.core.spaces import Components, key_function, space_from_json, space_to_json
from gym_restructure.descriptions import description_from_recipe, offered_description
from gym_restructure.io.archive import Archive, atomic_write, open_archive, write_archive

NESTED = spaces.Dict(
    {
        "arm": spaces.Box(-np.inf, 1, (2,)),
        "parts": spaces.Tuple(
            (spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(1))
        ),
    }
)


def test_importing_loads_nothing_heavy():
    heavy = ["torch", "numba", "pybullet", "pyswip", "matplotlib", "scipy"]
    code = f"import sys, gym_restructure.cli; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_spaces_survive_json_and_name_their_components():
    assert space_from_json(json.loads(json.dumps(space_to_json(NESTED)))) == NESTED
    components = Components(NESTED)
    assert components.names == ["arm_0", "arm_1", "parts_0", "parts_1_0", "parts_1_1", "parts_2_0"]
    value = {"arm": np.array([0.5, 1], np.float32), "parts": (-1, np.array([1, 4]), np.array([0]))}
    assert components.vector(value).tolist() == [0.5, 1, -1, 1, 4, 0]
    assert key_function(NESTED)(value) == key_function(NESTED)({"arm": [0.5, 1], "parts": (-1, [1, 4], [0])})


@given(position=st.integers(0, 10_000), byte=st.integers(0, 255), cut=st.booleans())
def test_a_damaged_file_is_refused_or_read_unchanged(tmp_path_factory, position, byte, cut):
    path = tmp_path_factory.mktemp("archive") / "file.zip"
    write_archive(path, Archive("thing", {"name": "é"}, {"numbers": np.arange(50)}))
    content = bytearray(path.read_bytes())
    position %= len(content)
    content[position:] = b"" if cut else bytes([byte]) + content[position + 1 :]
    path.write_bytes(content)
    try:
        with open_archive(path) as archive:
            read = archive.kind, archive.data, archive.arrays["numbers"].tolist()
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        assert read == ("thing", {"name": "é"}, list(range(50)))


@pytest.mark.parametrize(
    ("version", "array", "message"), [(3, np.zeros(1), "upgrade"), (1, np.array([print]), "allow_pickle")]
)
def test_newer_and_pickled_files_are_refused(tmp_path, version, array, message):
    member = io.BytesIO()
    np.save(member, array)
    with zipfile.ZipFile(tmp_path / "file.zip", "w") as zipped:
        meta = {"format": "gym-restructure", "version": version, "kind": "thing", "data": {}}
        zipped.writestr("meta.json", json.dumps(meta))
        zipped.writestr("array.npy", member.getvalue())
    with pytest.raises(ValueError, match=message), open_archive(tmp_path / "file.zip"):
        pass


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(OSError, match="No space"), atomic_write(tmp_path / "file") as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_observations_are_copied_from_an_env_that_reuses_its_buffer():
    buffer = np.zeros(4, np.float32)

    def reuse(observation):
        buffer[:] = observation
        return buffer

    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), reuse, None)
    episode = Runner(env).play(Actor(lambda observation: 0, env.action_space), seed=0, max_steps=3)
    assert episode.truncated
    assert len({observation.tobytes() for observation in episode.observations}) == 4


def test_a_change_is_named_although_the_env_makes_it_to_the_action_in_place():
    def halve(action):
        action *= 0.5
        return action

    def swing(observation):
        return np.float32([np.clip(-2 * observation[1] - 0.5 * observation[2], -2, 2)])

    env = gym.wrappers.TransformAction(gym.make("Pendulum-v1"), halve, None)
    episode = Runner(env).play(Actor(swing, env.action_space), seed=0, max_steps=5)
    np.testing.assert_array_equal(episode.actions, list(map(swing, episode.observations[:-1])))
    (change,) = gr.diagnose(swing, env, env_before=gym.make("Pendulum-v1"), budget=100, seed=0).changes
    assert change.name.startswith("action_gain") and change.after == pytest.approx(0.5, abs=0.01)


def test_a_description_is_found_only_through_wrappers_that_keep_its_meaning():
    env = gym.make("gym_restructure:BlocksWorld-v0")
    assert offered_description(gym.wrappers.RecordEpisodeStatistics(env)) is env.unwrapped.description
    assert offered_description(gym.wrappers.TransformObservation(env, lambda obs: obs[::-1], None)) is None


def test_a_file_cannot_name_code_to_run():
    with pytest.raises(ValueError, match="Unknown description"):
        description_from_recipe("os:getcwd", {})
