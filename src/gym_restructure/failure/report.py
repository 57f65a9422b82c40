"""What learning a failure predicate cost, and how good the predicate is."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from gym_restructure.failure.evidence import EpisodeSummary

ENOUGH_OF_EACH = 30
"""A held-out error counts once it rests on this many failed episodes, and as many successful ones."""


class Confusion(NamedTuple):
    """Held-out situations, by what happened and what was predicted."""

    caught: float = 0
    missed: float = 0
    false_alarms: float = 0
    trusted: float = 0

    @property
    def miss_rate(self) -> float:
        return self.missed / (self.caught + self.missed) if self.missed else 0.0

    @property
    def false_alarm_rate(self) -> float:
        return self.false_alarms / (self.false_alarms + self.trusted) if self.false_alarms else 0.0


@dataclass(frozen=True)
class FailureReport:
    """The scores come from episodes held out from a fit. The final rules were then fitted to all episodes.

    Each distinct situation of those episodes counts once in the scores.

    Attributes:
        env_steps: Every step taken, those of an episode that the budget cut short included.
        outcomes: The steps, success and total reward of each episode.
        distinct_failures: The distinct situations among the positive examples.
        held_out: The held-out situations, by what happened and what was predicted.
        stopped: Why collection ended.
        logged_episodes: How many of the episodes came from a log. Their steps are not among `env_steps`.
        judged: How failures were told from returns, if they were.
    """

    env_steps: int
    outcomes: Sequence[EpisodeSummary]
    distinct_failures: int
    held_out: Confusion
    stopped: str
    logged_episodes: int = 0
    judged: str = ""

    @property
    def episodes(self) -> int:
        return len(self.outcomes)

    @property
    def failed_episodes(self) -> int:
        return sum(not outcome.succeeded for outcome in self.outcomes)

    def _share(self, count: float) -> float:
        return count / sum(self.held_out) if sum(self.held_out) else float("nan")

    @property
    def accuracy(self) -> float:
        return self._share(self.held_out.caught + self.held_out.trusted)

    @property
    def missed_failures(self) -> float:
        """The share of all situations that fail although predicted not to: the paper's "serious errors"."""
        return self._share(self.held_out.missed)

    @property
    def majority_accuracy(self) -> float:
        """The accuracy of always giving the commoner answer."""
        caught, missed, false_alarms, trusted = self.held_out
        return self._share(max(caught + missed, false_alarms + trusted))

    @property
    def balanced_accuracy(self) -> float:
        """The mean of the accuracies on failures and on successes, or NaN without some of each."""
        if not self.majority_accuracy < 1:
            return float("nan")
        return 1 - (self.held_out.miss_rate + self.held_out.false_alarm_rate) / 2

    def __str__(self) -> str:
        logged = f"{self.logged_episodes:,} from the log; " if self.logged_episodes else ""
        cost = (
            f"The old policy failed in {self.failed_episodes:,} of {self.episodes:,} episodes "
            f"({logged}{self.env_steps:,} env steps; stopped because {self.stopped}).\n{self.judged}"
        ).rstrip()
        if self.failed_episodes == 0:
            return f"{cost}\nNo failure was seen, so the predicate never holds."
        if self.failed_episodes == self.episodes:
            return f"{cost}\nNo success was seen, so no rule can tell failure from success."
        if not self.majority_accuracy < 1:
            return f"{cost}\nToo few episodes were held out to measure the rules."
        fewest = min(self.failed_episodes, self.episodes - self.failed_episodes)
        caution = (
            f"\nOnly {fewest} episodes {'failed' if fewest == self.failed_episodes else 'succeeded'}, "
            "so the rules are unsure. More examples would improve them."
        )
        return (
            f"{cost}\nOn held-out episodes: accuracy {self.accuracy:.3f} (the majority answer: "
            f"{self.majority_accuracy:.3f}), balanced {self.balanced_accuracy:.3f}, "
            f"missed failures {self.missed_failures:.3f}.{caution if fewest < ENOUGH_OF_EACH else ''}"
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> FailureReport:
        return cls(
            int(data["env_steps"]),
            tuple(
                EpisodeSummary(int(steps), bool(won), float(reward))
                for steps, won, reward in data["outcomes"]
            ),
            int(data["distinct_failures"]),
            Confusion(*map(float, data["held_out"])),
            str(data["stopped"]),
            int(data.get("logged_episodes", 0)),
            str(data.get("judged", "")),
        )
