import pytest
from hypothesis import given
from hypothesis import strategies as st
from ilp_helpers import FAIL, facts

from gym_restructure.ilp import Struct, Theory, parse_clauses, parse_term
from gym_restructure.prolog import limits

CLOSURES = [
    "path(X,Y) :- edge(X,Y).  path(X,Y) :- edge(X,Z), path(Z,Y).",
    "path(X,Y) :- path(X,Z), edge(Z,Y).  path(X,Y) :- edge(X,Y).",
    ":- table path/2.\npath(X,Y) :- edge(X,Y) ; path(X,Z), path(Z,Y).",
    "path(X,Y) :- far(X,Y) ; edge(X,Y).  far(X,Y) :- path(X,Z), edge(Z,Y).",
    "path(X,Y) :- step(X,Y) ; path(X,Z), step(Z,Y).  step(X,Y) :- step(X,Y) ; edge(X,Y).",
]


@pytest.mark.parametrize("rules", CLOSURES)
@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=12))
def test_any_way_to_write_reachability_gives_the_closure(rules, edges):
    closure = set(edges)
    for _ in range(3):
        closure |= {(x, z) for x, y in closure for also_y, z in closure if y == also_y}
    theory = Theory(
        parse_clauses("reaches(X,Y) :- path(X,Y).  stuck(X) :- \\+ path(X,_).  apart :- \\+ path(0,1)."),
        parse_clauses(rules),
    )
    situation = [Struct("edge", edge) for edge in sorted(edges)]
    assert {goal.args for goal in theory.solutions(parse_term("reaches(_,_)"), situation)} == closure
    assert theory.holds("apart", situation) == ((0, 1) not in closure)


def test_a_symmetric_rule_over_a_situations_own_facts():
    connected = parse_clauses(
        "connected(X,Y) :- connected(Y,X).  connected(X,Y) :- connected(X,Z), connected(Z,Y)."
    )
    theory = Theory(parse_clauses("from_c(X) :- connected(c,X)."), connected)
    found = theory.solutions(
        parse_term("from_c(_)"), facts("connected(a,b). connected(b,c). connected(d,e).")
    )
    assert [goal.args[0] for goal in found] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("body", "rules"),
    [
        # Both paths count, as in Prolog.
        ("findall(Y, path(a,Y), [b,c,c])", CLOSURES[0]),
        ("findall(Y, path(a,Y), [b,c])", CLOSURES[1]),
        ("\\+ loop", "loop :- loop."),
        ("natural(N), N > 20, !", "natural(0).  natural(N) :- natural(M), N is M + 1."),
        ("depth(c,2)", "depth(Y,N) :- depth(X,M), edge(X,Y), N is M + 1.  depth(a,0)."),
        ("down(5000)", "down(0).  down(N) :- N > 0, M is N - 1, down(M)."),
        ("\\+ ring(0)", "ring(N) :- M is (N + 1) mod 500, ring(M)."),
    ],
)
def test_known_answers(body, rules, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INFERENCES", 200_000)
    theory = Theory(parse_clauses(f"fail(_) :- {body}."), parse_clauses(rules))
    assert theory.holds(FAIL, facts("edge(a,b). edge(b,c). edge(a,c)."))


def test_a_cycle_through_negation_has_no_answer():
    with pytest.raises(ValueError, match="did not end"):
        Theory(parse_clauses("fail(S) :- \\+ fail(S).")).holds(FAIL)
