import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ilp_helpers import ABOVE, BODY, FAIL, HEAD, facts, labelled, lifted_block, run_prolog, situations, texts

from gym_restructure.ilp import (
    Example,
    Settings,
    Struct,
    Theory,
    bitsets,
    components,
    learn,
    parse_clauses,
    parse_modes,
    parse_term,
    write_aleph,
)

PAPER_MODES = parse_modes("""
    modeh(1,fail(+state)). modeb(4,ontable(-block,+state)). modeb(3,on(-block,+block,+state)).
    modeb(4,clear(+block,+state)). modeb(1,stack(+block,+block,+state)). modeb(1,putdown(+block,+state)).
    modeb(1,(+block)=(#block)). modeb(1,(+term)=(#term)).
""")
PATCH_HEADS = parse_modes("""
    modeh(1, instead(+state, #action)).  modeh(1, instead(+state, putdown(-block))).
    modeh(1, instead(+state, stack(-block, -block))).
""")


def test_a_relational_rule_is_found():
    positives, negatives = labelled(situations(300, blocks=12), lifted_block)
    (rule,) = learn(HEAD + BODY, positives, negatives).rules
    assert str(rule) == f"fail(A) :- stack(B,C,A), on(B,D,A).  % support {len(positives)}, confidence 1.00"


@pytest.mark.parametrize(
    "target",
    [
        "fail(S) :- on(a,b,S), clear(c,S).",
        "fail(S) :- on(X,Y,S), on(Y,Z,S), on(Z,_,S).",
        "fail(S) :- putdown(X,S), ontable(X,S). fail(S) :- on(d,Y,S), ontable(Y,S).",
    ],
)
@pytest.mark.parametrize("modes", [HEAD + BODY, PAPER_MODES])
def test_a_planted_concept_is_recovered(target, modes):
    truth = Theory(parse_clauses(target))
    examples = labelled(situations(500, blocks=4), lambda situation: truth.holds(FAIL, situation))
    hypothesis = learn(modes, *examples, settings=Settings(depth=4))
    learned = Theory(hypothesis.clauses)
    assert len(hypothesis.rules) == len(truth.clauses)
    assert all(learned.holds(FAIL, s) == truth.holds(FAIL, s) for s in situations(300, blocks=4, seed=1))


def test_a_positive_that_does_not_generalise_keeps_its_description():
    lone = facts("on(b,a,s). ontable(a,s). clear(b,s). putdown(b,s).")
    arguments = HEAD + BODY, [Example(FAIL, lone)], [Example(FAIL, facts("ontable(a,s). clear(a,s)."))]
    assert texts(learn(*arguments, settings=Settings(min_support=2))) == [
        "fail(A) :- on(b,a,A), ontable(a,A), clear(b,A), putdown(b,A)."
    ]
    dropped = learn(*arguments, settings=Settings(min_support=2, ungeneralised="drop"))
    assert (dropped.rules, dropped.missed) == ((), 1)


def test_with_one_class_only():
    examples = [Example(FAIL, situation) for situation in situations(5)]
    assert texts(learn(HEAD + BODY, examples, [])) == ["fail(A)."]
    assert texts(learn(HEAD + BODY, [], examples)) == texts(learn(HEAD + BODY, [], [])) == []


@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize(("miss_cost", "expected"), [(1, [("icy", 0.8)]), (3, [("icy", 0.8), ("wet", 0.3)])])
def test_a_costly_miss_admits_a_less_confident_rule(miss_cost, expected, scale):
    modes = parse_modes("modeh(1,fail(+state)). modeb(1,ground(#kind,+state)).")
    failures = {"icy": 8, "wet": 3, "dry": 1, "sand": 1, "grass": 1, "rock": 1}
    positives = [Example(FAIL, facts(f"ground({kind},s)."), scale * n) for kind, n in failures.items()]
    negatives = [example._replace(weight=10 * scale - example.weight) for example in positives]
    options = Settings(noise=None, miss_cost=miss_cost, ungeneralised="drop")
    rules = learn(modes, positives, negatives, settings=options).rules
    assert [(rule.clause.body[0].args[0], round(rule.confidence, 2)) for rule in rules] == expected


