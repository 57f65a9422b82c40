import csv
import json
import math
import os
import random
import shutil
import signal
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import cloudpickle
import corridor
import gymnasium as gym
import pytest
from corridor import Corridor, careful, lucky, mend_after, never, walk
from gymnasium.envs.registration import EnvSpec

import gym_restructure as gr
from gym_restructure.cli import main
from gym_restructure.experiments import Comparison, Scenario
from gym_restructure.experiments.jobs import JobsFailed

# Workers cannot import the tests' modules.
cloudpickle.register_pickle_by_value(corridor)

compare = partial(gr.compare, env=Corridor, old_policy=walk, budget=200, seeds=3, report=False)


def by_seed(run):
    mend_after(run, steps=[10, 30, 1000][run.seed])


def curves(comparison):
    return {(run.method, run.seed): run.curve for run in comparison.runs}


def test_the_summary_of_known_runs():
    comparison = compare(methods={"never": never, "some": by_seed, "all": mend_after}, target=0.99)
    summary = comparison.summary()
    assert list(summary) == ["some", "all", "never"]
    assert summary["some"][:3] == (3, 2, (30, 10, math.inf))
    assert summary["all"].final_success == summary["all"].starts_kept == (1, 1, 1)
    methods = json.loads(json.dumps(comparison.to_json(), allow_nan=False))["methods"]
    assert [methods[name]["steps_to_recover"] for name in summary] == [30, 40, None]
    assert "| never  | 0 of 3    | never " in str(comparison)


def test_any_target_can_be_read_afterwards_up_to_where_runs_stopped():
    comparison = compare(methods=[never, mend_after], stop_at=0.99)
    assert comparison.summary(0.2)["never"].steps_to_recover.value == 0
    with pytest.raises(ValueError, match=r"up to 0\.99"):
        comparison.summary(1.0)


def test_nothing_has_recovered_when_nothing_ever_succeeds():
    assert compare(methods=[never], success=lambda episode: False).summary()["never"].recovered == 0


def test_methods_and_seeds_are_added_to_a_folder_at_different_times(tmp_path):
    compare(methods=[mend_after], seeds=2, out=tmp_path)
    assert "not all run on the same seeds" in str(compare(methods=[lucky], out=tmp_path))
    whole = compare(methods=[mend_after], out=tmp_path)
    assert curves(whole) == curves(Comparison.load(tmp_path)) == curves(compare(methods=[lucky, mend_after]))
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(row["method"], row["seed"], row["steps_to_recover"]) for row in rows[3:]] == [
        ("mend_after", seed, "40") for seed in "012"
    ]
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert settings["scenario"]["budget"] == 200
    assert settings["versions"][0]["gymnasium"] == gym.__version__


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"budget": 100}, "scenario.budget was 200 and is now 100"),
        ({"env": partial(Corridor, pit=2)}, "make_env"),
        ({"old_policy": careful}, "old_policy"),
        ({"stop_at": math.inf}, "stop_at was None and is now inf"),
        ({"methods": {"mine": partial(mend_after, steps=9)}}, "mine.steps was 8 and is now 9"),
    ],
)
def test_other_settings_never_enter_a_folder(tmp_path, change, message):
    arguments = {"methods": {"mine": partial(mend_after, steps=8)}, "out": tmp_path}
    compare(**arguments, seeds=[0])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(ValueError, match=message):
        compare(**arguments | change, seeds=[1])
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


class Secretive(Corridor):
    """Reads its pit from where no description of its code would look."""

    def __init__(self):
        super().__init__(pit=int(os.environ["PIT"]))


def test_a_change_that_only_behaviour_shows_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PIT", "1")
    for _ in range(2):
        compare(methods=["frozen"], env=Secretive, out=tmp_path)
    monkeypatch.setenv("PIT", "2")
    with pytest.raises(ValueError, match=r"behaviour\.env\.episodes was"):
        compare(methods=["frozen"], env=Secretive, out=tmp_path)


class Unseeded(Corridor):
    """Never replays, so its behaviour cannot be compared."""

    def __init__(self, pit=1):
        super().__init__(pit=None)
        self._pit = pit

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=random.SystemRandom().randrange(2**31))


@pytest.mark.parametrize("where", ["registry", "module", "private attribute"])
def test_a_changed_setting_is_refused_where_seeds_do_not_replay(tmp_path, monkeypatch, where):
    config = ModuleType("config")

    def run(pit):
        config.PIT = pit
        monkeypatch.setitem(gym.registry, "Pit-v0", EnvSpec("Pit-v0", Unseeded, kwargs={"pit": pit}))
        envs = {"registry": "Pit-v0", "module": lambda: Unseeded(config.PIT)}
        env = envs.get(where) or gym.Wrapper(Corridor())
        if where not in envs:
            env._unused = pit
        compare(methods=["frozen"], env=env, out=tmp_path)

    run(1)
    run(1)
    with pytest.raises(ValueError, match="other settings"):
        run(2)


def test_the_runs_beside_a_failed_one_are_stored_and_tabled(tmp_path):
    with pytest.raises(
        JobsFailed, match=r"1 of 4 runs failed; the others are stored in .* by_seed/seed-3: IndexError"
    ):
        compare(methods=[by_seed], seeds=4, out=tmp_path)
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 3


