"""`gym-restructure demo`."""

from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from gym_restructure.cli.output import JsonFlag, emit
from gym_restructure.experiments.progress import progress


def demo(
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the training and every method.")] = 0,
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder for the plot and the report.")] = Path(
        "results/demo"
    ),
    as_json: JsonFlag = False,
) -> None:
    """Train a policy, break it, name the change, and repair it in a twin, in seconds."""
    with progress("Training the old policy (the first run compiles the learner)"):
        from gym_restructure import repair
        from gym_restructure.experiments import comparing, scenarios, scoring
        from gym_restructure.reports.starts import held_out_starts

        scenario = scenarios.get_scenario("blocks-4")
        assert scenario.old_policy and scenario.make_old_env
        old_policy, starts = scenario.old_policy(seed), held_out_starts(seed, scenario.eval_episodes)

    def success(policy: Any, make_env: Any) -> float:
        return float(scoring.Scorer(make_env, starts).score(policy).succeeded.mean())

    with progress("Repairing"):
        result = repair(
            old_policy, scenario.make_env(), env_before=scenario.make_old_env(), jobs=1, seed=seed
        )
    comparison = comparing.compare(scenario, ["repair", "gate", "finetune"], seeds=[seed])
    with progress("Drawing"):
        from gym_restructure.experiments.reporting import report_comparison

        report = report_comparison(comparison, scenario, out)

    gate = comparison.by_method["gate"][0]
    data = {
        **comparison.to_json(),
        "repair": result.to_json(),
        "starts": len(starts),
        "success_trained": success(old_policy, scenario.make_old_env),
        "success_before": success(old_policy, scenario.make_env),
        "success_after": success(result.policy, scenario.make_env),
        "env_steps": result.env_steps,
        "clauses": result.clauses,
        "explanations": result.explanations,
        "gate": {
            "success_after": gate.curve[-1].success,
            "env_steps": gate.curve[-1].steps,
            "clauses": gate.notes.get("clauses", []),
        },
        "plot": out / "recovery.png",
        "report": report,
    }
    emit(data, _story(data, result, str(comparison)), as_json)


def _story(data: dict[str, Any], result: Any, table: str) -> str:
    change, fix, failure = (
        indent("\n".join(lines), " " * 6)
        for lines in (
            [str(result.diagnosis)],
            [*result.explanations, *result.clauses],
            data["gate"]["clauses"][:1],
        )
    )
    return f"""
1. A policy is trained to stack four blocks. It succeeds from {data["success_trained"]:.0%} of starts.

2. The world changes, and nobody says how. Success falls to {data["success_before"]:.0%}.

3. repair watches the policy, and compares what happens with the env that it was trained in:
{change}

4. It builds a twin of the changed env, and finds the fix there ({result.free_steps:,} free steps):
{fix}

5. It verifies the fix on whole real episodes. {result.verdict}
   That took {result.env_steps:,} real steps in all. From {data["starts"]} other starts, success is now \
{data["success_after"]:.0%}.

6. Beside it, in one run each: fine-tuning, and the paper's gate, which trains a new policy
   only where rules say that the old one fails. The first of its rules is:
{failure}

{table}

Plot:   {data["plot"]}
Report: {data["report"]}"""
