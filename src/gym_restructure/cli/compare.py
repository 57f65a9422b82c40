"""`gym-restructure compare`."""

from pathlib import Path
from typing import Annotated

import typer

from gym_restructure.cli.output import JobsOption, JsonFlag, SchedulerOption, emit

_METHODS_HELP = "Names, or file.py:function, with commas between.  [default: all that apply]"


def compare(
    scenario: Annotated[str, typer.Argument(help="A scenario's name, such as blocks-4, or a .toml file.")],
    methods: Annotated[list[str] | None, typer.Option("--methods", "-m", help=_METHODS_HELP)] = None,
    seeds: Annotated[int | None, typer.Option(help="How many seeds, counted from 0.  [default: 10]")] = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Folder to fill or resume.  [default: results/NAME]")
    ] = None,
    budget: Annotated[int | None, typer.Option(help="Real steps that each run may take.")] = None,
    target: Annotated[float | None, typer.Option(help="Success rate, or mean return, to recover to.")] = None,
    stop_at: Annotated[float | None, typer.Option(help="Score that ends a run; inf for none.")] = None,
    jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare ways of recovering from a change."""
    from gym_restructure.experiments import comparing
    from gym_restructure.experiments.references import References

    out = out or Path("results", Path(scenario).stem)
    references = References(Path())
    listed = [references.method(name.strip()) for entry in methods or () for name in entry.split(",")]
    result = comparing.compare(
        scenario,
        listed or None,
        seeds=seeds,
        out=out,
        budget=budget,
        target=target,
        stop_at=stop_at,
        jobs=jobs,
        scheduler=scheduler,
    )
    report = out / "report.html"
    emit({**result.to_json(), "report": report}, f"{result}\n\nReport: {report}", as_json)
