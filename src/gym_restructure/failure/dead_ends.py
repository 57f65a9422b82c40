"""Ending an episode as soon as it is sure to fail, which saves most steps where a policy gets stuck."""

from collections.abc import Hashable
from typing import NamedTuple

LOOPS_BEFORE_CUTTING = 20
LOOPS_BEFORE_FEWER_CHECKS = 200


class Move(NamedTuple):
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
        self._ways: dict[Hashable, Move] = {}
        self.begin()

    def begin(self) -> None:
        self._moves: dict[Hashable, Move] = {}
        self._looped = False
        self._joined: Move | None = None

    @property
    def is_stuck(self) -> bool:
        return self._looped or self._joined is not None

    def cuts_after(self, move: Move) -> bool:
        """Take the episode's next step, and say whether to end it there as a failure."""
        if (move.source, move.action) in self._moves:
            self._looped = True
        elif self._looped:
            self._loops_are_final = False
        earlier = self._moves.setdefault((move.source, move.action), move)
        self._ways_are_fixed &= move == earlier == self._ways.get(move.source, move)
        self._joined = self._ways.get(move.target) if self._ways_are_fixed else None
        # Some episodes are still played out, in case the first ones misled.
        is_checked = self._loops % (10 if self._loops < LOOPS_BEFORE_FEWER_CHECKS else 100) == 0
        may_cut = self._loops_are_final and self._loops >= LOOPS_BEFORE_CUTTING and not is_checked
        return may_cut and self.is_stuck

    def rest(self) -> list[Move]:
        """Return the new moves that an episode would have gone on to make, had it not been cut."""
        rest: dict[Hashable, Move] = {}
        move = self._joined
        while move and move.source not in rest:
            rest[move.source] = move
            move = self._ways.get(move.target)
        return [move for move in rest.values() if (move.source, move.action) not in self._moves]

    def end(self, succeeded: bool, is_kept_whole: bool) -> None:
        """Take the episode's outcome. Its way is remembered only if all of its situations were kept."""
        if not self.is_stuck:
            return
        self._loops += 1
        self._loops_are_final &= not succeeded
        if is_kept_whole and not succeeded:
            for move in self._moves.values():
                self._ways_are_fixed &= self._ways.setdefault(move.source, move) == move
