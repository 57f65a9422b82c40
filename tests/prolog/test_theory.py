import multiprocessing
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ilp_helpers import ABOVE, FAIL, facts

from gym_restructure.ilp import Struct, Theory, Var, parse_clauses, parse_term
from gym_restructure.prolog.program import Program
from gym_restructure.prolog.query import Query

TOWER = facts("ontable(a,s). on(b,a,s). on(c,b,s). clear(c,s). stack(c,d,s). speed(s,0.5). count(s,-7).")


def theory(text, background=()):
    return Theory(parse_clauses(text), background)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("stack(X,_,S), on(X,_,S)", True),
        ("stack(X,_,S), ontable(X,S)", False),
        ("on(X,X,S)", False),
        ("on(X,_,S), \\+ clear(X,S), X \\= c", True),
        ("\\+ on(_,_,S)", False),
        ("putdown(_,S) ; clear(c,S)", True),
        ("speed(S,V), V >= 0.5, V < 0.6", True),
        ("speed(S,V), V < 0.5", False),
        ("count(S,N), -3 is N // 2, 1 =:= N mod 2, -3.5 is N / 2, abs(N) > 6", True),
        ("X = f(Y, Z), Z = Y, clear(Y,S), X == f(c,c)", True),
        ("above(c,a,S)", True),
        ("above(a,c,S)", False),
        ("findall(X, above(X,a,S), L), length(L,2), msort(L,[b,c])", True),
        ("aggregate_all(count, on(_,_,S), 2), maplist(above(c), [a,b], [S,S])", True),
        ("setof(X, Y^on(X,Y,S), [b,c])", True),
        ("(on(X,_,S) -> X = c ; true)", False),
        ("on(X,_,S), !, X = c", False),
        ("\\+ =(a,b), (fail | true)", True),
        ("(true -> fail | true)", False),
        ("0.0 = -0.0", False),
    ],
)
def test_known_answers(body, expected):
    assert theory(f"fail(S) :- {body}.", ABOVE).holds(FAIL, TOWER) is expected


goals = st.recursive(
    st.builds(
        str.format,
        st.sampled_from(
            [
                "p({},{})",
                "p({},{})",
                "q({})",
                "r({},{})",
                "first({},{})",
                "other({},{})",
                "mixed({})",
                "!",
                "{} = {}",
                "{} \\= {}",
                "{} == {}",
                "atom({})",
                "var({})",
            ]
        ),
        *[st.sampled_from(["X", "X", "Y", "Y", "Z", "_", "a", "b", "1", "1.0", "f(a)"])] * 2,
    ),
    lambda inner: st.one_of(
        st.builds("({}, {})".format, inner, inner),
        st.builds("({} ; {})".format, inner, inner),
        st.builds("(\\+ {})".format, inner),
    ),
    max_leaves=6,
)
pairs = st.lists(st.tuples(*[st.sampled_from(["a", "b", 1, 1.0, Struct("f", ("a",))])] * 2), max_size=6)


@settings(max_examples=300)
@given(goals, pairs)
def test_python_and_swi_prolog_give_the_same_solutions_in_the_same_order(body, rows):
    background = parse_clauses("""
        q(a). q(1). p(b,b). r(X,Y) :- p(X,Z), p(Z,Y). r(f(X),X) :- q(X).
        first(X,Y) :- p(X,Z), q(Z), !, p(Y,_).  first(X,Y) :- q(X), q(Y).
        other(X,Y) :- first(X,_), p(X,X), !, fail.  other(X,Y) :- p(X,Y).
        mixed(X) :- p(X,_), !.  mixed(1).
    """)
    situation = [Struct("p", row) for row in rows]
    # Only SWI-Prolog knows once/1.
    ours, theirs = [
        theory(f"t(X,Y) :- {prefix}, {body}, p(X,_), p(_,Y).", background).solutions(
            parse_term("t(_,_)"), situation
        )
        for prefix in ("true", "once(true)")
    ]
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("extra", ["true", "once(true)"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("real(S,1)", False),
        ("whole(S,1.0)", False),
        ("real(S,1.0), whole(S,1), nested(S,f(1.0))", True),
        ("real(S,X), whole(S,X)", False),
        ("real(S,X), whole(S,Y), X =:= Y, X \\= Y, X >= 1, 1 =:= 1.0", True),
        ("whole(S,X), nested(S,f(X))", False),
        ("whole(S,X), X is 0.5 * 2", False),
        ("whole(S,X), known(X)", False),
    ],
)
def test_an_integer_does_not_match_a_float(body, expected, extra):
    rules = theory(f"fail(S) :- {body}, {extra}.", parse_clauses("known(1.0)."))
    assert rules.holds(FAIL, facts("real(s,1.0). whole(s,1). nested(s,f(1.0)).")) is expected


