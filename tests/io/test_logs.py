import csv
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import gym_restructure as gr

TABLE = """\
obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminal,timeout
0.5,-1.25,1,1.5,0.75,2,0,0
0.75,2,0,-1,1.125,3,1,0
0.25,0,2,0.5,0.5,1,0,1
"""
EXPECTED = [
    ([[0.5, -1.25], [0.75, 2], [1.125, 3]], [1, 0], [1.5, -1], True, False),
    ([[0.25, 0], [0.5, 1]], [2], [0.5], False, True),
]
ARRAYS = {
    "observations": [[0.5, -1.25], [0.75, 2], [0.25, 0]],
    "actions": [1, 0, 2],
    "rewards": [1.5, -1, 0.5],
    "next_observations": [[0.75, 2], [1.125, 3], [0.5, 1]],
    "terminals": [False, True, False],
    "timeouts": [False, False, True],
}


def plain(episodes):
    return [
        (
            np.array(e.observations).tolist(),
            np.array(e.actions).tolist(),
            e.rewards,
            e.terminated,
            e.truncated,
        )
        for e in episodes
    ]


def read_text(folder, text, encoding="utf-8", **options):
    (folder / "log.csv").write_bytes(text.encode(encoding))
    return gr.read_episodes(folder / "log.csv", **options)


def read_arrays(folder, env=None, **changes):
    np.savez(folder / "log.npz", **{k: v for k, v in (ARRAYS | changes).items() if v is not None})
    return gr.read_episodes(folder / "log.npz", env)


def test_arrays_are_read_from_a_file_or_a_folder(tmp_path):
    episodes = read_arrays(tmp_path)
    assert plain(episodes) == EXPECTED
    assert type(episodes[0].actions[0]) is int
    (tmp_path / "arrays").mkdir()
    for name, array in ARRAYS.items():
        np.save(tmp_path / "arrays" / name, array)
    assert plain(gr.read_episodes(tmp_path / "arrays")) == EXPECTED


def test_dones_that_are_timeouts_do_not_terminate(tmp_path):
    assert plain(read_arrays(tmp_path, terminals=None, dones=[0, 1, 1])) == EXPECTED


def test_a_gap_ends_an_episode_unfinished_and_absent_rewards_are_not_made_up(tmp_path):
    episodes = read_arrays(tmp_path, terminals=[0, 0, 0], timeouts=None, rewards=None)
    assert [(len(each), each.finished, each.rewards) for each in episodes] == [(2, False, []), (1, False, [])]


def test_one_row_for_each_observation(tmp_path):
    episodes = read_text(tmp_path, "episode,state,action\na,0,1\na,4,2\na,8,\nb,0,3\nb,1,\n")
    assert [(each.observations, each.actions) for each in episodes] == [([0, 4, 8], [1, 2]), ([0, 1], [3])]


def test_a_folder_of_logs_is_read_in_the_order_of_their_numbers(tmp_path):
    for number in (10, 2):
        (tmp_path / f"run-{number}.csv").write_text(
            f"obs,action,next_obs,done,success\n0,{number},1,1,True\n"
        )
    episodes = gr.read_episodes(tmp_path)
    assert [(each.actions, each.info) for each in episodes] == [([n], {"is_success": True}) for n in (2, 10)]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE + "# the battery ran out\n",
        "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace(".", ","),
        "# " + TABLE.replace(",", "  "),
        "Observations, actions\nÉté 2024\n\n" + TABLE.replace("\n", ",,\n,,,\n\n"),
        TABLE.upper().replace(",", " , ").replace("-", "\N{MINUS SIGN}"),
        TABLE.replace("_0", "[1]").replace("_1", "[2]").replace(",1,0\n", ",TRUE,false\n"),
        TABLE.replace("_0", "_x").replace("_1", "_speed"),
        TABLE.replace("\n0.25", "\n" + TABLE.splitlines()[0] + "\n0.25"),
        "\n".join(",".join(["note", *line.split(",")[::-1]]) for line in TABLE.splitlines()),
        ',obs,action,reward,next_obs,terminated,truncated\n0,[0.5 -1.25],1,1.5,"[0.75,\n 2.]",False,False\n'
        "1,[0.75 2.],0,-1,[1.125 3.],True,False\n2,[0.25 0.],2,0.5,[0.5 1.],False,True\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert plain(read_text(tmp_path, text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line names the columns"),
        (TABLE.splitlines()[0], "no steps"),
        (TABLE.replace("1.125", "NaN"), "next_observations hold NaN or a blank in line 3"),
        (TABLE.replace("1.125", ""), "blank in line 3"),
        (TABLE.replace("1.125", "n/a"), "next_obs_0 is 'n/a' in line 3"),
        (TABLE.replace("1.125", "1,125"), "line 3 has 9 cells.*decimal commas"),
        (TABLE.replace("1.125", '"1,125"'), "one decimal mark"),
        ('obs,action,next_obs,done\n"1,125",0,3,1\n', "decimal or thousands"),
        (TABLE.replace("\n0.25", "\n#N/A"), "obs_0 is '#N/A' in line 4"),
        (TABLE[:-6], "line 4 has 6 cells"),
        (TABLE.replace("obs_1", "obs_2"), "a column is missing"),
        (TABLE.replace("reward", "action"), "name the same thing"),
        (TABLE.replace("reward", "action_source"), "unclear which"),
        (TABLE.replace("terminal,timeout", "a,b"), "no terminals"),
        (TABLE.replace(",1,0\n", ",2,0\n"), "terminals hold 2.0 in line 3"),
    ],
)
def test_a_wrong_table_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, text)