def test_files_that_a_comparison_did_not_write_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/events.out.tfevents").touch()
    with pytest.raises(FileExistsError, match=r"results\.csv would be overwritten"):
        compare(methods=[never], out=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_folder_keeps_to_one_kind_of_experiment_and_can_be_emptied(tmp_path, capfd):
    compare(methods=[never], out=tmp_path)
    for paper in ("restructuring", "ls-q"):
        assert main(["reproduce", paper, "--out", str(tmp_path)]) == 1
        assert "another kind of experiment" in capfd.readouterr().err
    shutil.rmtree(tmp_path / "runs/never")
    assert list(compare(methods=[mend_after], budget=50, out=tmp_path).summary()) == ["mend_after"]


def test_ctrl_c_during_a_repair_stores_no_half_run(tmp_path):
    def interrupted(run):
        def progress(steps, activity):
            if run.seed == 1:
                signal.raise_signal(signal.SIGINT)

        run.watch(gr.repair(walk, run.env, 100, seed=0, progress=progress).policy)

    # A process that was started in the background ignores the signal.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        compare(methods=[interrupted], out=tmp_path)
    assert signal.signal(signal.SIGINT, inherited) is signal.default_int_handler
    assert [run.seed for run in Comparison.load(tmp_path).runs] == [0]


def test_a_mistake_that_every_run_would_meet_is_met_once():
    calls = []

    def success(episode):
        calls.append(episode)
        raise KeyError("goal")

    with pytest.raises(KeyError):
        compare(methods=[never, lucky], success=success)
    assert len(calls) == 1


def test_a_function_with_a_generator_of_its_own_starts_each_run_afresh():
    rng = random.Random(0)
    shaky = partial(compare, methods=["frozen"], old_policy=lambda cell: rng.randrange(2))
    assert curves(shaky(seeds=[0, 1]))["frozen", 1] == curves(shaky(seeds=[1]))["frozen", 1]


def test_results_are_the_same_in_one_process_in_two_and_on_a_dask_cluster():
    from distributed import LocalCluster

    expected = curves(compare(methods=[lucky], seeds=6))
    assert len({curve[-1].steps for curve in expected.values()}) > 1
    assert curves(compare(methods=[lucky], seeds=6, jobs=2)) == expected
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = compare(methods=[lucky], seeds=6, scheduler=cluster.scheduler_address)
    assert curves(remote) == expected
    assert os.getpid() not in {run.notes["process"] for run in remote.runs}


def test_a_scheduler_without_dask_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"gym-restructure\[dask\]"):
        compare(methods=[never], scheduler="unused")


@pytest.mark.parametrize(("env", "env_before"), [("env", "env_before"), ("make_env", "make_old_env")])
def test_an_env_that_replaces_a_scenarios_is_also_the_one_scored(env, env_before):
    def lake(row):
        return lambda: gym.make("FrozenLake-v1", desc=[row], is_slippery=False)

    scenario = Scenario(
        "lake", lake("SHG"), 20, old_policy=lambda seed: lambda obs: 2, make_scoring_env=lake("SHG")
    )
    envs = {env: lake("SFG"), env_before: lake("SFG")}
    (run,) = gr.compare(scenario, ["frozen"], seeds=1, eval_episodes=1, **envs).runs
    assert (run.broken, run.before) == (1, 1)


def test_an_env_keeps_the_changes_made_to_it():
    env = Corridor()
    env.pit = None
    comparison = compare(methods=["frozen"], env=env)
    assert comparison.summary()["frozen"].final_success.value == 1
    assert "On 3 of the seeds the old policy already does" in str(comparison)


def test_a_method_cannot_change_the_users_model():
    from stable_baselines3 import PPO

    from gym_restructure.experiments.settings import describe

    def in_place(run):
        assert describe(run.old_policy) == before
        run.old_policy.set_env(run.env)
        run.old_policy.learn(run.budget)

    model = PPO("MlpPolicy", Corridor(), n_steps=8, batch_size=8, n_epochs=1, verbose=1, seed=0).learn(8)
    before = describe(model)
    comparison = compare(methods=[in_place], old_policy=model, budget=20, seeds=2, stop_at=math.inf)
    assert [run.curve[-1].steps for run in comparison.runs] == [20, 20]
    assert describe(model) == before != describe(model.learn(8))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenario": "block-4"}, "block-4.*blocks-4"),
        ({"env": lambda: 3}, "expected a single Gymnasium env"),
        ({"scenario": 3}, "scenario=3"),
        ({"methods": ["fine-tune"]}, "'fine-tune'.*finetune"),
        ({"methods": []}, "No methods"),
        ({"methods": [never, never]}, "name of its own"),
        ({"seeds": 0}, "seeds=0"),
        ({"seeds": 10**12}, "1 to 10,000"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"budget": None}, "budget="),
        ({"budgets": 3}, "'budgets'"),
        ({"stop_at": 0.5}, "stop_at=0.5"),
        ({"target": 95}, 'target=95.*objective="return"'),
        ({"settings": {"fine-tune": {}}}, "no method 'fine-tune'"),
        ({"methods": [lucky, "finetune"]}, "finetune cannot run.*not a function"),
        ({"methods": ["forgetting"]}, "needs a profit-sharing old policy"),
        ({"methods": ["domain-randomisation"]}, "needs an SB3 model, the old env"),
        ({"methods": ["gate"], "old_policy": None}, "needs an old policy"),
        ({"jobs": 0}, "jobs=0"),
        ({"scheduler": "no-port"}, "tcp://HOST:PORT"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(**{"methods": [never]} | arguments)


def test_a_folder_of_the_first_format_still_opens():
    comparison = Comparison.load(Path(__file__).parents[1] / "data/comparison")
    assert comparison.summary()["mend_after"].steps_to_recover.value == 40
    assert "stopped each at its first touch" in str(comparison)
