"""Showing the old policy a symbol that it knows in place of one that it misreads, such as a wall for lava."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, Inner, Memories, Steps
from gym_restructure.fixes.formulas import relabel
from gym_restructure.fixes.showing import shown
from gym_restructure.fixes.wording import Phrase


@dataclass(frozen=True, eq=False)
class Relabelling(Fix):
    """The components from `start` up to `stop` are cells of `len(old)` numbers. Each `old` becomes `new`."""

    start: int
    stop: int
    old: tuple[float, ...]
    new: tuple[float, ...]

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        true = steps.describer.components.rows(steps.observations)
        return inner(shown(steps, relabel(true, *self.arrays(true.shape[1])), true)), memories

    @cached_property
    def _arrays(self) -> dict[int, tuple[NDArray[Any], ...]]:
        return {}

    def arrays(self, width: int) -> tuple[NDArray[Any], ...]:
        """The arguments of `relabel`, for an observation of `width` components."""
        if width not in self._arrays:
            places, depth = np.arange(width), len(self.old)
            inside = (self.start <= places) & (places < self.stop)
            within = (places - self.start) % depth
            cells = np.where(inside, places - within, self.start) + np.arange(depth)[:, None]
            self._arrays[width] = cells, np.array(self.old), inside, np.array(self.new)[within]
        return self._arrays[width]

    def check(self, describer: Describer) -> None:
        depth, width = len(self.old), len(describer.components.names)
        fits = 0 <= self.start < self.stop <= width and depth and (self.stop - self.start) % depth == 0
        if not (fits and len(self.new) == depth and np.isfinite([self.old, self.new]).all()):
            raise ValueError(f"The fix's relabelling of {self.old} as {self.new} does not fit the spaces.")

    def phrases(self, describer: Describer) -> list[Phrase]:
        old, new = (f"[{', '.join(f'{value:g}' for value in cell)}]" for cell in (self.old, self.new))
        words = f"replace each {old} in the observation by {new}, before the old policy sees it"
        return [Phrase(words, on_observation=True)]

    @property
    def alters_observations(self) -> bool:
        return True

    @property
    def size(self) -> int:
        return 1

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Relabelling:
        old, new = (tuple(map(float, data[name])) for name in ("old", "new"))
        return cls(int(data["start"]), int(data["stop"]), old, new)
