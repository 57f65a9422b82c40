"""Choosing the few hundred numbers of a wide observation, such as an image, that rules are searched over."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gym_restructure.ilp import Example, Mode, Readings

MAX_SEARCHED_NUMBERS = 256
_BINS = 4
_COLUMNS_AT_ONCE = 1024


def screened(
    modes: list[Mode], positives: list[Example], negatives: list[Example]
) -> tuple[list[Mode], list[Example], list[Example]]:
    """Keep the real numbers that best tell the signs apart, each on its own, and drop the others' modes."""
    examples = positives + negatives
    readings = [example.readings for example in examples if example.readings]
    if not readings or len(readings[0].names) <= MAX_SEARCHED_NUMBERS:
        return modes, positives, negatives
    names = readings[0].names
    merits = np.concatenate(
        [
            _association([each.values[first : first + _COLUMNS_AT_ONCE] for each in readings], len(positives))
            for first in range(0, len(names), _COLUMNS_AT_ONCE)
        ]
    )
    kept = np.sort(np.argsort(-merits, kind="stable")[:MAX_SEARCHED_NUMBERS])
    kept_names = tuple(names[column] for column in kept)
    dropped = set(names).difference(kept_names)
    examples = [
        example._replace(readings=Readings(kept_names, each.values[kept]))
        for example, each in zip(examples, readings, strict=True)
    ]
    modes = [mode for mode in modes if mode.head or mode.functor not in dropped]
    return modes, examples[: len(positives)], examples[len(positives) :]


def _association(rows: Sequence[NDArray[np.float64]], n_positives: int) -> NDArray[np.float64]:
    """Pearson's chi-squared, but for a constant factor, between the sign and each column's quartile."""
    table = np.array(rows)
    edges = np.quantile(table, np.arange(1, _BINS) / _BINS, axis=0, method="lower")
    # A value on an edge has a bin of its own, so that a pixel which is mostly one shade is still split.
    bins = (table > edges[:, None]).sum(axis=0) + (table >= edges[:, None]).sum(axis=0)
    merits = np.zeros(table.shape[1])
    for index in range(2 * _BINS - 1):
        inside = bins == index
        total = inside.sum(axis=0)
        surplus = inside[:n_positives].sum(axis=0) - total * n_positives / len(table)
        merits += surplus**2 / np.maximum(total, 1)
    return merits
