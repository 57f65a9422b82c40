"""A linear residual: the old action plus a weighted sum of the features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, Inner, Memories, Statement, Steps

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
        outputs = np.concatenate([features, old], axis=1) @ self.weights[:, :-1].T + self.weights[:, -1]
        if actions.is_continuous:
            return actions.from_rows(old + outputs), memories
        outputs += actions.coded(old)
        for row, mask in enumerate(() if steps.masks is None else steps.masks):
            outputs[row, np.setdiff1d(range(outputs.shape[1]), actions.legal(mask))] = -np.inf
        return actions.from_rows(outputs.argmax(axis=1)[:, None]), memories

    def check(self, describer: Describer) -> None:
        actions = describer.actions
        shape = (len(actions.choices) or actions.width, len(self.names) + actions.width + 1)
        if self.weights.shape != shape or not np.isfinite(self.weights).all():
            raise ValueError(f"The fix's linear residual needs finite weights of shape {shape}.")

    def is_vectorised(self, describer: Describer) -> bool:
        return describer.features is None

    def statements(self, describer: Describer) -> list[Statement]:
        if not describer.actions.is_continuous:
            return [
                Statement(f"A linear score of {self.size} weights overrules the old action where it is sure.")
            ]
        if self.size > MAX_TERMS_SAID:
            return [Statement(f"Add a linear function of the features to the action ({self.size} weights).")]
        factors = [f" * {name}" for name in (*self.names, *describer.action_features.kinds)] + [""]
        sums = (
            " + ".join(f"{weight:.3g}{factor}" for weight, factor in zip(row, factors, strict=True) if weight)
            for row in self.weights
        )
        return [Statement(f"Add {text} to action[{index}].") for index, text in enumerate(sums) if text]

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.weights))

    def to_data(self) -> dict[str, Any]:
        return {"names": self.names, "weights": self.weights}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Residual":
        return cls(tuple(data["names"]), np.array(data["weights"], dtype=float))
