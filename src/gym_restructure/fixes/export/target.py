"""One step of a repaired policy, as calls of formulas. A subclass writes the calls down in its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.spaces import numeric_leaves
from gym_restructure.fixes import formulas
from gym_restructure.fixes.conditions import RuleCondition, When
from gym_restructure.fixes.corrections import EXTRA_MEMORY, FORMULAS, ActionCorrection, Correction
from gym_restructure.fixes.export.formulas import centred, legal_choices, push_choice, stored_or_old
from gym_restructure.fixes.fix import Chain, Fix
from gym_restructure.fixes.new_policy import NewPolicy
from gym_restructure.fixes.predictor import Predictor
from gym_restructure.fixes.relabelling import Relabelling
from gym_restructure.fixes.residual import Residual
from gym_restructure.fixes.rules import Rules, Table
from gym_restructure.fixes.shield import Shield
from gym_restructure.fixes.showing import observation_bounds

if TYPE_CHECKING:
    from gym_restructure.fixes.patched import PatchedPolicy

MARK = "Exported by gym-restructure"

Value = Any
"""Stands for what is known only when the export runs. An action is a flat vector, or a choice's index."""
Policy = Callable[[Value], Value]


class Target(ABC):
    """A format to export to.

    Attributes:
        describer: That of the repair that the walk is in.
        mask: The legal actions, laid out as for MaskablePPO.
    """

    mask: Value

    def __init__(self, policy: PatchedPolicy) -> None:
        self.policy, self.describer = policy, policy.describer
        self.leaves = list(numeric_leaves(policy.observation_space))

    @abstractmethod
    def call(self, name: str, formula: Callable[..., Any], *arguments: Any) -> Value:
        """Apply a formula to values and constants. `name` says what the result is."""

    @abstractmethod
    def call_with_memory(
        self, name: str, formula: Callable[..., Any], x: Value, width: int, *more: Any
    ) -> Value:
        """Apply a formula `(x, memory, ...) -> (x, memory)`, with a new memory of that width."""

    @abstractmethod
    def memory(self, width: int) -> Value:
        """A new memory: zeros at an episode's start, and later what `remember` was given."""

    @abstractmethod
    def remember(self, memory: Value, formula: Callable[..., Any], *arguments: Any) -> None:
        """Keep `formula(memory, *arguments)` for the next step."""

    @abstractmethod
    def numbers(self, observation: Value) -> Value:
        """The observation's components."""

    @abstractmethod
    def with_numbers(self, observation: Value, numbers: Value) -> Value:
        """The observation with other components, as `Components.replaced` gives it."""

    @abstractmethod
    def either(self, name: str, holds: Value, chosen: Value, other: Value) -> Value: ...

    @abstractmethod
    def look_up(self, numbers: Value, states: NDArray[Any], rows: NDArray[Any]) -> Value:
        """The row of the state with these numbers. One more row, the last, is for any other state."""

    @abstractmethod
    def stored_choice(self, table: Table, observation: Value) -> Value:
        """The table's choice, or -1."""

    @abstractmethod
    def own_features(self, observation: Value, names: Sequence[str]) -> Value:
        """Some of the features of the user's callable, as a vector."""

    @abstractmethod
    def by_rules(self, rules: Rules, observation: Value, action: Value) -> Value: ...

    @abstractmethod
    def holds(self, condition: RuleCondition, observation: Value, action: Value | None) -> Value: ...

    @abstractmethod
    def old_policy(self, policy: Any, observation: Value) -> Value:
        """The action of the policy beneath all repairs. Each call stands for a copy with its own state."""

    @abstractmethod
    def new_policy(self, policy: Any, observation: Value) -> Value: ...

    @abstractmethod
    def not_forbidden(self, layer: PatchedPolicy, observation: Value, action: Value, old: Value) -> Value: ...

    def say(self, *sentences: str) -> None:  # noqa: B027
        """Explain the calls that follow."""

    def only_where(self, holds: Value, action: Callable[[], Value], old: Value) -> Value:
        return self.either("action", holds, action(), old)

    def tree_scores(self, features: Value, *trees: Any) -> Value:
        return self.call("scores", formulas.tree_means, features, *trees)

    def repaired(self, layers: Sequence[PatchedPolicy], observation: Value) -> Value:
        """The action of a repair, given it and those beneath it."""
        layer, old_actions = layers[0], []

        def beneath(shown: Value) -> Value:
            action = (
                self.repaired(layers[1:], shown) if layers[1:] else self.old_policy(layer.old_policy, shown)
            )
            self.describer = layer.describer
            old_actions.append(action)
            return action

        self.describer = layer.describer
        if not self.describer.state_features.kinds:
            self.describer.values(self.example_observation())  # A callable's features are named by a call.
            layer.fix.check(self.describer)
        action = self._through(layer.fix, beneath, observation)
        if layer.limits and layer.fix.alters_observations:
            self.say("The limits speak of what the old policy would do at the true observation.")
            beneath(observation)
        if layer.limits.max_deviation is not None:
            self.say("Keep near the old action.")
            action = self.call("action", formulas.keep_near, action, old_actions[-1], deviation_of(layer))
        if layer.limits.forbid is not None:
            action = self.not_forbidden(layer, observation, action, old_actions[-1])
        return action

    def example_observation(self) -> Any:
        return examples(self.policy, 1)[0][0]

    def _through(self, fix: Fix, inner: Policy, observation: Value) -> Value:
        if isinstance(fix, Chain):
            for part in fix.parts:
                inner = partial(self._through, part, inner)
            return inner(observation)
        if isinstance(fix, When):
            return self._when(fix, inner, observation)
        action = None if fix.alters_observations else inner(observation)
        self.say(*(statement.words for statement in fix.statements(self.describer)))
        match fix:
            case ActionCorrection():
                return self.clipped(self._corrected("action", fix, action, self.describer.actions.width))
            case Correction():
                width = len(self.describer.components.names)
                numbers = self._corrected("numbers", fix, self.numbers(observation), width)
                return inner(self._shown(observation, numbers))
            case Relabelling():
                arrays = fix.arrays(len(self.describer.components.names))
                numbers = self.call("numbers", formulas.relabel, self.numbers(observation), *arrays)
                return inner(self._shown(observation, numbers))
            case Predictor():
                return self._predicted(fix, inner, observation)
            case Residual():
                return self.with_residual(fix, observation, action, self.legal)
            case Shield():
                trees = fix.arguments(len(self.describer.actions.choices))
                scores = self.tree_scores(self._features(observation, fix.names), *trees)
                return self.call("action", formulas.overrule, scores, action, self.legal())
            case Rules():
                return self.by_rules(fix, observation, action)
            case Table():
                return self.call(
                    "action", stored_or_old, self.stored_choice(fix, observation), action, self.legal()
                )
            case NewPolicy():
                return self.new_policy(fix.policy, observation)
        raise ValueError(f"A fix of the kind {type(fix).__name__} cannot be exported.")

    def _when(self, when: When, inner: Policy, observation: Value) -> Value:
        if when.alters_observations:
            holds, old_actions = self.holds(when.rules, observation, None), []

            def ask(shown: Value) -> Value:
                old_actions.append(inner(self.either("shown", holds, shown, observation)))
                return old_actions[0]

            return self.either("action", holds, self._through(when.fix, ask, observation), old_actions[0])
        old = inner(observation)
        holds = self.holds(when.rules, observation, old)
        action = partial(self._through, when.fix, lambda _: old, observation)
        # A fix with memory must see every step.
        return (
            self.either("action", holds, action(), old)
            if when.has_memory
            else self.only_where(holds, action, old)
        )

    def _corrected(self, name: str, correction: Correction, x: Value, width: int) -> Value:
        for kind, values in correction.vectors(width).items():
            if kind in EXTRA_MEMORY:
                x = self.call_with_memory(name, FORMULAS[kind], x, width + EXTRA_MEMORY[kind], values)
            else:
                x = self.call(name, FORMULAS[kind], x, values)
        return x

    def _predicted(self, predictor: Predictor, inner: Policy, observation: Value) -> Value:
        actions = self.describer.actions
        pending = self.memory(predictor.delay * (len(actions.choices) or actions.width))
        ahead = self.call(
            "numbers", formulas.look_ahead, self.numbers(observation), pending, predictor.layers
        )
        action = inner(self._shown(observation, ahead))
        if actions.is_continuous:
            self.remember(pending, formulas.push, self.call("latest", centred, action, *actions.bounds))
        else:
            self.remember(pending, push_choice, action, len(actions.choices))
        return action

    def with_residual(
        self, residual: Residual, observation: Value, action: Value, legal: Callable[[], Value]
    ) -> Value:
        features = self._features(observation, residual.names)
        if residual.hidden is not None:
            features = self.call("features", formulas.with_hidden_units, features, action, residual.hidden)
        outputs = self.call("outputs", formulas.linear, features, action, residual.weights)
        if self.describer.actions.is_continuous:
            return self.clipped(self.call("action", np.add, action, outputs))
        return self.call("action", formulas.overrule, outputs, action, legal())

    def _features(self, observation: Value, names: tuple[str, ...]) -> Value:
        if callable(self.describer.features) and names:
            return self.own_features(observation, names)
        known = list(self.describer.state_features.kinds)
        places = np.array([known.index(name) for name in names], dtype=int)
        return self.call("features", formulas.pick, self.numbers(observation), places)

    def _shown(self, observation: Value, numbers: Value) -> Value:
        if (bounds := observation_bounds(self.describer)) is not None:
            (low,), (high,) = bounds
            numbers = self.call(
                "numbers", formulas.keep_in_bounds, numbers, self.numbers(observation), low, high
            )
        return self.with_numbers(observation, numbers)

    def clipped(self, action: Value) -> Value:
        return self.call("action", formulas.clip, action, *self.action_bounds)

    @property
    def action_bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        space = self.policy.action_space
        assert isinstance(space, spaces.Box)
        return space.low.ravel(), space.high.ravel()

    def legal(self) -> Value:
        return self.call("legal", legal_choices, self.mask, self.describer.actions.mask_places)


def deviation_of(layer: PatchedPolicy) -> NDArray[np.float64] | None:
    bound = layer.limits.max_deviation
    return None if bound is None else np.ravel(bound).astype(float)


def examples(policy: PatchedPolicy, count: int) -> list[tuple[Any, Any]]:
    """Observations with their masks: some that the repair met, or else samples of the space."""
    if policy.seen:
        return policy.seen[:: -(-len(policy.seen) // count)]
    space = deepcopy(policy.observation_space)
    space.seed(0)
    return [(space.sample(), None) for _ in range(count)]
