"""What the learner may try, and which rules it accepts."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal


@dataclass(frozen=True)
class Settings:
    """Bounds on the search, and the tests that a rule must pass. Examples are counted by weight.

    A rule's score is `miss_cost` times its positives, less its negatives, and must be above zero. Ties go to
    the shorter rule, a constant counting as two literals. With "describe", a positive's description becomes a
    rule only if that keeps to `noise`. A positive with no facts of its own may stay a fact, as in Aleph.

    Attributes:
        clause_length: Literals in a clause, with the head and without thresholds.
        nodes: Clauses tried in the search for one rule.
        depth: Layers of literals in the bottom clause (Progol's `i`).
        noise: Negatives that one rule may cover. None means any number.
        min_confidence: The least share of positives among the examples that a rule adds.
        min_support: The fewest positives that a rule adds.
        miss_cost: The cost of a missed positive, that of a false alarm being 1.
        literal_cost: How many false alarms a literal must save for the longer clause to be preferred.
        max_thresholds: Comparisons with a learned number in one rule.
        max_rules: Rules in a hypothesis. None means any number.
        ungeneralised: What becomes of a positive that no acceptable rule covers: a clause with its whole
            description as the body (Matsui et al., Fig. 8), or nothing.
    """

    clause_length: int = 5
    nodes: int = 5000
    depth: int = 3
    noise: float | None = 0
    min_confidence: float = 0.0
    min_support: float = 1
    miss_cost: float = 1.0
    literal_cost: float = 0.0
    max_thresholds: int = 6
    max_rules: int | None = None
    ungeneralised: Literal["describe", "drop"] = "describe"

    def __post_init__(self) -> None:
        for name, kind, least, most in [
            ("clause_length", Integral, 1, 50),
            ("nodes", Integral, 1, math.inf),
            ("depth", Integral, 1, 100),
            ("noise", Real, 0, math.inf),
            ("min_confidence", Real, 0, 1),
            ("min_support", Real, 0, math.inf),
            ("miss_cost", Real, 1e-9, 1e9),
            ("literal_cost", Real, 0, 1e9),
            ("max_thresholds", Integral, 0, 100),
            ("max_rules", Integral, 0, math.inf),
        ]:
            value: Any = getattr(self, name)
            if value is None and name in ("noise", "max_rules"):
                continue
            is_of_kind = isinstance(value, kind)
            if not (is_of_kind and (least <= value <= min(most, 1e300) or value == most)):
                allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
                noun = "an integer" if kind is Integral else "a number"
                raise ValueError(f"{name} must be {noun} {allowed}, not {value!r}.")
        if self.ungeneralised not in ("describe", "drop"):
            raise ValueError(f"ungeneralised must be 'describe' or 'drop', not {self.ungeneralised!r}.")
