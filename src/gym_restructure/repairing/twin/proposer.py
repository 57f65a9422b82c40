"""The proposer that has the old env: observe, diagnose, fix in the twin, and refit after each real try."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode
from gym_restructure.diagnosis import Diagnosis
from gym_restructure.diagnosis.copying import Blueprint
from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.memo import Facts, Memo
from gym_restructure.repairing.protocol import Proposal, Proposer, idle_until_steps
from gym_restructure.repairing.twin.fitter import TwinFitter
from gym_restructure.repairing.twin.ladder import Ladder, Reference
from gym_restructure.repairing.twin.trials import TwinTrials


class TwinProposer:
    """Measures the old policy in the old env at once, which sets the default target.

    Args:
        new_session: Makes a session for the search in a twin.
        memo: All play in `env_before` and the twin goes through it, so that a saved session opens quickly.
    """

    def __init__(
        self, log: Log, env_before: Any, free_budget: int | None, new_session: Callable[..., Any], memo: Memo
    ) -> None:
        if log.offline is None:
            raise ValueError("The old policy cannot be copied, so it cannot be played in env_before.")
        self._log, self._new_session, self._memo = log, new_session, memo
        trials = TwinTrials(log, Blueprint(env_before).build)
        old = memo.facts("old env", partial(self._measure_the_old, trials))
        self._before = Reference(trials, old["length"], float(old["score"]))
        log.free_step_seconds = old["step_seconds"]
        self._free_budget = free_budget or min(
            constants.FREE_BUDGET, round(constants.FREE_SECONDS / old["step_seconds"])
        )
        log.objective.has_flag |= old["has_flag"]
        if not log.objective.is_success:
            log.objective.set_default_target(
                self._before.score - constants.TARGET_SLACK * abs(self._before.score)
            )
        self._fitter = TwinFitter(log, env_before, memo)
        log.refit = self._fitter.refit

    def _measure_the_old(self, trials: TwinTrials) -> Facts:
        log, episodes = self._log, list[Episode]()
        step_seconds = math.inf
        while len(episodes) < constants.LEAST_EPISODES or (
            log.free_steps < constants.VALIDATION_STEPS
            and len(episodes) < 100
            and step_seconds < constants.SLOW_STEP_SECONDS
        ):
            began = time.thread_time()
            episodes.append(trials.episode(NO_FIX))
            # The quickest episode is free of the costs of starting up.
            step_seconds = min(step_seconds, (time.thread_time() - began) / len(episodes[-1]))
            log.objective.notice(episodes[-1])
        is_slow = step_seconds >= constants.SLOW_STEP_SECONDS
        return {
            "length": float(np.mean([len(episode) for episode in episodes])),
            "score": float(np.mean([log.objective.score(episode) for episode in episodes])),
            "step_seconds": 2.0 ** math.floor(math.log2(step_seconds))
            if is_slow
            else constants.QUICK_STEP_SECONDS,
            "has_flag": log.objective.has_flag,
        }

    @property
    def _aim(self) -> float:
        """What to reach in the twin: more than the goal, since showing the goal takes a margin."""
        goal = self._log.objective.goal
        if self._log.objective.is_success:
            return 1.0
        return (
            self._before.score
            if goal is None
            else max(self._before.score, goal + constants.MARKED_GAIN * abs(goal))
        )

    def __call__(self, log: Log) -> Proposer:
        best: Fix = NO_FIX
        candidate: Candidate | None = None
        is_at_the_top = False
        while not self._fitter.has_given_up:
            fit = yield from self._fitter.watch()
            left = self._free_budget + self._fitter.free_steps - log.free_steps  # Diagnoses are not charged.
            until = log.free_steps + left * constants.CLIMB_SHARES[fit.trusted]
            new_ladder = partial(self._new_ladder, log.diagnosis, until)
            found = self._memo.facts(
                "climb", partial(self._climb, new_ladder, best, candidate, is_at_the_top)
            )
            is_at_the_top = found["is_at_the_top"] and found["is_sound"]
            log.trusts_twin = found["is_sound"] and bool(found["best"])
            log.is_worse_in_twin = self._veto(new_ladder) if found["is_sound"] else lambda fix: False
            if candidate is not None and found["best"] == best:
                # Nothing more can come of these steps.
                yield from idle_until_steps(log, constants.REFIT_GROWTH * log.steps)
                continue
            best = found["best"]
            candidate = yield Proposal(
                best,
                found["score"],
                supersedes=True,
                unfixed=found["unfixed"],
                spread=found["spread"],
                is_trusted=found["is_sound"],
            )
        log.trusts_twin = False

    def _new_ladder(self, diagnosis: Callable[[], Diagnosis], until: float) -> Ladder:
        return Ladder(self._log, diagnosis(), self._before, self._aim, until, self._new_session)

    def _climb(
        self,
        new_ladder: Callable[[], Ladder],
        earlier: Fix,
        candidate: Candidate | None,
        was_at_the_top: bool,
    ) -> Facts:
        ladder, fit = new_ladder(), self._fitter.fit

        def is_sound() -> bool:
            return fit.trusted and (candidate is None or ladder.agrees_with(candidate))

        # Where nothing seems to have changed, the old policy gets its chance first.
        if fit.differs or candidate is not None:
            # In a twin that real steps have borne out, the same climb would end in the same place.
            ladder.climb(earlier, may_rest=was_at_the_top and is_sound())
        return {
            "is_sound": is_sound(),
            "is_at_the_top": ladder.is_at_the_top,
            "best": ladder.best,
            "score": ladder.score,
            "unfixed": ladder.unfixed,
            # For real, its few episodes are held against the old policy's, whose luck counts as much.
            "spread": max(ladder.spread(ladder.best), ladder.spread(NO_FIX)),
        }

    def _veto(self, new_ladder: Callable[[], Ladder]) -> Callable[[Fix], bool]:
        """Return a test of whether the twin expects a fix to do worse than the old policy."""
        judge = cache(lambda: self._memo.deferred("judge", new_ladder)[0])

        @cache
        def is_worse(fix: Fix) -> bool:
            ladder = judge()
            return bool(self._memo.facts("veto", lambda: {"is_worse": ladder().is_worse(fix)})["is_worse"])

        return is_worse
