"""Between the race and the env: hands out requests within the limits, and takes their episodes in.

Each change of state is an event of the journal, and `replaying` goes through the same events again.
"""

import hashlib
import math
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gym_restructure.core.episodes import Episode
from gym_restructure.core.policies import Actor, detached, policy_name
from gym_restructure.fixes.fix import Fix, HoldsCodeError
from gym_restructure.io.journal import Event, Journal
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.log import Trial
from gym_restructure.repairing.protocol import Play, Proposal
from gym_restructure.repairing.race import OUT_OF_SEARCH_STEPS, Race
from gym_restructure.repairing.requests import Call, EpisodePolicy, Request
from gym_restructure.repairing.settings import Setup

OUT_OF_STEPS, OUT_OF_TIME = "The budget ran out.", "The time limit was reached."
BEGAN_AGAIN = "On resuming, the search took another turn, so it began again. Every episode still counts."


@dataclass(eq=False)
class PendingRequest:
    """A request, and its trial once it is told. A spare one only keeps an env busy."""

    number: int
    play: Play
    request: Request
    is_spare: bool
    trial: Trial | None = None

    @property
    def key(self) -> int:
        """Tells a replay whether it is being asked what was asked before."""
        return zlib.crc32(f"{self.request.seed} {self.play.purpose} {self.play.fix.key}".encode())


