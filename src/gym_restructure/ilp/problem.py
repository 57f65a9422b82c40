"""Reads a learning problem from a Progol file (Matsui et al., appendix) or from Aleph's three files."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_restructure.ilp.examples import Example
from gym_restructure.ilp.loader import Loader, as_example, open_reader
from gym_restructure.ilp.memory import collector_paused
from gym_restructure.ilp.modes import NUMBER, Mode, Slot
from gym_restructure.ilp.settings import Settings
from gym_restructure.prolog.terms import (
    Clause,
    Signature,
    Struct,
    Term,
    is_ground,
    show,
    signature,
)

_ALEPH_DEFAULTS = {"clause_length": 4, "depth": 2}
_ALEPH_HOOKS = {("prune", 1), ("refine", 2), ("cost", 3), ("false", 0), ("aleph_false", 0)}


@dataclass(frozen=True)
class Problem:
    """What a file holds, as `learn` takes it. `ignored` describes all that the file asks for in vain."""

    modes: tuple[Mode, ...]
    positives: tuple[Example, ...]
    negatives: tuple[Example, ...]
    background: tuple[Clause, ...]
    settings: Settings
    ignored: tuple[str, ...]


def _read_goals(path: Path, are_positive: bool) -> list[Example]:
    """Read one of Aleph's files of examples."""
    reader = open_reader(path)
    return [as_example(term, reader, are_positive) for term in reader]


def _aleph_stem(path: Path) -> Path | None:
    """The stem of the `.b`, `.f` and `.n` files that `path` names, or None for a file of another kind."""
    if path.suffix in (".b", ".f", ".n"):
        return path.with_suffix("")
    if path.is_dir() and len(found := list(path.glob("*.b"))) == 1:
        return found[0].with_suffix("")
    return path if not path.is_file() and any(Path(f"{path}.{end}").exists() for end in "bf") else None


def read_examples(path: Path) -> tuple[list[Example], list[Example]]:
    """Read the positives and the negatives, given the stem of their files or either file."""
    stem = _aleph_stem(path) or path
    negatives = Path(f"{stem}.n")
    return _read_goals(Path(f"{stem}.f"), True), _read_goals(negatives, False) if negatives.exists() else []


def implied_settings(options: Mapping[str, Any], modes: Iterable[Mode]) -> Settings:
    """The settings of a file that gives these options and these modes."""
    implied: dict[str, Any] = {}
    if options.get("noise"):  # Progol's measure, compression, which fits less of the noise.
        implied["literal_cost"] = 1
    if options.get("min_support", 1) > 1:  # A description covers one example, which is then too few.
        implied["ungeneralised"] = "drop"
    own_threshold = {Slot("+", NUMBER), Slot("#", NUMBER)}
    if any(own_threshold <= set(mode.slots) and mode.functor != "=" for mode in modes if not mode.head):
        implied["max_thresholds"] = 0
    return Settings(**{**implied, **options})


