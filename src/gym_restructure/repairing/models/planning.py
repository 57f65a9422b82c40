"""The best way through the graph of what has been seen, leaving the old policy as seldom as possible."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.graph import Edge, Ending, Node


class Option(NamedTuple):
    """An action to weigh: worth `guess` with probability `doubt`, and otherwise what its `edge` showed."""

    action: int
    edge: Edge | None = None
    doubt: float = 0.0
    guess: float = 0.0


@dataclass
class Plan:
    """For each state the best option and its value."""

    options: dict[Node, Option]
    values: dict[Node, float]


class Planner:
    """Values are chances of success. Time and low rewards lower them as if they were risks of failure."""

    def __init__(self, log: Log) -> None:
        trials = log.trials[-constants.RECENT_EPISODES :]
        episodes = [trial.episode for trial in trials]
        self.stay = 1 - 1 / max(2 * log.longest, 50)
        # With noise the same state is passed many times, and so each passage is charged less.
        self._after_deviation = self.stay ** (constants.DEVIATION_STEPS / (10 if log.graph.is_random else 1))
        self.timeout_value = log.timeouts_succeed
        # A failed episode's shortfall in reward counts, in all, about as much as its failure.
        running = [episode.rewards[: len(episode) - episode.terminated] for episode in episodes]
        self.best_reward = max((max(rewards) for rewards in running if rewards), default=0.0)
        shortfalls = [
            self.best_reward * len(rewards) - sum(rewards)
            for rewards, trial in zip(running, trials, strict=True)
            if not trial.is_good
        ]
        self.risk_per_reward = 1 / max(shortfalls) if max(shortfalls, default=0) > 1e-9 else 0.0

    def solve(
        self,
        roots: Iterable[Node],
        options: Callable[[Node], list[Option]],
        frontier_value: float,
        limit: float = math.inf,
        earlier: Mapping[Node, float] | None = None,
    ) -> Plan:
        """Policy iteration over the states that `roots` lead to.

        A state in which no action was ever taken is worth `frontier_value`. So is one past `limit` of them,
        unless an `earlier` plan gave it a value.
        """
        nodes = [node for node in roots if node.old is not None]
        numbers = {node: number for number, node in enumerate(nodes)}
        listed: list[tuple[Node, Option]] = []
        firsts, constants, rows, columns, chances = [], [], [], [], []
        for node in nodes:
            firsts.append(len(listed))
            for option in options(node):
                kept = 1.0 if option.action == node.old else self._after_deviation
                constant = kept * option.doubt * option.guess
                if (edge := option.edge) is not None:
                    known = kept * (1 - option.doubt)
                    constant += known * (1 - self.stay) * self.timeout_value
                    share = known * self._survival(edge) / edge.count
                    for outcome, count in edge.outcomes.items():
                        if isinstance(outcome, Ending):
                            constant += known * self.stay * count / edge.count * outcome.value
                            continue
                        if outcome not in numbers and outcome.old is not None and len(nodes) < limit:
                            numbers[outcome] = len(nodes)
                            nodes.append(outcome)
                        if outcome in numbers:
                            rows.append(len(listed))
                            columns.append(numbers[outcome])
                            chances.append(share * count)
                        else:
                            constant += share * count * (earlier or {}).get(outcome, frontier_value)
                listed.append((node, option))
                constants.append(constant)
        moves = sparse.csr_array((chances, (rows, columns)), shape=(len(listed), len(nodes)))
        chosen, worth = _policy_iteration(moves, np.array(constants), np.array(firsts))
        return Plan(
            {node: listed[row][1] for node, row in zip(nodes, chosen, strict=True)},
            {node: worth[row] for node, row in zip(nodes, chosen, strict=True)},
        )

    def _survival(self, edge: Edge) -> float:
        shortfall = max(self.best_reward - edge.total_reward / edge.count, 0.0)
        return self.stay * math.exp(-self.risk_per_reward * shortfall)


def _policy_iteration(
    moves: sparse.csr_array, constants: np.ndarray, firsts: np.ndarray
) -> tuple[list[int], list[float]]:
    """Solve `worth = constants + moves @ (each state's best worth)`. State i's rows begin at `firsts[i]`."""
    owners = np.repeat(np.arange(len(firsts)), np.diff([*firsts, len(constants)]))
    identity = sparse.eye_array(len(firsts), format="csr")
    chosen = firsts
    while True:
        worth = constants + moves @ np.atleast_1d(spsolve(identity - moves[chosen], constants[chosen]))
        best = np.lexsort((-worth, owners))[firsts]
        improves = worth[best] > worth[chosen] + 1e-9
        if not improves.any():
            return chosen.tolist(), worth.tolist()
        chosen = np.where(improves, best, chosen)
