"""What `repair` returns."""

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Success
from gym_restructure.core.situations import Describer
from gym_restructure.fixes import PatchedPolicy
from gym_restructure.fixes.fix import Statement
from gym_restructure.repairing.estimates import MeanReturn, SuccessRate

if TYPE_CHECKING:
    from gym_restructure.diagnosis import Diagnosis

Status = Literal["repaired", "improved", "unverified", "nothing broken", "inconclusive", "nothing helped"]

_PLAIN = """status verdict clauses explanations changed_share found_by target level env_steps free_steps
    failed_episodes resets budget seconds replays tried notes""".split()  # noqa: SIM905
_ESTIMATES = ("before", "after", "kept", "return_before", "return_after")


@dataclass(frozen=True, repr=False)
class RepairResult:
    """The repaired policy, what is known of it, and what finding out cost. `print` it.

    Attributes:
        policy: The old policy with the best fix found, if any. It has SB3's `predict`, and `save`.
        status: With a fix: "repaired" if its goal is shown, "improved" if it is shown only to
            beat the old policy, else "unverified". With none: "nothing broken" if the old policy is shown to
            reach the goal, "inconclusive" if it seems to, else "nothing helped".
        verdict: The status as a sentence, with what it claims.
        changed_share: The share of steps at which the fix changed the old policy's observation or action.
        found_by: The kind of search that found the fix.
        level: The success rate that was the goal, or None if the return was.
        target: The mean return that was the goal, if there was one.
        before: The old policy's success. Empty if there is no test of success.
        after: The returned policy's success, from starts drawn after its fix was made.
        return_before: The old policy's mean return.
        return_after: The returned policy's.
        kept: Of the starts on which both were played and the old policy succeeded, those that still do.
        env_steps: Every step taken in the real env, verification included.
        free_steps: The steps taken in the old env and its twin.
        failed_episodes: The episodes that failed, or were given up. With no test of success: those that the
            env ended short of the target.
        resets: Every call of `reset`.
        budget: The most real steps that were allowed.
        seconds: The time that it took, by the clock.
        replays: Whether seeded replays held, as far as they were tried.
        success: Says whether an episode succeeded or, with no test of that, reached the target.
        history: Each policy that was for a time the best so far, after the real step from which it was.
        old_episodes: The episodes behind `before`, each with what `success` says of it.
        tried: The real steps that each kind of search took.
        diagnosis: What changed, if `env_before` was given.
        notes: What else bears on the result, and what to do next.
    """

    policy: PatchedPolicy
    status: Status
    verdict: str
    changed_share: float | None
    found_by: str | None
    level: float | None
    target: float | None
    before: SuccessRate
    after: SuccessRate
    return_before: MeanReturn
    return_after: MeanReturn
    kept: SuccessRate
    env_steps: int
    free_steps: int
    failed_episodes: int
    resets: int
    budget: int
    seconds: float
    replays: bool
    success: Success
    history: list[tuple[int, PatchedPolicy]]
    old_episodes: list[tuple[Episode, bool]]
    tried: dict[str, int]
    diagnosis: "Diagnosis | None" = None  # noqa: UP037  (Else `inspect.signature` would raise.)
    notes: list[str] = field(default_factory=list)

    @property
    def statements(self) -> list[Statement]:
        return self.policy.fix.statements(self.describer)

    @property
    def explanations(self) -> list[str]:
        """A sentence for each rule, and for each other thing that the fix does."""
        return [statement.words for statement in self.statements]

    @property
    def clauses(self) -> list[str]:
        """The fix's rules, in Prolog."""
        return [statement.clause for statement in self.statements if statement.clause]

    @property
    def old_policy(self) -> Any:
        return self.policy.old_policy

    @property
    def describer(self) -> Describer:
        return self.policy.describer

    def to_json(self) -> dict[str, Any]:
        """Return the result as plain values."""
        estimates = {name: getattr(self, name).to_json() for name in _ESTIMATES}
        return {
            **{name: getattr(self, name) for name in _PLAIN},
            "success_before": estimates["before"]["rate"],
            "success_after": estimates["after"]["rate"],
            **estimates,
            "diagnosis": self.diagnosis and self.diagnosis.to_json(),
        }

    @property
    def cost(self) -> str:
        free = f"; {self.free_steps:,} free steps in the simulator" if self.free_steps else ""
        return (
            f"{self.env_steps:,} env steps of {self.budget:,} allowed, {self.resets:,} resets, "
            f"{self.failed_episodes:,} failed episodes{free}; {self.seconds:.1f} s"
        )

    def __str__(self) -> str:
        lines = [self.verdict, ""]
        if self.diagnosis is not None:
            lines += [f"What changed: {self.diagnosis}", ""]
        for number, (words, clause) in enumerate(self.statements, 1):
            lines += [f"{number}. {words}", *(f"   {line}" for line in (clause or "").splitlines())]
        if self.changed_share is not None:
            lines.append(f"The fix changes {self.changed_share:.0%} of the steps.")
        pairs: list[tuple[str, Any, Any]] = [("Return", self.return_before, self.return_after)]
        if self.before.episodes or self.after.episodes:
            pairs.insert(0, ("Success", self.before, self.after))
        lines += [""] * bool(self.policy.fix)
        for name, before, after in pairs:
            lines += (
                [f"{name} before: {before}", f"{name} after:  {after}"]
                if self.policy.fix
                else [f"{name}: {before}"]
            )
        if self.kept.episodes:
            lines.append(f"Working starts kept: {self.kept.successes} of the {self.kept.episodes} compared")
        return "\n".join([*lines, f"Cost: {self.cost}", *self.notes])

    def __repr__(self) -> str:
        return f"<RepairResult: {self.status}, {self.env_steps} env steps>"

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
