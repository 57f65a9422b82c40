"""A situation for the rule learner: a state and the old policy's action in it (Matsui et al., Fig. 5)."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.actions import Actions
from gym_restructure.core.features import (
    SITUATION,
    STATE,
    ComponentFeatures,
    FeatureSet,
    UserFeatures,
    as_term,
)
from gym_restructure.core.spaces import Components, saved_spaces, space_to_json
from gym_restructure.descriptions import (
    Description,
    Fact,
    Features,
    description_from_recipe,
    offered_description,
)
from gym_restructure.ilp import (
    Clause,
    Example,
    Mode,
    Readings,
    Slot,
    Struct,
    Term,
    parse_clauses,
    parse_modes,
)
from gym_restructure.prolog.terms import signature


class Describer:
    """Turns an observation and the old policy's action there into facts about the situation `SITUATION`.

    Args:
        features: A `Description`, a callable `obs -> {name: value}`, or None for one feature per component.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        features: Description | Features | None = None,
    ) -> None:
        if not (features is None or isinstance(features, Description) or callable(features)):
            raise TypeError(
                f"features={features!r} is not allowed: expected a callable obs -> {{name: value}}, "
                "or a Description."
            )
        self.observation_space = observation_space
        self.action_space = action_space
        self.features = features
        self.description = features if isinstance(features, Description) else None
        self.background = self.description.background if self.description else ""
        self._action_fact = self.description.action if self.description else None
        nothing = ComponentFeatures(spaces.Tuple(()))
        self.state_features: FeatureSet
        if isinstance(features, Description):
            self.state_features = nothing
        else:
            self.state_features = UserFeatures(features) if features else ComponentFeatures(observation_space)
        self.action_features = (
            nothing if self._action_fact else ComponentFeatures(action_space, of_action=True)
        )

    @classmethod
    def for_env(cls, env: gym.Env[Any, Any], features: Description | Features | None = None) -> Describer:
        """Describe by `features`, else by the description that `env` offers, else by components."""
        chosen = offered_description(env) if features is None else features
        return cls(env.observation_space, env.action_space, chosen)

    @cached_property
    def background_clauses(self) -> tuple[Clause, ...]:
        return tuple(parse_clauses(self.background))

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.action_space, self.action_term)

    @cached_property
    def components(self) -> Components:
        return Components(self.observation_space)

    @property
    def is_relational(self) -> bool:
        return self.description is not None

    def values(self, observation: Any) -> dict[str, Any]:
        """Return the features by their predicates' names. A relational description has none."""
        return self.state_features.values(observation)

    def is_whole(self, name: str) -> bool:
        """Whether `name` is a feature that is known to take whole numbers only."""
        return name in self.state_features.whole

    def facts(self, observation: Any, old_action: Any, only: Collection[str] | None = None) -> list[Struct]:
        """Return the facts of a situation. Features whose names are not in `only`, if given, are left out."""
        return [
            *self._relations(observation, old_action),
            *self.state_features.facts(observation, only),
            *self.action_features.facts(old_action, only),
        ]

    def example(self, goal: Struct, observation: Any, old_action: Any, weight: float = 1.0) -> Example:
        """Return the same facts as an example, with real numbers in the learner's quicker form."""
        state_facts, state_numbers = self.state_features.split(observation)
        action_facts, action_numbers = self.action_features.split(old_action)
        facts = (*self._relations(observation, old_action), *state_facts, *action_facts)
        numbers = np.concatenate([state_numbers, action_numbers])
        return Example(goal, facts, weight, Readings(self._real_names, numbers) if len(numbers) else None)

    @cached_property
    def _real_names(self) -> tuple[str, ...]:
        return (*self.state_features.real_names, *self.action_features.real_names)

    def _relations(self, observation: Any, old_action: Any) -> list[Struct]:
        if self.description is None:
            return []
        facts = list(self.description.state(observation))
        if self._action_fact:
            facts.append(self._action_fact(old_action))
        return [_as_struct(fact, SITUATION) for fact in facts]

    def action_term(self, action: Any) -> Term:
        """Return an action as a term: `putdown(a)`, `2` or `action(0.5,-1.0)`."""
        if self._action_fact:
            term = _as_struct(self._action_fact(action))
            return term if term.args else term.functor
        if isinstance(self.action_space, spaces.Discrete):
            return int(action)
        return Struct("action", tuple(Components(self.action_space).vector(action).tolist()))

    @cached_property
    def action_predicates(self) -> frozenset[str]:
        """The names of the relations that stand for actions, as far as the actions can be listed."""
        space = self.action_space
        if not self._action_fact or not isinstance(space, spaces.Discrete):
            return frozenset()
        return frozenset(self._action_fact(int(space.start) + index)[0] for index in range(space.n))

    def body_modes(self, free: bool = False, constants: bool = True) -> list[Mode]:
        """Return the body's mode declarations. A `features` callable must have described a situation first.

        Args:
            free: Let every fact introduce its objects, so that a rule may start from any of them.
            constants: Keep the modes that name particular objects. Without them, rules hold in larger worlds.
        """
        modes = parse_modes(self.description.modes) if self.description else []
        modes = [mode for mode in modes if not mode.head]
        objects = {slot.type for mode in modes for slot in mode.slots if slot.sign != "#"} - {STATE, "number"}
        if free:
            # A derived predicate may need its inputs, as negation and arithmetic do.
            derived = {signature(clause.head)[0] for clause in self.background_clauses}
            modes = [
                _freed(mode, objects)
                if mode.functor not in derived and Slot("+", STATE) in mode.slots
                else mode
                for mode in modes
            ]
            modes += [Mode(Struct("=", (Slot("+", kind), Slot("#", kind))), 1) for kind in sorted(objects)]
        if not constants:
            named = {Slot("#", kind) for kind in objects}
            modes = [mode for mode in modes if named.isdisjoint(mode.slots)]
        return [*dict.fromkeys(modes), *self.state_features.modes(), *self.action_features.modes()]

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "features": self._kind,
            "recipe": self.description.recipe if self.description else None,
        }

    @property
    def _kind(self) -> str:
        return "components" if self.features is None else "Description" if self.description else "callable"

    @classmethod
    def from_json(cls, data: Mapping[str, Any], features: Description | Features | None = None) -> Describer:
        """Undo `to_json`. Files hold no code, so the user's own `features` must be given again."""
        if features is None and data["recipe"] is not None:
            features = description_from_recipe(*data["recipe"])
        describer = cls(*saved_spaces(data), features)
        if describer._kind != data["features"]:
            if data["features"] == "components":
                raise ValueError(
                    "The saved rules read the observation's own components: leave out features=."
                )
            raise ValueError(
                f"The saved rules were learned with your own features (a {data['features']}), and files hold "
                "no code: pass the same features= again."
            )
        return describer


def _as_struct(fact: Fact, *more: Term) -> Struct:
    if not isinstance(fact, tuple | list) or not fact or not isinstance(fact[0], str):
        raise ValueError(f'The description gave {fact!r}: expected a fact such as ("on", "a", "b").')
    return Struct(fact[0], (*(as_term(fact[0], argument) for argument in fact[1:]), *more))


def _freed(mode: Mode, objects: Collection[str]) -> Mode:
    arguments = tuple(
        Slot("-", slot.type) if isinstance(slot, Slot) and slot.type in objects else slot
        for slot in mode.template.args
    )
    return Mode(Struct(mode.functor, arguments))
