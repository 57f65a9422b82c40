"""What an exported module needs around its formulas. It gets the text of those parts that it uses."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from gym_restructure.fixes.formulas import Array, clip, follow, keep_near, nearest_first, spread_actions
from gym_restructure.fixes.rules import digest

Facts = dict[Any, Any]
"""Features by their names, and the rows of each relation by its name and number of arguments."""

ANY = object()


class GreedyPlayer:
    """Plays a policy greedily: anything with SB3's `predict`, or a function of the observation."""

    def __init__(self, policy: Any) -> None:
        if not (hasattr(policy, "predict") or callable(policy)):
            raise TypeError(f"{policy!r} is not a policy: expected SB3's predict method, or a function.")
        self.policy, self.state = policy, None
        self.takes = inspect.signature(policy.predict).parameters if hasattr(policy, "predict") else {}
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in self.takes.values())

    def reset(self) -> None:
        self.state = None
        if hasattr(self.policy, "reset"):
            self.policy.reset()

    def __call__(self, observation: Any, mask: Array | None) -> Any:
        policy, observation = self.policy, deepcopy(observation)
        if not hasattr(policy, "predict"):
            action = policy(observation)
            return action.detach().cpu().numpy() if hasattr(action, "detach") else action
        if hasattr(policy, "get_vec_normalize_env") and policy.get_vec_normalize_env() is not None:
            observation = policy.get_vec_normalize_env().normalize_obs(observation)
        known = {"state": self.state, "episode_start": np.array([self.state is None]), "deterministic": True}
        arguments = {name: value for name, value in known.items() if self.takes_any or name in self.takes}
        if mask is not None and "action_masks" in self.takes:
            arguments["action_masks"] = mask
        action, self.state = policy.predict(observation, **arguments)
        return action


def unrepaired(policy: Any, repairs: int) -> Any:
    """Take off the earlier repairs that this module holds too, so that none is applied twice."""
    for _ in range(repairs):
        if type(policy).__name__ in ("PatchedPolicy", "Repaired"):
            policy = policy.old_policy
    return policy


class Continuous:
    """Actions within bounds. Between the fixes an action is a flat vector.

    `names` are those by which rules read its components, and `search` is the range to search in.
    """

    def __init__(self, low: Array, high: Array, names: Sequence[str], search: Array) -> None:
        self.low, self.high, self.shape = low.ravel(), high.ravel(), low.shape
        self.names, self.search = names, search

    def read(self, action: Any) -> Array:
        vector = np.array(action, self.low.dtype).ravel()
        if vector.shape != self.low.shape or not np.isfinite(vector).all():
            raise ValueError(f"Invalid action {action!r}: expected {len(self.low)} finite numbers.")
        return vector

    def write(self, vector: Array) -> Array:
        if not np.isfinite(vector).all():
            raise ValueError(f"The fix gave the action {vector}: an observation is not finite.")
        return vector.reshape(self.shape)

    def term(self, vector: Array) -> Any:
        return "action", *vector.tolist()

    def named(self, term: Any) -> Array:
        return clip(np.array(term[1:], dtype=float), self.low, self.high)

    def allows(self, vector: Array, mask: Array | None) -> bool:
        return True

    def facts(self, vector: Array) -> Facts:
        return dict(zip(self.names, vector.tolist(), strict=True))

    def others(self, vector: Array, old: Array, distance: Array | None) -> Array:
        others = clip(spread_actions(*self.search), self.low, self.high)
        return nearest_first(others if distance is None else keep_near(others, old, distance), vector)


class Choices:
    """A list of actions. Between the fixes an action is its index, in a vector of one.

    Rules give an action by one of `terms`. They read it by the `names` of its parts, or else as a relation.
    `places` says where each action's parts stand in a mask.
    """

    def __init__(self, actions: Array, terms: Sequence[Any], names: Sequence[str], places: Array) -> None:
        self.actions, self.terms, self.names, self.places = actions, terms, names, places
        self.by_parts = {tuple(action.ravel().tolist()): index for index, action in enumerate(actions)}
        self.by_term = {term: index for index, term in enumerate(terms)}

    def read(self, action: Any) -> Array:
        if (index := self.by_parts.get(tuple(np.ravel(action).tolist()))) is None:
            raise ValueError(f"Invalid action {action!r}: it is none of the {len(self.actions)} choices.")
        return np.array([index])

    def write(self, index: Array) -> Any:
        action = self.actions[index[0]]
        return action.copy() if action.ndim else int(action)

    def term(self, index: Array) -> Any:
        return self.terms[index[0]]

    def named(self, term: Any) -> Array | None:
        return np.array([self.by_term[term]]) if term in self.by_term else None

    def allows(self, index: Array, mask: Array | None) -> bool:
        return mask is None or bool(mask[self.places[index[0]]].all())

    def facts(self, index: Array) -> Facts:
        if self.names:
            return dict(zip(self.names, self.actions[index[0]].ravel().tolist(), strict=True))
        term = self.term(index)
        return relations([term if isinstance(term, tuple) else (term,)])

    def others(self, index: Array, old: Array, distance: None) -> Array:
        return np.arange(len(self.actions))[:, None]


