"""Running a session in a vector env. The envs step together, and each takes a new request as its own ends.

None can stand idle. So one that the search has no use for gathers evidence on the best fix, and the session
ends as soon as the limits leave one of them without a request.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_restructure.core.checking import checked_episode
from gym_restructure.core.episodes import Episode, kept_observation
from gym_restructure.repairing.dispatcher import OUT_OF_STEPS
from gym_restructure.repairing.driving import Progress
from gym_restructure.repairing.requests import Request
from gym_restructure.repairing.session import RepairSession
from gym_restructure.repairing.settings import check_spaces_of
from gym_restructure.repairing.vector_envs import Envs

_TOO_LITTLE = "The limits left too little for every env to play another episode."


@dataclass
class _Slot:
    """What one env is doing. It has no episode while it waits for a reset."""

    request: Request | None = None
    episode: Episode | None = None


def drive_in_parallel(session: RepairSession, envs: Envs, progress: Progress) -> None:
    check_spaces_of("The session", session._setup.describer, *envs.spaces)
    _Driver(session, envs, progress).run()


class _Driver:
    def __init__(self, session: RepairSession, envs: Envs, progress: Progress) -> None:
        self._session, self._dispatcher, self._envs = session, session._dispatcher, envs
        self._progress = progress
        self._slots = [_Slot() for _ in range(envs.count)]
        self._max_resets = self._dispatcher.settings.max_resets or math.inf
        # To seed an env that has just reset itself takes a second reset.
        self._seeds = envs.can_restart and not (envs.resets_at_once and self._max_resets < math.inf)

    def run(self) -> None:
        dispatcher, slots = self._dispatcher, self._slots
        first = dispatcher.ask(len(slots))
        if len(first) < len(slots) and not dispatcher.is_over and not dispatcher.log.steps:
            raise ValueError(
                f"The limits are too low for {len(slots)} envs to play at once: raise budget, max_failures "
                "and max_resets to at least that, or use fewer envs."
            )
        try:
            if len(first) == len(slots):
                seeds = [request.seed for request in first]
                for slot, start, seed in zip(slots, self._envs.reset(seeds), seeds, strict=True):
                    slot.episode = Episode([kept_observation(start)], seed=seed if self._seeds else None)
            while self._assign() and self._may_step():
                self._step()
        except BaseException:
            running = [slot.episode for slot in slots if slot.episode is not None]
            dispatcher.lose(sum(map(len, running)), len(running))
            raise
        dispatcher.stop(dispatcher.limit or _TOO_LITTLE)
        for slot in slots:
            if slot.episode is not None and len(slot.episode):
                self._tell(slot)
            elif slot.episode is not None:
                dispatcher.lose(0, resets=1)

    def _assign(self) -> bool:
        """Give each env that lacks one a request, and say whether there were enough."""
        dispatcher, slots = self._dispatcher, self._slots
        while idle := [row for row, slot in enumerate(slots) if slot.request is None]:
            taken = [slot.request for slot in slots]
            fresh = [each for each in dispatcher.ask(len(slots)) if each not in taken]
            if len(fresh) < len(idle):
                return False
            for row, request in zip(idle, fresh, strict=False):
                if request.max_steps:
                    self._begin(row, request)
                else:  # To look at starts would hold up every env.
                    dispatcher.tell(Episode([]), request)
        return True

    def _begin(self, row: int, request: Request) -> None:
        slot = self._slots[row]
        request.policy.reset()
        slot.request = request
        if self._seeds and (slot.episode is None or slot.episode.seed != request.seed):
            if slot.episode is not None:
                self._dispatcher.lose(0, resets=1)
            slot.episode = Episode(
                [kept_observation(self._envs.restart(row, request.seed))], seed=request.seed
            )

    def _may_step(self) -> bool:
        """Whether the limits hold however the step turns out."""
        dispatcher, log = self._dispatcher, self._dispatcher.log
        running = [slot.episode for slot in self._slots if slot.episode is not None]
        if log.steps + sum(map(len, running)) + len(running) > log.budget:
            dispatcher.stop(OUT_OF_STEPS)
        resets = log.resets + len(self._slots) + len(running) * self._envs.resets_at_once
        return not dispatcher.is_over and resets <= self._max_resets

    def _step(self) -> None:
        slots, masks = self._slots, self._envs.masks()
        actions: list[Any] = [
            None
            if slot.request is None or slot.episode is None
            else slot.request.policy(slot.episode.observations[-1], mask)
            for slot, mask in zip(slots, masks, strict=True)
        ]
        try:
            outcomes = self._envs.step(actions)
        except BaseException:
            self._dispatcher.lose(sum(action is not None for action in actions), resets=0)
            raise
        # Every step is recorded before any episode is told, so that an exception there loses no count.
        for slot, action, mask, (step, _) in zip(slots, actions, masks, outcomes, strict=True):
            if slot.episode is not None and step is not None:
                slot.episode.record(action, None if mask is None else np.array(mask, dtype=bool), step)
        for slot, (_, start) in zip(slots, outcomes, strict=True):
            request, episode = slot.request, slot.episode
            if request is not None and episode is not None and self._is_done(request, episode):
                self._tell(slot)
            if start is not None:
                slot.episode = Episode([kept_observation(start)])

    def _is_done(self, request: Request, episode: Episode) -> bool:
        return episode.finished or (
            self._seeds and (len(episode) >= request.max_steps or request.may_stop(episode))
        )

    def _tell(self, slot: _Slot) -> None:
        assert slot.request is not None
        request, dispatcher = slot.request, self._dispatcher
        episode = checked_episode(slot.episode, dispatcher.setup.spaces, name="The env's episode")
        try:
            dispatcher.tell(episode, request)
        finally:
            if request not in dispatcher.open:
                slot.request = slot.episode = None
        self._session._refresh_checkpoint()
        self._progress(dispatcher.log.steps, request.purpose)
