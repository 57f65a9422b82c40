import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ilp_helpers import FAIL, HEAD, facts, texts

from gym_restructure.ilp import (
    Example,
    Readings,
    Settings,
    Struct,
    Theory,
    components,
    learn,
    parse_clauses,
    parse_modes,
    windowing,
)
from gym_restructure.ilp.thresholds import round_between


def problem(table, labels):
    names = tuple(f"x{n}" for n in range(table.shape[1]))
    modes = HEAD + parse_modes("".join(f"modeb(1,{name}(+state,-number)). " for name in names))
    examples = [Example(FAIL, readings=Readings(names, row)) for row in table]
    return modes, *[
        [e for e, label in zip(examples, labels, strict=True) if label == side] for side in (True, False)
    ]


@pytest.mark.parametrize(
    ("low", "high", "cut"), [(0.011, 0.032, 0.02), (2, 3, 2.5), (-1, 2, 0), (940, 1100, 1000)]
)
def test_a_threshold_is_a_short_number(low, high, cut):
    assert round_between(low, high) == cut


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2, unique=True).map(
        sorted
    )
)
def test_a_threshold_separates_its_neighbours(gap):
    assert gap[0] < round_between(*gap) <= gap[1]


@given(st.integers(-(10**6), 10**6), st.integers(1, 2000))
def test_a_threshold_on_whole_numbers_is_whole(low, width):
    cut = round_between(float(low), float(low + width), whole=True)
    assert isinstance(cut, int)
    assert low < cut <= low + width


@pytest.mark.parametrize(("mode", "fact"), [("+state,-number", "s,{}"), ("-number,+state", "{},s")])
def test_numbers_given_as_facts(mode, fact):
    positives, negatives = [
        [Example(FAIL, facts(f"speed({fact.format(v)}).")) for v in side]
        for side in ([0.0, 0.011], [0.032, 0.5])
    ]
    negatives.append(Example(FAIL))  # It has no speed.
    hypothesis = learn(HEAD + parse_modes(f"modeb(1,speed({mode}))."), positives, negatives)
    assert texts(hypothesis) == [f"fail(A) :- speed({fact.replace('s', 'A').format('B')}), B < 0.02."]


@pytest.mark.parametrize("width", [2, 200])
def test_a_box_among_many_features_within_the_shortest_clause(width):
    table = np.random.default_rng(0).integers(0, 10, (3000, width)).astype(float)
    labels = (table[:, 0] > 2) & (table[:, 0] < 6) & (table[:, 1] > 4)
    hypothesis = learn(*problem(table, labels), settings=Settings(clause_length=1))
    assert texts(hypothesis) == ["fail(A) :- x0(A,B), B >= 3, B < 6, x1(A,C), C >= 5."]


def test_noisy_boxes():
    rng = np.random.default_rng(0)
    table = rng.uniform(-1, 1, (4000, 5))
    truth = (table[:, 0] > 0) != (table[:, 1] > 0)
    options = Settings(noise=None, min_confidence=0.6, min_support=80, ungeneralised="drop")
    modes, *examples = problem(table, truth != (rng.random(4000) < 0.1))
    hypothesis = learn(modes, *examples, settings=options)
    theory, (_, *clean) = Theory(hypothesis.clauses), problem(table, truth)
    covered = [sum(theory.holds(FAIL, example.all_facts()) for example in side) / len(side) for side in clean]
    assert covered == pytest.approx([1, 0], abs=0.03)
    assert len(hypothesis.rules) <= 3


@given(st.integers(0, 10**6), st.sampled_from([0, 1, None]), st.integers(0, 4))
def test_reported_errors_are_those_of_the_printed_rules(seed, noise, limit):
    rng = np.random.default_rng(seed)
    modes, *sides = problem(rng.normal(size=(30, 2)).round(seed % 3), rng.random(30) < 0.5)
    hypothesis = learn(modes, *sides, settings=Settings(noise=noise, max_thresholds=limit))
    theory = Theory(parse_clauses(str(hypothesis)))
    covered = [sum(theory.holds(FAIL, example.all_facts()) for example in side) for side in sides]
    assert covered == [len(sides[0]) - hypothesis.missed, hypothesis.false_alarms]
    assert all(str(clause).count("<") + str(clause).count(">=") <= limit for clause in hypothesis.clauses)


