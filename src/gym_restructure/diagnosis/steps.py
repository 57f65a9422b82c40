"""Episodes as arrays of transitions: checked, and thinned if they are many."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.core.spaces import Components
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.interface import MAX_HOLD

Rows = NDArray[np.int64]

WINDOW = 40
"""Of a long log, runs of this many steps are used."""
_HISTORY = 64
"""Actions before a run that are kept, since a delay or a lag remembers them."""
_PERIOD = math.lcm(*range(1, MAX_HOLD + 1))
"""They begin at a multiple of this, where every held command is renewed."""


class StepRange(NamedTuple):
    """Steps `first` to `last`, exclusive, of an episode."""

    episode: Episode
    first: int
    last: int


class RealSteps:
    """The transitions that a diagnosis rests on. Row t of each array is one transition.

    Attributes:
        runs: The stretches of episodes that the rows come from, in order.
        before, after: Observations as vectors.
        earlier: The one before `before`, or the same at an episode's start.
        observations, next_observations, actions: The same as the env and the policy gave them.
        rewards: NaN where the log has none.
        times: How many steps into its episode each one is.
        total: How many steps were given, used or not.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        observation_space: Space[Any],
        action_space: Space[Any],
        runs: list[StepRange],
    ) -> None:
        self.episodes = [episode for episode in episodes if len(episode)]
        self.total = sum(map(len, self.episodes))
        self.runs = runs
        self.action_space = action_space
        self.observations: list[Any] = []
        self.next_observations: list[Any] = []
        self.actions: list[Any] = []
        earlier: list[Any] = []
        history: list[Any] = []
        ages: list[int] = []
        positions: list[int] = []
        times: list[int] = []
        rewards, ends = [], []
        for episode, first, last in self.runs:
            self.observations += list(episode.observations[first:last])
            self.next_observations += list(episode.observations[first + 1 : last + 1])
            self.actions += list(episode.actions[first:last])
            earlier += [episode.observations[max(step - 1, 0)] for step in range(first, last)]
            start = max(first - _HISTORY, 0) // _PERIOD * _PERIOD
            positions += range(len(history) + first - start, len(history) + last - start)
            history += list(episode.actions[start:last])
            ages += range(last - start)
            times += range(first, last)
            rewards += (
                list(episode.rewards[first:last]) if len(episode.rewards) else [np.nan] * (last - first)
            )
            ends += [episode.terminated and step == len(episode) - 1 for step in range(first, last)]
        components = Components(observation_space)
        self.earlier, self.before, self.after = (
            np.array([components.vector(each) for each in side])
            for side in (earlier, self.observations, self.next_observations)
        )
        self.rewards, self.terminated = np.array(rewards, dtype=float), np.array(ends, dtype=bool)
        self.times = np.array(times)
        is_box = isinstance(action_space, spaces.Box)
        self.history = np.array(history, dtype=float).reshape(len(history), -1) if is_box else history
        self.ages, self.positions = np.array(ages), np.array(positions)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def outputs(self) -> Floats:
        """What a step gave: the next observation, and then the reward."""
        return np.column_stack([self.after, self.rewards])

    @property
    def may_be_timed_out(self) -> NDArray[np.bool_]:
        """The last steps of the longest episodes, if several: many logs mark a time limit as an ending."""
        lengths = [len(episode) for episode in self.episodes]
        return (self.times == max(lengths) - 1) & (lengths.count(max(lengths)) > 1)

    def each_run(self) -> Iterator[tuple[StepRange, range]]:
        row = 0
        for run in self.runs:
            yield run, range(row, row := row + run.last - run.first)

    def info(self, row: int) -> dict[str, Any]:
        (episode, _, _), _ = next(pair for pair in self.each_run() if row in pair[1])
        time = self.times[row]
        if len(episode.infos) == len(episode):
            return episode.infos[time]
        return episode.info if time == len(episode) - 1 else {}


def thinned(episodes: Sequence[Episode], most: int) -> list[StepRange]:
    """All the episodes, or runs from them if they have more than `most` steps."""
    if sum(map(len, episodes)) <= most:
        return [StepRange(episode, 0, len(episode)) for episode in episodes if len(episode)]
    # Counted back from each end, since the last steps of an episode are where it went wrong.
    runs = [
        StepRange(episode, max(last - WINDOW, 0), last)
        for episode in episodes
        for last in range(len(episode), 0, -WINDOW)[::-1]
    ]
    order = np.random.default_rng(0).permutation(len(runs))
    lengths = np.cumsum([runs[index].last - runs[index].first for index in order])
    return [runs[index] for index in np.sort(order[: np.searchsorted(lengths, most, side="right")])]


def evenly(rows: Rows, count: int) -> Rows:
    return rows[np.unique(np.linspace(0, len(rows) - 1, count).astype(int))] if len(rows) > count else rows


def element_from(space: Space[Any], template: Any, vector: Floats, clip: bool = False) -> Any:
    """Undo `Components.vector`. What is not a number is taken from `template`."""
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        element = vector.astype(space.dtype).reshape(space.shape)
        return element.clip(space.low, space.high) if clip else element
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts, first = {}, 0
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            size = len(Components(part).names)
            parts[key] = element_from(part, template[key], vector[first : first + size], clip)
            first += size
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    if isinstance(space, spaces.Discrete):
        return round(vector[0])
    return vector.round().astype(space.dtype).reshape(space.shape or ()) if len(vector) else template
