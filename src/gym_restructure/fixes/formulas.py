"""The arithmetic of each kind of fix, written once.

These functions need only NumPy and work along the last axis, on one step or a batch. They change nothing in
place, and a memory starts as zeros. So `export` can copy their text into a module, or trace them into ONNX.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = Any

MAX_CHAIN = 100
SEARCHED_ACTIONS = 200


def pick(x: Array, places: Array) -> Array:
    """The components at these places."""
    return x[..., places]


def lead(x: Array, memory: Array, strength: Array) -> tuple[Array, Array]:
    """Add `strength` times the change since the last step. The memory is the last `x`, and then a 1."""
    has_begun = memory[..., -1:]
    change = (x - memory[..., :-1]) * has_begun
    return x + strength * change, np.concatenate([x, has_begun * 0 + 1], axis=-1)


def away_from_zero(x: Array, distance: Array) -> Array:
    return x + distance * np.sign(x)


def pulse(x: Array, carried: Array, least: Array) -> tuple[Array, Array]:
    """Round a value smaller than `least` to that or to zero, and carry the difference to the next step."""
    wanted = x + carried
    given = np.sign(wanted) * np.maximum(np.abs(wanted), least) * (2 * np.abs(wanted) >= least)
    return given, wanted - given


def clip(x: Array, low: Array, high: Array) -> Array:
    """Keep `x` within the bounds, and give it their type."""
    return np.minimum(np.maximum(x, low), high).astype(low.dtype)


def keep_in_bounds(x: Array, true: Array, low: Array, high: Array) -> Array:
    """Keep a changed observation within the bounds, or no further outside them than the `true` one is."""
    return np.minimum(np.maximum(x, np.minimum(low, true)), np.maximum(high, true))


def relabel(x: Array, cells: Array, old: Array, inside: Array, new: Array) -> Array:
    """Put `new` in each cell that is `old`. Row j of `cells` has each component's cell's j-th place."""
    for places, value in zip(cells, old, strict=True):
        inside = (x[..., places] == value) & inside
    return np.where(inside, new, x)


def one_hot(index: Array, count: int) -> Array:
    return (index == np.arange(count)).astype(float)


def relu_network(x: Array, layers: Sequence[tuple[Array, Array]]) -> Array:
    for weights, biases in layers[:-1]:
        x = np.maximum(x @ weights + biases, 0)
    return x @ layers[-1][0] + layers[-1][1]


def look_ahead(x: Array, pending: Array, layers: Sequence[tuple[Array, Array]]) -> Array:
    """Add to an observation what the `pending` actions are predicted to change."""
    return x + relu_network(np.concatenate([x, pending], axis=-1), layers)


def push(queue: Array, latest: Array) -> Array:
    """Append the `latest` numbers, and drop as many of the oldest."""
    return np.concatenate([queue, latest], axis=-1)[..., latest.shape[-1] :]


def linear(features: Array, action: Array, weights: Array) -> Array:
    """`weights @ [*features, *action, 1]`"""
    return np.concatenate([features, action], axis=-1) @ weights[:, :-1].T + weights[:, -1]


def with_hidden_units(features: Array, action: Array, weights: Array) -> Array:
    """Append to the features the tanh of each output of `linear`."""
    return np.concatenate([features, np.tanh(linear(features, action, weights))], axis=-1)


def tree_means(
    x: Array,
    count: int,
    roots: Array,
    places: Array,
    thresholds: Array,
    children: Array,
    values: Array,
    depth: int,
    take: Callable[[Array, Array], Array] = np.take,
) -> Array:
    """For each of `count` choices, the mean value of the leaves that `[*x, *one-hot choice]` reaches."""
    width, choices = x.shape[-1], np.repeat(np.arange(count), len(roots))
    nothing = x[..., :1] > np.inf
    inputs = np.concatenate([x.astype(float), nothing + np.eye(count).ravel()], axis=-1)
    nodes = nothing.astype(np.int64) + np.tile(roots, count)
    for _ in range(depth):
        tested = take(places, nodes)
        read = np.take_along_axis(inputs, tested + (tested >= width) * (choices * count), axis=-1)
        nodes = take(children, 2 * nodes + (read > take(thresholds, nodes)))
    return take(values, nodes) @ (np.eye(count)[choices] / len(roots))


def overrule(scores: Array, old_index: Array, legal: Array | None) -> Array:
    """The index of the legal choice with the best score, where the old choice gets 1 more."""
    scores = scores + one_hot(old_index, scores.shape[-1])
    if legal is not None:
        scores = np.where(legal, scores, -np.inf)
    return np.argmax(scores, axis=-1, keepdims=True)


def keep_near(action: Array, old_action: Array, distance: Array) -> Array:
    """Keep an action within `distance` of the old one, even once it is rounded to the old one's type."""
    if old_action.dtype.kind == "f":
        rounding = float(np.finfo(old_action.dtype).eps)
        reach = np.maximum(distance * (1 - rounding) - rounding * np.abs(old_action.astype(float)), 0)
    else:
        reach = np.floor(distance)
    return np.minimum(np.maximum(action, old_action - reach), old_action + reach).astype(old_action.dtype)


def spread_actions(low: Array, high: Array) -> Array:
    """Zero, and always the same draws from somewhat beyond the range, so that its edges are among them."""
    shape = SEARCHED_ACTIONS, len(low)
    draws = np.random.default_rng(0).uniform(1.25 * low - high / 4, 1.25 * high - low / 4, shape)
    return np.vstack([np.zeros(len(low)), draws])


def nearest_first(others: Array, action: Array) -> Array:
    distances = np.square(others.astype(float) - action).reshape(len(others), -1).sum(axis=1)
    return others[np.argsort(distances, kind="stable")]


def follow(replace: Callable[[Any], Any], old_action: Any, name: Callable[[Any], Any]) -> Any:
    """Apply rules again to the action that they give, as along a chain of prerequisites.

    `replace` gives None where no rule applies. If the chain is a circle, the first replacement stands.
    """
    first = action = replace(old_action)
    if first is None:
        return old_action
    passed = [name(old_action)]
    while name(action) not in passed and len(passed) <= MAX_CHAIN:
        passed.append(name(action))
        further = replace(action)
        if further is None or name(further) == passed[-1]:
            return action
        action = further
    return first
