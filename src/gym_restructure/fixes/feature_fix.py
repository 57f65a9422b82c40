"""What a residual and a shield share: reading numeric features, and turning outputs into an action."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.situations import Describer
from gym_restructure.fixes.fix import Fix, Inner, Steps
from gym_restructure.fixes.formulas import overrule

Floats = NDArray[np.float64]


class FeatureFix(Fix):
    """A function of the features `names` and the old action.

    Its outputs are added to a continuous action. Otherwise they score the choices, the old one gets 1 more,
    and the best legal one is taken.
    """

    names: tuple[str, ...]

    def inputs(self, steps: Steps, inner: Inner) -> tuple[Floats, Floats]:
        """The features and the old actions, as rows."""
        old = steps.describer.actions.rows(inner(steps.observations))
        return steps.describer.state_features.matrix(steps.observations, self.names), old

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
        kinds = describer.state_features.kinds
        # A callable's features are named by its first call.
        for name in self.names if kinds or not callable(describer.features) else ():
            if kinds.get(name, "label") == "label":
                kind = type(self).__name__.lower()
                raise ValueError(f"The fix's {kind} reads {name!r}, which is no numeric feature.")

    def is_vectorised(self, describer: Describer) -> bool:
        return describer.features is None
