"""`fail(S)`: the negation of the old policy's precondition, as Prolog rules."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import Space

from gym_restructure.core.episodes import kept_observation
from gym_restructure.core.features import STATE
from gym_restructure.core.policies import Actor, Mask, check_spaces, is_stock
from gym_restructure.core.situations import Describer
from gym_restructure.core.words import body_in_words, readable
from gym_restructure.descriptions import Description, Features
from gym_restructure.failure.evidence import FAIL, Count, Situation
from gym_restructure.failure.handwritten import check_names, check_situations
from gym_restructure.failure.logged import stands_for
from gym_restructure.failure.report import FailureReport
from gym_restructure.ilp import Mode, Rule, Slot, Struct, Theory, parse_clauses, write_aleph, write_progol
from gym_restructure.io.archive import Archive, PathLike, is_archive, open_archive, write_archive
from gym_restructure.io.fingerprint import Fingerprint, probe_count
from gym_restructure.io.saved import naming
from gym_restructure.prolog.terms import signature

HEAD_MODE = Mode(Struct("fail", (Slot("+", STATE),)), 1, head=True)
_MAX_PRINTED_RULES = 20


class FailurePredicate:
    """Says whether the old policy is expected to fail from a state. `learn_failure` makes one.

    A rule's support counts the failures that it is the first to cover. A rule that calls an unknown
    predicate, or misplaces the situation, is refused at its first use.

    Args:
        rules: Each clause with its support (the examples it rightly covers) and confidence (their share).
        describer: Turns an observation and an action into the facts that the rules read.
        old_policy: The policy whose failures the rules tell.
        report: The cost of learning and the accuracy, or None if the rules were written by hand.
        examples: The situations that the rules were learned from, for `export_examples`.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        describer: Describer,
        old_policy: Any,
        report: FailureReport | None = None,
        examples: Mapping[Situation, Count] | None = None,
    ) -> None:
        self.rules = tuple(rules)
        self.describer = describer
        self.old_policy = old_policy
        self.report = report
        self._examples = examples or {}
        self._seen = [
            (each.observation, each.mask) for each in self._examples if each.observation is not None
        ]
        # Rules written by hand have no examples, so a user's policy is known by the states asked about.
        self._states_wanted = (
            0 if self._seen or is_stock(old_policy) else probe_count(describer.observation_space)
        )
        self._old = Actor(old_policy, describer.action_space)
        self._theory = Theory([rule.clause for rule in self.rules], describer.background_clauses)
        self._is_checked = False

    @classmethod
    def from_prolog(
        cls,
        text: str,
        old_policy: Any,
        env: gym.Env[Any, Any],
        features: Description | Features | None = None,
    ) -> FailurePredicate:
        """Read rules for `fail(S)`, and any rules that they call, such as an edited `to_prolog()`.

        Args:
            text: Prolog clauses.
            old_policy: The policy whose failures they tell. Rules may speak of its action.
            env: Gives the spaces and the description. It is not stepped.
            features: What the rules read, as in `learn_failure`.

        Example:
            >>> lake = gym.make("FrozenLake-v1")
            >>> failure = FailurePredicate.from_prolog("fail(S) :- obs(S,V), V > 9.", lambda cell: 2, lake)
            >>> failure(3), failure(10)
            (False, True)
        """
        clauses = parse_clauses(text)
        if not any(signature(clause.head) == signature(FAIL) for clause in clauses):
            raise ValueError("The rules do not define fail(S). For one that never holds: fail(S) :- false.")
        return cls([Rule(clause, 0, 0) for clause in clauses], Describer.for_env(env, features), old_policy)

    @classmethod
    def read(
        cls,
        source: PathLike,
        old_policy: Any,
        env: gym.Env[Any, Any],
        features: Description | Features | None = None,
    ) -> FailurePredicate:
        """As `from_prolog`, where `source` is Prolog text, a file of it, or a file that `save` wrote."""
        if isinstance(source, str) and ("fail(" in source or ":-" in source or not source.strip()):
            return cls.from_prolog(source, old_policy, env, features)
        if Path(source).suffix == ".zip" or is_archive(source):
            with open_archive(source, "FailurePredicate") as archive, naming(source):
                return cls.from_archive(archive, old_policy, features)
        with naming(source):
            return cls.from_prolog(Path(source).read_text(encoding="utf-8-sig"), old_policy, env, features)

    def __call__(self, observation: Any, action_masks: Mask | None = None) -> bool:
        """Apply the rules to an `observation`, asking the old policy. A maskable one needs `action_masks`."""
        return self.holds(observation, self._old.act_from(None, observation, action_masks)[0])

    def holds(self, observation: Any, old_action: Any) -> bool:
        """Apply the rules to an `observation` and the `old_action` there, without asking the policy."""
        if not self._is_checked:
            # The names of a callable's features show only once it has been called.
            facts, modes = self.describer.facts(observation, old_action), self.describer.body_modes()
            check_names(self._theory, facts, modes)
            check_situations(self._theory, modes)
            self._is_checked = True
        if len(self._seen) < self._states_wanted:
            self._seen.append((kept_observation(observation), None))
        return self._theory.holds(FAIL, self.describer.facts(observation, old_action, self._theory.needs))

    def check_fits(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        """Refuse an `observation_space` or `action_space` other than those that the rules were made for."""
        try:
            check_spaces(self.describer, observation_space, action_space)
        except ValueError as error:
            own = self.describer.observation_space, self.describer.action_space
            if not all(map(stands_for, own, (observation_space, action_space), strict=True)):
                raise ValueError(str(error).replace("policy's", "failure predicate's")) from None

    @property
    def clauses(self) -> list[str]:
        return [str(rule.clause) for rule in self.rules]

    @property
    def explanations(self) -> list[str]:
        """A sentence for each rule."""
        return [self._explain(rule) for rule in self.rules]

    def _explain(self, rule: Rule) -> str:
        head, body = readable(rule.clause)
        outcome = (
            "Fails" if signature(head) == signature(FAIL) else f"{body_in_words([head], self.describer)},"
        )
        condition = f"when {body_in_words(body, self.describer)}" if body else "always"
        figures = f" (support {rule.support:,.0f}, confidence {rule.confidence:.2f})" if rule.support else ""
        return f"{outcome} {condition}{figures}"

    def to_prolog(self) -> str:
        """Return text that `from_prolog` and the gate read back. Words and figures are comments."""
        return self._text(self.rules)

    def _text(self, rules: Sequence[Rule]) -> str:
        lines = [f"% {line}" for line in str(self.report).splitlines()] if self.report else []
        for rule in rules:
            # A line break in a feature's name must not end the comment.
            lines += ["% " + " ".join(self._explain(rule).split()), str(rule.clause)]
        return "\n".join(lines if rules else [*lines, "fail(S) :- false."]) + "\n"

    def __str__(self) -> str:
        more = len(self.rules) - _MAX_PRINTED_RULES
        rest = f"% ... and {more:,} more rules: to_prolog() gives them all." if more > 0 else ""
        return (self._text(self.rules[:_MAX_PRINTED_RULES]) + rest).rstrip()

    def __repr__(self) -> str:
        return f"<FailurePredicate of {len(self.rules)} rules>"

    def __deepcopy__(self, memo: dict[int, Any]) -> FailurePredicate:
        # Nothing here changes, and a network fresh from training cannot be copied.
        return self

    def export_examples(self, path: PathLike) -> None:
        """Write the examples, modes and background for another ILP system.

        A situation is written once for each episode that met it.

        Args:
            path: One that ends in `.b` gives Aleph's `.b`, `.f` and `.n`. Any other gives one Progol file, as
                in the paper's appendix.
        """
        if not self._examples:
            raise ValueError("This predicate has no examples: only one straight from learn_failure does.")
        positives, negatives = (
            [situation.example for situation, count in self._examples.items() for _ in range(count[sign])]
            for sign in (0, 1)
        )
        problem = [HEAD_MODE, *self.describer.body_modes()], positives, negatives, self._theory.background
        if Path(path).suffix == ".b":
            write_aleph(Path(path).with_suffix(""), *problem)
        else:
            write_progol(path, *problem)

    def save(self, path: PathLike) -> None:
        """Write the rules to `path`, without pickle. `gym_restructure.load` needs the old policy again."""
        write_archive(path, self.to_archive(self.old_policy))

    def fingerprint(self, policy: Any) -> Fingerprint:
        """Record what `policy` does in the situations that the rules were learned from."""
        observations, masks = zip(*self._seen, strict=True) if self._seen else ((), ())
        spaces = self.describer.observation_space, self.describer.action_space
        return Fingerprint.take(policy, *spaces, observations, masks)

    def _verdicts(self, fingerprint: Fingerprint) -> list[bool]:
        return [self.holds(probe.observation, probe.action) for probe in fingerprint.probes]

    def to_archive(self, old_policy: Any) -> Archive:
        fingerprint = self.fingerprint(old_policy)
        data = {
            "rules": [[str(clause), support, confidence] for clause, support, confidence in self.rules],
            "describer": self.describer.to_json(),
            "report": self.report.to_json() if self.report else None,
            "verdicts": self._verdicts(fingerprint),
        }
        return Archive("FailurePredicate", data, fingerprint.to_arrays())

    @classmethod
    def from_archive(
        cls, archive: Archive, old_policy: Any, features: Description | Features | None = None
    ) -> FailurePredicate:
        data = archive.data
        describer = Describer.from_json(data["describer"], features)
        fingerprint = Fingerprint.from_arrays(
            archive.arrays, describer.observation_space, describer.action_space
        )
        fingerprint.check(old_policy)
        rules = [
            Rule(clause, float(support), float(confidence))
            for text, support, confidence in data["rules"]
            for clause in parse_clauses(text)
        ]
        report = None if data["report"] is None else FailureReport.from_json(data["report"])
        failure = cls(rules, describer, old_policy, report)
        failure._seen = [(probe.observation, probe.mask) for probe in fingerprint.probes]
        if failure._seen:
            failure._states_wanted = 0
        if failure._verdicts(fingerprint) != data["verdicts"]:
            raise ValueError(
                "The rules give other answers than when they were saved: pass the same features as then."
            )
        return failure
