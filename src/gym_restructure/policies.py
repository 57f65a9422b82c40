"""The public name for playing any form of policy."""

from gym_restructure.core.policies import Actor

__all__ = ["Actor"]
