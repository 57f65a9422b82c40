"""Run or resume repair, fine-tuning and relearning on the named scenarios, and print the table of results.

Finished runs are stored in OUT/<scenario>, and the table covers all that are there. To run a method again,
delete OUT/<scenario>/runs/<method>.
"""

import argparse
import math
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from gym_restructure.experiments import Comparison, compare
from gym_restructure.experiments.jobs import stored_jobs
from gym_restructure.experiments.methods import METHODS
from gym_restructure.experiments.scenarios import SCENARIOS
from gym_restructure.reports.tables import markdown_table

COLUMNS = {"repair": "Repair", "finetune": "Fine-tuning", "scratch": "Relearning"}
BASELINES = ("finetune", "scratch")

# Each of these runs is slow.
FEWER_SEEDS = {
    ("mountain-car", "scratch"): 5,
    ("pendulum", "scratch"): 5,
    ("point-robot", "scratch"): 5,
}


def steps_cell(comparison: Comparison, method: str) -> str:
    row = comparison.summary().get(method)
    if row is None:
        return "not run"
    steps = row.steps_to_recover.value
    shown = f"{steps:,.0f}" if math.isfinite(steps) else f"> {comparison.budget:,}"
    if method == "repair" and math.isinf(steps):
        # Repair stops by itself, so a larger budget need not help.
        shown = "never"
    return f"{shown} ({row.recovered}/{row.runs})"


def advantage(comparison: Comparison) -> tuple[float, bool] | None:
    """The better baseline's steps over repair's, and whether that is only a lower bound."""
    steps = {method: row.steps_to_recover.value for method, row in comparison.summary().items()}
    baselines = [steps[method] for method in BASELINES if method in steps]
    if not baselines or not 0 < steps.get("repair", 0) < math.inf or min(baselines) == 0:
        return None
    return min(*baselines, comparison.budget) / steps["repair"], math.isinf(min(baselines))


def ratio_text(ratio: float, is_bound: bool) -> str:
    return f"{'> ' if is_bound else ''}{ratio:.{2 if ratio < 10 else 0}f}×"


def table_row(comparison: Comparison) -> dict[str, str]:
    repair, ratio = comparison.summary().get("repair"), advantage(comparison)
    runs = comparison.by_method
    broken = median(run.curve[0].success for run in next(iter(runs.values())))
    found = [run.notes["found_at"] for run in runs.get("repair", ()) if "found_at" in run.notes]
    return {
        "Scenario": comparison.name,
        "Old policy": f"{broken:.0%}",
        "Recovered at": f"{comparison.target:.0%}",
        **{title: steps_cell(comparison, method) for method, title in COLUMNS.items()},
        "Repair's patch found at": f"{median(found):,.0f}" if found else "",
        "Ratio": ratio_text(*ratio) if ratio else "",
        "Repair's success": f"{repair.final_success.value:.1%}" if repair else "",
        "Starts kept": f"{repair.starts_kept.value:.1%}".replace("nan%", "n/a") if repair else "",
        "Rules": f"{median(len(run.notes['clauses']) for run in runs['repair']):g}" if repair else "",
        "Repair's CPU s": f"{median(run.seconds for run in runs['repair']):.1f}" if repair else "",
    }


def results_text(comparisons: list[Comparison]) -> str:
    lines = [
        markdown_table([table_row(comparison) for comparison in comparisons]),
        "",
        "Steps to recover are medians over seeds, with (runs that recovered/runs). "
        "The ratio is the better baseline's steps over repair's.",
    ]
    ratios = {comparison.name: advantage(comparison) for comparison in comparisons}
    if known := [ratio for ratio in ratios.values() if ratio]:
        overall = ratio_text(geometric_mean(ratio for ratio, _ in known), any(bound for _, bound in known))
        lines.append(f"Geometric mean of the ratio over {len(known)} of {len(ratios)} scenarios: {overall}.")
        if left_out := [name for name, ratio in ratios.items() if not ratio]:
            lines.append(f"It leaves out {', '.join(left_out)}, where the table gives no ratio.")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=COLUMNS, help="none: only print")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--repair-budget", type=int, help="give repair fewer steps than the scenario allows")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    arguments = parser.parse_args()
    methods = {**METHODS, "repair": partial(METHODS["repair"], budget=arguments.repair_budget)}
    for name in arguments.scenarios:
        for method in arguments.methods:
            seeds = min(arguments.seeds, FEWER_SEEDS.get((name, method), arguments.seeds))
            folder = arguments.out / name
            compare(
                name, {method: methods[method]}, seeds=seeds, out=folder, jobs=arguments.jobs, report=False
            )
    folders = [arguments.out / name for name in arguments.scenarios if stored_jobs(arguments.out / name)]
    if not folders:
        parser.error(f"{arguments.out} holds no finished runs.")
    print(results_text([Comparison.load(folder) for folder in folders]))


if __name__ == "__main__":
    main()
