"""What is kept of a run, and when it counts as recovered."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

CHECKPOINTS_TO_STAY = 3
"""A run has recovered at the first of so many checkpoints in a row that are at the level."""


class Checkpoint(NamedTuple):
    """What a run had spent at one point, and how its greedy policy did on the held-out starts.

    `kept` is the share of the starts that the old policy solves which this policy solves too: NaN if none.
    """

    steps: int
    episodes: int
    failed_episodes: int
    success: float
    mean_return: float
    kept: float

    def score(self, objective: str) -> float:
        return self.success if objective == "success" else self.mean_return


@dataclass(frozen=True)
class RunRecord:
    """All that is kept of a run.

    Attributes:
        method: The method's label.
        seed: The run's seed.
        curve: The checkpoints, in order.
        notes: What the method put in `run.notes`.
        seconds: The method's CPU time, its worker processes included and the scoring left out.
        mended: A held-out `start` at which the old policy fails and the last policy succeeds, with the
            `actions` that it takes.
        objective: "success" or "return": what the scores are.
        broken: The old policy's score in the changed env. With no old policy, that of random actions.
        broken_error: The standard error of that score.
        before: The old policy's score in the old env, if there is one.
        failure_line: The return below which an episode was taken to fail, if nothing else judged it.
        stop_at: The score that would have ended the run, had it stayed there.
        ran_out: Whether the budget was spent. If not, the last policy is the method's for good.
        free_steps: The steps that the method says it took in the old env or a twin.
        verified_at: The steps after which the method had verified its policy and stopped. It is infinite if
            it tried and did not, and None for a method that verifies nothing.
    """

    method: str
    seed: int
    curve: list[Checkpoint]
    notes: dict[str, Any]
    seconds: float
    mended: dict[str, Any] | None = None
    objective: str = "success"
    broken: float = 0.0
    broken_error: float = 0.0
    before: float | None = None
    failure_line: float | None = None
    stop_at: float = math.inf
    ran_out: bool = False
    free_steps: int = 0
    verified_at: float | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> RunRecord:
        curve = [Checkpoint(int(a), int(b), int(c), *rates) for a, b, c, *rates in stored["curve"]]
        # The first release stored no `broken`. Its runs begin with the old policy's score, if there is one.
        broken = curve[0].success if curve[0].steps == 0 else 0.0
        return cls(**{"broken": broken, **stored, "curve": curve})

    @property
    def scores(self) -> list[float]:
        return [point.score(self.objective) for point in self.curve]

    @property
    def lasting_scores(self) -> list[float]:
        """For each checkpoint, the lowest score of it and the next two. The budget's last two have none."""
        scores = self.scores
        scores += [-math.inf if self.ran_out else scores[-1]] * (CHECKPOINTS_TO_STAY - 1)
        return [min(scores[first : first + CHECKPOINTS_TO_STAY]) for first in range(len(self.curve))]

    def first_touch(self, level: float) -> Checkpoint | None:
        """The first checkpoint at `level`, whether or not the run stayed there."""
        return self._first_at(level, self.scores)

    def recovery(self, level: float) -> Checkpoint | None:
        """The first checkpoint at `level` that is followed by two more at it."""
        return self._first_at(level, self.lasting_scores)

    def _first_at(self, level: float, scores: list[float]) -> Checkpoint | None:
        return next((point for point, score in zip(self.curve, scores, strict=True) if score >= level), None)