class Dispatcher:
    """The state of a session.

    Attributes:
        settings: Those that it was begun with, and any limits raised since.
        ending: Why the session is over. It is empty if the goal was shown, and None until then.
        is_torn: Whether an exception has left a change half made. The journal is still whole.
    """

    def __init__(self, setup: Setup, race: Race, journal: Journal) -> None:
        self.setup, self.race, self.log, self.journal = setup, race, race.log, journal
        self.settings = setup.settings
        self.ending: str | None = None
        self.is_torn = False
        self._overridden = 0
        self._program = race.run()
        self._wanted: deque[Play] = deque()
        self._pending: deque[PendingRequest] = deque()
        self._trials: list[Trial] | None = None
        self._calls: list[tuple[int, Call | None]] = []
        self._asked = self._refusals_in_a_row = 0
        self._unjudged: deque[PendingRequest] = deque()
        self._searches_again = False
        self._stored = {event["candidate"]: event for event in journal.events if "candidate" in event}
        self._adopted: dict[str | None, Candidate] = {}

    @contextmanager
    def _changing(self) -> Iterator[None]:
        was_torn, self.is_torn = self.is_torn, True
        yield
        self.is_torn = was_torn

    def _record(self, **event: Any) -> None:
        # Exploring draws random numbers and plans as it goes, even in an episode that is never told.
        calls, self._calls = self._calls, []
        self.journal.add({**event, "calls": calls} if calls else event)

    @property
    def open(self) -> list[Request]:
        return [each.request for each in self._pending if each.trial is None]

    @property
    def limit(self) -> str:
        """The limit that has been reached, as a sentence, or nothing."""
        log, settings = self.log, self.settings
        limits = {
            OUT_OF_STEPS: log.steps >= log.budget,
            OUT_OF_TIME: log.is_out_of_time,
            "max_failures was reached.": log.failed_episodes >= (settings.max_failures or math.inf),
            "max_resets was reached.": log.resets >= (settings.max_resets or math.inf),
            "Too many requests in a row were refused.": self._refusals_in_a_row >= constants.MOST_REFUSALS,
        }
        return next((sentence for sentence, is_reached in limits.items() if is_reached), "")

    @property
    def is_over(self) -> bool:
        return self.ending is not None or bool(self.limit)

    @property
    def is_shown(self) -> bool:
        """Whether some policy is shown to reach the goal."""
        return any(map(self.race.verifier.is_shown, self.race.verifier.candidates.values()))

    @property
    def is_finished(self) -> bool:
        """Whether it is over, and higher limits would not help."""
        is_limited = self.ending != self.race.ending or self.ending == OUT_OF_SEARCH_STEPS
        return self.is_over and (self.is_shown or not is_limited or not self.log.budget)

    @property
    def notes(self) -> list[str]:
        notes = [BEGAN_AGAIN] * any("adopted" in event for event in self.journal.events)
        if self._overridden:
            notes.append(
                f"In {self._overridden:,} of the episodes, the actions told were not the policy's. "
                "These count against it."
            )
        return notes

    def ask(self, count: int) -> list[Request]:
        if self.ending is None and len(self.open) < count and not (self.limit and self.log.budget):
            asked = self._asked
            with self._changing():
                has_thought = self._think()
                if not self.is_over:
                    self._add_requests(count)
                if has_thought or self._asked > asked:
                    self._record(ask=count)
        if self.log.is_out_of_time:
            self.stop(OUT_OF_TIME)  # A replay has no clock.
        return [] if self.is_over else self.open[:count]

    def _think(self) -> bool:
        """Let the race go on until it wants episodes, unless it is still waiting for some."""
        if self._wanted or not all(each.is_spare for each in self._pending):
            return False
        if not self.log.budget:
            self.race.run_without_an_env()
            self.ending = "No episode was played: this rests on the logs alone."
        while self.ending is None and not self._wanted:
            try:
                self._wanted.extend(self._program.send(self._trials))
            except StopIteration:
                if self._searches_again and not self.is_shown:  # It wound up under a lower limit.
                    self._program, self._trials, self._searches_again = self.race.run(), None, False
                    continue
                self.ending = self.race.ending
            self._trials = []
        return True

    def _add_requests(self, count: int) -> None:
        """Add as many as the limits would allow if each, and each that is open, turned out at its worst."""
        log, settings, running = self.log, self.settings, self.open
        left = log.budget - log.steps
        unclaimed = left - sum(each.max_steps for each in running)
        room = int(
            min(
                count - len(running),
                max(unclaimed // max(log.longest, 1), not running),
                (settings.max_failures or math.inf) - log.failed_episodes - len(running),
                (settings.max_resets or math.inf) - log.resets - len(running),
            )
        )
        for _ in range(room):
            self._add_request(min(unclaimed // room, max(left // count, log.longest, 1)), count == 1)

    def _add_request(self, steps: int, is_alone: bool) -> None:
        log, is_spare = self.log, not self._wanted
        old = log.old if is_alone or log.old.takes_batches else self._own_actor()
        play = self.race.spare() if is_spare else self._wanted.popleft()
        max_steps = steps if play.max_steps is None else min(steps, play.max_steps)
        seed = log.fresh_seed() if play.seed is None else play.seed
        policy = EpisodePolicy(log, play, old, partial(self._note_call, self._asked))
        request = Request(policy, play.purpose, max_steps, seed)
        self._pending.append(PendingRequest(self._asked, play, request, is_spare))
        self._asked += 1

    def _note_call(self, number: int, call: Call | None) -> None:
        self._calls.append((number, call))

    def _own_actor(self) -> Actor:
        """A copy of the old policy, which may keep a state inside itself that is good for one episode."""
        old = self.log.old
        if (policy := detached(old.policy)) is None and old.has_reset:
            raise ValueError(
                f"The policy {policy_name(old.policy)} keeps a state and cannot be copied, "
                "so it can play only one episode at a time."
            )
        return old if policy is None else Actor(policy, old.action_space)

    def find(self, request: Request | None) -> PendingRequest:
        """The pending form of an open request: by default, of the first."""
        for each in self._pending:
            if each.trial is None and (request is None or request is each.request):
                return each
        raise ValueError("No such request is open: call ask() first, and answer each request once.")

    def numbered(self, number: int) -> PendingRequest | None:
        return next((each for each in self._pending if each.number == number and each.trial is None), None)

    def tell_again(self, pending: PendingRequest, event: Event) -> None:
        """Take in a saved episode, without asking the old policy or the test of success."""
        pending.request.policy.finish()
        self._take(pending, self._trial_of(event, event["told"], pending.play.fix))

    def tell(self, episode: Episode, request: Request | None) -> None:
        """`episode` has been checked. One with no observation is a refusal."""
        pending, objective = self.find(request), self.log.objective
        if len(episode) and not episode.rewards:
            raise ValueError("The episode has no rewards: give one for each action, zeros if there are none.")
        if self.log.is_out_of_time and not episode.finished:
            self.stop(OUT_OF_TIME)
        trial = pending.request.policy.trial(episode, objective.judges_a_success(episode))
        with self._changing():
            self._take(pending, trial)

    def _take(self, pending: PendingRequest, trial: Trial) -> None:
        log, request, episode = self.log, pending.request, trial.episode
        pending.trial = trial
        is_cut = 0 < len(episode) < request.max_steps and not (episode.finished or trial.is_in_a_loop)
        is_given_up = is_cut and self.ending is None
        self._record(
            told=episode,
            number=pending.number,
            key=pending.key,
            trial=(
                trial.fix is not None,
                trial.old_actions,
                trial.changed_steps,
                trial.succeeded,
                trial.is_in_a_loop,
            ),
            is_recurrent=log.old.is_recurrent,
            is_given_up=is_given_up,
        )
        log.objective.notice(episode)
        is_refused = not len(episode) and bool(request.max_steps or not episode.observations)
        self._refusals_in_a_row = self._refusals_in_a_row + 1 if is_refused else 0
        log.refusals += is_refused
        if is_refused and pending.play.max_steps == 0:
            # Looks at starts come by the hundred, and one refusal stands for all.
            assert self._trials is not None
            log.may_look = False
            while self._wanted and self._wanted[0].max_steps == 0:
                self._wanted.popleft()
                self._trials.append(Trial(Episode([]), None, [], 0))
        if episode.observations:
            log.replays &= episode.seed == request.seed
            log.charge(trial)
        log.failed_episodes += is_given_up
        is_on_trial = pending.play.on_trial is not None and len(episode) > 0
        self._overridden += is_on_trial and trial.fix is None and request.policy.followed_fix
        # In the order asked, so that which episode ends first has no bearing on the evidence.
        while self._pending and self._pending[0].trial is not None:
            self._absorb(self._pending.popleft())

    def _absorb(self, pending: PendingRequest) -> None:
        log, play, trial = self.log, pending.play, pending.trial
        assert trial is not None and self._trials is not None
        episode = trial.episode
        if episode.observations:
            log.add(trial)
        # An episode that the end of the budget cut short says nothing of its policy. Nor may any after it
        # count, since they would be the short ones. One that only outran its share counts against it.
        was_stopped = (
            play.max_steps is None and not episode.finished and len(episode) >= pending.request.max_steps
        )
        if (
            was_stopped
            and self.ending is None
            and log.budget - log.steps <= max(len(episode), 1) * (len(self.open) + 1)
        ):
            self.ending = OUT_OF_STEPS
        if play.on_trial is not None and self.ending is None:
            self._judge(pending)
        elif play.on_trial is not None:
            self._unjudged.append(pending)
        self._trials += [] if pending.is_spare else [trial]

    def _judge(self, pending: PendingRequest, was_cut: bool = False) -> None:
        """Count an episode as evidence. `was_cut` if a limit had ended the session before it could count."""
        play, trial = pending.play, pending.trial
        assert trial is not None and play.on_trial is not None
        was_cut = was_cut and len(trial.episode) > 0 and not trial.episode.finished
        if play.seed is None:  # A replayed start is chosen by the search, and is evidence only within it.
            candidate = self.race.verifier.candidates[play.fix]
            self._record(judged=pending.number, evidence_for=self._name_of(candidate), was_cut=was_cut)
            if was_cut:
                self._forfeit(candidate)
        if not was_cut:
            play.on_trial(trial)

    def _forfeit(self, candidate: Candidate) -> None:
        """A limit cuts long episodes more often than short ones, so the test must take it for the worst."""
        if candidate.test is not None:
            floor = self.race.verifier.floor(candidate)
            candidate.test.add(floor, floor)

    def _name_of(self, candidate: Candidate) -> str | None:
        """Store its fix in the journal, once. One that holds code has no name there."""
        name = hashlib.sha256(candidate.fix.key.encode()).hexdigest()[:16]
        if name not in self._stored:
            try:
                event = {"candidate": name, "fix": candidate.fix.to_text(), "proposer": candidate.proposer}
            except HoldsCodeError:
                return None
            self._stored[name] = event
            self.journal.add(event)
        return name

    def adopt(self, event: Event) -> None:
        """Take in an episode that an earlier search of this session asked for."""
        log, verifier, episode = self.log, self.race.verifier, event["adopted"]
        self._record(**event)
        if (name := event["evidence_for"]) is not None and name not in self._adopted:
            stored = self._stored[name]
            self._adopted[name] = verifier.enter(Proposal(Fix.from_text(stored["fix"])), stored["proposer"])
        candidate = self._adopted.get(name)
        play = None if candidate is None else verifier.request(candidate)
        trial = self._trial_of(event, episode, None if play is None else play.fix)
        log.objective.notice(episode)
        log.failed_episodes += bool(event["is_given_up"])
        if episode.observations:
            log.replays &= episode.seed is not None
            log.charge(trial)
            log.add(trial)
        if candidate is not None and event["was_cut"]:
            self._forfeit(candidate)
        elif play is not None and play.on_trial is not None:
            play.on_trial(trial)

    def _trial_of(self, event: Event, episode: Episode, fix: Fix | None) -> Trial:
        is_followed, old_actions, *facts = event["trial"]
        self.log.old.is_recurrent |= event["is_recurrent"]
        return Trial(episode, fix if is_followed else None, list(old_actions), *facts)

    def add_logged(self, episode: Episode, succeeded: bool | None = None) -> None:
        """Take in an episode that nobody asked for."""
        succeeded = self.log.objective.judges_a_success(episode) if succeeded is None else succeeded
        self._record(logged=episode, succeeded=succeeded)
        self.race.add_logged(episode, succeeded)

    def lose(self, steps: int, resets: int) -> None:
        """Count steps and resets that belong to no episode that will be told."""
        log = self.log
        self._record(lost=steps, resets=resets)
        log.steps, log.resets = log.steps + steps, log.resets + resets
        if sum(each.max_steps for each in self.open) > (left := max(log.budget - log.steps, 0)):
            for each in self.open:
                each.max_steps = min(each.max_steps, left // len(self.open))

    def stop(self, reason: str) -> None:
        """End the session. Episodes that are told afterwards count as cost, but not as evidence."""
        if self.ending is None:
            self.ending = reason
            self._record(stop=reason)

    def extend(self, limits: Mapping[str, Any]) -> None:
        """Raise some of the `LIMITS`, and go on if one of them had ended the session."""
        log, before = self.log, self.settings
        self.settings = before.extended(limits)
        if self.settings == before and not self._refusals_in_a_row:
            return
        with self._changing():
            self._record(extend={name: getattr(self.settings, name) for name in limits})
            log.budget = self.settings.budget
            log.deadline += (self.settings.time_limit or 0) - (before.time_limit or 0)
            self.ending, self._refusals_in_a_row = None, 0
            self._searches_again = bool(self.race.ending)
            while self._unjudged:
                self._judge(self._unjudged.popleft(), was_cut=True)

    def as_played(self, episode: Episode, request: Request | None) -> Episode:
        """Take `truncated` at a request's `max_steps` for the cut that it is, unless the env ends there."""
        log = self.log
        if (
            not episode.truncated
            or episode.terminated
            or len(episode) != self.find(request).request.max_steps
        ):
            return episode
        ends = {len(each.episode) for each in log.judged if each.episode.truncated} | {log.max_episode_steps}
        return replace(episode, truncated=len(episode) in ends)
