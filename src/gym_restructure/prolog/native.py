"""Proves goals in Python, by compiling them to closures.

Facts are ground, so at each point of a non-recursive proof it is known in advance which variables have
values. Rules are unfolded and unified at compile time. What is left for run time is loops over facts and
tests on a list of registers.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from gym_restructure.prolog import limits, steps
from gym_restructure.prolog.arithmetic import COMPARISONS, FUNCTIONS, bounded, evaluate
from gym_restructure.prolog.limits import ProofError
from gym_restructure.prolog.program import FactIndex, Program, Row, indicator, picker
from gym_restructure.prolog.steps import ProofStep, Registers
from gym_restructure.prolog.terms import (
    DISJUNCTIONS,
    Clause,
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

_FUEL_PER_CHECK = 100_000  # The clock is read after about this many terms have been handled.
_MAX_WORK = 500_000  # Unfolding can grow exponentially, and is given up after this many terms.


# The first registers hold the state of a run. Inputs, constants and the values of variables follow.
_SITUATION, _ANSWERS, _WANTED, _FUEL, _DEADLINE, _INPUTS = range(6)

Bindings = dict[Var, Term]
Callers = tuple[Term, ...]
"""The heads of the rules that were unfolded to reach a goal."""
Pending = tuple[Term, Callers]

_TYPE_TESTS: dict[str, Callable[[Term], bool]] = {
    "nonvar": lambda value: True,
    "var": lambda value: False,
    "atom": lambda value: isinstance(value, str) and value != "[]",
    "atomic": lambda value: not isinstance(value, Struct),
    "number": lambda value: not isinstance(value, (str, Struct)),
    "integer": lambda value: isinstance(value, int),
    "float": lambda value: isinstance(value, float),
}


class NeedsProlog(Exception):
    """The goal uses recursion, a list predicate, or another part of Prolog that is not compiled here."""


class _Register(NamedTuple):
    """Stands, at compile time, for a ground term that will be known at run time."""

    slot: int


def compile_query(
    program: Program, goal: Term, inputs: Sequence[Var], outputs: Sequence[Var]
) -> Callable[[Row, FactIndex, int], list[Row]]:
    """Build `prove(input values, situation, most answers)`, which lists `outputs` for each proof."""
    compiler = _Compiler(program)
    bindings: Bindings = {variable: compiler.register() for variable in inputs}

    def finish(final: Bindings) -> ProofStep:
        getters = [compiler.getter(compiler.resolve(variable, final)) for variable in outputs]

        def record(r: Registers) -> bool:
            r[_ANSWERS].append(tuple([get(r) for get in getters]) if getters else ())
            return len(r[_ANSWERS]) >= r[_WANTED]

        return record

    try:
        start = compiler.conjunction([(goal, ())], bindings, finish)
    except RecursionError:
        raise NeedsProlog from None
    rest = compiler.registers[_INPUTS + len(inputs) :]

    def prove(values: Row, situation: FactIndex, wanted: int) -> list[Row]:
        answers: list[Row] = []
        start([situation, answers, wanted, _FUEL_PER_CHECK, None, *values, *rest])
        if len(answers) > limits.MAX_ANSWERS:
            raise limits.too_many_answers(indicator(goal))
        return answers

    return prove


def _timed(rows: Iterable[Row], r: Registers, culprit: str) -> Iterator[Row]:
    """Hand out the rows until the proof's time is up. Short proofs never come here, and read no clock."""
    r[_FUEL] = _FUEL_PER_CHECK
    r[_DEADLINE] = r[_DEADLINE] or time.thread_time() + limits.MAX_SECONDS
    for row in rows:
        if time.thread_time() > r[_DEADLINE]:
            raise ProofError(f"A proof of {culprit} did not end within {limits.MAX_SECONDS} s.")
        yield row


