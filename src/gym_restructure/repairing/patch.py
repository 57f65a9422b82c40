"""A patch: rules that say what to do instead of the old action, and a learner for what rules cannot say."""

import hashlib
from collections.abc import Generator, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.policies import Mask
from gym_restructure.core.situations import SITUATION, Describer
from gym_restructure.core.spaces import key_function
from gym_restructure.ilp import Clause, Struct, Term, Theory, Var
from gym_restructure.repairing.actions import Actions

MAX_CHAIN = 100
LEARNER = "learner"
"""In a rule's head, hands the situation to the linear learner: the rule is then that learner's gate."""


def instead(action: Term, situation: Term = SITUATION) -> Struct:
    return Struct("instead", (situation, action))


def digest(key: Hashable) -> int:
    """Name an observation by 64 bits that are the same in every process, however large it is."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "little")


@dataclass(frozen=True)
class LinearLearner:
    """A linear policy over the named features, the old action and a constant.

    It gives a continuous action's components. For a choice it gives scores, and the old action's gets 1 more.
    """

    names: tuple[str, ...]
    weights: tuple[tuple[float, ...], ...]

    def outputs(self, values: Mapping[str, Any], old_action: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array(self.weights) @ np.array([*(values[name] for name in self.names), *old_action, 1.0])


@dataclass(frozen=True)
class Patch:
    """What to do instead of the old action. The table comes first, then the first rule with a legal action.

    Attributes:
        clauses: Rules for `instead(Situation, Action)`.
        table: The tabular learner's action, by index, in each state (by `digest`) that is gated to it.
        linear: The learner behind any rule whose action is `learner`.
    """

    clauses: tuple[Clause, ...] = ()
    table: frozenset[tuple[int, int]] = frozenset()
    linear: LinearLearner | None = None

    def __bool__(self) -> bool:
        return bool(self.clauses or self.table)


Proposals = Generator[Patch | None, None, Patch | None]
"""A strategy. It yields each patch to verify, and None to let the others have a turn. If it sees nothing more
to gain, it returns the patch to settle for; if it gives up, None."""


@dataclass
class Patcher:
    """Applies a patch. The policy that is verified and the policy that is returned both act through this."""

    patch: Patch
    describer: Describer
    actions: Actions
    _table: dict[int, int] = field(init=False)

    def __post_init__(self) -> None:
        self._table = dict(self.patch.table)
        choices, linear = len(self.actions.choices), self.patch.linear
        if not all(0 <= index < choices for index in self._table.values()):
            raise ValueError(f"The patch's table has an action that is not in {self.actions.space}.")
        if linear is not None:
            shape = (choices or self.actions.width, len(linear.names) + self.actions.width + 1)
            if np.shape(linear.weights) != shape or not np.isfinite(linear.weights).all():
                raise ValueError(f"The patch's learner needs finite weights of shape {shape}.")

    @cached_property
    def theory(self) -> Theory:
        return Theory(self.patch.clauses, self.describer.background_clauses)

    def __call__(self, observation: Any, old_action: Any, mask: Mask | None) -> Any:
        actions = self.actions
        if self._table:
            index = self._table.get(digest(key_function(self.describer.observation_space)(observation)))
            if index is not None and actions.allows(actions.choices[index], mask):
                return actions.choices[index]
        first = self._by_rules(observation, old_action, mask) if self.patch.clauses else None
        if first is None:
            return old_action
        return self._followed(observation, old_action, first, mask) if self.describer.is_relational else first

    def _by_rules(self, observation: Any, old_action: Any, mask: Mask | None) -> Any:
        facts = self.describer.facts(observation, old_action, self.theory.needs)
        for answer in self.theory.solutions(instead(Var("Action")), facts):
            term = answer.args[1]
            action = self._learned(observation, old_action) if term == LEARNER else self.actions.named(term)
            if action is not None and self.actions.allows(action, mask):
                return action
        return None

    def _followed(self, observation: Any, old_action: Any, first: Any, mask: Mask | None) -> Any:
        """A relational rule may object to its own replacement too, as along a chain of prerequisites."""
        term, action = self.actions.term, first
        passed = [term(old_action)]
        while term(action) not in passed and len(passed) <= MAX_CHAIN:
            passed.append(term(action))
            if (further := self._by_rules(observation, action, mask)) is None or term(further) == passed[-1]:
                return action
            action = further
        return first

    def _learned(self, observation: Any, old_action: Any) -> Any:
        if self.patch.linear is None:
            raise ValueError("A rule hands over to the learner, but the patch has none.")
        outputs = self.patch.linear.outputs(
            self.describer.values(observation), self.actions.vector(old_action)
        )
        if self.actions.is_continuous:
            return self.actions.from_vector(outputs)
        outputs[self.actions.index(old_action)] += 1
        return self.actions.choices[int(outputs.argmax())]
