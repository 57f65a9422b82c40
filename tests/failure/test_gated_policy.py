import json
import pickle
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hazards import ON_TO_ON, Counter, Guess, builder, changed_blocks, never, outcomes_by_start, zero
from hypothesis import given
from hypothesis import strategies as st

import gym_restructure as gr
from gym_restructure.core.spaces import space_to_json
from gym_restructure.envs.blocks import all_states
from gym_restructure.io.archive import Archive, open_archive, write_archive
from gym_restructure.io.fingerprint import Fingerprint
from gym_restructure.io.networks import NETWORK
from gym_restructure.prolog import limits
from gym_restructure.tabular import QRule, TabularAgent

DATA = Path(__file__).parents[1] / "data"
POLICIES = "stable_baselines3.common.policies"
FOUR, SQUARE = spaces.Discrete(4), spaces.Box(-1, 1, (2,))


def one(observation):
    return 1


def goal_rate(policy):
    outcomes = outcomes_by_start(
        lambda observation, mask: policy.predict(observation, deterministic=True, action_masks=mask)[0],
        changed_blocks(),
    )
    return np.mean(list(outcomes.values()))


def test_predict_takes_single_and_batched_observations():
    env = Guess(spaces.Dict(x=SQUARE, lane=FOUR))
    policy = pickle.loads(pickle.dumps(gr.GatedPolicy(zero, one, "fail(S) :- lane(S,2).", env=env)))
    assert policy.predict({"x": np.zeros(2), "lane": 2}) == (1, None)
    actions, state = policy.predict({"x": np.zeros((3, 2)), "lane": np.array([1, 2, 3])})
    assert (actions.tolist(), state) == ([0, 1, 0], None)
    with pytest.raises(ValueError, match="does not fit"):
        gr.GatedPolicy(zero, one, never, env=Guess(SQUARE)).predict(np.zeros(3))


@pytest.mark.parametrize("roles", [(Counter(), zero, never), (zero, Counter(), lambda state: state > 0)])
def test_each_env_of_a_batch_has_its_own_recurrent_state(roles):
    policy = gr.GatedPolicy(*roles, env=Guess(FOUR))
    _, state = policy.predict(np.array([0, 0]))
    actions, state = policy.predict(np.array([1, 1]), state, np.array([False, True]))
    assert actions.tolist() == [1, 0]
    assert policy.predict(np.array([1, 1]), state)[0].tolist() == [0, 1]


def test_the_new_policy_samples_unless_asked_not_to_and_obeys_masks():
    env = Guess(FOUR, action_space=FOUR)
    policy = gr.GatedPolicy(zero, TabularAgent(QRule(epsilon=1.0), env, seed=0), lambda _: True)
    mask = np.array([0, 1, 0, 1])
    assert {int(policy.predict(0, action_masks=mask)[0]) for _ in range(30)} == {1, 3}
    assert len({int(policy.predict(0, deterministic=True, action_masks=mask)[0]) for _ in range(30)}) == 1


def test_without_spaces_it_asks_for_the_env():
    with pytest.raises(ValueError, match="pass env="):
        gr.GatedPolicy(zero, one, never)


def test_a_file_saved_by_the_first_version_still_opens(tmp_path):
    policy = gr.load(DATA / "gated-policy.zip", builder)
    assert goal_rate(policy) == 1
    policy.save(tmp_path / "again")
    assert goal_rate(gr.load(tmp_path / "again", builder)) == 1
    failure = gr.load(DATA / "failure-predicate.zip", builder)
    assert str(failure) == str(policy.failure)
    assert failure.report.balanced_accuracy > 0.95


@pytest.mark.parametrize(
    ("old", "message"),
    [
        (None, "pass it as old_policy="),
        (lambda below: 0 if below[0] == 3 else builder(below), "acts differently on"),
        ({}.__getitem__, "not the old policy"),
        (TabularAgent(QRule(), changed_blocks(5)), "observation_space"),
    ],
)
def test_another_old_policy_is_refused(old, message):
    with pytest.raises(ValueError, match=message):
        gr.load(DATA / "gated-policy.zip", old)


