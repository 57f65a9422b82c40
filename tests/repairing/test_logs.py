"""`repair(episodes=)`: logs to start from, or in place of an env."""

from dataclasses import replace

import numpy as np
import pytest
from by_hand import Rail, centre, gist, work
from corridor import Corridor, careful, walk
from repair_worlds import Counted, outcomes

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor

SIMULATOR = {"env_before": Rail(), "free_budget": 2000, "jobs": 1, "seed": 0}


def logs(policy, env, count):
    return [
        replace(Runner(env).play(Actor(policy, env.action_space), seed), seed=None) for seed in range(count)
    ]


def from_a_file(episodes, path, has_rewards):
    columns = {
        "observations": [each.observations[:-1] for each in episodes],
        "next_observations": [each.observations[1:] for each in episodes],
        "actions": [each.actions for each in episodes],
        "timeouts": [np.arange(len(each)) == len(each) - 1 for each in episodes],
        **({"rewards": [each.rewards for each in episodes]} if has_rewards else {}),
    }
    np.savez(path, **{name: np.concatenate(parts) for name, parts in columns.items()})
    return gr.read_episodes(path)


@pytest.mark.parametrize("has_rewards", [True, False])
def test_logs_and_a_simulator_give_a_fix_that_is_called_unverified(has_rewards, tmp_path):
    episodes = from_a_file(logs(centre, Rail(-1.0), 10), tmp_path / "log.npz", has_rewards)
    result = gr.repair(centre, episodes=episodes, **SIMULATOR)
    assert (result.status, result.env_steps, result.after.episodes) == ("unverified", 0, 0)
    assert [change.name for change in result.diagnosis.changes] == ["action_gain[1]"]
    assert result.return_before.episodes == 10 * has_rewards
    assert outcomes(result.policy, Rail(-1.0), episodes=20).all()


@pytest.mark.parametrize("has_rewards", [True, False])
def test_logs_that_show_a_way_round_need_no_simulator(has_rewards, tmp_path):
    env = Corridor()
    episodes = [*logs(walk, env, 20), *logs(careful, env, 20)]
    episodes = episodes if has_rewards else [replace(each, rewards=[]) for each in episodes]
    session = gr.RepairSession(walk, env.observation_space, env.action_space, 0, episodes=episodes, seed=0)
    result = work(session, env)
    assert (result.status, result.explanations) == ("unverified", ["When obs is 1: take action 1 instead."])
    session.save(tmp_path / "session")
    assert gist(gr.load(tmp_path / "session", walk).result()) == gist(result)


def test_logs_save_real_steps_and_are_not_counted_as_any():
    env, episodes = Counted(Rail(-1.0)), logs(centre, Rail(-1.0), 45)
    purposes = []
    result = gr.repair(
        centre, env, episodes=episodes, progress=lambda _, why: purposes.append(why), **SIMULATOR
    )
    assert (result.status, result.env_steps, purposes[0]) == ("repaired", env.steps, "Trying a fix")


def test_logs_of_past_successes_verify_nothing():
    episodes = logs(walk, Corridor(pit=None), 200)
    assert gr.repair(walk, Corridor(), 0, episodes=episodes).status == "inconclusive"
    assert gr.repair(walk, Corridor(), episodes=episodes, seed=0).status != "nothing broken"


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ("log.npz", "as read_episodes gives"),
        ([np.zeros(3)], "Episode 0 is a ndarray"),
        ([gr.Episode([0, 1], [0], [0.0]), gr.Episode([0, 7], [0], [0.0])], "Episode 1 has the observation 7"),
        ([gr.Episode([0, 1], [0], terminated=True)], "no rewards"),
    ],
)
def test_bad_logs_are_named_before_any_step(episodes, message):
    env = Counted(Corridor())
    with pytest.raises((TypeError, ValueError), match=message):
        gr.repair(walk, env, episodes=episodes)
    assert not env.steps
