"""Taking in episodes that were played elsewhere."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Env, Space, spaces

from gym_restructure.core.checking import checked_episodes, spaces_of
from gym_restructure.core.episodes import Episode


def finished_episodes(episodes: Iterable[Episode], env: Env[Any, Any] | None) -> list[Episode]:
    """Those that have an outcome, in the form that `env` would give."""
    return [episode for episode in checked_episodes(episodes, spaces_of(env)) if episode.finished]


def logged_spaces(policy: Any, episodes: Sequence[Episode]) -> tuple[Space[Any], Space[Any]]:
    """The policy's own spaces, or else unbounded ones with the shapes of what was logged."""
    own = getattr(policy, "observation_space", None), getattr(policy, "action_space", None)
    if isinstance(own[0], Space) and isinstance(own[1], Space):
        return own[0], own[1]
    return (
        _unbounded([observation for episode in episodes for observation in episode.observations]),
        _unbounded([action for episode in episodes for action in episode.actions]),
    )


def _unbounded(elements: Sequence[Any]) -> Space[Any]:
    first = elements[0]
    if isinstance(first, dict):
        return spaces.Dict({name: _unbounded([element[name] for element in elements]) for name in first})
    if isinstance(first, tuple):
        return spaces.Tuple([_unbounded(part) for part in zip(*elements, strict=True)])
    kinds = {np.asarray(element).dtype.kind for element in elements}
    if not kinds <= set("biuf"):
        raise ValueError(f"The log holds {first!r:.60}, which is not numbers: pass env= too, and budget=0.")
    return spaces.Box(-np.inf, np.inf, np.shape(first), np.float64 if "f" in kinds else np.int64)


def stands_for(logged: Space[Any], space: Space[Any]) -> bool:
    """Whether `logged` is what `logged_spaces` could have made of the elements of `space`."""
    try:
        return logged == _unbounded([deepcopy(space).sample()])
    except ValueError:
        return False
