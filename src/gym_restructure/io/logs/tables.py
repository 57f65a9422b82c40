"""A log in CSV, as a script or a spreadsheet saves it."""

import csv
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from gym_restructure.io.logs.names import FLAGS, VECTORS, check_fields, field_of
from gym_restructure.io.logs.transitions import Array, Transitions

MAX_TITLE_LINES = 100
_DELIMITERS = ",;\t| "
_CHUNK_ROWS = 256
"""So few that a chunk's lists are gone before the garbage collector looks at them."""
_FLAG_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0", "": "0"}
# What may as well be a number of thousands as a decimal.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_table(path: Path) -> Transitions:
    # Only names and numbers are read, so a title's accents may be in any encoding.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header, delimiter, above = _find_header(file)
        columns = _columns(header)
        numbers = _Numbers(header, delimiter)
        chunks: dict[str, list[Array]] = {field: [] for field in columns}
        all_lines = array("q")
        rows = _rows(file, header, delimiter, above)
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            lines, cells = zip(*chunk, strict=True)
            all_lines.extend(lines)
            texts = list(zip(*cells, strict=False))
            for field, indices in columns.items():
                parts = [numbers.read(field, index, texts[index], lines) for index in indices]
                chunks[field].append(np.column_stack(parts))
    if not all_lines:
        raise ValueError("it has a header, but no steps.")
    numbers.check_decimal_mark()
    arrays = {field: np.concatenate(chunks.pop(field)) for field in columns}
    # One column of whole numbers, named with no index, is a Discrete space's.
    bare = {
        field for field in VECTORS if field in columns and field_of(header[columns[field][0]]) == (field, "")
    }
    return Transitions(arrays, lambda row: f"line {all_lines[row]}", bare - numbers.lists)


def _split(lines: Iterator[str] | list[str], delimiter: str) -> Any:
    return csv.reader(
        map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True
    )


def _find_header(file: TextIO) -> tuple[list[str], str, int]:
    """Return the header, its delimiter and its line. It is the first to name observations and actions."""
    first = ""
    for number, line in enumerate(islice(iter(lambda: file.readline(2**20), ""), MAX_TITLE_LINES), 1):
        if "\0" in line:
            raise ValueError("it is UTF-16, or is not text: save it as CSV in UTF-8.")
        first = first or line.strip()
        for delimiter in _DELIMITERS:
            try:
                names = [name.strip() for name in next(_split([line.lstrip("# ")], delimiter), [])]
            except csv.Error:
                continue
            fields = [found[0] for name in names if (found := field_of(name))]
            # A title may speak of observations and actions too, but holds other words as well.
            is_prose = (delimiter == " " and 2 * len(fields) <= len(names)) or len(set(fields)) < 3
            if {"observations", "actions"} <= set(fields):
                if not is_prose:
                    return names, delimiter, number
                first = line.strip()
    raise ValueError(
        "no line names the columns for observations, actions and terminals, as in "
        f"obs_0,obs_1,action,next_obs_0,next_obs_1,terminal. The likeliest is {first[:100]!r}."
    )


def _columns(header: list[str]) -> dict[str, list[int]]:
    """Each field's columns, in the order of its components."""
    found: dict[str, dict[str, int]] = {}
    for index, name in enumerate(header):
        if named := field_of(name):
            field, component = named
            if (other := found.setdefault(field, {}).setdefault(component, index)) != index:
                raise ValueError(f"its columns {header[other]!r} and {name!r} name the same thing: keep one.")
    check_fields(found, header)
    for field in VECTORS:
        labels = list(found.get(field, ()))
        numbered = sorted(int(label) for label in labels if label.isdecimal())
        if numbered and len(numbered) == len(labels):
            if numbered != list(range(min(numbered[0], 1), min(numbered[0], 1) + len(labels))):
                raise ValueError(f"its {field} are numbered {numbered}: a column is missing.")
            found[field] = {label: found[field][label] for label in sorted(labels, key=int)}
        elif len(labels) > 1 and ("" in labels or numbered):
            names = ", ".join(header[index] for index in found[field].values())
            raise ValueError(f"it is unclear which of {names} are its {field}: rename those that are not.")
    if after := found.get("next_observations"):
        if after.keys() != found["observations"].keys():
            odd = sorted(after.keys() ^ found["observations"].keys())[0]
            raise ValueError(f"only one of its observations and next_observations has the component {odd!r}.")
        found["next_observations"] = {label: after[label] for label in found["observations"]}
    return {field: list(components.values()) for field, components in found.items()}