def test_other_encodings(tmp_path):
    assert plain(read_text(tmp_path, "Été\n" + TABLE, "cp1252")) == EXPECTED
    with pytest.raises(ValueError, match="UTF-16"):
        read_text(tmp_path, TABLE, "utf-16")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [1, 0]}, r"actions have shape \(2,\) and its observations \(3, 2\)"),
        ({"next_observations": np.zeros((3, 3))}, r"next_observations have shape \(3, 3\)"),
        ({"terminals": np.zeros((3, 4))}, "one number a step"),
        ({"rewards": [0, np.inf, 0]}, "rewards hold inf in row 1"),
        ({"actions": None}, "no actions. It has: observations"),
        ({"actions": np.array([{}, {}, {}])}, "Python objects"),
        ({"env": gym.make("CartPole-v1")}, r"shape \(2,\), but the env's have \(4,\)"),
        ({"env": gym.make("MountainCar-v0"), "actions": [1, 3, 0]}, "hold 3 in row 1"),
    ],
)
def test_wrong_arrays_are_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        read_arrays(tmp_path, **changes)


def test_an_env_gives_the_shapes_and_dtypes(tmp_path):
    first = read_text(tmp_path, TABLE, env=gym.make("MountainCarContinuous-v0"))[0]
    assert first.actions[0].shape == (1,)
    assert first.actions[0].dtype == first.observations[0].dtype == np.float32


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=5), min_size=1),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
)
def test_any_numbers_come_back_exactly(tmp_path_factory, paths, marks):
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=marks[0])
        writer.writerow(["obs_0", "action_0", "next_obs_0", "done"])
        for values in paths:
            for step in range(len(values) - 1):
                row = values[step], -values[step], values[step + 1], step == len(values) - 2
                writer.writerow([str(cell).replace(".", marks[1]) for cell in row])
    assert [np.ravel(each.observations).tolist() for each in gr.read_episodes(path)] == paths


def test_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = gym.spaces.Dict(position=gym.spaces.Box(0, 9, (1,)), room=gym.spaces.Discrete(3))
    buffer = EpisodeBuffer(
        observations={"position": np.float32([[1], [2], [3]]), "room": np.array([0, 0, 2])},
        actions=np.array([1, 0]),
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={"is_success": np.array([False, False, True])},
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Minari asks for an author, a description and so on.
        dataset = minari.create_dataset_from_buffers(
            "own/rooms-v0", [buffer], observation_space=space, action_space=gym.spaces.Discrete(2)
        )
    for source in (dataset, "own/rooms-v0", tmp_path / "own" / "rooms-v0"):
        (episode,) = gr.read_episodes(source)
        assert episode.observations[-1] == {"position": [3], "room": 2}
        assert (episode.actions, episode.rewards, episode.terminated) == ([1, 0], [0, 1], True)
        assert [info["is_success"] for info in episode.infos] == [False, True]
    with pytest.raises(FileNotFoundError):
        gr.read_episodes("own/halls-v0")
