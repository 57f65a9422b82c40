"""Each kind of fix: what it does, worked out by hand, and what it says."""

from copy import deepcopy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from any_fix import ACTIONS, OBSERVATIONS, Controller, network
from gymnasium import spaces

from gym_restructure.core.situations import Describer
from gym_restructure.fixes import (
    ActionCorrection,
    Adjustment,
    Chain,
    NewPolicy,
    ObservationCorrection,
    PatchedPolicy,
    Predictor,
    Residual,
    Rules,
    Shield,
    Table,
    When,
)
from gym_restructure.fixes.conditions import RuleCondition
from gym_restructure.fixes.limits import Limits
from gym_restructure.fixes.rules import digest
from gym_restructure.ilp import parse_clauses

PAIR = spaces.Box(-10, 10, (2,), np.float64)


def echo(observation):
    return observation


def fixed(fix, old=echo, actions=PAIR, observations=PAIR, features=None, **limits):
    return PatchedPolicy(old, fix, Describer(observations, actions, features), limits=Limits(**limits))


def play(policy, *observations, mask=None):
    state, actions = None, []
    for observation in observations:
        action, state = policy.predict(np.array(observation, float), state, action_masks=mask)
        actions.append(np.asarray(action).tolist())
    return actions


def words(policy):
    return [statement.words for statement in policy.fix.statements(policy.describer)]


def action(*adjustments):
    return ActionCorrection(tuple(Adjustment(*each) for each in adjustments))


def seen(*adjustments):
    return ObservationCorrection(tuple(Adjustment(*each) for each in adjustments))


def rules(text):
    return Rules(tuple(parse_clauses(text)))


def when(text, fix):
    return When(RuleCondition(parse_clauses(text)), fix)


@pytest.mark.parametrize(
    ("adjustments", "actions", "sentence"),
    [
        ([("source", 0, 1), ("source", 1, 0)], [[-2, 1], [4, 3]], "Swap action[0] and action[1]."),
        ([("source", 0, 1)], [[-2, -2], [4, 4]], "Put action[1] in the place of action[0]."),
        ([("gain", 1, -1)], [[1, 2], [3, -4]], "Reverse the sign of action[1]."),
        (
            [("gain", 0, 3), ("gain", 1, 3)],
            [[3, -6], [9, 10]],
            "Multiply every component of the action by 3.",
        ),
        ([("gain", 0, 1.0005)], [[1.0005, -2], [3.0015, 4]], "Multiply action[0] by 1.0005."),
        ([("offset", 0, -0.5)], [[0.5, -2], [2.5, 4]], "Subtract 0.5 from action[0]."),
        ([("dead_band", 1, 0.5)], [[1, -2.5], [3, 4.5]], "Move action[1] away from zero by 0.5."),
        ([("lead", 1, 0.5)], [[1, -2], [3, 7]], "Add to action[1] 0.5 times its change since the last step."),
    ],
)
def test_a_correction(adjustments, actions, sentence):
    policy = fixed(action(*adjustments))
    np.testing.assert_allclose(play(policy, [1, -2], [3, 4]), actions)
    assert words(policy) == [sentence]


def test_many_offsets_make_one_sentence():
    fix = seen(("offset", 0, 1), ("offset", 1, -2), ("offset", 2, 0.5))
    assert words(fixed(fix, observations=OBSERVATIONS["box"])) == [
        "Add 1 to obs_0, -2 to obs_1 and 0.5 to obs_2, before the old policy sees them."
    ]


def test_pulses_keep_the_sum():
    actions = play(fixed(action(("least", 0, 1.0))), *[[0.25, 0.25]] * 8)
    assert np.transpose(actions).tolist() == [[0, 1, 0, 0, 0, 1, 0, 0], [0.25] * 8]


