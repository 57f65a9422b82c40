"""Where jobs run: in local processes, or on a Dask cluster."""

import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import cloudpickle
import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from gym_restructure.experiments.jobs.job import Failure, Job, Stored, attempt
from gym_restructure.experiments.jobs.signals import end_with, ignoring_ctrl_c
from gym_restructure.reports.errors import one_line

CONNECT_SECONDS = 10
WORKER_SECONDS = 60

Outcomes = Generator[tuple[str, Stored | Failure], None, None]
"""Each job's name and outcome, in the order in which they finish."""


@dataclass(frozen=True)
class Workers:
    """Where jobs run: in `jobs` local processes (-1: one a core), or on the Dask cluster at `scheduler`."""

    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if type(self.jobs) is not int or not (self.jobs >= 1 or self.jobs == -1):
            raise ValueError(f"jobs={self.jobs!r} is not allowed: expected 1 or more, or -1 for all cores.")

    def run(self, jobs: Sequence[Job]) -> Outcomes:
        return _on_cluster(jobs, self.scheduler) if self.scheduler else _on_this_machine(jobs, self.jobs)


def _on_cluster(jobs: Sequence[Job], scheduler: str) -> Outcomes:
    # Not through joblib's backend, which would run a one-worker cluster's jobs on this machine.
    try:
        from distributed import Client, as_completed
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise ImportError("A scheduler needs Dask: pip install 'gym-restructure[dask]'.") from error
    try:
        # A Client given such an address would take long to close, and log tracebacks.
        get_address_host_port(scheduler)
    except ValueError as error:
        raise ValueError(f"scheduler={scheduler!r} is not allowed: expected tcp://HOST:PORT.") from error
    with Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False) as client:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
        # As bytes, since Dask would look inside a job for futures and rebuild what it finds there.
        names = {client.submit(_attempt_packed, cloudpickle.dumps(job), pure=False): job.name for job in jobs}
        for future in as_completed(names, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:
                yield names[future], Failure(one_line(error))


def _attempt_packed(job: bytes) -> tuple[str, Stored | Failure]:
    return attempt(cloudpickle.loads(job))


def _on_this_machine(jobs: Sequence[Job], processes: int) -> Outcomes:
    size = min(joblib.effective_n_jobs(processes), len(jobs))
    waiting = {job.name: job for job in jobs}
    suspects = 0
    while waiting:
        batch = list(waiting.values())[: 1 if suspects else None]
        parallel = joblib.Parallel(size, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        try:
            with ignoring_ctrl_c():
                outcomes = parallel(joblib.delayed(_attempt_for)(os.getpid(), job) for job in batch)
            for name, outcome in outcomes:
                del waiting[name]
                yield name, outcome
        except TerminatedWorkerError:
            # One crash takes down the pool. Run the jobs that were under way singly, to find whose it was.
            if len(batch) > 1:
                suspects = 2 * size
                continue
            del waiting[batch[0].name]
            yield batch[0].name, Failure("Its process died: it crashed, or ran out of memory.")
        suspects = max(0, suspects - 1)


def _attempt_for(parent: int, job: Job) -> tuple[str, Stored | Failure]:
    end_with(parent)
    return attempt(job)
