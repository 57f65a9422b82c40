"""Taking in episodes that someone else recorded."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import Env, Space, spaces

from gym_restructure.core.episodes import Episode, kept_observation

Spaces = tuple[Space[Any], Space[Any]]

_ANYTHING: Spaces = Space(), Space()
_REWARD = spaces.Box(-np.inf, np.inf, (), np.float64)


def spaces_of(env: Env[Any, Any] | None) -> Spaces:
    return _ANYTHING if env is None else (env.observation_space, env.action_space)


def checked_episodes(episodes: Any, env_spaces: Spaces = _ANYTHING, owner: str = "the env") -> list[Episode]:
    """Return `checked_episode` of each, or say which of them is at fault."""
    if isinstance(episodes, Episode):
        episodes = [episodes]
    if isinstance(episodes, str | bytes) or not isinstance(episodes, Iterable):
        raise TypeError(f"episodes={episodes!r} is not allowed: expected a list, as read_episodes gives.")
    return [
        checked_episode(episode, env_spaces, owner, f"Episode {number}")
        for number, episode in enumerate(episodes)
    ]


def checked_episode(
    episode: Any, env_spaces: Spaces, owner: str = "the env", name: str = "The episode"
) -> Episode:
    """Copy an episode into the form that `Runner` gives, or refuse it. It may have no rewards.

    Args:
        episode: Its sequences may be lists or arrays.
        env_spaces: The observation space and the action space.
        owner: Whose spaces these are, for an error's message.
        name: What to call the episode there.
    """
    if not isinstance(episode, Episode):
        raise TypeError(
            f"{name} is a {type(episode).__name__}: expected an Episode, such as read_episodes gives."
        )
    steps = len(episode)
    try:
        _check_lengths(episode)
        observations = _fitted("observation", episode.observations, env_spaces[0], owner)
        actions = _fitted("action", episode.actions, env_spaces[1], owner)
        rewards = np.ravel(_fitted("reward", episode.rewards, _REWARD, owner)).tolist()
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None
    masks = [None if each is None else np.array(each, dtype=bool) for each in episode.masks] or [None] * steps
    ends = bool(steps and episode.terminated), bool(steps and episode.truncated)
    return Episode(
        observations, actions, rewards, masks, *ends, dict(episode.info), episode.seed, list(episode.infos)
    )


def _check_lengths(episode: Episode) -> None:
    steps = len(episode)
    if len(episode.observations) != steps + 1:
        raise ValueError(
            f"has {len(episode.observations)} observations for {steps} actions: "
            "expected one observation more than actions, from the reset on."
        )
    for noun, values in (("rewards", episode.rewards), ("masks", episode.masks)):
        if len(values) not in (0, steps):
            raise ValueError(f"has {len(values)} {noun} for {steps} actions: expected as many, or none.")
    if np.size(episode.terminated) != 1 or np.size(episode.truncated) != 1:
        raise ValueError("has several values of terminated or truncated: expected the last step's alone.")


def _fitted(noun: str, elements: Sequence[Any], space: Space[Any], owner: str) -> list[Any]:
    if not len(elements):
        return []
    if isinstance(space, spaces.Dict):
        parts = {key: _part(noun, elements, key, part, owner) for key, part in space.items()}
        return [{**each, **{key: parts[key][step] for key in parts}} for step, each in enumerate(elements)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*(_part(noun, elements, *each, owner) for each in enumerate(space)), strict=True))
    if space.shape is None or np.dtype(space.dtype or object).kind not in "biuf":
        return [kept_observation(each) for each in elements]
    table = _table(noun, elements, space.shape, owner)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        ends = space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec)
        if (wrong := (table % 1 != 0) | (table < space.start) | (table >= ends)).any():
            step = wrong.nonzero()[0][0]
            raise ValueError(f"has the {noun} {elements[step]} at step {step}: {owner} expects {space}.")
    if table.dtype.kind != np.dtype(space.dtype).kind and np.array_equal(table, table.astype(space.dtype)):
        table = table.astype(space.dtype)
    if isinstance(space, spaces.Discrete) or space is _REWARD:
        return list(table.tolist())
    return [table[step, ...] for step in range(len(table))]


def _part(noun: str, elements: Sequence[Any], key: Any, space: Space[Any], owner: str) -> list[Any]:
    try:
        parts = [element[key] for element in elements]
    except KeyError, IndexError, TypeError:
        raise ValueError(f"has an {noun} without the part {key!r}, which {owner} expects.") from None
    return _fitted(f"{noun}[{key!r}]", parts, space, owner)


def _table(noun: str, elements: Sequence[Any], shape: tuple[int, ...], owner: str) -> Any:
    expected = f"{owner} expects the shape {shape}"
    try:
        table = np.array(elements)
        table = table if table.dtype.kind in "biuf" else table.astype(float)
    except ValueError, TypeError:
        raise ValueError(f"has {noun}s that differ in shape or are not numbers: {expected}.") from None
    # A log is flat, and SB3 gives a batch of one.
    is_flat = table.ndim <= 2 and table[0].size == math.prod(shape)
    if table.shape[1:] not in (shape, (1, *shape)) and not is_flat:
        raise ValueError(f"has {noun}s of shape {table.shape[1:]}: {expected}.")
    if table.dtype.kind == "f" and (wrong := ~np.isfinite(table)).any():
        raise ValueError(f"has NaN or infinity in its {noun} at step {wrong.nonzero()[0][0]}.")
    return table.reshape(len(table), *shape)