def test_a_chain_is_said_in_the_order_in_which_it_acts():
    policy = fixed(Chain((seen(("gain", 0, 2)), action(("gain", 0, 0.5)), seen(("offset", 0, 1)))))
    assert play(policy, [2, 0]) == [[3, 0]]
    assert words(policy) == [
        "Add 1 to obs_0, before the old policy sees it.",
        "Multiply obs_0 by 2, before the old policy sees it.",
        "Multiply action[0] by 0.5.",
    ]


def test_a_corrected_observation_strays_no_further_from_its_space_than_the_true_one():
    policy = fixed(seen(("gain", 0, 4), ("offset", 1, 1)), lambda observation: observation / 2)
    assert play(policy, [3, 12], [-1, -12]) == [[5, 6], [-2, -5.5]]


def test_a_dict_observation_keeps_its_labels():
    shown = []
    policy = fixed(
        seen(("offset", 0, 1), ("offset", 2, 0.5)),
        lambda observation: shown.append(observation) or [0, 0],
        observations=OBSERVATIONS["dict"],
    )
    policy.predict({"gear": 1, "place": np.array([0.0, 1.0])})
    assert (shown[0]["gear"], shown[0]["place"].tolist()) == (1, [0, 1.5])
    assert words(policy) == ["Add 0.5 to place_1, before the old policy sees it."]


def test_a_predictor_adds_the_actions_under_way():
    # An action of 10 is coded as 1. The older one counts once and the newer twice.
    weights = np.vstack([np.zeros((2, 2)), 10 * np.eye(2), 20 * np.eye(2)])
    policy = fixed(Predictor(2, ((weights, np.zeros(2)),)))
    np.testing.assert_allclose(play(policy, [1, 0], [1, 0], [1, 1]), [[1, 0], [3, 0], [8, 1]])
    assert words(policy) == [
        "Show the old policy the observation 2 steps ahead, as a linear model predicts it."
    ]


def test_a_residual():
    policy = fixed(Residual(("obs_1",), np.array([[-2.0, 0, 0, -1], [0, 0.5, 0, 0]])))
    assert play(policy, [4, 1]) == [[1, 3]]
    assert words(policy) == ["Add -2 * obs_1 - 1 to action[0].", "Add 0.5 * old_action_0 to action[1]."]
    with pytest.raises(ValueError, match="NaN"):
        play(fixed(policy.fix, lambda observation: [0, 0]), [0, np.nan])


def test_a_residual_overrules_a_choice_by_more_than_1_and_only_with_a_legal_one():
    weights = np.array([[0.0, 0, 0], [1, 0, 0], [0.75, 0, 0], [0, 0, 0]])
    policy = fixed(Residual(("obs_0",), weights), lambda observation: 0, ACTIONS["discrete"])
    assert play(policy, [0.9, 0], [1.1, 0]) == [0, 1]
    assert play(policy, [1.1, 0], [2, 0], mask=[1, 0, 1, 1]) == [0, 2]


def test_a_shield_overrules_an_action_that_is_riskier_by_the_margin():
    # The inputs are obs_1 and the one-hot action. Action 0 has the risk 0.2 up to obs_1 = 1 and then 0.9,
    # action 1 has 0.3, and the others have 0.1.
    places, thresholds = np.array([1, 2, 0, 0, 0, 0, 0]), np.array([0.5, 0.5, 1, 0, 0, 0, 0])
    children, risks = np.array([1, 2, *range(3, 7), *np.repeat(range(3, 7), 2)]), [0, 0, 0, 1, 3, 2, 9]
    shield = Shield(
        ("obs_1",), ("obs_1",), 0.5, np.array([0]), places, children, thresholds, np.array(risks) / 10
    )
    policy = fixed(shield, lambda observation: 0, ACTIONS["discrete"])
    assert play(policy, [5, 1], [0, 1.1]) == [0, 2]
    assert play(policy, [0, 1.1], mask=[1, 1, 0, 0]) == [1]
    assert play(fixed(replace(shield, margin=0.85), lambda _: 0, ACTIONS["discrete"]), [0, 1.1]) == [0]
    with pytest.raises(ValueError, match="NaN"):
        play(policy, [0, np.nan])


