import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import gymnasium as gym
import numpy as np
import pytest
from corridor import JUMP, WALK, Corridor, mend_after, never, walk
from PIL import Image
from repair_worlds import blocks, stacker

import gym_restructure as gr
from gym_restructure.core.episodes import Episode
from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.findings import Traces
from gym_restructure.experiments import report_repair
from gym_restructure.fixes import Rules
from gym_restructure.ilp import parse_clauses
from gym_restructure.repairing.estimates import MeanReturn
from gym_restructure.reports.failure_map import failure_map
from gym_restructure.reports.regions import regions, some_steps
from gym_restructure.reports.traces import traces_figure

HOSTILE = '<script>alert("$\\x$")</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            data = dict(attributes)["src"].partition(";base64,")[2]
            self.images.append(Image.open(io.BytesIO(base64.b64decode(data))))

    def handle_data(self, data):
        self.text += data


def test_a_comparisons_report_is_one_file_in_which_names_stay_text(tmp_path):
    methods = {HOSTILE: mend_after, "_never": never}
    comparison = gr.compare(
        env=Corridor, old_policy=walk, budget=64, methods=methods, seeds=2, name=HOSTILE, out=tmp_path
    )
    report = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert [image.format for image in report.images] == ["PNG", "PNG", "PNG", "GIF"]
    assert report.images[-1].n_frames >= 4
    assert "In cell 1, jump." in report.text
    assert (tmp_path / "recovery.pdf").read_bytes().startswith(b"%PDF")
    for shown in (report, Page(comparison._repr_html_())):
        assert HOSTILE in shown.text
        assert not shown.tags & {"script", "link", "iframe"}


def test_an_env_that_cannot_draw_still_gets_a_report(tmp_path):
    class Blind(Corridor):
        metadata = {"render_modes": []}  # noqa: RUF012

    gr.compare(env=Blind, old_policy=walk, budget=64, methods=[mend_after], seeds=1, out=tmp_path)
    report = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert [image.format for image in report.images] == ["PNG", "PNG"]
    assert "no rgb_array render mode" in report.text


def test_an_env_that_breaks_down_for_the_pictures_costs_no_results(tmp_path):
    class Tiring(Corridor):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps > 150:
                raise RuntimeError("motor lost")
            return super().step(action)

    def terse(run):
        run.notes.update(clauses="one clause", explanations=3)

    gr.compare(
        env=Tiring, old_policy=walk, budget=10**20, methods=[terse], seeds=1, eval_episodes=2, out=tmp_path
    )
    report = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "pictures are missing: RuntimeError: motor lost" in report.text
    assert "one clause" in report.text


@pytest.mark.filterwarnings("error")
def test_the_map_leaves_out_infinite_readings():
    episodes = [(Episode([np.array([x, np.inf]), np.array([x, -x])], [0]), x > 2) for x in range(6)]
    (axes,) = failure_map(
        episodes, Describer(gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2))
    ).axes
    assert -6 < axes.get_ylim()[0] < axes.get_ylim()[1] < 1


def test_the_map_is_drawn_over_the_features_that_matter():
    rng = np.random.default_rng(0)
    points = rng.random((100, 5)) * [1, 1, 0, 1, 1]
    episodes = [(Episode([point, point], [0]), point[3] < 0.5) for point in points]
    describer = Describer(gym.spaces.Box(0, 1, (5,)), gym.spaces.Discrete(2))
    (axes,) = failure_map(episodes, describer, ["fail(A) :- obs_1(A,B), obs_2(A,C)."]).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("obs_1", "obs_3")
    np.testing.assert_allclose(axes.collections[-1].get_offsets(), points[points[:, 3] >= 0.5][:, [1, 3]])


def test_a_repairs_report_states_the_steps_that_its_pictures_took(tmp_path):
    class Counting(Corridor):
        steps = 0

        def step(self, action):
            self.steps += 1
            return super().step(action)

    env = Counting()
    result = gr.repair(walk, env, budget=2_000, seed=0)
    report = Page(report_repair(result, env, tmp_path).read_text(encoding="utf-8"))
    assert f"took {result.env_steps:,} env steps" in report.text
    assert f"took {env.steps - result.env_steps:,} more env steps" in report.text
    for words in (result.verdict, result.explanations[0], result.before, result.after, result.return_after):
        assert str(words) in report.text
    assert report.images[-1].format == "GIF"
    assert env.render_mode is None