def test_goals_and_solutions_keep_the_types_of_their_numbers():
    rules = theory("p(1). p(2.0). p(2).")
    assert [rules.holds(Struct("p", (value,))) for value in (1, 1.0)] == [True, False]
    assert [type(goal.args[0]) for goal in rules.solutions(parse_term("p(_)"))] == [int, float, int]


def test_a_predicate_may_have_both_rules_and_a_situations_facts():
    rules = theory("fail(S) :- on(b,a,S), on(a,floor,S).", parse_clauses("on(X,floor,S) :- ontable(X,S)."))
    assert rules.holds(FAIL, TOWER)


def test_a_rule_behind_a_cut_is_not_evaluated():
    rules = theory(
        "p(Y) :- at_most(3,Y).", parse_clauses("at_most(X,Y) :- var(Y), !, Y = X. at_most(X,Y) :- X =< Y.")
    )
    assert rules.solutions(parse_term("p(_)")) == [parse_term("p(3)")]


def test_solutions_come_clause_by_clause():
    patches = theory("instead(S,wait) :- clear(a,S). instead(S,putdown(X)) :- on(X,_,S). instead(S,2).")
    matches = patches.matching(parse_term("instead(s,_)"), TOWER)
    assert [(index, str(goal)) for index, goal in matches] == [
        (1, "instead(s,putdown(b))"),
        (1, "instead(s,putdown(c))"),
        (2, "instead(s,2)"),
    ]
    assert patches.needs == {"clear", "on"}
    assert not patches.holds(parse_term("instead(s,putdown(a))"), TOWER)


def test_facts_may_have_the_names_of_built_ins():
    situation = facts("length(s,0.3). open(door,hall,s). close(s).")
    for extra in ("true", "once(true)"):
        rules = theory(f"fail(S) :- length(S,L), L < 1, open(_,hall,S), close(S), {extra}.")
        assert rules.holds(FAIL, situation)


def test_a_long_description_is_one_rule():
    situation = [Struct(f"x{n}", ("s", n / 7)) for n in range(2000)]
    rules = theory("fail(S) :- " + ", ".join(f"x{n}(S,{n / 7})" for n in range(2000)) + ".")
    assert rules.holds(FAIL, situation)
    assert not rules.holds(FAIL, situation[:-1])


def test_a_rule_too_large_to_unfold_still_gets_its_answer():
    doubling = ", ".join(f"X{n} = f(X{n + 1},X{n + 1})" for n in range(60))
    assert theory(f"fail(S) :- {doubling}, X60 = a, nonvar(X0).").holds(FAIL)


def test_theories_see_neither_each_other_nor_earlier_situations():
    theories = [theory(f"fail(S) :- member(X,[{n}]), code(X,S). code(-1,t).") for n in range(40)]
    for _ in range(2):
        assert [n for n, rules in enumerate(theories) if rules.holds(FAIL, facts("code(3,s)."))] == [3]
    assert not theories[3].holds(FAIL)


def test_threads_and_spawned_workers():
    rules = theory("fail(S) :- above(c,a,S).", ABOVE)
    cases = [TOWER, TOWER[2:]] * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rules.holds, [FAIL] * 40, cases)) == [True, False] * 20
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(rules.holds, [FAIL] * 2, cases)) == [True, False]
    assert pickle.loads(pickle.dumps(rules)).clauses == rules.clauses


