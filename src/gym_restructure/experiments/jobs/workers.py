"""Where jobs run: in local processes, or on a Dask cluster."""

import asyncio
import os
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from gym_restructure.experiments.jobs.job import Failure, Job, Stored, attempt
from gym_restructure.experiments.jobs.signals import end_with, ignoring_ctrl_c
from gym_restructure.reports.errors import one_line

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
SECONDS_BETWEEN_LOOKS = 5

_DIED = Failure("Its process died: it crashed, or ran out of memory.")

Outcomes = Generator[tuple[str, Stored | Failure]]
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
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise ImportError("A scheduler needs Dask: pip install 'gym-restructure[dask]'.") from error
    try:
        # A Client given such an address would take long to close, and log tracebacks.
        get_address_host_port(scheduler)
    except ValueError as error:
        raise ValueError(f"scheduler={scheduler!r} is not allowed: expected tcp://HOST:PORT.") from error
    with Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False) as client, client.as_current():
        yield from _submitted(client, jobs)


def _submitted(client: Any, jobs: Sequence[Job]) -> Outcomes:
    """Keep one job on each thread of the cluster.

    When a worker dies, Dask blames every job that was queued there, and computes again each result that was
    held there and not yet released.
    """
    from distributed import KilledWorker, wait

    waiting, running = deque(jobs), dict[Any, str]()
    while waiting or running:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
        for _ in range(min(len(waiting), sum(client.nthreads().values()) - len(running))):
            job = waiting.popleft()
            # As bytes, since Dask would look inside a job for futures and rebuild what it finds there.
            running[client.submit(_attempt_packed, cloudpickle.dumps(job), pure=False)] = job.name
        with suppress(asyncio.TimeoutError):
            wait(list(running), SECONDS_BETWEEN_LOOKS, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            name = running.pop(future)
            try:
                outcome = future.result(timeout=WORKER_SECONDS)
            except KilledWorker:
                outcome = name, _DIED
            except Exception as error:
                outcome = name, Failure(one_line(error))
            future.release()
            yield outcome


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
            yield batch[0].name, _DIED
        suspects = max(0, suspects - 1)


def _attempt_for(parent: int, job: Job) -> tuple[str, Stored | Failure]:
    end_with(parent)
    return attempt(job)