def test_the_file_is_not_blamed_for_an_old_policy_that_is_none():
    with pytest.raises(TypeError, match="is not a policy"):
        gr.load(DATA / "gated-policy.zip", "old.zip")


def test_a_users_features_and_new_policy_are_asked_for_and_checked(tmp_path):
    def features(observation):
        return {"x": observation[0]}

    path = tmp_path / "policy.zip"
    failure = gr.learn_failure(
        zero, Guess(SQUARE, lambda o: o[0] > 0), features=features, examples=20, seed=0
    )
    with pytest.warns(UserWarning, match="new_policy="):
        gr.GatedPolicy(zero, one, failure).save(path)
    assert gr.load(path, zero, features, new_policy=one).predict(np.array([0.9, 0]))[0] == 1
    for given_features, new, message in [
        (None, one, "pass the same features="),
        (lambda o: {"y": o[0]}, one, "use x/2"),
        (lambda o: {"x": o[1]}, one, "other answers"),
        (features, None, "pass it as new_policy="),
        (features, zero, "not the new policy"),
    ]:
        with pytest.raises(ValueError, match=message):
            gr.load(path, zero, given_features, new_policy=new)
    with pytest.raises(ValueError, match="cannot be saved as data"):
        gr.GatedPolicy(zero, one, never, env=Guess(SQUARE)).save(path)


def test_load_opens_a_tabular_agent(tmp_path):
    TabularAgent(QRule(), Guess(FOUR), seed=0).learn(50, compiled=False).save(tmp_path / "agent")
    assert gr.load(tmp_path / "agent").num_timesteps == 50


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([FOUR, spaces.Dict(x=SQUARE, text=spaces.Text(3))]),
        spaces.Sequence(FOUR),
        spaces.Graph(SQUARE, FOUR),
    ],
)
def test_a_fingerprint_gives_back_observations_of_any_space(space):
    space.seed(0)
    taken = Fingerprint.take(zero, space, FOUR, [space.sample() for _ in range(50)])
    read = Fingerprint.from_arrays(taken.to_arrays(), space, FOUR)
    assert len(read.probes) > 10
    assert all(space.contains(probe.observation) for probe in read.probes)
    np.testing.assert_equal(read.probes, taken.probes)


def test_a_policy_that_breaks_ties_at_random_is_still_recognised():
    rng = np.random.default_rng(0)

    def wavering(state):
        return rng.integers(2) if state % 2 else 3

    fingerprint = Fingerprint.take(wavering, spaces.Discrete(30), FOUR, range(30))
    fingerprint.check(wavering)
    with pytest.raises(ValueError, match="acts differently"):
        fingerprint.check(zero)


@pytest.mark.parametrize("epsilon", [0.01, 0.05, 0.3])
def test_a_policy_that_sometimes_explores_is_still_recognised(epsilon):
    rng = np.random.default_rng(0)

    def exploring(observation):
        return rng.integers(4) if rng.random() < epsilon else int(observation[0] > 0)

    for _ in range(3):
        Fingerprint.take(exploring, SQUARE, FOUR, rng.uniform(-1, 1, (300, 2))).check(exploring)


def test_saving_rules_written_by_hand_shows_a_users_policy_only_real_states(tmp_path):
    def careful(below):
        assert tuple(below) in real
        return builder(below)

    real = set(all_states(4))
    failure = gr.FailurePredicate.from_prolog(ON_TO_ON, careful, changed_blocks())
    failure.save(tmp_path / "unused")
    with pytest.warns(UserWarning, match="unchecked"):
        assert gr.load(tmp_path / "unused", careful).clauses == failure.clauses
    assert failure(np.array([4, 4, 0, 4]))
    failure.save(tmp_path / "used")
    with pytest.raises(ValueError, match="acts differently on 1 of 1"):
        gr.load(tmp_path / "used", zero)


