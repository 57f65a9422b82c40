"""A repair as a Python module that needs only NumPy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.policies import detached
from gym_restructure.fixes.conditions import APPLIES, RuleCondition
from gym_restructure.fixes.export import runtime
from gym_restructure.fixes.export.clauses import ASKED, IS_SITUATION, RuleFunctions, term_value
from gym_restructure.fixes.export.policies import stock_action
from gym_restructure.fixes.export.sources import Code, Library, assignment, comment, literal
from gym_restructure.fixes.export.target import MARK, Target, Value, deviation_of
from gym_restructure.fixes.rules import Rules, Table
from gym_restructure.prolog.terms import signature

if TYPE_CHECKING:
    from gym_restructure.fixes.patched import PatchedPolicy

_LONGEST_INLINE = 44
_OPERATORS: dict[Any, str] = {np.add: "+", np.multiply: "*"}

_MODULE = '''"""{mark}: a fix around a policy. It needs only NumPy.

    policy = Repaired({parameters})
    policy.reset()                # At the start of each episode.
    action = policy(observation)  # Or policy(observation, mask), if the env tells the legal actions.

{arguments}
"""

{summary}

from __future__ import annotations

{imports}


class Repaired:
    def __init__(self, {parameters}{unused}):
{setup}

    def reset(self):
        """Begin an episode."""
{reset}

    def __call__(self, observation, mask=None):
        """Return the action for one observation."""
        mask = None if mask is None else np.ravel(mask).astype(bool)
{step}


{definitions}
'''


def module_text(policy: PatchedPolicy) -> str:
    return _Module(policy).text()


class _Module(Target):
    """Its values are `Code`: the names of local variables."""

    mask = Code("mask")

    def __init__(self, policy: PatchedPolicy) -> None:
        super().__init__(policy)
        self._library, self._counts = Library(), Counter[str]()
        self._lines: list[str] = []
        self._indent = ""
        self._known: dict[str, Code] = {}
        self._functions: list[str] = []
        self._constants: dict[str, str] = {}
        self._memories: list[int] = []
        self._players: dict[str, str] = {}
        self._arguments = {
            "old_policy": "what the fix was made for. It has SB3's `predict`, or is a function."
        }
        self._passed: dict[int, str] = {}

    def text(self) -> str:
        layers = self.policy.layers
        action = self.repaired(layers, Code("observation"))
        self._lines += ["", f"return {self._actions()}.write({action})"]
        setup = [f"self.{name} = {name}" for name in self._arguments]
        if layers[1:]:
            setup.insert(
                0, f"old_policy = {self._code(runtime.unrepaired, Code('old_policy'), len(layers) - 1)}"
            )
        setup += [
            f"self.{name} = {self._code(runtime.GreedyPlayer, Code(of))}"
            for name, of in self._players.items()
        ]
        # Whoever made the fix with features will pass them, even if it reads none.
        has_features = any(layer.describer.features is not None for layer in layers)
        unused = ["features=None"] * (has_features and "features" not in self._arguments)
        parameters = sorted(self._arguments, key=lambda name: (name != "old_policy", name != "features"))
        forget = [f"self.memory = [np.zeros(width) for width in {self._memories}]"] * bool(self._memories)
        summary = ["# What it does:"]
        for layer in reversed(layers):
            for statement in layer.fix.statements(layer.describer):
                summary += comment(f"- {statement.words}")
        constants = [assignment(name, value) for value, name in self._constants.items()]
        return _MODULE.format(
            mark=MARK,
            parameters=", ".join(parameters),
            unused="".join(f", {each}" for each in unused),
            arguments="\n".join(f"{name}: {meaning}" for name, meaning in self._arguments.items()),
            summary="\n".join(summary if summary[1:] else ["# The fix is empty."]),
            imports=_imports(self._library.imports),
            setup=_in_a_method(setup + forget),
            reset=_in_a_method([f"self.{name}.reset()" for name in self._players] + forget),
            step=_in_a_method(self._lines),
            definitions="\n\n\n".join([*self._functions, *self._library.definitions.values(), *constants]),
        )

    def _name(self, stem: str) -> Code:
        """Numbered, so that no name of a user's can hide one of ours or Python's."""
        self._counts[stem] += 1
        return Code(f"{stem or 'rule'}_{self._counts[stem]}")

    def _write(self, *lines: str) -> None:
        self._lines += [self._indent + line if line else "" for line in lines]

    def _assign(self, stem: str, expression: str) -> Code:
        name = self._name(stem)
        self._write(f"{name} = {expression}")
        return name

    def _once(self, stem: str, expression: str) -> Code:
        if expression not in self._known:
            self._known[expression] = self._assign(stem, expression)
        return self._known[expression]

    def _constant(self, stem: str, value: Any) -> Code:
        if (expression := literal(value)) not in self._constants:
            self._constants[expression] = self._name(stem.upper())
        return Code(self._constants[expression])

    def _code(self, function: Callable[..., Any], *arguments: Any) -> Code:
        stem = f"for_{function.__name__}"
        parts = [
            text
            if isinstance(each, Code) or len(text) <= _LONGEST_INLINE
            else self._constant(stem, Code(text))
            for each, text in zip(arguments, map(literal, arguments), strict=True)
        ]
        if function in _OPERATORS:
            return Code(f" {_OPERATORS[function]} ".join(parts))
        return Code(f"{self._library.use(function)}({', '.join(parts)})")

    def _argument(self, stem: str, value: Any, meaning: str) -> Code:
        """Something that holds the user's code, which `Repaired` must be given."""
        if id(value) not in self._passed:
            name = self._passed[id(value)] = (
                stem if stem not in self._arguments else f"{stem}_{len(self._arguments)}"
            )
            self._arguments[name] = (
                meaning if name == stem else f"another, of an outer or inner fix: {meaning}"
            )
        return Code(self._passed[id(value)])

    def _actions(self) -> Code:
        actions, space = self.describer.actions, self.policy.action_space
        names = list(self.describer.action_features.kinds)
        arguments: tuple[Any, ...]
        if isinstance(space, spaces.Box):
            kind, arguments = runtime.Continuous, (space.low, space.high, names, np.array(actions.bounds))
        else:
            terms = [term_value(actions.term(choice)) for choice in actions.choices]
            kind, arguments = runtime.Choices, (np.array(actions.choices), terms, names, actions.mask_places)  # type: ignore[assignment]
        return self._constant("actions", Code(self._library.use(kind) + literal(arguments)))

    def _parts(self) -> Code:
        parts = [
            (path, leaf.shape, leaf.dtype.name if isinstance(leaf, spaces.Box) else None)
            for path, leaf in self.leaves
        ]
        return self._constant("observation_parts", parts)

    def say(self, *sentences: str) -> None:
        self._write("", *(line for sentence in sentences for line in comment(sentence)))

    def call(self, name: str, formula: Callable[..., Any], *arguments: Any) -> Value:
        return self._assign(name, self._code(formula, *arguments))

    def call_with_memory(
        self, name: str, formula: Callable[..., Any], x: Value, width: int, *more: Any
    ) -> Value:
        result, memory = self._name(name), self.memory(width)
        self._write(f"{result}, {memory} = {self._code(formula, x, memory, *more)}")
        return result

    def memory(self, width: int) -> Value:
        self._memories.append(int(width))
        return Code(f"self.memory[{len(self._memories) - 1}]")

    def remember(self, memory: Value, formula: Callable[..., Any], *arguments: Any) -> None:
        self._write(f"{memory} = {self._code(formula, memory, *arguments)}")

    def numbers(self, observation: Value) -> Value:
        return self._once("numbers", self._code(runtime.components, observation, self._parts()))

    def with_numbers(self, observation: Value, numbers: Value) -> Value:
        return self.call("shown", runtime.with_components, observation, numbers, self._parts())

    def either(self, name: str, holds: Value, chosen: Value, other: Value) -> Value:
        return self._assign(name, f"{chosen} if {holds} else {other}")

    def only_where(self, holds: Value, action: Callable[[], Value], old: Value) -> Value:
        result, outside = self._assign("action", old), (self._indent, dict(self._known))
        self._write(f"if {holds}:")
        self._indent += "    "
        self._write(f"{result} = {action()}")
        self._indent, self._known = outside
        return result

    def look_up(self, numbers: Value, states: NDArray[Any], rows: NDArray[Any]) -> Value:
        table = dict(zip([*map(tuple, states.tolist()), None], rows.tolist(), strict=True))
        return self.call("row", runtime.look_up, numbers, self._constant("table", table))

    def stored_choice(self, table: Table, observation: Value) -> Value:
        form, entries = _key_form(self.policy.observation_space), self._constant("table", dict(table.entries))
        return self.call("stored", runtime.stored_choice, observation, form, entries)

    def _facts(self, observation: Value, reads: Collection[str]) -> Code:
        describer = self.describer
        if describer.description is not None:
            return self._once("facts", self._code(runtime.relations, self._described(observation)))
        kinds = describer.state_features.kinds
        if not any(name in reads for name in kinds):
            return Code("{}")
        keys: Sequence[Any]
        if callable(describer.features):
            function = self._argument(
                "features", describer.features, "the same function as the fix was made with."
            )
            values, whole = Code(f"self.{function}({observation})"), None
            keys = list(map(str, describer.features(self.example_observation())))
        else:
            values, whole, keys = self.numbers(observation), Code("int"), range(len(kinds))
        names = {
            name: (key, Code("float") if kind == "real" else whole)
            for key, (name, kind) in zip(keys, kinds.items(), strict=True)
            if name in reads
        }
        return self._once(
            "facts", self._code(runtime.named_features, values, self._constant("features", names))
        )

    def _described(self, observation: Value) -> Code:
        description = self.describer.description
        assert description is not None
        if description.action is not None and self.describer.actions.is_continuous:
            raise ValueError("Rules that read a continuous action through a description cannot be exported.")
        state = description.state
        if isinstance(state, partial) and state.func.__module__.startswith("gym_restructure.envs."):
            return self._code(state.func, *state.args, observation)
        meaning = "the same description as the fix was made with. Anything with its `state` function will do."
        return Code(f"self.{self._argument('features', description, meaning)}.state({observation})")

    def own_features(self, observation: Value, names: Sequence[str]) -> Value:
        return self.call("features", runtime.feature_vector, self._facts(observation, names), list(names))

    def _function(
        self, clauses: Sequence[Any], key: Any, modes: tuple[str, ...], observation: Value
    ) -> tuple[Code, Code]:
        """Write the rules as a function. Return its name, and the facts that it reads of the observation."""
        program = RuleFunctions(clauses, self.describer, self._library, self._name)
        name = Code(program.function(key, modes))
        self._functions += reversed(program.functions)
        return name, self._facts(observation, program.reads)

    def by_rules(self, rules: Rules, observation: Value, action: Value) -> Value:
        name, facts = self._function(rules.clauses, ("instead", 2), (IS_SITUATION, ASKED), observation)
        more = []
        if rules.learner is not None:
            if self.describer.is_relational:
                raise ValueError("Relational rules that hand over to a linear learner cannot be exported.")
            more.append(self.with_residual(rules.learner, observation, action, lambda: None))
        more += [Code("again=True")] * self.describer.is_relational
        return self.call("action", runtime.by_rules, name, facts, action, self._actions(), self.mask, *more)

    def holds(self, condition: RuleCondition, observation: Value, action: Value | None) -> Value:
        self.say(*(f"The next fix applies only when {when}." for when in condition.words(self.describer)))
        name, facts = self._function(condition.clauses, signature(APPLIES), (IS_SITUATION,), observation)
        if action is not None and condition.reads_action(self.describer):
            facts = self._code(runtime.together, facts, Code(f"{self._actions()}.facts({action})"))
        return self.call("holds", runtime.has_answer, Code(f"{name}({facts})"))

    def _played(self, policy: Any, argument: str, observation: Value) -> Value:
        if argument in self._players.values() and detached(policy) is not policy:
            meaning = f"a copy of {argument} that shares no state with it. The limits ask it."
            self._arguments[argument := self._name(f"{argument}_copy")] = meaning
        self._players[player := self._name("player")] = argument
        return self._assign("action", f"{self._actions()}.read(self.{player}({observation}, mask))")

    def old_policy(self, policy: Any, observation: Value) -> Value:
        self.say("Ask the old policy.")
        return self._played(policy, "old_policy", observation)

    def new_policy(self, policy: Any, observation: Value) -> Value:
        if (action := stock_action(self, policy, observation)) is not None:
            return action
        meaning = "the policy that the fix hands over to. It is no table or MLP, which this file could hold."
        return self._played(policy, self._argument("new_policy", policy, meaning), observation)

    def not_forbidden(self, layer: PatchedPolicy, observation: Value, action: Value, old: Value) -> Value:
        forbid = self._argument(
            "forbid", layer.limits.forbid, "the same function (observation, action) -> bool."
        )
        self.say("Take no forbidden action.")
        arguments = observation, action, old, self._actions(), self.mask, deviation_of(layer)
        return self.call("action", runtime.not_forbidden, Code(f"self.{forbid}"), *arguments)


def _key_form(space: Space[Any]) -> Any:
    """How `key_function` reads an observation."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return {name: _key_form(part) for name, part in parts}
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        return np.dtype(space.dtype).name
    return "int" if isinstance(space, spaces.Discrete) else "text"


def _imports(statements: Collection[str]) -> str:
    names = defaultdict(list)
    for statement in sorted(statements):
        head, _, name = statement.rpartition(" import ")
        names[f"{head} import " if head else name].append(name if head else "")
    lines = sorted((head + ", ".join(each) for head, each in names.items()), key=lambda line: line[0] == "f")
    groups = ([line for line in lines if ("numpy" in line) == is_numpy] for is_numpy in (False, True))
    return "\n\n".join("\n".join(group) for group in groups)


def _in_a_method(lines: Sequence[str]) -> str:
    text = "\n".join(" " * 8 + line if line else "" for line in lines)
    return text.replace(":\n\n", ":\n")