def test_a_table():
    policy = fixed(Table({digest(2): 3}), lambda observation: 0, ACTIONS["discrete"], spaces.Discrete(3))
    assert policy.predict(np.arange(3))[0].tolist() == [0, 0, 3]
    assert policy.predict(2, action_masks=[1, 1, 1, 0])[0] == 0
    assert words(policy) == ["In 1 listed state, take the action in a learned table."]


@pytest.mark.parametrize(
    ("space", "masks"),
    [
        ("multi", [[1, 1, 1, 1, 1], [1, 1, 1, 0, 1], [1, 0, 1, 1, 1]]),
        ("binary", [[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 1, 1]]),
    ],
)
def test_masks_list_each_parts_values_in_turn(space, masks):
    fix = rules("instead(S,action(1,1)). instead(S,action(1,0)).")
    policy = fixed(fix, lambda observation: [0, 0], ACTIONS[space])
    assert policy.predict(np.zeros((3, 2)), action_masks=masks)[0].tolist() == [[1, 1], [1, 0], [0, 0]]
    with pytest.raises(ValueError, match=f"expected {len(masks[0])} truth values"):
        policy.predict(np.zeros(2), action_masks=[1, 1])


def test_a_later_rule_says_that_it_gives_way():
    policy = fixed(
        rules(
            """near(S) :- obs_0(S,V), V < 1.
            instead(A,action(U,0)) :- obs_0(A,V), V > 2, V =< 5, obs_1(A,W), U is 2 * W, U > V.
            instead(S,action(1,1)) :- near(S).
            instead(S,action(2,2))."""
        )
    )
    assert play(policy, [3, 2], [3, 1], [0, 0]) == [[4, 0], [2, 2], [1, 1]]
    assert words(policy) == [
        "In these rules, near(S) holds if obs_0 < 1.",
        "When 2 < obs_0 <= 5 and 2 * obs_1 > obs_0: take action [2 * obs_1, 0] instead.",
        "Otherwise, when near: take action [1, 1] instead.",
        "Everywhere else: take action [2, 2] instead.",
    ]


def test_every_sentence_under_a_condition_names_it():
    condition = "applies(S) :- obs_0(S,V), V < 0. applies(S) :- obs_1(S,V), V > 5."
    inside = Chain((seen(("offset", 1, 1)), rules("instead(S,action(7,7)) :- obs_1(S,V), V < -3.")))
    policy = fixed(when(condition, inside))
    assert play(policy, [-1, 0], [1, 6], [1, -4], [-1, -4]) == [[-1, 1], [1, 7], [1, -4], [7, 7]]
    assert words(policy) == [
        "When either obs_0 < 0, or obs_1 > 5: add 1 to obs_1, before the old policy sees it.",
        "When either obs_0 < 0, or obs_1 > 5, and obs_1 < -3: take action [7, 7] instead.",
    ]


def test_a_memory_goes_on_where_its_condition_does_not_hold():
    policy = fixed(when("applies(S) :- obs_0(S,V), V > 0.", action(("lead", 1, 1.0))))
    assert play(policy, [1, 0], [-1, 3], [1, 4]) == [[1, 0], [-1, 3], [1, 5]]


def test_a_new_network_acts_greedily_as_it_was_verified():
    new, observation = network("box", "box"), np.float32([0.1, 0.1, 0])
    policy = fixed(
        NewPolicy(new, ACTIONS["box"]), lambda observation: [0, 0], ACTIONS["box"], OBSERVATIONS["box"]
    )
    np.testing.assert_allclose(
        policy.predict(observation)[0], new.predict(observation, deterministic=True)[0], 1e-4
    )


def test_a_copy_has_a_controller_of_its_own():
    policy = fixed(Chain(), Controller("box", "box"), ACTIONS["box"], OBSERVATIONS["box"])
    play(deepcopy(policy), [1, 1, 1])
    assert policy.old_policy.mean == 0


