"""A scenario from the objects that a user has at hand: an env or its id, and a trained policy."""

import copy
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import cloudpickle
import gymnasium as gym

from gym_restructure.core.trained import LiveModel
from gym_restructure.experiments.methods.networks import algorithm_of, behind
from gym_restructure.experiments.scenario import EnvFactory
from gym_restructure.experiments.settings import describe

EnvLike = str | gym.Env[Any, Any] | EnvFactory


def env_factory(env: EnvLike) -> EnvFactory:
    """Every run needs envs of its own, so turn an id or an env into a function that makes them."""
    if isinstance(env, str):
        return partial(make_by_id, env)
    if not isinstance(env, gym.Env):
        return env
    if isinstance(env.unwrapped, gym.utils.EzPickle):
        raise TypeError(
            f"A copy of {env.unwrapped} would forget any change made since it was built: pass a function "
            "that makes the env and changes it."
        )
    template = copy.deepcopy(env)
    template.reset(seed=0)
    return partial(copy.deepcopy, template)


def make_by_id(env_id: str, /, **kwargs: Any) -> gym.Env[Any, Any]:
    """`gym.make`. A worker that receives this function imports our package, and so knows our envs."""
    return gym.make(env_id, **kwargs)


@dataclass(frozen=True)
class _Snapshot:
    """Gives each run a copy of its own, so that no method changes the user's policy or another's."""

    policy: str
    pickled: bytes

    def __call__(self, seed: int) -> Any:
        policy, preprocessing, observation_space = cloudpickle.loads(self.pickled)
        if preprocessing:
            # An SB3 model's frame stack lives in its env's wrappers, so they are built again around no env.
            empty: gym.Env[Any, Any] = gym.Env()
            empty.observation_space, empty.action_space = observation_space, policy.action_space
            policy.env = behind(preprocessing, empty)
        return policy

    def as_setting(self) -> str:
        return self.policy


def policy_source(policy: Any) -> Any:
    """Turn a policy into the function of a seed that a `Scenario` takes."""
    if isinstance(policy, FunctionType):
        return partial(_same_for_every_seed, policy)
    bare = copy.copy(policy)
    wrappers: tuple[Any, Any] = (), None
    if hasattr(bare, "set_logger"):
        if algorithm_of(policy) is not None:
            live = LiveModel(policy)
            wrappers = live.preprocessing, live.observation_space
        # An SB3 model holds on to its envs and log files, which need not pickle.
        vars(bare).pop("_logger", None)
        vars(bare).update(env=None, _custom_logger=False)
    try:
        return _Snapshot(str(describe(policy)), cloudpickle.dumps((bare, *wrappers)))
    except Exception as error:
        raise TypeError(
            f"The old policy cannot be copied ({error}): pass a Scenario whose old_policy builds or loads it."
        ) from error


def _same_for_every_seed(policy: Any, seed: int) -> Any:
    """A function may close over a generator or a memory, so a run gets the copy that a worker would get."""
    try:
        return cloudpickle.loads(cloudpickle.dumps(policy))
    except Exception:
        # It holds something that cannot be copied, such as a connection, so no worker can have it either.
        return policy
