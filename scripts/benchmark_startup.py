"""Time the import, `--help` and the demo by the clock, beside importing Gymnasium alone."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from gym_restructure.reports.tables import markdown_table

with tempfile.TemporaryDirectory() as folder:

    def seconds(*arguments: str, rounds: int = 7) -> str:
        times = []
        for _ in range(rounds):
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments],
                cwd=tempfile.mkdtemp(dir=folder),
                env={**os.environ, "NUMBA_CACHE_DIR": folder},  # Empty at first, as on a new machine.
                check=True,
                capture_output=True,
            )
            times.append(time.perf_counter() - began)
        return f"{median(times):.2f}"

    timings = {
        "`import gymnasium`": seconds("-c", "import gymnasium"),
        "`import gym_restructure`": seconds("-c", "import gym_restructure"),
        "`--help`": seconds("-m", "gym_restructure", "--help"),
        "`demo`, the first time": seconds("-m", "gym_restructure", "demo", rounds=1),
        "`demo`, after that": seconds("-m", "gym_restructure", "demo", rounds=3),
    }
print(markdown_table([{"Command": name, "Seconds": value} for name, value in timings.items()]))
