"""Running the benchmark: `repair` on each case, beside the stored baselines."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gym_restructure.core.spaces import check_count
from gym_restructure.experiments.benchmark.baseline_runs import Baselines
from gym_restructure.experiments.benchmark.ratios import REPAIRS
from gym_restructure.experiments.benchmark.results import BenchmarkResults
from gym_restructure.experiments.benchmark.suites import SUITES, Entry, entry
from gym_restructure.experiments.comparing import compare
from gym_restructure.experiments.comparison import Comparison
from gym_restructure.experiments.jobs import JobsFailed, Workers, stored_jobs
from gym_restructure.experiments.methods import METHODS
from gym_restructure.experiments.records import RunRecord
from gym_restructure.experiments.settings import describe

_DRIFT_IN_ERRORS = 4
_DRIFT_IN_LOSS = 0.05
"""How far the old policy's score may lie from the stored one, as another machine's rounding may move it."""


def run_benchmark(
    zoo: Path | None,
    out: Path,
    names: Sequence[str] = ("development",),
    *,
    methods: Sequence[str] = REPAIRS,
    seeds: int = 5,
    baseline_seeds: int = 0,
    repair_budget: int | None = None,
    repair_seconds: float | None = None,
    shipped: bool = True,
    workers: Workers | None = None,
) -> BenchmarkResults:
    """Run whatever `out` does not hold yet, and write the tables and the report there.

    Args:
        zoo: A clone of github.com/DLR-RM/rl-trained-agents. The named scenarios need none.
        out: The folder to fill or resume.
        names: Suites ("development", "held-out", "scenarios") and single cases.
        methods: Some of "repair" and "repair-no-simulator".
        seeds: How many seeds each of those gets. With 0 nothing more is repaired.
        baseline_seeds: Run baselines until each has this many seeds. With 0 the stored ones are used alone.
        repair_budget: The most real steps that `repair` gets, if fewer than the case's budget.
        repair_seconds: Its `time_limit`. Results then depend on the machine.
        shipped: Whether to use the baselines that come with the package.
        workers: Where the repairs run.
    """
    if unknown := [method for method in methods if method not in REPAIRS]:
        raise ValueError(f"Unknown method {unknown[0]!r}: expected {' or '.join(REPAIRS)}.")
    check_count("seeds", seeds, 0)
    chosen = dict.fromkeys(case for name in names for case in SUITES.get(name, [name]))
    entries = [entry(name, zoo) for name in chosen]
    baselines = Baselines(zoo, out / "baselines", shipped)
    out.mkdir(parents=True, exist_ok=True)
    failures = baselines.complete(entries, check_count("baseline_seeds", baseline_seeds, 0))
    timed = {} if repair_seconds is None else {"time_limit": repair_seconds}
    repairs = {method: partial(METHODS[method], budget=repair_budget, **timed) for method in methods}
    workers = workers or Workers()
    for each in entries if seeds else ():
        folder = out / each.scenario.name
        try:
            compare(each.scenario, repairs, seeds=seeds, out=folder, report=False, **vars(workers))
        except JobsFailed as failed:
            failures.append(f"{each.scenario.name}: {failed}")
    found = [_joined(each, out / each.scenario.name, baselines.runs(each)) for each in entries]
    suites = {
        suite: [each for each in found if each and each.name in cases] for suite, cases in SUITES.items()
    }
    results = BenchmarkResults({suite: cases for suite, cases in suites.items() if cases}, failures)
    results.write(out)
    return results


def _joined(of: Entry, folder: Path, baselines: list[RunRecord]) -> Comparison | None:
    """The repairs in `folder` and the baselines as one comparison, or None if there are no runs at all."""
    if not stored_jobs(folder):
        settings: dict[str, Any] = {"scenario": describe(of.scenario), "stop_at": None, "methods": {}}
        return Comparison(baselines, settings, []) if baselines else None
    repairs = Comparison.load(folder)
    fresh = {run.seed: run for run in repairs.runs}
    for stored in baselines:
        if (run := fresh.get(stored.seed)) is None:
            continue
        loss = abs((stored.before or 0) - stored.broken)
        allowed = _DRIFT_IN_ERRORS * max(stored.broken_error, run.broken_error) + _DRIFT_IN_LOSS * loss
        if abs(run.broken - stored.broken) > allowed + 1e-4:
            raise ValueError(
                f"The stored baselines of {of.scenario.name} are of another agent or env: the old policy "
                f"scored {stored.broken:.4g} there, and scores {run.broken:.4g} here. Run them again, with "
                "--no-shipped and --baseline-seeds, in a new folder."
            )
    return Comparison([*repairs.runs, *baselines], repairs.settings, repairs.versions)
