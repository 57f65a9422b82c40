"""A change to an env, the policy that it breaks, and what is needed to compare ways of recovering."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from gym_restructure.core.objectives import Success
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features
from gym_restructure.experiments.methods import METHODS

EnvFactory = Callable[..., gym.Env[Any, Any]]


@dataclass(frozen=True)
class Scenario:
    """An env after a change, and a policy trained before it. Building one trains nothing.

    Attributes:
        name: What results are filed under.
        make_env: Makes the changed env, such as `partial(gym.make, "Pendulum-v1", g=14)`.
        budget: The most real steps that a method may take in the changed env.
        make_old_env: Makes the env as it was before the change.
        old_policy: Gives the old policy of a seed, such as `lambda seed: model`. Methods never change it.
            None compares plain agents on one env.
        success: Judges an episode, as in `repair`.
        features: Describes an observation, as in `repair`.
        target: The success rate that counts as recovered. By default, 95% of the best of any method.
        eval_episodes: How many held-out starts score a policy.
        learner: What the methods that train use: a name such as "ppo", or a `Learner`. By default it is the
            old policy's own algorithm.
        settings: The learner's keyword arguments under each method, by the method's name.
        summary: One line on what changed.
    """

    name: str
    make_env: EnvFactory
    budget: int
    make_old_env: EnvFactory | None = None
    old_policy: Callable[[int], Any] | None = None
    success: Success | None = None
    features: Features | Description | None = None
    target: float | None = None
    eval_episodes: int = 100
    learner: Any = None
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    summary: str = ""

    def __post_init__(self) -> None:
        check_count("budget", self.budget)
        check_count("eval_episodes", self.eval_episodes)
        for name, factory in (("make_env", self.make_env), ("make_old_env", self.make_old_env or gym.make)):
            if not callable(factory):
                raise TypeError(
                    f"{name}={factory!r} is not allowed: expected a function that makes the env, "
                    'such as partial(gym.make, "Pendulum-v1").'
                )
        if hasattr(self.old_policy, "predict") or not (self.old_policy is None or callable(self.old_policy)):
            raise TypeError(
                f"old_policy={self.old_policy!r} is not allowed: expected a function from a seed to the "
                "policy, such as lambda seed: model."
            )
        if self.target is not None and not (isinstance(self.target, int | float) and 0 < self.target <= 1):
            raise ValueError(
                f"target={self.target!r} is not allowed: expected a success rate above 0, up to 1."
            )
        if not isinstance(self.settings, Mapping) or not all(
            isinstance(keywords, Mapping) for keywords in self.settings.values()
        ):
            raise TypeError(
                f"settings={self.settings!r} is not allowed: expected keywords by the method's name, such as "
                '{"finetune": {"learning_rate": 0.001}}.'
            )
        if unknown := [name for name in self.settings if name not in METHODS]:
            raise ValueError(f"settings has no method {unknown[0]!r}: expected some of {', '.join(METHODS)}.")
