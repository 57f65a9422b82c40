"""Rules for people: telling variable names, and conditions in plain words."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import count

from gym_restructure.core.features import OLD_ACTION
from gym_restructure.core.situations import Describer
from gym_restructure.ilp import Clause, Struct, Term, Var, show
from gym_restructure.prolog.terms import ANONYMOUS, leaves, substitute, variables

SITUATION_VARIABLE = Var("S")
_COMPARISONS = {"<": "<", "=<": "<=", ">": ">", ">=": ">=", "=:=": "=", "=\\=": "is not"}
_IDENTITIES = {"=": "is", "==": "is", "\\=": "is not", "\\==": "is not"}
_AUXILIARIES = frozenset(["is", "has", "have", "can", "may", "must", "will"])
_PREPOSITIONS = frozenset(
    """above across after against around at before behind below beneath beside by for from in inside into
    near of off on onto outside over than to toward under with within""".split()  # noqa: SIM905
)


def _is_threshold(literal: Term) -> bool:
    return (
        isinstance(literal, Struct)
        and literal.functor in _COMPARISONS
        and len(literal.args) == 2
        and isinstance(literal.args[0], Var)
        and isinstance(literal.args[1], int | float)
    )


def readable(clause: Clause) -> Clause:
    """Rename variables: S for the first, V, V2, ... for numbers, X, Y, ... for objects, `_` if lone."""
    numbers = {
        variable for literal in clause.body if _is_threshold(literal) for variable in variables(literal)
    }
    number_names = (f"V{index if index > 1 else ''}" for index in count(1))
    object_names = (f"{letter}{index if index > 1 else ''}" for index in count(1) for letter in "XYZW")
    whole = Struct(":-", (clause.head, *clause.body))
    uses = Counter(leaves(whole))
    names: dict[Term, Term] = {}
    for variable in variables(whole):
        if not names:
            names[variable] = SITUATION_VARIABLE if variable != ANONYMOUS else ANONYMOUS
        elif uses[variable] == 1 or variable == ANONYMOUS:
            names[variable] = ANONYMOUS
        else:
            names[variable] = Var(next(number_names if variable in numbers else object_names))
    return Clause(
        substitute(clause.head, names), tuple(substitute(literal, names) for literal in clause.body)
    )


def body_in_words(body: Sequence[Term], describer: Describer) -> str:
    """Say when the body of a `readable` clause holds: "speed < 0.02 and X is on Y"."""
    thresholds: dict[Term, list[Struct]] = {}
    for literal in filter(_is_threshold, body):
        thresholds.setdefault(literal.args[0], []).append(literal)
    # `X = a` reads best with the name put in the variable's place.
    names: dict[Term, Term] = {}
    others = []
    for literal in body:
        match literal:
            case Struct("=", (Var() as variable, str() as name)) if variable not in names:
                names[variable] = name
            case _ if literal != "true" and not _is_threshold(literal):
                others.append(literal)
    # A number keeps its variable only if something other than thresholds uses it.
    uses = Counter(variable for literal in others for variable in variables(literal))
    read = {variable: limits for variable, limits in thresholds.items() if uses[variable] == 1}
    kept = {variable: limits for variable, limits in thresholds.items() if variable not in read}
    phrases = [_phrase(substitute(literal, names), read, describer) for literal in others]
    phrases += [_bounds(show(variable), limits) for variable, limits in (kept | read).items()]
    return " and ".join(dict.fromkeys(phrases)) or "always"


def _phrase(literal: Term, thresholds: dict[Term, list[Struct]], describer: Describer) -> str:
    """Say one literal. If it reads a number, it takes that number's entry out of `thresholds`."""
    if not isinstance(literal, Struct):
        return show(literal)
    name = literal.functor
    arguments = [argument for argument in literal.args if argument != SITUATION_VARIABLE]
    shown = ["something" if argument == ANONYMOUS else show(argument) for argument in arguments]
    call = f"{name}({', '.join(shown)})" if shown else name
    if name == "\\+" and len(arguments) == 1:
        return f"not ({body_in_words(arguments, describer)})"
    if name in (",", ";") and len(arguments) == 2:
        if name == ",":
            return body_in_words(arguments, describer)
        return f"({' or '.join(body_in_words([side], describer) for side in arguments)})"
    if len(shown) == 2 and (verb := (_COMPARISONS | _IDENTITIES | {"is": "="}).get(name)):
        return f"{shown[0]} {verb} {shown[1]}"
    if name in describer.action_predicates:
        return f"the old action is {call}"
    if arguments and arguments[-1] in thresholds:
        subject = f"{name} of {', '.join(shown[:-1])}" if shown[:-1] else name
        return _bounds(subject, thresholds.pop(arguments[-1]), describer.is_whole(name))
    if len(arguments) == 1 and literal.args[0] == SITUATION_VARIABLE:
        if arguments[0] in ("true", "false"):
            return name if arguments[0] == "true" else f"not {name}"
        return f"{'the old action' if name == OLD_ACTION else name} is {shown[0]}"
    return _relation(name, shown) or call


def _relation(name: str, objects: Sequence[str]) -> str | None:
    """Say a relation as a sentence, unless its name leaves in doubt which object does what."""
    words = name.split("_")
    is_verb = words[0] in _AUXILIARIES or re.fullmatch(r"[a-z]+[^isu]s", words[0])
    takes_object = words[-1] in _PREPOSITIONS or words[-1].endswith("ing")
    match objects:
        case [one] if is_verb and len(words) > 1 and not takes_object:
            return " ".join([one, *words])
        case [one] if not (is_verb or takes_object):
            return " ".join([one, "is", *words])
        case [first, second] if is_verb:
            return " ".join([first, *words, second])
        case [first, second] if takes_object:
            return " ".join([first, "is", *words, second])
    return None


def _bounds(subject: str, limits: Sequence[Struct], is_whole: bool = False) -> str:
    match sorted(limits, key=lambda limit: limit.functor in ("<", "=<")):
        case [Struct(">" | ">=" as above, (_, low)), Struct("<" | "=<" as below, (_, high))]:
            least = math.floor(low) + 1 if above == ">" else math.ceil(low)
            most = math.ceil(high) - 1 if below == "<" else math.floor(high)
            if is_whole and least <= most:
                return f"{subject} is {least}" if least == most else f"{subject} is from {least} to {most}"
            return f"{show(low)} {above.replace('>', '<')} {subject} {_COMPARISONS[below]} {show(high)}"
    return " and ".join(f"{subject} {_COMPARISONS[limit.functor]} {show(limit.args[1])}" for limit in limits)
