"""The starts on which results are scored and shown."""

import numpy as np


def held_out_starts(seed: int, count: int) -> list[int]:
    """Seeds for `reset` that depend on the run's seed alone, so all methods meet the same starts."""
    stream = np.random.SeedSequence(seed, spawn_key=tuple(b"held out"))
    return [int(start) for start in stream.generate_state(count)]
