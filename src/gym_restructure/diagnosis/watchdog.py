"""Breaking out of a simulator that a wrong parameter has sent into an endless loop."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PATIENCE = 2.0
"""CPU seconds that one call may take, or `SLOWDOWN` times the slowest so far if that is more."""
SLOWDOWN = 10
_POLL_SECONDS = 0.05


class StuckError(Exception):
    """A call of the simulator did not return."""


class Watchdog:
    """Inside `watching()`, raises `StuckError` in a `with watchdog:` block of Python code that never ends."""

    def __init__(self) -> None:
        self._calls = 0
        self._depth = 0
        self._slowest = 0.0
        self.is_armed = False
        """Until it is set, the watchdog only learns how long a sound call may take."""

    def __enter__(self) -> None:
        self._calls += 1
        self._depth += 1

    def __exit__(self, *_: Any) -> None:
        self._calls += 1
        self._depth -= 1

    @contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(threading.get_ident(), done), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, watched: int, done: threading.Event) -> None:
        call, since = -1, 0.0
        while not done.wait(_POLL_SECONDS):
            now = time.process_time()
            if call != self._calls or not self._depth or not self.is_armed:
                if call == self._calls and self._depth:
                    self._slowest = max(self._slowest, now - since)
                else:
                    call, since = self._calls, now
            elif now - since > max(PATIENCE, SLOWDOWN * self._slowest):
                # A signal would reach only the main thread, and none at all on Windows.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(watched), ctypes.py_object(StuckError)
                )
                since = now
