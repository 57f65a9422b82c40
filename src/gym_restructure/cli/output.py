"""What the commands share: their common options, and keeping stdout for the result alone."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
JobsOption = Annotated[int, typer.Option(help="Worker processes; -1 for one a core.")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Send the runs to this Dask scheduler.")
]

_results: list[str] = []


def emit(data: dict[str, Any], text: str, as_json: bool) -> None:
    """Give the command's result, which is printed on stdout when the command ends."""
    from gym_restructure.reports.tables import json_text

    _results.append(json_text(data) if as_json else text)


@contextmanager
def result_alone_on_stdout() -> Iterator[None]:
    """Send whatever else is printed to stderr, even by C code or by worker processes."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
        while _results:
            encoding = sys.stdout.encoding or "utf-8"
            print(_results.pop(0).encode(encoding, "replace").decode(encoding), flush=True)
