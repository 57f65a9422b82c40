"""`gym-restructure ilp`: learn rules from a problem in Prolog files."""

import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_restructure.cli.output import JsonFlag, emit


def ilp(
    file: Annotated[Path, typer.Argument(help="A problem file, or the stem of Aleph's .b, .f and .n files.")],
    test: Annotated[
        Path | None, typer.Option(metavar="STEM", help="Held-out examples, in STEM.f and STEM.n.")
    ] = None,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A setting, such as noise=5.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn Prolog rules from examples, background knowledge and mode declarations."""
    from gym_restructure.ilp import learn
    from gym_restructure.ilp.accuracy import accuracy
    from gym_restructure.ilp.problem import read_examples, read_problem

    overrides = _parse_settings(set_ or [])
    held_out = read_examples(test) if test else None
    start = time.perf_counter()
    problem = read_problem(file, overrides)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        hypothesis = learn(
            problem.modes, problem.positives, problem.negatives, problem.background, problem.settings
        )
    seconds = time.perf_counter() - start
    notes = [f"Ignored: {item}" for item in problem.ignored] + [f"Warning: {w.message}" for w in caught]
    if not problem.negatives:
        notes.append("Warning: There are no negative examples, so any rule fits.")
    for note in notes:
        print(note, file=sys.stderr)

    errors = hypothesis.missed + hypothesis.false_alarms
    train_accuracy = 1 - errors / sum(example.weight for example in (*problem.positives, *problem.negatives))
    test_accuracy = accuracy(hypothesis.clauses, problem.background, *held_out) if held_out else None
    result = {
        "clauses": [str(clause) for clause in hypothesis.clauses],
        "support": [rule.support for rule in hypothesis.rules],
        "confidence": [rule.confidence for rule in hypothesis.rules],
        "train_accuracy": train_accuracy,
        "test_accuracy": test_accuracy,
        "seconds": seconds,
        "ignored": list(problem.ignored),
    }
    rules = str(hypothesis) or "% No rule meets the settings; try a larger noise or clauselength."
    tested = "" if test_accuracy is None else f", test accuracy {test_accuracy:.3f}"
    emit(result, f"{rules}\n% Training accuracy {train_accuracy:.3f}{tested}, {seconds:.2f} s.", as_json)


def _parse_settings(options: list[str]) -> dict[str, Any]:
    from gym_restructure.ilp import parse_term

    settings = {}
    for pair in (pair for option in options for pair in option.split(",")):
        name, _, value = pair.partition("=")
        try:
            settings[name.strip()] = parse_term(value)
        except ValueError:
            raise ValueError(f"--set takes NAME=VALUE, such as noise=5, not {pair!r}.") from None
    return settings
