"""The file of a repair."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from any_fix import examples
from hypothesis import given
from hypothesis import strategies as st
from repair_worlds import Plane, beeline, zigzag

import gym_restructure as gr
from gym_restructure.core.situations import Describer
from gym_restructure.fixes import NO_FIX, PatchedPolicy
from gym_restructure.fixes.limits import Limits

DATA = Path(__file__).parents[1] / "data" / "repairs"
POINTS = np.float32([[x, y] for x in (-0.75, -0.25, 0.125, 0.5, 1) for y in (-1, -0.375, 0.25, 0.875)])


@pytest.mark.parametrize("name", ["rules", "table", "linear-box", "linear-discrete"])
def test_a_file_of_format_1_acts_exactly_as_it_did(name, tmp_path):
    # Release 0.1.0 wrote these files, and gave these actions.
    expected = json.loads((DATA / "actions-v1.json").read_text())[name]
    old = zigzag if "masked" in expected else beeline
    gr.load(DATA / f"{name}-v1.zip", old).save(tmp_path / "again.zip")
    for policy in (gr.load(DATA / f"{name}-v1.zip", old), gr.load(tmp_path / "again.zip", old)):
        assert policy.predict(POINTS)[0].tolist() == expected["actions"]
        assert [np.asarray(policy.predict(point)[0]).tolist() for point in POINTS] == expected["actions"]
        if "masked" in expected:
            masks = [np.arange(4) != row % 4 for row in range(20)]
            assert policy.predict(POINTS, action_masks=masks)[0].tolist() == expected["masked"]


def _episode(policy):
    state, actions = None, []
    for point in POINTS:
        action, state = policy.predict(point, state)
        actions.append(action)
    return np.array(actions)


def test_a_file_of_format_2_acts_as_it_did():
    policy = gr.load(DATA / "stacked-v2.zip", beeline)
    assert len(policy.layers) == 2
    np.testing.assert_allclose(
        _episode(policy), json.loads((DATA / "actions-v2.json").read_text()), atol=1e-6
    )


def _places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from _places(data[key], (*path, key))


@examples(200)
@given(data=st.data())
def test_a_damaged_file_is_refused_or_gives_actions_of_the_space(tmp_path_factory, data):
    with zipfile.ZipFile(DATA / "stacked-v2.zip") as zipped:
        members = {name: zipped.read(name) for name in zipped.namelist()}
    holder = meta = json.loads(members["meta.json"])
    *path, last = data.draw(st.sampled_from([each for each in _places(meta) if "describer" not in each][1:]))
    for key in path:
        holder = holder[key]
    wrong = [
        None,
        "x",
        -1,
        10**9,
        float("nan"),
        [],
        {},
        "Fix",
        {"$array": "array1"},
        {"$array": "old0"},
        "a(",
        "X.",
    ]
    holder[last] = data.draw(st.sampled_from(wrong))
    file = tmp_path_factory.getbasetemp() / "damaged.zip"
    with zipfile.ZipFile(file, "w") as zipped:
        for name, content in (members | {"meta.json": json.dumps(meta)}).items():
            zipped.writestr(name, content)
    try:
        policy = gr.load(file, beeline)
    except ValueError as error:
        assert "damaged.zip" in str(error)
    else:
        assert all(map(policy.action_space.contains, _episode(policy)))


def test_a_cut_file_is_refused(tmp_path):
    (tmp_path / "fix.zip").write_bytes((DATA / "stacked-v2.zip").read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        gr.load(tmp_path / "fix.zip", beeline)


def test_forbid_goes_only_to_the_repair_that_had_it(tmp_path):
    def forbid(observation, action):
        return action == 3

    once = PatchedPolicy.from_prolog("instead(S,3).", zigzag, Plane())
    twice = PatchedPolicy(once, NO_FIX, Describer.for_env(Plane()), limits=Limits(forbid))
    twice = twice.with_rules("instead(S,1) :- old_action(S,3).")
    assert twice.predict(POINTS[0])[0] == 1
    twice.save(tmp_path / "fix.zip")
    assert gr.load(tmp_path / "fix.zip", zigzag, forbid=forbid).predict(POINTS[0])[0] == 1
    with pytest.raises(ValueError, match="pass the same forbid="):
        gr.load(tmp_path / "fix.zip", zigzag)


def test_other_features_are_refused_on_loading(tmp_path):
    policy = PatchedPolicy.from_prolog(
        "instead(S,1) :- x(S,V), V < 0.", zigzag, Plane(), lambda obs: {"x": obs[0]}
    )
    policy.predict(POINTS)
    policy.save(tmp_path / "fix.zip")
    with pytest.raises(ValueError, match="'x', which is no feature"):
        gr.load(tmp_path / "fix.zip", zigzag, lambda obs: {"y": obs[1]})
