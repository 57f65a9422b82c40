"""A shield: leave the old action only where it is markedly more likely to be fatal than another."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.feature_fix import FeatureFix
from gym_restructure.fixes.fix import Inner, Memories, Steps
from gym_restructure.fixes.formulas import tree_means
from gym_restructure.fixes.wording import Phrase, counted, listed, number

MAX_DEPTH = 24


@dataclass(frozen=True, eq=False)
class Shield(FeatureFix):
    """Regression trees estimate each action's risk. They read the features `names`, then the action, one-hot.

    Attributes:
        telling: The features that count most.
        margin: By how much the old action's risk must exceed the lowest.
        roots: Each tree's first node.
        places: The input that each node tests.
        thresholds: Above this, it leads to the second of its two `children`. A leaf leads to itself.
        risks: Each leaf's estimate.
    """

    names: tuple[str, ...]
    telling: tuple[str, ...]
    margin: float
    roots: NDArray[np.int64]
    places: NDArray[np.int64]
    children: NDArray[np.int64]
    thresholds: NDArray[np.float64]
    risks: NDArray[np.float64]

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        features, old = self.inputs(steps, inner)
        if np.isnan(features).any():
            raise ValueError("The fix's shield cannot judge an observation with NaN in it.")
        scores = tree_means(features, *self.arguments(len(steps.describer.actions.choices)))
        return self.act(steps, old, scores), memories

    def arguments(self, choices: int) -> tuple[Any, ...]:
        """Those of `tree_means`, but for the features. In its scores, the margin is the old action's lead."""
        scores = self.risks / -self.margin
        return choices, self.roots, self.places, self.thresholds, self.children, scores, MAX_DEPTH

    def check(self, describer: Describer) -> None:
        nodes, choices = len(self.places), len(describer.actions.choices)
        limits = ((self.roots, nodes), (self.children, nodes), (self.places, len(self.names) + choices))
        fits = all(each.ndim == 1 and ((each >= 0) & (each < top)).all() for each, top in limits)
        has_shape = self.thresholds.shape == self.risks.shape == (nodes,) and len(self.children) == 2 * nodes
        is_finite = 0 < self.margin < np.inf and np.isfinite(self.risks).all()
        if not (choices and self.names and len(self.roots) and fits and has_shape and is_finite):
            raise ValueError("The fix's shield is damaged, or does not fit the spaces.")
        super().check(describer)

    def phrases(self, describer: Describer) -> list[Phrase]:
        words = (
            f"take the safest action if the old one's risk of a fatal end is more than {number(self.margin)} "
            f"higher, as {counted(len(self.roots), 'decision tree')} judge it, "
            f"mostly by {listed(list(self.telling))}"
        )
        return [Phrase(words)]

    @property
    def size(self) -> int:
        return len(self.places)

    def to_data(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Shield:
        roots, places, children = (np.array(data[name], np.int64) for name in ("roots", "places", "children"))
        thresholds, risks = (np.array(data[name], dtype=float) for name in ("thresholds", "risks"))
        names, telling = tuple(data["names"]), tuple(data["telling"])
        return cls(names, telling, float(data["margin"]), roots, places, children, thresholds, risks)
