"""The method of `repair`: observe the old policy, let the proposers compete for real steps, and verify.

There is one rule. Each proposer bids the steps that it has used since it last made the best fix better, plus
those it says it needs next, and the lowest bid gets the next episode. Measuring the best fix bids likewise.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gym_restructure.core.episodes import Episode
from gym_restructure.fixes import Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.protocol import Idle, Play, Proposal, Proposer, Quote, Task
from gym_restructure.repairing.requests import EpisodePolicy
from gym_restructure.repairing.verifier import Verifier

TWIN = "fixes from the twin"
OUT_OF_SEARCH_STEPS = "The search used up its share of the budget."
_ALL_TRIED = "Every kind of fix that suits this env has been tried."


@dataclass(eq=False)
class _Bidder:
    name: str
    proposer: Proposer
    reply: Any = None
    spent: float = 0.0
    quoted: float = 0.0
    price: float = 1.0
    wakes_at: float = 0.0
    vetoes: int = 0

    @property
    def bid(self) -> float:
        return max(self.spent, self.quoted)


class Race:
    def __init__(
        self, log: Log, verifier: Verifier, proposers: Mapping[str, Callable[[Log], Proposer]]
    ) -> None:
        self.log, self.verifier = log, verifier
        self.steps_by_proposer: Counter[str] = Counter()
        self.ending = ""
        """Why the search ended, unless the goal was shown."""
        self._bidders = [_Bidder(name, start(log)) for name, start in proposers.items()]
        self._measuring_steps = 0
        self._playing = verifier.old

    def run(self) -> Task[None]:
        """Yield each batch of episodes to play, and take their trials."""
        verifier, is_first_run, self.ending = self.verifier, not self.ending, ""
        # A resumed session may have adopted a fix whose test was under way.
        if verifier.leader.fix and verifier.is_on_track(verifier.leader) and self._winner is None:
            yield from self._challenge(verifier.leader)
        twin = self._bidders[0] if self._bidders and is_first_run and self._winner is None else None
        if twin is not None and twin.name == TWIN:
            # A few steps may be enough for a diagnosis, so it need not wait for a whole episode.
            while self._winner is None and self._has_yet_to_try(twin):
                yield from self._turn(twin)
        if self._winner is None and (not verifier.old.episodes or verifier.is_on_track(verifier.old)):
            yield from self._challenge(verifier.old)
        while self._winner is None and (self.log.may_seem_to_recur or not verifier.old.whole_trials):
            yield from self._play(verifier.old)
        while self._winner is None:
            if not (ending := self._reason_to_stop()):
                yield from self._next_turn()
                continue
            self.ending = ending
            yield from self._settle()
            # Its episodes may have given an idle proposer more to go by, or left no fix to keep steps for.
            if (ending != _ALL_TRIED and verifier.leader.fix) or self._next_bidder is None:
                break
        if (winner := self._winner) is not None and winner.fix:
            yield from self._compare(winner)
        if self.log.refit is not None and self.log.trials:
            self.log.refit()

    def _has_yet_to_try(self, twin: _Bidder) -> bool:
        """The first few steps may not show the change. Then the twin gets to see the old policy fail."""
        has_tried = isinstance(twin.reply, Candidate) and bool(twin.reply.fix)
        return not has_tried and twin in self._bidders and twin.wakes_at <= self.log.steps

    def add_logged(self, episode: Episode, succeeded: bool | None = None) -> Trial:
        """Take in an episode that nobody asked for. It guides the search, and goes into no test."""
        log, has_rewards = self.log, len(episode.rewards) == len(episode)
        log.objective.notice(episode)
        succeeded = log.objective.judges_a_success(episode) if succeeded is None else succeeded
        if not has_rewards and log.env_before is not None:
            log.unrewarded.append(episode)
            return Trial(episode, None, [], 0)
        if not has_rewards and not log.objective.is_success:
            raise ValueError(
                "The logs have no rewards, so they cannot tell good from bad: pass success=, or env_before=."
            )
        episode = episode if has_rewards else replace(episode, rewards=[0.0] * len(episode))
        trial = EpisodePolicy(log, Play(""), log.old).trial(episode, succeeded)
        log.add(trial)
        if trial.fix is not None and episode.finished and has_rewards:
            self.verifier.add(self.verifier.old, trial, is_fresh=False, is_logged=True)
        return trial

    def run_without_an_env(self) -> None:
        """Take what each proposer has to offer before it first needs a real episode."""
        for bidder in self._bidders if self.log.trials else self._bidders[: bool(self.log.unrewarded)]:
            with suppress(StopIteration):
                while isinstance(message := next(bidder.proposer), Quote | Proposal):
                    if isinstance(message, Proposal):
                        self.verifier.enter(message, bidder.name)
                        break

    @property
    def _winner(self) -> Candidate | None:
        return next(filter(self.verifier.is_proven, self.verifier.candidates.values()), None)

    @property
    def _next_bidder(self) -> _Bidder | None:
        log = self.log
        # The other searches have been run in the twin. While that can be trusted, they get no real steps.
        allowed = (each for each in self._bidders if each.name == TWIN or not log.trusts_twin)
        return min(
            (each for each in allowed if each.wakes_at <= log.steps), key=lambda each: each.bid, default=None
        )

    def _next_turn(self) -> Task[None]:
        log, bidder = self.log, self._next_bidder
        assert bidder is not None
        measuring = (self._measuring_steps + log.usual_length) / constants.MEASURING_SHARE
        if measuring < min(bidder.bid, self.steps_by_proposer.total()) and (best := self._most_promising()):
            began = log.steps
            yield from self._measure(best)
            self._measuring_steps += log.steps - began
        else:
            yield from self._turn(bidder)

    def _turn(self, bidder: _Bidder) -> Task[None]:
        log, verifier = self.log, self.verifier
        began, refusals, improved_at = log.steps, log.refusals, verifier.improved_at
        yield from self._advance(bidder)
        self.steps_by_proposer[bidder.name] += log.steps - began
        # A refusal is paid for too, or one whose requests are all refused would keep the turn.
        bidder.spent += bidder.price * (log.steps - began) + (log.refusals - refusals) * max(log.steps, 1) / 4
        if (
            verifier.improved_at > improved_at
            and verifier.leader.proposer == bidder.name
            and verifier.stands_out(verifier.leader)
        ):
            bidder.spent = bidder.quoted = 0

    def _advance(self, bidder: _Bidder) -> Task[None]:
        reply, bidder.reply = bidder.reply, None
        try:
            message = bidder.proposer.send(reply)
        except StopIteration:
            self._bidders.remove(bidder)
            return
        match message:
            case Quote(steps, price):
                bidder.quoted, bidder.price = bidder.spent + price * steps, price
            case Idle():
                bidder.wakes_at = 1.1 * self.log.steps + 1
            case Proposal():
                candidate = bidder.reply = self.verifier.enter(message, bidder.name)
                if self._is_vetoed(bidder, message.fix):
                    self.verifier.refuse(candidate)
                else:
                    yield from self._challenge(candidate)
            case _:
                plays = [each for each in message if not self._is_vetoed(bidder, each.fix)]
                trials = iter((yield plays) if plays else ())
                bidder.reply = [
                    next(trials) if each in plays else Trial(Episode([]), None, [], 0) for each in message
                ]

    def _is_vetoed(self, bidder: _Bidder, fix: Fix) -> bool:
        """Keep off the real env a fix that was refused, or that the twin expects to harm.

        A proposer of many such in a row gives up, since it would else go on for ever at no cost.
        """
        known = self.verifier.candidates.get(fix)
        is_vetoed = bool(fix) and (
            (known is not None and known.is_refused)
            or (bidder.name != TWIN and self.log.is_worse_in_twin(fix))
        )
        bidder.vetoes = bidder.vetoes + 1 if is_vetoed else 0
        if bidder.vetoes >= constants.MOST_REFUSALS:
            bidder.wakes_at = math.inf
        return is_vetoed

    def _play(self, candidate: Candidate) -> Task[None]:
        self._playing = candidate
        yield [self.verifier.request(candidate)]

    def spare(self) -> Play:
        """For an env that would stand idle: more evidence on a fix that is on track, or the best."""
        verifier = self.verifier
        return verifier.request(self._playing if verifier.is_on_track(self._playing) else verifier.leader)

    def _challenge(self, candidate: Candidate) -> Task[None]:
        """Play a candidate until it falls short, which gives the proposers a counterexample, or is proven."""
        yield from self._play(candidate)
        while self.verifier.is_on_track(candidate) and not self.verifier.is_proven(candidate):
            yield from self._play(self.verifier.old if self._needs_the_old(candidate) else candidate)

    def _needs_the_old(self, candidate: Candidate) -> bool:
        """Where the budget cannot show a fix's goal, a few episodes of the old policy can show its gain."""
        verifier, old = self.verifier, self.verifier.old
        return (
            candidate.episodes >= constants.LEAST_RETURNS
            and verifier.control.episodes < min(candidate.episodes, constants.LEAST_EPISODES)
            and verifier.steps_needed(candidate) > self.log.budget - self.log.steps
            and not (old.is_refused or verifier.improves(candidate))
        )

    def _most_promising(self) -> Candidate | None:
        """The candidate with the highest upper bound. The old policy is one while it may be at the goal."""
        verifier, goal = self.verifier, self.log.objective.goal

        def hope(candidate: Candidate) -> float:
            return verifier.estimate(candidate) + 1.5 * verifier.error(candidate)

        old = verifier.old
        # One lucky episode of its own would hide every fix.
        is_unmeasured = not verifier.leader.fix and old.episodes < self._enough_episodes(old)
        is_old_in = is_unmeasured or (goal is not None and hope(old) >= goal)
        return max(
            [*(verifier.contenders() or verifier.unlucky()), *[verifier.old] * is_old_in],
            key=hope,
            default=None,
        )

    def _measure(self, candidate: Candidate) -> Task[None]:
        """Play the episode that tells most about whether to hand `candidate` over."""
        verifier, old = self.verifier, self.verifier.old
        if self.log.can_pair and candidate.unpaired:
            yield [verifier.pairing(candidate)]
        elif verifier.control.episodes < candidate.episodes and not (
            old.is_refused or verifier.improves(candidate)
        ):
            yield from self._play(old)
        else:
            yield from self._challenge(candidate)

    def _enough_episodes(self, candidate: Candidate) -> float:
        least = constants.LEAST_EPISODES if self.log.objective.is_success else constants.LEAST_RETURNS
        return min(max(constants.RUN_STEPS / candidate.mean_length, least), constants.RUN_EPISODES)

    def _reason_to_stop(self) -> str:
        log, verifier = self.log, self.verifier
        if self._next_bidder is None:
            return _ALL_TRIED
        settling = self._enough_episodes(verifier.old) * verifier.old.mean_length
        # The more fixes there are to choose from, the more steps are kept back for choosing.
        reserve = min(2 * settling * len(verifier.candidates) ** 0.25, constants.RESERVE * log.budget)
        if log.steps >= log.budget - reserve and verifier.leader.fix:
            return OUT_OF_SEARCH_STEPS
        grace = max(10 * settling, min(log.budget / 4, constants.GRACE_STEPS))
        if (
            verifier.improves(verifier.leader)
            and log.steps > constants.PATIENCE * verifier.improved_at + grace
        ):
            return "The search ended early because it had stopped improving."
        return ""

    def _settle(self) -> Task[None]:
        """Play whichever looks best, until its goal is shown, or is out of reach and its gain is known."""
        log, verifier = self.log, self.verifier
        while self._winner is None and (best := self._most_promising()):
            enough = self._enough_episodes(best)
            is_in_doubt = not verifier.improves(best) and best.episodes < constants.DOUBT_FACTOR * enough
            is_in_reach = verifier.steps_needed(best) < log.budget - log.steps
            is_unpaired = log.can_pair and best.unpaired
            has_rivals = len(verifier.contenders()) > 1 and best.episodes < constants.DOUBT_FACTOR * enough
            if not (best.episodes < enough or has_rivals or is_in_doubt or is_in_reach or is_unpaired):
                return
            yield from self._measure(best)

    def _compare(self, winner: Candidate) -> Task[None]:
        """Play the old policy from the winner's starts: a few, and more if it may not be broken at all."""
        log, verifier, old = self.log, self.verifier, self.verifier.old
        until = log.steps + constants.COMPARING_SHARE * winner.steps
        for trial in winner.trials:
            seed = trial.episode.seed if log.replays else None
            if (known := verifier.old_by_seed.get(seed) if log.replays else None) is not None:
                verifier.add(old, known, is_fresh=False)
            elif log.steps + old.mean_length <= until or not verifier.improves(winner):
                yield [verifier.request(old, seed)]
            else:
                break
        while not (verifier.improves(winner) or verifier.is_proven(old)):
            if verifier.steps_needed(old) > log.budget - log.steps:
                break
            yield from self._play(old)
