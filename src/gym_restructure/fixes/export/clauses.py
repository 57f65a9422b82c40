"""Prolog rules as Python generators.

Facts are ground, so at each literal of a rule without recursion it is known which variables have values. A
literal then becomes a test, or a loop over facts. A compound term is a tuple: `("putdown", "a")`.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NoReturn

from gym_restructure.core.features import SITUATION
from gym_restructure.core.situations import Describer
from gym_restructure.fixes.export import runtime
from gym_restructure.fixes.export.sources import Code, Library, comment, literal
from gym_restructure.prolog import arithmetic
from gym_restructure.prolog.library import BUILT_IN
from gym_restructure.prolog.terms import (
    DISJUNCTIONS,
    Clause,
    Signature,
    Struct,
    Term,
    Var,
    arguments,
    name_anonymous,
    show,
    signature,
    unchain,
    variables,
)

MAX_LOOPS = 19
"""Python nests at most 20."""

_SITUATION = literal(SITUATION)
_EITHER = "$either "
_COMPARISONS = {"<": "<", ">": ">", "=<": "<=", ">=": ">=", "=:=": "==", "=\\=": "!="}

# How a predicate is called: each argument is the situation, is given, or is asked for.
IS_SITUATION, GIVEN, ASKED = "situation", "given", "asked"


def term_value(term: Term) -> object:
    """A ground term as the exported module has it."""
    return (term.functor, *map(term_value, term.args)) if isinstance(term, Struct) else term


class RuleFunctions:
    """The functions for some rules, and for all that they call.

    Args:
        new_name: Makes a name unique in the module.

    Attributes:
        functions: Their text.
        reads: The features that they read.
    """

    def __init__(
        self,
        clauses: Sequence[Clause],
        describer: Describer,
        library: Library,
        new_name: Callable[[str], str],
    ) -> None:
        self.describer, self.library, self._new_name = describer, library, new_name
        self.features = describer.state_features.kinds | describer.action_features.kinds
        self.functions: list[str] = []
        self.reads: set[str] = set()
        self.rules: dict[Signature, list[Clause]] = defaultdict(list)
        for clause in (*describer.background_clauses, *clauses):
            self.rules[signature(clause.head)].append(clause)
        self._names: dict[tuple[Signature, tuple[str, ...]], str] = {}
        self._callers: list[Signature] = []

    def function(self, key: Signature, modes: tuple[str, ...]) -> str:
        """The name of a generator `(facts, *given)` of the predicate's answers for what is asked."""
        if key in self._callers:
            refuse(f"{key[0]}/{key[1]} is recursive")
        if (key, modes) not in self._names:
            name = self._new_name(
                re.sub(r"[^a-z0-9]+", "_", key[0].lower()).strip("_")[:30].lstrip("0123456789_")
            )
            given = {place: f"given_{place + 1}" for place, mode in enumerate(modes) if mode == GIVEN}
            lines = []
            self._callers.append(key)
            for clause in self.rules[key]:
                lines += [*comment(str(clause)), *_Body(self).rule(clause, modes, given)]
            self._callers.pop()
            has_facts = self.describer.is_relational or key[0] in self.features
            if self._callers and has_facts and key not in BUILT_IN and not key[0].startswith(_EITHER):
                # A situation's facts add to the rules of their name.
                head = (
                    Struct(key[0], tuple(Var(f"X{place}") for place in range(key[1]))) if key[1] else key[0]
                )
                lines += _Body(self, only_facts=True).rule(Clause(head, (head,)), modes, given)
            if not any(line.lstrip().startswith("yield") for line in lines):
                lines.append("yield from ()")
            heading = f"def {name}({', '.join(['facts', *given.values()])}):"
            self.functions.append("\n    ".join([heading, *lines]))
            self._names[key, modes] = name
        return self._names[key, modes]


def refuse(reason: str) -> NoReturn:
    raise ValueError(
        f"These rules need Prolog, so they cannot be exported: {reason}. Have the description's `state` "
        "work out such facts in Python, or deploy the saved repair with the library."
    )


