"""Examples from episodes (Matsui et al., Fig. 4): each situation counts for the outcome of its episode."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.features import SITUATION, count_numbers
from gym_restructure.core.policies import Actor, Mask
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import key_function
from gym_restructure.failure.dead_ends import DeadEnds, Transition
from gym_restructure.failure.judging import Judge
from gym_restructure.ilp import Example, Struct

FAIL = Struct("fail", (SITUATION,))

MAX_SITUATIONS_PER_EPISODE = 48
"""Neighbouring steps of a long episode tell much the same, so a sample of them is kept."""
MAX_SITUATIONS = 20_000
MAX_KEPT_NUMBERS = 2**24
"""Components in all the kept observations together. This bounds the memory when they are images."""


@dataclass(eq=False)
class Situation:
    """A state with the old policy's action in it. Equal situations are one object."""

    observation: Any
    """For the old policy's fingerprint. None once there is no room for more."""
    mask: Mask | None
    example: Example


class LabelledEpisode(NamedTuple):
    """What is kept of one episode."""

    situations: Sequence[Situation]
    failed: bool


class EpisodeSummary(NamedTuple):
    steps: int
    succeeded: bool
    total_reward: float


class Count(NamedTuple):
    failures: int
    successes: int


def tally(labelled: Iterable[LabelledEpisode]) -> dict[Situation, Count]:
    """Count how often each situation was met in episodes that failed, and in those that succeeded."""
    counts: dict[Situation, Count] = {}
    for situations, failed in labelled:
        for situation in situations:
            failures, successes = counts.get(situation, (0, 0))
            counts[situation] = Count(failures + failed, successes + (not failed))
    return counts


class Collector:
    """Keeps the situations of the old policy's episodes.

    Args:
        every_step: Keep every step, repeats included, and play every episode out, as the paper does.
    """

    def __init__(self, describer: Describer, judge: Judge, every_step: bool) -> None:
        self._describer, self._judge, self._every_step = describer, judge, every_step
        self._kept: list[Sequence[Situation]] = []
        self._totals: list[tuple[int, float]] = []
        space = describer.observation_space
        key, width = key_function(space), max(1, count_numbers(space))
        self._room = MAX_KEPT_NUMBERS // width
        # A 64-bit hash stands for a large observation, since its bytes would be a second copy of it.
        self._observation_key = key if self._room >= MAX_SITUATIONS else lambda value: hash(key(value))
        self._action_key = key_function(describer.action_space)
        self._situations: dict[Hashable, Situation] = {}
        self._capacity = min(MAX_SITUATIONS, self._room) if describer.features is None else MAX_SITUATIONS
        self._sample_size = min(MAX_SITUATIONS_PER_EPISODE, max(2, self._capacity // 256))
        self._rng = np.random.default_rng(0)
        self._dead_ends = DeadEnds()

    def __len__(self) -> int:
        return len(self._kept)

    def labelled(self) -> list[LabelledEpisode]:
        return list(map(LabelledEpisode, self._kept, self._judge.failed(), strict=True))

    def outcomes(self) -> tuple[EpisodeSummary, ...]:
        judged = zip(self._totals, self._judge.failed(), strict=True)
        return tuple(EpisodeSummary(steps, not failed, total) for (steps, total), failed in judged)

    def add(self, episode: Episode) -> None:
        """Take a finished episode that was played elsewhere."""
        first_steps = {self._key(episode, step): step for step in reversed(range(len(episode)))}
        self._keep(episode, sorted(first_steps.values()))
        self._judge.add(episode)

    def play(
        self, runner: Runner, actor: Actor, seed: int | None, max_steps: int | None
    ) -> LabelledEpisode | None:
        """Play one episode, and tell how it looks so far. Return None if the budget ended before it did."""
        dead_ends, is_cut = self._dead_ends, False
        first_steps: dict[Hashable, int] = {}

        def watch(episode: Episode) -> bool:
            nonlocal is_cut
            step = len(episode) - 1
            key = self._key(episode, step)
            first_steps.setdefault(key, step)
            is_cut = dead_ends.cuts_after(Transition(*key, self._observation_key(episode.observations[-1])))
            return is_cut

        dead_ends.begin()
        episode = runner.play(
            actor, seed, max_steps=max_steps, after_step=None if self._every_step else watch
        )
        if not (episode.finished or is_cut):
            return None
        succeeded = self._judge.add(episode, dead_ends.is_stuck)
        situations = self._keep(episode, list(first_steps.values()))
        if not episode.finished:
            situations += [
                self._situations[transition.source, transition.action] for transition in dead_ends.rest()
            ]
        dead_ends.end(succeeded, is_kept_whole=len(situations) < self._sample_size)
        return LabelledEpisode(situations, not succeeded)

    def _keep(self, episode: Episode, first_steps: list[int]) -> list[Situation]:
        steps = range(len(episode)) if self._every_step else self._sample(first_steps)
        situations = [self._situation(episode, step) for step in steps]
        self._kept.append(situations)
        self._totals.append((len(episode), episode.total_reward))
        return situations

    @property
    def is_full(self) -> bool:
        return len(self._situations) >= self._capacity

    def _sample(self, steps: list[int]) -> list[int]:
        """Keep the start and some other steps. Evenly spaced ones would teach those moments only."""
        if len(steps) <= self._sample_size:
            return steps
        return [0, *sorted(self._rng.choice(steps[1:], self._sample_size - 1, replace=False).tolist())]

    def _key(self, episode: Episode, step: int) -> tuple[Hashable, Hashable]:
        return self._observation_key(episode.observations[step]), self._action_key(episode.actions[step])

    def _situation(self, episode: Episode, step: int) -> Situation:
        key = self._key(episode, step)
        if key not in self._situations:
            observation, action = episode.observations[step], episode.actions[step]
            example = self._describer.example(FAIL, observation, action)
            kept = observation if len(self._situations) <= self._room else None
            self._situations[key] = Situation(kept, episode.masks[step] if episode.masks else None, example)
        return self._situations[key]