def test_the_pictures_take_no_forbidden_action(tmp_path):
    taken, forbidden = set(), {(0, WALK), (3, JUMP)}

    class Watched(Corridor):
        start = None

        def reset(self, *, seed=None, options=None):
            cell, info = super().reset(seed=seed)
            self.cell = cell if self.start is None else self.start
            return self.cell, info

        def step(self, action):
            taken.add((self.cell, int(action)))
            return super().step(action)

    def page(result):
        return Page(report_repair(result, env, tmp_path).read_text(encoding="utf-8"))

    env = Watched()
    result = gr.repair(walk, env, forbid=lambda *step: step in forbidden, budget=2_000, seed=0)
    assert page(replace(result, old_episodes=[])).images[-1].format == "GIF"
    # The env no longer replays its seeds, so a recorded walk from cell 1 would begin in cell 0.
    env.start, fall = 0, Episode([1, 1], [WALK], [0.0], terminated=True, seed=0)
    assert "its next action was forbidden" in page(replace(result, old_episodes=[(fall, False)])).text
    assert taken.isdisjoint(forbidden)


def test_the_report_of_the_blocks_shows_the_diagnosis_and_states_in_which_the_rule_applies(tmp_path):
    result = gr.repair(stacker, blocks(), env_before=blocks(changed=False), seed=0)
    report = Page(report_repair(result, blocks(), tmp_path).read_text(encoding="utf-8"))
    assert result.diagnosis.changes[0].words in report.text
    assert "missing" not in report.text
    assert {"diagnosis.png", "rules.png", "before-after.gif"} <= {path.name for path in tmp_path.iterdir()}


def test_a_result_that_knows_only_returns_is_reported_by_them(tmp_path):
    class Unflagged(Corridor):
        def step(self, action):
            return *super().step(action)[:4], {}

    result = gr.repair(walk, Unflagged(), target=0.8, budget=2_000, seed=0)
    # Nor did it score either policy.
    result = replace(result, old_episodes=[], return_before=MeanReturn.of([]), return_after=MeanReturn.of([]))
    report = Page(report_repair(result, Unflagged(), tmp_path).read_text(encoding="utf-8"))
    assert "a failure is a return below 0.8" in report.text
    assert "the old and the repaired policy were played for this report" in report.text
    assert "Success" not in report.text and "unknown" not in report.text
    assert report.images[-1].format == "GIF"


def test_mujoco_without_opengl_gets_a_report_without_the_animation(tmp_path, monkeypatch):
    env = gym.make("InvertedPendulum-v5")
    monkeypatch.setenv("MUJOCO_GL", "none-such")
    result = gr.repair(lambda observation: [1.0], env, target=50, budget=60, seed=0)
    report = Page(report_repair(result, env, tmp_path).read_text(encoding="utf-8"))
    assert "MuJoCo cannot draw with MUJOCO_GL=none-such" in report.text
    assert {image.format for image in report.images} == {"PNG"}


def test_each_rule_is_drawn_as_its_box_and_counts_the_steps_that_it_is_first_for():
    text = """instead(S,1) :- obs_1(S,V), V >= 0.2, V < 0.5, obs_2(S,W), W > 0.6.
              instead(S,1) :- obs_2(S,V), V > 0.4, old_action(S,0)."""
    points = np.array([[0, 0, 0], [1, 0.3, 0.7], [0.5, 0.3, 0.5], [0, 1, 1]])
    episodes = [(Episode([point, point], [0]), False) for point in points]
    describer = Describer(gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(2))
    found = regions(Rules(tuple(parse_clauses(text))), describer, some_steps(episodes))
    assert [(region.number, len(region.steps)) for region in found] == [(1, 1), (2, 2)]
    (axes,) = failure_map(episodes, describer, regions=found).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("obs_1", "obs_2")
    first, second = axes.patches
    np.testing.assert_allclose(first.get_bbox().extents, [0.2, 0.6, 0.5, axes.get_ylim()[1]])
    assert (first.get_linestyle(), second.get_linestyle(), second.get_y()) == ("solid", "dashed", 0.4)


def test_the_traces_show_the_quantity_and_the_steps_that_the_old_env_gets_wrong():
    real = np.random.default_rng(0).random((300, 3))
    old, twin = real + 1e-8, real + 0.01
    old[200:260, 1] += 0.5
    values, errors = traces_figure(Traces(["a", "b", "reward"], np.arange(300), real, old, twin)).axes
    assert values.get_ylabel() == "b"
    for line, expected in zip(values.lines, (twin, old, real), strict=True):
        assert np.array_equal(line.get_ydata(), expected[200:260, 1])
    np.testing.assert_allclose(errors.lines[1].get_ydata(), 0.5)
