"""A residual: the old action plus a weighted sum of the features, or a small network of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, Inner, Memories, Steps
from gym_restructure.fixes.formulas import linear, overrule, with_hidden_units
from gym_restructure.fixes.wording import Phrase, counted, number

Floats = NDArray[np.float64]

MAX_TERMS_SAID = 6


@dataclass(frozen=True, eq=False)
class Residual(Fix):
    """Adds `weights @ [*features, *old_action, 1]` to a continuous action.

    For a choice, that product scores each action, the old one gets 1 more, and the best legal one is taken.
    With `hidden`, the features are followed by the units `tanh(hidden @ [*features, *old_action, 1])`.
    """

    names: tuple[str, ...]
    weights: Floats
    hidden: Floats | None = None

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        old = steps.describer.actions.rows(inner(steps.observations))
        features = steps.describer.state_features.matrix(steps.observations, self.names)
        return self.act(steps, old, self.outputs(features, old)), memories

    def outputs(self, features: Floats, old: Floats) -> Floats:
        """What is added to each of the `old` actions, or to the scores of the choices."""
        if self.hidden is not None:
            features = with_hidden_units(features, old, self.hidden)
        outputs: Floats = linear(features, old, self.weights)
        if math.isnan(outputs.sum()) and np.isnan(outputs).any():
            raise ValueError("The fix's residual gave NaN: an observation is not finite.")
        return outputs

    @staticmethod
    def act(steps: Steps, old: Floats, outputs: Floats) -> Any:
        """The actions that these `outputs` make of the `old` ones."""
        actions = steps.describer.actions
        if actions.is_continuous:
            return actions.from_rows(old + outputs)
        legal = None
        if steps.masks is not None:
            legal = np.zeros(outputs.shape, dtype=bool)
            for row, mask in enumerate(steps.masks):
                legal[row, actions.legal(mask)] = True
        return actions.from_rows(overrule(outputs, old, legal))

    def check(self, describer: Describer) -> None:
        actions = describer.actions
        inputs, units = len(self.names) + actions.width + 1, 0 if self.hidden is None else len(self.hidden)
        outputs = len(actions.choices) or actions.width
        for weights, shape in ((self.weights, (outputs, units + inputs)), (self.hidden, (units, inputs))):
            if weights is not None and (weights.shape != shape or not np.isfinite(weights).all()):
                raise ValueError(f"The fix's residual needs finite weights of shape {shape}.")
        check_numeric(self.names, describer, "residual")

    def is_vectorised(self, describer: Describer) -> bool:
        return describer.features is None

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
    def from_data(cls, data: Mapping[str, Any]) -> "Residual":
        hidden = np.array(data["hidden"], dtype=float) if "hidden" in data else None
        return cls(tuple(data["names"]), np.array(data["weights"], dtype=float), hidden)


def check_numeric(names: tuple[str, ...], describer: Describer, reader: str) -> None:
    kinds = describer.state_features.kinds
    # A callable's features are named by its first call.
    for name in names if kinds or not callable(describer.features) else ():
        if kinds.get(name, "label") == "label":
            raise ValueError(f"The fix's {reader} reads {name!r}, which is no numeric feature.")
