"""Which episodes failed: by the user's test, by the env's flag, or else by their returns."""

import math

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Success, checked_success, success_flag

EPISODES_TO_SHOW_A_FLAG = 32
"""Some envs set their flag only when they succeed. One that has not by now is taken to have none."""
NO_SUCCESS = (
    'Neither info["is_success"], info["success"] nor a reward_threshold tells how the episodes went, so say '
    "what success is: for example, success=lambda episode: episode.total_reward > 0."
)
SIGNIFICANCE = 0.001
"""Of the test that a mean return misses its threshold. It is low, as the test is repeated."""


def mean_is_below(returns: NDArray[np.float64], threshold: float) -> bool:
    """Student's one-sided test. Returns that do not vary are taken at their word."""
    from scipy.special import stdtrit

    if len(returns) == 1:
        return bool(returns[0] < threshold)
    error = returns.std(ddof=1) / math.sqrt(len(returns))
    return bool(returns.mean() - stdtrit(len(returns) - 1, SIGNIFICANCE) * error < threshold)


def failure_cut(returns: NDArray[np.float64], threshold: float) -> float:
    """The return below which an episode has failed, given that `threshold` is meant for the mean.

    If the mean is not shown to miss it, none has. Otherwise the threshold is the cut, unless a lower gap sets
    the bad episodes apart from a group that meets it as a whole.
    """
    if not mean_is_below(returns, threshold):
        return -math.inf
    ordered = np.sort(returns)
    gaps = np.diff(ordered) * (ordered[1:] < threshold)
    if ordered[-1] >= threshold and gaps.any():
        better = ordered[gaps.argmax() + 1 :]
        if gaps.max() > 2 * better.std() and not mean_is_below(better, threshold):
            return float(better[0] - gaps.max() / 2)
    return threshold


class Judge:
    """Keeps how each episode ended. Later episodes can change the verdict on earlier ones.

    Args:
        success: The user's test, if any.
        threshold: The mean return at which the env counts as solved, if any.
    """

    def __init__(self, success: Success | None, threshold: float | None) -> None:
        self._test = success_flag if success is None else checked_success(success)
        self._threshold = threshold
        self._has_verdicts = success is not None
        self._successes: list[bool] = []
        self._returns: list[float] = []  # NaN where an episode was cut short.
        self._stuck_returns: list[float] = []

    def add(self, episode: Episode, is_stuck: bool = False) -> bool:
        """Take an episode, unfinished only if it was cut short in a loop. Say whether it looks a success."""
        verdict = self._test(episode) if episode.finished else None
        self._has_verdicts |= verdict is not None
        self._successes.append(bool(verdict))
        self._returns.append(episode.total_reward if episode.finished else math.nan)
        if is_stuck and episode.finished:
            self._stuck_returns.append(episode.total_reward)
        if self._has_verdicts:
            return bool(verdict)
        if self._threshold is None or not len(episode.rewards):
            self._threshold = None
            if len(self._returns) >= EPISODES_TO_SHOW_A_FLAG:
                raise ValueError(NO_SUCCESS)
            return False
        return self._returns[-1] >= self._threshold

    def _whole_returns(self) -> NDArray[np.float64]:
        """An episode that was cut short is given the mean return of the stuck ones that were played out."""
        return np.nan_to_num(self._returns, nan=float(np.mean(self._stuck_returns or [0])))

    def failed(self) -> list[bool]:
        if self._has_verdicts or not self._returns:
            return [not success for success in self._successes]
        if self._threshold is None:
            raise ValueError(NO_SUCCESS)
        returns = self._whole_returns()
        failed: list[bool] = (returns < failure_cut(returns, self._threshold)).tolist()
        return failed

    def __str__(self) -> str:
        """How failures were told from returns, or nothing if they did not have to be."""
        if self._has_verdicts or self._threshold is None:
            return ""
        returns = self._whole_returns()
        cut = failure_cut(returns, self._threshold)
        mean, goal = f"The mean return, {returns.mean():.4g},", f"the reward_threshold of {self._threshold:g}"
        if cut == -math.inf:
            return f"{mean} is not shown to miss {goal}. To judge each episode, pass success=."
        return f"{mean} misses {goal}. Returns below {cut:.4g} count as failures."
