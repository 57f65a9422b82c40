import json

import numpy as np
import pytest

from gym_restructure.cli import main
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.envs.blocks import BlocksWorldEnv
from gym_restructure.papers.restructuring_world import ChangedWorld, changed_env
from gym_restructure.tabular import PAPER_PROFIT_SHARING, TabularAgent


@pytest.fixture(scope="module")
def old():
    return TabularAgent(PAPER_PROFIT_SHARING, BlocksWorldEnv(), seed=0).learn(episodes=5_000)


def test_the_exact_score_is_that_of_playing_every_start(old):
    world, runner = ChangedWorld(), Runner(changed_env())
    actor = Actor(old, runner.env.action_space)
    played = [runner.play(actor, options={"state": state}) for state in world.starts]
    assert len(played) == 72
    assert world.outcomes(old) == [(episode.terminated, episode.total_reward) for episode in played]


def test_the_ceiling_runs_from_the_old_goal_rate_to_one(old):
    world = ChangedWorld()
    assert world.ceiling(old, set()) == pytest.approx(world.score(old)[0])
    assert world.ceiling(old, world.failing_states(old)) == 1
    assert world.ceiling(old, world.failing_states(old) - {min(world.dead_ends(old))}) < 1


def test_the_papers_order_of_methods_is_reproduced(tmp_path, capfd):
    arguments = [
        "reproduce",
        "restructuring",
        "--seeds",
        "2",
        "--jobs",
        "1",
        "--out",
        str(tmp_path),
        "--json",
    ]
    assert main(arguments) == 0
    data = json.loads(capfd.readouterr().out)
    early, late = (
        {name: row[at]["value"] for name, row in data["goal_rate"].items()} for at in ("200", "100000")
    )
    assert early["the paper's method"] > max(early["relearning"], early["forgettable profit sharing"]) + 0.1
    assert late["relearning"] == late["perfect gate (ours)"] == 1
    assert late["the paper's method"] >= late["no generalisation"] > late["forgettable profit sharing"]
    accuracy = [data["predicates"][f"{count} examples"]["accuracy"]["value"] for count in (25, 100, 400)]
    assert np.all(np.diff(accuracy) > 0)
    assert all(
        row["final_goal_rate"]["value"] <= row["ceiling"]["value"] + 1e-9
        for row in data["predicates"].values()
    )
    assert {path.stem for path in tmp_path.glob("*.pdf")} == {"fig6", "fig7", "fig10", "fig11"}