@collector_paused()
def read_problem(path: str | os.PathLike[str], overrides: Mapping[str, Term] | None = None) -> Problem:
    """Read a problem in one file, or Aleph's three files given their stem or any one of them.

    In Progol's format, `fail(s80).` is a positive, `:- fail(s0).` a negative, and `?` may end a directive.
    Aleph's examples are in `STEM.f` and `STEM.n` beside `STEM.b`, or after `:- begin_in_pos.` and `:-
    begin_in_neg.` GILPS's are `example(Goal, Weight).`, with a negative weight for a negative. Without
    determinations every mode is used. Files are UTF-8, of at most 200 MB, and include others up to 20 deep. A
    clause may have 100,000 tokens, and 200 levels of nesting or items in a list. Text in double quotes is an
    atom.

    Files name some `Settings` differently, or imply them:
    - `clause_length` is `clauselength`, or `c` without the head. `depth` is `i`. In Aleph's files these
      default to 4 and 2.
    - `min_confidence` is `minacc`, and `min_support` is `minpos`. A `noise` of `inf` is None.
    - `literal_cost` is 1 where `noise` is set, `max_thresholds` is 0 where a mode has `+number, #number`, and
      `ungeneralised` is "drop" where `minpos` is above 1.

    Args:
        path: The file or the stem.
        overrides: Settings, named as in the files, that take the place of the files' own.

    Example:
        >>> _ = Path("birds.pl").write_text(":- modeh(1, flies(+animal)). flies(owl). :- flies(cat).")
        >>> problem = read_problem("birds.pl", {"noise": 1})
        >>> str(problem.negatives[0].goal), problem.settings.noise
        ('flies(cat)', 1)
    """
    stem = _aleph_stem(Path(path))
    loader = Loader(Path(f"{stem}.b") if stem else Path(path), is_aleph=stem is not None)
    for name, value in (overrides or {}).items():
        loader.set(name, value)
    positives, negatives = read_examples(Path(f"{stem}.f")) if stem else (loader.positives, loader.negatives)
    has_bare_examples = not loader.is_aleph and not _take_weighted_examples(loader)
    targets = {signature(example.goal) for example in positives}
    targets = targets or {signature(mode.template) for mode in loader.modes if mode.head}
    modes, ignored = _modes(loader, targets), loader.ignored
    if not any(mode.head for mode in modes):
        raise ValueError(f"{path} has no modeh declaration for its examples, such as modeh(1, fail(+state)).")

    is_recursive = any(not mode.head and signature(mode.template) in targets for mode in modes)
    special = targets | _ALEPH_HOOKS if loader.is_aleph else targets
    names, background = {name for name, _ in special}, []
    for clause in loader.clauses:
        head = clause[0]
        if (head[0] if type(head) is Struct else head) not in names or signature(head) not in special:
            background.append(clause)
        elif has_bare_examples and not clause.body and is_ground(head):
            positives.append(Example(head))
        elif is_recursive and signature(head) in targets:  # A base case.
            background.append(clause)
        else:
            ignored.append("clauses for {}/{}".format(*signature(head)))
    for goal in loader.other_goals:
        if not loader.is_aleph and signature(goal) in targets:
            negatives.append(Example(goal))
        else:
            ignored.append(f"directive {show(goal)[:60]}")
    if not positives:
        raise ValueError(f"{path} has no positive examples.")
    options = _ALEPH_DEFAULTS | loader.options if loader.is_aleph else loader.options
    settings, notes = implied_settings(options, modes), tuple(dict.fromkeys(ignored))
    return Problem(tuple(modes), tuple(positives), tuple(negatives), tuple(background), settings, notes)


def _take_weighted_examples(loader: Loader) -> bool:
    """Move GILPS's `example(Goal, Weight)` and `example(Goal, Weight, Fold)` from clauses to examples."""
    heads = {signature(mode.template) for mode in loader.modes if mode.head}
    others = []
    for clause in loader.clauses:
        head = clause[0]
        if type(head) is not Struct or head[0] != "example" or clause.body:
            others.append(clause)
            continue
        match head.args:
            case (Struct() as goal, int() | float() as weight, *fold) if (
                signature(goal) in heads and len(fold) < 2
            ):
                if weight:
                    (loader.positives if weight > 0 else loader.negatives).append(
                        Example(goal, (), abs(weight))
                    )
                loader.ignored += ["the folds of the examples"] * len(fold)
            case _:
                others.append(clause)
    found, loader.clauses = len(others) < len(loader.clauses), others
    if found and 0 < (loader.options.get("noise") or 0) < 1:
        loader.ignored.append(f"setting noise={loader.options.pop('noise')}, a share; minacc is the nearest")
    return found


def _modes(loader: Loader, targets: set[Signature]) -> list[Mode]:
    """The heads for the target predicates, and the body modes that the determinations allow."""
    allowed = {callee for target, callee in loader.determinations if target in targets}
    if not loader.determinations:
        allowed = {signature(mode.template) for mode in loader.modes if not mode.head}
        allowed |= {signature(mode.template) for mode in loader.undirected} - targets
    modes = loader.modes + [mode._replace(head=head) for mode in loader.undirected for head in (True, False)]
    return [mode for mode in modes if signature(mode.template) in (targets if mode.head else allowed)]
