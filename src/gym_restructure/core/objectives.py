"""What makes an episode good: its success, or its return."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym

from gym_restructure.core.episodes import Episode

Success = Callable[[Episode], bool]


def success_flag(episode: Episode) -> bool | None:
    """Return what the env said of an episode's success, or None if it said nothing.

    The last `info["is_success"]` counts, as in SB3. `info["success"]` counts at any step, as in Metaworld.
    """
    if "is_success" in episode.info:
        return bool(episode.info["is_success"])
    infos = [*episode.infos, episode.info]
    for info in reversed(infos):
        if "is_success" in info:
            return bool(info["is_success"])
    flags = [bool(info["success"]) for info in infos if "success" in info]
    return any(flags) if flags else None


def spec_threshold(env: gym.Env[Any, Any]) -> float | None:
    """Return the mean return at which the env was registered as solved, if any."""
    spec = env.unwrapped.spec
    return spec.reward_threshold if spec else None


def _verdict(success: Success, episode: Episode) -> bool:
    verdict: object = success(episode)
    if verdict is None:
        raise TypeError("success gave None: expected True or False. Is a return missing?")
    return bool(verdict)


def checked_success(success: Success) -> Success:
    """Wrap the user's test, so that a wrong argument or a missing `return` is named."""
    if not callable(success):
        raise TypeError(f"success={success!r} is not allowed: expected a callable episode -> bool.")
    return partial(_verdict, success)


def success_test(env: gym.Env[Any, Any], success: Success | None = None) -> Success:
    """Return `success`, else a test of the env's flag, else of the spec's `reward_threshold`."""
    if success is not None:
        return checked_success(success)
    threshold = spec_threshold(env)

    def default(episode: Episode) -> bool:
        if (flag := success_flag(episode)) is not None:
            return flag
        if threshold is not None:
            return episode.total_reward >= threshold
        raise ValueError(
            'The env gives neither info["is_success"] nor a reward_threshold, so say what success is: '
            "for example, success=lambda episode: episode.total_reward > 0."
        )

    return default


def check_number(name: str, value: Any) -> float:
    """Return the argument `name` as a float, or say why it is not a number."""
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise ValueError(f"{name}={value!r} is not allowed: expected a number.")
    return float(value)


class Objective:
    """Turns an episode into the score whose mean is to be raised: 1 or 0 for success, or the return.

    Args:
        success: Judges an episode. Without it or a `target`, the env's flag decides once it has been seen.
        target: The mean return to reach.
        level: The success rate to reach.
        threshold: The target to fall back on, where the env has no flag.
    """

    def __init__(
        self,
        success: Success | None = None,
        target: float | None = None,
        level: float = 0.9,
        threshold: float | None = None,
    ) -> None:
        self._success = None if success is None else checked_success(success)
        self._target = None if target is None else check_number("target", target)
        self._threshold = threshold
        self.has_flag = False
        self.level = check_number("level", level)
        if not 0 < self.level < 1:
            raise ValueError(f"level={level!r} is not allowed: expected a success rate between 0 and 1.")

    def set_default_target(self, target: float) -> None:
        """Fall back on this mean return, and not on the spec's."""
        self._threshold = target

    def notice(self, episode: Episode) -> None:
        """Look for a success flag. Some envs set one only when they succeed."""
        self.has_flag = self.has_flag or success_flag(episode) is not None

    @property
    def has_own_test(self) -> bool:
        return self._success is not None

    @property
    def knows_success(self) -> bool:
        return self._success is not None or self.has_flag

    @property
    def is_success(self) -> bool:
        """Whether scores are successes. If not, they are returns."""
        return self.knows_success and self._target is None

    @property
    def goal(self) -> float | None:
        """The mean score to reach, or None if it is only to be raised."""
        goal = self.level if self.is_success else self._threshold if self._target is None else self._target
        return None if goal == math.inf else goal

    @property
    def goal_is_a_default(self) -> bool:
        """Whether the goal is a mean return that the user did not name."""
        return not self.is_success and self._target is None and self._threshold is not None

    def succeeded(self, episode: Episode) -> bool:
        return bool(success_flag(episode)) if self._success is None else self._success(episode)

    def judges_a_success(self, episode: Episode) -> bool:
        """Whether an episode is whole, and is known to have succeeded."""
        return episode.finished and self.succeeded(episode)

    def score(self, episode: Episode) -> float:
        return float(self.succeeded(episode)) if self.is_success else episode.total_reward