def components(observation: Any, parts: Sequence[Any]) -> Array:
    """The numbers in an observation, as one vector. Each part has a path to it, a shape and a type."""
    numbers = [np.empty(0)]
    for path, shape, _ in parts:
        part = observation
        for name in path:
            part = part[name]
        if np.shape(part) != shape:
            raise ValueError(f"An observation has the shape {np.shape(part)}: expected {shape}.")
        numbers.append(np.ravel(part))
    return np.concatenate(numbers, dtype=float)


def with_components(observation: Any, numbers: Array, parts: Sequence[Any]) -> Any:
    """A copy of an observation that holds these numbers. A part with no type is no quantity, and is kept."""

    def put(whole: Any, path: Sequence[Any], part: Array) -> Any:
        if not path:
            return part
        name, part = path[0], put(whole[path[0]], path[1:], part)
        return {**whole, name: part} if isinstance(whole, dict) else (*whole[:name], part, *whole[name + 1 :])

    for path, shape, dtype in parts:
        part, numbers = np.split(numbers, [np.prod(shape, dtype=int)])
        if dtype is not None:
            part = part.round() if np.dtype(dtype).kind in "iu" else part
            observation = put(observation, path, part.reshape(shape).astype(dtype))
    return observation


def look_up(numbers: Array, rows: Mapping[Any, Any]) -> Array:
    return np.array(rows.get(tuple(numbers.tolist()), rows[None]))


def stored_choice(observation: Any, form: Any, table: Mapping[int, int]) -> Array:
    """The table's choice for an observation, or -1. It knows a state by a digest of its bytes."""

    def key(value: Any, form: Any) -> Any:
        if isinstance(form, dict):
            return tuple(key(value[name], part) for name, part in form.items())
        return int(value) if form == "int" else value if form == "text" else np.asarray(value, form).tobytes()

    return np.array([table.get(digest(key(observation, form)), -1)])


def plain(value: Any) -> Any:
    """A value as rules see it: a Python number or text."""
    value = value.item() if isinstance(value, (np.generic, np.ndarray)) else value
    if value != value:
        raise ValueError("An observation or a feature is NaN.")
    return str(value).lower() if isinstance(value, bool) else value


def named_features(values: Any, names: Mapping[str, tuple[Any, Any]]) -> Facts:
    """Pick out what the fix reads. Each name has its key in `values`, and the type to give it, if any."""
    if isinstance(values, Mapping):
        values = {str(key): value for key, value in values.items()}
        if missing := [key for key, _ in names.values() if key not in values]:
            raise ValueError(f"features gave {list(values)}, but the fix reads {missing[0]!r}.")
    return {name: (kind or plain)(plain(values[key])) for name, (key, kind) in names.items()}


def feature_vector(facts: Facts, names: Sequence[str]) -> Array:
    return np.array([facts[name] for name in names], dtype=float)


def relations(facts: Iterable[Sequence[Any]]) -> Facts:
    """Sort facts such as `("on", "a", "b")` by their relation."""
    rows: Facts = {}
    for name, *arguments in facts:
        rows.setdefault((name, len(arguments)), []).append(tuple(map(plain, arguments)))
    return rows


def together(state: Facts, action: Facts) -> Facts:
    return {**state, **action, **{key: state[key] + action[key] for key in action if key in state}}


def same(first: Any, second: Any) -> bool:
    """Whether two terms are equal as in Prolog, where 1 is not 1.0."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return type(first) is type(second) and first == second


def is_compound(term: Any, name: str, arity: int) -> bool:
    return isinstance(term, tuple) and term[0] == name and len(term) == arity + 1


def matching(facts: Facts, name: str, *pattern: Any) -> Iterator[tuple[Any, ...]]:
    """The rows of a relation that fit a pattern."""
    for row in facts.get((name, len(pattern)), ()):
        if all(wanted is ANY or same(wanted, value) for wanted, value in zip(pattern, row, strict=True)):
            yield row


def has_answer(answers: Iterable[Any]) -> bool:
    return any(True for _ in answers)


def by_rules(
    rules: Callable[[Facts], Iterable[Any]],
    state: Facts,
    old: Array,
    actions: Any,
    mask: Array | None,
    learned: Array | None = None,
    again: bool = False,
) -> Array:
    """The first legal action that the rules give, else the `old` one.

    `learned` is what the answer "learner" stands for. With `again`, the rules judge their own answer too.
    """

    def replacement(action: Array) -> Array | None:
        for term in rules(together(state, actions.facts(action))):
            new = learned if term == "learner" else actions.named(term)
            if new is not None and actions.allows(new, mask):
                return new
        return None

    if again:
        return follow(replacement, old, actions.term)
    new = replacement(old)
    return old if new is None else new


def not_forbidden(
    forbid: Callable[[Any, Any], Any],
    observation: Any,
    action: Array,
    old: Array,
    actions: Any,
    mask: Array | None,
    distance: Array | None,
) -> Array:
    """The action if it is allowed, else the old one, else the first legal choice or the nearest found."""

    def is_forbidden(each: Array) -> bool:
        if (answer := forbid(observation, actions.write(each))) is None:
            raise TypeError("forbid gave None: expected True or False. Is a return missing?")
        return bool(answer)

    if not is_forbidden(action):
        return action
    for other in (old, *actions.others(action, old, distance)):
        if actions.allows(other, mask) and not is_forbidden(other):
            return other
    raise ValueError(f"No action was found that the limits allow at the observation {observation!r}.")
