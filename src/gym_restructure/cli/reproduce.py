"""`gym-restructure reproduce`."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from gym_restructure.cli.output import JobsOption, JsonFlag, SchedulerOption, emit


class Paper(StrEnum):
    restructuring = "restructuring"
    ls_q = "ls-q"


def reproduce(
    paper: Annotated[Paper, typer.Argument(help="Whose experiment to run.")],
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Folder for the results.  [default: results/PAPER]")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Trials.  [default: as in the paper]")] = None,
    jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rerun a paper's experiment, and draw its figures."""
    from gym_restructure.experiments.jobs import Workers

    out = out or Path("results", paper.value)
    experiment = import_module(f"gym_restructure.papers.{paper.name}")
    text, data, files = experiment.reproduce(out, seeds=seeds, workers=Workers(jobs, scheduler))
    emit({**data, "files": files}, f"{text}\n\nThe figures and raw results are in {out}.", as_json)
