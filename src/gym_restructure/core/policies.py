"""One interface to every form of policy: SB3's `predict` (recurrent and maskable too) or a plain callable."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_discrete_action

Mask = NDArray[np.bool_]


def mask_reader(env: gym.Env[Any, Any]) -> Callable[[], Mask | None]:
    """Return a function that gives the env's legal actions now, or None if the env does not tell."""
    if env.has_wrapper_attr("action_masks"):
        masks = env.get_wrapper_attr("action_masks")
        return lambda: np.array(masks(), dtype=bool)
    return lambda: None


def check_spaces(policy: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
    """Refuse a policy made for other spaces. A Box's bounds may differ, as under VecNormalize."""
    for name, space in (("observation_space", observation_space), ("action_space", action_space)):
        own = getattr(policy, name, None)
        if not isinstance(own, Space) or type(own) is Space or own == space:
            continue
        if isinstance(own, spaces.Box) and isinstance(space, spaces.Box):
            # SB3 moves an image's channels to the front, and does so again in `predict`.
            if sorted(own.shape) == sorted(space.shape):
                continue
        elif (
            isinstance(own, spaces.Dict)
            and isinstance(space, spaces.Dict)
            and set(own.keys()) == set(space.keys())
        ):
            continue
        raise ValueError(f"The policy's {name} is {own}, but the env's is {space}.")


class Actor:
    """Plays a policy greedily, one episode at a time.

    The recurrent state lives here and the policy is only read, so many actors can share one policy.
    """

    def __init__(self, policy: Any, action_space: Space[Any]) -> None:
        self.policy = policy
        self.action_space = action_space
        self.has_predict = callable(getattr(policy, "predict", None))
        if not self.has_predict and not callable(policy):
            raise TypeError(
                f"{policy!r} is not a policy: expected SB3's predict method, or a callable obs -> action."
            )
        names = inspect.signature(policy.predict).parameters if self.has_predict else {}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
        self._keywords = [
            name for name in ("state", "episode_start", "deterministic") if takes_any or name in names
        ]
        self.takes_masks = "action_masks" in names
        self.deterministic = True
        # A model trained under VecNormalize needs that transform, frozen. The copy leaves the envs behind.
        statistics = policy.get_vec_normalize_env() if hasattr(policy, "get_vec_normalize_env") else None
        self._normalize = None if statistics is None else deepcopy(statistics).normalize_obs
        self.state: Any = None
        self.is_recurrent = False
        """Whether the policy has shown a state of its own. If so, it must see every observation, in order."""

    def reset(self) -> None:
        self.state = None

    def __call__(self, observation: Any, mask: Mask | None = None) -> Any:
        """Return the policy's action, as an int if the space is Discrete."""
        if not self.has_predict:
            return self._checked(self.policy(observation))
        return self._checked(self.predict(observation, mask))

    def predict(self, observation: Any, mask: Mask | None = None) -> Any:
        """Return what the policy's own `predict` gives, unchecked. It may be handed a batch."""
        known = {
            "state": self.state,
            "episode_start": np.array([self.state is None]),
            "deterministic": self.deterministic,
        }
        arguments = {name: known[name] for name in self._keywords}
        if self.takes_masks and mask is not None:
            arguments["action_masks"] = mask
        if self._normalize is not None:
            observation = self._normalize(observation)
        action, self.state = self.policy.predict(observation, **arguments)
        self.is_recurrent |= self.state is not None
        return action

    def _checked(self, action: Any) -> Any:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return check_discrete_action(action, int(space.n), int(space.start))
        if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
            array = np.asarray(action)
            if array.size != np.prod(space.shape) or not np.isfinite(array).all():
                raise ValueError(f"The policy gave the action {action!r}, which does not fit {space}.")
            return array.astype(space.dtype).reshape(space.shape)
        return action
