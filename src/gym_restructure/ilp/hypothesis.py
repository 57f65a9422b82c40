"""What learning returns."""

from dataclasses import dataclass
from typing import NamedTuple

from gym_restructure.prolog.terms import Clause


class Rule(NamedTuple):
    """A learned clause, with its figures on the training examples.

    Attributes:
        clause: It prints as Prolog.
        support: The weight of the positives that it covers.
        confidence: Their share of all that it covers.
    """

    clause: Clause
    support: float
    confidence: float

    def __str__(self) -> str:
        return f"{self.clause}  % support {self.support:g}, confidence {self.confidence:.2f}"


@dataclass(frozen=True)
class Hypothesis:
    """Rules, the most useful first. It prints as a Prolog program.

    Attributes:
        rules: Each clause, with its support and confidence.
        missed: The weight of the training positives that no rule covers.
        false_alarms: The weight of the training negatives that some rule covers.
    """

    rules: tuple[Rule, ...] = ()
    missed: float = 0.0
    false_alarms: float = 0.0

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return tuple(rule.clause for rule in self.rules)

    def __str__(self) -> str:
        return "\n".join(map(str, self.rules))
