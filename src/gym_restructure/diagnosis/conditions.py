"""Where a change holds, learned as Prolog rules from the steps that show it and those that do not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gymnasium import spaces

from gym_restructure.core.features import OLD_ACTION, SITUATION, STATE
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import key_function
from gym_restructure.core.words import SITUATION_VARIABLE, body_in_words, readable
from gym_restructure.descriptions import Description
from gym_restructure.failure.screening import screened
from gym_restructure.ilp import Clause, Example, Mode, Settings, Slot, Struct, Theory, learn
from gym_restructure.prolog.terms import substitute

Situation = tuple[Any, Any]
"""An observation, and the action taken there."""

_GOAL = Struct("changed", (SITUATION,))
_HEAD = Mode(Struct("changed", (Slot("+", STATE),)), 1, head=True)
_MAX_RULES = 8


class Condition:
    """Rules for `changed(S)`. Call it with an observation and an action to ask whether it holds.

    Args:
        rules: The clauses.
        describer: Turns a step into the facts that they read.

    Attributes:
        clauses: The rules, as Prolog text.
        on_arrival: Whether they read the observation that a step leads to, and no action. Otherwise they read
            the observation that it starts from, and its action.
    """

    def __init__(self, rules: Sequence[Clause], describer: Describer) -> None:
        self._rules, self._describer = [readable(rule) for rule in rules], describer
        self._theory = Theory(self._rules, describer.background_clauses)
        self.clauses = [str(rule) for rule in self._rules]
        self.on_arrival = describer.action_space == spaces.Tuple(())

    def __call__(self, observation: Any, action: Any = ()) -> bool:
        """Whether it holds of an `observation` and the `action` there, which `on_arrival` rules ignore."""
        action = () if self.on_arrival else action
        return self._theory.holds(_GOAL, self._describer.facts(observation, action, self._theory.needs))

    @property
    def length(self) -> int:
        return sum(len(rule.body) + 1 for rule in self._rules)

    def __str__(self) -> str:
        words = ", or ".join(body_in_words(rule.body, self._describer) for rule in self._rules)
        return words.replace("the old action", "the action").replace(OLD_ACTION, "action")

    def __repr__(self) -> str:
        return f"<Condition: {self}>"

    def to_json(self) -> dict[str, Any]:
        return {"words": str(self), "clauses": self.clauses, "on_arrival": self.on_arrival}


def without_actions(describer: Describer) -> Describer:
    features = describer.features
    if isinstance(features, Description):
        features = replace(features, action=None)
    return Describer(describer.observation_space, spaces.Tuple(()), features)


def _examples(describer: Describer, situations: Sequence[Situation]) -> list[Example]:
    state_key, action_key = key_function(describer.observation_space), key_function(describer.action_space)
    keys = [(state_key(observation), action_key(action)) for observation, action in situations]
    distinct = dict(zip(keys, situations, strict=True))
    return [describer.example(_GOAL, *distinct[key], count) for key, count in Counter(keys).most_common()]


def learn_condition(
    describer: Describer, positives: Sequence[Situation], negatives: Sequence[Situation], purity: float = 1.0
) -> Condition | None:
    """Learn rules that hold in the positives and not in the negatives.

    Args:
        purity: The least share of positives among the situations that one rule covers.
    """
    shown, others = _examples(describer, positives), _examples(describer, negatives)
    if len(shown) == 1 and shown[0].readings is None and not describer.is_relational:
        # One state is no ground for a wider rule.
        body = tuple(substitute(fact, {SITUATION: SITUATION_VARIABLE}) for fact in shown[0].all_facts())
        return Condition([Clause(Struct("changed", (SITUATION_VARIABLE,)), body)], describer)
    settings = Settings(
        clause_length=6,
        nodes=3000,
        noise=0 if purity == 1 else None,
        min_confidence=purity,
        miss_cost=max(1.0, (1 - purity) / purity),
        min_support=1 if purity == 1 else max(2, len(positives) / 10),
        literal_cost=0 if purity == 1 else 1,
        max_thresholds=4,
        max_rules=_MAX_RULES,
        ungeneralised="drop",
    )
    # Rules that name no object also hold for the objects that were never seen to be affected.
    for constants in (False, True) if describer.is_relational else (True,):
        problem = screened([_HEAD, *describer.body_modes(free=True, constants=constants)], shown, others)
        rules = learn(*problem, describer.background_clauses, settings).clauses
        condition = Condition(rules, describer) if rules else None
        if condition and all(condition(*situation) for situation in positives):
            break
    return condition
