"""Guessing what an action does in one state from what it does in others: ice is slippery everywhere.

An effect is a change in the features. Each action has its chances of each effect, and in some states an
effect is blocked, as by a wall. The guesses are used only where they fit what was seen.
"""

import math
from collections import Counter, defaultdict

from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.coordinates import Coordinates, Point, moved
from gym_restructure.repairing.models.graph import Edge, Ending, Node


def informed_edges(log: Log, coordinates: Coordinates) -> dict[Node, dict[int, Edge]]:
    """Return every legal action's edge with the guess added to it, or nothing if guesses do not fit."""
    graph = log.graph
    if (
        not graph.is_random
        or len(graph.nodes) > constants.GUESSED_STATES
        or not coordinates.tell_states_apart()
    ):
        return {}
    effects = _Effects(log, coordinates)
    if len(effects.chances) > constants.MAX_EFFECTS:
        return {}
    guesses = {node: effects.guesses(node) for node in graph.nodes.values() if node.edges}
    if not _fit(guesses):
        return {}
    usual_reward = sorted(edge.total_reward / edge.count for node in guesses for edge in node.edges.values())
    return {
        node: {
            action: _blend(node.edges.get(action, Edge()), guess, usual_reward[len(usual_reward) // 2])
            for action, guess in by_action.items()
        }
        for node, by_action in guesses.items()
    }


Guess = dict[Node | Ending, float]


class _Effects:
    def __init__(self, log: Log, coordinates: Coordinates) -> None:
        self._log, self._coordinates = log, coordinates
        self._outcome_at: dict[Point, Node | Ending] = {}
        self._seen: dict[Node, defaultdict[Point, Counter[int]]] = {}
        for node in log.graph.nodes.values():
            self._seen[node] = defaultdict(Counter)
            for action, edge in node.edges.items():
                for outcome, count in edge.outcomes.items():
                    place = coordinates.of(outcome)
                    self._outcome_at[place] = outcome
                    if outcome is not node:
                        self._seen[node][moved(place, coordinates.of(node), -1)][action] += count
        happened: defaultdict[Point, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        tried: defaultdict[Point, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for node, seen in self._seen.items():
            for effect, counts in seen.items():
                for action, edge in node.edges.items():
                    # Only states where the effect is not blocked count, less the one try that showed it.
                    first = counts[action] / counts.total()
                    happened[effect][action] += counts[action] - first
                    tried[effect][action] += edge.count - first
        self.chances = {
            effect: {
                action: (happened[effect][action] + 0.25) / (count + 1) for action, count in counts.items()
            }
            for effect, counts in tried.items()
        }

    def guesses(self, node: Node) -> dict[int, Guess]:
        guesses: dict[int, Guess] = {
            action: defaultdict(float) for action in self._log.actions.legal(node.mask)
        }
        for effect, chances in self.chances.items():
            target = self._outcome_at.get(moved(self._coordinates.of(node), effect))
            is_open = 1.0
            if effect not in self._seen[node]:
                prior = constants.OPEN_TO_UNKNOWN if target is None else constants.OPEN_TO_KNOWN
                unseen = prior * math.prod(
                    (1 - chances.get(a, 0)) ** edge.count for a, edge in node.edges.items()
                )
                is_open = unseen / (unseen + 1 - prior)
            for action, guess in guesses.items():
                guess[target or _UNKNOWN] += is_open * chances.get(action, 0.25)
        for guess in guesses.values():
            total = sum(guess.values())
            guess[node] += max(1 - total, 0)
            guess.update({outcome: chance / max(total, 1) for outcome, chance in guess.items()})
        return guesses


_UNKNOWN = Node(0, None)


def _fit(guesses: dict[Node, dict[int, Guess]]) -> bool:
    """Whether the guesses foretell outcomes nearly as well as each edge's own record does."""
    guessed = own = 0.0
    for node, by_action in guesses.items():
        for action, edge in node.edges.items():
            if edge.count > 1 and action in by_action:
                guessed += sum(
                    count * by_action[action].get(each, 0) for each, count in edge.outcomes.items()
                )
                own += sum(count * (count - 1) for count in edge.outcomes.values()) / (edge.count - 1)
    return guessed >= 0.8 * own > 0


def _blend(edge: Edge, guess: Guess, usual_reward: float) -> Edge:
    outcomes = Counter(edge.outcomes)
    outcomes.update({outcome: constants.GUESS_WEIGHT * chance for outcome, chance in guess.items()})
    reward = edge.total_reward / edge.count if edge.count else usual_reward
    return Edge(edge.count + constants.GUESS_WEIGHT, reward * (edge.count + constants.GUESS_WEIGHT), outcomes)
