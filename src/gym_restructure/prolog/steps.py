"""The pieces that a compiled proof is made of."""

from collections.abc import Callable
from typing import Any

from gym_restructure.prolog.floats import marked
from gym_restructure.prolog.limits import ProofError

Registers = list[Any]
ProofStep = Callable[[Registers], Any]
"""Runs the rest of a proof, and returns True to end the search, or a `Cut` to end a part of it."""


class Cut:
    """Stands for the cuts in one call's rules. Once passed, it ends every choice back to that call."""


def succeed(r: Registers) -> bool:
    return True


def fail(r: Registers) -> bool:
    return False


def no_value(r: Registers) -> Any:
    raise ArithmeticError("it does arithmetic on a variable that has no value yet")


def _not_evaluable(culprit: str, error: ArithmeticError) -> ProofError:
    return ProofError(f"A rule for {culprit} cannot be evaluated: {error}.")


def comparison(
    compare: Callable[[Any, Any], bool], left: ProofStep, right: ProofStep, culprit: str
) -> ProofStep:
    def test(r: Registers) -> bool:
        try:
            return compare(left(r), right(r))
        except ArithmeticError as error:
            raise _not_evaluable(culprit, error) from None

    return test


def assignment(slot: int, compute: ProofStep, culprit: str) -> ProofStep:
    def test(r: Registers) -> bool:
        try:
            r[slot] = marked(compute(r))
        except ArithmeticError as error:
            raise _not_evaluable(culprit, error) from None
        return True

    return test


def guarded(tests: list[ProofStep], then: ProofStep) -> ProofStep:
    if not tests or then is fail:
        return then
    if len(tests) == 1 and then is succeed:
        return tests[0]

    def step(r: Registers) -> Any:
        for test in tests:
            if not test(r):
                return False
        return then(r)

    return step


def either(branches: list[ProofStep]) -> ProofStep:
    branches = [branch for branch in branches if branch is not fail]
    if len(branches) < 2:
        return branches[0] if branches else fail

    def step(r: Registers) -> Any:
        for branch in branches:
            if ended := branch(r):
                return ended
        return False

    return step


def then_cut(then: ProofStep, cut: Cut) -> ProofStep:
    return lambda r: then(r) or cut


def equal(first: int, second: int) -> ProofStep:
    return lambda r: r[first] == r[second]


def take_apart(source: int, functor: str, target: slice) -> ProofStep:
    """Test that a register holds a term with this functor, and copy its arguments to `target`."""
    arity = target.stop - target.start

    def test(r: Registers) -> bool:
        value = r[source]
        if not isinstance(value, tuple) or value[0] != functor or len(value[1]) != arity:
            return False
        r[target] = value[1]
        return True

    return test
