"""A fix's record, from starts that were drawn after it was proposed."""

import math
from dataclasses import dataclass, field

from gym_restructure.fixes import Fix
from gym_restructure.repairing.betting import BettingTest
from gym_restructure.repairing.log import Trial


@dataclass(eq=False)
class Candidate:
    """A fix, or the old policy if the fix is empty.

    Attributes:
        proposer: The name of what proposed it.
        prior: The mean score expected before any episode, or None for the old policy's.
        prior_weight: For how many episodes that counts.
        prior_spread: How much its scores are expected to vary.
        is_backed: Whether a trusted twin predicts a gain that a few real episodes could not show or refute.
        trials: Its episodes. One that was given up counts against it, with the worst score.
        test: The test of the goal, once it has been given a share of the error rate.
        lost_starts: How many starts it failed from, on which the old policy was then seen to succeed.
        unpaired: Its failures whose starts the old policy has not been played from.
        is_refused: Whether the user would not run it.
    """

    fix: Fix
    proposer: str = ""
    prior: float | None = None
    prior_weight: float = 0.0
    prior_spread: float = 0.0
    is_backed: bool = False
    trials: list[Trial] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    test: BettingTest | None = None
    lost_starts: int = 0
    unpaired: list[Trial] = field(default_factory=list)
    is_refused: bool = False
    steps: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0

    def add(self, trial: Trial, score: float) -> None:
        self.trials.append(trial)
        self.scores.append(score)
        self.steps += len(trial.episode)
        # Welford's update.
        change = score - self.mean
        self.mean += change / self.episodes
        self.squared_deviations += change * (score - self.mean)

    @property
    def episodes(self) -> int:
        return len(self.scores)

    @property
    def mean_length(self) -> float:
        return max(self.steps, 1) / max(self.episodes, 1)

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squared_deviations / max(self.episodes - 1, 1))

    @property
    def whole_trials(self) -> list[Trial]:
        """The trials since the last that was cut short or overridden. To skip just that would flatter."""
        cut = [
            place
            for place, each in enumerate(self.trials)
            if not (each.episode.finished and each.follows(self.fix))
        ]
        return self.trials[cut[-1] + 1 :] if cut else self.trials
