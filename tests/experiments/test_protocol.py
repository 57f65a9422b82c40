"""When a run counts as recovered, and at what level. Every expected value is worked out by hand."""

import math
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from corridor import Corridor, careful, never, walk, wander

import gym_restructure as gr
from gym_restructure.experiments.level import default_level
from gym_restructure.experiments.records import Checkpoint, RunRecord


def record(*scores, seed=0, before=100.0, ran_out=True, **fields):
    """Mean returns at 0, 10, 20... steps."""
    curve = [Checkpoint(10 * at, 0, 0, math.nan, score, math.nan) for at, score in enumerate(scores)]
    fields = {"objective": "return", "broken": scores[0], "before": before, "ran_out": ran_out, **fields}
    return RunRecord("method", seed, curve, {}, 0.0, **fields)


@pytest.mark.parametrize(
    ("run", "touch", "recovery"),
    [
        (record(0, 90, 10, 90, 90, 10, 80, 85, 90, 10), 10, 60),
        (record(0, 0, 90, 90), 20, None),
        (record(0, 0, 90, ran_out=False), 20, 20),
        (record(90, 10, 10, 10), 0, None),
        (record(0, 79, 79, 79), None, None),
    ],
)
def test_a_run_has_recovered_only_where_it_stays(run, touch, recovery):
    assert [point and point.steps for point in (run.first_touch(80), run.recovery(80))] == [touch, recovery]


@pytest.mark.parametrize(
    ("methods", "level"),
    [
        ([[record(0, 150, 150, 150)]], 80),
        ([[record(0, 50, 50, 50)], [record(0, 20, 20, 20)]], 40),
        ([[record(-50, 50, 50, 50, before=None)]], 30),
        ([[record(0, peak, peak, peak, seed=peak) for peak in (20, 50, 99)]], 40),
        ([[record(0, 90, 0, 90, 0, 0)]], math.inf),
        ([[record(0, 9, 9, 9)]], math.inf),
        ([[record(0, 25, 25, 25, broken_error=10.0)]], math.inf),
        ([[record(120, 120, 120)]], 100),
    ],
    ids=["above before", "below before", "no old env", "median", "spikes", "slight", "noise", "unbroken"],
)
def test_the_level_is_four_fifths_of_the_way_to_the_best(methods, level):
    assert default_level(methods) == level


@pytest.mark.parametrize("env_before", [None, partial(Corridor, pit=None)])
def test_a_policy_that_fell_and_stayed_down_has_not_recovered(env_before):
    methods = ["frozen", never]
    comparison = gr.compare(env=Corridor, env_before=env_before, old_policy=walk, budget=50, methods=methods)
    assert [row.recovered for row in comparison.summary().values()] == [0, 0]
    assert "No method gains clearly" in str(comparison) and comparison.to_json()["target"] is None


