"""Matsui et al.'s experiment: Figs. 6, 7, 8, 10 and 11, and Tables 1 and 2 beside the paper's numbers."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.core.spaces import check_count
from gym_restructure.experiments.jobs import Job, Result, Workers, check_folder, run_jobs
from gym_restructure.papers import Reproduction
from gym_restructure.papers.restructuring_trial import EXAMPLES, MORE_EXAMPLES, trial, variant
from gym_restructure.reports.figures import new_figure, plot_band, save_figure
from gym_restructure.reports.statistics import estimate
from gym_restructure.reports.tables import json_text, markdown_table, write_csv, write_text
from gym_restructure.reports.versions import versions

TRIALS = 10
EPISODES_BEFORE = 100_000
CHECKPOINTS = sorted({round(step * 10**power) for power in range(1, 5) for step in (1, 1.5, 2, 3, 5, 7, 10)})
SHOWN_AT = (200, 1_000, CHECKPOINTS[-1])


class Measure(NamedTuple):
    """A measure of a predicate, with the values of Tables 1 and 2 at 25, 50 and 100 examples."""

    title: str
    format: str
    paper: tuple[float, ...] = ()


MEASURES = {
    "episodes": Measure("Episodes to collect", ".1f", (9.4, 19.4, 39.6)),
    "seen_to_fail": Measure("States seen to fail", ".1f", (3.0, 3.8, 5.9)),
    "dead_ends_seen": Measure("Dead ends among them", ".1f"),
    "predicted_to_fail": Measure("States predicted to fail", ".1f", (27.7, 24.6, 29.2)),
    "accuracy": Measure("Accuracy", ".3f", (0.707, 0.796, 0.858)),
    "missed_failures": Measure("Serious errors", ".3f", (0.180, 0.116, 0.065)),
    "final_goal_rate": Measure("Final goal rate", ".3f", (0.903, 0.947, 0.997)),
    "dead_ends_missed": Measure("Dead ends missed", ".1f"),
    "ceiling": Measure("Best possible goal rate", ".3f"),
}
IN_TABLES = list(MEASURES)[:-2]
IN_SHORTFALL = ("episodes", "dead_ends_missed", "ceiling", "final_goal_rate")
METHODS = {
    variant(100): "the paper's method",
    "relearning": "relearning",
    "forgettable": "forgettable profit sharing",
    "no generalisation": "no generalisation",
    "perfect gate": "perfect gate (ours)",
}
BY_EXAMPLES = {name: name for name in map(variant, reversed(EXAMPLES))}


def reproduce(out: Path, *, seeds: int | None = None, workers: Workers | None = None) -> Reproduction:
    """Run the trials, and write their figures and tables.

    Args:
        out: The folder to fill or resume.
        seeds: How many trials. By default the paper's 10.
        workers: Where the trials run.
    """
    settings = {"episodes_before": EPISODES_BEFORE, "checkpoints": CHECKPOINTS}
    count = TRIALS if seeds is None else check_count("seeds", seeds)
    jobs = [Job(f"seed-{seed}", trial, {"seed": seed, **settings}) for seed in range(count)]
    check_folder(out, "episodes_before", ("predicates.csv", "curves.csv", "settings.json", "summary.md"))
    trials = run_jobs(jobs, out, workers=workers, label="Restructuring")
    curves = {name: np.array([each[name] for each in trials]) for name in METHODS | BY_EXAMPLES}
    data = _findings(trials, curves)
    text = _text(data)
    predicates = [
        {"collecting": name, "seed": seed, **row, "clauses": " ".join(row["clauses"])}
        for seed, each in enumerate(trials)
        for name, row in each["predicates"].items()
    ]
    points = [
        {"method": name, "seed": seed, "episodes": episodes, "goal_rate": rate, "mean_reward": reward}
        for name, runs in curves.items()
        for seed, curve in enumerate(runs)
        for episodes, (rate, reward) in zip(CHECKPOINTS, curve, strict=True)
    ]
    files = [
        *_figures(curves, out),
        write_csv(out / "predicates.csv", predicates),
        write_csv(out / "curves.csv", points),
        write_text(out / "settings.json", json_text({**settings, "seeds": count, "versions": versions()})),
        write_text(out / "summary.md", text + "\n"),
    ]
    return Reproduction(text, data, files)


def _findings(trials: list[Result], curves: dict[str, np.ndarray]) -> dict[str, Any]:
    predicates = {
        name: {column: estimate([each["predicates"][name][column] for each in trials]) for column in MEASURES}
        for name in trials[0]["predicates"]
    }
    return {
        "seeds": len(trials),
        "old_goal_rate": estimate([each["old_goal_rate"] for each in trials]),
        "goal_rate": {
            label: {
                episodes: estimate(curves[name][:, CHECKPOINTS.index(episodes), 0]) for episodes in SHOWN_AT
            }
            for name, label in METHODS.items()
        },
        "predicates": predicates,
        "paper": {
            variant(examples): {
                name: column.paper[index] for name, column in MEASURES.items() if column.paper
            }
            for index, examples in enumerate(EXAMPLES)
        },
        "clauses": trials[0]["predicates"][variant(EXAMPLES[-1])]["clauses"],
    }


def _text(data: dict[str, Any]) -> str:
    rates = [
        {"Method": method} | {f"{episodes:,} episodes": f"{rate:.3f}" for episodes, rate in row.items()}
        for method, row in data["goal_rate"].items()
    ]

    def cell(name: str, column: str, source: str = "predicates") -> str:
        value = data[source][name].get(column)
        return "" if value is None else format(value, MEASURES[column].format)

    beside = [
        {
            "Examples": examples,
            "Measure": MEASURES[column].title,
            "Paper": cell(variant(examples), column, "paper"),
            "Here": cell(variant(examples), column),
            "Here, surplus discarded": cell(variant(examples, is_cut=True), column),
        }
        for examples in EXAMPLES
        for column in IN_TABLES
    ]
    shortfall = [
        {"Collecting": name} | {MEASURES[column].title: cell(name, column) for column in IN_SHORTFALL}
        for name in map(variant, (*EXAMPLES, MORE_EXAMPLES, None))
    ]
    program = "\n".join(f"    {clause}" for clause in data["clauses"])
    return f"""# Restructuring a policy in the blocks world

Means of {data["seeds"]} trials, with 95% bootstrap intervals.
After the change, the old policy's goal rate is {data["old_goal_rate"]:.3f}.

## Goal rate after the change (Fig. 6)

{markdown_table(rates)}

## Tables 1 and 2

{markdown_table(beside)}

Fig. 4 keeps whole episodes until there are enough examples of both signs, so one sign has a surplus.

## What limits the goal rate

In a dead end the old policy tries a forbidden move for ever. If the rules miss one, no learner acts there.

{markdown_table(shortfall)}

## The program learned in the first trial (Fig. 8)

{program}"""


def _figures(curves: dict[str, np.ndarray], out: Path) -> list[Path]:
    files = []
    for number, series, column in (
        (6, METHODS, 0),
        (7, METHODS, 1),
        (10, BY_EXAMPLES, 0),
        (11, BY_EXAMPLES, 1),
    ):
        figure, axes = new_figure(figsize=(6.4, 4.2))
        for index, (name, label) in enumerate(series.items()):
            plot_band(axes, CHECKPOINTS, curves[name][:, :, column], label, index)
        axes.set(xscale="log", xlabel="Episodes since the change, collection included")
        axes.set_ylabel(("Goal rate", "Mean reward")[column])
        figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
        files += save_figure(figure, out / f"fig{number}")
    return files
