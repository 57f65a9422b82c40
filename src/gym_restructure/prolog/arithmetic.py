"""The part of Prolog's arithmetic that is evaluated without SWI-Prolog."""

import math
import operator
from collections.abc import Callable
from typing import Any

from gym_restructure.prolog.limits import MAX_INTEGER_BITS
from gym_restructure.prolog.terms import Signature, Struct, Term, arguments, show, signature


def evaluate(term: Term) -> Any:
    """The value of a ground expression."""
    if not isinstance(term, (str, Struct)):
        return float(term) if isinstance(term, float) else term  # Without any mark, since 1 =:= 1.0.
    key = (term, 0) if isinstance(term, str) else signature(term)
    if key not in FUNCTIONS:
        raise ArithmeticError(f"{show(term)[:60]} is not a number")
    return bounded(FUNCTIONS[key](*map(evaluate, arguments(term))))


def bounded(value: Any) -> Any:
    if math.isinf(value) if isinstance(value, float) else int(value).bit_length() > MAX_INTEGER_BITS:
        raise ArithmeticError("a number is too large")
    return value


def _least(x: Any, y: Any) -> Any:
    return min(x, y, key=lambda value: (value, math.copysign(1, value), isinstance(value, int)))


def _greatest(x: Any, y: Any) -> Any:
    return max(x, y, key=lambda value: (value, math.copysign(1, value), isinstance(value, float)))


def _divide(x: Any, y: Any) -> Any:
    return x // y if isinstance(x, int) and isinstance(y, int) and x % y == 0 else x / y


def _on_integers(function: Callable[[int, int], int]) -> Callable[[Any, Any], int]:
    def checked(x: Any, y: Any) -> int:
        if isinstance(x, float) or isinstance(y, float):
            raise ArithmeticError(f"// and mod need integers, not {x} and {y}")
        return function(x, y)

    return checked


def _square_root(x: Any) -> float:
    if x < 0:
        raise ArithmeticError(f"{x} has no square root")
    return math.sqrt(x)


COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    ">": operator.gt,
    "=<": operator.le,
    ">=": operator.ge,
    "=:=": operator.eq,
    "=\\=": operator.ne,
}

FUNCTIONS: dict[Signature, Callable[..., Any]] = {
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): _divide,
    ("//", 2): _on_integers(lambda x, y: x // y if x * y >= 0 else -(-x // y)),  # Prolog rounds towards zero.
    ("mod", 2): _on_integers(operator.mod),
    # Between equals, SWI-Prolog puts -0.0 below zero, and otherwise gives the float.
    ("min", 2): _least,
    ("max", 2): _greatest,
    ("-", 1): operator.neg,
    ("abs", 1): abs,
    ("sqrt", 1): _square_root,
    ("sin", 1): math.sin,
    ("cos", 1): math.cos,
    ("pi", 0): lambda: math.pi,
    ("e", 0): lambda: math.e,
}
