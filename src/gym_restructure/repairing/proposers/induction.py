"""From decisions that worked to rules `instead(S, Action) :- ...`, by inductive logic programming."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gym_restructure import ilp
from gym_restructure.core.features import STATE
from gym_restructure.core.policies import Mask
from gym_restructure.core.words import readable
from gym_restructure.fixes import Fix, Rules, Table, chain
from gym_restructure.fixes.rules import instead
from gym_restructure.ilp import Clause, Mode, Slot, Struct, Term, Var
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.graph import Node


@dataclass(frozen=True, eq=False)
class Demonstration:
    """A step of a successful episode, the action that worked there, and those that were seen not to."""

    observation: Any
    mask: Mask | None
    old_action: Any
    action: Any
    wrong_actions: Sequence[Any] = ()


def fix_for(log: Log, fixes: Mapping[Node, int], keeps: Sequence[Node]) -> Fix:
    """Generalise fixes in states of the graph. Those that no rule captures go to a table."""
    choices = log.actions.choices

    def demonstration(node: Node) -> Demonstration:
        assert node.old is not None
        right = fixes.get(node, node.old)
        wrong = [choices[action] for action in node.edges if action != right]
        return Demonstration(node.observation, node.mask, choices[node.old], choices[right], wrong)

    nodes = {demonstration(node): node for node in fixes}
    learned, left = induce(log, list(nodes), [demonstration(node) for node in keeps])
    return chain(learned, Table({nodes[each].key: fixes[nodes[each]] for each in left}))


def induce(
    log: Log,
    fixes: Sequence[Demonstration],
    keeps: Sequence[Demonstration],
    settings: ilp.Settings = constants.EXACT_RULES,
) -> tuple[Rules, list[Demonstration]]:
    """Learn rules that make the `fixes` and leave the `keeps` alone. Return them, and the fixes left over."""
    learned, left = Rules(), list(fixes)
    # Rules that name no object carry over to larger worlds, so they get the first chance.
    for names_objects in (False, True) if log.describer.is_relational else (True,):
        if not left:
            break
        for clause in _learn(
            log,
            left[-constants.MAX_FIXES :],
            [*fixes[-constants.MAX_KEEPS :], *keeps[-constants.MAX_KEEPS :]],
            names_objects,
            settings,
        ):
            longer = Rules((*learned.clauses, clause))
            still_left = _unfixed(log, longer, left)
            if len(still_left) < len(left) and len(longer.clauses) <= constants.MAX_RULES:
                learned, left = longer, still_left
    for clause in learned.clauses[:-1]:  # A later rule may have made an earlier one needless.
        shorter = Rules(tuple(other for other in learned.clauses if other != clause))
        if set(_unfixed(log, shorter, fixes)) <= set(left):
            learned = shorter
    return learned, left


def _unfixed(log: Log, learned: Rules, fixes: Sequence[Demonstration]) -> list[Demonstration]:
    term = log.actions.term

    def is_fixed(demonstration: Demonstration) -> bool:
        given = term(
            learned.action(
                log.describer, demonstration.observation, demonstration.old_action, demonstration.mask
            )
        )
        # A relational rule that is right elsewhere gets the benefit of the doubt: verification will tell.
        if log.describer.is_relational:
            return given not in map(term, (demonstration.old_action, *demonstration.wrong_actions))
        return given == term(demonstration.action)

    return [demonstration for demonstration in fixes if not is_fixed(demonstration)]


def _learn(
    log: Log,
    fixes: Sequence[Demonstration],
    demonstrations: Sequence[Demonstration],
    names_objects: bool,
    settings: ilp.Settings,
) -> list[Clause]:
    describer, term = log.describer, log.actions.term
    fix_terms = list(dict.fromkeys(term(fix.action) for fix in fixes))

    def examples(demonstration: Demonstration, actions: Sequence[Term]) -> list[ilp.Example]:
        example = describer.example(instead(0), demonstration.observation, demonstration.old_action)
        return [example._replace(goal=instead(action)) for action in actions]

    def wrong_terms(demonstration: Demonstration) -> list[Term]:
        if not describer.is_relational:
            return [other for other in fix_terms if other != term(demonstration.action)]
        if term(demonstration.action) == term(demonstration.old_action):
            return [Var("_")]
        return [term(action) for action in demonstration.wrong_actions]

    positives = [example for fix in fixes for example in examples(fix, [term(fix.action)])]
    negatives = [
        example
        for demonstration in demonstrations
        for example in examples(demonstration, wrong_terms(demonstration))
    ]
    body = describer.body_modes(free=True, constants=names_objects)
    heads = dict.fromkeys(_head_mode(action, body) for action in fix_terms)
    rules = ilp.learn([*heads, *body], positives, negatives, describer.background_clauses, settings)
    return [readable(rule.clause) for rule in sorted(rules.rules, key=lambda rule: -rule.support)]


def _head_mode(action: Term, body: Sequence[Mode]) -> Mode:
    """The head takes its objects from the body, with the types that the body declares for the same action."""
    template: Any = Slot("#", "action")
    if isinstance(action, Struct):
        for mode in body:
            if mode.functor == action.functor and len(mode.slots) == len(action.args) + 1:
                slots = (slot if slot.sign == "#" else Slot("-", slot.type) for slot in mode.slots[:-1])
                template = Struct(action.functor, tuple(slots))
                break
    return Mode(Struct("instead", (Slot("+", STATE), template)), 1, head=True)
