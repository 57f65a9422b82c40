"""CPU time, worker processes included."""

import time
from contextlib import suppress

import psutil


def cpu_seconds() -> float:
    """The CPU time of this process and of all that it started, whether or not they have ended."""
    own = psutil.Process()
    times = own.cpu_times()
    total = time.process_time() + times.children_user + times.children_system
    for child in own.children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return float(total)
