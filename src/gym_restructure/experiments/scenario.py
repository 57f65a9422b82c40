"""A change to an env, the policy that it breaks, and what is needed to compare ways of recovering."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium as gym

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Success, check_number
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features

EnvFactory = Callable[..., gym.Env[Any, Any]]


@dataclass(frozen=True)
class ReturnAtLeast:
    """A test of success that looks only at an episode's return."""

    min_return: float

    def __call__(self, episode: Episode) -> bool:
        return episode.total_reward >= self.min_return


@dataclass(frozen=True)
class Scenario:
    """An env after a change, and a policy trained before it. Building one trains nothing.

    Attributes:
        name: What results are filed under.
        make_env: Makes the changed env, such as `partial(gym.make, "Pendulum-v1", g=14)`.
        budget: The most real steps that a method may take in the changed env.
        make_old_env: Makes the env as it was before the change. Its steps are free.
        old_policy: Gives the old policy of a seed, such as `lambda seed: model`. Methods never change it.
            None compares plain agents on one env.
        success: Judges an episode, as in `repair`.
        features: Describes an observation, as in `repair`.
        target: The score that counts as recovered. By default it lies 80% of the way from the broken
            policy's score to the best.
        eval_episodes: How many held-out starts score a policy.
        learner: What the methods that train use: a name such as "ppo", or a `Learner`. By default it is the
            old policy's own algorithm.
        settings: The learner's keyword arguments under each method, by the method's name.
        summary: One line on what changed.
        objective: Whether a policy's score is its "success" rate or its mean "return". By default it is
            success if `success` is given or the env has a success flag.
        make_scoring_env: Makes the changed env for scoring, if that is not `make_env`. It should obey seeds.

    Example:
        >>> from functools import partial
        >>> before = partial(gym.make, "Pendulum-v1")
        >>> Scenario("stronger gravity", partial(before, g=14), budget=10_000, make_old_env=before).budget
        10000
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
    objective: Literal["success", "return"] | None = None
    make_scoring_env: EnvFactory | None = None

    def __post_init__(self) -> None:
        check_count("budget", self.budget)
        check_count("eval_episodes", self.eval_episodes)
        for name in ("make_env", "make_old_env", "make_scoring_env"):
            if not callable(factory := getattr(self, name)) and (factory is not None or name == "make_env"):
                raise TypeError(
                    f"{name}={factory!r} is not allowed: expected a function that makes the env, "
                    'such as partial(gym.make, "Pendulum-v1").'
                )
        if hasattr(self.old_policy, "predict") or not (self.old_policy is None or callable(self.old_policy)):
            raise TypeError(
                f"old_policy={self.old_policy!r} is not allowed: expected a function from a seed to the "
                "policy, such as lambda seed: model."
            )
        if not isinstance(self.settings, Mapping) or not all(
            isinstance(keywords, Mapping) for keywords in self.settings.values()
        ):
            raise TypeError(
                f"settings={self.settings!r} is not allowed: expected keywords by the method's name, such as "
                '{"finetune": {"learning_rate": 0.001}}.'
            )
        if self.objective not in (None, "success", "return"):
            raise ValueError(f'objective={self.objective!r} is not allowed: expected "success" or "return".')
        if self.target is None:
            return
        if math.isinf(check_number("target", self.target)):
            raise ValueError(f"target={self.target!r} is not allowed: expected a finite number.")
        if self.objective == "success" and not 0 < self.target <= 1:
            raise ValueError(
                f"target={self.target!r} is not allowed: expected a success rate above 0, up to 1. "
                'For a mean return, pass objective="return".'
            )
