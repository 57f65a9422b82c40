"""Saying which saved file is at fault."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from gym_restructure.io.archive import PathLike


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put a file's name in front of any complaint about its contents."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {textwrap.shorten(str(error), 500)}") from error
