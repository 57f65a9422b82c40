"""What is learned about the old env once, and kept for every later fit."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cloudpickle

from gym_restructure.core.episodes import Episode
from gym_restructure.core.situations import Describer
from gym_restructure.descriptions import Description, Features
from gym_restructure.diagnosis.copying import Blueprint
from gym_restructure.diagnosis.placing import Placer, SetState
from gym_restructure.diagnosis.self_check import SelfCheck
from gym_restructure.diagnosis.simulator import Simulator, UserKnobs


class Study:
    """The old env, with its state, its knobs and the method that suits it. A pickle drops the live copy."""

    def __init__(
        self,
        blueprint: Blueprint,
        episodes: Sequence[Episode],
        features: Description | Features | None,
        knobs: UserKnobs | None,
        set_state: SetState | None,
    ) -> None:
        self.blueprint = blueprint
        self._arguments = list(episodes[:8]), features, knobs, set_state
        self.placer: Placer = self.simulator.placer

    @cached_property
    def simulator(self) -> Simulator:
        episodes, _, knobs, set_state = self._arguments
        simulator = Simulator(self.blueprint, knobs, set_state)
        with simulator.in_use():
            simulator.study(episodes)
        return simulator

    @cached_property
    def describer(self) -> Describer:
        return Describer.for_env(self.simulator.env, self._arguments[1])

    @cached_property
    def check(self) -> SelfCheck:
        return SelfCheck(self.simulator)

    @cached_property
    def played(self) -> dict[Any, Any]:
        """The episodes that the last fit played from their seeds."""
        return {}

    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps((self.blueprint, self._arguments, self.placer)))

    def __setstate__(self, state: Any) -> None:
        self.blueprint, self._arguments, self.placer = cloudpickle.loads(state)
