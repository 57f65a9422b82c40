"""What `repair` returns."""

import html
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from scipy.special import betaincinv

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Success
from gym_restructure.core.situations import Describer
from gym_restructure.repairing.policy import PatchedPolicy

Status = Literal["repaired", "improved", "nothing broken", "nothing helped"]

_VERDICTS: dict[Status, str] = {
    "repaired": "Repaired.",
    "improved": "Improved, but not shown to work from every start.",
    "nothing broken": "Nothing is broken: the old policy did not fail. It is returned unchanged.",
    "nothing helped": "Nothing was shown to help without harm. The old policy is returned unchanged.",
}


@dataclass(frozen=True)
class SuccessRate:
    """A share of episodes, with its exact (Clopper-Pearson) 95% interval."""

    successes: int
    episodes: int

    @property
    def rate(self) -> float:
        return self.successes / self.episodes if self.episodes else float("nan")

    @property
    def low(self) -> float:
        failures = self.episodes - self.successes
        return float(betaincinv(self.successes, failures + 1, 0.025)) if self.successes else 0.0

    @property
    def high(self) -> float:
        failures = self.episodes - self.successes
        return float(betaincinv(self.successes + 1, failures, 0.975)) if failures else 1.0

    def to_json(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "rate": self.rate if self.episodes else None,
            "low": self.low,
            "high": self.high,
        }

    def __str__(self) -> str:
        if not self.episodes:
            return "unknown (no episode finished)"
        interval = f"95% interval {self.low:.0%} to {self.high:.0%}"
        return f"{self.rate:.0%} ({self.successes} of {self.episodes}; {interval})"


@dataclass(frozen=True, repr=False)
class RepairResult:
    """The repaired policy, what was wrong, and what finding out cost. `print` it.

    Attributes:
        policy: Has SB3's `predict`, and `save`. With no patch it acts as the old policy does.
        status: "repaired" if the patch convinced by an unbroken run of successes; "improved" if it beats the
            old policy; else "nothing broken" or "nothing helped".
        explanations: A sentence for each rule.
        before: The old policy's success, from random starts.
        after: The patched policy's success, from starts drawn after the patch was made.
        kept: Of the starts on which both were played and the old policy succeeded, those that still do.
        env_steps: Every step taken in the env, verification included.
        failed_episodes: The episodes that failed on the way, or were given up.
        resets: Every call of `reset`.
        replays: Whether seeded replays held, as far as they were tried.
        history: Each policy that was for a time the best verified one, after the step from which it was.
        old_episodes: The episodes behind `before`, each with whether it succeeded.
        notes: What else bears on the result, such as a spent budget.
    """

    policy: PatchedPolicy
    status: Status
    explanations: list[str]
    before: SuccessRate
    after: SuccessRate
    kept: SuccessRate
    env_steps: int
    failed_episodes: int
    resets: int
    budget: int
    seconds: float
    replays: bool
    success: Success
    history: list[tuple[int, PatchedPolicy]]
    old_episodes: list[tuple[Episode, bool]]
    notes: list[str] = field(default_factory=list)

    @property
    def clauses(self) -> list[str]:
        """The rules in Prolog. The first that gives a legal action is followed."""
        return [str(clause) for clause in self.policy.patch.clauses]

    @property
    def old_policy(self) -> Any:
        return self.policy.old_policy

    @property
    def describer(self) -> Describer:
        return self.policy.describer

    def to_json(self) -> dict[str, Any]:
        plain = (
            "status",
            "clauses",
            "explanations",
            "env_steps",
            "failed_episodes",
            "resets",
            "budget",
            "seconds",
            "replays",
            "notes",
        )
        rates = {name: getattr(self, name).to_json() for name in ("before", "after", "kept")}
        return {
            **{name: getattr(self, name) for name in plain},
            "success_before": rates["before"]["rate"],
            "success_after": rates["after"]["rate"],
            **rates,
        }

    def __str__(self) -> str:
        lines = [_VERDICTS[self.status], ""]
        for number, sentence in enumerate(self.explanations, 1):
            lines += [
                f"{number}. {sentence}",
                *(f"   {clause}" for clause in self.clauses[number - 1 : number]),
            ]
        if self.explanations:
            lines += ["", f"Success before: {self.before}", f"Success after:  {self.after}"]
            if self.kept.episodes:
                lines.append(
                    f"Working starts kept: {self.kept.successes} of the {self.kept.episodes} compared"
                )
        else:
            lines.append(f"Success: {self.before}")
        lines.append(f"Cost: {self.env_steps:,} env steps of {self.budget:,} allowed, {self.seconds:.1f} s")
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        return f"<RepairResult: {self.status}, {len(self.clauses)} rules, {self.env_steps} env steps>"

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
