"""A fix that hands the step to another policy."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space

from gym_restructure.core.policies import Actor, check_spaces
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import space_from_json, space_to_json
from gym_restructure.fixes.fix import BEGUN, Fix, HoldsCodeError, Inner, Memories, Steps
from gym_restructure.fixes.wording import Phrase
from gym_restructure.io.archive import Archive
from gym_restructure.io.networks import AGENT, NETWORK, network_from_archive, network_to_archive
from gym_restructure.io.sb3.agent import SB3Agent


class NewPolicy(Fix):
    """Takes another policy's action. Under a condition, that is the paper's gate."""

    def __init__(self, policy: Any, action_space: Space[Any]) -> None:
        self.policy = policy
        self._actor = Actor(policy, action_space)
        self._was_asked = False

    def __reduce__(self) -> tuple[Any, ...]:
        return NewPolicy, (portable(self.policy), self._actor.action_space)

    def apply(self, steps: Steps, memories: Memories, inner: Inner) -> tuple[Any, Memories]:
        inner(steps.observations)
        self._actor.deterministic, self._was_asked = steps.deterministic, True
        if self._actor.has_reset and len(memories) == 1 and not isinstance(memories[0], Actor):
            # Each episode has a fresh copy of a controller. One that cannot be copied is reset instead.
            if memories[0] is None and (own := self._actor.own_state()) is not None:
                return self._actor.act_batch(steps.observations, steps.masks, [own])
            if memories[0] is None:
                self._actor.reset()
            return self._actor.act_batch(steps.observations, steps.masks)[0], [BEGUN]
        return self._actor.act_batch(steps.observations, steps.masks, memories)

    @property
    def has_memory(self) -> bool:
        # A recurrent policy saw every observation in training. Only asking tells whether it is one.
        actor = self._actor
        return actor.is_recurrent or actor.has_reset or (actor.has_predict and not self._was_asked)

    def check(self, describer: Describer) -> None:
        check_spaces(self.policy, describer.observation_space, describer.action_space)

    def is_vectorised(self, describer: Describer) -> bool:
        return self._actor.takes_batches

    def phrases(self, describer: Describer) -> list[Phrase]:
        return [Phrase("let a newly trained policy act")]

    @property
    def size(self) -> int:
        return 10**6  # More than any fix that can be read.

    def to_data(self) -> dict[str, Any]:
        if (archive := policy_to_archive(self.policy)) is None:
            raise HoldsCodeError(f"The new policy, a {type(self.policy).__name__}, cannot be saved as data.")
        return {"policy": archive._asdict(), "action_space": space_to_json(self._actor.action_space)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> NewPolicy:
        return cls(open_policy(Archive(**data["policy"])), space_from_json(data["action_space"]))


def portable(policy: Any) -> Any:
    """The policy itself, or a snapshot of an SB3 model whose envs are processes, which cannot be pickled."""
    is_tied = hasattr(getattr(getattr(policy, "env", None), "unwrapped", None), "remotes")
    return open_policy(archive) if is_tied and (archive := network_to_archive(policy)) else policy


def policy_to_archive(policy: Any) -> Archive | None:
    """Return a table or a stock network as data, and None for any other policy."""
    table = getattr(policy, "core", policy)
    archive: Archive | None = table.to_archive() if hasattr(table, "n_states") else network_to_archive(policy)
    return archive


def open_policy(archive: Archive) -> Any:
    """Rebuild a policy that stands alone."""
    if archive.kind == NETWORK:
        return network_from_archive(archive)
    if archive.kind == AGENT:
        return SB3Agent(archive.data, archive.arrays)
    if archive.kind == "tabular agent":
        from gym_restructure.tabular import TabularAgent

        return TabularAgent.from_archive(archive)
    raise ValueError(f"The file holds a {archive.kind!r}, which is not a policy that stands alone.")
