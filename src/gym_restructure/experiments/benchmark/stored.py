"""The baselines' curves, which take hours to make: a file of JSON lines for each case, with a line a run.

The package's come from two AMD EPYC machines, whose CPU times differ. On the one with AVX-512, MKL was held
to that code, which makes SAC 1.7 times as fast. Stored curves are refused if the old policy's score has
clearly changed since they were made.
"""

import json
import math
from pathlib import Path
from typing import Any

from gym_restructure.experiments.records import RunRecord
from gym_restructure.experiments.scenario import Scenario
from gym_restructure.experiments.tuning import TuningTrial
from gym_restructure.reports.tables import write_text
from gym_restructure.reports.versions import versions

SHIPPED = Path(__file__).with_name("baselines")

_PACKAGES = ("gymnasium", "mujoco", "stable-baselines3")
_SIGNIFICANT_DIGITS = 5
_INFINITE_IF_NULL = ("stop_at", "steps")


class StoredBaselines:
    """The baselines of one scenario: those that come with the package, and those in `folder`.

    Whatever was run under another budget, target or number of held-out starts is left out. Adding to them
    writes them all to `folder`, so that its files can replace the package's.

    Args:
        scenario: Whose baselines these are.
        folder: Where new runs go.
        shipped: Whether to use the package's.
    """

    def __init__(self, scenario: Scenario, folder: Path, shipped: bool = True) -> None:
        self._path = folder / f"{scenario.name}.jsonl"
        self._setup = [scenario.budget, scenario.eval_episodes, scenario.target]
        self._lines: dict[tuple[str, int], dict[str, Any]] = {}
        for path in [SHIPPED / self._path.name] * shipped + [self._path]:
            lines = _read(path) if path.exists() else []
            self._lines |= {_key(line): line for line in lines if line["setup"] == self._setup}

    @property
    def trials(self) -> list[TuningTrial]:
        """The tuning of `finetune`, best first."""
        return [
            TuningTrial(**_restored(trial)) for trial in self._lines.get(("tuning", 0), {}).get("trials", ())
        ]

    def runs(self, method: str, settings: dict[str, Any]) -> list[RunRecord]:
        """The method's runs under these settings."""
        return [
            _record(line["run"])
            for (name, _), line in sorted(self._lines.items())
            if name == method and line["settings"] == settings
        ]

    def add_trials(self, trials: list[TuningTrial]) -> None:
        self._add({"trials": _shortened([trial._asdict() for trial in trials])})

    def add_run(self, run: RunRecord, settings: dict[str, Any]) -> None:
        kept = {name: value for name, value in vars(run).items() if name not in ("notes", "mended")}
        self._add({"settings": settings, "run": _shortened(kept)})

    def _add(self, line: dict[str, Any]) -> None:
        line = {"setup": self._setup, "versions": {name: versions().get(name) for name in _PACKAGES}, **line}
        self._lines[_key(line)] = line
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lines = (json.dumps(line, separators=(",", ":")) for _, line in sorted(self._lines.items()))
        write_text(self._path, "\n".join(lines) + "\n")


def _read(path: Path) -> list[dict[str, Any]]:
    try:
        lines = [json.loads(text) for text in path.read_text("utf-8-sig").splitlines() if text.strip()]
        for line in lines:
            _key(line), line["setup"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a file of baselines, or is damaged: {error!r}") from error
    return lines


def _key(line: dict[str, Any]) -> tuple[str, int]:
    return ("tuning", 0) if "trials" in line else (line["run"]["method"], line["run"]["seed"])


def _shortened(value: Any) -> Any:
    """Round the floats, with null for infinity and NaN."""
    if isinstance(value, dict):
        return {name: _shortened(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_shortened(part) for part in value]
    if not isinstance(value, float):
        return value
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None


def _restored(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {name: math.inf for name in _INFINITE_IF_NULL if stored.get(name, 0) is None}


def _record(stored: dict[str, Any]) -> RunRecord:
    curve = [[math.nan if value is None else value for value in point] for point in stored["curve"]]
    return RunRecord.from_json({**_restored(stored), "curve": curve, "notes": {}})
