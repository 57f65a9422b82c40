import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ilp_helpers import ABOVE, BODY, FAIL, HEAD, facts, labelled, lifted_block, run_prolog, situations

from gym_restructure.cli import main
from gym_restructure.ilp import (
    Example,
    Readings,
    Settings,
    learn,
    parse_clauses,
    parse_modes,
    parse_term,
    read_problem,
    write_aleph,
    write_progol,
)
from gym_restructure.ilp.symmetry import with_shared_names
from gym_restructure.prolog.program import Program

DATA = Path(__file__).parents[1] / "data" / "ilp"


def solve(path):
    problem = read_problem(path)
    return learn(problem.modes, problem.positives, problem.negatives, problem.background, problem.settings)


@pytest.fixture
def run(capfd):
    def run(*arguments, status=0):
        assert main(["ilp", *map(str, arguments)]) == status
        return capfd.readouterr()

    return run


def test_the_format_of_the_papers_appendix():
    problem = read_problem(DATA / "blocks.pl")
    assert (len(problem.modes), len(problem.positives), len(problem.negatives), problem.ignored) == (
        8,
        2,
        3,
        (),
    )
    assert str(solve(DATA / "blocks.pl").clauses[0]) == "fail(A) :- on(B,b,A)."


@pytest.mark.parametrize("name", ["family", "family.b", "family.f", "."])
def test_alephs_format_with_includes_and_determinations(name):
    problem = read_problem(DATA / name)
    assert [mode.functor for mode in problem.modes] == ["grandparent", "parent"]
    assert problem.settings == Settings(clause_length=3, depth=2, min_support=2, ungeneralised="drop")
    assert problem.ignored == ("setting search=df",)
    assert str(solve(DATA / name).clauses[0]) == "grandparent(A,B) :- parent(A,C), parent(C,B)."


def test_alephs_format_in_one_file(tmp_path):
    background, positives, negatives = [(DATA / f"family.{end}").read_text() for end in "bfn"]
    (tmp_path / "parents.pl").write_text((DATA / "parents.pl").read_text())
    (tmp_path / "all.pl").write_text(
        f":- use_module(library(aleph)).\n:- aleph.\n:- begin_bg.\n{background}\n:- end_bg.\n"
        f":- begin_in_pos.\n{positives}\n:- end_in_pos.\n:- begin_in_neg.\n{negatives}\n:- end_in_neg.\n"
    )
    assert read_problem(tmp_path / "all.pl") == read_problem(DATA / "family")


@pytest.mark.parametrize("newline", ["\r\n", "\r", " \n\n"])
def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, newline):
    text = (DATA / "blocks.pl").read_text().replace("\n", newline).rstrip()
    (tmp_path / "it's é.pl").write_bytes(text.encode("utf-8-sig"))
    assert read_problem(tmp_path / "it's é.pl") == read_problem(DATA / "blocks.pl")


@pytest.mark.parametrize("write", [write_progol, write_aleph])
def test_exported_examples_give_the_same_rules(tmp_path, write):
    positives, negatives = labelled(situations(80), lifted_block)
    positives.append(Example(FAIL, facts("on('Box 1',s0,s)."), 3))
    positives, negatives = [
        [e._replace(readings=Readings(("Arm speed",), [n / 8])) for n, e in enumerate(side)]
        for side in (positives, negatives)
    ]
    modes = HEAD + BODY + parse_modes("modeb(1,'Arm speed'(+state,-number)).")
    options = Settings(noise=None, min_support=2, miss_cost=2.5, depth=4)
    write(tmp_path / "problem", modes, positives, negatives, ABOVE, options)
    assert read_problem(tmp_path / "problem").settings == options
    assert solve(tmp_path / "problem") == learn(modes, positives, negatives, ABOVE, options)


