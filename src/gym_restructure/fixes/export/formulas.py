"""The formulas that only an export needs. They keep to the rules of `fixes/formulas.py`."""

from collections.abc import Sequence

import numpy as np

from gym_restructure.core.mlp import ACTIVATIONS
from gym_restructure.fixes.formulas import Array, clip, one_hot, push
from gym_restructure.tabular.q_learning import loosely_symmetric


def legal_choices(mask: Array | None, places: Array) -> Array | None:
    """Which choices a mask allows. `places` says where each choice's parts stand in it."""
    return None if mask is None else mask[..., places].all(axis=-1)


def stored_or_old(stored: Array, old_index: Array, legal: Array | None) -> Array:
    """The stored choice if there is one, which -1 denies, and it is legal."""
    if legal is None:
        return np.where(stored >= 0, stored, old_index)
    is_legal = (legal & (stored == np.arange(legal.shape[-1]))).any(axis=-1, keepdims=True)
    return np.where(is_legal, stored, old_index)


def best_listed(row: Array, legal: Array | None) -> Array:
    """A table's choice. Its row for a state holds the choice without a mask, and then each one's rank."""
    if legal is None:
        return row[..., :1]
    return np.argmax(np.where(legal, row[..., 1:], -1), axis=-1, keepdims=True)


def best_by_counts(row: Array, legal: Array | None) -> Array:
    """LS-Q's choice, which depends on the legal rivals. Its row ends with the C-table's columns."""
    if legal is None:
        return row[..., :1]
    count = legal.shape[-1]
    greedy, other = row[..., 1 : 1 + count], row[..., 1 + count :]
    rivals = ((counts * legal) @ (1 - np.eye(count)) for counts in (greedy, other))
    return np.argmax(np.where(legal, loosely_symmetric(greedy, other, *rivals), -1), axis=-1, keepdims=True)


def centred(action: Array, low: Array, high: Array) -> Array:
    """An action as -1 to 1 within its bounds."""
    return (2 * action.astype(float) - low - high) / np.maximum(high - low, 1e-9)


def push_choice(queue: Array, index: Array, count: int) -> Array:
    return push(queue, one_hot(index, count))


def with_time_left(x: Array, steps: Array, max_steps: float) -> tuple[Array, Array]:
    """Append the share of the episode that is left, as sb3-contrib's TimeFeatureWrapper does."""
    return np.concatenate([x, 1 - steps / max_steps], axis=-1), steps + 1


def normalise(x: Array, mean: Array, deviation: Array, limit: Array) -> Array:
    """As VecNormalize does."""
    return np.minimum(np.maximum((x - mean) / deviation, -limit), limit)


def stack_frames(x: Array, stack: Array, places: Array) -> tuple[Array, Array]:
    """As VecFrameStack does. `places` picks the new stack out of the last one and the latest frame."""
    stack = np.concatenate([stack, x], axis=-1)[..., places]
    return stack, stack


def with_one_hot(x: Array, is_label: Array, labels: Array) -> Array:
    """Where `is_label`, put 1 if `x` is that label and else 0."""
    return np.where(is_label, (x == labels).astype(float), x)


def network(x: Array, layers: Sequence[tuple[Array, Array]], activation: str) -> Array:
    x = x.astype(np.float32)
    for weights, biases in layers[:-1]:
        x = ACTIVATIONS[activation](x @ weights + biases)
    return x @ layers[-1][0] + layers[-1][1]


def squash(x: Array, limit: float, low: Array, high: Array) -> Array:
    """Map a network's output, held within `limit`, into the bounds by tanh."""
    return clip(low + 0.5 * (np.tanh(np.minimum(np.maximum(x, -limit), limit)) + 1) * (high - low), low, high)


def best_scored(scores: Array, mask: Array | None, sizes: Sequence[int]) -> Array:
    """The index of the choice whose every part has the best legal score. `sizes` counts their values."""
    if mask is not None:
        scores = np.where(mask, scores, np.float32(-1e8))
    index: Array = 0
    start = 0
    for size in sizes:
        index = index * size + np.argmax(scores[..., start : start + size], axis=-1, keepdims=True)
        start += size
    return index
