"""Finding relational fixes: learn when an action goes wrong, then act on the objects which that names.

"Stacking X goes wrong while X is on Y" suggests putting X down, stacking Y on X, and few others.
"""

import itertools
from dataclasses import replace

from gym_restructure import ilp
from gym_restructure.core.features import SITUATION, STATE
from gym_restructure.core.words import SITUATION_VARIABLE, readable
from gym_restructure.ilp import Clause, Mode, Slot, Struct, Var
from gym_restructure.repairing.graph import Ending, Node
from gym_restructure.repairing.induction import EXACT, MAX_KEEPS
from gym_restructure.repairing.lab import Lab
from gym_restructure.repairing.patch import Patch, Proposals, instead

WRONG = Struct("wrong", (SITUATION,))
CONDITIONS = replace(EXACT, clause_length=6, max_rules=3)
MAX_PROPOSALS = 40
MAX_HEADS = 12


def rebind(lab: Lab) -> Proposals:
    """Yield the untried patch that fits the steps seen, and learn the conditions anew after each failure."""
    tried: set[Patch] = set()
    while len(tried) < MAX_PROPOSALS:
        options = [_rules_for(lab, condition) for condition in _conditions(lab)]
        patches = map(Patch, itertools.product(*filter(None, options)))
        patch = next((patch for patch in patches if patch and patch not in tried), None)
        if patch is None:
            break
        tried.add(patch)
        yield patch
    return None


def _goes_wrong(node: Node, action: int) -> bool:
    """Whether the action has only ever done nothing in this state, or ended the episode in failure."""
    outcomes = node.edges[action].outcomes
    return all(each is node or (isinstance(each, Ending) and each.value == 0) for each in outcomes)


def _conditions(lab: Lab) -> list[Clause]:
    """Learn where the old action goes wrong, against every action that was seen to work anywhere."""
    describer, choices = lab.describer, lab.actions.choices
    steps = [(node, action) for node in lab.graph.nodes.values() for action in node.edges]
    wrong = [(node, action) for node, action in steps if action == node.old and _goes_wrong(node, action)]
    right = [step for step in steps if not _goes_wrong(*step)]
    positives, negatives = (
        [describer.example(WRONG, node.observation, choices[action]) for node, action in chosen[-MAX_KEEPS:]]
        for chosen in (wrong, right)
    )
    if not positives:
        return []
    head = Mode(Struct(WRONG.functor, (Slot("+", STATE),)), 1, head=True)
    modes = [head, *describer.body_modes(free=True, constants=False)]
    hypothesis = ilp.learn(modes, positives, negatives, describer.background_clauses, CONDITIONS)
    return [readable(clause) for clause in hypothesis.clauses]


def _rules_for(lab: Lab, condition: Clause) -> list[Clause]:
    """Put each action on the condition's objects at its head. Those that most often worked come first."""
    arguments = (arg for literal in condition.body if isinstance(literal, Struct) for arg in literal.args)
    objects = list(
        dict.fromkeys(arg for arg in arguments if isinstance(arg, Var) and arg != SITUATION_VARIABLE)
    )
    terms = map(lab.actions.term, lab.actions.choices)
    shapes = dict.fromkeys(
        (term.functor, len(term.args)) if isinstance(term, Struct) else (term, 0) for term in terms
    )
    rules = [
        Clause(instead(Struct(str(name), chosen) if chosen else name, SITUATION_VARIABLE), condition.body)
        for name, arity in shapes
        for chosen in itertools.islice(itertools.permutations(objects, arity), MAX_HEADS)
    ]
    records = {rule: _record(lab, rule) for rule in rules}
    return sorted((rule for rule in rules if records[rule] > 0), key=lambda rule: -records[rule])[:MAX_HEADS]


def _record(lab: Lab, rule: Clause) -> float:
    """Score a rule on the states where the old action went wrong: +1 if its own worked, -1 if not, and a half
    for one that is legal but untried."""
    patcher, actions, score = lab.patcher(Patch((rule,))), lab.actions, 0.0
    for node in lab.graph.nodes.values():
        if node.old is not None and node.old in node.edges and _goes_wrong(node, node.old):
            action = actions.index(patcher(node.observation, actions.choices[node.old], node.mask))
            if action != node.old:
                score += 0.5 if action not in node.edges else -1 if _goes_wrong(node, action) else 1
    return score
