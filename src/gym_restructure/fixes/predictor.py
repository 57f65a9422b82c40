"""A fix for late actions: show the old policy the observation at which its action will arrive."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, Inner, Memories, Steps, recalled
from gym_restructure.fixes.formulas import look_ahead, push, relu_network
from gym_restructure.fixes.showing import shown
from gym_restructure.fixes.wording import Phrase, counted

Layer = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Weights of shape (inputs, outputs), and biases."""


@dataclass(frozen=True, eq=False)
class Predictor(Fix):
    """A Smith predictor: adds to the observation what the actions that are still under way will change.

    Attributes:
        delay: How many of the latest actions it remembers.
        layers: A network, with ReLU between its layers. It reads the observation's components and those
            actions, oldest first, as `Actions.coded` gives them. Before an episode's first they are zeros.
    """

    delay: int
    layers: tuple[Layer, ...]

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        components, actions = steps.describer.components, steps.describer.actions
        rows = components.rows(steps.observations)
        pending = recalled(memories, len(self.layers[0][0]) - rows.shape[1])
        chosen = inner(shown(steps, look_ahead(rows, pending, self.layers), rows))
        return chosen, list(push(pending, actions.coded(actions.rows(chosen))))

    def change(self, inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return relu_network(inputs, self.layers)

    def check(self, describer: Describer) -> None:
        actions, outputs = describer.actions, len(describer.components.names)
        width = outputs + self.delay * (len(actions.choices) or actions.width)
        for weights, biases in self.layers:
            fits = (weights.shape, biases.ndim) == ((width, biases.size), 1)
            fits = fits and np.isfinite(weights.sum() + biases.sum())
            width = biases.size if fits else -1
        if width != outputs or self.delay < 1:
            raise ValueError("The fix's predictor needs finite weights that fit the spaces.")

    def phrases(self, describer: Describer) -> list[Phrase]:
        model = "linear model" if len(self.layers) == 1 else "small network"
        words = f"show the old policy the observation {counted(self.delay, 'step')} ahead"
        return [Phrase(f"{words}, as a {model} predicts it", on_observation=True)]

    @property
    def alters_observations(self) -> bool:
        return True

    @property
    def has_memory(self) -> bool:
        return True

    @property
    def size(self) -> int:
        return sum(weights.size + biases.size for weights, biases in self.layers)

    def to_data(self) -> dict[str, Any]:
        return {"delay": int(self.delay), "layers": self.layers}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Predictor:
        layers = ((np.array(weights, float), np.array(biases, float)) for weights, biases in data["layers"])
        return cls(int(data["delay"]), tuple(layers))
