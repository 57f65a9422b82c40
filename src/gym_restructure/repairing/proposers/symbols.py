"""Finding the grids of symbols in an observation, and the ways to show one symbol as another."""

import itertools
import math

import numpy as np
from gymnasium import spaces

from gym_restructure.core.spaces import numeric_leaves
from gym_restructure.fixes import Relabelling
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log


def relabellings(log: Log) -> list[Relabelling]:
    """Those of the rarest symbols come first. In a Box of three axes, a cell lies along the last."""
    found, stop = [], 0
    observations = [observation for observation, _ in log.seen(500)]
    for _, leaf in numeric_leaves(log.describer.observation_space) if observations else ():
        shape = leaf.shape or ()
        start, stop, depth = stop, stop + math.prod(shape), shape[-1] if len(shape) == 3 else 1
        is_grid = constants.LEAST_CELLS <= (stop - start) / depth <= constants.MOST_CELLS
        if not (is_grid and isinstance(leaf, spaces.Box)) or log.describer.is_relational:
            continue
        cells = log.components.rows(observations)[:, start:stop].reshape(-1, depth)
        symbols, counts = np.unique(cells, axis=0, return_counts=True)
        if len(symbols) <= constants.MOST_SYMBOLS:
            ranked = [tuple(symbol) for symbol in symbols[np.argsort(counts, kind="stable")].tolist()]
            found += [Relabelling(start, stop, *pair) for pair in itertools.permutations(ranked, 2)]
    return found
