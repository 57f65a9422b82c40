"""The repaired policy, and its file."""

from collections.abc import Iterable
from copy import copy
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_restructure.core.episodes import kept_observation
from gym_restructure.core.policies import Mask
from gym_restructure.core.situations import Describer
from gym_restructure.descriptions import Description, Features
from gym_restructure.fixes.fix import Fix, Steps, chain
from gym_restructure.fixes.limits import Forbid, Limits
from gym_restructure.fixes.new_policy import portable
from gym_restructure.fixes.policy import FixedPolicy
from gym_restructure.fixes.residual import Residual
from gym_restructure.fixes.rules import Rules, Table
from gym_restructure.io.archive import Archive, PathLike, pack_arrays, unpack_arrays, write_archive
from gym_restructure.io.fingerprint import Fingerprint
from gym_restructure.prolog.parser import parse_clauses
from gym_restructure.prolog.terms import Clause, signature

FEW_PROBES = 32


class PatchedPolicy(FixedPolicy):
    """An old policy with a fix. Wherever the fix does not apply, the action is exactly the old policy's.

    It has SB3's `predict`, and always acts greedily, as it did when it was verified. `repair` makes one, and
    so does `from_prolog`.

    A repair of a repaired policy keeps the first one's limits unless it is given others, and measures
    `max_deviation` from the once-repaired action.

    Args:
        old_policy: Anything with SB3's `predict`, or a callable `obs -> action`.
        fix: What to put around it.
        describer: The spaces, and the features that the fix reads.
        seen: Observations with their masks, on which a saved file recognises the old policy.
        limits: What actions must keep to.
    """

    def __init__(
        self,
        old_policy: Any,
        fix: Fix,
        describer: Describer,
        seen: Iterable[tuple[Any, Mask | None]] = (),
        limits: Limits | None = None,
    ) -> None:
        super().__init__(old_policy, fix, describer, limits)
        self.seen = list(seen)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (portable(self.old_policy), self.fix, self.describer, self.seen, self.limits)

    @classmethod
    def from_prolog(
        cls,
        text: str,
        old_policy: Any,
        env: gym.Env[Any, Any],
        features: Description | Features | None = None,
    ) -> PatchedPolicy:
        """Apply rules that were written or edited by hand.

        - The first rule that gives a legal action is followed. With none, the old action stands.
        - A discrete action is its number or relational name. Any other is `action(U1, ..., Un)`, clipped to
          the space, with formulas in the body: `U1 is 0.5 * V`.
        - Rules read the features, and `old_action` or `old_action_0`, `old_action_1` and so on.
        - Relational rules are applied again to the action that they give. If that leads round in a circle,
          the first replacement stands.

        Args:
            text: Rules for `instead(S, Action)`, and any that they call.
            old_policy: The policy to put them around.
            env: Gives the spaces, and its description if it has one.
            features: What the rules read, as in `repair`.

        Example:
            >>> lake = gym.make("FrozenLake-v1")
            >>> policy = PatchedPolicy.from_prolog("instead(S,1) :- obs(S,2).", lambda obs: 2, lake)
            >>> policy.predict(1)[0], policy.predict(2)[0]
            (2, 1)
        """
        return cls(old_policy, chain(Rules(_read_rules(text))), Describer.for_env(env, features))

    def with_rules(self, text: str) -> PatchedPolicy:
        """Return this policy with other rules, unverified. The rest of the fix, and the limits, are kept.

        Args:
            text: Rules for `instead(S, Action)`, such as `to_prolog` gave and you edited.

        Example:
            >>> policy = PatchedPolicy.from_prolog("instead(S,1).", lambda obs: 2, gym.make("FrozenLake-v1"))
            >>> policy.with_rules(policy.to_prolog().replace("1", "3")).predict(0)[0]
            3
        """
        parts = list(self.fix.parts)
        own = [(place, part) for place, part in enumerate(parts) if isinstance(part, Rules)]
        if len(own) > 1:
            raise ValueError(f"The fix has {len(own)} lists of rules, and the text cannot replace them all.")
        place, rules = own[0] if own else (len(parts), Rules())
        parts[place : place + 1] = [Rules(_read_rules(text), rules.learner)]
        return PatchedPolicy(self.old_policy, chain(*parts), self.describer, self.seen, self.limits)

    @property
    def layers(self) -> list[PatchedPolicy]:
        """This repair, and then each earlier one that it was put around."""
        return [self, *(self.old_policy.layers if isinstance(self.old_policy, PatchedPolicy) else ())]

    def transfer(self, old_policy: Any, env: gym.Env[Any, Any]) -> PatchedPolicy:
        """Put the same fix, unverified, on another policy. A table of states is left behind.

        Args:
            old_policy: The other policy.
            env: A world of the same kind, such as one with more blocks.
        """
        describer = Describer.for_env(env)
        if not (self.describer.is_relational and describer.is_relational):
            describer = Describer(env.observation_space, env.action_space, self.describer.features)
        fix = chain(*(part for part in self.fix.parts if not isinstance(part, Table)))
        return PatchedPolicy(old_policy, fix, describer, limits=self.limits)

    def to_prolog(self) -> str:
        """Return the fix's rules, as text that `from_prolog` reads. Its other parts are comments."""
        lines = []
        for part in self.fix.parts:
            for words, clause in part.statements(self.describer):
                lines.append(str(clause) if isinstance(part, Rules) else "% " + " ".join(words.split()))
        return "\n".join(lines)

    def _steps(self, observations: Any, masks: Any, deterministic: bool) -> Steps:
        steps = Steps(self.describer, observations, masks)
        if len(self.seen) < FEW_PROBES:
            # Rules written by hand come with no states to know the old policy by.
            for row in range(min(FEW_PROBES - len(self.seen), len(observations))):
                self.seen.append((kept_observation(observations[row]), copy(steps.mask(row))))
        return steps

    def save(self, path: PathLike) -> None:
        """Write the fix, and a fingerprint of the old policy. `gr.load(path, old_policy)` reads it back.

        If the old policy was itself repaired, the file holds its fixes too. Where those read different
        `features`, load each from its own file.

        Args:
            path: Where to write. Without a suffix it gets `.zip`.
        """
        layers: list[dict[str, Any]] = []
        arrays: dict[str, Any] = {}
        for policy in self.layers:
            observations, masks = zip(*self.seen, strict=True) if self.seen else ((), ())
            spaces = self.observation_space, self.action_space
            arrays |= Fingerprint.take(policy.old_policy, *spaces, observations, masks).to_arrays(
                f"old{len(layers)}"
            )
            layers.append(
                {
                    "fix": policy.fix.to_json(),
                    "describer": policy.describer.to_json(),
                    "limits": policy.limits.to_json(),
                }
            )
        write_archive(path, Archive("PatchedPolicy", {"layers": pack_arrays(layers, arrays)}, arrays))

    def export(self, path: PathLike) -> Path:
        """Write the repair in a form that runs without this package, and return the file's path.

        The module gives the old policy raw observations, so that must normalise and stack them itself, as a
        policy from `load_policy` does. Call `Repaired` with the observation, and the mask if there is one.
        Your own code is not copied, and the module's docstring lists what `Repaired` asks for: `features`,
        `forbid`, a `new_policy` that is no table or stock MLP, or a second copy of your controller for the
        limits to consult. Rules may use facts, other rules, arithmetic, unification and its negation,
        negation as failure, `;` and `!`. Recursion, `->` and Prolog's library are refused: work such facts
        out in the description's `state` function.

        The ONNX model (opset 17) holds the network, its statistics, frame stack and time feature, the fixes
        and `max_deviation`. Every tensor has a batch axis:
        - `observation` is raw. A Dict has `observation.KEY` for each key.
        - `action_masks` is an input only if the policy is maskable or the repair met masks.
        - `memory`, if there is any, is zeros at an episode's start, and then the last `next_memory`.
        - `action` and `next_memory` are the outputs.

        The fix computes in float64, so that thresholds fall as in `predict`. The export is refused if
        onnxruntime differs from `predict` by over 0.001 on over 5% of up to 64 observations. ONNX takes only
        stock MLPs and tables. Use the module for CNNs, LSTMs, your `features` and `forbid`, relational rules,
        arithmetic beyond `+`, `-`, `*` and `abs`, and a fix's table in a space of over 200,000 states.

        Args:
            path: A `.py` file gets the fix, as a readable module that needs only NumPy:
                `fix.Repaired(old_policy)`. An `.onnx` file gets the old network too, with its normalisation.
                An earlier export is replaced, and no other file.

        Example:
            >>> policy = PatchedPolicy.from_prolog("instead(S,1).", lambda obs: 2, gym.make("FrozenLake-v1"))
            >>> import runpy
            >>> runpy.run_path(policy.export("fix.py"))["Repaired"](lambda obs: 2)(0)
            1
        """
        from gym_restructure.fixes.export import export

        return export(self, path)

    @classmethod
    def from_archive(
        cls,
        archive: Archive,
        old_policy: Any,
        features: Description | Features | None = None,
        forbid: Forbid | None = None,
    ) -> PatchedPolicy:
        """Rebuild the fixes that `old_policy` does not have yet, innermost first."""
        archive = archive if "layers" in archive.data else _from_version_1(archive)
        layers = unpack_arrays(archive.data["layers"], archive.arrays)
        fixes = [Fix.from_json(layer["fix"]) for layer in layers]
        own = [layer.fix for layer in old_policy.layers] if isinstance(old_policy, PatchedPolicy) else []
        count = len(fixes) - len(own) * (0 < len(own) < len(fixes) and own == fixes[-len(own) :])
        needs_features = [_needs_features(layer["describer"]) for layer in layers[:count]]
        describers = [
            Describer.from_json(layer["describer"], features if needs or not any(needs_features) else None)
            for layer, needs in zip(layers, needs_features, strict=False)
        ]
        spaces = describers[0].observation_space, describers[0].action_space
        fingerprint = Fingerprint.from_arrays(archive.arrays, *spaces, f"old{count - 1}")
        fingerprint.check(old_policy)
        seen = [(probe.observation, probe.mask) for probe in fingerprint.probes]
        limits = [layer["limits"] for layer in layers]
        for place in reversed(range(count)):
            if seen:
                describers[place].values(seen[0][0])  # A callable names its features, so they can be checked.
            # A repair that had no `forbid` acts as it did. One that is new to the file has the last word.
            takes_forbid = limits[place]["forbids"] or not (place or any(each["forbids"] for each in limits))
            own_limits = Limits.from_json(limits[place], forbid if takes_forbid else None)
            old_policy = cls(old_policy, fixes[place], describers[place], seen, own_limits)
        policy: PatchedPolicy = old_policy
        return policy


def _read_rules(text: str) -> tuple[Clause, ...]:
    clauses = tuple(parse_clauses(text))
    if clauses and not any(signature(clause.head) == ("instead", 2) for clause in clauses):
        raise ValueError(f"No rule for instead(S, Action) in {text!r}.")
    return clauses


def _needs_features(describer: dict[str, Any]) -> bool:
    return describer["features"] != "components" and describer["recipe"] is None


def _from_version_1(archive: Archive) -> Archive:
    """Format 1 held one fix: rules, a table that overruled them, and a linear policy behind them."""
    data, learner = archive.data, None
    if data["linear"]:
        names, weights = tuple(data["linear"]["names"]), np.array(data["linear"]["weights"], dtype=float)
        if data["describer"]["action_space"]["kind"] == "Box":
            weights[:, len(names) : -1] -= np.eye(len(weights))
        learner = Residual(names, weights)
    fix = chain(
        Rules(tuple(parse_clauses(data["rules"])), learner), Table(dict(archive.arrays["table"].tolist()))
    )
    layers = [{"fix": fix.to_json(), "describer": data["describer"], "limits": Limits().to_json()}]
    return Archive(archive.kind, {"layers": layers}, {"old0": archive.arrays["fingerprint"]})
