"""Finding fixes where states recur: try detours at the blamed states, plan on what they showed, learn rules.

Detours are taken on the way, within an episode, so this needs no replays.
"""

from collections import Counter
from typing import Any

import numpy as np

from gym_restructure.core.policies import Mask
from gym_restructure.fixes import NO_FIX, Fix, Steps
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.coordinates import Coordinates
from gym_restructure.repairing.models.graph import Edge, Node
from gym_restructure.repairing.models.planning import Option, Plan
from gym_restructure.repairing.proposers.action_priors import ActionPriors
from gym_restructure.repairing.proposers.induction import fix_for
from gym_restructure.repairing.proposers.route import Route
from gym_restructure.repairing.protocol import Play, Proposal, Proposer, idle_until, idle_until_steps, play


def explore(log: Log) -> Proposer:
    """Explore from the last failure until a way is known, or, with noise, while exploring promises more."""
    graph = log.graph

    def suits() -> bool:
        return log.states_recur and not graph.hides_state and any(t.is_good is False for t in log.mapped)

    yield from idle_until(suits)
    explorer = _Explorer(log)
    fruitless = 0
    while fruitless < constants.FRUITLESS_ROUNDS:
        if fruitless and graph.is_random:
            # With noise the plan gets better with every step, whoever takes it.
            yield from idle_until_steps(log, constants.REFIT_GROWTH * log.steps)
            explorer.doubt_luck()
        yield from idle_until(suits)
        failure = next(trial for trial in reversed(log.mapped) if trial.is_good is False)
        for _ in range(constants.RETRIES):
            if graph.is_random or not log.budget or explorer.knows_a_way(failure):
                break
            trial = yield from play(explorer.request(failure.episode.seed if log.replays else None))
            failure = failure if log.replays or not trial.path else trial
        until = min(2 * log.steps + 500, log.last_call)
        while graph.is_random and log.steps < until and explorer.has_hopes() and not graph.hides_state:
            yield from play(explorer.request(None))
        previous = explorer.fix
        explorer.learn_fix()
        if not log.has_seen_good and not explorer.has_hopes():
            explorer.doubt_luck()
        is_news = explorer.fix != previous and not graph.is_random
        fruitless = 0 if is_news or explorer.has_hopes() else fruitless + 1
        predicted = 1.0 if log.objective.is_success and not graph.is_random else None
        yield Proposal(explorer.fix, predicted, supersedes=graph.is_random)


