import csv
import json
import math

import numpy as np
import pytest
from scipy import stats

from gym_restructure.reports.statistics import band, estimate, interquartile_mean
from gym_restructure.reports.tables import json_text, markdown_table, write_csv


def test_the_interval_of_a_mean_is_near_the_textbook_one():
    sample = np.random.default_rng(0).normal(5, 2, 200)
    expected = (sample.mean(), *stats.ttest_1samp(sample, 0).confidence_interval())
    assert estimate(sample) == pytest.approx(expected, abs=0.03)


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimate([-100, 0, 1, 2, 3, 6, 7, 100], interquartile_mean).value == 3


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([10, 20, 30, math.inf, math.inf], "30 [10, never]"),
        ([10, math.inf], "never [10, never]"),
        ([math.inf] * 3, "never"),
        ([7], "7"),
        ([7, 7, math.nan], "7"),
        ([math.nan], "n/a"),
    ],
)
def test_runs_that_never_recover_stay_in_the_median(values, text):
    assert f"{estimate(values, np.median):.0f}" == text


def test_a_band_is_the_estimate_at_each_point_whatever_the_order_of_seeds():
    curves = np.random.default_rng(0).random((8, 3))
    np.testing.assert_allclose(np.transpose(band(curves[::-1])), [estimate(column) for column in curves.T])


def test_text_stays_text_in_tables(tmp_path):
    rows = [{"name": '=1+1,"é"\n', "value": -1.5}, {"name": "a|b", "value": math.inf}]
    with write_csv(tmp_path / "table.csv", rows).open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [["name", "value"], ['\'=1+1,"é"\n', "-1.5"], ["a|b", ""]]
    assert markdown_table(rows).splitlines()[3] == r"| a\|b     | inf   |"
    assert json.loads(json_text({"x": np.array([1, np.nan])})) == {"x": [1, None]}
