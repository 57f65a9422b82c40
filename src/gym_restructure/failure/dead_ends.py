"""Ending an episode as soon as it is sure to fail, which saves most steps where a policy gets stuck."""

from collections.abc import Hashable
from typing import NamedTuple

LOOPS_BEFORE_CUTTING = 20
LOOPS_BEFORE_FEWER_CHECKS = 200


class Transition(NamedTuple):
    """One step, by the keys of its two observations and its action."""

    source: Hashable
    action: Hashable
    target: Hashable


class DeadEnds:
    """Learns from played-out episodes whether loops are final, and which states lead into them.

    An episode may be cut when it repeats a situation, if all such episodes have met nothing new after that,
    and failed. It may also be cut on joining an earlier one's way into a loop, if no such way has varied.
    """

    def __init__(self) -> None:
        self._loops = 0
        self._loops_are_final = True
        self._ways_are_fixed = True
        self._ways: dict[Hashable, Transition] = {}
        self.begin()

    def begin(self) -> None:
        self._transitions: dict[Hashable, Transition] = {}
        self._looped = False
        self._joined: Transition | None = None

    @property
    def is_stuck(self) -> bool:
        return self._looped or self._joined is not None

    def cuts_after(self, transition: Transition) -> bool:
        """Take the episode's next step, and say whether to end it there as a failure."""
        if (transition.source, transition.action) in self._transitions:
            self._looped = True
        elif self._looped:
            self._loops_are_final = False
        earlier = self._transitions.setdefault((transition.source, transition.action), transition)
        self._ways_are_fixed &= transition == earlier == self._ways.get(transition.source, transition)
        self._joined = self._ways.get(transition.target) if self._ways_are_fixed else None
        # Some episodes are still played out, in case the first ones misled.
        is_checked = self._loops % (10 if self._loops < LOOPS_BEFORE_FEWER_CHECKS else 100) == 0
        may_cut = self._loops_are_final and self._loops >= LOOPS_BEFORE_CUTTING and not is_checked
        return may_cut and self.is_stuck

    def rest(self) -> list[Transition]:
        """Return the new transitions that an episode would have gone on to make, had it not been cut."""
        rest: dict[Hashable, Transition] = {}
        transition = self._joined
        while transition and transition.source not in rest:
            rest[transition.source] = transition
            transition = self._ways.get(transition.target)
        return [
            transition
            for transition in rest.values()
            if (transition.source, transition.action) not in self._transitions
        ]

    def end(self, succeeded: bool, is_kept_whole: bool) -> None:
        """Take the episode's outcome. Its way is remembered only if all of its situations were kept."""
        if not self.is_stuck:
            return
        self._loops += 1
        self._loops_are_final &= not succeeded
        if is_kept_whole and not succeeded:
            for transition in self._transitions.values():
                self._ways_are_fixed &= self._ways.setdefault(transition.source, transition) == transition
