"""A stock network with its normalisation and its fixes, as one ONNX model."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import onnx
import onnxruntime
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray
from onnx import helper

from gym_restructure.core.policies import Actor, policy_name
from gym_restructure.core.spaces import key_function
from gym_restructure.fixes.conditions import RuleCondition, holds_where
from gym_restructure.fixes.export.policies import stock_action
from gym_restructure.fixes.export.runtime import with_components
from gym_restructure.fixes.export.target import MARK, Target, Value, examples
from gym_restructure.fixes.export.tracing import OPSET, OnnxGraph, Tensor, element_type, take
from gym_restructure.fixes.formulas import tree_means
from gym_restructure.fixes.numeric_clauses import NumericClauses
from gym_restructure.fixes.rules import Rules, Table, digest

if TYPE_CHECKING:
    from gym_restructure.fixes.patched import PatchedPolicy

MAX_STATES_TRIED = 200_000
CHECKED_EPISODES, CHECKED_STEPS = 64, 4
MOST_DIFFERING = 0.05
"""The share of checked actions that may differ: the last digits decide a tie, or a rule at its threshold."""


def model_bytes(policy: PatchedPolicy) -> bytes:
    model = _Model(policy)
    data: bytes = model.build().SerializeToString()
    model.check(data)
    return data


def _refuse(reason: str) -> NoReturn:
    raise ValueError(f"This repair cannot be exported to ONNX: {reason}. Export it to a .py file instead.")


class _Model(Target):
    """Its values are `Tensor`s. An observation is the vector of its components."""

    def __init__(self, policy: PatchedPolicy) -> None:
        super().__init__(policy)
        self._graph = OnnxGraph()
        self._inputs: list[Tensor] = []
        self._memories: dict[str, Value] = {}
        self._memory_width = 0
        self._examples = examples(policy, CHECKED_EPISODES)
        self._names = [".".join(map(str, ("observation", *path))) for path, _ in self.leaves]
        self.mask = None
        base = Actor(policy.layers[-1].old_policy, policy.action_space)
        # A table takes masks in any env, but needs none.
        is_maskable = base.takes_masks and not hasattr(getattr(base.policy, "core", base.policy), "n_states")
        if is_maskable or self._examples[0][1] is not None:
            size = self.describer.actions.mask_places.max() + 1
            self.mask = self._input("action_masks", (size,), bool)

    def _input(self, name: str, shape: Any, dtype: Any) -> Tensor:
        self._inputs.append(Tensor(self._graph, name, np.zeros((1, *shape), dtype)))
        return self._inputs[-1]

    def build(self) -> onnx.ModelProto:
        parts: Any = [
            self._input(name, leaf.shape, leaf.dtype).reshape(math.prod(leaf.shape or ())).astype(float)
            for name, (_, leaf) in zip(self._names, self.leaves, strict=True)
        ]
        self._inputs.sort(key=lambda each: each.name == "action_masks")
        action = self.repaired(self.policy.layers, np.concatenate(parts, axis=-1))
        space = self.policy.action_space
        outputs: dict[str, Any] = {
            "action": self._action_parts(action).reshape(*space.shape or ()).astype(space.dtype)
        }
        if self._memories:
            self._input("memory", (self._memory_width,), float)
            outputs["next_memory"] = np.concatenate(list(self._memories.values()), axis=-1)
        nodes = [
            *self._graph.nodes,
            *(helper.make_node("Identity", [each.name], [name]) for name, each in outputs.items()),
        ]
        words = [
            each.words for layer in self.policy.layers[::-1] for each in layer.fix.statements(layer.describer)
        ]
        graph = helper.make_graph(
            nodes,
            "repaired policy",
            [_described(each.name, each) for each in self._inputs],
            [_described(*pair) for pair in outputs.items()],
            self._graph.constants,
            doc_string="\n".join(words),
        )
        versions = [helper.make_opsetid("", OPSET)]
        model = helper.make_model_gen_version(graph, opset_imports=versions, producer_name=MARK)
        onnx.checker.check_model(model)
        return model

    def check(self, data: bytes) -> None:
        """Refuse a model that onnxruntime does not run as `predict` does."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        space, count = self.policy.observation_space, len(self._examples)
        policy, state = self.policy.detached(), None
        assert policy is not None
        policy.seen = list(self._examples)  # type: ignore[attr-defined]
        feed: dict[str, Any] = {"memory": np.zeros((count, self._memory_width))} if self._memories else {}
        for step in range(CHECKED_STEPS):
            observations, masks = zip(*self._examples[step:], *self._examples[:step], strict=True)
            empty: Any = create_empty_array(space, count)
            batch = concatenate(space, observations, empty)
            for name, (path, _) in zip(self._names, self.leaves, strict=True):
                feed[name] = reduce(operator.getitem, path, batch)
            if self.mask is not None:
                any_choice = np.ones(self.mask.shape[1], dtype=bool)
                feed["action_masks"] = np.array(
                    [any_choice if each is None else np.ravel(each) for each in masks], bool
                )
            expected, state = policy.predict(batch, state, action_masks=feed.get("action_masks"))
            actions, *memory = session.run(None, feed)
            feed.update(zip(["memory"], memory, strict=False))
            agrees = np.isclose(actions, expected, rtol=1e-3, atol=1e-3).reshape(count, -1).all(axis=1)
            if (~agrees).sum() > MOST_DIFFERING * count:
                _refuse(f"onnxruntime gave another action for {(~agrees).sum()} of {count} observations")

    def _action_parts(self, action: Tensor) -> Tensor:
        """The components of an action, which a choice's index stands for."""
        choices = self.describer.actions.choices
        return self._rows(np.reshape(choices, (len(choices), -1)), action) if choices else action

    def _rows(self, table: NDArray[Any], index: Tensor) -> Tensor:
        return self._graph.node("Gather", [table, index.astype(np.int64).reshape()], table[:1], axis=0)

    def call(self, name: str, formula: Callable[..., Any], *arguments: Any) -> Value:
        return formula(*arguments)

    def tree_scores(self, features: Value, *trees: Any) -> Value:
        return partial(tree_means, take=take)(features, *trees)

    def call_with_memory(
        self, name: str, formula: Callable[..., Any], x: Value, width: int, *more: Any
    ) -> Value:
        memory = self.memory(width)
        x, self._memories[memory.name] = formula(x, memory, *more)
        return x

    def memory(self, width: int) -> Value:
        self._memory_width += width
        memory = Tensor(self._graph, "memory", np.zeros((1, self._memory_width)))[..., -width:]
        self._memories[memory.name] = memory
        return memory

    def remember(self, memory: Value, formula: Callable[..., Any], *arguments: Any) -> None:
        self._memories[memory.name] = formula(memory, *arguments)

    def numbers(self, observation: Value) -> Value:
        return observation

    def with_numbers(self, observation: Value, numbers: Value) -> Value:
        parts, start = [], 0
        for _, leaf in self.leaves:
            places = slice(start, start := start + math.prod(leaf.shape or ()))
            if not isinstance(leaf, spaces.Box):
                parts.append(observation[..., places])
            elif leaf.dtype.kind == "f":
                parts.append(numbers[..., places].astype(leaf.dtype).astype(float))
            else:
                parts.append(np.rint(numbers[..., places]))
        return np.concatenate(parts, axis=-1)

    def either(self, name: str, holds: Value, chosen: Value, other: Value) -> Value:
        return np.where(holds, chosen, other)

    def look_up(self, numbers: Value, states: NDArray[Any], rows: NDArray[Any]) -> Value:
        is_state = (numbers.reshape(1, numbers.shape[1]) == states).all(axis=-1)
        is_any = numbers[..., :1] == numbers[..., :1]
        # NumPy hands a traced tensor back to the graph, which its stubs cannot know.
        index: Any = np.argmax(np.concatenate([is_state, is_any], axis=-1), axis=-1, keepdims=True)
        return self._rows(rows, index)

    def stored_choice(self, table: Table, observation: Value) -> Value:
        # The table knows a state only by a digest, which ONNX cannot work out. So search for the states.
        key = key_function(self.policy.observation_space)
        found: dict[int, Any] = {}
        for each in itertools.chain((seen for seen, _ in self.policy.seen), self._all_observations()):
            if len(found) == len(table.entries):
                break
            if (name := digest(key(each))) in table.entries:
                found[name] = self.describer.components.vector(each)
        if len(found) < len(table.entries):
            _refuse("its table knows states only by their digests, and there are too many states to try")
        states = np.reshape(list(found.values()), (len(found), observation.shape[1]))
        return self.look_up(
            observation, states, np.array([*(table.entries[name] for name in found), -1])[:, None]
        )

    def _all_observations(self) -> Iterator[Any]:
        ranges = []
        for _, leaf in self.leaves:
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
                low, high = np.ravel(leaf.start), np.ravel(leaf.start + counts - 1)
            elif isinstance(leaf, spaces.Box):
                low, high = leaf.low.ravel(), leaf.high.ravel()
            else:
                low, high = np.zeros(spaces.flatdim(leaf)), np.ones(spaces.flatdim(leaf))
            if np.max(high.astype(float) - low) > MAX_STATES_TRIED:
                return
            ranges += [
                range(math.ceil(least), math.floor(most) + 1) for least, most in zip(low, high, strict=True)
            ]
        if math.prod(map(len, ranges)) <= MAX_STATES_TRIED:
            parts = [(path, leaf.shape, leaf.dtype) for path, leaf in self.leaves]
            for numbers in itertools.product(*ranges):
                yield with_components(self._examples[0][0], np.array(numbers, dtype=float), parts)

    def own_features(self, observation: Value, names: Sequence[str]) -> Value:
        _refuse("its fix reads your features function, and ONNX holds no Python")

    def _columns(self, clauses: Any, observation: Value, action: Value | None) -> Any:
        if self.describer.is_relational:
            _refuse("its rules are relational")
        if not isinstance(clauses, NumericClauses):
            _refuse("its rules do more than compare, add, subtract and multiply features")
        if not clauses.takes_columns:
            self.own_features(observation, ())
        return clauses.columns(
            observation, None if action is None else self._action_parts(action).astype(float)
        )

    def by_rules(self, rules: Rules, observation: Value, action: Value) -> Value:
        prepared, actions = rules.prepared(self.describer), self.describer.actions
        columns = self._columns(prepared.numeric and prepared.numeric[0], observation, action)
        fired, rows = prepared.on_columns(columns, action, None if actions.is_continuous else self.legal())
        return np.where(fired, self.clipped(rows), action) if actions.is_continuous else rows

    def holds(self, condition: RuleCondition, observation: Value, action: Value | None) -> Value:
        rules: Any = condition.prepared(self.describer)
        return holds_where(rules, self._columns(rules, observation, action))

    def old_policy(self, policy: Any, observation: Value) -> Value:
        if (action := stock_action(self, policy, observation)) is None:
            _refuse(f"the policy {policy_name(policy)} is not one of SB3's stock MLPs, nor a table")
        return action

    new_policy = old_policy

    def not_forbidden(self, layer: PatchedPolicy, observation: Value, action: Value, old: Value) -> Value:
        _refuse("it was made with your forbid function, and ONNX holds no Python")


def _described(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(tensor.dtype), ["batch", *tensor.shape[1:]])
