"""Everything seen so far of an env whose states recur, as a graph of counts."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from gym_restructure.core.episodes import Episode
from gym_restructure.core.policies import Mask
from gym_restructure.core.spaces import key_function
from gym_restructure.fixes.rules import digest
from gym_restructure.repairing.blame import blame


@dataclass(eq=False)
class Ending:
    """One way for an episode to terminate. `value` is 1 if that has ever been a success."""

    node: Node
    value: float = 0.0


@dataclass(eq=False)
class Edge:
    """What one action has done in one state."""

    count: int = 0
    total_reward: float = 0.0
    outcomes: Counter[Node | Ending] = field(default_factory=Counter)


@dataclass(eq=False)
class Node:
    """A state. `old` is the old policy's action there, by index, or None until an action is taken there."""

    key: int
    observation: Any
    old: int | None = None
    mask: Mask | None = None
    edges: dict[int, Edge] = field(default_factory=dict)
    blame: float = 0.0
    episodes: int = 0
    _unlike: dict[Any, int] = field(default_factory=dict)
    _compared: int = 0

    def distinct_edges(self) -> dict[int, Edge]:
        """The old action's edge, and one for each other thing that was seen to happen."""
        for action in itertools.islice(reversed(self.edges), max(len(self.edges) - self._compared, 0)):
            edge = self.edges[action]
            self._unlike.setdefault((*edge.outcomes, edge.total_reward / edge.count), action)
        self._compared = len(self.edges)
        return {each: self.edges[each] for each in (self.old, *self._unlike.values()) if each in self.edges}


def _disagreement(outcomes: Counter[Node | Ending]) -> float:
    """The chance that two of the counted outcomes differ."""
    total = outcomes.total()
    return 1 - sum(count * (count - 1) for count in outcomes.values()) / (total * (total - 1))


class Graph:
    def __init__(self, observation_space: Any) -> None:
        self._key = key_function(observation_space)
        self.nodes: dict[int, Node] = {}
        self.starts: Counter[Node] = Counter()
        self._endings: dict[tuple[int, bool], Ending] = {}
        self._by_history: defaultdict[tuple[Edge | None, Edge], Counter[Node | Ending]] = defaultdict(Counter)
        self.steps = 0
        self._usual_reward = 0.0
        self._retried_edges = 0
        self._branching_edges = 0

    @property
    def noise(self) -> float:
        """Of the actions tried more than once in a state, the share that has had several outcomes."""
        return self._branching_edges / max(self._retried_edges, 1)

    @property
    def is_random(self) -> bool:
        """Whether so many outcomes vary that one episode proves nothing, and loops are left by chance."""
        return self.noise >= 0.2

    @property
    def hides_state(self) -> bool:
        """Whether the step before helps to predict an outcome: then one observation hides several states."""
        if not self.is_random:
            return False
        with_history = without = 0.0
        for (_, edge), outcomes in self._by_history.items():
            if (count := outcomes.total()) > 1:
                with_history += count * _disagreement(outcomes)
                without += count * _disagreement(edge.outcomes)
        return with_history < 0.9 * without - 2 * math.sqrt(without)

    def node(self, observation: Any) -> Node:
        key = digest(self._key(observation))
        if key not in self.nodes:
            self.nodes[key] = Node(key, observation)
        return self.nodes[key]

    def count(self, source: Node, action: int, outcome: Node | Ending, reward: float, times: int = 1) -> None:
        """Count a step or, with `times=-1`, take one back."""
        edge = source.edges.setdefault(action, Edge())
        self._retried_edges -= edge.count > 1
        self._branching_edges -= len(edge.outcomes) > 1
        self.steps += times
        edge.count += times
        edge.total_reward += times * reward
        edge.outcomes[outcome] += times
        if not edge.outcomes[outcome]:
            del edge.outcomes[outcome]
        self._retried_edges += edge.count > 1
        self._branching_edges += len(edge.outcomes) > 1
        if not edge.count:
            del source.edges[action]
            source._compared = min(source._compared, len(source.edges))

    def likely_reward(self, source: Node, action: int) -> float:
        edge = source.edges.get(action)
        return self._usual_reward if edge is None else edge.total_reward / edge.count

    def add_episode(self, path: list[Node], actions: list[int], episode: Episode) -> None:
        last = self._ending(path[-1], episode) if episode.terminated else path[-1]
        before = None
        outcomes: list[Node | Ending] = [*path[1:-1], last]
        for source, action, outcome, reward in zip(path, actions, outcomes, episode.rewards, strict=False):
            self.count(source, action, outcome, reward)
            self._by_history[before, source.edges[action]][outcome] += 1
            before = source.edges[action]
        if running := episode.rewards[: len(episode) - episode.terminated]:
            self._usual_reward = statistics.median(running)

    def _ending(self, last: Node, episode: Episode) -> Ending:
        # The last observation alone may not tell a win from a loss.
        return self._endings.setdefault((last.key, episode.rewards[-1] > 0), Ending(last))

    def add_verdict(self, path: list[Node], episode: Episode, succeeded: bool) -> None:
        """Learn from how an episode ended: what its ending is worth, and which states to suspect."""
        self.starts[path[0]] += 1
        suspicion = dict.fromkeys(path[:-1], 0.0)
        if not succeeded:
            steps = blame(episode, path)
            for node, share in zip(path, steps.tolist(), strict=False):
                suspicion[node] = max(suspicion[node], share)
        if episode.terminated:
            ending = self._ending(path[-1], episode)
            # After an earlier penalty even the right ending is a failure, so it keeps some worth.
            ending.value = max(ending.value, 1.0 if succeeded else 0.5 * (steps[-1] < 1))
        for node, share in suspicion.items():
            node.episodes += 1
            # Without noise one success clears a state. With noise, only a run of them does.
            if self.noise == 0:
                node.blame = 0.0 if succeeded else max(node.blame, share)
            else:
                node.blame += (share - node.blame) / min(node.episodes, 1 + 8 * self.noise)
