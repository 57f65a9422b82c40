"""The papers' experiments. Each module has `reproduce(out, seeds=, workers=) -> Reproduction`."""

from pathlib import Path
from typing import Any, NamedTuple


class Reproduction(NamedTuple):
    """An experiment's findings as Markdown and as JSON values, and the files that it wrote."""

    text: str
    data: dict[str, Any]
    files: list[Path]
