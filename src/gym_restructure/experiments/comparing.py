"""`compare`: run several methods on one scenario, with the same seeds and the same budget of real steps."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gym_restructure.core.objectives import check_number
from gym_restructure.core.spaces import check_count
from gym_restructure.experiments.comparison import OUTPUTS, Comparison
from gym_restructure.experiments.comparison_file import read_comparison_file
from gym_restructure.experiments.jobs import (
    Job,
    JobsFailed,
    Result,
    Workers,
    check_folder,
    refuse_other_settings,
    run_jobs,
)
from gym_restructure.experiments.methods.registry import METHODS, check_methods, default_methods
from gym_restructure.experiments.own_scenario import EnvLike, env_factory, policy_source
from gym_restructure.experiments.probing import behaviour, with_objective
from gym_restructure.experiments.records import RunRecord
from gym_restructure.experiments.runs import PER_DOUBLING, Method, run_method
from gym_restructure.experiments.scenario import Scenario
from gym_restructure.experiments.scenarios import get_scenario
from gym_restructure.experiments.settings import describe
from gym_restructure.io.archive import PathLike
from gym_restructure.reports.versions import versions

DEFAULT_SEEDS = 10
MAX_SEEDS = 10_000
LOWEST_STOP = 0.95

Methods = Iterable[str | Method] | Mapping[str, str | Method]


def compare(
    scenario: Scenario | PathLike | None = None,
    methods: Methods | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    out: PathLike | None = None,
    env: EnvLike | None = None,
    env_before: EnvLike | None = None,
    old_policy: Any = None,
    stop_at: float | None = None,
    per_doubling: int = PER_DOUBLING,
    jobs: int = 1,
    scheduler: str | None = None,
    report: bool = True,
    **fields: Any,
) -> Comparison:
    """Compare ways of recovering from a change, or plain agents on one env.

    A TOML file is UTF-8, of at most 1 MB, and its paths start at its folder. It names code as `file.py:name`
    or `package.module:name`. Besides `name`, `budget`, `seeds`, `methods`, `success` and `settings`, it
    takes:
    - `scenario`: a named scenario to adjust. Without it, `env` and `budget` are required.
    - `env` and `env_before`: an id, or a table with `id` or `factory`, and `kwargs`.
    - `old_policy`: code, a path, or a table with `path`, `algo`, `statistics` and `frame_stack`.
    - `features`, `summary`, `target`, `objective`, `eval_episodes` and `learner`, as in a `Scenario`.

    `out` gets `report.html` with its pictures, `results.csv` (a row a run), `curves.csv` (a row a
    checkpoint), `summary.json` (what `--json` prints), `settings.json` (with package versions), and each run
    as it ends, in `runs/METHOD/seed-N.zip`. If a run fails, the others are finished and stored first.

    A folder refuses other settings. Envs are compared by their arguments and a few seeded episodes, your code
    by its bytecode and the values that it reads, and models by their parameters. Installed packages are
    compared by name only.

    Each run seeds the global generators of Python, NumPy and torch, so runs in one process take turns. State
    in your own modules is not reset.

    Args:
        scenario: The name of a scenario, a `Scenario`, or the path of a TOML file. Leave it out to give
            `env`, `old_policy` and `budget` instead.
        methods: Names of methods, and functions of a `Run`; a mapping gives them labels. By default, all
            that apply.
        seeds: How many seeds, counted from 0, or the seeds themselves. By default 10.
        out: A folder for the runs, tables and report. Runs that are already there are not run again, and the
            result covers them all.
        env: The changed env: an id, an env, or a function that makes one.
        env_before: The env before the change, likewise. It sets the level, and its steps are free.
        old_policy: The policy that was trained there. Without one, plain agents are compared.
        stop_at: A run ends once its score stays here: by default the target, else the old policy's score
            before the change. `math.inf` ends none.
        per_doubling: How often a policy is scored each time that the steps double.
        jobs: Worker processes, or -1 for one a core. The results do not depend on it.
        scheduler: The address of a Dask scheduler to send the runs to.
        report: Whether to draw the figures and `report.html` in `out`.
        fields: Fields of the `Scenario`, such as `budget`, `target`, `success`, `features` and `settings`.

    Example:
        >>> import gym_restructure as gr
        >>> comparison = gr.compare("blocks-4", ["frozen", "finetune"], seeds=1)
        >>> [row.recovered for row in comparison.summary().values()]
        [1, 0]
    """
    if isinstance(scenario, os.PathLike) or (
        isinstance(scenario, str) and scenario.lower().endswith(".toml")
    ):
        scenario, methods, seeds = read_comparison_file(Path(scenario), methods, seeds)
    for name, given in (("make_env", env), ("make_old_env", env_before)):
        if given is not None:
            fields[name] = env_factory(given)
    fields["old_policy"] = None if old_policy is None else policy_source(old_policy)
    scenario = _scenario(scenario, {name: value for name, value in fields.items() if value is not None})
    # This plays some episodes, so a mistake that all runs share is one error now, not one for each.
    observed = behaviour(scenario)
    scenario = with_objective(scenario)
    chosen = _methods(default_methods(scenario) if methods is None else methods)
    check_methods(scenario, chosen.values())
    protocol = {
        "stop_at": _stop(scenario, stop_at),
        "per_doubling": check_count("per_doubling", per_doubling),
    }
    shared = describe({"scenario": scenario, **protocol, "behaviour": observed})
    own = {name: describe(method) for name, method in chosen.items()}
    chosen_seeds = _seeds(DEFAULT_SEEDS if seeds is None else seeds)
    planned = [
        Job(
            f"{name}/seed-{seed}",
            _run,
            {"scenario": scenario, "method": method, "seed": seed, "name": name, **protocol},
            settings={"shared": shared, "method": own[name]},
        )
        for seed in chosen_seeds
        for name, method in chosen.items()
    ]
    workers = Workers(jobs, scheduler)
    if out is None:
        results = run_jobs(planned, None, workers=workers, label=scenario.name)
        return Comparison(
            [RunRecord.from_json(result) for result in results], {**shared, "methods": own}, [versions()]
        )

    _check_resume(out, shared, own)
    try:
        run_jobs(planned, out, workers=workers, label=scenario.name)
    except JobsFailed as failed:
        if failed.finished:
            Comparison.load(out).write_tables(Path(out))
        raise
    comparison = Comparison.load(out)
    comparison.write_tables(Path(out))
    if report:
        from gym_restructure.experiments.reporting import report_comparison

        report_comparison(comparison, scenario, out)
    return comparison


def _run(**arguments: Any) -> Result:
    return vars(run_method(**arguments))


def _scenario(given: Scenario | PathLike | None, fields: dict[str, Any]) -> Scenario:
    known = [field.name for field in dataclasses.fields(Scenario)]
    if unknown := sorted(fields.keys() - set(known)):
        raise TypeError(f"compare() has no argument {unknown[0]!r}. A scenario has: {', '.join(known)}.")
    if given is None:
        if not {"make_env", "budget"} <= fields.keys():
            raise ValueError("Name a scenario, or give env= and budget=, the real steps that a run may take.")
        return Scenario(**{"name": "comparison", **fields})
    if not isinstance(given, str | Scenario):
        raise TypeError(f"scenario={given!r} is not allowed: expected a name, a Scenario or a TOML file.")
    if "make_env" in fields:  # Or the policies would be scored in the env that it replaces.
        fields = {"make_scoring_env": None, **fields}
    return dataclasses.replace(get_scenario(given) if isinstance(given, str) else given, **fields)


def _methods(given: Methods) -> dict[str, Method]:
    if isinstance(given, Mapping):
        labelled = list(given.items())
    else:
        listed = [given] if isinstance(given, str) or callable(given) else given
        labelled = [(getattr(getattr(each, "func", each), "__name__", each), each) for each in listed]
    chosen: dict[str, Method] = {}
    for label, method in labelled:
        if not callable(method) and str(method) not in METHODS:
            raise ValueError(
                f"Unknown method {method!r}: expected a function, or one of {', '.join(METHODS)}."
            )
        if not isinstance(label, str) or not label.strip() or label in chosen:
            raise ValueError(f"Each method needs a name of its own, and {label!r} is not one.")
        chosen[label] = method if callable(method) else METHODS[method]
    if not chosen:
        raise ValueError(f"No methods were given: expected some of {', '.join(METHODS)}.")
    return chosen


def _seeds(given: int | Iterable[int]) -> list[int]:
    seeds: Any = given if isinstance(given, Iterable) else range(check_count("seeds", given))
    checked = [check_count("seed", seed, 0) for seed, _ in zip(seeds, range(MAX_SEEDS + 1), strict=False)]
    if not 0 < len(set(checked)) == len(checked) <= MAX_SEEDS or max(checked) >= 2**32:
        raise ValueError(
            f"seeds={given!r:.80} is not allowed: expected 1 to {MAX_SEEDS:,} distinct 32-bit seeds."
        )
    return checked


def _stop(scenario: Scenario, given: float | None) -> float | None:
    if given is None:
        return None
    # With no target the level depends on the highest score, which an early stop would lower.
    least = LOWEST_STOP if scenario.objective == "success" else math.inf
    least = least if scenario.target is None else scenario.target
    if check_number("stop_at", given) < least:
        raise ValueError(
            f"stop_at={given!r} is not allowed: runs must go on to {least} to be seen to recover, "
            "unless a lower target is given."
        )
    return float(given)


def _check_resume(out: PathLike, shared: dict[str, Any], methods: dict[str, Any]) -> None:
    """The runs in the folder will share the table, so they must share the settings too."""
    stored = check_folder(out, "shared", (*OUTPUTS, "report.html"))
    for job in stored:
        refuse_other_settings(out, job.settings["shared"], shared)
        if (name := job.result["method"]) in methods:
            refuse_other_settings(out, {name: job.settings["method"]}, {name: methods[name]})
