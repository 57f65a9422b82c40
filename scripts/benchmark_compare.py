"""Time one comparison in one process and in two. Run it on a machine with two idle cores."""

import time

import gym_restructure as gr
from gym_restructure.reports.tables import markdown_table

SETTINGS = {"scenario": "blocks-4", "methods": ["scratch", "finetune"], "stop_at": float("inf")}
SEEDS = 80

if __name__ == "__main__":
    gr.compare(**SETTINGS, seeds=1)  # Compiles the learner, if it is not cached.
    seconds, curves = {}, {}
    for jobs in (1, 2):
        started = time.perf_counter()
        curves[jobs] = [run.curve for run in gr.compare(**SETTINGS, seeds=SEEDS, jobs=jobs).runs]
        seconds[jobs] = time.perf_counter() - started
    rows = [
        {
            "Processes, start-up included": jobs,
            "Seconds": f"{seconds[jobs]:.1f}",
            "Speed-up": f"{seconds[1] / seconds[jobs]:.2f}×",
            "Same results": curves[jobs] == curves[1],
        }
        for jobs in seconds
    ]
    print(markdown_table(rows))
