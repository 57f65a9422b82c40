"""Noticing that a policy has broken, from the outcomes of its episodes."""

import math
from collections.abc import Callable
from copy import deepcopy
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import (
    Success,
    check_number,
    checked_success,
    spec_threshold,
    success_flag,
)
from gym_restructure.failure.judging import EPISODES_TO_SHOW_A_FLAG, NO_SUCCESS
from gym_restructure.wrappers.cusum import Cusum, MeanCusum
from gym_restructure.wrappers.recording import live, recorded

SMALLEST_FALL = 0.01
FAILURE_SPREADS = 1.5
"""With no flag, an episode fails if it is this many times as far below the mean as the best was above."""


class ChangeMonitor(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Watches how episodes end, and tells when the success rate or the mean return has fallen.

    The last step of each episode has `info["policy_broken"]`. Once true, it stays so until `rearm()`.

    It changes no observation, action or reward. The success rate gets Page's CUSUM, and the mean return a
    CUSUM of bets against it. An episode that `reset` abandons is not counted. In a VecEnv, call
    `env_method("rearm")`.

    With `expected_success` but no flag or `success`, it watches the mean return against `reward_threshold`,
    and the rate of episodes that miss that threshold by 1.5 times what the best episode exceeds it by.

    Args:
        env: The env in which the policy is at work.
        expected_success: The lowest success rate that you would still call working.
        expected_return: The lowest mean return that you would. By default the spec's `reward_threshold`,
            unless there is an `expected_success` and the env's flag or `success` tells successes.
        broken_success: The fallen rate to notice soonest. By default, half of `expected_success`.
        false_alarm_rate: The most alarms per episode that each test raises, on average, while all is well.
        success: A callable on the finished episode, as in `learn_failure`.
        on_change: Called with this monitor at the end of the episode that raises the alarm.

    Attributes:
        broken: Whether the alarm has been raised.
        episodes: The episodes finished since the monitor was made or rearmed.

    Example:
        >>> env = ChangeMonitor(gym.make("CartPole-v1"), expected_success=0.95)
        >>> while not env.broken:
        ...     _ = env.reset()
        ...     while "policy_broken" not in env.step(0)[4]:  # Always pushing left drops the pole.
        ...         pass
        >>> env.episodes
        3
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        expected_success: float | None = None,
        *,
        expected_return: float | None = None,
        broken_success: float | None = None,
        false_alarm_rate: float = 0.001,
        success: Success | None = None,
        on_change: Callable[[ChangeMonitor], Any] | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(
            self,
            expected_success=expected_success,
            expected_return=expected_return,
            broken_success=broken_success,
            false_alarm_rate=false_alarm_rate,
            success=recorded(success),
            on_change=recorded(on_change),
        )
        gym.Wrapper.__init__(self, env)
        self._success = None if live(success) is None else checked_success(live(success))
        self._on_change = live(on_change)
        if self._on_change is not None and not callable(self._on_change):
            raise TypeError(
                f"on_change={on_change!r} is not allowed: expected a callable that takes the monitor."
            )
        self.false_alarm_rate = _checked("false_alarm_rate", false_alarm_rate, 1e-12, 0.5)
        self._has_verdicts = self._success is not None
        self._episode: Episode | None = None
        self._watch(expected_success, broken_success, expected_return)

    def rearm(
        self,
        expected_success: float | None = None,
        broken_success: float | None = None,
        expected_return: float | None = None,
    ) -> None:
        """Lower the alarm and watch afresh. Any arguments, as `ChangeMonitor` takes them, replace its own."""
        if expected_success is None:
            expected_success = self.expected_success
            broken_success = self.broken_success if broken_success is None else broken_success
        self._watch(
            expected_success,
            broken_success,
            self.expected_return if expected_return is None else expected_return,
        )

    def _watch(self, success: float | None, broken: float | None, expected_return: float | None) -> None:
        mean = (
            spec_threshold(self.env)
            if expected_return is None
            else check_number("expected_return", expected_return)
        )
        if mean is not None and not math.isfinite(mean):
            raise ValueError(f"expected_return={mean!r} is not allowed: expected a finite number.")
        if success is None and (mean is None or broken is not None or self._success is not None):
            raise ValueError(
                "expected_success=None is not allowed: give the lowest rate that you would call working, "
                "or only an expected_return."
            )
        rate_test = None
        if success is not None:
            success = _checked("expected_success", success, 2 * SMALLEST_FALL, 0.9999)
            broken = success / 2 if broken is None else broken
            broken = _checked("broken_success", broken, 0.0001, success - SMALLEST_FALL)
            rate_test = Cusum(success, broken, self.false_alarm_rate)
        self.expected_success, self.broken_success, self.expected_return = success, broken, expected_return
        self._rate_test, self._mean_test = (
            rate_test,
            None if mean is None else MeanCusum(mean, self.false_alarm_rate),
        )
        self.broken = False
        self.episodes = self._unjudged = 0

    @property
    def evidence(self) -> float:
        """The higher of the tests' statistics, as a share of its threshold: the alarm is raised at 1."""
        return max(test.statistic / test.threshold for test in (self._rate_test, self._mean_test) if test)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = Episode([deepcopy(observation)], seed=seed)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action if self._success is None else deepcopy(action))
        observation, reward, terminated, truncated, info = outcome
        episode = self._episode
        if episode is None:
            # Beneath, `Autoreset` spends the step after an episode's end on the reset.
            if not (terminated or truncated):
                self._episode = Episode([deepcopy(observation)])
            return outcome
        if self._success is None:
            _summarise(episode, float(reward), info)
        else:
            episode.record(deepcopy(info.get("executed_action", action)), None, outcome)
        if terminated or truncated:
            self._episode = None
            self.episodes += 1
            alarm = not self.broken and self._is_alarming(episode)
            self.broken |= alarm
            info = {**info, "policy_broken": self.broken}
            if alarm and self._on_change is not None:
                self._on_change(self)
        return observation, reward, terminated, truncated, info

    def _is_alarming(self, episode: Episode) -> bool:
        verdict = (self._success or success_flag)(episode)
        self._has_verdicts |= verdict is not None
        rate_test, mean_test = self._rate_test, self._mean_test
        if rate_test and self._has_verdicts and self.expected_return is None:
            mean_test = self._mean_test = None
        if mean_test and mean_test.update(episode.total_reward):
            return True
        if not rate_test:
            return False
        if self._has_verdicts:
            # Some envs set their flag only on success, so the episodes before it first showed had failed.
            outcomes, self._unjudged = [False] * self._unjudged + [bool(verdict)], 0
            return any(map(rate_test.update, outcomes))
        if mean_test:
            return rate_test.update(
                episode.total_reward >= mean_test.expected - FAILURE_SPREADS * mean_test.spread
            )
        self._unjudged += 1
        if self._unjudged >= EPISODES_TO_SHOW_A_FLAG:
            raise ValueError(NO_SUCCESS)
        return False


def _summarise(episode: Episode, reward: float, info: dict[str, Any]) -> None:
    """Keep only the return and the flags, so that an endless episode needs no memory."""
    if not math.isfinite(reward):
        raise ValueError(f"The env gave the reward {reward}: expected a finite number.")
    episode.rewards = [sum(episode.rewards, reward)]
    if "is_success" in info:
        episode.info["is_success"] = info["is_success"]
    if "success" in info:
        episode.info["success"] = bool(info["success"] or episode.info.get("success"))


def _checked(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high + 1e-12:
        raise ValueError(f"{name}={value!r} is not allowed: expected a number from {low:g} to {high:g}.")
    return float(value)
