"""A user's rules cannot run a command, touch a file, halt the process or go on for ever."""

import pytest
from ilp_helpers import ABOVE, FAIL, facts

from gym_restructure.cli import main
from gym_restructure.ilp import Clause, Struct, Theory, parse_clauses, parse_term
from gym_restructure.prolog import limits

PROBLEM = ":- modeh(1,p(+x)).\n:- modeb(1,q(+x)).\np(a).\n:- p(b).\n"
TOWER = facts("on(b,a,s). on(c,b,s).")


def holds(text, situation=TOWER):
    return Theory(parse_clauses(text), ABOVE).holds(FAIL, situation)


@pytest.fixture
def marker(tmp_path):
    """A file that nothing may create."""
    yield tmp_path / "made"
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "body",
    [
        "halt",
        "shell('touch {}')",
        "open('{}', write, _)",
        "assertz((seen :- shell('touch {}'))), seen",
        "findall(_, tell('{}'), _)",
        "maplist(shell, ['touch {}'])",
        "call(call, shell, 'touch {}')",
        "call(','(true), shell('touch {}'))",
        "foldl(call, [shell], 'touch {}', _)",
        "setof(X, Y^shell('touch {}', X), _)",
        "aggregate_all(count, shell('touch {}'), _)",
        "G =.. [shell, 'touch {}'], call(G)",
        "G = shell('touch {}'), \\+ G",
        "atom_concat(she, ll, P), call(P, 'touch {}')",
        "system:shell('touch {}')",
        "format('~@', [shell('touch {}')])",
        "format(atom(_), '~@', [halt])",
        "catch(shell('touch {}'), _, true)",
    ],
)
def test_side_effects_are_refused(body, marker):
    with pytest.raises(ValueError, match=r"not allowed|calls the variable"):
        holds(f"fail(S) :- helper(S).  helper(S) :- {body.format(marker)}.")


@pytest.mark.parametrize(
    "body",
    [
        "call(system:shell, 'touch {}')",
        "apply(shell, ['touch {}'])",
        "M = write, open('{}', M, _)",
        "freeze(X, shell('touch {}')), X = 1",
        "setup_call_cleanup(true, true, shell('touch {}'))",
        "phrase({{shell('touch {}')}}, _)",
        "with_output_to(atom(_), shell('touch {}'))",
        "write_term(a, [portray_goal(halt)])",
        "copy_file('/dev/null', '{}')",
        "recursive(0, shell('touch {}'))",
        "serve('add(user,x).', _)",
        "'bounded aggregate_all'(count, shell('touch {}'), _)",
        "['{}']",
    ],
)
def test_any_other_name_is_one_of_the_users_own(body, marker):
    assert not holds(f"fail(S) :- once(true), {body.format(marker)}.")


def test_defining_a_refused_name_does_not_reach_the_real_one(marker):
    assert holds(f"fail(S) :- once(shell('touch {marker}')), halt.  shell(_).  halt.")
    qualified = Clause(Struct(":", ("system", parse_term(f"shell('touch {marker}')"))))
    assert Theory([qualified, *parse_clauses("p :- once(system:shell(_)).")]).holds("p")


def test_facts_stay_data(marker):
    for text in (f"'),shell('touch {marker}'),x('", f"a]). add(m,x:-shell('touch {marker}')). \\", "\0\n!"):
        theory = Theory(parse_clauses("p(X) :- once(name_of(X))."))
        assert theory.solutions(parse_term("p(_)"), [Struct("name_of", (text,))]) == [Struct("p", (text,))]


@pytest.mark.parametrize(
    "text",
    [
        ":- shell('touch {}').",
        "?- halt.",
        ":- initialization(shell('touch {}')).",
        ":- initialization(halt, main).",
        ":- if(shell('touch {}')).\n:- endif.",
        ":- dynamic(r/1), open('{}', write, _).",
        ":- use_module(library(process)), process_create(path(touch), ['{}'], []).",
        ":- set(recordfile, '{}').",
        "term_expansion(_, _) :- shell('touch {}').",
        "goal_expansion(_, _) :- halt.",
        "portray(_) :- shell('touch {}').",
    ],
)
@pytest.mark.parametrize("load", ["", ":- [extra].", ":- include(extra).", ":- use_module(extra)."])
def test_no_directive_or_hook_is_run(text, load, tmp_path, marker, capfd):
    (tmp_path / "extra.pl").write_text(text.format(marker))
    (tmp_path / "p.pl").write_text(f"{load or text.format(marker)}\n{PROBLEM}q(X) :- member(X,[a]).\n")
    assert main(["ilp", str(tmp_path / "p.pl")]) == 0
    assert "p(A) :- q(A)." in capfd.readouterr().out