def test_noisy_labels_give_the_clean_rule():
    rng = random.Random(0)
    examples = labelled(
        situations(1500), lambda situation: bool(lifted_block(situation)) != (rng.random() < 0.1)
    )
    options = Settings(noise=None, min_confidence=0.6, min_support=30, ungeneralised="drop")
    (rule,) = learn(HEAD + BODY, *examples, settings=options).rules
    assert str(rule.clause) == "fail(A) :- stack(B,C,A), on(B,D,A)."
    assert rule.confidence == pytest.approx(0.9, abs=0.03)


def test_max_rules_keeps_the_best_whatever_the_order_of_seeds():
    modes = parse_modes("modeh(1,fail(+state)). modeb(1,at(#cell,+state)).")
    positives = [Example(FAIL, facts(f"at({cell},s)."), weight) for cell, weight in [(1, 1), (2, 9), (3, 2)]]
    hypothesis = learn(modes, positives, [Example(FAIL, facts("at(4,s)."))], settings=Settings(max_rules=1))
    assert (texts(hypothesis), hypothesis.missed) == (["fail(A) :- at(2,A)."], 3)


@pytest.mark.parametrize("count", [1, 100])
def test_the_body_binds_the_outputs_of_the_head(count):
    failing, working = labelled(situations(300, blocks=8), lifted_block)
    positives = [e._replace(goal=parse_term(f"instead(s,putdown({lifted_block(e.facts)}))")) for e in failing]
    negatives = [e._replace(goal=parse_term("instead(s,_)")) for e in working]
    assert texts(learn(PATCH_HEADS + BODY, positives[:count], negatives)) == [
        "instead(A,putdown(B)) :- stack(B,C,A), on(B,D,A)."
    ]


def test_a_ground_negative_forbids_only_its_own_answer():
    tower = facts("clear(a,s). on(a,b,s). on(b,c,s).")
    positives, negatives = [[Example(parse_term(f"instead(s,putdown({x}))"), tower)] for x in "ab"]
    assert texts(learn(PATCH_HEADS + BODY, positives, negatives)) == ["instead(A,putdown(B)) :- clear(B,A)."]


def test_a_constant_in_the_head():
    modes = parse_modes("modeh(1,instead(+state,#action)). modeb(1,at(#cell,+state)).")
    positives = [Example(Struct("instead", ("s", n)), facts(f"at({n + 5},s).")) for n in (0, 1)]
    negatives = [Example(parse_term("instead(s,_)"), facts("at(9,s)."))]
    assert texts(learn(modes, positives, negatives)) == [
        "instead(A,0) :- at(5,A).",
        "instead(A,1) :- at(6,A).",
    ]


LEFT_RECURSIVE = parse_clauses("above(X,Y,S) :- above(X,Z,S), above(Z,Y,S).  above(X,Y,S) :- on(X,Y,S).")


@pytest.mark.parametrize("above", [ABOVE, LEFT_RECURSIVE])
def test_recursive_background_rules(above):
    truth = Theory(parse_clauses("fail(S) :- above(a,b,S)."), ABOVE)
    examples = labelled(situations(150), lambda situation: truth.holds(FAIL, situation))
    modes = HEAD + BODY + parse_modes("modeb(*, above(-block, -block, +state)).")
    assert texts(learn(modes, *examples, above)) == ["fail(A) :- above(a,b,A)."]


@pytest.mark.parametrize(("positive", "negative"), [("1", "1.0"), ("1.0", "1")])
def test_an_integer_and_a_float_are_different_constants(positive, negative):
    modes = HEAD + parse_modes("modeb(1,code(#code,+state)).")
    hypothesis = learn(modes, *[[Example(FAIL, facts(f"code({n},s)."))] for n in (positive, negative)])
    assert (texts(hypothesis), hypothesis.false_alarms) == ([f"fail(A) :- code({positive},A)."], 0)
    assert type(hypothesis.clauses[0].body[0].args[0]) in (int, float)


