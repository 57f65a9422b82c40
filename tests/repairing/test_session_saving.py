"""Stopping for the night: saved sessions, checkpoints and interrupts."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from by_hand import WORLDS, Rail, begin, gist, reopen, run, work
from corridor import Corridor, careful, walk
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from repair_worlds import Counted, blocks, outcomes, stacker

import gym_restructure as gr

TESTS = Path(__file__).parents[1]
NEXT_MORNING = """
import json, sys
from pathlib import Path
from by_hand import WORLDS, gist, reopen, work
results = {}
for path in Path().glob("*.zip"):
    world = path.name.split("-")[0]
    results[path.name] = gist(work(reopen(world, path), WORLDS[world][1]()))
print(json.dumps(results))
"""


def test_a_session_saved_at_any_point_ends_the_same_in_another_process(tmp_path):
    expected = {}
    for world in WORLDS:
        session, env = begin(world, 330 if world == "model" else 1500)
        purposes, names = set(), []

        def save(moment, session=session, names=names, world=world):
            names.append(f"{world}-{len(names)}-{moment}.zip")
            session.save(tmp_path / names[-1])

        if world != "model":  # Its search takes seconds.
            save("new")
        while request := session.ask():
            episode = run(request, env)
            is_new_kind = request.purpose not in purposes and (
                world != "model" or "Probing" in request.purpose
            )
            purposes.add(request.purpose)
            if is_new_kind:
                save("open")
            session.tell(episode)
            if is_new_kind and world != "model":
                save("told")
        save("over")
        assert session.result().clauses or world == "corrections"
        expected |= dict.fromkeys(names, json.loads(json.dumps(gist(session.result()))))
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path]), "PYTHONHASHSEED": "7"}
    output = subprocess.check_output(
        [sys.executable, "-c", NEXT_MORNING], cwd=tmp_path, env=variables, timeout=300
    )
    assert json.loads(output) == expected


def test_an_episode_may_be_played_in_one_process_and_told_in_the_next(tmp_path):
    session, env = begin("exploring")
    for _ in range(8):
        request = session.ask()
        session.save(tmp_path / "session")
        episode = run(request, env)
        session = reopen("exploring", tmp_path / "session")
        session.tell(episode)
    assert gist(work(session, env)) == gist(work(*begin("exploring")))


def test_resuming_plays_no_step_in_the_twin_again(tmp_path, monkeypatch):
    session, env = begin("twin")
    work(session, env, 8)
    session.save(tmp_path / "session")
    with monkeypatch.context() as patch:
        patch.setattr(type(env.unwrapped), "step", lambda *_: pytest.fail("The simulator was stepped."))
        resumed = reopen("twin", tmp_path / "session")
        resumed.save(tmp_path / "again")
        assert reopen("twin", tmp_path / "again").ask().seed == session.ask().seed
    assert gist(work(resumed, env)) == gist(work(session, env))


def test_the_stored_session_goes_on():
    session = gr.load(TESTS / "data" / "session.zip", walk)
    assert session.steps == 14
    result = gr.resume(session, Corridor())
    assert result.status == "repaired"
    assert outcomes(result.policy, Corridor()).all()


def test_the_stored_session_with_a_twin_keeps_its_evidence():
    """Another release saved it after 25 episodes, the last 24 of them successes of its fix."""
    session = reopen("twin", TESTS / "data" / "session-with-twin.zip")
    result = session.result()
    assert (result.resets, result.after.successes, result.after.episodes) == (25, 24, 24)
    assert work(session, blocks()).status == "repaired"


def test_what_was_code_must_be_the_same_again(tmp_path):
    def never(observation, action):
        return False

    path, env = tmp_path / "session.zip", Corridor()
    session = gr.RepairSession(walk, env.observation_space, env.action_space, seed=0, forbid=never)
    work(session, env, 10)
    session.save(path)
    assert {Path(name).suffix for name in zipfile.ZipFile(path).namelist()} == {".json", ".npy"}
    for policy, options, message in [
        (careful, {"forbid": never}, "not the old policy"),
        (None, {"forbid": never}, "does not hold the old policy"),
        (walk, {}, "begun with forbid="),
        (walk, {"forbid": lambda observation, action: action == 1}, "forbids a saved action"),
        (walk, {"forbid": never, "success": bool}, "begun without success="),
        (walk, {"forbid": never, "env_before": env}, "begun without env_before="),
    ]:
        with pytest.raises(ValueError, match=message):
            gr.load(path, policy, **options)
    with pytest.raises(ValueError, match="session's observation_space"):
        gr.resume(gr.load(path, walk, forbid=never), Rail())


def saved_by_another_release(session, path):
    """Save it as if it had been begun with other random numbers, and had stored no step of the twin's."""
    session._setup.settings.seed += 1
    session._journal.events = [event for event in session._journal.events if "step" not in event]
    session.save(path)


