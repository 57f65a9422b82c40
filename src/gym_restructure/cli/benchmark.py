"""`gym-restructure benchmark`."""

from pathlib import Path
from typing import Annotated

import typer

from gym_restructure.cli.output import JsonFlag, SchedulerOption, emit

_ZOO_HELP = "A clone of github.com/DLR-RM/rl-trained-agents. The named scenarios need none."
_CASES_HELP = "Suites (development, held-out, scenarios) or single cases, with commas between."
_BASELINES_HELP = "Run baselines until each has this many seeds. That takes hours."


def benchmark(
    zoo: Annotated[Path | None, typer.Argument(exists=True, file_okay=False, help=_ZOO_HELP)] = None,
    cases: Annotated[str, typer.Option(help=_CASES_HELP)] = "development",
    methods: Annotated[str, typer.Option(help="With commas between.")] = "repair,repair-no-simulator",
    seeds: Annotated[int, typer.Option(min=0, help="Seeds of each repair. 0 runs none.")] = 5,
    repair_budget: Annotated[int | None, typer.Option(min=1, help="Give repair fewer real steps.")] = None,
    repair_seconds: Annotated[float | None, typer.Option(min=1, help="Give repair a time limit.")] = None,
    baseline_seeds: Annotated[int, typer.Option(min=0, help=_BASELINES_HELP)] = 0,
    shipped: Annotated[bool, typer.Option(help="Use the baselines that come with the package.")] = True,
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder to fill or resume.")] = Path(
        "results/benchmark"
    ),
    jobs: Annotated[int, typer.Option(help="Repairs to run at once, or -1 for one a core.")] = 1,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure repair against fine-tuning, on changes to published agents."""
    from gym_restructure.experiments.benchmark.running import run_benchmark
    from gym_restructure.experiments.jobs import Workers

    results = run_benchmark(
        zoo,
        out,
        [name.strip() for name in cases.split(",")],
        methods=[name.strip() for name in methods.split(",")],
        seeds=seeds,
        baseline_seeds=baseline_seeds,
        repair_budget=repair_budget,
        repair_seconds=repair_seconds,
        shipped=shipped,
        workers=Workers(jobs, scheduler),
    )
    report = out / "benchmark.html"
    if results.failures:
        raise RuntimeError(f"Some runs failed, and {report} has the others. The first: {results.failures[0]}")
    emit({**results.to_json(), "report": report}, f"{results}\n\nReport: {report}", as_json)
