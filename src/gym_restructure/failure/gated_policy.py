"""The restructured policy: the old one where it still works, and a new one where it is expected to fail."""

import os
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from gym_restructure.core.policies import check_spaces
from gym_restructure.core.situations import Describer
from gym_restructure.descriptions import Description, Features
from gym_restructure.failure.predicate import FailurePredicate
from gym_restructure.failure.routing import FailureLike, Router
from gym_restructure.fixes import FixedPolicy, NewPolicy, Steps, When
from gym_restructure.fixes.new_policy import open_policy, policy_to_archive
from gym_restructure.io.archive import Archive, PathLike, write_archive
from gym_restructure.io.fingerprint import Fingerprint

_NEW = "new/"


class GatedPolicy(FixedPolicy):
    """Takes the old policy's action where `failure` does not hold, and the new policy's where it does.

    Args:
        old_policy: Anything with SB3's `predict`, or a callable `obs -> action`.
        new_policy: Likewise; usually an agent that was trained behind `PreconditionGateWrapper`.
        failure: The result of `learn_failure`, a callable `obs -> bool`, Prolog text, or the path of either.
        env: Gives the spaces if no other argument knows them, and its description to text or a file.

    Example:
        >>> lake = gym.make("FrozenLake-v1")
        >>> policy = GatedPolicy(lambda cell: 2, lambda cell: 1, "fail(S) :- obs(S,2).", env=lake)
        >>> policy.predict(np.array([0, 1, 2]))[0].tolist()
        [2, 2, 1]
    """

    def __init__(
        self,
        old_policy: Any,
        new_policy: Any,
        failure: FailureLike | PathLike,
        *,
        env: gym.Env[Any, Any] | None = None,
    ) -> None:
        source = _spaces_source(env, getattr(failure, "describer", None), old_policy, new_policy)
        spaces = source.observation_space, source.action_space
        if isinstance(failure, str | os.PathLike):
            if env is None:
                raise ValueError("Text and files are read against an env's description: pass env= too.")
            failure = FailurePredicate.read(failure, old_policy, env)
        check_spaces(new_policy, *spaces)
        self.new_policy, self.failure = new_policy, failure
        router = Router(old_policy, failure, *spaces)
        # The failure predicate describes its own situations.
        describer = Describer(*spaces, Description(state=_no_facts, modes=""))
        super().__init__(old_policy, When(_Fails(router), NewPolicy(new_policy, spaces[1])), describer)

    def save(self, path: PathLike) -> None:
        """Write the rules and the new policy to `path`, without pickle. `load` needs the old policy again.

        Only a table or a stock SB3 network is stored. Give any other new policy to `load` as `new_policy`.
        """
        if not isinstance(self.failure, FailurePredicate):
            raise ValueError(
                "A function cannot be saved as data: give failure as Prolog text or from learn_failure."
            )
        _, data, arrays = self.failure.to_archive(self.old_policy)
        new = policy_to_archive(self.new_policy)
        if new is None:
            warnings.warn(
                f"The new policy, a {type(self.new_policy).__name__}, cannot be saved as data. "
                "Keep it yourself, and pass it to load as new_policy=.",
                stacklevel=2,
            )
            probes = self.failure.fingerprint(self.new_policy)
            new = Archive("fingerprint", {}, probes.to_arrays())
        arrays = {**arrays, **{_NEW + name: array for name, array in new.arrays.items()}}
        data = {"failure": data, "new_kind": new.kind, "new": new.data}
        write_archive(path, Archive("GatedPolicy", data, arrays))

    @classmethod
    def from_archive(
        cls,
        archive: Archive,
        old_policy: Any,
        features: Description | Features | None,
        new_policy: Any,
    ) -> GatedPolicy:
        _, data, arrays = archive
        failure = FailurePredicate.from_archive(archive._replace(data=data["failure"]), old_policy, features)
        new_arrays = {
            name.removeprefix(_NEW): array for name, array in arrays.items() if name.startswith(_NEW)
        }
        if data["new_kind"] == "fingerprint":
            spaces = failure.describer.observation_space, failure.describer.action_space
            Fingerprint.from_arrays(new_arrays, *spaces).check(new_policy, "new policy")
        elif new_policy is None:
            new_policy = open_policy(Archive(data["new_kind"], data["new"], new_arrays))
        return cls(old_policy, new_policy, failure)


def _spaces_source(*candidates: gym.Env[Any, Any] | Describer | Any) -> Any:
    for candidate in candidates:
        if all(
            isinstance(getattr(candidate, name, None), Space)
            for name in ("observation_space", "action_space")
        ):
            return candidate
    raise ValueError("No argument tells the observation and action spaces: pass env= too.")


def _no_facts(observation: Any) -> tuple[()]:
    return ()


class _Fails:
    """The gate's condition (Matsui et al., Fig. 2)."""

    def __init__(self, router: Router) -> None:
        self._router = router

    def __call__(self, steps: Steps, old_actions: Any) -> NDArray[np.bool_]:
        pairs = zip(steps.observations, old_actions, strict=True)
        return np.array([self._router.fails(*pair) for pair in pairs])
