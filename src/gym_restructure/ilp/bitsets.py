"""Sets of examples as Python integers, with bit i standing for example i."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

_MEMO_BYTES = 8 * 2**20


def from_mask(mask: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def to_mask(bits: int, size: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(bits.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)


def from_indices(indices: Sequence[int]) -> int:
    if len(indices) < 16:
        bits = 0
        for index in indices:
            bits |= 1 << index
        return bits
    positions = np.array(indices)
    mask = np.zeros(positions.max() + 1, np.bool_)
    mask[positions] = True
    return from_mask(mask)


def to_indices(bits: int) -> list[int]:
    if bits & (bits - 1) == 0:
        return [bits.bit_length() - 1] if bits else []
    indices: list[int] = np.flatnonzero(to_mask(bits, bits.bit_length())).tolist()
    return indices


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def weigher(weights: NDArray[np.float64]) -> Callable[[int], float]:
    """A function that sums the weights of a set of examples, none of which has zero weight.

    Most examples have the least weight, and need only be counted. The others have the low bits, so their part
    of a set is short, and a search meets the same part again and again.
    """
    least = float(weights[weights > 0].min()) if weights.any() else 1.0
    heavy = from_mask(weights > least)
    if not heavy and least == 1:
        return int.bit_count
    excess = weights[: heavy.bit_length()] - least

    @lru_cache(_MEMO_BYTES // (len(excess) // 8 + 200))
    def weigh_excess(bits: int) -> float:
        return float(excess @ to_mask(bits, len(excess)))

    return lambda bits: least * bits.bit_count() + weigh_excess(bits & heavy)
