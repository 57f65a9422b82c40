"""States as points, so that what an action does in one can be compared with what it does in another."""

from itertools import islice

from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.graph import Ending, Node

Point = tuple[float, ...]


def moved(place: Point, by: Point, sign: int = 1) -> Point:
    return tuple(value + sign * change for value, change in zip(place, by, strict=True))


class Coordinates:
    """Each state's numeric features, worked out once."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._points: dict[Node, Point] = {}
        self._nodes: dict[Point, Node] = {}
        self._is_usable = not log.describer.is_relational

    def tell_states_apart(self) -> bool:
        """Take in new states. Say whether the features are few, and differ between any two states."""
        for node in self._new_nodes():
            values = self._log.describer.values(node.observation).values()
            place = self._points[node] = tuple(value for value in values if not isinstance(value, str))
            self._is_usable &= (
                len(place) <= constants.MAX_COORDINATES and self._nodes.setdefault(place, node) is node
            )
        return self._is_usable

    def _new_nodes(self) -> list[Node]:
        nodes = self._log.graph.nodes
        return (
            list(islice(reversed(nodes.values()), len(nodes) - len(self._points))) if self._is_usable else []
        )

    def of(self, outcome: Node | Ending) -> Point:
        return self._points[outcome.node if isinstance(outcome, Ending) else outcome]

    def node_at(self, place: Point) -> Node | None:
        return self._nodes.get(place)
