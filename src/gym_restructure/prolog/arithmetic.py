"""The part of Prolog's arithmetic that is evaluated without SWI-Prolog."""

import math
import operator
from collections.abc import Callable
from typing import Any

from gym_restructure.prolog.terms import Signature, Term


def number(value: Term) -> Any:
    if isinstance(value, (str, tuple)):
        raise ArithmeticError(f"{value} is not a number")
    return float(value) if isinstance(value, float) else value  # Without any mark, since 1 =:= 1.0.


def _multiply(x: Any, y: Any) -> Any:
    product = x * y
    if not abs(product) < 1e308:
        raise ArithmeticError("a product is too large")
    return product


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
    ("*", 2): _multiply,
    ("/", 2): _divide,
    ("//", 2): _on_integers(lambda x, y: x // y if x * y >= 0 else -(-x // y)),  # Prolog rounds towards zero.
    ("mod", 2): _on_integers(operator.mod),
    ("min", 2): min,
    ("max", 2): max,
    ("-", 1): operator.neg,
    ("abs", 1): abs,
    ("sqrt", 1): _square_root,
    ("sin", 1): math.sin,
    ("cos", 1): math.cos,
}
