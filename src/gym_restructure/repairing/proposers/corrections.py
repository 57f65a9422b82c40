"""Finding corrections with no model: race each family on real episodes, and tune the winner's amount."""

import math
from itertools import count

from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.repairing import constants
from gym_restructure.repairing.candidates import Candidate
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.proposers.conditioning import put_under_a_condition
from gym_restructure.repairing.proposers.heats import Heats
from gym_restructure.repairing.proposers.moves import Corrections, Move, families
from gym_restructure.repairing.proposers.tuning import CorrectionTuner
from gym_restructure.repairing.protocol import Proposal, Proposer, Quote, Task


def correct(log: Log) -> Proposer:
    """Add one correction at a time, for as long as that helps. Each pass tries other amounts."""
    search = _Search(log)
    for patience, scale in enumerate(constants.CORRECTION_SCALES, 1):
        is_tuned = log.objective.is_success or log.states_recur
        for moves in families(log, scale):
            # Heats from one start compare exactly, and give plainer fixes, so there they go first.
            if not is_tuned and any(move.has_amount for move in moves) and (patience > 1 or not log.replays):
                is_tuned = True
                yield from search.tune(patience)
            # A swap or a reversal gets another try only if luck or a short episode may have hidden it.
            is_settled = patience > 1 and log.replays and not log.is_noisy and not search.has_moved
            moves = [move for move in moves if move.has_amount or not is_settled]
            while moves and (winner := (yield from search.try_family(moves, patience))):
                moves.remove(winner)


class _Search:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._base = Corrections()
        self._conditioned = 0
        self._last_seen: Fix = NO_FIX
        self.has_moved = False

    def _take_over(self) -> None:
        """Build on another search's corrections, if they have become the best fix."""
        log, fix = self._log, self._log.best_fix
        is_played = any(trial.episode.finished for trial in log.judged_with(fix))
        if fix and fix != self._last_seen and is_played and (corrections := Corrections.of(fix)):
            self._base, self._last_seen, self.has_moved = corrections, fix, True

    def tune(self, patience: int) -> Task[None]:
        self._take_over()
        heats = self._heats(patience)
        tuner = CorrectionTuner(self._log, self._base, heats.trials, heats.horizon(0))
        self._base = yield from tuner.run(2 * patience)

    def try_family(self, moves: list[Move], patience: int) -> Task[Move | None]:
        """Return the move that joined the base, if one did."""
        # A fault that is everywhere breaks nearly every start, so it is unlikely while many still work.
        yield Quote(
            len(moves) * self._heats(patience).cost(0) / self._heats(patience).failure_rate ** 2, patience
        )
        if all(move.has_amount for move in moves):  # Wrong wiring is not mended in part by amounts.
            self._take_over()
        heats, gains = self._heats(patience), dict.fromkeys(moves, 0.0)
        # Successive halving: each heat keeps the best third of those that gained.
        for heat in count():
            for move in list(gains):
                if not (heat or move.has_amount) and (
                    yield from heats.is_hopeless(move.after(self._base).fix)
                ):
                    del gains[move]
                    continue
                gain, trial = yield from heats.gain(move.after(self._base).fix, heat)
                gains[move] += gain / heats.least_gain(heat)
                is_cure = self._log.objective.is_success and trial.succeeded and gain > 0
                if is_cure and heat == 0 and (yield from self._adopts(move.after(self._base))):
                    return move
            ranked = sorted((move for move in gains if gains[move] > heat + 1), key=lambda move: -gains[move])
            gains = {move: gains[move] for move in ranked[: math.ceil(len(gains) / 3)]}
            if not gains:
                return None
            # One whole episode is as good a check as the next, which the proposal gets anyway.
            if len(gains) == 1 and (heat or not heats.is_short):
                break
        (winner,) = gains
        amount, gain = 1.0, gains[winner] / (heat + 1) * heats.least_gain(heat)
        if winner.has_amount:
            amount, gain = yield from self._line_search(winner, heats, heat, gain)
        is_adopted = yield from self._adopts(winner.after(self._base, amount), heats.promise(gain, heat))
        return winner if is_adopted else None

    def _heats(self, patience: int) -> Heats:
        fix = self._base.fix
        return Heats(self._log, fix, self._log.judged_with(fix), patience**2)

    def _line_search(self, move: Move, heats: Heats, heat: int, gain: float) -> Task[tuple[float, float]]:
        """Double the amount while that helps, then halve the gaps on both sides of the best."""
        gains = {0.0: 0.0, 1.0: gain}

        def best() -> float:
            return max(gains, key=lambda amount: gains[amount])

        while best() == max(gains) < constants.LARGEST_AMOUNT:
            amount = 2 * best()
            gains[amount], _ = yield from heats.gain(move.after(self._base, amount).fix, heat)
        tried, middle = sorted(gains), best()
        place = tried.index(middle)
        for neighbour in sorted(tried[place - 1 : place + 2 : 2], key=lambda amount: -gains[amount]):
            if best() == middle:
                amount = (middle + neighbour) / 2
                gains[amount], _ = yield from heats.gain(move.after(self._base, amount).fix, heat)
        return best(), gains[best()]

    def _adopts(self, corrections: Corrections, promise: float | None = None) -> Task[bool]:
        """Propose corrections, and build on them if they do better than the base on whole, fresh episodes."""
        log = self._log
        candidate: Candidate = yield Proposal(corrections.fix, promise)
        base = [trial for trial in log.judged_with(self._base.fix) if trial.episode.finished]
        usual = sum(
            trial.succeeded if log.objective.is_success else trial.episode.total_reward for trial in base
        )
        if not self.has_moved and self._conditioned < constants.CONDITIONED_FIXES:
            self._conditioned += yield from put_under_a_condition(log, corrections.fix)
        if not candidate.whole_trials or candidate.mean <= usual / len(base):
            return False
        self._base, self.has_moved = corrections, True
        return True
