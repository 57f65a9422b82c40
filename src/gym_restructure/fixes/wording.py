"""Rules in plain words. A sentence says only what its rule says, so it is true wherever that fires."""

from collections.abc import Sequence

from gym_restructure.core.situations import Describer
from gym_restructure.core.words import body_in_words
from gym_restructure.ilp import Clause, Struct, Term, Var, show
from gym_restructure.prolog.terms import signature, substitute

LEARNER = "learner"
"""As a rule's action, hands the step to the linear residual."""


def rule_in_words(clause: Clause, describer: Describer, is_first: bool) -> str:
    """Say a rule for `instead(S, Action)`: "When speed < 0.02: take action 2 instead."."""
    literals = [literal for literal in clause.body if isinstance(literal, Struct)]
    if signature(clause.head) != ("instead", 2):
        return f"{body_in_words([clause.head], describer)}, when {body_in_words(literals, describer)}."
    # In a formula for a continuous action, each variable goes by the name of what it reads.
    names: dict[Term, Term] = {}
    if describer.actions.is_continuous and not describer.is_relational:
        features = describer.state_features.kinds | describer.action_features.kinds
        reads = [each for each in literals if each.functor in features and isinstance(each.args[-1], Var)]
        names = {literal.args[-1]: literal.functor for literal in reads}
        for literal in literals:
            if literal.functor == "is":
                names[literal.args[0]] = substitute(literal.args[1], names)
        tests = [each for each in literals if each.functor != "is" and each not in reads]
        tested = {argument for literal in tests for argument in literal.args}
        literals = [each for each in literals if each in tests or (each in reads and each.args[-1] in tested)]
    when, action = body_in_words(literals, describer), substitute(clause.head.args[1], names)
    where = f"When {when}" if when != "always" else "Everywhere" if is_first else "Everywhere else"
    do = "let the linear learner act" if action == LEARNER else f"take {_action_in_words(action)}"
    return f"{where}: {do} instead."


def _action_in_words(term: Term) -> str:
    if isinstance(term, Struct) and term.functor == "action":
        return f"action [{', '.join(map(show, term.args))}]"
    return f"action {term}" if isinstance(term, int) else show(term)


def listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
