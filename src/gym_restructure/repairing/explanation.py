"""A patch in plain words: when, what the old policy did, and what to do instead."""

from collections import Counter
from typing import Any

import numpy as np

from gym_restructure.core.features import OLD_ACTION
from gym_restructure.core.words import body_in_words
from gym_restructure.ilp import Clause, Struct, Term, Var, show
from gym_restructure.prolog.terms import substitute
from gym_restructure.repairing.lab import Lab
from gym_restructure.repairing.patch import LEARNER, Patch, instead

MAX_STEPS_READ = 3000


def explain(lab: Lab, patch: Patch) -> list[str]:
    """Return a sentence for each rule, and one for the table."""
    overruled = _overruled(lab, patch) if patch.clauses else []
    sentences = [
        _sentence(lab, patch.clauses[place], actions, place) for place, actions in enumerate(overruled)
    ]
    if patch.table:
        sentences.append(
            f"A learned table acts where no rule fits, in {len(patch.table)} of the states seen."
        )
    return sentences


def _overruled(lab: Lab, patch: Patch) -> list[list[Any]]:
    """For each rule, the old actions that it replaces in the situations seen."""
    overruled: list[list[Any]] = [[] for _ in patch.clauses]
    patcher = lab.patcher(patch)
    theory = patcher.theory
    for observation, old_action, mask in lab.situations(MAX_STEPS_READ):
        if not np.array_equal(patcher(observation, old_action, mask), old_action):
            facts = lab.describer.facts(observation, old_action, theory.needs)
            for place, _ in theory.matching(instead(Var("Action")), facts)[:1]:
                overruled[place].append(old_action)
    return overruled


def _sentence(lab: Lab, clause: Clause, overruled: list[Any], place: int) -> str:
    assert isinstance(clause.head, Struct)
    literals = [literal for literal in clause.body if isinstance(literal, Struct)]
    action = clause.head.args[1]
    # In a formula for a continuous action, each variable goes by the name of what it reads.
    names: dict[Term, Term] = {}
    if lab.actions.is_continuous and not lab.describer.is_relational:
        compared = {literal.args[0] for literal in literals if literal.functor in ("<", ">=")}
        for literal in literals:
            if literal.functor == "is":
                names[literal.args[0]] = substitute(literal.args[1], names)
            elif literal.functor not in ("<", ">=") and isinstance(literal.args[-1], Var):
                names[literal.args[-1]] = literal.functor
        literals = [literal for literal in literals if compared & set(literal.args)]
    when = body_in_words(literals, lab.describer)
    names_old = any(
        each.functor == OLD_ACTION or each.functor in lab.describer.action_predicates for each in literals
    )
    did = "" if names_old or not overruled else f", the old policy {_habit(lab, overruled)}"
    do = (
        "let the linear learner act"
        if action == LEARNER
        else f"take {_action_in_words(substitute(action, names))}"
    )
    where = f"When {when}" if when != "always" else "Everywhere else" if place else "Everywhere"
    # A rule that was not seen to replace anything may be an exception to the rules after it.
    return f"{where}{did}: {do}{' instead' if overruled or names_old else ''}."


def _habit(lab: Lab, actions: list[Any]) -> str:
    if lab.actions.is_continuous:
        mean = np.mean([lab.actions.vector(action) for action in actions], axis=0)
        return f"gave {mean.round(2).tolist()} on average"
    (term, count), *_ = Counter(map(lab.actions.term, actions)).most_common()
    return f"{'' if count == len(actions) else 'mostly '}took {_action_in_words(term)}"


def _action_in_words(term: Term) -> str:
    if isinstance(term, Struct) and term.functor == "action":
        return f"action [{', '.join(map(show, term.args))}]"
    return f"action {term}" if isinstance(term, int) else show(term)
