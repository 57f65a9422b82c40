"""Recognising a policy by what it does, since a saved file does not hold the old policy itself."""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from gym_restructure.core.features import count_numbers
from gym_restructure.core.policies import Actor, Mask, check_spaces, detached, is_stock, policy_name
from gym_restructure.core.spaces import key_function
from gym_restructure.io.values import decode, encode

MAX_PROBES = 256
MAX_PROBE_NUMBERS = 500_000
"""Large observations get fewer probes, so that files stay small."""
_CHANCES = 8
_ROUNDS = 30


def probe_count(space: Space[Any]) -> int:
    return min(MAX_PROBES, max(8, MAX_PROBE_NUMBERS // max(1, count_numbers(space))))


class Probe(NamedTuple):
    observation: Any
    mask: Mask | None
    action: Any


@dataclass(frozen=True)
class Fingerprint:
    """A policy's actions on some observations, each taken as the first of an episode."""

    probes: Sequence[Probe]
    observation_space: Space[Any]
    action_space: Space[Any]

    @classmethod
    def take(
        cls,
        policy: Any,
        observation_space: Space[Any],
        action_space: Space[Any],
        observations: Iterable[Any] = (),
        masks: Iterable[Mask | None] = (),
    ) -> Fingerprint:
        """Probe a detached copy of `policy` on a spread of `observations`.

        Without any, a stock policy is probed on samples of the space. A user's own code is not: a space may
        hold states that the env never shows, such as two blocks each on the other, on which it never ends.
        """
        count = probe_count(observation_space)
        key = key_function(observation_space)
        if (copy := detached(policy)) is None:
            return cls([], observation_space, action_space)
        actor = Actor(copy, action_space)
        pairs = list(zip(observations, chain(masks, repeat(None)), strict=False))
        if not pairs and is_stock(policy):
            space = deepcopy(observation_space)
            space.seed(0)
            pairs = [(space.sample(), None) for _ in range(count)]
        given = list({key(observation): (observation, mask) for observation, mask in pairs}.values())
        spread = np.linspace(0, len(given) - 1, min(count, len(given))).round().astype(int)
        chosen = [given[index] for index in spread]
        probes = [Probe(seen, mask, _first_action(actor, seen, mask)) for seen, mask in chosen]
        return cls(_steady(actor, probes), observation_space, action_space)

    def check(self, policy: Any, role: str = "old policy") -> None:
        """Refuse a policy that is not the one whose fingerprint this is, and warn if there is no telling."""
        if policy is None:
            raise ValueError(f"The file does not hold the {role}: pass it as {role.replace(' ', '_')}=.")
        check_spaces(policy, self.observation_space, self.action_space)
        copy = detached(policy) if self.probes else None
        if copy is None:
            reason = (
                "it cannot be copied, and asking it might disturb it"
                if self.probes
                else "the file holds no steady answers of the one that it was saved with"
            )
            warnings.warn(f"The {role} {policy_name(policy)} is unchecked: {reason}.", stacklevel=2)
            return
        actor = Actor(copy, self.action_space)
        wrong = f"This is not the {role} that the file was saved with"
        try:
            # A policy that now and then acts at random gets further chances.
            differing = sum(not any(_agrees(actor, probe) for _ in range(_CHANCES)) for probe in self.probes)
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{wrong}: on a saved observation it raised {error!r}.") from error
        if differing:
            raise ValueError(
                f"{wrong}: it acts differently on {differing} of {len(self.probes)} saved observations."
            )

    def to_arrays(self, name: str = "fingerprint") -> dict[str, NDArray[Any]]:
        text = json.dumps([encode(tuple(probe)) for probe in self.probes])
        return {name: np.frombuffer(text.encode(), dtype=np.uint8)}

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, NDArray[Any]],
        observation_space: Space[Any],
        action_space: Space[Any],
        name: str = "fingerprint",
    ) -> Fingerprint:
        try:
            probes = [Probe(*decode(probe)) for probe in json.loads(arrays[name].tobytes())]
        except ValueError as error:
            raise ValueError(f"The saved observations are damaged: {error}") from error
        if len(probes) > MAX_PROBES:
            raise ValueError(f"There are {len(probes):,} saved observations: expected at most {MAX_PROBES}.")
        return cls(probes, observation_space, action_space)


def _steady(actor: Actor, probes: list[Probe]) -> list[Probe]:
    """Drop the probes whose action varies, by chance or with what the policy was asked before."""
    rng, varied = np.random.default_rng(0), set()
    for _ in range(_ROUNDS):
        varied |= {index for index in rng.permutation(len(probes)) if not _agrees(actor, probes[index])}
        if not varied:
            break
    return [probe for index, probe in enumerate(probes) if index not in varied]


def _first_action(actor: Actor, observation: Any, mask: Mask | None) -> Any:
    actor.reset()
    return actor(observation, mask)


def _agrees(actor: Actor, probe: Probe) -> bool:
    return same_action(_first_action(actor, probe.observation, probe.mask), probe.action)


def same_action(first: Any, second: Any, exactly: bool = False) -> bool:
    if isinstance(first, dict):
        return all(same_action(first[name], second[name], exactly) for name in first)
    if isinstance(first, tuple | list):
        return len(first) == len(second) and all(map(same_action, first, second, repeat(exactly)))
    if not exactly and np.asarray(first).dtype.kind == "f":
        # A network's last digits vary between machines.
        return bool(np.allclose(first, second, rtol=1e-3, atol=1e-4))
    return bool(np.array_equal(first, second))
