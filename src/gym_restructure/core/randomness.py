"""Making a run independent of the process that it runs in, and leaving that process as it was."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

# SB3 draws from the global generators, so two runs in one process (a Dask worker's threads) must take turns.
_TURN = threading.RLock()
_UNDO: list[ExitStack] = []


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and put them back afterwards."""
    with _TURN, ExitStack() as undo:
        _UNDO.append(undo)
        undo.callback(_UNDO.pop)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        use_one_torch_thread()
        yield


def use_one_torch_thread() -> None:
    """Sums in torch depend on the number of threads, so use one until the `isolated` block ends."""
    torch = sys.modules.get("torch")
    if torch and _UNDO and torch.get_num_threads() > 1:
        _UNDO[-1].callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
