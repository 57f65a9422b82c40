import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ilp_helpers import run_prolog

from gym_restructure.ilp import (
    NIL,
    Clause,
    Mode,
    Slot,
    Struct,
    Var,
    parse_clauses,
    parse_modes,
    parse_term,
    show,
)
from gym_restructure.prolog.terms import INFIX, PREFIX, make_list

atoms = st.one_of(
    st.sampled_from([*INFIX, *PREFIX, NIL, "a", "Box1", "it's", "\\", ".", "?", "|", "{}"]), st.text()
)
numbers = st.one_of(st.integers(), st.floats(allow_nan=False, allow_infinity=False))
terms = st.recursive(
    st.one_of(atoms, numbers, st.sampled_from([Var("X"), Var("_y")])),
    lambda inner: st.one_of(
        st.builds(Struct, atoms, st.lists(inner, min_size=1, max_size=3).map(tuple)),
        st.builds(make_list, st.lists(inner, max_size=3), inner),
    ),
    max_leaves=8,
)


@settings(max_examples=500)
@given(terms)
def test_any_term_reads_back_as_written(term):
    clause = Clause(Struct("p", (term,)))
    assert repr(parse_clauses(f"{clause}\n")) == repr([clause])


def test_swi_prolog_reads_our_text_as_we_mean_it(tmp_path):
    texts = ["Box1", "it's", "a b", "é", "日本", "\\", "\n", "'). :- halt. %", "", "-", "dynamic", "\0"]
    program = "\n".join(str(Clause(Struct("t", (text, make_list(map(ord, text)))))) for text in texts)
    sums = [
        "1 - (2 - 3)",
        "1 - 2 - 3",
        "2 * (3 + 4)",
        "2 - -1",
        "- 1 + 2",
        "2 ^ 3 ^ 2",
        "1e-5 * 1e6",
        "-(-(3))",
    ]
    program += "".join(f"\n{Clause(Struct('e', (parse_term(text),)))}" for text in sums)
    goal = "forall(t(A, Codes), atom_codes(A, Codes)), forall(e(E), (X is E, writeln(X)))"
    assert run_prolog(tmp_path, program, goal).split() == ["2", "-4", "14", "3", "1", "512", "10.0", "3"]


def test_a_rule_prints_as_prolog():
    text = "fail(S) :- speed(S,V), V < 0.02, \\+ on(a,_,S), (V = [1,2|T] ; T is V * -2)."
    assert [str(clause) for clause in parse_clauses(text)] == [text]


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("0'a", 97),
        ("0x1F", 31),
        ("{}(a)", Struct("{}", ("a",))),
        ("-3", -3),
        ("'a''b\\n'", "a'b\n"),
        ("été", "été"),
        ("[a|X]", Struct("[|]", ("a", Var("X")))),
        ("- a", Struct("-", ("a",))),
        ("f(-, +)", Struct("f", ("-", "+"))),
        ("a /* b */ = % c\n d", Struct("=", ("a", "d"))),
    ],
)
def test_known_terms(text, term):
    assert parse_term(text) == term


@given(st.lists(st.sampled_from([*"aa1.-,,,[] _X'", "'B c'", "[a,2]", "0.5"]), max_size=7).map("".join))
@settings(max_examples=500)
def test_the_fast_path_for_flat_facts_agrees_with_the_parser(inside):
    def read(text):
        with contextlib.suppress(ValueError):
            return repr(parse_clauses(text))

    assert read(f"p({inside}).\n") == read(f"p({inside}) .\n")


@given(
    st.lists(st.sampled_from([*"()[]{},|.?'\"\\%#+-*!; \n0aX_", ":-", "0'", "/*", "modeb", "\\x", "1e999"]))
)
@settings(max_examples=1000)
def test_any_text_is_read_or_refused_with_a_value_error(pieces):
    for parse in (parse_clauses, parse_modes, parse_term):
        with contextlib.suppress(ValueError):
            parse("".join(pieces) + ".")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.\nb(c.\n", r"Line 2: expected '\)'"),
        ("a.\r\nb.\r\nc", "Line 3: this clause has no full stop"),
        ("a('b).\n", "quote is not closed"),
        ("a.\n/* b.", "Line 2: a /. comment is not closed"),
        ("a(b)\nc(d).", "Line 2: expected an operator or a full stop but found 'c'"),
        ("X :- a.", "starts with a name"),
        (":- halt.", "expected a fact or a rule"),
        ("a :- 1.", "number cannot be a goal"),
        ("a(1e999).", "too large"),
        (f"a(0x{'f' * 390}).", "too large"),
        ("a('\\q').", "unknown escape"),
    ],
)
def test_errors_give_line_and_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_clauses(text)


@pytest.mark.parametrize(
    "pieces",
    [
        ("f(", "a", ")"),
        ("(", "a", ")"),
        ("[", "a", "]"),
        ("- ", "a", ""),
        ("1 + ", "1", ""),
        ("2 ^ ", "2", ""),
    ],
)
def test_nesting_is_limited(pieces):
    def nested(depth):
        return f"p({pieces[0] * depth}{pieces[1]}{pieces[2] * depth})."

    (clause,) = parse_clauses(nested(95))
    assert parse_clauses(str(clause)) == [clause]
    for depth in (300, 20_000, 200_000):
        with pytest.raises(ValueError, match=r"nested over 200|longer than 100000 tokens"):
            parse_clauses(nested(depth))


def test_lists_are_limited_but_bodies_may_be_long():
    with pytest.raises(ValueError, match="over 200 items"):
        parse_clauses("p([" + "a," * 300 + "a]).\n")
    assert len(parse_clauses("p :- " + "q, " * 3000 + "q.")[0].body) == 3001


def test_modes_as_the_paper_prints_them():
    head, body, equality = parse_modes(
        ":- modeh(1,fail(+state))?\n:- modeb(*,on(-block,+block,+state))?\n:- modeb(1,(+block)=(#block))?"
    )
    assert head == Mode(Struct("fail", (Slot("+", "state"),)), 1, head=True)
    assert (body.functor, body.recall, [slot.sign for slot in body.slots]) == ("on", None, ["-", "+", "+"])
    assert parse_modes(f"{head} {body} {equality}") == [head, body, equality]


@given(atoms, atoms)
def test_modes_with_any_names_read_back(functor, kind):
    mode = Mode(Struct(functor, (Slot("#", kind), Struct("f", (Slot("-", kind), "Slot")))), 2)
    assert parse_modes(str(mode)) == [mode]


@pytest.mark.parametrize("value", [float("nan"), float("inf"), None, Var("x"), Var("X), halt")])
def test_what_is_not_prolog_is_not_written(value):
    with pytest.raises(ValueError, match=r"not a Prolog term|cannot name a variable"):
        show(Struct("p", (value,)))
