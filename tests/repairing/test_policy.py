"""The repaired policy: SB3's interface, rules by hand, and its file."""

import copy
from pathlib import Path

import numpy as np
import pytest
from any_fix import assert_same, cases, examples
from hypothesis import given
from repair_worlds import Cart, Plane, blocks, outcomes, stacker, zigzag
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import gym_restructure as gr
from gym_restructure.core.situations import Describer
from gym_restructure.fixes import NO_FIX, FixedPolicy, Predictor

SAVED = Path(__file__).parents[1] / "data" / "patched-policy-v1.zip"


def test_evaluate_policy_takes_it_on_a_vec_env():
    policy = gr.repair(stacker, blocks(), seed=0).policy
    _, lengths = evaluate_policy(policy, make_vec_env(blocks, 3, seed=0), 30, return_episode_rewards=True)
    assert max(lengths) <= 6


def test_a_fix_keeps_its_memory_in_a_loop_that_drops_the_state():
    # The old policy is shown the observation plus the last action, which is coded in half-ranges of 4.
    fix = Predictor(1, ((np.array([[0, 0], [0, 0], [4.0, 0]]), np.zeros(2)),))
    policy = FixedPolicy(lambda observation: observation[:1], fix, Describer.for_env(Cart()))
    observation = np.array([1.0, 0.0])
    assert [policy.predict(observation)[0][0] for _ in range(3)] == [1, 2, 3]
    assert policy.predict(observation, None)[0][0] == 1
    assert policy.predict(observation)[0][0] == 4
    assert policy.predict(observation, episode_start=True)[0][0] == 1
    assert policy.predict(np.stack([observation] * 2))[0].tolist() == [[1], [1]]


@examples(60)
@given(cases())
def test_a_loop_that_gives_no_episode_start_takes_the_same_actions(case):
    expected, state, actions = case.play(copy.deepcopy(case.policy)), None, []
    for observation, mask in zip(case.observations, case.masks, strict=True):
        action, state = case.policy.predict(observation, state, action_masks=mask)
        actions.append(action)
    assert_same(actions, expected)


def test_a_state_that_the_old_policy_shows_only_later_is_handed_on():
    class Counter:
        counts = False

        def predict(self, observation, state=None):
            return np.array([state or 0.0]), (state or 0) + 1 if self.counts else None

    policy = FixedPolicy(old := Counter(), NO_FIX, Describer.for_env(Cart()))
    assert [policy.predict(np.zeros(2), None)[1] for _ in range(2)] == [None, None]
    old.counts = True
    _, state = policy.predict(np.zeros(2), None)
    assert policy.predict(np.zeros(2), state)[0] == 1


def test_it_loads_against_the_right_old_policy_only(tmp_path):
    gr.repair(stacker, blocks(), seed=0).policy.save(tmp_path / "fix.zip")
    assert outcomes(gr.load(tmp_path / "fix.zip", stacker), blocks()).all()
    with pytest.raises(ValueError, match="not the old policy"):
        gr.load(tmp_path / "fix.zip", lambda observation: 0)


def test_the_first_format_still_opens():
    assert outcomes(gr.load(SAVED, stacker), blocks()).all()


def test_a_network_is_asked_in_batches_and_never_changed():
    model = PPO("MlpPolicy", Plane(), seed=0)
    weights = model.policy.parameters_to_vector()
    result = gr.repair(model, Plane(), budget=3000, seed=0)
    assert outcomes(result.policy, Plane(), episodes=20).mean() >= 0.9
    assert (model.policy.parameters_to_vector() == weights).all()


def test_rules_by_hand_apply_in_order_and_skip_illegal_actions():
    text = "instead(S,7). instead(S,3) :- obs_0(S,X), X < 0. instead(S,1)."
    policy = gr.PatchedPolicy.from_prolog(text, zigzag, Plane())
    states = np.array([[-0.5, 0], [0.5, 0]], np.float32)
    assert policy.predict(states)[0].tolist() == [3, 1]
    assert policy.predict(states, action_masks=[[1, 1, 1, 0], [1, 0, 1, 1]])[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="No rule for instead"):
        gr.PatchedPolicy.from_prolog("fail(S) :- obs_0(S,1).", zigzag, Plane())


def test_rules_by_hand_know_their_old_policy_once_used(tmp_path):
    policy = gr.PatchedPolicy.from_prolog(
        "instead(S,putdown(X)) :- stack(X,_,S), on(X,_,S).", stacker, blocks()
    )
    assert outcomes(policy, blocks(), episodes=10).all()
    policy.save(tmp_path / "fix.zip")
    with pytest.raises(ValueError, match="not the old policy"):
        gr.load(tmp_path / "fix.zip", lambda observation: 0)
