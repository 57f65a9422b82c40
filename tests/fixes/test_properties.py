"""What holds for every kind of fix, however they are chained, conditioned, limited and stacked."""

import pickle
from copy import deepcopy

import numpy as np
from any_fix import (
    ACTIONS,
    OBSERVATIONS,
    STEPS,
    Script,
    assert_same,
    cases,
    examples,
    forbid,
    own_features,
    rules,
)
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st

import gym_restructure as gr
from gym_restructure.core.policies import Actor
from gym_restructure.core.situations import Describer
from gym_restructure.fixes import Steps
from gym_restructure.wrappers import RepairWrapper


@examples(80)
@given(cases())
def test_a_batch_acts_as_single_steps_do_and_each_row_forgets_at_its_own_start(case):
    expected, space, count = case.play(), case.policy.observation_space, 5
    state, played = None, [[] for _ in range(count)]
    # Row r plays r steps of rubbish, and then begins the episode.
    for step in range(STEPS + count - 1):
        places = [(step - row) % STEPS for row in range(count)]
        batch = concatenate(space, [case.observations[at] for at in places], create_empty_array(space, count))
        masks = None if case.masks[0] is None else [case.masks[at] for at in places]
        actions, state = case.policy.predict(batch, state, np.array(places) == 0, action_masks=masks)
        for row in range(count):
            played[row].append(actions[row])
    for row in range(count):
        assert_same(played[row][row : row + STEPS], expected)
    assert np.array_equal(case.play(), expected)


@examples(120)
@given(st.data())
def test_numeric_rules_give_the_provers_answer(data):
    spaces = (data.draw(st.sampled_from(list(each.values()))) for each in (OBSERVATIONS, ACTIONS))
    describer = Describer(*spaces, data.draw(st.sampled_from([None, own_features])))
    describer.observation_space.seed(0), describer.action_space.seed(0)
    observations = [describer.observation_space.sample() for _ in range(20)]
    old = np.array([describer.action_space.sample() for _ in observations])
    describer.values(observations[0])
    fix = data.draw(rules(describer))
    assert fix.prepared(describer).numeric is not None
    proved = [fix.action(describer, *pair, None) for pair in zip(observations, old, strict=True)]
    for count in (20, 3):
        steps = Steps(describer, observations[:count])
        assert np.array_equal(
            fix.apply(steps, [None] * count, lambda seen: old[: len(seen)])[0], proved[:count]
        )


@examples(25)
@given(case=cases(stock_new=True))
def test_a_file_and_a_pickle_act_as_the_policy_did(tmp_path_factory, case):
    path, expected = tmp_path_factory.mktemp("fix") / "fix.zip", case.play()
    case.policy.save(path)
    # One file holds both repairs, and opens against the first policy or the once-repaired one.
    for old in {id(each): each for each in (case.old, case.policy.old_policy)}.values():
        loaded = gr.load(path, old, **case.code)
        assert [layer.fix for layer in loaded.layers] == [layer.fix for layer in case.policy.layers]
        assert np.array_equal(case.play(loaded), expected)
    assert np.array_equal(case.play(pickle.loads(pickle.dumps(case.policy))), expected)


@examples(80)
@given(cases(layers=1, limited=True))
def test_the_limits_hold(case):
    actions, limits, old = (
        case.play(),
        case.policy.limits,
        Actor(deepcopy(case.old), case.policy.action_space),
    )
    old.reset()
    for observation, action in zip(case.observations, actions, strict=True):
        assert case.policy.action_space.contains(action) or case.names[1] == "binary"
        if limits.forbid is not None:
            assert not forbid(observation, action)
        else:
            assert (np.abs(action.astype(float) - old(observation)) <= limits.max_deviation).all()


@examples(80)
@given(cases())
def test_the_old_agent_in_the_wrapper_acts_as_the_repaired_policy(case):
    expected, policy = case.play(), case.policy
    script = Script(policy.observation_space, policy.action_space, case.observations, case.masks)
    env, agent = RepairWrapper(script, policy), Actor(deepcopy(case.old), policy.action_space)
    for _ in range(2):
        observation, _ = env.reset()
        agent.reset()
        for action in expected:
            assert env.observation_space.contains(observation)
            observation, _, _, _, info = env.step(agent(observation))
            assert np.array_equal(info["executed_action"], action)
        assert np.array_equal(script.actions, expected)


@examples(60)
@given(cases(layers=1))
def test_every_sentence_is_one(case):
    for words, _ in case.policy.fix.statements(case.policy.describer):
        assert words[0].isupper() and words.endswith(".") and words.count(":") <= 1
        assert not any(fault in words for fault in ("V0", "V1", "V2", "+ -", "  ", "always", " U"))