@pytest.mark.parametrize("extra", ["true", "once(true)"])
@pytest.mark.parametrize("body", ["clear(X,S), X < 1", "speed(S,V), V / 0 > 1", "X < 1"])
def test_bad_arithmetic_is_an_error(body, extra):
    with pytest.raises(ValueError, match="A rule"):
        theory(f"fail(S) :- {body}, {extra}.").holds(FAIL, TOWER)


def test_only_rules_that_need_swi_prolog_ask_for_it():
    script = """
import sys
sys.modules["pyswip"] = sys.modules["numba"] = None
from gym_restructure.ilp import *
assert Theory(parse_clauses("p(X) :- q(X), X > 1. q(2).")).holds(parse_term("p(_)"))
Theory(parse_clauses("p(X) :- member(X, [1]).")).holds(parse_term("p(_)"))
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ImportError: These rules need SWI-Prolog" in error
    assert "swi-prolog-nox" in error


@pytest.mark.parametrize("extra", ["true", "once(true)"])
def test_an_error_names_the_rule_that_met_it(extra):
    ratio = parse_clauses("ratio(S,R) :- speed(S,V), R is V / 0.")
    with pytest.raises(ValueError, match=r"A rule for ratio/2 cannot be evaluated.*zero"):
        theory(f"fail(S) :- {extra}, ratio(S,_).", ratio).holds(FAIL, TOWER)
    with pytest.raises(ValueError, match=r"A rule for fail/1 cannot be evaluated"):
        theory(f"fail(S) :- {extra}, clear(X,S), maplist(<(1), [2]), X > 1.").holds(FAIL, TOWER)


@pytest.mark.parametrize("closure", ["[Y]>>(Y>1)", "\\Y^(Y>1)"])
def test_a_lambda_is_refused_by_name(closure):
    with pytest.raises(ValueError, match="lambda"):
        theory(f"fail(_) :- exclude({closure}, [1,2], [1]).")


def test_the_backgrounds_clauses_for_a_goal_come_first():
    rules = theory("p(b).", parse_clauses("p(X) :- q(X). q(a)."))
    assert [(index, str(goal)) for index, goal in rules.matching(parse_term("p(_)"))] == [
        (-1, "p(a)"),
        (0, "p(b)"),
    ]


def test_slow_proofs_in_a_batch_each_get_their_own_answer():
    slow = parse_clauses("half(N,H) :- forall(between(1,400000,_), true), H is N // 2.")
    query = Query(Program(slow), parse_term("half(N,H)"), [Var("N")], [Var("H")])
    assert list(query.answer_all([((n,), {}) for n in range(20)], 1)) == [[(n // 2,)] for n in range(20)]


def run_script(script):
    source = "from gym_restructure.ilp import *\n" + textwrap.dedent(script)
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=60)


def test_a_child_forked_while_another_thread_proves_can_prove():
    run = run_script("""
        import os, signal, threading, time
        rules = Theory(parse_clauses("slow :- forall(between(1,500000,_), true).  quick :- once(true)."))
        rules.holds("quick")
        def prove():
            while True:
                rules.holds("slow")
        threading.Thread(target=prove, daemon=True).start()
        time.sleep(0.1)
        if os.fork() == 0:
            signal.alarm(20)
            print(rules.holds("quick"), flush=True)
        else:
            os.wait()
        os._exit(0)
    """)
    assert run.stdout == "True\n"


def test_ctrl_c_is_heard_between_slow_proofs():
    run = run_script("""
        import signal
        modes = parse_modes("modeh(1,p(+n)). modeb(1,slow(+n)).")
        slow = parse_clauses("slow(N) :- numlist(1,200000,L), forall(between(1,40,_), msort(L,_)), N < 1.")
        examples = [Example(Struct("p", (n,))) for n in range(2000)]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(2)
        learn(modes, examples[:1], examples[1:], slow)
    """)
    assert "KeyboardInterrupt" in run.stderr