class Dial(gym.Env):
    """One step, which pays 100 less the action's distance from `best`, and then 30 more or less by chance."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(101)

    def __init__(self, best=0, luck=0, threshold=None):
        self.best, self.luck = best, luck
        self.spec = gym.envs.registration.EnvSpec("Dial-v0", reward_threshold=threshold)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return (
            0,
            100.0 - abs(action - self.best) + self.luck * self.np_random.choice([-1, 1]),
            True,
            False,
            {},
        )


def turn(run):
    """Turn the dial by one for each step."""
    run.watch(lambda _: min(run.steps, 100))
    never(run)


dial = partial(
    gr.compare, env=partial(Dial, 100), old_policy=lambda _: 0, budget=256, seeds=1, eval_episodes=4
)


def test_an_env_with_no_success_is_scored_by_its_return(tmp_path):
    comparison = dial(methods=[turn], env_before=Dial, out=tmp_path)
    (row,) = comparison.summary().values()
    # The checkpoints are at 76, 91, 108, 128 and 152 steps, and the score is 100 at the last three.
    assert (comparison.objective, comparison.target, row.steps_to_recover.value) == ("return", 80, 91)
    assert (comparison.runs[0].curve[-1].steps, row.final_return.value) == (152, 100)
    assert 0.3 * 91 < row.failed_episodes.value < 0.7 * 91  # Half of all actions earn under 50.
    assert "Final return" in (tmp_path / "report.html").read_text()
    assert dial(methods=[turn], target=50).summary()["turn"].steps_to_recover.value == 54


def test_a_reward_threshold_judges_no_single_episode():
    env = partial(Dial, 100, luck=30, threshold=90)
    comparison = dial(methods=[turn], env=env, target=90, eval_episodes=200)
    assert comparison.summary()["turn"].recovered == 1  # Though half of its episodes earn only 70.
    with pytest.raises(ValueError, match="looks like a success rate"):
        dial(methods=[turn], env=env, target=0.9)


def test_plain_agents_are_measured_from_random_actions():
    comparison = dial(methods=[turn], old_policy=None, eval_episodes=400)
    assert comparison.target == pytest.approx(90, abs=1)
    assert "Failed episodes" not in comparison.table()[0]


def test_a_flag_that_is_set_only_on_success_is_found():
    class Quiet(Corridor):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, {"success": True} if info["is_success"] else {}

    comparison = gr.compare(env=Quiet, old_policy=walk, budget=9, methods=["frozen"], seeds=1)
    assert 0.3 < comparison.summary()["frozen"].final_success.value < 0.7


@pytest.fixture
def fake_repair(monkeypatch):
    """A `repair` that takes 100 steps, has the fix from step 40, and owns up to `claimed` steps."""
    calls = []

    def install(claimed=100, status="repaired"):
        def repair(
            old, env, budget, *, success, features, seed, target=None, level=0.9, env_before=None, jobs=-1
        ):
            calls.append({"target": target, "level": level, "env_before": env_before})
            wander(SimpleNamespace(env=env), 100)
            history = [(0, old), (claimed - 60, careful)]
            told = {"env_steps": claimed, "free_steps": 7, "clauses": [], "explanations": []}
            return SimpleNamespace(policy=careful, history=history, status=status, **told)

        monkeypatch.setattr(gr, "repair", repair, raising=False)
        return calls

    yield install
    monkeypatch.undo()
    vars(gr).pop("repair", None)


corridor = partial(gr.compare, env=Corridor, old_policy=walk, budget=256, seeds=1)


@pytest.mark.parametrize("claimed", [100, 61])
def test_repair_is_scored_on_its_best_fix_so_far_by_our_own_count(fake_repair, claimed):
    fake_repair(claimed)
    comparison = corridor(methods=["repair"])
    row, curve = comparison.summary()["repair"], comparison.runs[0].curve
    assert [point.steps for point in curve] == [0, 16, 19, 23, 27, 32, 38, 45, 54, 64, 76, 91, 100]
    assert (row.steps_to_recover.value, row.steps_to_verify.value, row.free_steps.value) == (45, 100, 7)
    assert 0 < row.failed_episodes.value < curve[-1].failed_episodes


def test_a_fix_that_was_not_verified_still_counts_as_found(fake_repair):
    fake_repair(status="unverified")
    (row,) = corridor(methods=["repair"]).table()
    assert (row["Steps to recover"], row["Verified at"]) == ("45", "never")


def test_repair_gets_the_level_and_in_one_row_the_old_env(fake_repair):
    calls = fake_repair()
    methods = ["repair", "repair-no-simulator"]
    broken = corridor(methods=methods, env_before=partial(Corridor, pit=None)).runs[0].broken
    assert calls[0]["env_before"].pit is None and calls[1]["env_before"] is None
    np.testing.assert_allclose([call["level"] for call in calls], broken + 0.8 * (1 - broken))
    dial(methods=["repair"], env_before=Dial)
    assert calls[2]["target"] == 80
