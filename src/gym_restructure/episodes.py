"""The public names for playing episodes."""

from gym_restructure.core.episodes import Episode, Runner

__all__ = ["Episode", "Runner"]
