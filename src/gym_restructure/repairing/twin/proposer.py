"""The proposer that has the old env: observe, diagnose, fix in the twin, and refit after each real try."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode
from gym_restructure.diagnosis import Diagnosis, diagnose
from gym_restructure.diagnosis.copying import Blueprint
from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.protocol import Play, Proposal, Proposer, Task, idle_until_steps, play
from gym_restructure.repairing.twin.ladder import Ladder, Reference
from gym_restructure.repairing.twin.trials import TwinTrials


class TwinProposer:
    """Measures the old policy in the old env at once, which sets the default target.

    Args:
        new_session: Makes a session for the search in a twin.
    """

    def __init__(self, log: Log, env_before: Any, free_budget: int, new_session: Callable[..., Any]) -> None:
        if log.offline is None:
            raise ValueError("The old policy cannot be copied, so it cannot be played in env_before.")
        self._log, self._env_before, self._free_budget, self._new_session = (
            log,
            env_before,
            free_budget,
            new_session,
        )
        trials = TwinTrials(log, Blueprint(env_before).build)
        episodes: list[Episode] = []
        while len(episodes) < constants.LEAST_EPISODES or (
            log.free_steps < constants.VALIDATION_STEPS and len(episodes) < 100
        ):
            episodes.append(trials.episode(NO_FIX))
            log.objective.notice(episodes[-1])
        self._before = Reference(trials, float(np.mean([len(episode) for episode in episodes])))
        self._old_score = float(np.mean([log.objective.score(episode) for episode in episodes]))
        if not log.objective.is_success:
            log.objective.set_default_target(self._old_score - constants.TARGET_SLACK * abs(self._old_score))
        self._fitted_trials = 0
        log.refit = self._refit

    @property
    def _episodes(self) -> list[Episode]:
        return [*self._log.unrewarded, *(trial.episode for trial in self._log.trials)]

    @property
    def _aim(self) -> float:
        """What to reach in the twin: more than the goal, since showing the goal takes a margin."""
        goal = self._log.objective.goal
        if self._log.objective.is_success:
            return 1.0
        return (
            self._old_score
            if goal is None
            else max(self._old_score, goal + constants.MARKED_GAIN * abs(goal))
        )

    def __call__(self, log: Log) -> Proposer:
        best: Fix = NO_FIX
        candidate: Candidate | None = None
        while True:
            diagnosis = yield from self._diagnose()
            left = self._free_budget - log.free_steps
            until = log.free_steps + left * constants.CLIMB_SHARES[diagnosis.trusted]
            ladder = Ladder(log, diagnosis, self._before, self._aim, until, self._new_session)
            # Where nothing seems to have changed, the old policy gets its chance first.
            if diagnosis.differs or candidate is not None:
                ladder.climb(best)
            is_sound = diagnosis.trusted and (candidate is None or ladder.agrees_with(candidate))
            log.trusts_twin = is_sound and bool(ladder.best)
            log.is_worse_in_twin = ladder.is_worse if is_sound else lambda fix: False
            if candidate is not None and ladder.best == best:
                # Nothing more can come of these steps.
                yield from idle_until_steps(log, constants.REFIT_GROWTH * log.steps)
                continue
            best = ladder.best
            candidate = yield Proposal(
                best, ladder.score, supersedes=True, unfixed=ladder.unfixed, spread=ladder.spread(best)
            )

    def _diagnose(self) -> Task[Diagnosis]:
        """Fit to all the steps so far, and take a few more for as long as the fit asks for them."""
        log = self._log
        request = Play("Watching the old policy, to see what changed", max_steps=constants.DIAGNOSIS_STEPS)
        while True:
            if self._episodes:
                diagnosis = self._refit()
                seen = sum(map(len, self._episodes))
                # Trying a fix brings more steps too, so a first cause is enough to go on.
                has_cause = diagnosis.changes and (diagnosis.trusted or log.states_recur)
                if (
                    has_cause
                    or not diagnosis.wants
                    or seen >= constants.MOST_DIAGNOSIS_STEPS
                    or not log.budget
                ):
                    return diagnosis
                if diagnosis.wants == "exploration":
                    request = self._exploring(diagnosis)
            trial = yield from play(request)
            if not len(trial.episode) and self._episodes:
                return self._refit()

    def _exploring(self, diagnosis: Diagnosis) -> Play:
        usual: list[Any] = []
        explorer = diagnosis.explorer(lambda observation: usual.pop(), self._log.fresh_seed())

        def choose(observation: Any, action: Any, mask: Any) -> Any:
            usual.append(action)
            return explorer(observation, mask)

        return Play(
            "Varying the actions, to see what changed", explore=choose, max_steps=constants.DIAGNOSIS_STEPS
        )

    def _refit(self) -> Diagnosis:
        log = self._log
        if self._fitted_trials < len(self._episodes):
            self._fitted_trials = len(self._episodes)
            log.diagnosis = diagnose(
                env_before=self._env_before,
                episodes=self._episodes,
                features=log.describer.features,
                previous=log.diagnosis,
                max_seconds=max(min(log.seconds_left, 120.0), 0.1),
                seed=len(log.trials),
            )
            log.free_steps += log.diagnosis.free_steps
            self._free_budget += log.diagnosis.free_steps  # The budget is for seeking fixes.
        assert log.diagnosis is not None
        return log.diagnosis
