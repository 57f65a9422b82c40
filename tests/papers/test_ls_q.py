import csv
import json

import numpy as np
import pytest
from PIL import Image

from gym_restructure.experiments.jobs import Workers
from gym_restructure.papers import ls_q
from gym_restructure.papers.ls_q_trials import (
    Played,
    close_up,
    measure_set,
    numba_trials,
    stepped_trial,
)
from gym_restructure.tabular import PAPER_LS, PAPER_Q


def test_counts_stagnant_loops_and_escapes():
    rewards = np.full((4, 1000), 0.75)
    rewards[1] = 0.25  # stuck throughout
    rewards[2, :100] = rewards[2, 200:299] = rewards[2, 850:] = 0.25  # escaped, too short, stuck at the end
    rewards[3, 500:999] = 0.25  # escaped on the last step
    measured = measure_set(Played(rewards, turns=np.array([-3.5, 0, 1, 2])))
    assert {name: values.tolist() for name, values in measured.items()} == {
        "reward": [750, 250, 575.5, 500.5],
        "turns": [3.5, 0, 1, 2],
        "loops": [0, 1, 2, 1],
        "escapes": [0, 0, 1, 1],
        "stagnant_steps": [0, 1000, 250, 499],
        "first_rise": [1, 1001, 101, 1],
    }


@pytest.mark.parametrize("rule", [PAPER_Q, PAPER_LS, ls_q.TUNED_Q])
def test_a_trial_in_the_lanes_is_exactly_the_agents_own(rule):
    rule = rule._replace(epsilon_decay=0.25)
    together = numba_trials(rule, range(140), sets=6)  # more than fit side by side
    for seed in (0, 13, 139):
        alone = stepped_trial(rule, seed, "numba", sets=6)
        np.testing.assert_equal({name: values[seed : seed + 1] for name, values in together.items()}, alone)


def test_a_trial_on_pybullet_starts_as_on_numba():
    on_numba, bullet = numba_trials(PAPER_LS, [0], sets=1), stepped_trial(PAPER_LS, 0, "pybullet", sets=1)
    assert bullet["reward"] == pytest.approx(on_numba["reward"], rel=0.05)
    assert bullet["reward"] != on_numba["reward"]


def test_the_papers_claim_holds_and_the_tuned_learner_beats_both():
    q, ls, tuned = (numba_trials(rule, range(200, 248)) for rule in (PAPER_Q, PAPER_LS, ls_q.TUNED_Q))
    assert q["reward"][:, 50:].mean() < ls["reward"][:, 50:].mean() < tuned["reward"][:, 50:].mean()
    assert q["stagnant_steps"][:, 50:].mean() > ls["stagnant_steps"][:, 50:].mean()


def test_a_close_up_counts_each_visit_to_its_state():
    shown = close_up(PAPER_LS, seed=0, steps=40, first_rise=40)
    visits = shown.cells[:-1] == shown.loop_cell
    assert visits.any()
    assert np.diff(shown.counts.sum(axis=(1, 2))).tolist() == visits.tolist()


def test_reproduce_writes_what_it_reports(tmp_path, monkeypatch):
    monkeypatch.setattr(ls_q, "TRIALS_PER_JOB", 2)
    text, data, files = ls_q.reproduce(tmp_path, seeds=3, workers=Workers(), alphas=[0.3, 0.9], gammas=[0.9])

    expected = numba_trials(PAPER_LS, range(3))["reward"][:, 50:].mean()
    assert data["numba"]["LS-Q"]["reward"].value == pytest.approx(expected)
    assert data["map"][1]["LS-Q"] == pytest.approx(expected)
    assert data["map"][0]["outcome"] == "loss"
    assert f"| {expected:.0f} [" in text
    assert json.loads((tmp_path / "results.json").read_text())["trials"] == {"numba": 3, "pybullet": 0}
    with (tmp_path / "sets.csv").open(encoding="utf-8") as file:
        scored = [row for row in csv.DictReader(file) if row["learner"] == "LS-Q" and int(row["set"]) > 50]
    assert np.mean([float(row["reward"]) for row in scored]) == pytest.approx(expected)

    assert sorted(path.name[:4] for path in files if path.suffix == ".png") == [
        "alph", "fig3", "fig4", "fig5", "fig6", "fig7"
    ]  # fmt: skip
    with Image.open(tmp_path / "swing.gif") as animation:
        assert animation.n_frames > 127


def test_refuses_a_bad_number_of_seeds(tmp_path):
    with pytest.raises(ValueError, match="seeds=0"):
        ls_q.reproduce(tmp_path, seeds=0)


def test_the_tuned_learner_keeps_its_documented_import_path():
    from gym_restructure.experiments.reproduce.ls_q import TUNED_Q

    assert TUNED_Q is ls_q.TUNED_Q
