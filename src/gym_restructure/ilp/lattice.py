"""The clauses between the most general one and a bottom clause, and what each of them covers."""

from collections.abc import Iterable
from typing import NamedTuple

from gym_restructure.ilp.bottom import Bottom, Literal
from gym_restructure.ilp.components import Component, TooManyRows
from gym_restructure.ilp.relations import StoredRelation


class Part(NamedTuple):
    """A component of a body: the sets of its literals and its variables, and the variable in each column."""

    component: Component
    literals: int
    mask: int
    columns: tuple[int, ...]


class ClauseNode:
    """A clause, with the examples that it covers among those that still count.

    Attributes:
        key: The set of its literals.
        bound: The set of their variables.
    """

    __slots__ = ("body", "bound", "cost", "key", "length", "negatives", "parts", "positives")

    def __init__(self, positives: int, negatives: int, cost: float) -> None:
        self.positives, self.negatives, self.cost = positives, negatives, cost
        self.body: tuple[Literal, ...] = ()
        self.parts: list[Part] = []
        self.key = self.bound = 0
        self.length = 1

    def refined(self, literal: Literal, part: Part) -> ClauseNode:
        cover, mask = part.component.cover, literal.mask
        child = ClauseNode(self.positives & cover, self.negatives & cover, self.cost + literal.cost)
        child.body, child.length = (*self.body, literal), self.length + literal.length
        child.key, child.bound = self.key | literal.bit, self.bound | mask
        child.parts = [other for other in self.parts if not other.mask & mask]
        child.parts.append(part)
        return child


class Lattice:
    """Refines clauses with the literals of one bottom clause."""

    def __init__(self, bottom: Bottom, empty: Component, positives: int, negatives: int) -> None:
        self.bottom = bottom
        self.root = ClauseNode(positives & bottom.fitting, negatives & bottom.fitting, bottom.cost)
        self._nothing = Part(empty, 0, 0, ())
        self._parts: dict[int, Part | None] = {}

    def join(self, node: ClauseNode, literal: Literal) -> Part | None:
        """The component that `literal` makes with those of `node` that it touches, unless it is too large."""
        key, mask = literal.bit, literal.mask
        if mask & node.bound:
            for part in node.parts:
                if part.mask & mask:
                    key |= part.literals
        if key not in self._parts:
            touched = [part for part in node.parts if part.mask & mask] or [self._nothing]
            try:
                if len(touched) > 1:
                    self._parts[key] = self._bridge(node, touched, literal)
                else:
                    self._parts[key] = self._extend(touched[0], literal)
            except TooManyRows:
                self._parts[key] = None
        return self._parts[key]

    def _extend(self, part: Part, literal: Literal) -> Part:
        key, columns = part.literals | literal.bit, part.columns
        extended = self._parts.get(key)
        if extended is None:
            links = []
            for variable in literal.variables:
                if part.mask >> variable & 1:
                    links.append(columns.index(variable))
                else:
                    links.append(-1)
                    columns += (variable,)
            component = part.component.extended(literal.relation, tuple(links))
            extended = self._parts[key] = Part(component, key, part.mask | literal.mask, columns)
        return extended

    def _bridge(self, node: ClauseNode, touched: list[Part], literal: Literal) -> Part:
        part = max(touched, key=lambda part: part.literals.bit_count())
        others = [other for other in touched if other is not part]
        rest = sum(other.literals for other in others)
        pending = [literal, *(other for other in node.body if other.bit & rest)]
        if all(isinstance(other.relation, StoredRelation) for other in pending):
            # Facts can be joined in any order, so take one that needs no cross product.
            while pending:
                pending.remove(following := next(other for other in pending if other.mask & part.mask))
                part = self._extend(part, following)
            return part
        for component, literals, mask, columns in others:
            both = part.component.beside(component)
            part = Part(both, part.literals | literals, part.mask | mask, part.columns + columns)
        return self._extend(part, literal)

    def build(self, body: Iterable[Literal]) -> ClauseNode | None:
        """The clause with these literals in this order, if each finds its inputs bound."""
        node = self.root
        for literal in body:
            part = None if literal.inputs & ~node.bound else self.join(node, literal)
            if part is None:
                return None
            node = node.refined(literal, part)
        return node

    def is_complete(self, node: ClauseNode) -> bool:
        return self.bottom.is_complete(node.key, node.bound)

    def cover(self, node: ClauseNode) -> int:
        """All the examples that a clause covers, whether or not they still count."""
        cover = self.bottom.fitting
        for part in node.parts:
            cover &= part.component.cover
        return cover