def test_a_large_file_gives_the_rules_of_its_distinct_situations(tmp_path):
    sides = [[Example(FAIL, s, 70) for s in situations(40, blocks=4, seed=seed)] for seed in (0, 1)]
    write_aleph(tmp_path / "p", HEAD + BODY, *[[e._replace(weight=1) for e in side] * 70 for side in sides])
    found, expected = solve(tmp_path / "p"), learn(HEAD + BODY, *sides)
    assert [rule[1:] for rule in found.rules if rule.clause.body] == [rule[1:] for rule in expected.rules]
    # Situations that no rule tells from a negative stay as facts, each under its own name.
    assert len({rule.clause for rule in found.rules if not rule.clause.body}) == expected.missed > 0


@pytest.mark.parametrize(
    ("extra", "distinct"),
    [
        ("q(S) :- \\+ p(b,S).", 2),
        ("q(s1).", 3),
        ("q(S) :- S \\= s1.", 3),
        ("q(S) :- r(f(S)). r(f(s1)).", 3),
        ("q(S) :- sub_atom(S,_,1,0,'1').", 3),
    ],
)
def test_situations_are_merged_only_if_nothing_tells_them_apart(extra, distinct):
    examples = [Example(parse_term(f"fail(s{n})")) for n in range(3)]
    program = Program(parse_clauses("p(a,s0). p(a,s1). p(b,s2). " + extra))
    modes = HEAD + parse_modes("modeb(1,p(#x,+state)). modeb(1,q(+state)).")
    assert len(set(with_shared_names(examples, modes, program))) == distinct


def test_directives_are_named_and_not_run(tmp_path, run):
    text = f":- halt.\n:- shell('touch {tmp_path}/made').\n:- [p].\n:- op(700, xfx, likes).\na likes b.\n"
    (tmp_path / "p.pl").write_text(text + (DATA / "blocks.pl").read_text())
    result = run(tmp_path / "p.pl")
    assert "Ignored: directive halt\nIgnored: directive shell" in result.err
    assert not (tmp_path / "made").exists()
    assert len(parse_clauses(result.out)) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a.\n:- modeb(0,p(+x)).", "p.pl, line 2: a mode's recall"),
        (b"\n\n:- set(noise,-1).", "p.pl, line 3: noise must be"),
        (b":- set(nodes,f(x)).", "p.pl, line 1: nodes must be"),
        (b":- set(nodes,1" + b"0" * 305 + b").", "p.pl, line 1: nodes must be"),
        (b":- determination(p,q).", "line 1: expected name/arity"),
        (b":- [absent].", "line 1: the included file 'absent'"),
        (b"a.\nb(\xe9).", "line 2: this is not UTF-8"),
        ("a.".encode("utf-16"), "not UTF-8"),
        (b"", "no modeh"),
        (b":- modeh(1,p(+x)).", "no positive examples"),
    ],
)
def test_errors_give_file_line_and_cause(tmp_path, text, message):
    (tmp_path / "p.pl").write_bytes(text)
    with pytest.raises(ValueError, match=message):
        read_problem(tmp_path / "p.pl")


ODD_TOKENS = [*"()[],|.'%#+- X_0\0²ǅ\u2028😀", ":-", "1e308", "9" * 399, "0x" + "f" * 390, "'\\xD800\\'"]
ODD_TOKENS += [
    "f(" * 99 + "a" + ")" * 99,
    "a," * 1500 + "a",
    "op",
    "set",
    "inf",
    "table",
    "begin_in_neg",
    "[]",
]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from(ODD_TOKENS)), max_size=3))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, edits):
    text = ":- modeh(1,p(+x)). :- mode(*,q(+x,[-x])). :- op(700,xfx,q). :- set(c,2). p(a). :- p(b). a q [a]."
    tokens = re.findall(r"\w+|:-|.", text)
    for position, token in edits:
        tokens[position % len(tokens)] = token
    (tmp_path / "p.pl").write_text("".join(tokens), encoding="utf-8")
    try:
        assert read_problem(tmp_path / "p.pl").positives
    except ValueError as error:
        assert re.match(r".*p\.pl(, line 1: | has no )", str(error))