DIGITS = "".join(f"digit({n}). " for n in range(10))
JOIN = "fail(_) :- " + "".join(f"digit({x}), " for x in "ABCDEFGHIJ") + " + ".join("ABCDEFGHIJ") + " < 0"
DOUBLED = "twice(0,1). twice(N,X+X) :- N > 0, M is N - 1, twice(M,X). fail(_) :- twice(80,X), "


@pytest.mark.parametrize(
    "text",
    [
        "fail(S) :- grow(S). grow(X) :- grow(f(X)), true.",
        "fail(S) :- grow(S). grow(X) :- grow(f(X,X)).",
        "fail(S) :- between(1,inf,_), fail.",
        "fail(S) :- length(_,1000000000).",
        "fail(S) :- length(L,100000), findall(L, between(1,inf,_), _).",
        "fail(S) :- grow(S). grow(X) :- atom_concat(X,X,Y), grow(Y).",
        "fail(S) :- numlist(1,3000,L), atomic_list_concat(L,A), atomic_list_concat(L,A,_).",
        "fail(S) :- numlist(1,4000,L), atomic_list_concat(L,A), findall(B, sub_atom(A,_,_,_,B), _).",
        "fail(S) :- numlist(1,50000,L), between(1,inf,_), msort(L,_), fail.",
        "fail(S) :- X is 9 ** (9 ** 8), X > 0.",
        "fail(S) :- X is 1 << 3000000, _ is powm(3, X, X + 1).",
        "fail(S) :- square(2). square(X) :- Y is X * X, square(Y).",
        DOUBLED + "X > 0.",
        DOUBLED + "sum_list([X], _).",
        DOUBLED + "aggregate_all(max(X), true, _).",
        "fail(S) :- " + "on(_,_,S), " * 32 + "putdown(_,S).",
        "fail(S) :- once(true), " + "".join(f"(X{n} = a ; X{n} = b), " for n in range(45)) + "X0 = c.",
        "fail(S) :- once(true), " + "".join(f"(X{n} = a | X{n} = b), " for n in range(45)) + "X0 = c.",
        "fail(S) :- between(1,inf,X), X == a.",
        "fail(S) :- member(_,L), L == a.",
        "fail(S) :- length(L,_), L == a.",
        DIGITS + JOIN + ".",
        DIGITS + JOIN + ", once(true).",
    ],
)
def test_proofs_are_bounded(text, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.1)
    with pytest.raises(ValueError, match="A proof"):
        holds(text)
    monkeypatch.undo()
    assert holds("fail(S) :- above(c,a,S).")


@pytest.mark.parametrize("extra", ["true", "once(true)"])
def test_too_many_answers_are_an_error_and_not_cut_off(extra, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANSWERS", 5)
    with pytest.raises(ValueError, match="A proof of p/1 has over 5 answers"):
        Theory(parse_clauses(f"{DIGITS} p(X) :- {extra}, digit(X).")).solutions(parse_term("p(_)"))


def test_a_loop_over_many_facts_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.05)
    numbers = [Struct("n", (n,)) for n in range(1000)]
    with pytest.raises(ValueError, match="A proof of fail/1 did not end"):
        holds("fail(_) :- n(X), n(Y), X + Y < 0.", numbers)


@pytest.mark.parametrize("body", ["X is random(9)", "X is cputime"])
def test_rules_have_no_clock_and_no_dice(body):
    with pytest.raises(ValueError, match="not_allowed"):
        holds(f"fail(_) :- {body}.")


@pytest.mark.parametrize("body", ["X = f(X)", "twice(80,X)"])
def test_an_answer_too_large_to_write_is_refused(body):
    with pytest.raises(ValueError, match="answer_too_large"):
        Theory(parse_clauses(f"{DOUBLED}true.  p(X) :- {body}.")).solutions(parse_term("p(_)"))
