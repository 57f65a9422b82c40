"""Shortening verification: where nothing is random, a course that has succeeded need not be run again."""

import math

from gym_restructure.core.episodes import Episode
from gym_restructure.repairing.graph import Node
from gym_restructure.repairing.lab import Lab, Trial

WHOLE_EPISODES = 10
"""This many successes are played to their end first, as a last chance for randomness to show."""


class SafeStates:
    """The states on one patch's successful courses, with the steps and the reward still to come."""

    def __init__(self) -> None:
        self._ahead: dict[Node, tuple[int, float]] = {}
        self._whole_episodes = 0
        self.is_trusted = False
        self._longest, self._least_return = 0, math.inf

    def add(self, trial: Trial, lab: Lab) -> None:
        episode = trial.episode
        if trial.succeeded and trial.path and not episode.truncated:
            steps, reward = (0, 0.0) if episode.terminated else self._ahead[trial.path[-1]]
            self._whole_episodes += episode.terminated
            for node, earned in zip(trial.path[-2::-1], episode.rewards[::-1], strict=True):
                steps, reward = steps + 1, reward + earned
                self._ahead[node] = steps, reward
            self._longest, self._least_return = max(self._longest, steps), min(self._least_return, reward)
        self.is_trusted = (
            self._whole_episodes >= WHOLE_EPISODES and lab.graph.is_predictable and lab.endings_decide
        )

    def foretell_success(self, episode: Episode, node: Node) -> bool:
        """Whether the episode will end as a success has, no later than one and with no less reward."""
        if not self.is_trusted or node not in self._ahead:
            return False
        steps, reward = self._ahead[node]
        return (
            len(episode) + steps <= self._longest
            and episode.total_reward + reward >= self._least_return - 1e-9
        )
