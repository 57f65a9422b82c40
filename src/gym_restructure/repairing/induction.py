"""From decisions that worked to rules `instead(S, Action) :- ...`, by inductive logic programming."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gym_restructure import ilp
from gym_restructure.core.features import STATE
from gym_restructure.core.policies import Mask
from gym_restructure.core.words import readable
from gym_restructure.ilp import Clause, Mode, Slot, Struct, Term, Var
from gym_restructure.repairing.graph import Node
from gym_restructure.repairing.lab import Lab
from gym_restructure.repairing.patch import Patch, instead

MAX_RULES = 8
# Rules are learned from at most this many of the latest lessons, which bounds the computing.
MAX_FIXES, MAX_KEEPS = 60, 600
EXACT = ilp.Settings(clause_length=5, nodes=2000, ungeneralised="drop", max_rules=2 * MAX_RULES)


@dataclass(frozen=True, eq=False)
class Lesson:
    """A situation on a successful course, the action that worked there, and those that were seen not to."""

    observation: Any
    mask: Mask | None
    old_action: Any
    action: Any
    wrong_actions: Sequence[Any] = ()


def patch_for(lab: Lab, fixes: Mapping[Node, int], keeps: Sequence[Node]) -> Patch:
    """Generalise fixes in states of the graph. Those that no rule captures go to a table."""
    choices = lab.actions.choices

    def lesson(node: Node) -> Lesson:
        assert node.old is not None
        right = fixes.get(node, node.old)
        wrong = [choices[action] for action in node.edges if action != right]
        return Lesson(node.observation, node.mask, choices[node.old], choices[right], wrong)

    nodes = {lesson(node): node for node in fixes}
    patch, left = induce(lab, list(nodes), [lesson(node) for node in keeps])
    return replace(patch, table=frozenset((nodes[each].key, fixes[nodes[each]]) for each in left))


def induce(
    lab: Lab, fixes: Sequence[Lesson], keeps: Sequence[Lesson], settings: ilp.Settings = EXACT
) -> tuple[Patch, list[Lesson]]:
    """Learn rules that make the `fixes` and leave the `keeps` alone. Return them, and the fixes left over."""
    patch, left = Patch(), list(fixes)
    # Rules that name no object carry over to larger worlds, so they get the first chance.
    for constants in (False, True) if lab.describer.is_relational else (True,):
        if not left:
            break
        for clause in _learn(
            lab, left[-MAX_FIXES:], [*fixes[-MAX_KEEPS:], *keeps[-MAX_KEEPS:]], constants, settings
        ):
            longer = Patch((*patch.clauses, clause))
            still_left = _unfixed(lab, longer, left)
            if len(still_left) < len(left) and len(longer.clauses) <= MAX_RULES:
                patch, left = longer, still_left
    for clause in patch.clauses[:-1]:  # A later rule may have made an earlier one needless.
        shorter = Patch(tuple(other for other in patch.clauses if other != clause))
        if set(_unfixed(lab, shorter, fixes)) <= set(left):
            patch = shorter
    return patch, left


def _unfixed(lab: Lab, patch: Patch, fixes: Sequence[Lesson]) -> list[Lesson]:
    term, patcher = lab.actions.term, lab.patcher(patch)

    def is_fixed(lesson: Lesson) -> bool:
        given = term(patcher(lesson.observation, lesson.old_action, lesson.mask))
        # A relational rule that is right elsewhere gets the benefit of the doubt: verification will tell.
        if lab.describer.is_relational:
            return given not in map(term, (lesson.old_action, *lesson.wrong_actions))
        return given == term(lesson.action)

    return [lesson for lesson in fixes if not is_fixed(lesson)]


def _learn(
    lab: Lab, fixes: Sequence[Lesson], lessons: Sequence[Lesson], constants: bool, settings: ilp.Settings
) -> list[Clause]:
    describer, term = lab.describer, lab.actions.term
    fix_terms = list(dict.fromkeys(term(fix.action) for fix in fixes))

    def examples(lesson: Lesson, actions: Sequence[Term]) -> list[ilp.Example]:
        example = describer.example(instead(0), lesson.observation, lesson.old_action)
        return [example._replace(goal=instead(action)) for action in actions]

    def wrong_terms(lesson: Lesson) -> list[Term]:
        if not describer.is_relational:
            return [other for other in fix_terms if other != term(lesson.action)]
        if term(lesson.action) == term(lesson.old_action):
            return [Var("_")]
        return [term(action) for action in lesson.wrong_actions]

    positives = [example for fix in fixes for example in examples(fix, [term(fix.action)])]
    negatives = [example for lesson in lessons for example in examples(lesson, wrong_terms(lesson))]
    body = describer.body_modes(free=True, constants=constants)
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