@pytest.mark.parametrize(("world", "episodes"), [("twin", 25), ("corrections", 40)])
def test_a_search_that_takes_another_turn_keeps_the_cost_and_the_evidence(tmp_path, world, episodes):
    session, env = begin(world)
    env, path = Counted(env), tmp_path / "session.zip"
    before = work(session, env, episodes)
    assert before.after.episodes > 10
    for _ in range(2):
        saved_by_another_release(session, path)
        session = reopen(world, path)
        after = session.result()
        for name in ("explanations", "before", "after", "env_steps", "resets", "failed_episodes"):
            assert getattr(after, name) == getattr(before, name), name
        before = work(session, env, 2)
    result, unbroken = work(session, env), work(*begin(world))
    assert (result.status, result.env_steps) == ("repaired", env.steps)
    assert result.after.episodes == unbroken.after.episodes
    assert "another turn" in result.notes[0]
    session.save(path)
    assert gist(reopen(world, path).result()) == gist(result)


def test_a_refused_fix_stays_refused_when_the_search_takes_another_turn(tmp_path):
    session, env = begin("corrections")
    fix = work(session, env, 40).policy.fix
    assert session.ask().purpose == "Verifying a fix"
    session.refuse()
    saved_by_another_release(session, tmp_path / "session")
    assert work(reopen("corrections", tmp_path / "session"), env).policy.fix != fix


def test_a_session_opens_with_settings_that_this_release_lacks(tmp_path):
    session, env = begin("corrections")
    work(session, env, 3)
    session._setup.settings.proposers = ["divination", "corrections"]
    session.save(tmp_path / "session")
    assert work(reopen("corrections", tmp_path / "session"), env).status == "repaired"


def test_the_episodes_of_a_session_can_be_read_without_its_policy(tmp_path):
    session, env = begin("corrections")
    session.save(tmp_path / "session.zip", keep_saving=True)
    told = []
    for _ in range(5):
        told.append(run(session.ask(), env))
        session.tell(told[-1])
    for read, episode in zip(gr.read_episodes(tmp_path / "session.zip", env), told, strict=True):
        assert np.array_equal(read.observations, episode.observations)
        assert (read.rewards, read.truncated) == (list(episode.rewards), episode.truncated)


@pytest.mark.parametrize(
    ("world", "name", "low"),
    [
        ("corrections", "budget", 25),
        ("corrections", "budget", 405),
        ("corrections", "max_failures", 2),
        ("corrections", "max_resets", 7),
        ("corrections", "time_limit", 1e-4),
        ("exploring", "budget", 200),
        ("twin", "budget", 100),
    ],
)
def test_a_session_at_its_limit_goes_on_under_a_higher_one(tmp_path, world, name, low):
    session, env = begin(world, **{name: low})
    env = Counted(env)
    assert work(session, env).status != "repaired"
    session.save(tmp_path / "ended")
    session = reopen(world, tmp_path / "ended")
    assert session.ask() is None
    session.extend(**{name: 3000})
    work(session, env, 3)
    session.save(tmp_path / "extended")
    result = work(session, env)
    assert (result.status, result.env_steps) == ("repaired", env.steps)
    assert gist(work(reopen(world, tmp_path / "extended"), env)) == gist(result)


def test_an_episode_that_the_budget_cut_counts_against_the_test_when_the_session_goes_on():
    def episodes_to_verify(budget):
        session, env = begin("corrections", budget)
        work(session, env)
        session.extend(3000)
        return work(session, env).after.episodes

    unbroken = work(*begin("corrections"))
    whole = unbroken.env_steps - 250  # Amid the test. Episodes take ten steps.
    assert episodes_to_verify(whole + 5) > episodes_to_verify(whole) == unbroken.after.episodes


