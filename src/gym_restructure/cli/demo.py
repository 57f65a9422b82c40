"""`gym-restructure demo`."""

from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from gym_restructure.cli.output import JsonFlag, emit
from gym_restructure.experiments.progress import progress

SEEDS = 3


def demo(
    seed: Annotated[int, typer.Option(min=0, max=2**32 - SEEDS, help=f"The first of {SEEDS} seeds.")] = 0,
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder for the plot and the report.")] = Path(
        "results/demo"
    ),
    as_json: JsonFlag = False,
) -> None:
    """Train a policy, break it, and repair it, in seconds."""
    with progress("Training the old policy (the first run compiles the learner)"):
        from gym_restructure.experiments import comparing, scenarios, scoring
        from gym_restructure.reports.starts import held_out_starts

        scenario = scenarios.get_scenario("blocks-4")
        assert scenario.old_policy and scenario.make_old_env
        starts = held_out_starts(seed, scenario.eval_episodes)
        trained = (
            scoring.Scorer(scenario.make_old_env, starts).score(scenario.old_policy(seed)).succeeded.mean()
        )
    comparison = comparing.compare(scenario, ["repair", "gate", "finetune"], seeds=range(seed, seed + SEEDS))
    with progress("Drawing"):
        from gym_restructure.experiments.reporting import report_comparison

        report = report_comparison(comparison, scenario, out)

    repair, gate = (comparison.by_method[method][0] for method in ("repair", "gate"))
    data = {
        **comparison.to_json(),
        "success_trained": trained,
        "success_before": repair.curve[0].success,
        "success_after": repair.curve[-1].success,
        "env_steps": repair.curve[-1].steps,
        "clauses": repair.notes.get("clauses", []),
        "explanations": repair.notes.get("explanations", []),
        "gate": {
            "success_after": gate.curve[-1].success,
            "env_steps": gate.curve[-1].steps,
            "clauses": gate.notes.get("clauses", []),
        },
        "plot": out / "recovery.png",
        "report": report,
    }
    emit(data, _story(data, str(comparison)), as_json)


def _story(data: dict[str, Any], table: str) -> str:
    gate = data["gate"]
    failure, fix, words = (
        indent("\n".join(lines), " " * 6)
        for lines in (gate["clauses"], data["clauses"], data["explanations"])
    )
    return f"""
1. A policy is trained to stack four blocks. It succeeds from {data["success_trained"]:.0%} of starts.

2. The world changes: a block that lies on another may now only go to the table.
   Success falls to {data["success_before"]:.0%}.

3. The paper's method (gate) learns where the old policy fails:
{failure}
   It trains a new policy there alone: {gate["success_after"]:.0%} after {gate["env_steps"]:,} steps.

4. repair learns the fix as rules too:
{fix}
{words}
   That gives {data["success_after"]:.0%} after {data["env_steps"]:,} steps.

5. Both beside fine-tuning, as medians of {SEEDS} seeds.
{table}

Plot:   {data["plot"]}
Report: {data["report"]}"""
