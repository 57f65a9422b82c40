"""Moving any copy of the simulator to the state that an observation shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space

from gym_restructure.core.spaces import Components
from gym_restructure.diagnosis.attributes import Env, Floats
from gym_restructure.diagnosis.observer import Observer
from gym_restructure.diagnosis.state import Snapshot, StateAccess, StateLayout
from gym_restructure.diagnosis.steps import element_from

SetState = Callable[[Env, Any], Any]


@dataclass
class Placer:
    """Knows how observations and states relate. It holds no live env.

    Attributes:
        clocks: The entries of a snapshot that only count time.
        known: States by their observations' vectors, for those that the observer cannot reach.
    """

    space: Space[Any]
    components: Components
    example: Any
    layout: StateLayout
    observer: Observer
    clocks: list[int]
    set_state: SetState | None
    known: dict[bytes, Snapshot] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        space: Space[Any],
        layout: StateLayout,
        observations: Sequence[Sequence[Any]],
        snapshots: Sequence[Sequence[Snapshot]],
        set_state: SetState | None,
    ) -> Placer:
        """Learn from episodes of the simulator, with a snapshot for each observation."""
        components = Components(space)
        flat = [snapshot for episode in snapshots for snapshot in episode]
        entries = list(zip(*(snapshot[:-1] for snapshot in flat), strict=True))
        is_whole = [all(np.asarray(value).dtype.kind in "biu" for value in entry) for entry in entries]
        observer = Observer.learn(
            np.array([layout.vector(snapshot) for snapshot in flat]),
            np.array([components.vector(each) for episode in observations for each in episode]),
            np.repeat(is_whole, layout.sizes).astype(bool),
        )
        follows = np.concatenate([np.arange(len(episode)) > 0 for episode in snapshots])[1:]
        clocks = []
        for index, entry in enumerate(entries):
            ticks = np.diff(np.array([np.ravel(value)[0] for value in entry], dtype=float))[follows]
            if layout.sizes[index] == 1 and ticks[0] and np.allclose(ticks, ticks[0]):
                clocks.append(index)
        return cls(space, components, observations[0][0], layout, observer, clocks, set_state)

    @property
    def size(self) -> int:
        return len(self.components.names)

    @property
    def can_move(self) -> bool:
        """Whether an observation tells anything at all about the state."""
        observer = self.observer
        return bool(self.set_state or len(observer.slots) or observer.angles or len(observer.followers))

    def vector(self, observation: Any) -> Floats:
        if isinstance(observation, np.ndarray):
            return observation.astype(float).ravel()
        return self.components.vector(observation)

    def with_clocks(self, snapshot: Snapshot, timed: Snapshot) -> Snapshot:
        return [timed[index] if index in self.clocks else value for index, value in enumerate(snapshot)]

    def placed(self, state: StateAccess, snapshot: Snapshot, shown: Floats, target: Floats) -> Snapshot:
        """A state like `snapshot`, whose observation is `shown`, but with the observation `target`."""
        if self.known and (known := self.known.get(target.tobytes())):
            return self.with_clocks(known, snapshot)
        if self.set_state is None:
            vector = self.layout.vector(snapshot)
            return self.layout.with_vector(snapshot, vector, self.observer.place(vector, shown, target))
        state.load(snapshot)
        self.set_state(
            state.env, element_from(self.space, self.example, np.where(np.isnan(target), shown, target))
        )
        return state.save()