def test_the_command(tmp_path, run):
    (tmp_path / "test.f").write_text("grandparent(p1,p4). grandparent(p1,p2).")
    (tmp_path / "test.n").write_text("grandparent(p4,p1). grandparent(p2,p4).")
    result = json.loads(run(DATA / "family", "--test", tmp_path / "test", "--set", "verbose=1", "--json").out)
    assert result["clauses"] == ["grandparent(A,B) :- parent(A,C), parent(C,B)."]
    assert (result["train_accuracy"], result["test_accuracy"]) == (1, 0.75)
    assert result["ignored"] == ["setting search=df", "setting verbose=1"]
    assert "No rule" in run(DATA / "family", "--set", "clauselength=1").out
    assert "NAME=VALUE" in run(DATA / "family", "--set", "noise", status=1).err
    assert "absent.f" in run(DATA / "family", "--test", tmp_path / "absent", status=1).err


def solve_text(folder, text):
    (folder / "p.pl").write_text(text)
    return read_problem(folder / "p.pl"), solve(folder / "p.pl")


def test_weighted_examples_as_gilps_writes_them(tmp_path, run):
    problem, hypothesis = solve_text(
        tmp_path,
        """:- modeh(1,good(+x)). :- modeb(1,red(+x),commutative). :- set(noise,0.5). red(a). red(b).
        example(good(a),10). example(good(b),2.5,1). example(good(c),-3,2). example(tree,1).""",
    )
    assert [example.weight for example in (*problem.positives, *problem.negatives)] == [10, 2.5, 3]
    assert str(hypothesis) == "good(A) :- red(A).  % support 12.5, confidence 1.00"
    assert [note.split()[1] for note in problem.ignored] == ["option", "folds", "noise=0.5,"]
    report = run(tmp_path / "p.pl", "--set", "clauselength=1,noise=3", "--json").out
    assert json.loads(report)["train_accuracy"] == pytest.approx(12.5 / 15.5)


def test_constraints_and_empty_files_are_named_and_infinity_is_read(tmp_path):
    (tmp_path / "facts.pl").write_text("% Nothing yet.\n")
    problem, _ = solve_text(
        tmp_path,
        """:- aleph. :- modeh(1,p(+x)). :- set(noise,+inf). :- [facts]. aleph_false :- p(b).
        :- begin_in_pos. p(a). :- end_in_pos.""",
    )
    assert problem.settings.noise is None
    assert problem.ignored == ("included file facts.pl, which is empty", "clauses for aleph_false/0")


def test_a_base_case_in_the_file_is_background_for_a_recursive_rule(tmp_path):
    _, hypothesis = solve_text(
        tmp_path,
        """:- modeh(1,has(+list,+item)). :- modeb(1,+list = [-item|-list]). :- modeb(1,has(+list,+item)).
        has([X|_],X).  has([a],a). has([b,a],a). has([b,c,d,e,f,g],g).  :- has([b,c],a).""",
    )
    assert str(hypothesis) == "has(A,B) :- A = [C|D], has(D,B).  % support 2, confidence 1.00"
    assert hypothesis.missed == 0


def test_the_export_gives_aleph_the_means_to_fit_thresholds(tmp_path):
    modes = HEAD + parse_modes("modeb(1,speed(+state,-number)).")
    slow, fast = ([Example(FAIL, facts(f"speed(s,{value})."))] for value in (0.25, 0.75))
    write_aleph(tmp_path / "p", modes, slow, fast)
    # What Aleph does with these directives: it asks for a bound, given the values of both signs.
    program = "set(_,_). modeh(_,_). modeb(_,_). lazy_evaluate(_). :- op(500,fy,#). :- dynamic allowed/1.\n"
    program += "determination(_,Name/2) :- assertz(allowed(Name)).\n" + (tmp_path / "p.b").read_text()
    ask = "member(Signs, [[[1,2,9],[3,4,5,6]], [[5,7],[1,2,4]]]), call(Name, Signs, Bound), Bound < 5"
    goal = f"forall((allowed(Name), Name \\= speed, {ask}), writeln(Name-Bound))"
    assert run_prolog(tmp_path, program, goal).split() == ["number_below-2.5", "number_at_least-4.5"]