class _Explorer:
    def __init__(self, log: Log) -> None:
        self._log, self._graph = log, log.graph
        self._coordinates = Coordinates(log)
        self._priors = ActionPriors(log, self._coordinates)
        self._route = Route(log, self._coordinates)
        self._planned_at = self._noted = self._inductions = self._learned_at = 0
        self._fixes: dict[Node, int] = {}
        self._hopes: tuple[Route | None, bool] = None, False
        self._least_samples = 1
        self._adopt(NO_FIX)

    def _adopt(self, fix: Fix) -> None:
        self.fix = fix
        # With noise, a rule that reaches too far would hide from us how well the old action does there.
        self._followed = NO_FIX if self._graph.is_random else fix
        self._usual: dict[Node, int] = {}

    def _current_route(self) -> Route:
        """Take in the episodes played since the last call, by whichever proposer."""
        # With noise one episode changes little, and planning after each of many short ones is slow.
        is_stale = self._log.steps > (1.02 if self._graph.is_random else 1) * self._planned_at
        if is_stale:
            self._planned_at = self._log.steps
            for trial in self._log.mapped[self._noted :]:
                self._priors.note_trial(trial)
            self._noted = len(self._log.mapped)
            earlier, self._route = self._route, Route(self._log, self._coordinates)
            for node in self._route.values if self._graph.noise == 0 else ():
                if self._route.works_from(node) and not earlier.works_from(node):
                    node.blame = 0.0
        return self._route

    def knows_a_way(self, failure: Trial) -> bool:
        """Whether the route leads from the start of `failure` to success, by other actions than it took."""
        route = self._current_route()
        taken = zip(failure.path, map(self._log.actions.index, failure.episode.actions), strict=False)
        followed = all(route.actions.get(node) == action for node, action in taken)
        return route.works_from(failure.path[0]) and (not followed or bool(failure.is_good))

    def has_hopes(self) -> bool:
        """Whether exploring promises markedly more than the route gives."""
        route = self._current_route()
        if self._hopes[0] is not route:
            self._hopes = route, self._weigh_hopes(route)
        return self._hopes[1]

    def _weigh_hopes(self, route: Route) -> bool:
        frontier = constants.UNTRIED_TRUST if self._graph.is_random else 0.0
        hopeful = route.planner.solve(
            route.starts, self._hopeful_options, frontier, constants.PLANNED_STATES
        ).values
        known = sum(route.values[start] for start in route.starts)
        return sum(hopeful[start] for start in route.starts) > constants.WORTHWHILE * known + 1e-9

    def doubt_luck(self) -> None:
        """All has been tried in vain. That may have been bad luck, or else the task may be to last."""
        self._log.hopes_to_survive |= self._least_samples > 1 and not self._log.has_seen_good
        self._least_samples = min(self._least_samples + 1, constants.MOST_SAMPLES_IN_VAIN)
        self._hopes = None, False

    def learn_fix(self) -> None:
        """Generalise the route's departures from the old policy."""
        # Learning takes longer as demonstrations pile up, so it is done ever less often.
        if self._inductions >= constants.PROMPT_INDUCTIONS and self._log.steps < 1.05 * self._learned_at:
            return
        fixes, keeps = self._current_route().departures()
        if (
            fixes != self._fixes
            or self._graph.is_random
            or any(self._usual_action(n) != n.old for n in keeps)
        ):
            self._fixes, self._inductions, self._learned_at = fixes, self._inductions + 1, self._log.steps
            self._adopt(fix_for(self._log, fixes, keeps))

    def request(self, seed: int | None) -> Play:
        self._current_route()
        self._plan: Plan | None = None
        self._hoped: dict[Node, float] = {}
        self._revisions = 0
        self._taken: Counter[tuple[Node, int]] = Counter()
        self._steps: list[tuple[Node, Option]] = []
        return Play(
            "Exploring where the old policy fails", explore=self._choose, seed=seed, learns_online=True
        )

    def _choose(self, observation: Any, old_action: Any, mask: Mask | None) -> Any:
        node = self._graph.node(observation)
        if self._steps:
            self._react(node)
        if not node.edges:
            option = Option(self._usual_action(node), doubt=1.0)
        else:
            if self._plan is None or node not in self._plan.options:
                self._plan = self._plan_from(node)
            option = self._plan.options[node]
        self._taken[node, option.action] += 1
        if self._taken[node, option.action] > constants.MOST_REPEATS and self._may_be_misled:
            # The plan waits for an outcome that belongs to another state that looks the same.
            legal = self._log.rng.permutation(self._log.actions.legal(mask)).tolist()
            option = Option(min(legal, key=lambda action: self._taken[node, action]), doubt=1.0)
            self._taken[node, option.action] += 1
        if option.action not in node.edges and option.action != self._usual_action(node):
            self._priors.note_try(node, option.action)
        self._steps.append((node, option))
        return self._log.actions.choices[option.action]

    def _plan_from(self, node: Node) -> Plan:
        """Plan far ahead at times. In between, revise only the nearest states, which is much quicker."""
        limit = (
            constants.NEARBY_STATES
            if self._revisions % constants.FULL_PLAN_EVERY
            else constants.PLANNED_STATES // 3
        )
        plan = self._route.planner.solve(
            [node], self._hopeful_options, constants.UNTRIED_TRUST, limit, self._hoped
        )
        self._hoped |= plan.values
        self._revisions += 1
        return plan

    @property
    def _may_be_misled(self) -> bool:
        """Whether a few outcomes vary, as they do under a partial view, and staying in a loop is no aim."""
        return self._graph.noise > 0 and not self._graph.is_random and not self._log.timeouts_succeed

    def _react(self, node: Node) -> None:
        """Blame a loop as soon as it closes, and plan again when the last step taught something."""
        last, option = self._steps[-1]
        edge = last.edges.get(option.action)
        if (
            option.doubt > 0
            and edge is not None
            and (edge.count.bit_count() == 1 or edge.count >= self._samples(edge))
        ):
            self._plan = None
        if not node.edges and option.action != self._usual_action(last):
            node.blame = max(
                node.blame, constants.BLAME_FADE * last.blame
            )  # A detour may need more steps than one.
        loop = []
        for earlier, taken in reversed(
            () if self._graph.is_random or self._log.timeouts_succeed else self._steps
        ):
            if taken.action != self._usual_action(earlier):
                break
            loop.append(earlier)
            if earlier is node:
                for member in loop:
                    member.blame = 1.0
                self._plan = None
                break

    def _usual_action(self, node: Node) -> int:
        if node not in self._usual:
            assert node.old is not None
            actions = self._log.actions
            steps = Steps.of_one(self._log.describer, node.observation, node.mask)
            old_action = np.array([actions.choices[node.old]])
            self._usual[node] = int(
                actions.rows(self._followed.apply(steps, [None], lambda _: old_action)[0])[0, 0]
            )
        return self._usual[node]

    def _samples(self, edge: Edge) -> float:
        return self._least_samples + constants.NOISY_SAMPLES * (
            1.0 if len(edge.outcomes) > 1 else self._graph.noise
        )

    def _hopeful_options(self, node: Node) -> list[Option]:
        """What is known, and beside it what little-tried actions are hoped to give: more where blame lies."""
        route = self._route
        edges, value = route.edges(node), route.values.get(node, 0.0)
        gain = (1 - value) * max(node.blame, 0.0 if route.works_from(node) else constants.LEAST_BLAME)
        if self._graph.is_random:
            # Even where nothing goes wrong, another action may lead more surely to the best neighbour.
            neighbours = [each for edge in node.edges.values() for each in edge.outcomes]
            best = max(
                (route.values.get(each, 0.0) for each in neighbours if isinstance(each, Node)), default=0.0
            )
            gain = max(gain, 2 * (best - value))
        options = []
        for action, edge in edges.items():
            options.append(Option(action, edge))
            if (doubt := 1 - edge.count / self._samples(edge)) > 0:
                options.append(Option(action, edge, doubt, value + gain / 2))
        usual = self._usual_action(node)
        if usual not in edges:
            options.append(Option(usual, None, 1.0, constants.UNTRIED_TRUST))
        if untried := self._priors.shortlist(
            node, lambda each: each in node.edges or each in edges or each == usual
        ):
            promise, action = self._priors.best(node, untried, route.works_from)
            options.append(Option(action, None, 1.0, value + gain * promise))
        return options