def test_the_limits_speak_of_the_true_observation():
    assert play(fixed(seen(("offset", 0, 5)), max_deviation=2), [1, 1])[0] == pytest.approx([3, 1])


def test_a_forbidden_action_gives_way_to_the_old_one_and_then_to_the_first_allowed():
    def forbid(observation, action):
        return action in (0, 3) or action == observation[0]

    policy = fixed(rules("instead(S,3)."), lambda observation: 2, ACTIONS["discrete"], forbid=forbid)
    assert play(policy, [1, 0], [2, 0]) == [2, 1]
    with pytest.raises(ValueError, match="No action was found"):
        play(policy, [2, 0], mask=[1, 0, 1, 1])


def test_one_is_not_one_point_zero_in_a_users_features():
    def features(observation):
        return {"count": max(0, float(observation[0]))}

    policy = fixed(
        rules("instead(S,1) :- count(S,1)."), lambda observation: 0, ACTIONS["discrete"], features=features
    )
    assert play(policy, [-1, 0], [1, 0]) == [0, 0]
    assert play(policy.with_rules("instead(S,1) :- count(S,1.0)."), [-1, 0], [1, 0]) == [0, 1]


@pytest.mark.parametrize("count", [1, 8])
def test_rules_refuse_nan(count):
    policy = fixed(rules("instead(S,1) :- obs_0(S,V), V > 0."), lambda observation: 0, ACTIONS["discrete"])
    policy.predict(np.zeros((40, 2)))
    with pytest.raises(ValueError, match="NaN"):
        policy.predict(np.full((count, 2), np.nan))


@pytest.mark.parametrize(
    ("fix", "reason"),
    [
        (rules("instead(S,action(1,1)) :- obs_7(S,V), V > 0."), "'obs_7', which is no feature"),
        (when("applies(S) :- speed(S,_).", action(("gain", 0, 2))), "'speed', which is no feature"),
        (when("applies(S) :- old_action_0(S,V), V > 0.", seen(("gain", 0, 2))), "cannot read the old action"),
        (rules("instead(S,action(1))."), "of 2 numbers"),
        (rules("instead(S,action(-V,0)) :- obs_0(S,V)."), "Work out a formula in the body"),
        (rules("instead(S,learner)."), "the fix has none"),
        (Residual(("obs_9",), np.ones((2, 4))), "no numeric feature"),
        (action(("gain", 0, 2), ("gain", 0, 3)), "two adjustments"),
    ],
)
def test_a_fix_that_cannot_work_is_refused_at_once(fix, reason):
    with pytest.raises(ValueError, match=reason):
        fixed(fix)


def test_edited_rules_keep_the_rest_of_the_fix_and_the_limits():
    policy = fixed(Chain((rules("instead(S,action(1,1))."), action(("gain", 0, 2)))), max_deviation=5)
    assert play(policy.with_rules(policy.to_prolog().replace("(1,1)", "(2,9)")), [0, 0])[0] == pytest.approx(
        [4, 5]
    )


@pytest.mark.parametrize(
    ("env", "exception", "change"),
    [
        ("FrozenLake-v1", "instead(S,0) :- obs(S,4), old_action(S,0).", "instead(S,1) :- old_action(S,0)."),
        ("FrozenLake-v1", "instead(S,A) :- obs(S,4), old_action(S,A).", "instead(S,0) :- obs(S,0)."),
        (
            "Pendulum-v1",
            "instead(S,action(U)) :- old_action_0(S,U), U > 1.",
            "instead(S,action(U)) :- obs_0(S,U).",
        ),
        (
            "BlocksWorld-v0",
            "instead(S,stack(X,a)) :- stack(X,a,S).",
            "instead(S,stack(Y,X)) :- stack(X,Y,S).",
        ),
    ],
)
def test_an_exception_says_that_it_keeps_the_old_action(env, exception, change):
    first, second = rules(f"{exception} {change}").statements(Describer.for_env(gym.make(env)))
    assert first.words.endswith(": keep the old action.")
    assert second.words.endswith(" instead.")
