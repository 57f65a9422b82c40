"""Comparing fixes on real episodes: from the same start, and cut short where that tells enough."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gym_restructure.fixes import Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Play, Task, play


def is_dense(rewards: NDArray[np.float64]) -> bool:
    """Whether the reward varies with each step, so that a part of an episode tells of the rest."""
    return len(np.unique(rewards)) > len(rewards) / 2


class Heats:
    """Measures each fix's gain over a `base`. Every heat has its own start, and short ones grow longer.

    A gain is in units of return, for as long as the heat lasts, and a success counts for a whole episode's.
    """

    def __init__(self, log: Log, base: Fix, trials: Sequence[Trial], patience: int = 1) -> None:
        self._log, self._base = log, base
        # A start at which the base fails leaves most to gain.
        self.trials = sorted(
            (each for each in trials if each.episode.finished), key=lambda each: bool(each.is_good)
        )
        episodes = [trial.episode for trial in self.trials]
        self._length = float(np.mean([len(episode) for episode in episodes]))
        self._worth = max(abs(episode.total_reward) for episode in episodes) or 1.0
        self._shortest = max(self._length * patience / constants.SHORT_EPISODES, constants.SHORTEST_EPISODE)
        rewards = np.concatenate([episode.rewards[: int(self._shortest)] for episode in episodes])
        self.is_short = is_dense(rewards) and self._shortest <= self._length / 4
        if any(episode.terminated for episode in episodes):
            # Where the base falls, look a little past the fall. Any further, and standing still would win.
            self._shortest = constants.PAST_THE_FALL * self._length
            is_paid_to_last = np.median(rewards) > 0
            self.is_short = bool(is_dense(rewards) and is_paid_to_last and not log.objective.is_success)

    @property
    def failure_rate(self) -> float:
        """The base's, with one failure more. Without a test of success, every episode may be at fault."""
        trials = self.trials if self._log.objective.is_success else []
        return (sum(not trial.succeeded for trial in trials) + 1) / (len(trials) + 1)

    def horizon(self, heat: int) -> int | None:
        return round(self._shortest * 2**heat) if self.is_short else None

    def cost(self, heat: int) -> float:
        return min(self.horizon(heat) or math.inf, self._length)

    def _merit(self, trial: Trial, heat: int) -> float:
        earned = sum(trial.episode.rewards[: self.horizon(heat)])
        counts_success = self._log.objective.is_success and not self.is_short
        return earned + self._worth * (counts_success and trial.succeeded)

    def gain(self, fix: Fix, heat: int) -> Task[tuple[float, Trial]]:
        """Play `fix` in a heat."""
        log = self._log
        if log.replays and not self.is_short and heat >= len(self.trials):
            peer = yield from play(Play("Playing the best so far, to compare with", self._base))
            self.trials += [peer] * peer.episode.finished
        peers = [self.trials[heat % len(self.trials)]] if log.replays else self.trials
        seed = peers[0].episode.seed if log.replays else None
        request = Play("Trying a correction", fix, seed=seed, max_steps=self.horizon(heat))
        request.stops_in_loops = log.objective.is_success
        trial = yield from play(request)
        if trial.fix is None or not (trial.episode.finished or self.is_short):
            return -math.inf, trial
        return self._merit(trial, heat) - float(np.mean([self._merit(peer, heat) for peer in peers])), trial

    def is_hopeless(self, fix: Fix) -> Task[bool]:
        """Where the base lasts long before it falls, see first whether `fix` starts off far worse."""
        steps, episodes = constants.SHORTEST_EPISODE, [trial.episode for trial in self.trials]
        if not self.is_short or self._shortest < 4 * steps or not any(each.terminated for each in episodes):
            return False
        seed = episodes[0].seed if self._log.replays else None
        trial = yield from play(Play("Trying a correction", fix, seed=seed, max_steps=2 * steps))
        least = min(sum(each.rewards[: 2 * steps]) for each in episodes)
        return trial.episode.total_reward < (1 - constants.TARGET_SLACK) * least

    def least_gain(self, heat: int) -> float:
        """A gain smaller than this may be luck, and is not worth a more complex fix."""
        merits = [self._merit(trial, heat) for trial in self.trials]
        luck = 0.0 if self._log.replays else float(np.std(merits)) / 2
        return max(constants.MARKED_GAIN * float(np.abs(merits).mean()), luck, 1e-9)

    def promise(self, gain: float, heat: int) -> float | None:
        """The mean return to expect of a fix that gained this much in a heat."""
        if self._log.objective.is_success:
            return None
        usual = float(np.mean([trial.episode.total_reward for trial in self.trials]))
        return usual + gain * self._length / self.cost(heat)
