"""Fixes in plain words. A sentence says only what its fix does, so it is true wherever that applies."""

from collections.abc import Sequence
from typing import NamedTuple

from gym_restructure.core.situations import Describer
from gym_restructure.core.words import SITUATION_VARIABLE, body_in_words
from gym_restructure.ilp import Clause, Struct, Term, Var, show
from gym_restructure.prolog.arithmetic import COMPARISONS
from gym_restructure.prolog.terms import ANONYMOUS, signature, substitute

LEARNER = "learner"
"""As a rule's action, hands the step to the linear residual."""


class Phrase(NamedTuple):
    """One thing that a fix does, before it is made a sentence.

    Attributes:
        does: Such as "multiply action[0] by 2".
        when: The conditions that must all hold.
        clause: The Prolog behind it.
        rank: If it is a rule for an action, how many come before it.
        on_observation: Whether it happens before the old policy is asked.
        is_definition: Whether it only explains a word that rules use.
    """

    does: str
    when: tuple[str, ...] = ()
    clause: str | None = None
    rank: int | None = None
    on_observation: bool = False
    is_definition: bool = False

    def __str__(self) -> str:
        if self.when:
            return f"{'Otherwise, when' if self.rank else 'When'} {', and '.join(self.when)}: {self.does}."
        if self.rank is not None:
            return f"{'Everywhere else' if self.rank else 'Everywhere'}: {self.does}."
        return f"{self.does[0].upper()}{self.does[1:]}."


def rule_phrases(clauses: Sequence[Clause], describer: Describer) -> list[Phrase]:
    """Say rules for `instead(S, Action)`: "When speed < 0.02: take action 2 instead"."""
    phrases, rank = [], 0
    for clause in clauses:
        if signature(clause.head) != ("instead", 2):
            condition = f" if {body_in_words(clause.body, describer)}" if clause.body else ""
            does = f"in these rules, {show(clause.head)} holds{condition}"
            phrases.append(Phrase(does, clause=str(clause), is_definition=True))
            continue
        head, when = clause_in_words(clause, describer)
        action = head.args[1]
        does = "let the linear learner act" if action == LEARNER else f"take {_action_in_words(action)}"
        does = "keep the old action" if _is_exception(clause, describer) else f"{does} instead"
        phrases.append(Phrase(does, when, str(clause), rank))
        rank += 1
    return phrases


def _is_exception(clause: Clause, describer: Describer) -> bool:
    """Whether a rule gives the very action that its body reads, and so only keeps later rules away."""
    situation, action = clause.head.args
    name, parts = (action.functor, action.args) if isinstance(action, Struct) else (action, (action,))
    if name in describer.action_predicates:
        return Struct(str(name), (*(parts if isinstance(action, Struct) else ()), situation)) in clause.body
    features = list(describer.action_features.kinds)
    return len(features) == len(parts) and all(
        Struct(feature, (situation, part)) in clause.body
        for feature, part in zip(features, parts, strict=True)
    )


def clause_in_words(clause: Clause, describer: Describer) -> tuple[Struct, tuple[str, ...]]:
    """Return the head, each variable in it named by the feature that it reads, and the condition, if any."""
    situation = clause.head.args[0]
    if isinstance(situation, Var) and situation != ANONYMOUS:
        swap: dict[Term, Term] = {situation: SITUATION_VARIABLE, SITUATION_VARIABLE: situation}
        clause = Clause(substitute(clause.head, swap), tuple(substitute(each, swap) for each in clause.body))
    features = describer.state_features.kinds | describer.action_features.kinds
    names: dict[Term, Term] = {}
    reads: dict[Term, Term] = {}
    tests: list[Term] = []
    for literal in clause.body:
        match literal:
            case Struct(name, (_, Var() as value)) if name in features and value not in names:
                if value != ANONYMOUS:
                    names[value], reads[value] = name, literal
            case Struct("is", (Var() as value, formula)) if (
                value not in names and not describer.is_relational
            ):
                names[value] = substitute(formula, names)
            case Struct(name, (Var() as value, int() | float())) if name in COMPARISONS and value in reads:
                # `body_in_words` joins the thresholds on one feature into a range.
                tests += [each for each in (reads[value], literal) if each not in tests]
            case _:
                tests.append(substitute(literal, names))
    when = body_in_words(tests, describer)
    return substitute(clause.head, names), () if when == "always" else (when,)


def _action_in_words(term: Term) -> str:
    if isinstance(term, Struct) and term.functor == "action":
        return f"action [{', '.join(map(show, term.args))}]"
    return f"action {term}" if isinstance(term, int) else show(term)


def number(value: float, unlike: float = 0.0) -> str:
    """Three digits, or as many more as tell `value` from `unlike`."""
    texts = (f"{value:.{digits}g}" for digits in range(3, 18))
    return next((text for text in texts if float(text) != unlike), f"{value:g}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
