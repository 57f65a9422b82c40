"""How good a rule is, given the examples that earlier rules have left."""

import math
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.ilp.examples import Dataset
from gym_restructure.ilp.settings import Settings
from gym_restructure.prolog.terms import Clause


class ScoredClause(NamedTuple):
    """A clause, with the set of all the examples that it covers."""

    clause: Clause
    cover: int
    score: float = 0.0


class RuleScorer:
    """Judges a rule by the weights `p` and `n` of the positives and negatives it covers, also as arrays.

    Attributes:
        positives: The positives that no rule covers yet.
        negatives: The negatives that count against a new rule.
        unit: The least weight of an example.
    """

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.data, self.settings = data, settings
        self.positives, self.negatives = data.positives, data.negatives
        weights = np.concatenate([data.positive_weights, data.negative_weights])
        self.unit = float(weights[weights > 0].min(initial=1.0))
        self._tie = 1e-4 * self.unit * min(settings.miss_cost, 1)
        self.all_positives = data.weigh_positives(data.positives)
        self._slack = 1e-6 * self.unit  # For rounding in sums of weights.
        self.noise = math.inf if settings.noise is None else settings.noise + self._slack
        self._least_support = settings.min_support - self._slack

    def remove(self, cover: int) -> None:
        self.positives &= ~cover
        if self.settings.noise is None:
            self.negatives &= ~cover  # These false alarms are paid for already.

    def weigh(self, positives: int, negatives: int) -> tuple[float, float]:
        return self.data.weigh_positives(positives), self.data.weigh_negatives(negatives)

    def weigh_cover(self, cover: int) -> tuple[float, float]:
        """The weights of all the positives and negatives in a set, whether or not they still count."""
        return self.weigh(cover & self.data.positives, cover & self.data.negatives)

    def cost(self, length: int = 0, literals: int = 0, constants: int = 0) -> float:
        """What complexity takes from a score. Literals settle ties, and a constant counts as two."""
        return self.settings.literal_cost * length + self._tie * (literals + 2 * constants)

    def score(self, p: Any, n: Any) -> Any:
        return self.settings.miss_cost * p - n

    def is_confident(self, p: Any, n: Any) -> Any:
        return p >= self.settings.min_confidence * (p + n) - self._slack

    def tolerates(self, p: Any, n: Any) -> Any:
        """Whether the negatives are few enough."""
        return (n <= self.noise) & self.is_confident(p, n) & (self.score(p, n) > 0)

    def acceptable(self, p: Any, n: Any) -> Any:
        return (p >= self._least_support) & self.tolerates(p, n)

    def positives_needed(self, score: float, cost: float = 0) -> float:
        """The weight of positives that an acceptable rule with this cost must exceed to beat `score`."""
        # A hair more than breaks even, so that rounding never makes an equal clause look better.
        to_win = (score + cost + 0.01 * self._tie) / self.settings.miss_cost
        return to_win if to_win > self._least_support else self._least_support

    def purity(self, p: Any, n: Any, log: Any = math.log) -> Any:
        """The log of the share of positives. FOIL's gain from a refinement is `p` times the rise in this."""
        hits = self.settings.miss_cost * p + self._slack
        return log(hits / (hits + n + 0.1 * self.unit))
