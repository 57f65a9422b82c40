"""Writing a file whole or not at all."""

import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_PARTIALS = ".*." + "[0-9a-f]" * 32 + ".partial"


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole, so a crash or a full disk loses nothing."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with _in_use(target.parent):
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
    except OSError as error:
        # A full disk names no file, and the partial one means nothing to a user.
        error.filename = str(target)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _clear_partials(folder: Path) -> None:
    for partial in folder.glob(_PARTIALS):
        with suppress(OSError):
            partial.unlink()


if sys.platform == "win32":

    @contextmanager
    def _in_use(folder: Path) -> Iterator[None]:
        _clear_partials(folder)  # Windows refuses to delete one that a writer has open.
        yield

else:
    import fcntl

    @contextmanager
    def _in_use(folder: Path) -> Iterator[None]:
        """Clear what killed writers left, unless somebody is writing in the folder now.

        Each writer holds a shared lock on the folder, which the system releases when the writer dies.
        """
        with ExitStack() as stack:
            # Where a folder cannot be read or locked, nothing is cleared.
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _clear_partials(folder)
                # Another writer clears only for a moment, but another program may hold its lock for good.
                for _ in range(100):
                    with suppress(BlockingIOError):
                        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                        break
                    time.sleep(0.005)
            yield
