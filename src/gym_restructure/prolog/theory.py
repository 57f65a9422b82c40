"""Applies rules to one situation at a time."""

from collections.abc import Iterable
from typing import Any

from gym_restructure.prolog.floats import marked, unmarked
from gym_restructure.prolog.library import CORE
from gym_restructure.prolog.program import NUMBERED, FactIndex, Program, Row, index_facts
from gym_restructure.prolog.query import ALL_ANSWERS, Query
from gym_restructure.prolog.terms import (
    Clause,
    Signature,
    Struct,
    Term,
    Var,
    arguments,
    is_ground,
    name_anonymous,
    signature,
    substitute,
    variables,
)

_INDEX = Var("Clause__")
_MAX_REMEMBERED_GOALS = 1024
_NONE = frozenset[Signature]()


class Theory:
    """Clauses that can be asked what follows from a situation's facts. It pickles, and threads may share it.

    The answers are SWI-Prolog's, in its order, so `1` does not match `1.0`. A proof that would go round in
    circles is made again with tabling, and gives each answer once, sorted. `:- table` is accepted and not
    needed. A cycle through negation or `findall`, or before a cut, cannot be tabled.

    Calls such as `shell/1` or `assert/1`, calls of a variable, lambdas and `random` are errors. Any other
    name that is not in `library.py` means your own clauses, and `learn` warns if there are none.

    A proof may take 5 CPU seconds, 1,000,000 answers and integers of 4,096 bits. In SWI-Prolog it may also
    take 3,000,000 inferences, 128 MB and atoms of 20,000 characters, and Ctrl-C acts only when it ends.

    Args:
        clauses: The rules that goals are matched against.
        background: Further facts and rules. They come before `clauses`, as if in one Prolog file.
        max_inferences: A lower limit than the usual one for each proof in SWI-Prolog.

    Attributes:
        needs: The names of all the predicates that a proof may consult. Other facts can be left out.

    Example:
        >>> from gym_restructure.ilp import parse_clauses, parse_term
        >>> theory = Theory(parse_clauses("fail(S) :- speed(S,V), V < 0.5."))
        >>> theory.holds(parse_term("fail(s)"), [parse_term("speed(s,0.2)")])
        True
    """

    def __init__(
        self, clauses: Iterable[Clause], background: Iterable[Clause] = (), max_inferences: int | None = None
    ) -> None:
        self.max_inferences = max_inferences
        self.clauses, self.background = tuple(clauses), tuple(background)
        self._programs: dict[frozenset[Signature], Program] = {}
        self._queries: dict[Any, Query] = {}
        self._prepared: dict[Any, tuple[Query, Row]] = {}
        self._heads = set(Program(self.clauses).clauses)
        program = self._program(_NONE)
        calls = set(program.reachable(Struct(NUMBERED, (_INDEX, _INDEX)))) - CORE - {(NUMBERED, 2)}
        self.needs = frozenset(name for name, _ in calls)
        # A situation's facts add to the rules of their name, and take the place of a built-in such as length.
        self._defined = [key for key in calls if program.is_built_in(key) or key in program.rules]

    def __reduce__(self) -> tuple[Any, ...]:
        return Theory, (self.clauses, self.background, self.max_inferences)

    def __str__(self) -> str:
        return "\n".join(map(str, self.clauses))

    def holds(self, goal: Term, facts: Iterable[Term] = ()) -> bool:
        """Whether `goal`, or some instance of it, follows, given a situation's ground `facts`."""
        situation = index_facts(facts)
        query, values = self._prepare(goal, situation)
        return bool(query.answer(values, situation, 1))

    def first_clause(self, goal: Term, facts: Iterable[Term] = ()) -> int | None:
        """The index of the first clause that proves `goal` from `facts` (-1: the background), or None."""
        situation = index_facts(facts)
        query, values = self._prepare(goal, situation)
        return next((index for index, _ in query.answer(values, situation, 1)), None)

    def solutions(self, goal: Term, facts: Iterable[Term] = ()) -> list[Term]:
        """The distinct instances of `goal` that follow with these `facts`, in Prolog's order."""
        return [solution for _, solution in self.matching(goal, facts)]

    def matching(self, goal: Term, facts: Iterable[Term] = ()) -> list[tuple[int, Term]]:
        """As `solutions`, each with the index of the first clause that gives it (-1 for the background)."""
        situation = index_facts(facts)
        query, values = self._prepare(goal, situation)
        first: dict[Term, int] = {}
        for index, solution in query.answer(values, situation, ALL_ANSWERS):
            first.setdefault(solution, index)
        return [(index, unmarked(solution)) for solution, index in first.items()]

    def _program(self, private: frozenset[Signature]) -> Program:
        if private not in self._programs:
            given = [
                (-1, clause)
                for clause in self.background
                if type(clause) is Clause and signature(clause.head) in self._heads
            ]
            numbered = [
                Clause(Struct(NUMBERED, (index, head)), body)
                for index, (head, body) in [*given, *enumerate(self.clauses)]
            ]
            self._programs[private] = Program([*self.background, *self.clauses, *numbered], private)
        return self._programs[private]

    def _prepare(self, goal: Term, situation: FactIndex) -> tuple[Query, Row]:
        key = goal = marked(goal)
        private = _NONE
        if self._defined:
            private = frozenset(
                (name, arity) for name, arity in self._defined if arity in map(len, situation.get(name, ()))
            )
            key = (goal, private)
        prepared = self._prepared.get(key)
        if prepared is None:
            if len(self._prepared) >= _MAX_REMEMBERED_GOALS:
                self._prepared = {}
            prepared = self._prepared[key] = self._compile(goal, private)
        return prepared

    def _compile(self, goal: Term, private: frozenset[Signature]) -> tuple[Query, Row]:
        """Goals that differ only in their ground arguments share one query."""
        goal = name_anonymous(goal)
        goal = substitute(goal, {variable: Var(f"Free{n}__") for n, variable in enumerate(variables(goal))})
        given = {Var(f"Given{n}__"): value for n, value in enumerate(arguments(goal)) if is_ground(value)}
        if given:
            names = iter(given)
            goal = Struct(goal.functor, tuple(next(names) if is_ground(arg) else arg for arg in goal.args))
        query = self._queries.get((goal, private))
        if query is None:
            if len(self._queries) >= _MAX_REMEMBERED_GOALS:
                self._queries = {}
            if signature(goal) in self._heads or signature(goal) not in self._program(private).clauses:
                proof = Struct(NUMBERED, (_INDEX, goal))
            else:
                proof = Struct(",", (goal, Struct("=", (_INDEX, -1))))
            query = self._queries[goal, private] = Query(
                self._program(private), proof, list(given), [_INDEX, goal], self.max_inferences
            )
        return query, tuple(given.values())
