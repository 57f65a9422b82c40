"""Making Ctrl-C and `kill` end the work, and never leave half a result or a worker behind."""

import functools
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psutil

_SECONDS_BETWEEN_LOOKS = 0.5


class _Interrupted(BaseException):
    """Ctrl-C, under a name that nothing catches."""


@contextmanager
def uncatchable_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C pass every `except KeyboardInterrupt` in the block.

    A method may answer it with its best so far, which must not be stored as the result of a whole run.
    """

    def interrupt(*_: Any) -> None:
        raise _Interrupted

    try:
        with _on_ctrl_c(interrupt):
            yield
    except _Interrupted as interrupted:
        raise KeyboardInterrupt().with_traceback(interrupted.__traceback__) from None


def ignoring_ctrl_c() -> AbstractContextManager[None]:
    """Processes started in the block ignore Ctrl-C for good, and leave it to this one to end them."""
    return _on_ctrl_c(signal.SIG_IGN)


@contextmanager
def _on_ctrl_c(handler: Any) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@functools.cache
def end_with(parent: int) -> None:
    """In a child of `parent`, exit once it is gone. A killed process cannot end its workers itself."""

    def watch(process: psutil.Process) -> None:
        # An orphan gets a new parent on POSIX. On Windows it keeps the old one's id, which may be reused.
        while os.getppid() == parent and process.is_running():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, args=[psutil.Process(parent)], daemon=True).start()
