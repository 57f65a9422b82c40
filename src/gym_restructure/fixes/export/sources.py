"""Python text: constants, comments, and copies of this package's own definitions."""

import ast
import inspect
import math
import re
import sys
import textwrap
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

WIDTH = 110
_PACKAGE = "gym_restructure."
_TEXT_OR_COMMA = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|, """)


class Code(str):
    """An expression, as opposed to a text."""

    __slots__ = ()


def literal(value: Any) -> str:
    """An expression for a constant. Text goes through `repr`, so it stays text whatever is in it."""
    if isinstance(value, Code):
        return value
    if isinstance(value, np.ndarray):
        # Each of these has the fewest digits that give the same float32 again.
        numbers = value.astype(str).astype(float) if value.dtype == np.float32 else value
        dtype = "" if value.size and value.dtype in (float, int, bool) else f", {value.dtype.name!r}"
        return f"np.array({literal(numbers.tolist())}{dtype})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, np.generic):
        return literal(value.item())
    if isinstance(value, float) and math.isinf(value):
        return "np.inf" if value > 0 else "-np.inf"
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind.__repr__(value)
    if value is None:
        return "None"
    raise ValueError(f"{value!r} cannot be written into a module: expected numbers or text.")


def assignment(name: str, expression: str) -> str:
    """`name = expression`, with lines broken after commas."""
    marked = _TEXT_OR_COMMA.sub(lambda found: "\n" if found[0] == ", " else found[0], expression)
    lines: list[str] = []
    current = ""
    for piece in marked.split("\n"):
        if current and len(current) + len(piece) > WIDTH - 10 - len(name) * (not lines):
            lines.append(current.rstrip())
            current = ""
        current += f"{piece}, "
    return f"{name} = " + "\n    ".join([*lines, current[:-2]])


def comment(text: str, width: int = WIDTH - 14) -> list[str]:
    """Lines of a comment. No character of `text` can end them, or hide what they say."""
    printable = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return [f"# {line}" for line in textwrap.wrap(printable, width)]


class Library:
    """Copies of definitions from this package, with all that they refer to."""

    def __init__(self) -> None:
        self.imports = {"import numpy as np"}
        self.definitions: dict[str, str] = {}
        self._homes: dict[str, str] = {}

    def use(self, function: Any) -> str:
        """Include a function or class, and return its name."""
        return self.use_name(function.__module__, function.__name__)

    def use_name(self, module: str, name: str) -> str:
        source, statements = _top_level(module)
        statement = statements[name]
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith(_PACKAGE):
            return self.use_name(str(statement.module), name)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            origin = statement.module if isinstance(statement, ast.ImportFrom) else statement.names[0].name
            assert str(origin).partition(".")[0] in (*sys.stdlib_module_names, "numpy"), origin
            is_from = isinstance(statement, ast.ImportFrom)
            self.imports.add(f"from {origin} import {name}" if is_from else ast.unparse(statement))
        elif name not in self._homes:
            self._homes[name] = module
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and node.id in statements and node.id != name:
                    self.use_name(module, node.id)
            self.definitions[name] = "\n".join(source[statement.lineno - 1 : statement.end_lineno])
            for target in _bound(statement):
                self._homes[target] = module
        return name


@cache
def _top_level(module: str) -> tuple[list[str], dict[str, ast.stmt]]:
    source = inspect.getsource(import_module(module))
    return source.splitlines(), {name: each for each in ast.parse(source).body for name in _bound(each)}


def _bound(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name for alias in aliases]
        case ast.Assign(targets=[target]):
            return [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
    return []
