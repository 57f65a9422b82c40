"""Running the jobs that are not yet stored."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gym_restructure.experiments.jobs.job import Failure, Job, Result
from gym_restructure.experiments.jobs.store import already_stored, store
from gym_restructure.experiments.jobs.workers import Workers
from gym_restructure.experiments.progress import progress
from gym_restructure.experiments.settings import describe
from gym_restructure.io.archive import PathLike


class JobsFailed(RuntimeError):
    """Some jobs raised. `finished` has the results of the others, by name."""

    def __init__(
        self, failures: Mapping[str, Failure], finished: Mapping[str, Result], out: PathLike | None
    ) -> None:
        name, first = min(failures.items())
        kept = f"; the others are stored in {out}" if finished and out is not None else ""
        super().__init__(
            f"{len(failures)} of {len(failures) + len(finished)} runs failed{kept}. {name}: {first.message}"
        )
        self.failures, self.finished = failures, finished
        # Python shows a cause above the error, which brings the worker's traceback to the user.
        self.__cause__ = RuntimeError(first.trace) if first.trace else None


def run_jobs(
    jobs: Sequence[Job], out: PathLike | None, *, workers: Workers | None = None, label: str = "Running"
) -> list[Result]:
    """Return each job's result, in order, running only those that are not yet stored under `out`."""
    by_name = {job.name: job for job in jobs}
    if len(by_name) < len(jobs):
        raise ValueError("Two jobs have the same name.")
    results: dict[str, Result] = {}
    settings: dict[str, Any] = {}
    if out is not None:
        settings = {job.name: job.settings or describe(job.arguments) for job in jobs}
        results = already_stored(out, settings)
        (Path(out) / "runs").mkdir(parents=True, exist_ok=True)
    waiting = [job for job in jobs if job.name not in results]
    failures: dict[str, Failure] = {}
    if waiting:
        outcomes = (workers or Workers()).run(waiting)
        with closing(outcomes), progress(label, len(waiting)) as update:
            for done, (name, outcome) in enumerate(outcomes, start=1):
                if isinstance(outcome, Failure):
                    failures[name] = outcome
                else:
                    results[name] = outcome.result
                    if out is not None:
                        store(out, name, outcome._replace(settings=settings[name]))
                update(done, name)
    if failures:
        raise JobsFailed(failures, results, out)
    return [results[job.name] for job in jobs]