def _rows(file: TextIO, header: list[str], delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    """Each step's line number and cells. Blank rows, comments and repeats of the header are passed over."""
    reader = _split(file, delimiter)
    width = max(index for index, name in enumerate(header) if name) + 1
    try:
        for row in reader:
            start = row[0].strip() if row else ""
            is_blank = not start and not "".join(row).strip()
            is_header = (
                start.lstrip("\ufeff# ") == header[0] and [cell.strip() for cell in row[1:]] == header[1:]
            )
            # A whole row may begin with a spreadsheet's #N/A, or with a note such as #3.
            is_comment = start.startswith("#") and len(row) != width
            if is_blank or is_header or is_comment:
                continue
            if len(row) != width and (len(row) < width or "".join(row[len(header) :]).strip()):
                commas = " Are decimal commas parting its cells?" * (delimiter == "," and len(row) > width)
                line = above + reader.line_num
                raise ValueError(f"line {line} has {len(row)} cells, but the header has {width}.{commas}")
            yield above + reader.line_num, row
    except csv.Error as error:
        raise ValueError(f"line {above + reader.line_num} is damaged: {error}") from error


class _Numbers:
    """Reads cells as numbers, and sees that the whole file keeps to one decimal mark."""

    def __init__(self, header: list[str], delimiter: str) -> None:
        self._header = header
        self._comma_is_decimal = delimiter == ";"
        self._first_with: dict[str, str] = {}
        self._widths: dict[int, int] = {}
        self.lists: set[str] = set()
        """The fields whose cells are lists."""

    def read(self, field: str, column: int, cells: Sequence[str], lines: Sequence[int]) -> Array:
        if field == "episode":
            return np.char.strip(np.array(cells))
        if field in VECTORS and any(cell.lstrip().startswith(("[", "(")) for cell in cells[:2]):
            self.lists.add(field)
            return self._lists(column, cells, lines)
        if field in FLAGS:
            cells = [_FLAG_WORDS.get(cell.strip().lower(), cell) for cell in cells]
        text = "".join(cells)
        for mark in ".,":
            if mark in text and mark not in self._first_with:
                row = next(row for row, cell in enumerate(cells) if mark in cell)
                self._first_with[mark] = f"{cells[row].strip()!r} in line {lines[row]}"
        if "," in text and not self._comma_is_decimal:
            self._comma_is_decimal = any(
                "," in cell and not _AMBIGUOUS.fullmatch(cell.strip()) for cell in cells
            )
        return self._floats(column, cells, lines, "," in text)

    def _floats(
        self, column: int, cells: Sequence[str], lines: Sequence[int], has_commas: bool = False
    ) -> Array:
        try:
            return np.array([cell.replace(",", ".") for cell in cells] if has_commas else cells, np.float64)
        except ValueError:
            return np.array([self._float(column, *each) for each in zip(cells, lines, strict=True)])

    def _float(self, column: int, cell: str, line: int) -> float:
        try:
            return float(cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-") or "nan")
        except ValueError:
            raise ValueError(
                f"{self._header[column]} is {cell!r:.40} in line {line}: expected a number."
            ) from None

    def _lists(self, column: int, cells: Sequence[str], lines: Sequence[int]) -> Array:
        """Cells such as `[0.1 0.2]`, which pandas writes for a column of arrays."""
        rows = [re.findall(r"[^\s,\[\]()]+", cell) for cell in cells]
        width = self._widths.setdefault(column, max(map(len, rows[:2])))
        for row, line in zip(rows, lines, strict=True):
            if row and len(row) != width:
                raise ValueError(
                    f"{self._header[column]} has {len(row)} numbers in line {line}, not {width}."
                )
        parts = zip(*(row or [""] * width for row in rows), strict=True)
        return np.column_stack([self._floats(column, part, lines) for part in parts])

    def check_decimal_mark(self) -> None:
        if len(self._first_with) == 2:
            raise ValueError(
                f"it has both {' and '.join(self._first_with.values())}: "
                "save it with one decimal mark, and no separator of thousands."
            )
        if "," in self._first_with and not self._comma_is_decimal:
            raise ValueError(
                f"{self._first_with[',']} may be a decimal or thousands: "
                "save it with decimal points, and no separator of thousands."
            )
