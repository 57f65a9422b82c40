"""Tuning the amounts of all corrections together, on real episodes, by Bayesian optimisation.

Each episode changes one amount of the best fix so far. A Gaussian process pools what they all show.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.gaussian_process import GaussianProcess
from gym_restructure.repairing.proposers.moves import Corrections, axes
from gym_restructure.repairing.protocol import Play, Proposal, Task, play

Floats = NDArray[np.float64]


class CorrectionTuner:
    """A point holds the amount of each move, on top of `base`.

    Args:
        trials: Whole episodes of `base`.
        horizon: Where to cut an episode, if its first steps tell enough.
    """

    def __init__(self, log: Log, base: Corrections, trials: list[Trial], horizon: int | None) -> None:
        self._log, self._base, self._horizon = log, base, horizon
        odds = axes(log, constants.TUNING_SCALE)
        self._moves, self._odds = list(odds), np.array(list(odds.values())) / (sum(odds.values()) or 1)
        self._points = [np.zeros(len(self._moves))] * len(trials)
        self._episodes = [trial.episode for trial in trials]
        self._length = float(np.mean([len(each) for each in self._episodes]))
        self._usual = float(np.mean([each.total_reward for each in self._episodes]))
        rewards = np.concatenate([each.rewards for each in self._episodes])
        # Merits are then ratios of returns, which a fall that costs more than was earned would upset.
        is_paid = np.quantile(rewards, 0.1) > 0 and self._usual > 0
        self._is_paid_to_last = is_paid and any(each.terminated for each in self._episodes)
        self._proposed, self._best = self._points[0], 0

    def _corrections(self, point: Floats) -> Corrections:
        used = np.flatnonzero(point)
        return reduce(lambda base, at: self._moves[at].after(base, float(point[at])), used, self._base)

    def run(self, patience: float) -> Task[Corrections]:
        """Stop once `patience` episodes for each move bring no gain. Return the best by whole episodes."""
        log, fruitless = self._log, 0
        kept, record = self._base, self._usual
        while fruitless < patience * len(self._moves):
            # A proposal takes a whole episode, so short ones get as many steps in between.
            point, is_better = self._next(fruitless >= self._length / (self._horizon or self._length) - 1)
            if is_better:
                self._proposed, fruitless = point, 0
                candidate = yield Proposal(self._corrections(point).fix, self._promise(), supersedes=True)
                if candidate.whole_trials and candidate.mean > record:
                    kept, record = self._corrections(point), candidate.mean
                trials = candidate.trials[-constants.LEAST_RETURNS :]
            else:
                fruitless += 1
                request = Play(
                    "Tuning the corrections", self._corrections(point).fix, max_steps=self._max_steps()
                )
                request.seed = self._start() if log.replays else None
                trials = [(yield from play(request))]
            for trial in trials:
                if trial.fix is not None and len(trial.episode):
                    self._points.append(point)
                    self._episodes.append(trial.episode)
        return kept

    def _max_steps(self) -> int | None:
        if self._is_paid_to_last:  # Standing still to the end would be costly to watch.
            return round(constants.PAST_THE_BEST * len(self._episodes[self._best]))
        return self._horizon

    def _start(self) -> int | None:
        """A start is used for a few episodes, so that its own worth can be told from theirs."""
        latest = self._episodes[-1].seed
        uses = sum(each.seed == latest for each in self._episodes)
        return latest if uses < constants.EPISODES_A_START else None

    def _merit(self, episode: Episode) -> float:
        if not self._is_paid_to_last:
            return sum(episode.rewards[: self._horizon])
        # Returns differ by factors here. One that lasts by earning little at each step is a dead end.
        pace = max(episode.total_reward, 1e-9) / len(episode) / (self._usual / self._length)
        return float(np.log(max(pace * min(pace, 1) ** 1.5 * len(episode) / self._length, 0.3)))

    def _promise(self) -> float | None:
        episode = self._episodes[self._best]
        if self._horizon is None or self._is_paid_to_last:
            return episode.total_reward
        return (
            self._usual
            + (self._merit(episode) - self._merit(self._episodes[0])) * self._length / self._horizon
        )

    def _next(self, may_propose: bool) -> tuple[Floats, bool]:
        """Return the point to play, and whether it is markedly better than the last that was proposed."""
        rng, count = self._log.rng, len(self._moves)
        first = max(len(self._points) - constants.MOST_TUNING_EPISODES, 0)
        points, episodes = np.array(self._points[first:]), self._episodes[first:]
        merits = np.array([self._merit(each) for each in episodes])
        # How badly the worst went says little of the best, and would set the scale.
        merits = np.maximum(merits, min(np.quantile(merits, 0.3), merits[0]))
        unit = max(
            merits.std(), 0.15 if self._is_paid_to_last else constants.MARKED_GAIN * abs(merits.mean()), 1e-9
        )
        starts = [each.seed for each in episodes] if self._log.replays else None
        model = GaussianProcess(points, (merits - merits.mean()) / unit, starts)

        def worth(rows: Floats) -> tuple[Floats, Floats]:
            mean, deviation = model.predict(rows)
            return mean - constants.TERM_COST * np.count_nonzero(rows, axis=1), deviation

        known = worth(np.vstack([points, self._proposed]))[0]
        best = int(known[:-1].argmax())
        self._best = first + best
        if may_propose and known[best] > known[-1] + constants.WORTH_PROPOSING:
            return points[best], True
        # Only a few neighbours are drawn, so that the likely moves come first.
        others = np.tile(points[best], (constants.NEIGHBOURS, 1))
        others[np.arange(len(others)), rng.choice(count, len(others), p=self._odds)] += (
            np.clip(rng.standard_normal(len(others)), -1.5, 1.5) * constants.TUNING_STEP
        )
        simpler = points[best] * (1 - np.eye(count)[np.flatnonzero(points[best])])
        others = np.vstack([others, simpler])
        mean, deviation = worth(others)
        return others[(mean + constants.OPTIMISM * deviation).argmax()], False
