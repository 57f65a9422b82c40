"""Which untried action to try first: one like those that have helped before."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from gym_restructure.ilp import Struct, Term
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.coordinates import Coordinates, Point, moved
from gym_restructure.repairing.models.graph import Node


class ActionPriors:
    """Rates a detour by the record of its kind.

    A kind is a pair of actions, the old one and the other. In a relational env objects are told only by their
    place in the old action, so `putdown(a)` for `stack(a,b)` and `putdown(c)` for `stack(c,d)` are one kind.
    """

    def __init__(self, log: Log, coordinates: Coordinates) -> None:
        self._log, self._coordinates = log, coordinates
        self._effects: defaultdict[int, set[Point]] = defaultdict(set)
        self._terms = [log.actions.term(choice) for choice in log.actions.choices]
        self._tries: Counter[Hashable] = Counter()
        self._wins: Counter[Hashable] = Counter()
        self._used: Counter[int] = Counter()
        self._idle: Counter[int] = Counter()
        self._old_choices: set[int | None] = set()
        self._useful: dict[int, None] = {}
        self._untried: dict[Node, list[int]] = {}
        self._pending: list[tuple[Hashable, Node, int]] = []

    def shortlist(self, node: Node, is_known: Callable[[int], bool]) -> list[int]:
        """The untried actions worth rating. Of many plain ones: those used elsewhere, and the next few."""
        log = self._log
        if log.describer.is_relational or len(self._terms) <= constants.MANY_ACTIONS:
            return [action for action in log.actions.legal(node.mask) if not is_known(action)]
        if node not in self._untried:
            self._untried[node] = log.actions.legal(node.mask)[::-1]
        rest = self._untried[node]
        rest[-2 * constants.MANY_ACTIONS :] = [
            action for action in rest[-2 * constants.MANY_ACTIONS :] if action not in node.edges
        ]
        useful = (each for each in self._useful if log.actions.allows(log.actions.choices[each], node.mask))
        return [action for action in (*useful, *rest[: -constants.MANY_ACTIONS : -1]) if not is_known(action)]

    def best(self, node: Node, actions: list[int], works_from: Callable[[Node], bool]) -> tuple[float, int]:
        """Return the most promising of `actions` in `node`, after its promise, which is from 0 to 1."""

        def promise(action: int) -> float:
            plain, target = self._promise(node, action), self._likely_target(node, action)
            if target is None or action == node.old:
                return plain
            # A move to a state that is already known is worth trying only if success is known from there.
            return max(plain, 0.9) if works_from(target) else 0.2 * plain

        return max(((promise(action), action) for action in actions), key=lambda pair: pair[0])

    def _likely_target(self, node: Node, action: int) -> Node | None:
        """Where the action would lead, if it has always changed the features in the same way."""
        if len(self._effects[action]) != 1 or not self._coordinates.tell_states_apart():
            return None
        (effect,) = self._effects[action]
        return self._coordinates.node_at(moved(self._coordinates.of(node), effect))

    def _promise(self, node: Node, action: int) -> float:
        if action == node.old:
            return 1.0
        kind, prior = self._kind(node, action)
        if not self._log.describer.is_relational:
            # An action that the old policy never takes, or that seldom does anything, is an unlikely fix.
            prior *= (1.0 if action in self._old_choices else 0.5) * (
                1 - self._idle[action] / (self._used[action] + 1)
            )
        return (2 * prior + self._wins[kind]) / (2 + self._tries[kind])

    def _kind(self, node: Node, action: int) -> tuple[Hashable, float]:
        assert node.old is not None
        old, new = self._terms[node.old], self._terms[action]
        if not (self._log.describer.is_relational and isinstance(old, Struct) and isinstance(new, Struct)):
            return (old, new), 0.6
        places: tuple[Term, ...] = tuple(old.args.index(arg) if arg in old.args else -1 for arg in new.args)
        # A fix tends to handle the same objects in the same roles.
        changes = sum(2 if place == -1 else place != own for own, place in enumerate(places))
        return (old.functor, new.functor, places), 0.6 * 0.7**changes

    def note_try(self, node: Node, action: int) -> None:
        kind, _ = self._kind(node, action)
        self._tries[kind] += 1
        self._pending.append((kind, node, action))

    def note_trial(self, trial: Trial) -> None:
        if trial.is_good:
            # A try that the user overrode, or did not take, has left no edge.
            self._wins.update(
                kind
                for kind, node, action in self._pending
                if action in node.edges and node not in node.edges[action].outcomes
            )
        self._pending.clear()
        has_places = self._coordinates.tell_states_apart()
        for node, action, after in zip(trial.path, trial.episode.actions, trial.path[1:], strict=False):
            index = self._log.actions.index(action)
            self._old_choices.add(node.old)
            if trial.is_good:
                self._useful[index] = None
            self._used[index] += 1
            self._idle[index] += after is node
            if has_places and after is not node:
                self._effects[index].add(moved(self._coordinates.of(after), self._coordinates.of(node), -1))
