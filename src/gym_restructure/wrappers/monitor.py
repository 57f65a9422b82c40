"""Noticing that a policy has broken, from the outcomes of its episodes."""

from collections.abc import Callable
from copy import deepcopy
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Success, success_test
from gym_restructure.wrappers.cusum import Cusum
from gym_restructure.wrappers.recording import live, recorded

SMALLEST_FALL = 0.01


class ChangeMonitor(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Watches the episodes' outcomes with a sequential test, and tells when the success rate has fallen.

    The last step of each episode has `info["policy_broken"]`. Once true, it stays so until `rearm()`.

    Args:
        expected_success: The lowest success rate that you would still call working.
        broken_success: The fallen rate to notice soonest. By default, half of `expected_success`.
        false_alarm_rate: The most alarms per episode, on average, while the rate is as expected or better.
        success: A callable on the finished episode, as in `learn_failure`.
        on_change: Called with this monitor at the end of the episode that raises the alarm.

    Attributes:
        broken: Whether the alarm has been raised.
        episodes: The episodes finished since the monitor was made or rearmed.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        expected_success: float,
        *,
        broken_success: float | None = None,
        false_alarm_rate: float = 0.001,
        success: Success | None = None,
        on_change: Callable[["ChangeMonitor"], Any] | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(
            self,
            expected_success=expected_success,
            broken_success=broken_success,
            false_alarm_rate=false_alarm_rate,
            success=recorded(success),
            on_change=recorded(on_change),
        )
        gym.Wrapper.__init__(self, env)
        self._success, self._on_change = live(success), live(on_change)
        success_test(env, self._success)
        if self._on_change is not None and not callable(self._on_change):
            raise TypeError(
                f"on_change={on_change!r} is not allowed: expected a callable that takes the monitor."
            )
        self.false_alarm_rate = _checked("false_alarm_rate", false_alarm_rate, 1e-12, 0.5)
        self._episode: Episode | None = None
        self._watch(expected_success, broken_success)

    def rearm(self, expected_success: float | None = None, broken_success: float | None = None) -> None:
        """Lower the alarm and watch afresh, as after a repair. Rates are kept unless new ones are given."""
        if expected_success is None:
            expected_success = self.expected_success
            broken_success = self.broken_success if broken_success is None else broken_success
        self._watch(expected_success, broken_success)

    def _watch(self, expected_success: float, broken_success: float | None) -> None:
        expected = _checked("expected_success", expected_success, 2 * SMALLEST_FALL, 0.9999)
        broken = expected / 2 if broken_success is None else broken_success
        self.broken_success: float = _checked("broken_success", broken, 0.0001, expected - SMALLEST_FALL)
        self.expected_success: float = expected
        self._test = Cusum(expected, self.broken_success, self.false_alarm_rate)
        self.broken = False
        self.episodes = 0

    @property
    def evidence(self) -> float:
        """The test's statistic as a share of its threshold: the alarm is raised at 1."""
        return self._test.statistic / self._test.threshold

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = Episode([deepcopy(observation)], seed=seed)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        episode = self._episode
        if episode is None:
            return observation, reward, terminated, truncated, info
        if self._success is None:
            # The default tests read only the total, so an endless episode needs no memory.
            episode.rewards = [sum(episode.rewards, float(reward))]
        else:
            episode.observations.append(deepcopy(observation))
            episode.actions.append(deepcopy(info.get("executed_action", action)))
            episode.rewards.append(float(reward))
        if terminated or truncated:
            episode.terminated, episode.truncated, episode.info = bool(terminated), bool(truncated), info
            self._episode = None
            alarm = self._judge(episode)
            info = {**info, "policy_broken": self.broken}
            if alarm and self._on_change is not None:
                self._on_change(self)
        return observation, reward, terminated, truncated, info

    def _judge(self, episode: Episode) -> bool:
        """Count a finished episode, and say whether it is the one that raises the alarm."""
        self.episodes += 1
        if self.broken:
            return False
        self.broken = self._test.update(success_test(self.env, self._success)(episode))
        return self.broken


def _checked(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high + 1e-12:
        raise ValueError(f"{name}={value!r} is not allowed: expected a number from {low:g} to {high:g}.")
    return float(value)
