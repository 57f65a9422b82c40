"""Judging fixes on whole real episodes: which is best, whether it harms, and whether the goal is shown."""

import math
from functools import partial

from scipy import special

from gym_restructure.fixes import NO_FIX
from gym_restructure.repairing import constants
from gym_restructure.repairing.betting import BettingTest
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.gains import evidence_of_gain
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Play, Proposal

ALPHA = 0.05
"""The chance that a session makes a false claim about the goal."""


class Verifier:
    """The error rate is shared out in advance: a third to the old policy's test, and 2 / (3 k (k + 1)) to the
    k-th fix that is tested. These sum to 1, and a test counts only the episodes played after it began."""

    def __init__(self, log: Log, worst_return: float | None = None) -> None:
        self.log, self.objective = log, log.objective
        self.old = Candidate(NO_FIX)
        self.control = Candidate(NO_FIX)
        """The old policy's record without the logs, which may have been picked for their failures."""
        self.candidates = {NO_FIX: self.old}
        self.leader = self.old
        """The best so far, by its record and what was predicted of it."""
        self.history: list[tuple[int, Candidate]] = []
        self.improved_at = 0
        """The step at which the leader last became markedly better."""
        self.old_by_seed: dict[int | None, Trial] = {}
        self._worst_return = worst_return
        self._lowest = math.inf
        self._record = -math.inf
        self._tests = 0
        self._latest: dict[str, Candidate] = {}
        self._measure = self.objective.is_success, self.objective.goal

    def enter(self, proposal: Proposal, proposer: str) -> Candidate:
        """Return the candidate for a proposal. One that was made before keeps its record."""
        fix = proposal.fix or NO_FIX
        if proposal.unfixed is not None:
            self.old.prior = proposal.unfixed
        if fix not in self.candidates:
            candidate = self.candidates[fix] = Candidate(
                fix, proposer, None, constants.PRIOR_EPISODES, proposal.spread
            )
            last = self._latest.get(proposer)
            # A model whose last promise came to less than nothing is not believed.
            if proposal.predicted is not None and (proposal.is_trusted or not (last and self._trails(last))):
                candidate.prior = (proposal.predicted + self.estimate(self.old)) / 2
            if proposal.supersedes and last:
                candidate.prior = max(self.estimate(last), candidate.prior or -math.inf) + 1e-6
                candidate.prior_weight = min(last.prior_weight + last.episodes, constants.INHERITED_EPISODES)
            if proposal.is_trusted:
                self._back(candidate, proposal)
            self._latest[proposer] = candidate
            self._update_leader()
        return self.candidates[fix]

    def _back(self, candidate: Candidate, proposal: Proposal) -> None:
        """Where luck hides a predicted gain, the prediction counts for as many episodes as would show it."""
        assert proposal.predicted is not None and proposal.unfixed is not None
        gain = max(proposal.predicted - proposal.unfixed, 1e-100)
        episodes = min(
            constants.EPISODES_TO_SHOW * (proposal.spread / gain) ** 2, constants.INHERITED_EPISODES
        )
        if episodes > constants.PRIOR_EPISODES:
            candidate.is_backed, candidate.prior = True, max(proposal.predicted, candidate.prior or -math.inf)
            candidate.prior_weight = self.old.prior_weight = max(episodes, candidate.prior_weight)

    def request(self, candidate: Candidate, seed: int | None = None) -> Play:
        """Ask for one more episode of a candidate. It gets its test once its record reaches the goal."""
        goal = self.objective.goal
        is_screened = (
            candidate.episodes >= constants.SCREENING_EPISODES or candidate.steps >= constants.RUN_STEPS
        )
        if (
            candidate.test is None
            and goal is not None
            and candidate.fix
            and is_screened
            and candidate.mean >= goal
        ):
            self._tests += 1
            candidate.test = BettingTest(goal, ALPHA * 2 / (3 * self._tests * (self._tests + 1)))
        if not candidate.fix:
            purpose = "Measuring the old policy"
        else:
            purpose = "Verifying a fix" if candidate.test else "Trying a fix"
        may_stop = (
            bool(candidate.fix) and candidate.episodes < constants.SCREENING_EPISODES and not candidate.test
        )
        return Play(
            purpose,
            candidate.fix,
            seed=seed,
            stops_in_loops=may_stop,
            on_trial=partial(self.add, candidate, is_fresh=seed is None),
        )

    def add(self, candidate: Candidate, trial: Trial, is_fresh: bool = True, is_logged: bool = False) -> None:
        """Count an episode. One that was cut short, or not played as asked, gets the worst score.

        Only a fresh start goes into the test: what another policy did from the others is already known.
        """
        episode, objective = trial.episode, self.objective
        if not len(episode):
            if candidate.test is not None and is_fresh:  # Or refusing the hard starts would earn a verdict.
                candidate.test.add(self.floor(candidate), self.floor(candidate))
            self.refuse(candidate)
            return
        self._follow_objective()
        if not candidate.fix and candidate.test is None and objective.goal is not None:
            candidate.test = BettingTest(objective.goal, ALPHA / 3)
        floor, counts = self.floor(candidate), episode.finished and trial.follows(candidate.fix)
        if objective.is_success:
            score = float(counts and trial.succeeded)
        else:
            self._lowest = min(self._lowest, episode.total_reward)
            score = episode.total_reward if counts else self._lowest
        if candidate.test is not None and is_fresh:
            candidate.test.add(score if counts else floor, floor)
        candidate.add(trial, score)
        if candidate is self.old and not is_logged:
            self.control.add(trial, score)
        if counts and not trial.changed_steps:
            self.old_by_seed[episode.seed] = trial
        elif not score and objective.is_success:
            candidate.unpaired.append(trial)
        self._update_leader()

    def refuse(self, candidate: Candidate) -> None:
        """Rule out a fix that may not be played."""
        candidate.is_refused = True
        self._update_leader()

    def _follow_objective(self) -> None:
        """A flag that is set only on success may first show late. Returns then give way to successes."""
        measure = self.objective.is_success, self.objective.goal
        if measure == self._measure:
            return
        self._measure, self._record = measure, -math.inf
        for candidate in (*self.candidates.values(), self.control):
            trials = candidate.trials
            vars(candidate).update(
                vars(
                    Candidate(
                        candidate.fix,
                        candidate.proposer,
                        None,
                        constants.PRIOR_EPISODES * bool(candidate.fix),
                    )
                )
            )
            for trial in trials:
                candidate.add(trial, float(trial.succeeded))

    def floor(self, candidate: Candidate) -> float:
        """The worst score that the test allows for. No mean can be bounded without one.

        Unless the user names it, it is the lowest return seen, and lies at least as far below the goal as the
        goal lies from zero, and twice as far as the candidate's mean lies above it.
        """
        goal = self.objective.goal
        if self.objective.is_success or goal is None:
            return 0.0
        if self._worst_return is not None:
            return min(self._worst_return, self._lowest)
        margin = candidate.mean - goal if candidate.episodes else 0.0
        return min(self._lowest, goal - max(abs(goal), 2 * margin))

    def is_shown(self, candidate: Candidate) -> bool:
        is_barred = (candidate.is_refused and bool(candidate.fix)) or self.harms(candidate)
        return candidate.test is not None and candidate.test.is_shown and not is_barred

    def is_proven(self, candidate: Candidate) -> bool:
        """Whether to stop: the goal is shown, and more episodes would cost much or tell little.

        Each rule leaves room for a rare gap. And a floor that is only assumed may hide a rare, deep fall, so
        a return is tested until a fall in one episode of 100 would have shown, or for half the budget.
        """
        if not self.is_shown(candidate):
            return False
        wanted = math.log(ALPHA) / math.log(0.99)
        is_exact = self.objective.is_success or self._worst_return is not None
        if not is_exact and candidate.episodes < wanted and candidate.steps < self.log.budget / 2:
            return False
        is_cheap = candidate.steps < min(constants.RUN_STEPS * 2, self.log.budget / 4)
        return not (is_cheap and candidate.episodes < constants.EPISODES_A_TERM * candidate.fix.size)

    def is_on_track(self, candidate: Candidate) -> bool:
        """Whether nothing has gone wrong yet: no failure, or a mean return at the goal."""
        goal = self.objective.goal
        return (
            goal is not None
            and not candidate.is_refused
            and candidate.mean >= (1 - 1e-9 if self.objective.is_success else goal)
        )

    def steps_needed(self, candidate: Candidate) -> float:
        """About how many more steps would show the goal, going by the candidate's record."""
        goal = self.objective.goal
        if goal is None or not candidate.episodes or candidate.mean <= goal:
            return math.inf
        test = candidate.test or BettingTest(goal, ALPHA / 3)
        return test.episodes_needed(candidate.scores[-500:], self.floor(candidate)) * candidate.mean_length

    def estimate(self, candidate: Candidate) -> float:
        """The mean score, drawn towards what was expected of it."""
        old = self.old
        usual = (
            (old.mean * old.episodes + 0.5) / (old.episodes + 1) if self.objective.is_success else old.mean
        )
        if not old.episodes and old.prior is not None:
            usual = old.prior
        if candidate is old and not old.prior_weight:
            return usual
        prior = self.estimate(old) if candidate.prior is None else candidate.prior
        weight = candidate.prior_weight
        if not self.objective.is_success and candidate.episodes:
            # A return far from the prior, by the noise seen so far, shows that the prior was wrong.
            noise = (
                max(
                    old.deviation,
                    candidate.deviation,
                    candidate.prior_spread,
                    constants.MARKED_GAIN * abs(candidate.mean),
                )
                ** 2
            )
            weight *= noise / (noise + (candidate.mean - prior) ** 2 / 9 + 1e-300)
        return (candidate.mean * candidate.episodes + prior * weight) / (candidate.episodes + weight)

    def error(self, candidate: Candidate) -> float:
        """The standard error of `estimate`."""
        if self.objective.is_success:
            rate = min(max(self.estimate(candidate), 0.0), 1.0)
            deviation = math.sqrt(rate * (1 - rate))
        else:
            # Until it has a spread of its own, the gap to the old policy stands in for one.
            guess = max(self.old.deviation, abs(self.estimate(candidate) - self.old.mean))
            deviation = math.sqrt((candidate.squared_deviations + guess**2) / max(candidate.episodes, 1))
        return deviation / math.sqrt(max(candidate.episodes + candidate.prior_weight, 1))

    def contenders(self) -> list[Candidate]:
        """The harmless fixes that look better than the old policy, latest first."""
        usual = self.estimate(self.old)
        return [
            each
            for each in reversed(self.candidates.values())
            if self.estimate(each) > usual and not (self._trails(each) or each.is_refused or self.harms(each))
        ]

    def _trails(self, candidate: Candidate) -> bool:
        """Whether its record is below the old policy's, by more than the luck that was expected of it."""
        old = self.old
        if not (candidate.episodes and old.episodes):
            return False
        luck = candidate.prior_spread * math.sqrt(1 / candidate.episodes + 1 / old.episodes)
        return candidate.mean < old.mean - constants.BAD_LUCK * luck

    def unlucky(self) -> list[Candidate]:
        """Where luck plays a part: each proposer's latest fix, if it is too little tried to write off."""
        return [
            each
            for each in self._latest.values()
            if (self.log.is_noisy or each.is_backed)
            and each.episodes < max(constants.LEAST_EPISODES, each.is_backed * each.prior_weight)
            and not each.is_refused
        ]

    def _update_leader(self) -> None:
        def merit(candidate: Candidate) -> tuple[bool, float]:
            # A mere prediction does not unseat a record. Of two that do about as well, the smaller wins.
            has_record = candidate.episodes + candidate.prior_weight > constants.PRIOR_EPISODES
            gain = self.estimate(candidate) - self.estimate(self.old)
            return has_record, gain - abs(gain) * constants.SIZE_COST * (1 - 1 / max(candidate.fix.size, 1))

        leader = max(self.contenders(), key=merit, default=self.old)
        if leader is not self.leader:
            self.leader = leader
            self.history.append((self.log.steps, leader))
        if not leader.fix or (leader.episodes and self.stands_out(leader)):
            self.log.best_fix = leader.fix
        if leader.episodes:
            if not self.objective.is_success:
                self.log.return_to_beat = leader.mean + leader.deviation
            gain = self.estimate(leader) - self.estimate(self.old)
            if leader.fix and gain > self._record + constants.MARKED_GAIN * abs(gain):
                self._record, self.improved_at = gain, self.log.steps

    def stands_out(self, candidate: Candidate) -> bool:
        """Whether its gain is above the noise. It takes much more to show a gain: see `improves`."""
        gain = self.estimate(candidate) - self.estimate(self.old)
        return gain > self.error(candidate) + self.error(self.old)

    def improves(self, candidate: Candidate) -> bool:
        """Whether it is shown to beat the old policy, with the error rate divided among all the fixes."""
        evidence = evidence_of_gain(candidate, self.control, self.objective.is_success)
        return evidence * ALPHA >= max(len(self.candidates) - 1, 1)

    def pairing(self, candidate: Candidate) -> Play:
        """Ask for the old policy from a start at which `candidate` failed."""
        seed = candidate.unpaired.pop().episode.seed

        def note(trial: Trial) -> None:
            self.old_by_seed[seed] = trial
            candidate.lost_starts += trial.succeeded
            self._update_leader()

        return Play("Checking that a fix loses no working start", seed=seed, on_trial=note)

    def harms(self, candidate: Candidate) -> bool:
        """Whether it is shown to lose more than `MAX_HARM` of working starts, or any if it often fails."""
        if not (lost := candidate.lost_starts) or not self.log.can_pair:
            return False
        if candidate.mean < constants.OFTEN_FAILS:
            return True
        working = max(lost, self.estimate(self.old) * candidate.episodes)
        return bool(special.betainc(lost, working - lost + 1, constants.MAX_HARM) < ALPHA)  # A binomial tail.