def test_a_literal_may_connect_two_others():
    modes = parse_modes("""modeh(1,heavier(+car,+car)). modeb(1,loads(+car,-list)).
        modeb(1,longer(+list,+list)).""")
    background = parse_clauses("longer(X,Y) :- length(X,M), length(Y,N), M > N.")
    background += parse_clauses(" ".join(f"loads(c{n},{list(range(n))})." for n in range(6)))
    pairs = [Example(Struct("heavier", (f"c{m}", f"c{n}"))) for m in range(6) for n in range(m)]
    reverse = [Example(Struct("heavier", example.goal.args[::-1])) for example in pairs]
    assert texts(learn(modes, pairs, reverse, background)) == [
        "heavier(A,B) :- loads(A,C), loads(B,D), longer(C,D)."
    ]


def test_forgetting_tables_changes_no_rule(monkeypatch):
    examples = [[Example(FAIL, s) for s in situations(40, blocks=4, seed=seed)] for seed in (0, 1)]
    expected = learn(HEAD + BODY, *examples)
    monkeypatch.setattr(components, "_CACHE_BYTES", 200 * 700)
    assert learn(HEAD + BODY, *examples) == expected


EXTRA_MODES = parse_modes("""
    modeb(*,above(-block,-block,+state)). modeb(*,buried(+block,+state)). modeb(1,towers(+state,-number)).
    modeb(1,height(+block,-number,+state)). modeb(1,(+block) \\= (+block)).
""")
EXTRA_RULES = ABOVE + parse_clauses("""
    buried(X,S) :- \\+ clear(X,S).
    towers(S,N) :- findall(X, ontable(X,S), Xs), length(Xs,N).
    height(X,0,S) :- ontable(X,S), !.
    height(X,H,S) :- on(X,Y,S), height(Y,G,S), H is G + 1.
""")


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 10**6),
    extra=st.lists(st.sampled_from(EXTRA_MODES), unique=True),
    patches=st.booleans(),
    noise=st.sampled_from([0, 2, None]),
    support=st.integers(1, 3),
)
def test_swi_prolog_confirms_what_each_exported_rule_covers(tmp_path, seed, extra, patches, noise, support):
    rng = random.Random(seed)
    positives, negatives = labelled(situations(40, blocks=4, seed=seed), lambda _: rng.random() < 0.4)
    if patches:
        answers = ["putdown(a)", "putdown(b)", "stack(a,b)", "stack(c,c)", "wait"]
        positives = [e._replace(goal=parse_term(f"instead(s,{rng.choice(answers)})")) for e in positives]
        answers += ["_", "putdown(_)", "stack(a,_)"]
        negatives = [e._replace(goal=parse_term(f"instead(s,{rng.choice(answers)})")) for e in negatives]
    # Without its last mode the body has no constants, and so more use for the others.
    modes = (PATCH_HEADS[seed % 2 :] if patches else HEAD) + BODY[: 5 + seed % 3] + extra
    positives = [e for e in positives if not (patches and seed % 2 and e.goal.args[1] == "wait")]
    options = Settings(noise=noise, min_support=support, nodes=300)
    hypothesis = learn(modes, positives, negatives, EXTRA_RULES, options)

    write_aleph(tmp_path / "p", [], positives, negatives, EXTRA_RULES)
    program = (
        ":- dynamic on/3, stack/3, putdown/2, fail/1, instead/2.\nset(_,_).\n"
        + (tmp_path / "p.b").read_text()
    )
    program += f"{hypothesis}\n"
    for name, suffix in (("positive", "f"), ("negative", "n")):
        program += "".join(
            f"{name}({line[:-1]}).\n" for line in (tmp_path / f"p.{suffix}").read_text().splitlines()
        )
    program += """
        count(Kind, Rule, N) :- aggregate_all(count, (call(Kind, G), once((clause(G, Body, Rule), Body))), N).
        report :- forall((member(H, [fail(_), instead(_,_)]), nth_clause(H, _, Rule) ; true),
                         (count(positive, Rule, P), count(negative, Rule, N), format("~w ~w~n", [P, N]))).
    """
    *each, together = [
        tuple(map(int, line.split())) for line in run_prolog(tmp_path, program, "report").splitlines()
    ]
    assert [(p, p / (p + n)) for p, n in each] == [
        (rule.support, rule.confidence) for rule in hypothesis.rules
    ]
    assert together == (len(positives) - hypothesis.missed, hypothesis.false_alarms)
    theory = Theory(hypothesis.clauses, EXTRA_RULES)
    assert together == tuple(
        sum(theory.holds(e.goal, e.facts) for e in side) for side in (positives, negatives)
    )


