"""Generated programs and terms, given to our prover and parser and to a plain SWI-Prolog process."""

import random

import pytest
from ilp_helpers import run_prolog

from gym_restructure.ilp import Clause, Theory, parse_clauses, parse_term, show
from gym_restructure.prolog import query

CONSTANTS = ["a", "b", "1", "2", "1.0", "0", "0.0", "-0.0", "f(a)", "[a,b]", "[]", "pi", "1+1"]
NUMBERS = ["0", "1", "2", "-7", "1.0", "0.0", "-0.0", "2.5", "1.0e308", "1_000", "16'ff", "0'a", "pi", "e"]
TESTS = ["var", "nonvar", "atom", "atomic", "number", "integer", "float"]


class Writer:
    """Writes one program. Predicate n calls only those below it, and facts and rules come in any order."""

    def __init__(self, seed):
        self.rng, self.name = random.Random(seed), f"p{seed}_"
        self.constants = self.rng.sample(CONSTANTS, 3)

    def pick(self, *options):
        return self.rng.choice(options)

    def term(self):
        return self.pick(*"XXYYZ_", *self.constants, "f(X)", "[Y|_]")

    def expression(self, depth=2):
        if not depth or self.rng.random() < 0.3:
            return self.pick("X", "X", "Y", *self.rng.sample(NUMBERS, 5))
        forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} // {})", "({} mod {})"]
        forms += ["min({},{})", "max({},{})", "-({})", "abs({})", "sqrt({})", "sin({})", "cos({})"]
        return self.pick(*forms).format(self.expression(depth - 1), self.expression(depth - 1))

    def call(self, level):
        return f"{self.name}{self.rng.randrange(level)}({self.term()},{self.term()})"

    def goal(self, level, depth=2):
        kind = self.rng.randrange(10 if depth else 7)
        if kind < 4:
            return self.call(level)
        if kind == 4:
            return " ".join([self.term(), self.pick("=", "=", "\\=", "\\=", "==", "\\=="), self.term()])
        if kind == 5:
            return f"{self.pick(*TESTS)}({self.term()})"
        if kind == 6:
            left = self.pick("Z is", "Y is", f"{self.expression(1)} {self.pick('<', '>=', '=:=')}")
            return f"(\\+ \\+ number(X), {left} {self.expression()})"
        form = self.pick("({}, {})", "({} ; {})", "({} | {})", "\\+ ({})")
        return form.format(self.goal(level, depth - 1), self.goal(level, depth - 1))

    def fact(self, level):
        return f"{self.name}{level}({self.pick(*self.constants)},{self.pick(*self.constants)})."

    def clause(self, level):
        if not level or self.rng.random() < 0.4:
            return self.fact(level)
        body = [self.pick(self.goal(level), self.goal(level), "!") for _ in range(self.rng.randrange(3))]
        first = f"{self.name}{self.rng.randrange(level)}({self.pick('X,Y', 'Y,X', 'X,_')})"
        return f"{self.name}{level}(X,{self.pick('Y', 'Y', self.term())}) :- {', '.join([first, *body])}."

    def program(self):
        """The background, a situation's own facts, and a goal."""
        clauses = [self.clause(level) for level in range(3) for _ in range(self.rng.randint(2, 4))]
        own = [self.fact(self.rng.randrange(2)) for _ in range(self.rng.randrange(3))]
        goal = f"{self.name}2({self.pick('A', 'A', 'A', *self.constants)},{self.pick('B', 'B', 'A')})"
        return "\n".join(clauses), "\n".join(own), goal

    def sum(self):
        expression = self.expression().replace("X", self.pick(*NUMBERS)).replace("Y", "V")
        fact = f"{self.name}v({self.pick(*NUMBERS, '2*pi')})."
        return f"{fact}\n{self.name}(Z) :- {self.name}v(V), Z is {expression}.", "", f"{self.name}(A)"


ANSWER = """
answer(Goal) :-
    catch((findall(Goal, Goal, All), list_to_set(All, Answers)), error(_, _), Answers = error),
    ( ground(Answers) -> write_canonical(Answers) ; write(unbound) ), nl.
"""


@pytest.mark.parametrize(("kind", "count"), [(Writer.program, 600), (Writer.sum, 1000)])
def test_the_native_prover_gives_swi_prologs_answers_in_its_order(kind, count, tmp_path, monkeypatch):
    def not_native(*arguments):
        raise NotImplementedError

    monkeypatch.setattr(query, "PrologQuery", not_native)
    programs = [kind(Writer(seed)) for seed in range(count)]
    text = "".join(f"{rules}\n{own}\ngoal({goal}).\n" for rules, own, goal in programs)
    flags = (
        ":- style_check(-no_effect), style_check(-var_branches), set_prolog_flag(optimise_unify, false).\n"
    )
    lines = run_prolog(tmp_path, flags + ANSWER + text, "forall(goal(G), answer(G))").splitlines()
    answered = 0
    for (rules, own, goal), line in zip(programs, lines, strict=True):
        clauses = parse_clauses(rules)
        theory = Theory(clauses[-1:], clauses[:-1])
        try:
            found = theory.solutions(parse_term(goal), [fact.head for fact in parse_clauses(own)])
        except NotImplementedError:
            continue
        except ValueError:
            assert line == "error", rules
            continue
        # A branch that cannot succeed is not compiled, so the errors in it are not met.
        if line != "error" or kind is Writer.sum:
            assert "[" + ",".join(map(show, found)) + "]" == show(parse_term(line)), f"{rules}\n{own}\n{goal}"
            answered += bool(found)
    assert answered > count / 3


TOKENS = [
    *"aX1()[],|;-+*^:=",
    "(",
    ")",
    " ",
    " ",
    "->",
    ":-",
    "\\+",
    "mod",
    "f(",
    "2.5",
    "1e3",
    "_0",
    "'a b'",
]
TOKENS += ["16'", "0'", "0x"]


def test_a_term_is_read_as_swi_prolog_reads_it_or_refused(tmp_path):
    rng, read = random.Random(0), {}
    while len(read) < 1500:
        text = "".join(rng.choices(TOKENS, k=rng.randint(1, 7)))
        try:
            read[f"({text} )"] = parse_term(f"({text} )")
        except ValueError:
            continue
    program = "".join(f"{Clause(parse_term('t(0,0)')._replace(args=pair))}\n" for pair in read.items())
    # Texts that only we accept are no danger: their meaning cannot differ.
    goal = "forall((t(Text, Ours), catch(term_string(T, Text), _, fail), T \\=@= Ours), (print(Text-T), nl))"
    assert run_prolog(tmp_path, program, goal) == ""
