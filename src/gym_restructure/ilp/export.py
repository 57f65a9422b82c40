"""Writes examples in the formats that `read_problem`, Progol and Aleph read."""

import dataclasses
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from gym_restructure.ilp.examples import Example
from gym_restructure.ilp.loader import ALEPH_NAMES, THRESHOLDS_FILE
from gym_restructure.ilp.modes import NUMBER, Mode, Slot
from gym_restructure.ilp.problem import implied_settings
from gym_restructure.ilp.settings import Settings
from gym_restructure.prolog.terms import Clause, Struct, Term, arguments, leaves, show, signature, substitute

_THRESHOLDS = f"{THRESHOLDS_FILE}.pl"


def _flatten(
    positives: Iterable[Example], negatives: Iterable[Example], background: Iterable[Clause]
) -> tuple[list[Clause], list[Term], list[Term]]:
    """Move each example's facts into the background, under a situation constant of its own."""
    clauses, sides = list(background), [list(positives), list(negatives)]
    described = [[(example, example.all_facts()) for example in side] for side in sides]
    terms = [term for clause in clauses for term in (clause.head, *clause.body)]
    terms += [term for side in described for example, facts in side for term in (example.goal, *facts)]
    taken = {leaf for term in set(terms) for leaf in leaves(term)}
    fresh = (f"s{n}" for n in range(10**9) if f"s{n}" not in taken)
    goals: tuple[list[Term], list[Term]] = ([], [])
    for side, written in zip(described, goals, strict=True):
        for example, facts in side:
            goal = example.goal
            if example.weight != int(example.weight):
                raise ValueError(
                    f"Files hold a weight as repeats, so it must be whole, not {example.weight}."
                )
            if facts:
                renaming = dict.fromkeys(arguments(goal)[:1], next(fresh))
                for fact in facts:
                    if (renamed := substitute(fact, renaming)) == fact:
                        raise ValueError(
                            f"{show(fact)} does not name its situation, the first argument of {goal}."
                        )
                    clauses.append(Clause(renamed))
                goal = Struct(goal.functor, (renaming[goal.args[0]], *goal.args[1:]))
            written += [goal] * int(example.weight)
    # Some Prologs want the clauses of a predicate to be together.
    return sorted(clauses, key=lambda clause: signature(clause.head)), *goals


def _settings(settings: Settings | None, modes: Sequence[Mode]) -> list[str]:
    """The settings that Aleph has, under its names, and our others where a reader would assume otherwise."""
    ours = {name: theirs for theirs, name in ALEPH_NAMES.items()}
    values = dataclasses.asdict(settings or Settings())
    assumed = implied_settings({name: values[name] for name in ours}, modes)
    return [
        f":- set({ours.get(name, name)},{show('inf' if value is None else value)})."
        for name, value in values.items()
        if name in ours or value != getattr(assumed, name)
    ]


def _write(path: str | os.PathLike[str], lines: Iterable[object]) -> None:
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_progol(
    path: str | os.PathLike[str],
    modes: Sequence[Mode],
    positives: Iterable[Example],
    negatives: Iterable[Example],
    background: Iterable[Clause] = (),
    settings: Settings | None = None,
) -> None:
    """Write one file like that of the paper's appendix: `?` ends a directive, and `:-` marks a negative.

    Args:
        path: The file.
        modes: As for `learn`, and so are the others.
        positives: Each gets a situation constant of its own, and is repeated as often as it weighs.
        negatives: Likewise.
        background: Facts and rules that hold in every example.
        settings: By default none are written.
    """
    clauses, true, false = _flatten(positives, negatives, background)
    directives = [
        line[:-1] + "?" for line in [*map(str, modes), *(_settings(settings, modes) if settings else ())]
    ]
    _write(
        path,
        [*directives, "", *clauses, "", *(f":- {Clause(goal)}" for goal in false), "", *map(Clause, true)],
    )


def write_aleph(
    stem: str | os.PathLike[str],
    modes: Sequence[Mode],
    positives: Iterable[Example],
    negatives: Iterable[Example],
    background: Iterable[Clause] = (),
    settings: Settings | None = None,
) -> None:
    """Write `stem.b` with the modes and the background, `stem.f` with the positives and `stem.n`.

    If a mode gives a `-number`, `aleph_thresholds.pl` is written beside them, with which Aleph fits bounds.

    Args:
        stem: The path of the files, less their endings.
        modes: As for `learn`, and so are the others.
        positives: Each gets a situation constant of its own, and is repeated as often as it weighs.
        negatives: Likewise.
        background: Facts and rules that hold in every example.
        settings: By default those of `learn`.
    """
    clauses, true, false = _flatten(positives, negatives, background)
    indicators = {mode: f"{show(mode.functor, 0)}/{signature(mode.template)[1]}" for mode in modes}
    determinations = dict.fromkeys(
        f":- determination({indicators[head]},{indicators[body]})."
        for head in modes
        for body in modes
        if head.head and not body.head
    )
    settings, thresholds = settings or Settings(), []
    if settings.max_thresholds and any(Slot("-", NUMBER) in mode.slots for mode in modes if not mode.head):
        shutil.copyfile(Path(__file__).with_name(_THRESHOLDS), Path(stem).with_name(_THRESHOLDS))
        heads = dict.fromkeys(indicators[mode] for mode in modes if mode.head)
        thresholds = [
            f":- [{THRESHOLDS_FILE}].",
            *(
                f":- determination({head},number_{test}/2)."
                for head in heads
                for test in ("below", "at_least")
            ),
            # Aleph counts the literals that read and compare numbers. It passes over our own setting.
            f":- set(clauselength,{min(settings.clause_length + settings.max_thresholds, 50)}).",
            f":- set(clause_length,{settings.clause_length}).",
        ]
    _write(f"{stem}.b", [*modes, *determinations, *_settings(settings, modes), *thresholds, "", *clauses])
    _write(f"{stem}.f", map(Clause, true))
    _write(f"{stem}.n", map(Clause, false))
