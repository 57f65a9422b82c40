"""Tuning and running the baselines that are not stored yet, cheapest first."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gym_restructure.experiments.benchmark.stored import StoredBaselines
from gym_restructure.experiments.benchmark.suites import SUITES, Entry, entry
from gym_restructure.experiments.methods import METHODS
from gym_restructure.experiments.progress import progress
from gym_restructure.experiments.records import RunRecord
from gym_restructure.experiments.runs import run_method
from gym_restructure.experiments.tuning import tune
from gym_restructure.reports.errors import one_line

_LONGEST_FULL_TRIAL = 40.0
"""Cases whose runs take more seconds than this are tuned on half their budget."""


def _turn(of: Entry, method: str, seed: int) -> tuple[int, float]:
    """Every case gets one run of fine-tuning first. Then a run waits longer the less that it adds."""
    if (method, seed) == ("finetune", 0):
        return of.scenario.name in SUITES["held-out"], of.seconds
    return 2, of.seconds * 3**seed * (1 if method == "finetune" else 4)


@dataclass(frozen=True)
class Baselines:
    """The stored baselines, and the means to add to them.

    Attributes:
        zoo: A clone of the Zoo's trained agents.
        folder: Where new runs are kept.
        shipped: Whether to use the runs that come with the package.
    """

    zoo: Path | None
    folder: Path
    shipped: bool = True

    def runs(self, of: Entry) -> list[RunRecord]:
        """An entry's stored runs under the settings that its tuning chose."""
        stored = self._stored(of)
        return [run for method in of.baselines for run in stored.runs(method, self._settings(of, method))]

    def complete(self, entries: Sequence[Entry], seeds: int) -> list[str]:
        """Run what is missing from `seeds` seeds of each baseline. Return a line for each run that raised."""
        planned = [(each, name, seed) for each in entries for name in each.baselines for seed in range(seeds)]
        pretrained: dict[str, dict[Any, Any]] = defaultdict(dict)
        failures = []
        with progress("Baselines") as update:
            for done, (each, method, seed) in enumerate(sorted(planned, key=lambda run: _turn(*run))):
                label = f"{each.scenario.name}/{method}/seed-{seed}"
                try:
                    self._run(each, method, seed, pretrained[each.agent], partial(update, done, label))
                except Exception as error:
                    failures.append(f"{label}: {one_line(error)}")
                    update(done, failures[-1])
        return failures

    def _run(
        self, of: Entry, method: str, seed: int, cache: dict[Any, Any], announce: Callable[[], None]
    ) -> None:
        if of.candidates and not (stored := self._stored(tuned := entry(of.tuned_on, self.zoo))).trials:
            announce()
            budget = tuned.scenario.budget // (2 if tuned.seconds > _LONGEST_FULL_TRIAL else 1)
            stored.add_trials(
                tune(replace(tuned.scenario, budget=budget), METHODS["finetune"], of.candidates, seeds=1)
            )
        settings = self._settings(of, method)
        if seed in [run.seed for run in self._stored(of).runs(method, settings)]:
            return
        announce()
        shared = {"cache": cache} if method == "domain-randomisation" else {}
        function = partial(METHODS[method], **settings, **shared)
        run = run_method(replace(of.scenario, settings={}), function, seed, name=method)
        self._stored(of).add_run(run, settings)

    def _stored(self, of: Entry) -> StoredBaselines:
        return StoredBaselines(of.scenario, self.folder, self.shipped)

    def _settings(self, of: Entry, method: str) -> dict[str, Any]:
        given = of.scenario.settings
        if method == "scratch":
            return dict(given.get(method, {}))
        trials = self._stored(entry(of.tuned_on, self.zoo)).trials if of.candidates else []
        return {**(trials[0].settings if trials else given.get("finetune", {})), **given.get(method, {})}
