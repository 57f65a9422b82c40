"""A linear residual: the old action plus a weighted sum of the features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, Inner, Memories, Steps
from gym_restructure.fixes.formulas import linear, overrule
from gym_restructure.fixes.wording import Phrase, counted, number

MAX_TERMS_SAID = 6


@dataclass(frozen=True, eq=False)
class Residual(Fix):
    """Adds `weights @ [*features, *old_action, 1]` to a continuous action.

    For a choice, that product scores each action, the old one gets 1 more, and the best legal one is taken.
    """

    names: tuple[str, ...]
    weights: NDArray[np.float64]

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        describer, actions = steps.describer, steps.describer.actions
        old = actions.rows(inner(steps.observations))
        features = describer.state_features.matrix(steps.observations, self.names)
        outputs = linear(features, old, self.weights)
        if math.isnan(outputs.sum()) and np.isnan(outputs).any():
            raise ValueError("The fix's linear residual gave NaN: an observation is not finite.")
        if actions.is_continuous:
            return actions.from_rows(old + outputs), memories
        legal = None
        if steps.masks is not None:
            legal = np.zeros(outputs.shape, dtype=bool)
            for row, mask in enumerate(steps.masks):
                legal[row, actions.legal(mask)] = True
        return actions.from_rows(overrule(outputs, old, legal)), memories

    def check(self, describer: Describer) -> None:
        actions = describer.actions
        shape = (len(actions.choices) or actions.width, len(self.names) + actions.width + 1)
        if self.weights.shape != shape or not np.isfinite(self.weights).all():
            raise ValueError(f"The fix's linear residual needs finite weights of shape {shape}.")
        kinds = describer.state_features.kinds
        # A callable's features are named by its first call.
        for name in self.names if kinds or not callable(describer.features) else ():
            if kinds.get(name, "label") == "label":
                raise ValueError(f"The fix's linear residual reads {name!r}, which is no numeric feature.")

    def is_vectorised(self, describer: Describer) -> bool:
        return describer.features is None

    def phrases(self, describer: Describer) -> list[Phrase]:
        weights = counted(self.size, "weight")
        if not describer.actions.is_continuous:
            return [Phrase(f"take the action with the best linear score ({weights}), favouring the old one")]
        if self.size > MAX_TERMS_SAID:
            return [Phrase(f"add to the action a linear function of the features and itself ({weights})")]
        old = [f"old_action_{index}" for index in range(describer.actions.width)]
        factors = [f" * {name}" for name in (*self.names, *old)] + [""]
        phrases = []
        for index, row in enumerate(self.weights):
            terms = [(weight, factor) for weight, factor in zip(row, factors, strict=True) if weight]
            text = " ".join(f"{'+-'[int(weight < 0)]} {number(abs(weight))}{of}" for weight, of in terms)
            if text:
                phrases.append(Phrase(f"add {'-' * (text[0] == '-')}{text[2:]} to action[{index}]"))
        return phrases

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.weights))

    def to_data(self) -> dict[str, Any]:
        return {"names": self.names, "weights": self.weights}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Residual":
        return cls(tuple(data["names"]), np.array(data["weights"], dtype=float))