@pytest.mark.parametrize(
    ("module", "name", "arguments", "weight", "message"),
    [
        ("this", "s", {}, 0, "not a stock part"),
        (POLICIES, "FlattenExtractor", {}, 0, "not a stock part"),
        ("torch.nn.modules.activation", "ReLU", {}, 0, "not a policy"),
        (POLICIES, "ActorCriticPolicy", {"net_arch": [20_000] * 2}, 0, "larger than its weights"),
        ("stable_baselines3.sac.policies", "SACPolicy", {"n_critics": 10**9}, 0, "larger than its weights"),
        (POLICIES, "ActorCriticPolicy", {}, np.nan, "NaN"),
    ],
)
def test_a_saved_network_is_built_only_of_stock_parts_and_to_the_size_of_its_weights(
    module, name, arguments, weight, message, tmp_path
):
    data = dict.fromkeys(["observation_space", "action_space"], space_to_json(SQUARE))
    data |= {"class": {"module": module, "name": name}, "arguments": {"items": arguments}}
    write_archive(tmp_path / "network", Archive(NETWORK, data, {"weights": np.full(100_000, weight)}))
    with pytest.raises(ValueError, match=message):
        gr.load(tmp_path / "network")
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"kind": "MultiBinary", "n": [10**5, 10**5]}, "10,000,000,000 components"),
        ({"kind": "Box", "low": [0, [0]], "high": [1, 1], "dtype": "float32"}, "spaces are damaged"),
    ],
)
def test_a_damaged_space_is_refused_with_the_files_name(space, message, tmp_path):
    archive = gr.FailurePredicate.from_prolog("fail(S).", zero, Guess(FOUR)).to_archive(zero)
    archive.data["describer"]["observation_space"] = space
    write_archive(tmp_path / "bad.zip", archive)
    with pytest.raises(ValueError, match=f"bad.zip.*{message}"):
        gr.load(tmp_path / "bad.zip", zero)


def test_truncated_files_and_pickles_are_refused(tmp_path):
    whole, path = (DATA / "gated-policy.zip").read_bytes(), tmp_path / "bad.zip"
    for length in (0, 100, len(whole) - 30):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            gr.load(path, builder)
    path.write_bytes(whole)
    with zipfile.ZipFile(path, "a") as zipped, zipped.open("objects.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match="damaged"):
        gr.load(path, builder)


@given(st.data())
def test_a_file_with_any_field_damaged_opens_or_gives_a_value_error(tmp_path_factory, choices):
    with open_archive(DATA / "gated-policy.zip") as archive:
        holder = {"data": json.loads(json.dumps(archive.data))}
    parent, key = holder["data"], choices.draw(st.sampled_from(["failure", "failure", "new_kind"]))
    while isinstance(part := parent[key], dict | list) and part and choices.draw(st.integers(0, 5)):
        parent, key = (
            part,
            choices.draw(st.sampled_from(list(part) if isinstance(part, dict) else range(len(part)))),
        )
    parent[key] = choices.draw(st.sampled_from([None, -1, 1e308, "", "x(", ON_TO_ON, [], [[]], {}, 10**30]))
    path = tmp_path_factory.getbasetemp() / "fuzzed.zip"
    write_archive(path, archive._replace(data=holder["data"]))
    with suppress(ValueError):
        assert "fail(" in str(gr.load(path, builder).failure)


def test_an_endless_proof_in_a_file_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.1)
    with open_archive(DATA / "failure-predicate.zip") as archive:
        archive.data["rules"] = [["fail(S) :- " + "clear(_,S), " * 40 + "on(X,X,S).", 1, 1]]
    write_archive(tmp_path / "endless.zip", archive)
    with pytest.raises(ValueError, match="A proof of fail/1 did not end"):
        gr.load(tmp_path / "endless.zip", builder)
