"""What a session is begun with, and the race that is built from it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, TypedDict

import gymnasium as gym

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Objective, Success, check_number
from gym_restructure.core.policies import check_spaces
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features
from gym_restructure.fixes.limits import Forbid, Limits
from gym_restructure.io.journal import Journal
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.memo import Memo
from gym_restructure.repairing.proposers import PROPOSERS
from gym_restructure.repairing.race import TWIN, Race
from gym_restructure.repairing.verifier import Verifier

_COUNTS = {
    "budget": 0,
    "seed": 0,
    "free_budget": 1,
    "max_failures": 1,
    "max_resets": 1,
    "max_episode_steps": 1,
}
_NUMBERS = ("level", "target", "worst_return", "time_limit", "reward_threshold")


LIMITS = ("budget", "max_failures", "max_resets", "time_limit")
"""The settings that may be raised later."""


class Options(TypedDict, total=False):
    """The keywords that `repair` and `RepairSession` share. `repair` says what they mean."""

    success: Success | None
    level: float
    target: float | None
    worst_return: float | None
    keep_starts: bool
    features: Description | Features | None
    env_before: gym.Env[Any, Any] | None
    free_budget: int | None
    jobs: int
    scheduler: str | None
    episodes: Iterable[Episode]
    forbid: Forbid | None
    max_deviation: Any
    max_failures: int | None
    max_resets: int | None
    time_limit: float | None
    seed: int | None


def check_options(options: Options) -> None:
    if unknown := [name for name in options if name not in Options.__annotations__]:
        raise TypeError(
            f"There is no argument {unknown[0]!r}: expected some of {', '.join(Options.__annotations__)}."
        )


@dataclass
class SessionSettings:
    """The arguments that are plain values, and so are saved. Each needs a default, for older files."""

    budget: int
    seed: int
    level: float = 0.9
    target: float | None = None
    worst_return: float | None = None
    keep_starts: bool = True
    free_budget: int | None = None
    jobs: int = -1
    max_failures: int | None = None
    max_resets: int | None = None
    time_limit: float | None = None
    reward_threshold: float | None = None
    max_episode_steps: int | None = None
    proposers: Sequence[str] | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> SessionSettings:
        return cls(**{each.name: arguments[each.name] for each in fields(cls) if each.name in arguments})

    def extended(self, limits: Mapping[str, Any]) -> SessionSettings:
        if not self.budget:
            raise ValueError("A session on logs alone cannot go on: begin one with a budget and episodes=.")
        raised = replace(self, **limits)
        for name in limits:
            if getattr(raised, name) < ((before := getattr(self, name)) or math.inf):
                now = f"is {before:g}" if before else "has no limit"
                raise ValueError(f"{name}={limits[name]!r} is not allowed: it {now}, and can only be raised.")
        return raised

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and name in _COUNTS:
                setattr(self, name, check_count(name, value, _COUNTS[name]))
            elif value is not None and name in _NUMBERS:
                setattr(self, name, check_number(name, value))
        self.jobs = -1 if self.jobs == -1 else check_count("jobs", self.jobs)
        if not isinstance(self.keep_starts, bool):
            raise TypeError(f"keep_starts={self.keep_starts!r} is not allowed: expected True or False.")
        if self.time_limit is not None and self.time_limit <= 0:
            raise ValueError(
                f"time_limit={self.time_limit:g} is not allowed: expected a positive number of seconds."
            )
        if unknown := [name for name in self.proposers or () if name not in PROPOSERS]:
            raise ValueError(f"There is no proposer {unknown[0]!r}: expected some of {list(PROPOSERS)}.")


@dataclass
class Setup:
    """The settings, with the arguments that are code."""

    settings: SessionSettings
    old_policy: Any
    describer: Describer
    limits: Limits
    success: Success | None
    env_before: gym.Env[Any, Any] | None
    scheduler: str | None

    @property
    def spaces(self) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return self.describer.observation_space, self.describer.action_space

    def new_race(self, journal: Journal, session_in_a_twin: Callable[..., Any]) -> Race:
        """`session_in_a_twin` takes the log, and then what `TwinProposer` passes."""
        settings = self.settings
        objective = Objective(self.success, settings.target, settings.level, settings.reward_threshold)
        log = Log(
            self.old_policy,
            self.describer,
            objective,
            settings.budget,
            settings.seed,
            settings.max_episode_steps,
            self.limits,
        )
        log.env_before, log.may_look = self.env_before, settings.max_resets is None and settings.budget > 0
        log.deadline = journal.began + (settings.time_limit or math.inf)
        log.jobs, log.scheduler, log.keeps_starts = settings.jobs, self.scheduler, settings.keep_starts
        names = PROPOSERS if settings.proposers is None else settings.proposers
        proposers = {name: PROPOSERS[name] for name in names}
        if self.env_before is not None:
            from gym_restructure.repairing.twin.proposer import TwinProposer

            twin = TwinProposer(
                log,
                self.env_before,
                settings.free_budget,
                partial(session_in_a_twin, log),
                Memo(log, journal),
            )
            proposers = {TWIN: twin, **proposers}
        return Race(log, Verifier(log, settings.worst_return), proposers)


def check_simulator(env: Any, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
    if not isinstance(env, gym.Env):
        raise TypeError(f"env_before is a {type(env).__name__}: expected a Gymnasium env, as gym.make gives.")
    check_spaces_of("env_before", env, observation_space, action_space)


def check_spaces_of(name: str, owner: Any, observations: gym.Space[Any], actions: gym.Space[Any]) -> None:
    try:
        check_spaces(owner, observations, actions)
    except ValueError as error:
        raise ValueError(str(error).replace("The policy's", f"{name}'s")) from None
