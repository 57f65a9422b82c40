import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hazards import Guess, changed_blocks, zero
from hypothesis import given
from hypothesis import strategies as st

import gym_restructure as gr
from gym_restructure.core.features import SITUATION
from gym_restructure.core.situations import Describer
from gym_restructure.core.words import body_in_words, readable
from gym_restructure.ilp import Struct, parse_clauses, show

LINE, TWO = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)


def shown(facts):
    return [show(fact).replace(show(SITUATION), "s") for fact in facts]


def modes(describer, **options):
    return "\n".join(map(str, describer.body_modes(**options)))


def test_a_situation_is_the_state_and_the_old_action():
    describer = pickle.loads(pickle.dumps(Describer.for_env(changed_blocks(2))))
    assert shown(describer.facts([1, 2], 0)) == ["on(a,b,s)", "ontable(b,s)", "clear(a,s)", "putdown(a,s)"]
    assert describer.action_term(1) == Struct("stack", ("a", "b"))


def test_features_are_numbers_labels_and_truth_values():
    describer = Describer(
        LINE, TWO, lambda o: {"speed": o[0], "lane": np.int8(3), "wet": o[0] > 0, "road": "A1"}
    )
    assert shown(describer.facts(np.array([0.5]), 1)) == [
        "speed(s,0.5)",
        "lane(s,3)",
        "wet(s,true)",
        "road(s,'A1')",
        "old_action(s,1)",
    ]
    assert modes(describer).splitlines()[:3] == [
        ":- modeb(1,speed(+state,-number)).",
        ":- modeb(1,lane(+state,#value)).",
        ":- modeb(1,lane(+state,-number)).",
    ]


def test_the_quick_form_of_an_example_has_the_same_facts():
    describer = Describer(spaces.Dict(x=LINE, gear=TWO), spaces.Box(-1, 1, (2,)))
    situation = {"x": np.array([np.inf]), "gear": 1}, np.array([0.25, -1])
    example = describer.example(Struct("fail", (SITUATION,)), *situation)
    assert set(example.all_facts()) == set(describer.facts(*situation))
    assert len(example.readings.names) == 3


def test_free_modes_introduce_objects_and_can_leave_out_their_names():
    describer = Describer.for_env(changed_blocks())
    assert ":- modeb(*,stack(-block,-block,+state))." in modes(describer, free=True)
    assert "#block" in modes(describer, free=True)
    assert "#block" not in modes(describer, free=True, constants=False)


@given(
    st.text(max_size=8)
    | st.sampled_from(["length", "is", "<", "old_action", "fail", "write", "shell", "mod"])
)
def test_any_feature_name_stays_text(name):
    env = Guess(spaces.Discrete(2), lambda state: state == 1)

    def features(state):
        return {name: f"{name}'). halt. %\n{state}"}

    failure = gr.learn_failure(zero, env, features=features, examples=3, seed=0)
    read_back = gr.FailurePredicate.from_prolog(failure.to_prolog(), zero, env, features)
    assert len(read_back.clauses) == 1
    assert [read_back(0), read_back(1)] == [False, True]


def test_very_wide_observations_are_refused():
    with pytest.raises(ValueError, match=r"90,000 components.*features="):
        Describer(spaces.Box(0, 1, (300, 300)), TWO)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("true", "always"),
        ("speed(A,B), B < 0.02", "speed < 0.02"),
        ("x(A,B), B < 2, B >= -1, old_action(A,2)", "-1 <= x < 2 and the old action is 2"),
        ("wet(A,true), lit(A,false), lane(A,3)", "wet and not lit and lane is 3"),
        ("stack(B,C,A), on(B,D,A), C = a", "the old action is stack(X, a) and X is on something"),
        ("weight(B,C,A), C > 3, clear(B,A)", "weight of X > 3 and X is clear"),
        (r"\+ clear(a,A), (on(a,b,A) ; on(b,a,A))", "not (a is clear) and (a is on b or b is on a)"),
        ("needs(B,C,A), has(C,A), is_open(B,A)", "X needs Y and has(Y) and X is open"),
        (
            "has_key(a,A), can_reach(a,b,A), depends_on(b,c,A)",
            "a has key and a can reach b and b depends on c",
        ),
        ("left_of(a,b,A), facing(a,b,A), glass(a,A)", "a is left of b and a is facing b and a is glass"),
        ("parent(a,b,A), holding(a,A), at(b,A)", "parent(a, b) and holding(a) and at(b)"),
        ("x(A,B), y(A,C), B < C, B > 0", "x is V and y is X and V < X and V > 0"),
    ],
)
def test_rules_in_words(body, words):
    (clause,) = parse_clauses(f"fail(A) :- {body}.")
    assert body_in_words(readable(clause).body, Describer.for_env(changed_blocks())) == words


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("day(A,B), B >= 4, B < 5", "day is 4"),
        ("day(A,B), B > 1.5, B =< 5", "day is from 2 to 5"),
        ("day(A,B), B >= 4", "day >= 4"),
        ("stock(A,B), B >= 4, B < 5", "4 <= stock < 5"),
    ],
)
@pytest.mark.parametrize("features", [None, lambda o: {"day": o["day"], "stock": max(0, o["stock"])}])
def test_whole_numbers_in_words(body, words, features):
    describer = Describer(spaces.Dict(day=spaces.Discrete(7), stock=spaces.Box(-9, 9, ())), TWO, features)
    for stock in (-1.0, 4.5):
        describer.values({"day": 3, "stock": stock})
    (clause,) = parse_clauses(f"fail(A) :- {body}.")
    assert body_in_words(readable(clause).body, describer) == words