def test_thresholds_together_with_facts():
    table = np.arange(40.0)[:, None] // 4
    modes, examples, _ = problem(table, [True] * 40)
    examples = [example._replace(facts=facts(f"action({n % 4},s).")) for n, example in enumerate(examples)]
    positives = [example for n, example in enumerate(examples) if n % 4 == 1 and n >= 24]
    negatives = [example for n, example in enumerate(examples) if n % 4 != 1 or n < 24]
    hypothesis = learn(modes + parse_modes("modeb(1,action(#move,+state))."), positives, negatives)
    assert texts(hypothesis) == ["fail(A) :- action(1,A), x0(A,B), B >= 6."]


def test_a_threshold_on_a_property_of_an_object():
    rng, sides = np.random.default_rng(0), ([], [])
    for _ in range(200):
        weights, held = dict(zip("abc", rng.integers(0, 9, 3).tolist(), strict=True)), "abc"[rng.integers(3)]
        situation = [Struct("weight", (*item, "s")) for item in weights.items()] + [
            Struct("holding", (held, "s"))
        ]
        sides[weights[held] < 6].append(Example(FAIL, situation))
    modes = parse_modes("modeb(1,holding(-block,+state)). modeb(1,weight(+block,-number,+state)).")
    hypothesis = learn(HEAD + modes, *sides, settings=Settings(clause_length=2))
    assert texts(hypothesis) == ["fail(A) :- holding(B,A), weight(B,C,A), C >= 6."]


@pytest.mark.parametrize("wrong", [0, 0.1])
def test_too_many_numbers_for_one_table_are_learned_from_a_sample(wrong, monkeypatch):
    monkeypatch.setattr(components, "_CACHE_BYTES", 6 * 10**6)
    monkeypatch.setattr(windowing, "_SAMPLE", 200)
    rng, sides = np.random.default_rng(0), ([], [])
    for weights in rng.uniform(0, 10, (3000, 2)).tolist():
        situation = [Struct("weight", (*item, "s")) for item in zip("ab", weights, strict=True)]
        sides[int((max(weights) < 7.77) != (rng.random() < wrong))].append(Example(FAIL, situation))
    noisy = Settings(noise=None, min_confidence=0.6, min_support=100, ungeneralised="drop")
    modes = HEAD + parse_modes("modeb(*,weight(-block,-number,+state)).")
    hypothesis = learn(modes, *sides, settings=noisy if wrong else Settings())
    assert hypothesis.clauses[0].body[-1].args[1] == pytest.approx(7.77, abs=0.01 + wrong)
    theory = Theory(hypothesis.clauses)
    covered = [sum(theory.holds(FAIL, example.facts) for example in side) for side in sides]
    assert covered == [len(sides[0]) - hypothesis.missed, hypothesis.false_alarms]
    assert wrong or (len(hypothesis.rules), covered) == (1, [len(sides[0]), 0])


def test_a_threshold_on_a_number_that_a_rule_computes():
    table = np.random.default_rng(0).integers(0, 10, (200, 2)).astype(float)
    modes, *sides = problem(table, table[:, 0] - table[:, 1] > 2)
    background = parse_clauses("lead(S,D) :- x0(S,X), x1(S,Y), D is X - Y.")
    hypothesis = learn(modes + parse_modes("modeb(1,lead(+state,-number))."), *sides, background)
    assert texts(hypothesis) == ["fail(A) :- lead(A,B), B >= 3."]


def test_a_reading_that_is_not_finite_is_named():
    with pytest.raises(ValueError, match="'x1' is NaN"):
        learn(*problem(np.array([[0, 1], [1, np.nan]]), [True, False]))
