"""Playing episodes, and counting their steps."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from gym_restructure.core.policies import Mask, mask_reader
from gym_restructure.core.spaces import copied

MAX_EPISODE_STEPS = 100_000
"""An episode longer than this is taken for one that never ends."""


@dataclass
class Episode:
    """One episode.

    Args:
        observations: One more entry than `actions`: the first is what `reset` gave.
        actions: What was passed to each `step`.
        rewards: Each step's reward.
        masks: The legal actions before each step, if the env tells.
        terminated: Whether the last step reached an end.
        truncated: Whether the time ran out. With neither flag, the episode was cut short.
        info: The last step's info.
        seed: What `reset` was given.
        infos: Every step's info.

    Example:
        >>> Episode([0, 1, 2], [1, 1], [0.0, 1.0], terminated=True).total_reward
        1.0
    """

    observations: list[Any]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    masks: list[Mask | None] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    infos: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.infos) and not self.info:
            self.info = self.infos[-1]

    @property
    def total_reward(self) -> float:
        return float(sum(self.rewards))

    @property
    def finished(self) -> bool:
        return self.terminated or self.truncated

    def __len__(self) -> int:
        return len(self.actions)

    def record(self, action: Any, mask: Mask | None, outcome: tuple[Any, ...]) -> None:
        """Add a step.

        Args:
            action: What was passed to `env.step`, as it was before. Some envs change it in place.
            mask: The legal actions when it was chosen, or None.
            outcome: The five values that `env.step` returned.
        """
        if len(outcome) != 5:
            raise ValueError(
                f"The env's step gave {len(outcome)} values: expected Gymnasium's five, not Gym's four."
            )
        observation, reward, terminated, truncated, info = outcome
        if not math.isfinite(reward := float(reward)):
            raise ValueError(f"The env gave the reward {reward}: expected a finite number.")
        self.observations.append(kept_observation(observation))
        self.actions.append(action)
        self.rewards.append(reward)
        self.masks.append(mask)
        self.info = dict(info)  # An env may fill the same dict again.
        self.infos.append(self.info)
        self.terminated, self.truncated = bool(terminated), bool(truncated)


class Player(Protocol):
    """What chooses the actions of an episode, such as an `Actor`."""

    def reset(self) -> None: ...

    def __call__(self, observation: Any, mask: Mask | None, /) -> Any: ...


def kept_observation(observation: Any) -> Any:
    """Copy an observation, since an env may reuse its buffers, and refuse one that is not a number."""
    if isinstance(observation, int | np.integer | str):
        return observation
    if isinstance(observation, dict):
        return {name: kept_observation(part) for name, part in observation.items()}
    if type(observation) is tuple:
        return tuple(kept_observation(part) for part in observation)
    if isinstance(observation, np.ndarray | float | np.floating):
        array = np.array(observation)
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ValueError(f"The env gave an observation with NaN in it: {observation!r}.")
        return array
    return deepcopy(observation)


class Runner:
    """Plays episodes in `env` and counts every step. It takes no step past `budget`."""

    def __init__(self, env: gym.Env[Any, Any], budget: int | None = None) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"env is a {type(env).__name__}: expected a single Gymnasium env, as gym.make gives."
            )
        self.env = env
        self.budget = budget
        self.steps = 0
        self.resets = 0
        self._read_mask = mask_reader(env)

    @property
    def exhausted(self) -> bool:
        return self.budget is not None and self.steps >= self.budget

    def start(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the env, with this `seed` and these `options`, and return the first observation."""
        self.resets += 1
        observation, _ = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        return kept_observation(observation)

    def play(
        self,
        player: Player,
        seed: int | None = None,
        *,
        options: dict[str, Any] | None = None,
        max_steps: int | None = None,
        after_step: Callable[[Episode], bool | None] | None = None,
        observation: Any = None,
    ) -> Episode:
        """Have `player` play one episode, reset with `seed` and `options`. `max_steps` truncates it.

        It is left unfinished if the budget runs out, or if `after_step`, which sees it grow, returns True.
        Pass the `observation` that `start` gave, if the env has just been reset.
        """
        episode = Episode([self.start(seed, options) if observation is None else observation], seed=seed)
        player.reset()
        while not episode.finished and not self.exhausted:
            if len(episode) >= MAX_EPISODE_STEPS:
                raise ValueError(
                    f"An episode ran for {MAX_EPISODE_STEPS:,} steps without ending: give the env "
                    "a time limit, with gym.make(..., max_episode_steps=...)."
                )
            mask = self._read_mask()
            action = player(episode.observations[-1], mask)
            self.steps += 1
            episode.record(action, mask, self.env.step(copied(action)))
            episode.truncated |= not episode.terminated and len(episode) == max_steps
            if after_step is not None and after_step(episode):
                break
        return episode