class _Body:
    """One rule, as nested statements: each of `_steps` is "for", "if", "let" or "cut", with its code."""

    def __init__(self, program: RuleFunctions, only_facts: bool = False) -> None:
        self._program, self._use, self._only_facts = program, program.library.use, only_facts
        self._steps: list[tuple[str, str]] = []
        self._values: dict[Term, str] = {}
        self._taken: set[str] = set()
        self._is_nested = False

    def rule(self, clause: Clause, modes: Sequence[str], given: dict[int, str]) -> list[str]:
        head, *body = name_anonymous(Struct(":-", (clause.head, *clause.body))).args
        asked = []
        for place, (term, mode) in enumerate(zip(arguments(head), modes, strict=True)):
            if mode == ASKED:
                asked.append(term)
            else:
                self._unify(term, given.get(place, _SITUATION))
        for place, goal in enumerate(body):
            self._goal(goal, [head, *body[place + 1 :]])
        if ("if", "False") in self._steps and ("cut", "") not in self._steps:
            return []
        if not all(map(self._is_known, asked)):
            refuse(f"{clause} leaves a variable of its head open")
        if sum(kind == "for" for kind, _ in self._steps) > MAX_LOOPS:
            refuse(f"{clause} has more than {MAX_LOOPS} relations")
        answer = (
            self._code(asked[0])
            if len(asked) == 1
            else literal(tuple(Code(self._code(each)) for each in asked))
        )
        return self._statements(self._steps, f"yield {answer}")

    def _statements(self, steps: list[tuple[str, str]], last: str) -> list[str]:
        if not steps:
            return [last]
        (kind, code), *rest = steps
        while kind == "if" and rest and rest[0][0] == "if":
            code += f" and {rest.pop(0)[1]}"
        inside = self._statements(rest, last)
        if kind in ("let", "cut"):
            return [code, *inside] if kind == "let" else [*inside, "return"]
        return [f"{kind} {code}:", *(f"    {line}" for line in inside)]

    def _goal(self, goal: Term, others: list[Term]) -> None:
        """Add the steps of a goal. `others` are the terms that may use its variables afterwards."""
        if isinstance(goal, Var):
            refuse(f"a rule calls the variable {goal}")
        key, terms = signature(goal), arguments(goal)
        name = key[0]
        if key == (",", 2):
            self._goal(terms[0], [terms[1], *others])
            self._goal(terms[1], others)
        elif key in DISJUNCTIONS:
            self._either(goal, others)
        elif key in (("\\+", 1), ("not", 1), ("\\=", 2), ("\\==", 2)):
            self._negation(terms[0] if len(terms) == 1 else Struct(name[1:], terms))
        elif key == ("!", 0) and not self._is_nested:
            self._steps.append(("cut", ""))
        elif key in (("true", 0), ("fail", 0), ("false", 0)):
            self._steps += [("if", "False")] * (name != "true")
        elif name in _COMPARISONS and len(terms) == 2:
            self._steps.append(("if", f" {_COMPARISONS[name]} ".join(map(self._number, terms))))
        elif key == ("is", 2):
            result = self._variable(terms[0])
            code = self._number(terms[1])
            self._steps.append(
                ("for", f"{result} in [{code}]") if self._is_nested else ("let", f"{result} = {code}")
            )
            self._unify(terms[0], result)
        elif (key == ("=", 2) and any(map(self._is_known, terms))) or (
            key == ("==", 2) and self._is_known(goal)
        ):
            other, known = sorted(terms, key=self._is_known)
            self._unify(other, self._code(known))
        elif key in self._program.rules and not self._only_facts:
            self._call(key, terms)
        elif name in self._program.features and len(terms) == 2:
            self._program.reads.add(name)
            self._unify(terms[0], _SITUATION)
            self._unify(terms[1], f"facts[{literal(name)}]")
        elif key in BUILT_IN and not (key[0].isalpha() and self._values.get(terms[-1]) == _SITUATION):
            refuse(f"a rule calls {show(goal)}, and {name}/{len(terms)} is built into Prolog")
        elif terms and self._program.describer.is_relational:
            self._unify(terms[-1], _SITUATION)
            pattern = [self._code(each) if self._is_known(each) else "ANY" for each in terms[:-1]]
            rows = f"{self._use(runtime.matching)}({', '.join(['facts', literal(name), *pattern])})"
            self._loop([None if self._is_known(each) else each for each in terms[:-1]], rows, is_row=True)
        else:
            self._steps.append(("if", "False"))

    def _call(self, key: Signature, terms: Sequence[Term]) -> None:
        asked = [each for each in terms if not self._is_known(each)]
        if not all(isinstance(each, Var) for each in asked) or len(set(asked)) < len(asked):
            refuse(f"{key[0]}/{key[1]} is called with a term that is only partly known")
        modes = tuple(
            ASKED if each in asked else IS_SITUATION if self._code(each) == _SITUATION else GIVEN
            for each in terms
        )
        given = [self._code(each) for each, mode in zip(terms, modes, strict=True) if mode == GIVEN]
        self._loop(
            asked, f"{self._program.function(key, modes)}({', '.join(['facts', *given])})", is_row=False
        )

    def _loop(self, terms: Sequence[Term | None], answers: str, is_row: bool) -> None:
        """Loop over answers, which give the values of `terms`. None stands for one that is known."""
        if all(each is None for each in terms):
            self._steps.append(("if", f"{self._use(runtime.has_answer)}({answers})"))
            return
        names = ["_" if each is None else self._variable(each) for each in terms]
        self._steps.append(("for", f"{', '.join(names)}{',' * (is_row and len(names) == 1)} in {answers}"))
        for term, name in zip(terms, names, strict=True):
            if term is not None:
                self._unify(term, name)

    def _either(self, goal: Struct, others: list[Term]) -> None:
        """A disjunction is a predicate of its own, with a rule for each side."""
        later = {*variables(Struct(",", tuple(others))), *self._values}
        shared = tuple(each for each in variables(goal) if each in later)
        name = f"{_EITHER}{len(self._program.rules)}"
        head = Struct(name, shared) if shared else name
        sides = [tuple(unchain(side, ",")) for side in goal.args]
        if any("!" in side for side in sides):
            refuse(f"{show(goal)} has a cut in a disjunction")
        self._program.rules[signature(head)] = [Clause(head, side) for side in sides]
        self._call(signature(head), shared)

    def _negation(self, goal: Term) -> None:
        inner = _Body(self._program)
        inner._values, inner._taken, inner._is_nested = dict(self._values), self._taken, True
        inner._goal(goal, [])
        kinds = [kind for kind, _ in inner._steps]
        if "for" in kinds:
            loops = "for _ in [0] " * (kinds[0] == "if") + " ".join(map(" ".join, inner._steps))
            self._steps.append(("if", f"not any(True {loops})"))
        else:
            self._steps.append(("if", f"not ({' and '.join(code for _, code in inner._steps) or True})"))

    def _unify(self, term: Term, code: str) -> None:
        if isinstance(term, Var) and term not in self._values:
            self._values[term] = code
        elif not self._is_known(term):
            self._steps.append(
                ("if", f"{self._use(runtime.is_compound)}({code}, {literal(term.functor)}, {len(term.args)})")
            )
            for place, part in enumerate(term.args, 1):
                self._unify(part, f"{code}[{place}]")
        elif (own := self._code(term)) != code:
            is_atom = isinstance(term, str)
            self._steps.append(
                ("if", f"{code} == {own}" if is_atom else f"{self._use(runtime.same)}({code}, {own})")
            )

    def _is_known(self, term: Term) -> bool:
        return all(each in self._values for each in variables(term))

    def _variable(self, term: Term) -> str:
        """A Python name that is new in this rule: the variable's own, if that can be."""
        name = term.name if isinstance(term, Var) else ""
        if not re.fullmatch(r"[A-Z][a-z0-9]*", name) or keyword.iskeyword(name) or name in self._taken:
            name = f"_{len(self._taken) + 1}"
        self._taken.add(name)
        return name

    def _code(self, term: Term) -> str:
        if isinstance(term, Struct):
            return literal((term.functor, *(Code(self._code(each)) for each in term.args)))
        return self._values[term] if isinstance(term, Var) else literal(term)

    def _number(self, term: Term, is_inside: bool = False) -> str:
        if not self._is_known(term):
            refuse(f"{show(term)} is worked out before its variables have values")
        if not isinstance(term, Struct | str):
            return self._code(term)
        key = signature(term)
        if key not in arithmetic.FUNCTIONS:
            refuse(f"a rule works out {show(term)}")
        parts = [self._number(each, key[0] in "+-*") for each in arguments(term)]
        if key[0] in ("+", "-", "*"):
            code = f"-{parts[0]}" if len(parts) == 1 else f" {key[0]} ".join(parts)
            return f"({code})" if is_inside else code
        if key == ("abs", 1):
            return f"abs({parts[0]})"
        table = self._program.library.use_name(arithmetic.__name__, "FUNCTIONS")
        return f"{table}[{literal(key[0])}, {key[1]}]({', '.join(parts)})"
