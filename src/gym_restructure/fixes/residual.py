"""A residual: the old action plus a weighted sum of the features, or a small network of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.feature_fix import FeatureFix, Floats
from gym_restructure.fixes.fix import Inner, Memories, Steps
from gym_restructure.fixes.formulas import linear, with_hidden_units
from gym_restructure.fixes.wording import Phrase, counted, number

MAX_TERMS_SAID = 6


@dataclass(frozen=True, eq=False)
class Residual(FeatureFix):
    """Adds `weights @ [*features, *old_action, 1]` to a continuous action, or scores the choices by it.

    With `hidden`, the features are followed by the units `tanh(hidden @ [*features, *old_action, 1])`.
    """

    names: tuple[str, ...]
    weights: Floats
    hidden: Floats | None = None

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        features, old = self.inputs(steps, inner)
        return self.act(steps, old, self.outputs(features, old)), memories

    def outputs(self, features: Floats, old: Floats) -> Floats:
        """What is added to each of the `old` actions, or to the scores of the choices."""
        if self.hidden is not None:
            features = with_hidden_units(features, old, self.hidden)
        outputs: Floats = linear(features, old, self.weights)
        if math.isnan(outputs.sum()) and np.isnan(outputs).any():
            raise ValueError("The fix's residual gave NaN: an observation is not finite.")
        return outputs

    def check(self, describer: Describer) -> None:
        actions = describer.actions
        inputs, units = len(self.names) + actions.width + 1, 0 if self.hidden is None else len(self.hidden)
        outputs = len(actions.choices) or actions.width
        for weights, shape in ((self.weights, (outputs, units + inputs)), (self.hidden, (units, inputs))):
            if weights is not None and (weights.shape != shape or not np.isfinite(weights).all()):
                raise ValueError(f"The fix's residual needs finite weights of shape {shape}.")
        super().check(describer)

    def phrases(self, describer: Describer) -> list[Phrase]:
        weights = counted(self.size, "weight")
        form = "a linear function" if self.hidden is None else "a small network"
        if not describer.actions.is_continuous:
            return [Phrase(f"take the action that {form} scores best ({weights}), favouring the old one")]
        if self.size > MAX_TERMS_SAID or self.hidden is not None:
            return [Phrase(f"add to the action {form} of the features and itself ({weights})")]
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
        return sum(int(np.count_nonzero(each)) for each in (self.weights, self.hidden) if each is not None)

    def to_data(self) -> dict[str, Any]:
        hidden = {} if self.hidden is None else {"hidden": self.hidden}
        return {"names": self.names, "weights": self.weights, **hidden}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Residual:
        hidden = np.array(data["hidden"], dtype=float) if "hidden" in data else None
        return cls(tuple(data["names"]), np.array(data["weights"], dtype=float), hidden)