class _Compiler:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.registers: Registers = [None] * _INPUTS
        self.work = 0

    def register(self, value: Term = None) -> _Register:
        self.registers.append(value)
        return _Register(len(self.registers) - 1)

    def resolve(self, term: Term, bindings: Bindings) -> Term:
        self.work += 1
        if self.work > _MAX_WORK:
            raise NeedsProlog
        if type(term) is Struct:
            return Struct(term.functor, tuple([self.resolve(argument, bindings) for argument in term.args]))
        return self.resolve(bindings[term], bindings) if term in bindings else term

    def getter(self, term: Term) -> ProofStep:
        """A function that builds `term` from the registers."""
        if isinstance(term, Var):
            raise NeedsProlog
        if isinstance(term, Struct):
            functor, getters = term.functor, [self.getter(argument) for argument in term.args]
            return lambda r: Struct(functor, tuple([get(r) for get in getters]))
        return itemgetter((term if isinstance(term, _Register) else self.register(term)).slot)

    def row_getter(self, terms: list[Term]) -> ProofStep:
        if len(terms) > 1 and not any(isinstance(term, Struct) for term in terms):
            return itemgetter(*[(t if isinstance(t, _Register) else self.register(t)).slot for t in terms])
        getters = [self.getter(term) for term in terms]
        if len(getters) == 1:
            only = getters[0]
            return lambda r: (only(r),)
        return lambda r: tuple([get(r) for get in getters])

    def evaluator(self, term: Term) -> ProofStep:
        if isinstance(term, Struct) and signature(term) in FUNCTIONS:
            function, parts = FUNCTIONS[signature(term)], [self.evaluator(argument) for argument in term.args]
            return lambda r: bounded(function(*[part(r) for part in parts]))
        if isinstance(term, Var):
            return steps.no_value
        if isinstance(term, Struct) or (isinstance(term, str) and (term, 0) not in FUNCTIONS):
            raise NeedsProlog
        if isinstance(term, _Register):
            slot = term.slot
            return lambda r: r[slot] if type(r[slot]) is float else evaluate(r[slot])
        return self.getter(evaluate(term))

    def conjunction(
        self, pending: list[Pending], bindings: Bindings, finish: Callable[[Bindings], ProofStep]
    ) -> ProofStep:
        """Compile the goals of `pending`, the last one first, and then `finish`."""
        tests: list[ProofStep] = []
        return steps.guarded(tests, self._until_choice(list(pending), dict(bindings), finish, tests))

    def _until_choice(
        self,
        pending: list[Pending],
        bindings: Bindings,
        finish: Callable[[Bindings], ProofStep],
        tests: list[ProofStep],
    ) -> ProofStep:
        """Add deterministic goals to `tests`, and return the step for everything from the first choice on."""
        while pending:
            goal, path = pending.pop()
            if type(goal) is steps.Cut:
                return steps.then_cut(self.conjunction(pending, bindings, finish), goal)
            goal = self.resolve(goal, bindings)
            key, args = signature(goal), arguments(goal)
            if key == (",", 2):
                pending += [(args[1], path), (args[0], path)]
            elif key not in DISJUNCTIONS and self.program.is_built_in(key):
                if not self._built_in(goal, path, bindings, tests):
                    return steps.fail
            elif is_ground(goal):
                # It binds nothing, so one proof is enough.
                tests.append(self._alternatives(goal, path, [], bindings, lambda _: steps.succeed))
            else:
                return self._alternatives(goal, path, pending, bindings, finish)
        return finish(bindings)

    def _alternatives(
        self,
        goal: Term,
        path: Callers,
        rest: list[Pending],
        bindings: Bindings,
        finish: Callable[[Bindings], ProofStep],
    ) -> ProofStep:
        key = signature(goal)
        if key in DISJUNCTIONS:
            return steps.either(
                [self.conjunction([*rest, (side, path)], bindings, finish) for side in goal.args]
            )
        if key not in self.program.rules:
            return self._lookup(goal, path, rest, bindings, finish)
        if key in map(signature, path):
            raise NeedsProlog
        branches, cut, has_cut = [], steps.Cut(), False
        for part in self.program.in_order[key]:
            if not isinstance(part, Clause):
                branches.append(self._lookup(goal, path, rest, bindings, finish, part, with_own=False))
                continue
            self.work += 1
            whole = name_anonymous(Struct(":-", (part.head, *part.body)))
            head, *body = substitute(whole, {v: Var(f"{v.name} {self.work}") for v in variables(whole)}).args
            if "!" in body:
                has_cut = True
                body = [cut if literal == "!" else literal for literal in body]
            unfolded = [(literal, (*path, head)) for literal in [*body[::-1], Struct("=", (goal, head))]]
            branches.append(self.conjunction(rest + unfolded, bindings, finish))
        if key in self.program.private:
            branches.append(self._lookup(goal, path, rest, bindings, finish, range(0)))
        choose = steps.either(branches)
        return (lambda r: (ended := choose(r)) is not cut and ended) if has_cut else choose

    def _lookup(
        self,
        goal: Term,
        path: Callers,
        rest: list[Pending],
        bindings: Bindings,
        finish: Callable[[Bindings], ProofStep],
        stretch: range | None = None,
        with_own: bool = True,
    ) -> ProofStep:
        """Loop over the facts that match `goal`: the background's, or a `stretch`, then the situation's."""
        (name, arity), args = signature(goal), arguments(goal)
        known = tuple(position for position, argument in enumerate(args) if is_ground(argument))
        wanted, pick = self.row_getter([args[position] for position in known]), picker(known)
        shared = self.program.index((name, arity), known, stretch)
        own_name = name if with_own else None
        if len(known) == arity:
            return lambda r: (row := wanted(r)) in r[_SITUATION].get(own_name, ()) or row in shared
        found = [self.register() for _ in args]
        target = slice(found[0].slot, found[-1].slot + 1)
        matches = [(Struct("=", (args[p], found[p])), ()) for p in range(arity) if p not in known]
        work_before = self.work
        then = self.conjunction([*rest, *matches], bindings, finish)
        fuel_per_row, culprit = self.work - work_before, indicator(path[-1] if path else goal)

        def step(r: Registers) -> Any:
            values = wanted(r)
            rows: Any = shared.get(values, ())
            own = r[_SITUATION].get(own_name, ())
            r[_FUEL] -= fuel_per_row * (len(rows) + len(own))
            if r[_FUEL] < 0:
                rows, own = _timed(rows, r, culprit), _timed(own, r, culprit)
            for row in rows:
                r[target] = row
                if ended := then(r):
                    return ended
            for row in own:
                if len(row) == arity and pick(row) == values:
                    r[target] = row
                    if ended := then(r):
                        return ended
            return False

        return step

    def _built_in(self, goal: Term, path: Callers, bindings: Bindings, tests: list[ProofStep]) -> bool:
        """Add the tests that `goal` amounts to. Return False if it can never hold."""
        name, args = signature(goal)[0], arguments(goal)
        if name in ("true", "fail", "false"):
            return name == "true"
        if name == "=" or (name == "==" and is_ground(goal)):
            return self._unify(args[0], args[1], bindings, tests)
        if name in ("\\+", "not", "\\=", "\\=="):
            opposite = args[0] if len(args) == 1 else Struct(name[1:], args)
            holds = self.conjunction([(opposite, path)], bindings, lambda _: steps.succeed)
            if holds is not steps.fail:
                tests.append(lambda r: not holds(r))
        elif name in COMPARISONS:
            compare, left, right = COMPARISONS[name], self.evaluator(args[0]), self.evaluator(args[1])
            tests.append(steps.comparison(compare, left, right, indicator(path[-1] if path else goal)))
        elif name == "is":
            compute, result = self.evaluator(args[1]), self.register()
            tests.append(steps.assignment(result.slot, compute, indicator(path[-1] if path else goal)))
            return self._unify(args[0], result, bindings, tests)
        elif name in _TYPE_TESTS:
            if isinstance(args[0], Var) or name in ("var", "nonvar"):
                return isinstance(args[0], Var) == (name == "var")
            check, get = _TYPE_TESTS[name], self.getter(args[0])
            tests.append(lambda r: check(get(r)))
        else:
            raise NeedsProlog
        return True

    def _unify(self, left: Term, right: Term, bindings: Bindings, tests: list[ProofStep]) -> bool:
        pairs = [(left, right)]
        while pairs:
            left, right = (self.resolve(side, bindings) for side in pairs.pop())
            if isinstance(right, Var) or (isinstance(right, _Register) and not isinstance(left, Var)):
                left, right = right, left
            if left == right:
                continue
            if isinstance(left, Var):
                if left in variables(right):
                    raise NeedsProlog
                bindings[left] = right
            elif isinstance(left, _Register) and isinstance(right, Struct):
                parts = [self.register() for _ in right.args]
                tests.append(
                    steps.take_apart(left.slot, right.functor, slice(parts[0].slot, parts[-1].slot + 1))
                )
                pairs += zip(parts, right.args, strict=True)
            elif isinstance(left, _Register):
                tests.append(
                    steps.equal(
                        left.slot, (right if isinstance(right, _Register) else self.register(right)).slot
                    )
                )
            elif (
                isinstance(left, Struct) and isinstance(right, Struct) and signature(left) == signature(right)
            ):
                pairs += zip(left.args, right.args, strict=True)
            else:
                return False
        return True
