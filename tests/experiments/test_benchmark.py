import json
import math
from dataclasses import replace

import gymnasium as gym
import pytest
from corridor import Corridor, careful, never, walk
from hypothesis import given, settings
from hypothesis import strategies as st

from gym_restructure.cli import main
from gym_restructure.experiments import Comparison
from gym_restructure.experiments.benchmark import CASES, ratios, suites
from gym_restructure.experiments.benchmark.baseline_runs import Baselines
from gym_restructure.experiments.benchmark.held_out import HELD_OUT_CASES
from gym_restructure.experiments.benchmark.stored import SHIPPED, StoredBaselines
from gym_restructure.experiments.records import Checkpoint, RunRecord
from gym_restructure.experiments.scenario import Scenario
from gym_restructure.experiments.tuning import tune

STEPS = (0, 100, 200, 400, 800, 900, 1000)


def case(**recoveries):
    """A comparison in which each method succeeds from the given step on."""
    runs = [
        RunRecord(
            method, 0, [Checkpoint(at, 0, 0, float(at >= step), 0, 1) for at in STEPS], {}, 5.0, ran_out=True
        )
        for method, step in recoveries.items()
    ]
    return Comparison(runs, {"scenario": {"name": str(recoveries), "budget": 1000, "target": 0.9}}, [])


@pytest.mark.parametrize(
    ("recoveries", "value", "apart"),
    [
        ({"repair": 100, "finetune": 800, "scratch": 400}, 4, ""),
        ({"repair": 100, "finetune": math.inf}, 10, "the baseline never recovers"),
        ({"repair": 100, "finetune": 900}, 9, "the baseline never recovers"),
        ({"repair": 100, "finetune": 0}, 0.16, "the baseline needs no real steps"),
        ({"repair": math.inf, "finetune": 200}, 0.2, "repair never recovers"),
        ({"repair": math.inf, "finetune": math.inf}, 1, "neither recovers"),
    ],
)
def test_the_ratio_of_a_case(recoveries, value, apart):
    assert ratios.ratio(case(**recoveries), "repair")[2:] == (value, apart)


def test_a_baseline_that_has_the_simulator_is_held_only_against_repair_with_one():
    steps = {"repair": 100, "repair-no-simulator": 400, "domain-randomisation": 200, "finetune": 800}
    assert [ratios.ratio(case(**steps), method).value for method in ratios.REPAIRS] == [2, 2]


def test_one_mean_covers_the_losses_and_the_other_says_what_it_leaves_out():
    cases = [
        case(repair=100, finetune=800),
        case(repair=200, finetune=400),
        case(repair=math.inf, finetune=100),
    ]
    means = ratios.means([ratios.ratio(each, "repair") for each in cases])
    assert means["geometric_mean"] == pytest.approx((8 * 2 * 0.1) ** (1 / 3))
    assert means["geometric_mean_of_the_rest"] == pytest.approx(4)
    assert list(means["apart"]) == [means["worst"]["case"]] == [cases[2].name]
    assert ratios.seconds_to_recover(cases[1], "finetune") == 2


def test_tuning_picks_the_quickest_candidate_that_stays():
    def method(run, start, end=math.inf):
        assert run.seed >= 1000
        run.watch(lambda cell: careful(cell) if start <= run.steps < end else walk(cell))
        never(run)

    scenario = Scenario("corridor", Corridor, 512, old_policy=lambda seed: walk, eval_episodes=20)
    trials = tune(scenario, method, [{"start": 128}, {"start": 16, "end": 20}, {"start": 64}], seeds=2)
    assert [(trial.settings["start"], trial.steps) for trial in trials] == [
        (64, 64),
        (128, 128),
        (16, math.inf),
    ]


scores = st.floats(-1e6, 1e6) | st.just(math.nan)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.builds(Checkpoint, *[st.integers(0, 10**9)] * 3, scores, scores, scores), min_size=1))
def test_a_stored_curve_is_read_back_to_five_digits(tmp_path_factory, curve):
    folder, scenario = tmp_path_factory.mktemp("stored"), Scenario("corridor", Corridor, 100)
    StoredBaselines(scenario, folder).add_run(RunRecord("finetune", 3, curve, {}, 1.0), {"rate": 1})
    (run,) = StoredBaselines(scenario, folder).runs("finetune", {"rate": 1})
    assert (run.seed, run.stop_at) == (3, math.inf)
    assert run.curve == [pytest.approx(point, rel=1e-4, nan_ok=True) for point in curve]
    assert not StoredBaselines(scenario, folder).runs("finetune", {"rate": 2})
    assert not StoredBaselines(replace(scenario, budget=101), folder).runs("finetune", {"rate": 1})


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.jsonl")), ids=lambda path: path.stem)
def test_no_shipped_baseline_is_left_out_as_stale(path, tmp_path):
    for case in (CASES | HELD_OUT_CASES).values():
        (tmp_path / case.agent).mkdir(parents=True, exist_ok=True)
    runs = Baselines(tmp_path, tmp_path).runs(suites.entry(path.stem, tmp_path))
    assert len(runs) == path.read_text().count('"run":')


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """A Zoo with one untrained agent, and its case cut down to a few steps."""
    from stable_baselines3 import PPO

    small = replace(CASES["cartpole-long-pole"], budget=32)
    monkeypatch.setitem(CASES, small.name, small)
    monkeypatch.setitem(suites._CANDIDATES, "ppo", [{}, {"n_steps": 8}])
    monkeypatch.setattr(suites, "_ON_POLICY_PRETRAINING", 16)
    model = PPO("MlpPolicy", gym.make("CartPole-v1"), n_steps=16, batch_size=8, n_epochs=1, seed=0)
    model.learn(16).save(tmp_path / "zoo" / small.agent / "CartPole-v1.zip")
    return tmp_path / "zoo"


@pytest.mark.filterwarnings("ignore:Path .* does not exist")
def test_the_command_runs_resumes_and_notices_baselines_of_another_env(zoo, tmp_path, capfd):
    out = tmp_path / "out"
    command = ["benchmark", str(zoo), "--cases", "cartpole-long-pole", "--out", str(out), "--json"]
    command += ["--seeds", "1", "--baseline-seeds", "1", "--no-shipped"]
    assert main(command) == 0
    first = capfd.readouterr().out
    (found,) = json.loads(first)["suites"]["development"]["cases"]
    assert set(found["methods"]) == {"repair", "repair-no-simulator", "finetune", "domain-randomisation"}
    assert found["methods"]["domain-randomisation"]["free_steps"] == 16
    assert "geometric mean" in (out / "benchmark.md").read_text(encoding="utf-8")
    assert "data:image/png" in (out / "benchmark.html").read_text(encoding="utf-8")
    # CPU times differ from run to run, so equal output shows that nothing ran again.
    assert main(command) == 0 and capfd.readouterr().out == first

    path = out / "baselines/cartpole-long-pole.jsonl"
    path.write_text(path.read_text().replace('"broken":', '"broken":99'))
    assert main(command) == 1 and "of another agent or env" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs the agent ppo/Hopper-v3_1"),
        (["--cases", "hoper"], "Unknown case 'hoper'"),
        (["--methods", "finetune"], "Unknown method 'finetune'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, capfd, arguments, message):
    assert main(["benchmark", str(tmp_path), "--out", str(tmp_path / "out"), *arguments]) == 1
    assert message in capfd.readouterr().err and not (tmp_path / "out").exists()
