"""The best way through what is known, and where it must depart from the old policy."""

from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.coordinates import Coordinates
from gym_restructure.repairing.models.effects import informed_edges
from gym_restructure.repairing.models.graph import Edge, Node
from gym_restructure.repairing.models.planning import Option, Planner


class Route:
    def __init__(self, log: Log, coordinates: Coordinates) -> None:
        self._graph = log.graph
        self.starts = list(
            dict.fromkeys(trial.path[0] for trial in log.mapped[: -3 * constants.PLANNED_STARTS : -1])
        )[: constants.PLANNED_STARTS]
        self.planner = Planner(log)
        self._informed = informed_edges(log, coordinates)
        plan = self.planner.solve(self.starts, self._options, 0.0, constants.PLANNED_STATES)
        self.values = plan.values
        self.actions = {node: option.action for node, option in plan.options.items()}

    def edges(self, node: Node) -> dict[int, Edge]:
        if len(node.edges) > constants.MANY_ACTIONS and self._graph.noise == 0:
            return node.distinct_edges()
        return self._informed.get(node, node.edges)

    def works_from(self, node: Node) -> bool:
        return self.values.get(node, 0.0) > 1e-6

    def _options(self, node: Node) -> list[Option]:
        # With noise, a detour must earn its place: it is charged a fraction of an unseen failure.
        unseen = self._graph.noise * (0.03 if self._informed else 0.3)
        options = [
            Option(action, edge, 0.0 if action == node.old else unseen / (edge.count + unseen))
            for action, edge in self.edges(node).items()
        ]
        return sorted(options, key=lambda option: option.action != node.old)

    def departures(self) -> tuple[dict[Node, int], list[Node]]:
        """Return the action for each state that needs another, and the states that keep the old one."""
        working, reached = list(filter(self.works_from, self._graph.nodes.values())), self._reached()
        # Where a rule acted and the old action is untried, either may be right: such states teach nothing.
        fixes = {
            node: self.actions[node]
            for node in working
            if node in reached and self.actions[node] != node.old and node.old in node.edges
        }
        if not self._graph.is_random:
            return fixes, [node for node in working if self.actions[node] == node.old]
        fixes = self._needed(fixes)
        return fixes, [node for node in self.actions if node not in fixes]

    def _reached(self) -> set[Node]:
        reached, waiting = set(), list(self.starts)
        while waiting:
            node = waiting.pop()
            if node not in reached and node in self.actions:
                reached.add(node)
                outcomes = self.edges(node)[self.actions[node]].outcomes
                waiting += [outcome for outcome in outcomes if isinstance(outcome, Node)]
        return reached

    def _needed(self, fixes: dict[Node, int]) -> dict[Node, int]:
        """Drop, one by one, the departures that the route can do without."""
        best = self._value_with(fixes)
        for dropped in sorted(fixes, key=lambda node: node.episodes)[:60]:
            fewer = {node: action for node, action in fixes.items() if node is not dropped}
            if (lesser := self._value_with(fewer)) > best - constants.LEAST_DEPARTURE_GAIN:
                fixes, best = fewer, lesser
        return fixes

    def _value_with(self, fixes: dict[Node, int]) -> float:
        def only_option(node: Node) -> list[Option]:
            options = self._options(node)
            action = fixes.get(node, node.old if node.old in node.edges else self.actions.get(node))
            return [option for option in options if option.action == action] or options

        values = self.planner.solve(self.starts, only_option, 0.0, constants.PLANNED_STATES).values
        return sum(values[start] for start in self.starts) / len(self.starts)