def test_the_same_rules_in_every_process():
    script = """
from ilp_helpers import *
from gym_restructure.ilp import learn
sides = [[Example(FAIL, frozenset(s)) for s in situations(40, seed=seed)] for seed in (0, 1)]
print(learn(HEAD + BODY, *sides))
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "12"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Settings(clause_length=0), "clause_length must be an integer from 1 to 50, not 0"),
        (lambda: Settings(min_confidence=float("nan")), "min_confidence must be"),
        (lambda: Settings(ungeneralised="keep"), "'describe' or 'drop'"),
        (lambda: learn(BODY, [Example(FAIL)], []), "modeh"),
        (lambda: learn(HEAD, [Example(parse_term("win(s)"))], []), r"win\(s\) fits no modeh"),
        (lambda: learn(HEAD, [Example(parse_term("fail(_)"))], []), "must be ground"),
        (lambda: learn(HEAD, [Example(FAIL, facts("on(X,a,s)."))], []), "must be ground"),
        (lambda: learn(HEAD, [Example(FAIL, (), 0)], []), "weight"),
        (lambda: learn(HEAD, [FAIL], []), "Example"),
        (lambda: learn(HEAD, [Example(FAIL, ["on(a,b,s)"])], []), "parse_term"),
        (lambda: Theory([]).holds("fail(s)"), "parse_term"),
        (lambda: learn(HEAD, [Example(FAIL)], [], "a :- b."), "parse_clauses"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_misspelt_predicate_in_the_background_is_reported():
    modes = HEAD + parse_modes("modeb(1,tall(+state)).")
    with pytest.warns(UserWarning, match="onn/3"):
        learn(modes, [Example(FAIL, facts("on(a,b,s)."))], [], parse_clauses("tall(S) :- onn(_,_,S)."))


def examples(text):
    return [Example(goal) for goal in facts(text)]


def test_a_fact_without_a_mode_is_no_part_of_a_description():
    modes = parse_modes("modeh(1,good(+item)). modeb(1,red(+item)).")
    background = parse_clauses("item(a). item(b). item(c). red(c).")
    hypothesis = learn(modes, examples("good(a). good(b)."), examples("good(b). good(c)."), background)
    assert (texts(hypothesis), hypothesis.missed, hypothesis.false_alarms) == (["good(a)."], 1, 0)


def test_a_description_may_cover_no_more_negatives_than_the_noise():
    few, more = facts("clear(a,s)."), facts("clear(a,s). clear(b,s).")
    arguments = HEAD + BODY, [Example(FAIL, few, 3)], [Example(FAIL, more)]
    assert learn(*arguments, settings=Settings(min_support=9)).rules == ()
    assert texts(learn(*arguments, settings=Settings(min_support=9, noise=1))) == ["fail(A) :- clear(a,A)."]


def test_a_lone_positive_with_an_output_says_nothing_of_other_inputs():
    modes = parse_modes("modeh(1,double(+n,-n)). modeb(1,whole(+n)).")
    hypothesis = learn(modes, examples("double(1,2)."), [], parse_clauses("whole(1). whole(2). whole(3)."))
    assert texts(hypothesis) == ["double(1,2)."]


def test_facts_and_rules_are_tried_in_the_order_written():
    modes = parse_modes("modeh(1,t(+object)). modeb(1,kind(+object,#kind)).")
    background = parse_clauses(
        "kind(X,heavy) :- big(X). kind(a,toy). kind(b,toy). kind(c,toy). big(a). big(b)."
    )
    assert texts(learn(modes, examples("t(a). t(b)."), examples("t(c)."), background)) == [
        "t(A) :- kind(A,heavy)."
    ]


@given(st.lists(st.tuples(st.sampled_from([0, 0.25, 1, 1, 2**0.5, 3, 10**6]), st.booleans()), max_size=40))
def test_a_set_weighs_what_its_examples_do(drawn):
    weigh = bitsets.weigher(np.array([weight for weight, _ in drawn], float))
    chosen = {n: weight for n, (weight, is_in) in enumerate(drawn) if weight and is_in}
    assert weigh(sum(1 << n for n in chosen)) == pytest.approx(sum(chosen.values()))