def test_limits_can_only_be_raised():
    session, _ = begin("corrections", 100)
    for limits, message in [
        ({"budget": 99}, "it is 100"),
        ({"max_resets": 9}, "no limit"),
        ({"budget": "x"}, "budget="),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            session.extend(**limits)
    assert session.result().budget == 100


def test_a_scheduler_can_be_given_on_resuming(tmp_path):
    begin("twin")[0].save(tmp_path / "session")
    assert reopen("twin", tmp_path / "session", scheduler="mine")._dispatcher.log.scheduler == "mine"


def test_an_unknown_argument_is_named():
    for call in (lambda: begin("corrections", max_fails=1), lambda: gr.repair(walk, Corridor(), max_fails=1)):
        with pytest.raises(TypeError, match=r"no argument 'max_fails'.*max_failures"):
            call()


def test_a_checkpoint_holds_each_episode_and_survives_a_torn_line(tmp_path):
    path, tail = tmp_path / "session.zip", tmp_path / "session.zip.journal"
    session, env = begin("exploring")
    session.save(path, keep_saving=True)
    for _ in range(12):
        before = session.steps
        work(session, env, 1)
        assert reopen("exploring", path).steps == session.steps
    tail.write_bytes(tail.read_bytes().rpartition(b'"told"')[0])
    assert reopen("exploring", path).steps == before
    assert gist(work(reopen("exploring", path), env)) == gist(work(session, env))
    with pytest.raises(ValueError, match="not the old policy"):
        gr.load(path, lambda observation: 0)


def test_a_checkpoint_overwrites_no_unfinished_session_and_no_other_file(tmp_path):
    path, notes = tmp_path / "session.zip", tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        gr.repair(stacker, Counted(blocks(), interrupt_at=50), seed=0, checkpoint=path)
    for taken in (path, notes):
        with pytest.raises(FileExistsError, match="choose another name"):
            gr.repair(stacker, blocks(), seed=0, checkpoint=taken)
        with pytest.raises(FileExistsError, match="choose another name"):
            begin("exploring")[0].save(taken)
    gr.repair(stacker, blocks(), budget=30, seed=0, checkpoint=(ran_out := tmp_path / "short.zip"))
    with pytest.raises(FileExistsError, match="extend"):
        gr.repair(stacker, blocks(), seed=0, checkpoint=ran_out)
    assert (gr.load(path, stacker).steps, notes.read_text()) == (50, "mine")
    assert gr.resume(gr.load(path, stacker), blocks(), checkpoint=path).status == "repaired"
    assert gr.repair(stacker, blocks(), seed=0, checkpoint=path).status == "repaired"


def test_an_exception_from_reset_keeps_the_work_even_across_a_pickle():
    class Jams(Counted):
        resets = 0

        def reset(self, **options):
            self.resets += 1
            if self.resets == 9:
                raise OSError("the gripper is stuck")
            return super().reset(**options)

    env = Jams(blocks())
    with pytest.raises(OSError, match="gripper") as caught:
        gr.repair(stacker, env, seed=0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.result.env_steps, error.result.resets) == (env.steps, 9)
    result, whole = gr.resume(error.session, env), gr.repair(stacker, blocks(), seed=0)
    assert gist(result) == {**gist(whole), "resets": whole.resets + 1}


@pytest.mark.parametrize("call", [1, 4, 30])
def test_ctrl_c_amid_the_search_leaves_a_session_that_goes_on(call):
    calls = []

    def features(cell):
        calls.append(cell)
        if len(calls) == call:
            raise KeyboardInterrupt
        return {"cell": cell}

    env = Counted(Corridor())
    with pytest.raises(KeyboardInterrupt) as caught:
        gr.repair(walk, env, features=features, seed=0)
    result = gr.resume(caught.value.session, env)
    assert (result.status, result.env_steps) == ("repaired", env.steps)
    assert outcomes(result.policy, Corridor()).all()


def test_ctrl_c_ends_a_loop_of_repairs():
    env, done = Counted(blocks(), interrupt_at=30), []
    with pytest.raises(KeyboardInterrupt):
        done += [gr.repair(stacker, env, seed=seed) for seed in range(3)]
    assert env.steps == 30


def test_pictures_are_saved_exactly_and_small(tmp_path):
    def draw(cell):
        return np.full((64, 64, 3), 50 * cell, np.uint8)

    def old(picture):
        return 0

    env = gym.wrappers.TransformObservation(Corridor(), draw, spaces.Box(0, 255, (64, 64, 3), np.uint8))
    session = gr.RepairSession(old, env.observation_space, env.action_space, proposers=[], seed=0)
    session.save(tmp_path / "session.zip", keep_saving=True)
    told = work(session, env, 5).old_episodes
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < draw(0).nbytes * 2
    for (episode, _), (loaded, _) in zip(
        told, gr.load(tmp_path / "session.zip", old).result().old_episodes, strict=True
    ):
        assert np.array_equal(episode.observations, loaded.observations)
        assert loaded.observations[0].dtype == np.uint8


class Lock(gym.Env):
    """Turn two dials to what the observation shows. The mask rules out the last notch of each."""

    observation_space = spaces.Dict(
        {"code": spaces.MultiDiscrete([2, 2]), "turn": spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1)])}
    )
    action_space = spaces.MultiDiscrete([3, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.code, self.turn = self.np_random.integers(2, size=2), 0
        return self.observe(), {}

    def observe(self):
        return {"code": self.code, "turn": (self.turn, np.zeros(1, np.float32))}

    def action_masks(self):
        return np.array([True, True, False] * 2)

    def step(self, action):
        assert max(action) < 2
        self.turn += 1
        won = bool((action == self.code).all())
        return self.observe(), float(won), won, self.turn == 3, {"is_success": won, "handle": self}


@settings(max_examples=4, phases=[Phase.generate])
@given(step=st.integers(1, 60))
def test_nested_observations_masks_and_any_info_survive_a_checkpoint(step, tmp_path_factory):
    def old(observation):
        return observation["code"] * [1, 0]

    path = tmp_path_factory.mktemp("session") / "session.zip"
    with pytest.raises(KeyboardInterrupt) as caught:
        gr.repair(old, Counted(Lock(), interrupt_at=step), 300, seed=0, checkpoint=path)
    result = gr.resume(gr.load(path, old), Lock())
    assert gist(result) == gist(gr.resume(caught.value.session, Lock()))
    assert all(mask.tolist() == [True, True, False] * 2 for mask in result.old_episodes[0][0].masks)
