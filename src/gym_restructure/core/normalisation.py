"""Whether an SB3 model read normalised observations in training.

SB3 does not save that. But it saves `_last_obs`, as the network saw it, and `_last_original_obs`. Under
VecNormalize the second is the raw form of the first, or on-policy of the run's first observation. Without
VecNormalize it is the observation one step earlier, or on-policy None.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.mlp import Array

_ONE_STEP = 0.1
"""One step changes most numbers of an observation by less than this share of their size."""
_EVEN_SCALES = 10
"""Adam's estimates of normalised inputs' mean squares lie within this factor of each other."""
_LARGE_SCALE = 5
"""And the small ones among them lie below this."""
_BOXED_SCALE = 2 / 3
"""Inputs that are spread evenly within ±1 have a mean square of 1/3, and normalised ones of 1."""


def shows_normalisation(model: Mapping[str, Any], space: Space[Any]) -> bool | None:
    """What a model's `vars` prove, given its observation `space`. None if they prove nothing."""
    seen, original = model.get("_last_obs"), model.get("_last_original_obs")
    if not isinstance(space, spaces.Box | spaces.Dict):
        return False
    if original is None:
        return None if seen is None else False
    is_on_policy = "buffer_size" not in model
    if seen is None:
        return is_on_policy or None
    parts = (
        [(space[name], seen[name], original[name]) for name in space]
        if isinstance(space, spaces.Dict)
        else [(space, seen, original)]
    )
    if any(now.dtype != raw.dtype for _, now, raw in parts):
        return True
    # VecNormalize gives float32, unless it normalises only rewards.
    floats = [(now, raw) for _, now, raw in parts if now.dtype == np.float32]
    if is_on_policy:
        return bool(floats)
    if any(now.shape != raw.shape for _, now, raw in parts):
        return True
    if all(_is_raw(*pair) for pair in floats):
        return False
    # An env may overstep its own bounds, but only a little in one step.
    leaves_bounds = any(_is_inside(part, raw) and not _is_inside(part, now) for part, now, raw in parts)
    return (leaves_bounds and not _are_a_step_apart(all_numbers(seen), all_numbers(original))) or None


def seems_normalised(model: Mapping[str, Any], squares: Sequence[Array]) -> bool:
    """Judge an off-policy model that `shows_normalisation` leaves open.

    Args:
        model: Its `vars`.
        squares: Adam's mean squared gradient for each of the actor's parameters.
    """
    seen, original = model.get("_last_obs"), model.get("_last_original_obs")
    if seen is None or original is None or (scales := _input_scales(squares)) is None:
        return False
    seen, original = all_numbers(seen), all_numbers(original)
    if _are_a_step_apart(seen, original):
        return False
    # Not the very smallest, since an input that is constant is normalised to 0.
    small, largest = scales[len(scales) // 8], scales[-1]
    is_boxed = np.abs([seen, original]).max() <= 1 and largest < _BOXED_SCALE
    return bool(largest < _EVEN_SCALES * small and small < _LARGE_SCALE and not is_boxed)


def all_numbers(batch: Any) -> Array:
    parts = [batch[name] for name in sorted(batch)] if isinstance(batch, dict) else [batch]
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)


def _is_raw(seen: Array, original: Array) -> bool:
    """Normalising leaves no value but 0 as it was, gives no exact ±1, and keeps the order of the envs."""
    is_kept = (seen == original) & (seen != 0)
    is_reordered = np.diff(seen, axis=0) * np.diff(original, axis=0) < 0
    return bool(is_kept.any() or (np.abs(seen) == 1).any() or is_reordered.any())


def _input_scales(squares: Sequence[Array]) -> Array | None:
    """The inputs' mean squares, smallest first. A weight's gradient is its input times the bias's."""
    for weight, bias in pairwise(squares):
        if weight.ndim == 2 and bias.shape == weight.shape[:1]:
            return np.sort(weight.sum(axis=0)) / bias.sum() if bias.any() else None
    return None


def _are_a_step_apart(seen: Array, original: Array) -> bool:
    """Under VecNormalize the two are one observation. Without it they are alike, unless the env was reset."""
    if not (is_used := (seen != 0) | (original != 0)).any():
        return True
    seen, original = seen[is_used], original[is_used]
    # VecNormalize may leave out some keys of a Dict, so a few raw values prove nothing.
    is_raw = (seen == original) | ((seen % 1 == 0) & (np.abs(seen) < 5))
    changes = np.abs(seen - original) / (np.abs(seen) + np.abs(original))
    return bool(is_raw.mean() >= 0.25 or np.median(changes) < _ONE_STEP)


def _is_inside(space: Space[Any], batch: Array) -> bool:
    return not isinstance(space, spaces.Box) or bool(((space.low <= batch) & (batch <= space.high)).all())
