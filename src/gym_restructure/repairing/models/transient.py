"""A base for fixes that exist only while a search plays them, and are never handed over."""

from collections.abc import Mapping
from typing import Any

from gym_restructure.core.situations import Describer
from gym_restructure.fixes import Fix
from gym_restructure.fixes.wording import Phrase


class TransientFix(Fix):
    def phrases(self, describer: Describer) -> list[Phrase]:
        return []

    @property
    def size(self) -> int:
        return 1

    def to_data(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Fix:
        raise ValueError(f"A {cls.__name__} is no kind of fix that a file may hold.")
