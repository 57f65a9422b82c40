"""Background knowledge: facts with their indexes, and rules."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from gym_restructure.prolog.floats import marked, marked_row, need_marks
from gym_restructure.prolog.library import BUILT_IN, CORE, META, has_side_effects, map_calls
from gym_restructure.prolog.terms import (
    ANONYMOUS,
    Clause,
    Signature,
    Struct,
    Term,
    Var,
    is_ground,
    most_general,
    show,
    signature,
    variables,
)

Row = tuple[Term, ...]
FactIndex = dict[str, list[Row]]
"""The facts private to one example: the arguments of each, by predicate name."""
NO_FACTS: FactIndex = {}
NUMBERED = "numbered clause"
"""A head `NUMBERED(Index, Head)` tells which clause for `Head` gave an answer."""


def indicator(head: Term) -> str:
    """The predicate of a head, or the first one of a goal, as messages name it."""
    if signature(head) == (NUMBERED, 2) or signature(head) == (",", 2):
        return indicator(head.args[head.functor == NUMBERED])
    name, arity = signature(head)
    return f"{name}/{arity}"


def index_facts(facts: Iterable[Term]) -> FactIndex:
    situation: FactIndex = {}
    for fact in facts:
        functor, args = (fact, ()) if type(fact) is str else fact
        if need_marks(args):
            args = marked_row(args)
        if functor in situation:
            situation[functor].append(args)
        else:
            situation[functor] = [args]
    return situation


def picker(positions: Sequence[int]) -> Callable[[Any], Any]:
    """A function that takes these positions from a tuple, always as a tuple."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Program:
    """A set of clauses, arranged for look-up.

    Args:
        clauses: Facts and rules.
        private: The predicates known to occur among examples' own facts.
    """

    def __init__(self, clauses: Iterable[Clause], private: Collection[Signature] = ()) -> None:
        self.private = private
        self.clauses: dict[Signature, list[Clause]] = {}
        self.facts: dict[Signature, list[Row]] = {}
        self.rules: dict[Signature, list[Clause]] = {}
        self.in_order: dict[Signature, list[Clause | range]] = {}
        """For each predicate that has rules: those, and the stretches of its `facts` between them."""
        self._indexes: dict[tuple[Signature, tuple[int, ...], range | None], dict[Row, list[Row]]] = {}
        for clause in clauses:
            if type(clause) is not Clause:
                raise TypeError(
                    f"Expected Clause objects, not {type(clause).__name__}; parse_clauses reads them."
                )
            head = clause[0]
            key = (head[0], len(head[1])) if type(head) is Struct else signature(head)
            if key in self.clauses:
                self.clauses[key].append(clause)
            else:
                self.clauses[key] = [clause]
        for key, group in self.clauses.items():
            if key in CORE:
                raise ValueError(f"{key[0]}/{key[1]} is part of Prolog's syntax and cannot be redefined.")
            self._add(key, group)

    def _add(self, key: Signature, clauses: list[Clause]) -> None:
        rows = [head[1] if key[1] else () for head, body in clauses if not body]
        # Most predicates are many facts about atoms, and one pass over the types shows that.
        kinds = set(map(type, chain.from_iterable(rows)))
        if Var in kinds or Struct in kinds:
            rows = [row for row in rows if is_ground(Struct("", row))]
        self.facts[key] = rows if kinds <= {str, int} else list(map(marked_row, rows))
        if len(rows) == len(clauses):
            return
        parts = self.in_order[key] = []
        stop = 0
        for are_facts, group in groupby(clauses, lambda clause: not clause.body and is_ground(clause.head)):
            if are_facts:
                start, stop = stop, stop + len(list(group))
                parts.append(range(start, stop))
            else:
                parts += [Clause(marked(head), marked_row(body)) for head, body in group]
        self.rules[key] = [part for part in parts if isinstance(part, Clause)]

    def is_built_in(self, key: Signature) -> bool:
        return key in CORE or (key in BUILT_IN and key not in self.clauses and key not in self.private)

    def index(
        self, key: Signature, positions: tuple[int, ...], stretch: range | None
    ) -> dict[Row, list[Row]]:
        """The facts of a predicate, or a stretch of them, grouped by their arguments at `positions`."""
        if (key, positions, stretch) not in self._indexes:
            index: dict[Row, list[Row]] = {}
            pick, rows = picker(positions), self.facts.get(key, [])
            for row in rows if stretch is None else rows[stretch.start : stretch.stop]:
                index.setdefault(pick(row), []).append(row)
            self._indexes[key, positions, stretch] = index
        return self._indexes[key, positions, stretch]

    def reachable(self, goal: Term) -> list[Signature]:
        """Every predicate that proving `goal` may call. A call with side effects is an error."""
        found: dict[Signature, None] = {}
        pending = [goal]

        def visit(call: Term) -> Term:
            key = signature(call)
            if has_side_effects(call) and key not in self.clauses and key not in self.private:
                raise ValueError(
                    f"A rule calls {show(call)[:60]}, which is not allowed: it has side effects."
                )
            if key not in found:
                found[key] = None
                pending.extend(literal for rule in self.rules.get(key, ()) for literal in rule.body)
            return call

        while pending:
            map_calls(pending.pop(), self.is_built_in, visit)
        return list(found)

    def is_datalog(self, key: Signature) -> bool:
        """Whether one call with no argument bound lists all that the predicate holds of."""
        calls = self.reachable(most_general(key))
        rules = [rule for call in calls for rule in self.rules.get(call, ())]
        return key in self.rules and all(map(self._binds_before_testing, rules))

    def _binds_before_testing(self, rule: Clause) -> bool:
        bound: set[Var] = set()
        unbound: set[Var] = set()  # Those that a negation has had to itself.
        for literal in rule.body:
            key, new = signature(literal), set(variables(literal)) - bound
            if new & unbound or key == ("!", 0):
                return False
            if not self.is_built_in(key):
                bound |= new - {ANONYMOUS}
            elif key == ("is", 2) and set(variables(literal.args[1])) <= bound:
                bound |= new
            elif key in (("\\+", 1), ("not", 1)):
                unbound |= new - {ANONYMOUS}
            elif new or key in META:
                return False
        return set(variables(rule.head)) <= bound
