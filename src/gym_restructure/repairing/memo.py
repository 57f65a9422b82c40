"""What the costly steps of a search gave, kept in the journal so that a replay need not take them again."""

from collections.abc import Callable
from functools import cache
from typing import Any

from gym_restructure import __version__
from gym_restructure.fixes.fix import Fix, HoldsCodeError
from gym_restructure.io.journal import Journal
from gym_restructure.repairing.log import Log

Facts = dict[str, Any]
"""Plain values and fixes, by name."""


class Memo:
    """A step may change nothing but `log.rng` and `log.free_steps`, and may not call the memo itself.

    Steps that another release stored are passed over, since its facts may be other ones.
    """

    def __init__(self, log: Log, journal: Journal) -> None:
        self._log, self._journal, self._count = log, journal, 0
        self._saved = {event["step"]: event for event in journal.events if "step" in event}

    def facts(self, name: str, step: Callable[[], Facts]) -> Facts:
        """Return what `step` gives, or what it gave when the session was last here."""
        log, self._count = self._log, self._count + 1
        key = f"{self._count}. {name}, after {log.steps} steps, in {__version__}"
        if (event := self._saved.get(key)) is not None:
            log.rng.bit_generator.state, log.free_steps = event["rng"], event["free_steps"]
            return event["facts"] | {label: Fix.from_text(text) for label, text in event["fixes"].items()}
        facts = step()
        try:
            fixes = {label: value.to_text() for label, value in facts.items() if isinstance(value, Fix)}
        except HoldsCodeError:
            return facts
        plain = {label: value for label, value in facts.items() if label not in fixes}
        after = {"rng": log.rng.bit_generator.state, "free_steps": log.free_steps}
        self._journal.add({"step": key, "facts": plain, "fixes": fixes, **after})
        return facts

    def deferred[Built](
        self, name: str, build: Callable[[], Built], describe: Callable[[Built], Facts] = lambda built: {}
    ) -> tuple[Callable[[], Built], Facts]:
        """For a step whose result no file can hold: return a function that gives it, and the facts about it.

        After a replay it is built again when it is first needed, from the random numbers that it had.
        """
        log, built = self._log, []
        before = log.rng.bit_generator.state

        def step() -> Facts:
            built.append(build())
            return describe(built[0])

        @cache
        def result() -> Built:
            now, log.rng.bit_generator.state = (log.rng.bit_generator.state, log.free_steps), before
            try:
                return built[0] if built else build()
            finally:
                log.rng.bit_generator.state, log.free_steps = now

        return result, self.facts(name, step)
