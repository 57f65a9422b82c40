"""Rows of named values, as CSV, Markdown and JSON."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_restructure.io.archive import atomic_write

Rows = Sequence[Mapping[str, Any]]


def write_text(path: Path, text: str) -> Path:
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))
    return path


def write_csv(path: Path, rows: Rows) -> Path:
    """Write one line a row. A value that is missing, infinite or NaN leaves its cell empty."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return write_text(path, text.getvalue())


def _cell(value: Any) -> Any:
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else _plain(value)


def markdown_table(rows: Rows) -> str:
    """A table whose columns line up, so that it also reads well in a terminal."""
    lines = [list(rows[0]), *(row.values() for row in rows)]
    cells = [[" ".join(str(value).replace("|", r"\|").split()) for value in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in cells)


def json_text(value: Any) -> str:
    """Strict JSON, in which infinities and NaN are null."""
    return json.dumps(_plain(value), indent=2, allow_nan=False, default=str)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(name): _plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
