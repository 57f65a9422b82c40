"""An evolutionary search, in the learned model, for a short list of rules that works from every start."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gym_restructure.repairing import constants
from gym_restructure.repairing.models.rollouts import Rollouts, Simulation
from gym_restructure.repairing.models.threshold_rules import Floats, RuleList
from gym_restructure.repairing.proposers.mutations import Mutator


@dataclass(eq=False)
class _Candidate:
    rules: RuleList
    successes: NDArray[np.bool_]
    merits: Floats
    """From each start: the score, less the costs."""
    suspects: Floats

    @property
    def merit(self) -> float:
        return float(self.merits.mean())


class RuleSearch:
    """Rules are bred on a few starts. Others from which the winner fails join them, and it goes on."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._columns, self._rng = simulation, simulation.columns, simulation.log.rng
        self._starts = np.arange(min(constants.FIRST_STARTS, len(simulation.starts)))
        self._carried: list[RuleList] = []
        self._rewirings = list(self._columns.rewirings())

    def improve(self, work: float) -> tuple[RuleList, float]:
        """Search with about `work` simulated steps. Return the best rules, and their success in the model."""
        simulation = self._simulation
        until = simulation.work + work
        self._mutator = Mutator(
            self._columns, simulation.surrogate.rows(simulation.real_states), simulation.salience
        )
        self._old_successes = simulation.run([()], np.arange(len(simulation.starts))).successes[0]
        if (rewiring := self._plain_rewiring()) is not None:
            return rewiring
        self._add_starts(simulation.failed_starts[-8:])
        best = self._lineage(self._carried, until)
        # A line of descent can be stuck on a bad first idea. A second one starts afresh.
        if best[1] < constants.GOOD_ENOUGH and simulation.work < until:
            best = max(best, self._lineage([], until), key=lambda pair: pair[1])
        self._carried = [best[0], *self._carried[: constants.SURVIVORS]]
        return best

    def _may_go_on(self, until: float) -> bool:
        return self._simulation.work < until and not self._columns.log.is_out_of_time

    def _lineage(self, ancestors: list[RuleList], until: float) -> tuple[RuleList, float]:
        rates = [0.0]
        while True:
            survivors = self._breed(ancestors, until)
            best = self._simplified(survivors[0])
            ancestors = [best.rules, *(each.rules for each in survivors[1:])]
            successes = self._audit(best.rules)
            missed = np.setdiff1d(np.flatnonzero(~successes), self._starts)
            rates.append(float(successes.mean()))
            is_stuck = best.successes.mean() < 0.9 or rates[-1] <= rates[-2]
            if not len(missed) or is_stuck or not self._may_go_on(until):
                return best.rules, rates[-1]
            self._add_starts(self._rng.permutation(missed)[:6])

    def overrated(self, rules: RuleList) -> bool:
        """Whether `rules` succeed in the model from the start of the last real failure."""
        return bool(self._simulation.run([rules], self._simulation.failed_starts[-1:]).successes.all())

    def _plain_rewiring(self) -> tuple[RuleList, float] | None:
        """If rewiring the controls mends the policy, that says best what was wrong. Each gets one try."""
        least = max(0.6, self._old_successes.mean() + 0.3)
        if not self._rewirings or least > 1 or self._simulation.is_lost:
            return None
        for _ in range(2):  # The first audit teaches the stand-in about places that the old policy never saw.
            scores = self._simulation.run(self._rewirings, self._starts[: constants.SCREENING_STARTS]).scores
            best = self._rewirings[scores.mean(axis=1).argmax()]
            success_rate = float(self._audit(best).mean())
        self._carried.append(best)
        if success_rate < least:
            return None
        self._rewirings.remove(best)
        return best, success_rate

    def _audit(self, rules: RuleList) -> NDArray[np.bool_]:
        """Play from every start, and have the old policy's stand-in study where that leads."""
        outcomes = self._simulation.run([rules], np.arange(len(self._simulation.starts)))
        self._simulation.surrogate.study(outcomes.trajectories.visited)
        return outcomes.successes[0]

    def _add_starts(self, starts: Sequence[int] | NDArray[np.int_]) -> None:
        self._starts = np.array(list(dict.fromkeys([*self._starts, *starts]))[-constants.MAX_STARTS :])

    def _breed(self, ancestors: list[RuleList], until: float) -> list[_Candidate]:
        old, *carried = self._assess([(), *ancestors])
        survivors, stalled = _fittest([old, *carried]), 0
        while self._may_go_on(until) and stalled < constants.STALLED_GENERATIONS * (
            1 if survivors[0].successes.all() else 2
        ):
            ranks = np.minimum(self._rng.geometric(0.5, constants.CHILDREN), len(survivors)) - 1
            parents = [old if self._rng.random() < 0.1 else survivors[rank] for rank in ranks]
            record = survivors[0].merit
            survivors = _fittest(survivors + self._assess(self._promising_children(parents, survivors[0])))
            stalled = 0 if survivors[0].merit > record + 0.005 else stalled + 1
        return survivors

    def _promising_children(self, parents: list[_Candidate], leader: _Candidate) -> list[RuleList]:
        """Screen a child of each parent on a few starts, of which half fail under the leader."""
        children = [self._mutator.mutate(parent.rules, parent.suspects) for parent in parents]
        shuffled = self._rng.permutation(len(self._starts))
        failing = shuffled[~leader.successes[shuffled]][: constants.SCREENING_STARTS // 2]
        places = np.array(list(dict.fromkeys([*failing, *shuffled]))[: constants.SCREENING_STARTS])
        merits, _ = self._merits(children, self._starts[places])
        promise = merits.mean(axis=1) + [parent.merit - parent.merits[places].mean() for parent in parents]
        return [children[index] for index in np.argsort(-promise, kind="stable")[: constants.FINALISTS]]

    def _assess(self, candidates: Sequence[RuleList]) -> list[_Candidate]:
        merits, outcomes = self._merits(candidates, self._starts)
        return [
            _Candidate(
                rules, outcomes.successes[index], merits[index], self._simulation.suspects(outcomes, index)
            )
            for index, rules in enumerate(candidates)
        ]

    def _merits(self, candidates: Sequence[RuleList], starts: NDArray[np.int_]) -> tuple[Floats, Rollouts]:
        outcomes = self._simulation.run(candidates, starts)
        lengths = np.array(
            [
                sum(constants.RULE_COST + constants.NUMBER_COST * rule.size for rule in rules)
                for rules in candidates
            ]
        )
        harm = (self._old_successes[starts] & self._columns.log.objective.is_success) * (
            constants.HARM_COST * ~outcomes.successes + constants.MEDDLING_COST * (outcomes.overruled > 0)
        )
        return outcomes.scores - harm - constants.MEDDLING_COST * outcomes.overruled - lengths[
            :, None
        ], outcomes

    def _simplified(self, best: _Candidate) -> _Candidate:
        while best.rules and not self._columns.log.is_out_of_time:
            simpler = _fittest(self._assess(list(self._mutator.simplifications(best.rules))))[0]
            if simpler.merit <= best.merit:
                break
            best = simpler
        return best


def _fittest(candidates: list[_Candidate]) -> list[_Candidate]:
    distinct = {round(candidate.merit, 9): candidate for candidate in reversed(candidates)}
    return [distinct[merit] for merit in sorted(distinct, reverse=True)[: constants.SURVIVORS]]
