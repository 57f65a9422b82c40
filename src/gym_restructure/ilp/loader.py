"""Collects the clauses and the directives of a problem's files."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from gym_restructure.ilp.examples import Example
from gym_restructure.ilp.modes import Mode, mode_from_term
from gym_restructure.ilp.settings import Settings
from gym_restructure.prolog.parser import Reader, is_declaration
from gym_restructure.prolog.terms import (
    CONS,
    INFIX,
    NIL,
    PREFIX,
    Clause,
    Signature,
    Struct,
    Term,
    arguments,
    is_ground,
    show,
    signature,
    unchain,
)

MAX_FILE_BYTES = 200 * 2**20
THRESHOLDS_FILE = "aleph_thresholds"

ALEPH_NAMES = {
    "clauselength": "clause_length",
    "nodes": "nodes",
    "i": "depth",
    "noise": "noise",
    "minacc": "min_confidence",
    "minpos": "min_support",
}
# `depth` bounds proofs in Aleph, so here too it does not name our setting of that name.
_NAMES = {
    field.name: field.name for field in dataclasses.fields(Settings) if field.name != "depth"
} | ALEPH_NAMES
_INFINITE = ("inf", "infinite", "none", Struct("+", ("inf",)))
_NO_LIMIT = {"noise": None, "max_rules": None, "nodes": sys.maxsize}
_ALREADY_SO = {("evalfn", "coverage")}
# The directives that divide a problem of Aleph's in one file, and whether examples follow each.
_SECTIONS: dict[Term, bool | None] = {"begin_in_pos": True, "begin_in_neg": False}
_SECTIONS |= dict.fromkeys(["aleph", "begin_bg", "end_bg", "end_in_pos", "end_in_neg"])


def open_reader(path: Path) -> Reader:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
    try:
        return Reader(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8.") from None


def as_example(term: Term, reader: Reader, is_positive: bool) -> Example:
    """View the term that `reader` read last as an example."""
    goal, body = reader.clause(term)
    if body or (is_positive and not is_ground(goal)):
        raise reader.error("an example must be a fact without variables.")
    return Example(goal)


class Loader:
    """Collects clauses and interprets directives. It runs none."""

    def __init__(self, path: Path, is_aleph: bool) -> None:
        self.is_aleph = is_aleph
        self.clauses: list[Clause] = []
        self.positives: list[Example] = []
        self.negatives: list[Example] = []
        self.modes: list[Mode] = []
        self.undirected: list[Mode] = []  # From Aleph's mode/2, which serves for heads and bodies.
        self.determinations: list[tuple[Signature, Signature]] = []
        self.options: dict[str, Any] = {}
        self.other_goals: list[Term] = []
        self.ignored: list[str] = []
        self._loaded: set[Path] = set()
        self._infix, self._prefix = dict(INFIX), dict(PREFIX)
        self._in_positives: bool | None = None  # None outside the sections of examples.
        self._load(path, 0)

    def _load(self, path: Path, nesting: int) -> None:
        if path.resolve() in self._loaded:
            return
        self._loaded.add(path.resolve())
        reader = open_reader(path)
        reader.infix, reader.prefix = self._infix, self._prefix
        term = None
        for term in reader:
            if type(term) is Struct and term.functor in (":-", "?-") and len(term.args) == 1:
                for goal in unchain(term.args[0], ","):
                    for included in self._directive(goal, reader):
                        if nesting == 20:
                            raise reader.error("files include each other more than 20 deep.")
                        self._load(_find(included, path.parent, reader), nesting + 1)
            elif self._in_positives is None:
                self.clauses.append(reader.clause(term))
            else:
                examples = self.positives if self._in_positives else self.negatives
                examples.append(as_example(term, reader, self._in_positives))
        if term is None and nesting:
            self.ignored.append(f"included file {path.name}, which is empty")

    def _directive(self, goal: Term, reader: Reader) -> list[Term]:
        """Act on a directive, and return the files that it includes."""
        if not isinstance(goal, (str, Struct)):
            raise reader.error(f"{goal} is not a directive.")
        key, args = signature(goal), arguments(goal)
        if key == (CONS, 2) or key in (("consult", 1), ("include", 1), ("ensure_loaded", 1)):
            names = [name for name in unchain(goal if key[0] == CONS else args[0], CONS) if name != NIL]
            # The rules that fit thresholds for Aleph are of no use here, where that is built in.
            return [
                name
                for name in names
                if not (name.functor == "library" if isinstance(name, Struct) else name == THRESHOLDS_FILE)
            ]
        if goal in _SECTIONS:
            self.is_aleph, self._in_positives = True, _SECTIONS[goal]
        elif key[0] in ("modeh", "modeb"):
            if len(args) == 3:  # GILPS's, such as `commutative`.
                goal = Struct(key[0], args[:2])
                self.ignored.append(f"mode option {show(args[2])}")
            self.modes.append(mode_from_term(goal, reader))
        elif key == ("mode", 2):
            self.undirected.append(mode_from_term(Struct("modeb", args), reader))
        elif key == ("determination", 2):
            self.determinations.append((_read_indicator(args[0], reader), _read_indicator(args[1], reader)))
        elif key in (("set", 2), ("aleph_set", 2)):
            try:
                self.set(*args)
            except ValueError as error:
                raise reader.error(str(error)) from None
        elif key == ("op", 3) and isinstance(args[0], int) and args[1] in ("xfx", "xfy", "yfx", "fy", "fx"):
            names = [name for name in unchain(args[2], CONS) if name not in (NIL, ",", "|")]
            (self._prefix if len(args[1]) == 2 else self._infix).update(dict.fromkeys(names, args[:2]))
        elif not is_declaration(Struct(":-", (goal,))):
            self.other_goals.append(goal)
        return []

    def set(self, name: Term, value: Term) -> None:
        if name == "c":  # Progol counts the body alone.
            name, value = "clauselength", value + 1 if isinstance(value, int) else value
        if name in _NAMES:
            option = {_NAMES[name]: _NO_LIMIT.get(_NAMES[name], value) if value in _INFINITE else value}
            Settings(**option)  # type: ignore[arg-type]
            self.options |= option
        elif (name, value) not in _ALREADY_SO:
            self.ignored.append(f"setting {show(name)}={show(value)}")


def _find(name: Term, folder: Path, reader: Reader) -> Path:
    relative = "/".join(_path_parts(name, reader))
    for candidate in (folder / f"{relative}.pl", folder / relative):
        if os.path.isfile(candidate):  # Path.is_file raises for some names that cannot be a file's.
            return candidate
    raise reader.error(f"the included file {relative!r} is not in {folder}.")


def _path_parts(name: Term, reader: Reader) -> list[str]:
    if isinstance(name, Struct) and signature(name) == ("/", 2):
        return _path_parts(name.args[0], reader) + _path_parts(name.args[1], reader)
    if not isinstance(name, str):
        raise reader.error(f"{name} is not the name of a file.")
    return [name]


def _read_indicator(term: Term, reader: Reader) -> Signature:
    if isinstance(term, Struct) and signature(term) == ("/", 2) and list(map(type, term.args)) == [str, int]:
        return term.args[0], term.args[1]
    raise reader.error(f"expected name/arity in a determination, not {show(term)}.")
