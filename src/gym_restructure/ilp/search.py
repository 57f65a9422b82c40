"""Best-first search, from general to specific, for the best clause that covers one example."""

import math
from collections import defaultdict
from heapq import heappop, heappush
from typing import Any

from gym_restructure.ilp.bottom import Literal
from gym_restructure.ilp.comparisons import best_comparisons
from gym_restructure.ilp.components import Component
from gym_restructure.ilp.lattice import ClauseNode, Lattice, Part
from gym_restructure.ilp.scoring import RuleScorer

# Shares of `nodes`: the least that is spent on finding a first acceptable clause, and on bettering one.
_LEAST_TO_FIND, _LEAST_TO_BETTER = 0.25, 0.05
_LEADERS = 2
_VALUES_PER_NODE = 400  # To look at this many values for a threshold counts as trying a clause.


class ClauseSearch:
    """One search, in which two queues take turns.

    One holds the clauses by FOIL's gain. It soon finds a good rule, whose score then prunes the rest.
    The other holds the shortest first, so that a literal which only pays off later is not overlooked.

    Attributes:
        best: The acceptable clause with the highest score, if any beats the `score` given at the start.
        leaders: For each length, the clauses with the highest gain, which thresholds may yet make the best.
    """

    def __init__(self, lattice: Lattice, scorer: RuleScorer, score: float, keep_leaders: bool) -> None:
        self.lattice, self.bottom, self.scorer, self.score = lattice, lattice.bottom, scorer, score
        self.best: ClauseNode | None = None
        self.leaders: dict[int, list[tuple[float, ClauseNode]]] = {}
        self._keep_leaders = keep_leaders
        self._promising: dict[int, bool] = {}  # For each clause tried, whether it covers enough positives.
        self._effort = 0  # Spent on thresholds, in clauses.
        self._shapes: set[frozenset[Component]] = set()
        self._by_gain: list[Any] = []
        self._by_length: defaultdict[int, list[Any]] = defaultdict(list)  # Each length has a heap by gain.
        self._max_length = math.inf if self.bottom.numbers else scorer.settings.clause_length
        self._consumers = [literal for literal in self.bottom.literals if literal.inputs]
        self._joint_inputs = {c.inputs for c in self._consumers if c.inputs.bit_count() > 1}
        self._available, negatives = scorer.weigh(lattice.root.positives, lattice.root.negatives)
        self._prior = scorer.purity(self._available, negatives)
        # The least that one more literal costs.
        self._step = scorer.cost(0 if self.bottom.numbers else 1, 1)
        self._budget = max(self._available / scorer.all_positives, _LEAST_TO_FIND) * scorer.settings.nodes

    def run(self) -> None:
        scorer, root, tried = self.scorer, self.lattice.root, self._promising
        self._consider(root)
        self._expand(root, [literal for literal in self.bottom.literals if not literal.inputs], 0)
        expanded, spent = set(), [0, 0]
        while len(tried) + self._effort < self._budget:
            turn = spent[1] < spent[0]
            if not (queue := self._shortest() if turn else self._by_gain):
                break
            _, _, p, parent, literal, part, siblings = heappop(queue)
            key = parent.key | literal.bit
            if key in expanded or p <= scorer.positives_needed(
                self.score, parent.cost + literal.cost + self._step
            ):
                continue
            expanded.add(key)
            node, before = parent.refined(literal, part), len(tried)
            if new := node.bound & ~parent.bound:
                enabled = [c for c in self._consumers if c.inputs & new]
                siblings = siblings + [c for c in enabled if not c.inputs & ~node.bound]
            self._expand(node, siblings, self._focus(parent, node))
            spent[turn] += len(tried) - before + 1
        self._shorten()

    def _shortest(self) -> list[Any]:
        # A clause is queued only after its parent, so the lengths are in order.
        return next(filter(None, self._by_length.values()), [])

    def _consider(self, node: ClauseNode) -> None:
        scorer = self.scorer
        p, n = scorer.weigh(node.positives, node.negatives)
        score = scorer.score(p, n) - node.cost
        if score > self.score and self.lattice.is_complete(node) and scorer.acceptable(p, n):
            self.best, self.score = node, score
            # Most of a search only confirms its best clause, so it goes on in proportion to what it could
            # still gain, as a share of all the positives.
            at_stake = (
                self._available - scorer.score(p, n) / scorer.settings.miss_cost
            ) / scorer.all_positives
            nodes = scorer.settings.nodes
            spent = len(self._promising) + self._effort
            self._budget = min(spent + max(at_stake / 2, _LEAST_TO_BETTER) * nodes, nodes)

    def _focus(self, parent: ClauseNode, node: ClauseNode) -> int:
        """The variables of which the next literal must have one, or 0 if any literal will do.

        A literal that excludes no negative is of use only through its variables. And if a clause has been
        expanded before with other variables, its unconnected refinements have been tried.
        """
        mask = node.body[-1].mask
        if node.negatives != parent.negatives or mask & self.bottom.outputs & ~parent.bound:
            shape = frozenset([part.component for part in node.parts])
            if shape not in self._shapes:
                self._shapes.add(shape)
                return 0
        focus = mask
        for inputs in self._joint_inputs:
            if inputs & mask:
                focus |= inputs
        return focus

    def _expand(self, node: ClauseNode, candidates: list[Literal], focus: int) -> None:
        """Try each candidate on `node`. One that leaves too few positives is not offered to its children."""
        scorer, tried, join = self.scorer, self._promising, self.lattice.join
        settings, weigh, weigh_negatives = (
            scorer.settings,
            scorer.data.weigh_positives,
            scorer.data.weigh_negatives,
        )
        room = settings.clause_length - node.length
        if self.bottom.numbers:
            comparisons, values = best_comparisons(node, self.bottom, scorer)
            candidates = candidates + comparisons
            self._effort += values // _VALUES_PER_NODE
            may_read = len(node.body) + 1 - node.length < 2 * settings.max_thresholds
            candidates = [c for c in candidates if (room if c.length else may_read)]
        elif not room:
            return
        is_last = room == 1 and not self.bottom.numbers and not self._keep_leaders
        must_be_pure = is_last and scorer.noise < scorer.unit
        needed = scorer.positives_needed(self.score, node.cost + self._step)
        own, bound, positives = node.key, node.bound, node.positives
        siblings: list[Literal] = []
        for literal in candidates:
            key = own | literal.bit
            if key in tried or (focus and not literal.mask & focus):
                if not is_last and key != own and tried.get(key, True):
                    siblings.append(literal)
                continue
            tried[key] = False
            if literal.mask & bound and weigh(positives & literal.relation.possible) <= needed:
                continue
            if (part := join(node, literal)) is None:
                continue
            cover = part.component.cover
            negatives = node.negatives & cover
            if (must_be_pure and negatives) or (p := weigh(positives & cover)) <= needed:
                continue
            n = weigh_negatives(negatives)
            if n <= scorer.noise and settings.miss_cost * p - n > self.score and scorer.is_confident(p, n):
                self._consider(node.refined(literal, part))
                needed = scorer.positives_needed(self.score, node.cost + self._step)
            tried[key] = True
            if is_last:
                continue
            if literal.mask or negatives != node.negatives:
                siblings.append(literal)
                self._enqueue(p, n, node, literal, part, siblings)

    def _enqueue(
        self, p: float, n: float, node: ClauseNode, literal: Literal, part: Part, siblings: list[Literal]
    ) -> None:
        gain = p * (self.scorer.purity(p, n) - self._prior) - node.cost - literal.cost
        has_room = node.length + literal.length < self._max_length
        if has_room and (n or not self._completes(node, literal)):
            # The count of clauses tried is unique, so no comparison of entries reaches past it.
            entry = (-gain, len(self._promising), p, node, literal, part, siblings)
            heappush(self._by_gain, entry)
            heappush(self._by_length[len(node.body)], entry)
        if self._keep_leaders and self._completes(node, literal):
            leaders = self.leaders.setdefault(len(node.body), [])
            if len(leaders) < _LEADERS or gain > leaders[-1][0]:
                leaders.append((gain, node.refined(literal, part)))
                leaders.sort(key=lambda leader: -leader[0])
                del leaders[_LEADERS:]

    def _completes(self, node: ClauseNode, literal: Literal) -> bool:
        return self.bottom.is_complete(node.key | literal.bit, node.bound | literal.mask)

    def _shorten(self) -> None:
        """Drop any literal of the best clause that later ones have made needless."""
        for literal in self.best.body[::-1] if self.best else ():
            assert self.best
            if shorter := self.lattice.build(other for other in self.best.body if other is not literal):
                self._consider(shorter)
