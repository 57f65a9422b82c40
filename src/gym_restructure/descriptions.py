"""How an env tells its states and actions to a rule learner."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

Fact = tuple[Any, ...]
"""A predicate's name and its arguments, without the situation: `("on", "a", "b")`."""

Features = Callable[[Any], Mapping[str, Any]]
"""Named numbers (or truth values, or labels) for an observation: `lambda obs: {"speed": obs[1]}`."""


@dataclass(frozen=True)
class Description:
    """A relational description of an env's situations (Matsui et al., Fig. 5).

    An env offers one as its attribute `description`; a user passes one as `features=`.

    Attributes:
        state: The facts that hold of an observation. The situation is added as each fact's last argument.
        modes: Progol mode declarations for those facts, in which the situation has the type `state`.
        action: The fact that names an action, such as `("stack", "a", "b")`.
        background: Prolog rules that derive more from the facts.
        recipe: A name given to `register_description` and plain arguments for it. With it, saved policies
            load without being handed the description again.

    Example:
        >>> from gym_restructure import learn_failure
        >>> rows = Description(lambda cell: [("row", cell // 3)], modes="modeb(1, row(#row, +state)).")
        >>> lake = gym.make("FrozenLake-v1", desc=["SSG", "SSH"], is_slippery=False)
        >>> learn_failure(lambda cell: 2, lake, features=rows, seed=0).clauses
        ['fail(S) :- row(1,S).']
    """

    state: Callable[[Any], Iterable[Fact]]
    modes: str
    action: Callable[[Any], Fact] | None = None
    background: str = ""
    recipe: tuple[str, Mapping[str, Any]] | None = None


_ENTRY_POINTS: dict[str, str] = {}


def register_description(name: str, entry_point: str) -> None:
    """Name a function that builds a `Description`, so that saved rules load without `features=`.

    Saved files hold only the name, so they can call nothing that the running program has not registered.

    Args:
        name: What a description's `recipe` calls it.
        entry_point: The function, as `module:function`. It is given the recipe's arguments.
    """
    _ENTRY_POINTS[name] = entry_point


def description_from_recipe(name: str, arguments: Mapping[str, Any]) -> Description:
    if name not in _ENTRY_POINTS:
        raise ValueError(f"Unknown description {name!r}: register it, or pass it as features=.")
    description: Description = resolve_name(_ENTRY_POINTS[name])(**arguments)
    return description


def offered_description(env: gym.Env[Any, Any]) -> Description | None:
    """Find the description that `env` offers, through any wrappers that leave its spaces as they are."""
    while True:
        description = getattr(env, "description", None)
        if isinstance(description, Description):
            return description
        if not isinstance(env, gym.Wrapper) or isinstance(env, gym.ObservationWrapper):
            return None
        if env.observation_space != env.env.observation_space or env.action_space != env.env.action_space:
            return None
        env = env.env
