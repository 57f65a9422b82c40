"""What `diagnose` returns, and how it reads."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gym_restructure.diagnosis.conditions import Condition
from gym_restructure.diagnosis.effects import Effect
from gym_restructure.diagnosis.exploration import Explorer
from gym_restructure.diagnosis.findings import NEAR_NOISE, TRUSTED_BELOW, Findings, Traces
from gym_restructure.diagnosis.interface import Actuators, Sensors
from gym_restructure.diagnosis.knobs import Knob
from gym_restructure.diagnosis.starts import MovedStart
from gym_restructure.diagnosis.study import Study
from gym_restructure.diagnosis.twin import Twin, TwinPlan

ENOUGH_STEPS = 60
"""Fewer steps than this may well miss a change."""
_WIDE = 0.15
"""An interval is wide if it reaches this share of the change to either side."""


@dataclass(frozen=True)
class Change:
    """One thing that changed.

    Attributes:
        name: The simulator's own, such as `body_mass[torso]`; one around it, such as `action_delay`; or the
            `kind` of an `Effect`, such as `blocked`.
        before: Its value in the old env.
        after: Its fitted value.
        condition: The rules for where it holds, or None for everywhere.
        interval: A 95% interval for `after`, if it is a real number.
        rivals: Other changes that would explain the steps about as well.
        words: All that, as a sentence.
    """

    name: str
    before: Any
    after: Any
    condition: Condition | None = None
    interval: tuple[float, float] | None = None
    rivals: tuple[Change, ...] = ()
    words: str = ""

    def __str__(self) -> str:
        return self.words

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "before": _plain(self.before),
            "after": _plain(self.after),
            "condition": self.condition.to_json() if self.condition else None,
            "interval": _plain(self.interval),
            "rivals": [rival.to_json() for rival in self.rivals],
            "words": self.words,
        }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(part) for part in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _knob_change(knob: Knob, after: Any, interval: tuple[float, float] | None = None) -> Change:
    figures = f"{_number(knob.before)} to {_number(after)}"
    margin = f", 95% interval {_number(interval[0])} to {_number(interval[1])}" if interval else ""
    where = f" when {knob.condition}" if knob.condition else ""
    if isinstance(after, tuple):
        words = f"{knob.sentence.format()}{where} ({knob.name})"
    elif knob.sentence:
        ratio = after / knob.before if knob.before else np.nan
        facts = {"after": after, "ratio": ratio, "difference": after - knob.before, "s": "s" * (after != 1)}
        words = f"{knob.sentence.format(**facts)}{where} ({knob.name}: {figures}{margin})"
    else:
        words = f"{knob.name} has changed from {figures}{where}" + (f" ({margin[2:]})" if margin else "")
    return Change(knob.name, knob.before, after, knob.condition, interval, words=f"{words}.")


def _knob_changes(findings: Findings) -> list[Change]:
    margins = dict(zip(findings.uncertain, 1.96 * np.sqrt(np.diag(findings.covariance)), strict=True))
    changes = []
    for knob, after in findings.values.items():
        interval = None
        if knob in margins:
            low, high = sorted(knob.value_at(knob.position(after) + sign * margins[knob]) for sign in (-1, 1))
            interval = low, high
        rivals = tuple(_knob_change(*rival) for rival in findings.rivals.get(knob, {}).items())
        changes.append(replace(_knob_change(knob, after, interval), rivals=rivals))
    return changes


def _effect_change(effect: Effect) -> Change:
    after = True if effect.value is None else effect.value
    words = f"{effect} (seen in {effect.support:,} step{'s' * (effect.support != 1)})."
    return Change(effect.kind, False if effect.value is None else None, after, effect.condition, words=words)


def _start_change(start: MovedStart, name: str) -> Change:
    words = f"Episodes start with {name} around {start.after:.3g}, not {start.before:.3g}"
    if not 0.5 < start.stretch < 2:
        words += f", and {start.stretch:.2g} times as widely spread"
    else:
        words += ", unless that sensor is off by the difference"
    return Change(f"start[{name}]", start.before, start.after, words=f"{words}.")


class Diagnosis:
    """What changed between `env_before` and the env that gave the episodes. Print it for a summary.

    `diagnose` makes one, from its `study` of the steps and its `findings`.

    Attributes:
        changes: The changes named. It is empty if nothing changed, or if no cause was found.
        closest: Knobs that fit best when no cause was found. The twin has them, but they are not the cause.
        differs: Whether the old env mispredicts the episodes by more than noise would.
        unexplained: The share of that error, from 0 to 1, that `changes` leave. It is 0 if there is none.
        twin_error: The share that the twin leaves, with `closest` and its learned residual.
        trusted: Whether the twin predicts the steps seen well enough to stand in for the env.
        wants: What would make the diagnosis surer: None, "steps", or "exploration" by `explorer`.
        actuators: The named changes to actions that hold everywhere, as arrays. A gear counts as a gain,
            and late observations as late actions, since the same fix serves.
        sensors: The same for observations.
        effects: The changes that are rules, and not knobs.
        traces: Each step as it was, and as the old env and the twin predict it.
        steps: How many real steps it was given. `traces` has those that it used.
        free_steps: How many steps it took in the old env.
    """

    def __init__(self, study: Study, findings: Findings, traces: Traces, steps: int, free_steps: int) -> None:
        self._study, self._findings = study, findings
        self._plan = TwinPlan.of(study.blueprint, study.placer, findings)
        self.traces, self.steps, self.free_steps = traces, steps, free_steps
        knobs = _knob_changes(findings)
        if findings.symptoms and len(knobs) == 1:
            rules = " ".join(_effect_change(effect).words for effect in findings.symptoms)
            words = f"{rules} In the simulator's terms, {knobs[0].words}"
            knobs = [replace(knobs[0], condition=findings.symptoms[0].condition, words=words)]
        self.closest = [] if findings.are_named else knobs
        self.effects = list(findings.effects)
        self.changes = [*(knobs if findings.are_named else ()), *map(_effect_change, findings.effects)]
        self.changes += [_start_change(start, traces.names[start.channel]) for start in findings.starts]
        if findings.time_limit:
            words = "Episodes are now cut off after {1:,} steps, not {0:,}.".format(*findings.time_limit)
            self.changes.append(Change("max_episode_steps", *findings.time_limit, words=words))
        self.differs = findings.differs or bool(self.changes)
        self.unexplained, self.twin_error = findings.unexplained, findings.twin_error
        self.trusted = self.twin_error <= TRUSTED_BELOW and findings.is_checked
        named = {
            knob: value
            for knob, value in findings.values.items()
            if findings.are_named and not knob.condition
        }
        self.actuators = Actuators.of(study.blueprint.action_space, named)
        self.sensors = Sensors.of(study.placer.size, named)
        for knob, value in named.items():
            if knob.part == "simulator" and knob.target[0] == "gain":
                self.actuators.gain[slice(None) if knob.target[1] is None else knob.target[1]] *= value
        self.wants = self._wanted()

    def _wanted(self) -> str | None:
        is_wide = any(
            change.interval
            and change.interval[1] - change.interval[0] > 2 * _WIDE * abs(change.after - change.before)
            for change in self.changes
        )
        # A policy that always does the same cannot show what a condition depends on, or tell rivals apart.
        if any(change.rivals for change in self.changes) or self.effects:
            return "exploration"
        if is_wide or not self.trusted or self.closest or self.steps < ENOUGH_STEPS:
            return "steps"
        return None

    def twin(self, *, randomize: bool = False, noise: bool = False, render_mode: str | None = None) -> Twin:
        """Make a Gymnasium env that behaves as the changed env was seen to.

        It keeps the old env's spaces, time limit, masks and description, and pickles as a new twin, to be
        reset. Kernel ridge regression carries the error that the changes leave, where that helps on held-out
        steps. The twin is `trusted` if `twin_error` is at most 10%.

        Args:
            randomize: At each reset, draw the changes from the fit's uncertainty, by the reset's seed.
            noise: Add the sensors' estimated noise to each observation.
            render_mode: One of the old env's.
        """
        return Twin(self._plan, randomize, noise, render_mode)

    def explorer(self, policy: Any, seed: int = 0) -> Explorer:
        """A policy that mostly follows `policy`, and strays enough to tell explanations apart.

        Args:
            policy: The policy to follow, in any form that `diagnose` takes.
            seed: Fixes the random changes to its actions.
        """
        return Explorer(policy, self._study.blueprint.action_space, seed)

    def __str__(self) -> str:
        findings, lines = self._findings, []
        for change in self.changes:
            lines.append(change.words)
            lines += [f"  Not ruled out instead: {rival.words}" for rival in change.rivals]
        if not (self.differs or findings.is_checked):
            lines.append("There is no telling whether anything changed.")
        elif not self.differs:
            lines.append("No change was found: the old env predicts these steps as well as noise allows.")
        elif self.changes:
            lines.append(f"That explains {_percent(1 - self.unexplained)} of the old env's error.")
        else:
            lines.append("Something changed, but no cause was found.")
        if self.closest:
            lines.append("These come closest, but leave too much unexplained to be called the cause:")
            lines += [f"  {change.words}" for change in self.closest]
        if findings.residual is not None:
            lines.append(
                f"With a learned correction, the twin leaves {_percent(self.twin_error)} of the error."
            )
        if self.differs and findings.over_noise > NEAR_NOISE:
            lines.append(
                f"What is left is up to {findings.over_noise:,.0f} times the noise, so there is more to it."
            )
        lines += findings.caveats
        lines.append(
            "The twin can be trusted in states like those seen."
            if self.trusted
            else "The twin cannot be trusted."
        )
        wishes = {"steps": " More steps would help.", "exploration": " Steps with other actions would help."}
        used = len(self.traces.real)
        sample = f"{used:,} of " if used < self.steps else ""
        cost = f"From {sample}{self.steps:,} real steps, and {self.free_steps:,} free steps in the old env."
        return "\n".join([*lines, cost + wishes.get(self.wants or "", "")])

    def __repr__(self) -> str:
        return f"<Diagnosis: {', '.join(change.name for change in self.changes) or 'no change named'}>"

    def to_json(self) -> dict[str, Any]:
        """Everything but the traces and the twin, in plain values."""
        noise = self._findings.sensor_noise
        return {
            "changes": [change.to_json() for change in self.changes],
            "closest": [change.to_json() for change in self.closest],
            "differs": self.differs,
            "unexplained": self.unexplained,
            "twin_error": self.twin_error,
            "trusted": self.trusted,
            "wants": self.wants,
            "method": self._findings.method,
            "sensor_noise": _plain(noise),
            "steps": self.steps,
            "steps_used": len(self.traces.real),
            "free_steps": self.free_steps,
            "words": str(self),
        }


def _percent(share: float) -> str:
    """Round, but never to all or nothing."""
    return "over 99%" if 0.99 < share < 1 else "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
