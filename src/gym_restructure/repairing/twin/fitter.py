"""Keeping the diagnosis up to date with the real steps, and asking for the first of them."""

import time
from functools import partial
from typing import Any, NamedTuple

from gym_restructure.diagnosis import Diagnosis, diagnose
from gym_restructure.diagnosis.exploration import Explorer
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.memo import Facts, Memo
from gym_restructure.repairing.protocol import Play, Task, play


class Fit(NamedTuple):
    """What the search needs to know of a diagnosis, short of its twin."""

    differs: bool
    has_changes: bool
    trusted: bool
    wants: str | None
    free_steps: int
    is_slow: bool


class TwinFitter:
    """Sets `log.diagnosis`.

    Attributes:
        fit: What the latest diagnosis found.
        free_steps: Those of all diagnoses so far.
    """

    fit: Fit

    def __init__(self, log: Log, env_before: Any, memo: Memo) -> None:
        self._log, self._env_before, self._memo = log, env_before, memo
        self.free_steps = self._fitted_trials = self._slow_failures = 0

    @property
    def has_given_up(self) -> bool:
        """More steps make a slow fit slower, and the other searches need no twin."""
        return self._slow_failures >= constants.MOST_SLOW_FAILURES

    @property
    def _steps_to_watch(self) -> int:
        """Never the last of the budget: the session would end before they had been made use of."""
        return max(min(constants.DIAGNOSIS_STEPS, self._log.budget // 2), 1)

    def watch(self) -> Task[Fit]:
        """Fit to all the steps so far, and take a few more for as long as the fit asks for them."""
        log = self._log
        request = Play("Watching the old policy, to see what changed", max_steps=self._steps_to_watch)
        while True:
            if log.episodes:
                fit = self.refit()
                seen = sum(map(len, log.episodes))
                # Trying a fix brings more steps too, so a first cause is enough to go on.
                is_firm = fit.trusted and seen >= constants.DIAGNOSIS_STEPS / 2
                has_cause = fit.has_changes and (is_firm or log.states_recur)
                if (
                    has_cause
                    or self.has_given_up
                    or not fit.wants
                    or seen >= min(constants.MOST_DIAGNOSIS_STEPS, log.budget // 2)
                ):
                    return fit
                if fit.wants == "exploration":
                    request = self._exploring()
            began = time.perf_counter()
            trial = yield from play(request)
            log.real_step_seconds = (time.perf_counter() - began) / max(len(trial.episode), 1)
            if not len(trial.episode) and log.episodes:
                return self.refit()

    def _exploring(self) -> Play:
        usual: list[Any] = []
        explorer = Explorer(
            lambda observation: usual.pop(), self._env_before.action_space, self._log.fresh_seed()
        )

        def choose(observation: Any, action: Any, mask: Any) -> Any:
            usual.append(action)
            return explorer(observation, mask)

        return Play(
            "Varying the actions, to see what changed", explore=choose, max_steps=self._steps_to_watch
        )

    def refit(self) -> Fit:
        log, episodes = self._log, self._log.episodes
        if self._fitted_trials < len(episodes) and not self.has_given_up:
            self._fitted_trials = len(episodes)
            previous, seconds, seed = log.diagnosis, max(min(log.seconds_left, 120.0), 0.1), len(log.trials)

            def fit() -> Diagnosis:
                return diagnose(
                    env_before=self._env_before,
                    episodes=episodes,
                    features=log.describer.features,
                    previous=previous(),
                    max_seconds=seconds,
                    seed=seed,
                )

            log.diagnosis, facts = self._memo.deferred(
                "diagnosis", fit, partial(_facts_of, time.process_time())
            )
            self.fit = Fit(**facts)
            self._slow_failures += self.fit.is_slow and not (self.fit.trusted and self.fit.has_changes)
            log.free_steps += self.fit.free_steps
            self.free_steps += self.fit.free_steps
        return self.fit


def _facts_of(began: float, found: Diagnosis) -> Facts:
    is_slow = time.process_time() - began > constants.SLOW_FIT_SECONDS
    return Fit(
        found.differs, bool(found.changes), found.trusted, found.wants, found.free_steps, is_slow
    )._asdict()
