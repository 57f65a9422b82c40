"""The kinds of fix that a twin makes free, cheapest first: undo, predict, search, add a residual, train."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.core.episodes import Runner
from gym_restructure.diagnosis import Diagnosis
from gym_restructure.fixes import NO_FIX, Fix, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.driving import drive
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.gradient import ResidualLearner
from gym_restructure.repairing.models.residual_space import can_take_a_residual
from gym_restructure.repairing.twin.predict import TooShortError, learn_predictors
from gym_restructure.repairing.twin.train import can_train_a_network, train
from gym_restructure.repairing.twin.trials import TwinTrials
from gym_restructure.repairing.twin.undo import undo_actuators, undo_sensors


class Reference(NamedTuple):
    """The old policy in the old env: where to play it, how long its episodes are, and its mean score."""

    trials: TwinTrials
    usual_length: float
    score: float


def _seconds_for_trying(log: Log) -> float:
    """What a climb leaves of a time limit: enough for the real steps that remain, within bounds."""
    if (left := log.seconds_left) == np.inf:
        return 0.0
    needed = max(log.budget - log.steps, 1) * log.real_step_seconds
    return min(max(needed, constants.LEAST_TIME_RESERVE * left), constants.RESERVE * left)


class Ladder:
    """Climbs until a fix scores `aim` in the twin, or `log.free_steps` reaches `until`.

    Attributes:
        best: The smallest fix that no other beats markedly.
        score: Its mean score in the twin.
        unfixed: The old policy's.
        is_at_the_top: Whether most of the loss is regained, and another climb would add nothing.
    """

    def __init__(
        self,
        log: Log,
        diagnosis: Diagnosis,
        before: Reference,
        aim: float,
        until: float,
        new_session: Callable[..., Any],
    ) -> None:
        self._log, self._diagnosis, self._before, self._aim, self._until = log, diagnosis, before, aim, until
        self._new_session = new_session
        self._seconds_to_keep = _seconds_for_trying(log)
        self._check_seconds = 0.0
        """The longest that `consider` has taken. What is learned last needs that long, too."""
        self._trials = TwinTrials(log, partial(deepcopy, diagnosis.twin(randomize=True, noise=True)))
        limits = constants.VALIDATION_EPISODES[log.objective.is_success]
        self._is_slow = log.free_step_seconds > constants.QUICK_STEP_SECONDS
        steps = constants.SLOW_VALIDATION_STEPS if self._is_slow else constants.VALIDATION_STEPS
        count = int(np.clip(steps // before.usual_length, *limits))
        self._seeds = [log.fresh_seed() for _ in range(3 * count)]
        self._scores: dict[Fix, list[float]] = {}
        self._is_exhausted = False
        """Whether the search ran out of states to explore and found nothing, so that training would not."""
        self.best = self._earlier = NO_FIX
        self.is_at_the_top = False
        self.score = self.unfixed = self.predict(NO_FIX)

    def predict(self, fix: Fix, is_thorough: bool = False) -> float:
        """The mean score of a fix in the twin: from a third of the starts, or from all of them."""
        scores = self._scores.setdefault(fix, [])
        if seeds := self._seeds[len(scores) : len(self._seeds) // (1 if is_thorough else 3)]:
            scores += self._trials.scores(fix, seeds)
        return float(np.mean(scores))

    def spread(self, fix: Fix) -> float:
        """The standard deviation of the scores behind `predict`."""
        return float(np.std(self._scores[fix]))

    def is_worse(self, fix: Fix) -> bool:
        """Whether the twin expects a fix to do worse than the old policy."""
        return self.predict(fix) < self.predict(NO_FIX)

    def agrees_with(self, candidate: Candidate) -> bool:
        """Whether a fix's real episodes are about as good as the twin says."""
        predicted = self.predict(candidate.fix)
        spread = max(self.spread(candidate.fix), constants.TARGET_SLACK * abs(predicted))
        return not candidate.episodes or bool(
            candidate.mean >= predicted - 3 * spread / candidate.episodes**0.5
        )

    def _is_enough(self, score: float) -> bool:
        """Whether nearly all of the loss is regained. A success rate needs a margin over the level, too."""
        objective = self._log.objective
        top = self._before.score if objective.is_success else self._aim
        least = top - constants.NEAR_ENOUGH * min(abs(top), max(top - self.unfixed, 0)) - 1e-9
        return score >= (max(least, (1 + objective.level) / 2) if objective.is_success else least)

    @property
    def _goes_on(self) -> bool:
        return (
            not (self._is_enough(self.score) or self._is_exhausted)
            and self._log.free_steps < self._until
            and self._log.seconds_left > self._seconds_to_keep + self._check_seconds
        )

    def consider(self, fix: Fix) -> bool:
        """Take `fix` for the best if it is. A larger one short of the aim must be markedly better."""
        error = self.spread(self.best) / len(self._scores[self.best]) ** 0.5
        margin = max(constants.MARKED_GAIN * abs(self.score - self.unfixed), error)
        least = self.score + (fix.size > self.best.size or self.best == self._earlier) * margin
        # The best of many short records is a lucky one, so it has to hold up on more starts.
        began = time.perf_counter()
        for is_thorough in (False, True):
            score = self.predict(fix, is_thorough)
            self._check_seconds = max(self._check_seconds, time.perf_counter() - began)
            if score <= (self.score if self._is_enough(score) else least):
                return False
        self.best, self.score = fix, score
        return True

    def climb(self, earlier: Fix = NO_FIX, may_rest: bool = False) -> None:
        """`earlier` is what the last twin gave. With `may_rest`, look no further if it still helps."""
        diagnosis = self._diagnosis
        undone = chain(undo_sensors(diagnosis.sensors), undo_actuators(diagnosis.actuators, self._log))
        self._earlier, goal = earlier, self._log.objective.goal
        # A change that leaves the old policy well above its goal needs no fix.
        harmless = self._aim if goal is None else (goal + self._aim) / 2
        if self.unfixed >= harmless:
            self.score = self.unfixed = self.predict(NO_FIX, is_thorough=True)
            if self.unfixed >= harmless:
                return
        if earlier and self.predict(earlier, is_thorough=True) > self.predict(NO_FIX, is_thorough=True):
            # It has passed a test before, so a few unlucky starts must not undo all that work.
            self.best, self.score, self.unfixed = earlier, self.predict(earlier), self.predict(NO_FIX)
            if may_rest:
                self.is_at_the_top = True
                return
        if not self._is_enough(self.score):
            self.consider(undone)
        self._try(self._predictors(undone))
        self._try(self._rungs_around(undone))
        is_a_network, untrained = self._goes_on and can_train_a_network(self._trials, self._until), self.best
        self._try(train(self._trials, self._until, lambda: self.score))
        # A network would start again from the old weights, and with fewer steps.
        self.is_at_the_top |= is_a_network and self.best != untrained and self._has_helped

    def _try(self, rung: Iterator[Fix]) -> None:
        while self._goes_on and (found := next(rung, None)) is not None:
            self.consider(found)

    @property
    def _has_helped(self) -> bool:
        return self.score > (self.unfixed + self._aim) / 2

    def _predictors(self, undone: Fix) -> Iterator[Fix]:
        if not ((delay := int(self._diagnosis.actuators.delay.max())) and all(self._log.components.in_box)):
            return
        record, fruitless = -np.inf, 0
        with suppress(TooShortError):
            for fix in learn_predictors(self._trials, self._before.trials, delay, undone):
                yield fix
                score = self.predict(fix)
                record, fruitless = max(record, score), 0 if score > record else fruitless + 1
                if fruitless == constants.FRUITLESS_NETWORKS:
                    return

    def _rungs_around(self, undone: Fix) -> Iterator[Fix]:
        # The inverse is the place to start even if it has not helped yet, unless it did harm.
        is_kept = set(undone.parts) <= set(self.best.parts) and self.best
        base = self.best if is_kept or self.predict(undone) < self.unfixed else undone
        yield self._searched(base)
        if self._can_learn_a_residual:
            has_helped, without = self._has_helped, self.best
            yield from self._residuals(self.best if has_helped else base)
            self.is_at_the_top = has_helped and self.best == without

    @property
    def _can_learn_a_residual(self) -> bool:
        log = self._log
        has_steps = self._until - log.free_steps >= constants.STEPS_BETWEEN_CHECKS
        return has_steps and not log.states_recur and can_take_a_residual(log)

    def _searched(self, base: Fix) -> Fix:
        """Run the search that needs no simulator, with the twin for its env."""
        log = self._log
        is_only_hope = log.objective.is_success or not self._can_learn_a_residual
        # Exploring either ends soon or is misled by hidden state, and then a network gains more by training.
        is_only_hope &= not (log.states_recur and can_train_a_network(self._trials, self._until))
        steps = (self._until - log.free_steps) * constants.SEARCH_SHARES[is_only_hope * (1 + self._is_slow)]
        policy = self._trials.policy(base) if base else self._trials.old_policy
        session = self._new_session(policy, max(int(steps), 1), self._aim)
        drive(session, Runner(self._trials.env))
        log.free_steps += session.steps
        result = session.result()
        self._is_exhausted = (
            log.states_recur and result.status == "nothing helped" and session.steps < result.budget
        )
        return chain(base, result.policy.fix)

    def _residuals(self, base: Fix) -> Iterator[Fix]:
        """Learn a linear residual for as long as it gains quickly, and then a network until it stalls."""
        log, trials = self._log, self._trials
        # Inputs are scaled by how they vary when things go well, and when they do not.
        episodes = [self._before.trials.episode(NO_FIX) for _ in range(2)] + [trials.episode(base)]
        pace = constants.TWIN_PACE if log.actions.is_continuous else constants.CHOICE_PACE
        learner, gap = ResidualLearner(log, episodes, pace), self._aim - self.predict(base)
        # A network learns faster, so the linear one is worth only the chance of a fix that can be read.
        while self._learned(base, learner) is not None:
            if self.consider(fix := chain(base, learner.fix())) and self._is_enough(self.score):
                self._simplify(base, learner)
            gap, earlier_gap = self._aim - self.predict(fix), gap
            if gap > constants.LINEAR_GAP_LEFT * earlier_gap:
                break
        learner.widen(constants.HIDDEN_UNITS)
        record, improved_at = -np.inf, log.free_steps
        while (
            log.free_steps - improved_at < constants.STALLED_STEPS
            and (score := self._learned(base, learner)) is not None
        ):
            self.consider(chain(base, learner.fix()))
            if score > record + constants.MARKED_GAIN * abs(self._aim - self.unfixed):
                record, improved_at = score, log.free_steps
        yield self.best

    def _learned(self, base: Fix, learner: ResidualLearner) -> float | None:
        """Learn until the next check is due. Return the mean score on the way, if there was any."""
        scores: list[float] = []
        until = self._log.free_steps + constants.STEPS_BETWEEN_CHECKS
        while self._goes_on and self._log.free_steps < until:
            rollouts = self._trials.explore(base, learner.explorer, constants.GRADIENT_STEPS)
            learner.update(rollouts)
            scores += [each.score for each in rollouts]
        return float(np.mean(scores)) if scores else None

    def _simplify(self, base: Fix, learner: ResidualLearner) -> None:
        """A few terms can be read, so take them if they do about as well."""
        least = min(self.score, self._aim) - constants.MARKED_GAIN * abs(self.score - self.unfixed)
        for terms in (count for count in (1, 2, 4) if count < learner.fix().size):
            fix = chain(base, learner.fix(terms))
            if self.predict(fix) >= least and self.predict(fix, is_thorough=True) >= least:
                self.best, self.score = fix, self.predict(fix)
                return
