"""The repaired policy, and its file."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_restructure.core.episodes import kept_observation
from gym_restructure.core.policies import Mask
from gym_restructure.core.situations import Describer
from gym_restructure.core.stepwise import ComposedPolicy
from gym_restructure.descriptions import Description, Features
from gym_restructure.ilp import parse_clauses
from gym_restructure.io.archive import Archive, PathLike, write_archive
from gym_restructure.io.fingerprint import Fingerprint
from gym_restructure.prolog.terms import signature
from gym_restructure.repairing.actions import Actions
from gym_restructure.repairing.patch import LinearLearner, Patch, Patcher

FEW_PROBES = 32


class PatchedPolicy(ComposedPolicy):
    """An old policy with a patch. Wherever the patch does not apply, the action is exactly the old policy's.

    It has SB3's `predict`, and is always deterministic. `repair` makes one; so does `from_prolog`.
    """

    def __init__(
        self,
        old_policy: Any,
        patch: Patch,
        describer: Describer,
        seen: Iterable[tuple[Any, Mask | None]] = (),
    ) -> None:
        super().__init__(old_policy, describer.observation_space, describer.action_space)
        self.patch, self.describer = patch, describer
        self._patcher = Patcher(patch, describer, Actions(describer))
        self._seen = list(seen)

    @classmethod
    def from_prolog(
        cls,
        text: str,
        old_policy: Any,
        env: gym.Env[Any, Any],
        features: Description | Features | None = None,
    ) -> "PatchedPolicy":
        """Apply rules for `instead(S, Action)` that were written or edited by hand."""
        clauses = tuple(parse_clauses(text))
        if clauses and not any(signature(clause.head) == ("instead", 2) for clause in clauses):
            raise ValueError(f"No rule for instead(S, Action) in {text!r}.")
        return cls(old_policy, Patch(clauses), Describer.for_env(env, features))

    def transfer(self, old_policy: Any, env: gym.Env[Any, Any]) -> "PatchedPolicy":
        """Put the same rules on another policy, in a world of the same kind, as one with more blocks."""
        describer = Describer.for_env(env)
        if not (self.describer.is_relational and describer.is_relational):
            describer = Describer(env.observation_space, env.action_space, self.describer.features)
        return PatchedPolicy(old_policy, Patch(self.patch.clauses, linear=self.patch.linear), describer)

    def to_prolog(self) -> str:
        return "\n".join(map(str, self.patch.clauses))

    def choose(
        self, observation: Any, old_action: Any, mask: Mask | None, memory: Any, deterministic: bool
    ) -> tuple[Any, Any]:
        # Rules written by hand come with no states to know the old policy by.
        if len(self._seen) < FEW_PROBES:
            self._seen.append((kept_observation(observation), mask))
        return self._patcher(observation, old_action, mask), None

    def save(self, path: PathLike) -> None:
        """Write the patch, and a fingerprint of the old policy. `gr.load(path, old_policy)` reads it back."""
        observations, masks = [observation for observation, _ in self._seen], [mask for _, mask in self._seen]
        fingerprint = Fingerprint.take(
            self.old_policy, self.observation_space, self.action_space, observations, masks
        )
        arrays = {
            **fingerprint.to_arrays(),
            "table": np.array(sorted(self.patch.table), np.uint64).reshape(-1, 2),
        }
        data = {"rules": self.to_prolog(), "describer": self.describer.to_json(), "linear": None}
        if linear := self.patch.linear:
            data["linear"] = {"names": linear.names, "weights": linear.weights}
        write_archive(path, Archive("PatchedPolicy", data, arrays))

    @classmethod
    def from_archive(
        cls, archive: Archive, old_policy: Any, features: Description | Features | None = None
    ) -> "PatchedPolicy":
        describer = Describer.from_json(archive.data["describer"], features)
        fingerprint = Fingerprint.from_arrays(
            archive.arrays, describer.observation_space, describer.action_space
        )
        fingerprint.check(old_policy)
        linear = archive.data["linear"]
        patch = Patch(
            tuple(parse_clauses(archive.data["rules"])),
            frozenset((state, action) for state, action in archive.arrays["table"].tolist()),
            linear and LinearLearner(tuple(linear["names"]), tuple(map(tuple, linear["weights"]))),
        )
        return cls(
            old_policy, patch, describer, [(probe.observation, probe.mask) for probe in fingerprint.probes]
        )
