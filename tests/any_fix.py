"""Hypothesis strategies for repaired policies of every kind, and episodes to play them on."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from stable_baselines3 import PPO

from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import key_function
from gym_restructure.fixes import (
    ActionCorrection,
    Adjustment,
    Chain,
    NewPolicy,
    ObservationCorrection,
    PatchedPolicy,
    Predictor,
    Relabelling,
    Residual,
    Rules,
    Shield,
    Table,
    When,
)
from gym_restructure.fixes.conditions import RuleCondition
from gym_restructure.fixes.limits import Limits
from gym_restructure.fixes.rules import digest
from gym_restructure.ilp import parse_clauses, show

OBSERVATIONS = {
    "box": spaces.Box(np.float32([-2, -2, -np.inf]), np.float32([2, 2, np.inf])),
    "dict": spaces.Dict(gear=spaces.Discrete(3), place=spaces.Box(-2, 2, (2,), np.float64)),
    "grid": spaces.MultiDiscrete([3, 4]),
}
ACTIONS = {
    "box": spaces.Box(np.float32([-1, -2]), np.float32([1, 3])),
    "discrete": spaces.Discrete(4),
    "multi": spaces.MultiDiscrete([2, 3]),
    "binary": spaces.MultiBinary(2),
}
MASK_SIZES = {"discrete": [4], "multi": [2, 3], "binary": [2, 2]}
STEPS = 8


def examples(count):
    return settings(
        max_examples=count,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


class Script(gym.Env):
    """Shows given observations and masks in turn, and notes the actions."""

    def __init__(self, observation_space, action_space, observations=(), masks=None):
        self.observation_space, self.action_space, self.observations = (
            observation_space,
            action_space,
            observations,
        )
        if masks is not None and masks[0] is not None:
            self.action_masks = lambda: masks[len(self.actions)]

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return self.observations[0], {}

    def step(self, action):
        self.actions.append(action)
        step = len(self.actions)
        return (
            self.observations[step % len(self.observations)],
            0.0,
            False,
            step == len(self.observations),
            {},
        )


@cache
def network(observations, actions, seed=0):
    """An untrained PPO policy whose action varies much with the observation."""
    env = Script(OBSERVATIONS[observations], ACTIONS[actions])
    kind = "MultiInputPolicy" if observations == "dict" else "MlpPolicy"
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = PPO(kind, env, policy_kwargs={"net_arch": [6]}, n_steps=2, batch_size=2, device="cpu")
    model.policy.action_net.weight.data *= 150
    return model.policy


class Controller:
    """Keeps a running mean of what it sees inside itself."""

    def __init__(self, observations, actions):
        self.describer = Describer(OBSERVATIONS[observations], ACTIONS[actions])
        self.reset()

    def reset(self):
        self.mean = 0.0

    def __call__(self, observation):
        self.mean = 0.5 * self.mean + self.describer.components.vector(observation).sum()
        actions = self.describer.actions
        if actions.is_continuous:
            return np.float32([np.sin(self.mean), np.cos(self.mean)])
        return actions.choices[int(3.1 * self.mean) % len(actions.choices)]


def own_features(observation):
    numbers = np.hstack(list(observation.values())) if isinstance(observation, dict) else observation
    return {"First one": numbers[0] * 1.0, "length": int(abs(numbers[1])), "far": bool(numbers[1] > 0.5)}


def forbid(observation, action):
    """Wherever the first number is positive, the action's first part must not be 1 or near it."""
    return own_features(observation)["First one"] > 0 and 0.4 < np.ravel(action)[0] <= 1


@dataclass
class Case:
    policy: PatchedPolicy
    old: Any
    observations: list
    masks: list
    features: Any
    names: tuple[str, str]

    def __repr__(self):
        return repr([self.names, *((layer.fix, layer.limits) for layer in self.policy.layers)])

    @property
    def code(self):
        return {
            "features": self.features,
            "forbid": forbid if any(x.limits.forbid for x in self.policy.layers) else None,
        }

    def play(self, policy=None):
        """The actions of one episode, one step at a time."""
        policy, state, actions = policy or self.policy, None, []
        for step, (observation, mask) in enumerate(zip(self.observations, self.masks, strict=True)):
            action, state = policy.predict(observation, state, np.array([step == 0]), action_masks=mask)
            actions.append(action)
        return np.array(actions)


NUMBERS = st.sampled_from([-1.0, -0.37, 0.21, 0.63, 1.0, 1.45])


@st.composite
def bodies(draw, describer, reads_action=True):
    """The literals of a numeric rule, and its variables."""
    kinds = describer.state_features.kinds | (describer.action_features.kinds if reads_action else {})
    literals, bound = [], []
    for name in draw(st.lists(st.sampled_from(list(kinds)), max_size=3, unique=True)):
        if name == "far":
            literals.append(f"far(S,{draw(st.sampled_from(['true', 'false']))})")
        elif kinds[name] == "label" or (kinds[name] == "integer" and draw(st.booleans())):
            literals.append(f"{show(name)}(S,{draw(st.integers(0, 1))})")
        else:
            bound.append(f"V{len(bound)}")
            left = draw(st.sampled_from(["{0}", "{0}", "abs({0}) - 1", "2 * ({0} - {1}) + {0}"])).format(
                bound[-1], bound[0]
            )
            comparison = draw(st.sampled_from(["<", ">", "=<", ">=", "=\\="]))
            literals += [f"{show(name)}(S,{bound[-1]})", f"{left} {comparison} {draw(NUMBERS) * 0.99}"]
    return literals, bound


@st.composite
def rules(draw, describer):
    actions, lines = describer.actions, []
    for _ in range(draw(st.integers(1, 3))):
        literals, bound = draw(bodies(describer))
        if actions.is_continuous:
            literals.append(f"U is {draw(NUMBERS)} * {bound[0] if bound else 2} - 0.1")
            action = f"action(U,{draw(NUMBERS)})"
        else:
            action = show(actions.term(actions.choices[draw(st.integers(0, len(actions.choices) - 1))]))
        lines.append(f"instead(S,{action}) :- {', '.join(literals) or 'true'}.".replace(" :- true", ""))
    return Rules(tuple(parse_clauses("\n".join(lines))))


@st.composite
def corrections(draw, kind, places):
    adjustments = []
    for name in draw(
        st.sets(st.sampled_from(["source", "lead", "gain", "offset", "dead_band", "least"]), min_size=1)
    ):
        value = draw(st.sampled_from(places)) if name == "source" else draw(NUMBERS)
        adjustments.append(
            Adjustment(name, draw(st.sampled_from(places)), abs(value) if name == "least" else value)
        )
    return kind().adjusted(*adjustments)


@st.composite
def fixes(draw, describer, names, observations, stock, depth=0):
    actions, components = describer.actions, describer.components
    quantities = np.flatnonzero(components.in_box).tolist()
    kinds = ["rules", "residual", "new", "action" if actions.is_continuous else "table"]
    kinds += ["observation", "predictor", "relabelling"] * bool(quantities) + [
        "when",
        "chain",
        "when",
        "chain",
    ] * (depth < 2)
    kinds += ["shield"] * bool(quantities and actions.choices)
    kind, rng = draw(st.sampled_from(kinds[::-1])), np.random.default_rng(draw(st.integers(0, 99)))
    outputs, inner = (
        len(actions.choices) or actions.width,
        fixes(describer, names, observations, stock, depth + 1),
    )
    if kind == "rules":
        return draw(rules(describer))
    if kind == "action":
        return draw(corrections(ActionCorrection, [0, 1]))
    if kind == "observation":
        return draw(corrections(ObservationCorrection, quantities))
    if kind == "relabelling":
        start, seen = quantities[0], components.rows(observations)
        stop = start + 1 + (start + 1 in quantities)
        return Relabelling(start, stop, *(tuple(seen[row, start:stop].tolist()) for row in (0, -1)))
    if kind == "table":
        key = key_function(describer.observation_space)
        return Table({digest(key(each)): int(rng.integers(outputs)) for each in observations[::2]})
    if kind == "shield":
        read = tuple(name for name, each in describer.state_features.kinds.items() if each != "label")
        places, children = rng.integers(len(read) + outputs, size=9), rng.integers(9, size=18)
        return Shield(read, read[:1], 0.1, np.array([0, 4]), places, children, rng.random(9), rng.random(9))
    if kind == "residual":
        read = tuple(name for name, each in describer.state_features.kinds.items() if each != "label")
        inputs, units = len(read) + actions.width + 1, draw(st.sampled_from([0, 3]))
        hidden = rng.standard_normal((units, inputs)) if units else None
        return Residual(read, 0.6 * rng.standard_normal((outputs, units + inputs)), hidden)
    if kind == "predictor":
        delay, width = draw(st.integers(1, 3)), len(components.names)
        sizes = [width + delay * outputs, *[4] * draw(st.integers(0, 1)), width]
        shapes = zip(sizes, sizes[1:])  # noqa: B905, RUF007
        return Predictor(
            delay, tuple((0.4 * rng.standard_normal(each), rng.random(each[1]) / 4) for each in shapes)
        )
    if kind == "new":
        return NewPolicy(
            network(*names, 1) if stock or draw(st.booleans()) else Controller(*names), actions.space
        )
    if kind == "chain":
        return Chain(tuple(draw(st.lists(inner, min_size=2, max_size=3))))
    fix = draw(inner)
    ways = draw(st.lists(bodies(describer, not fix.alters_observations), min_size=1, max_size=2))
    text = "\n".join(
        f"applies(S) :- {', '.join(literals)}." if literals else "applies(S)." for literals, _ in ways
    )
    return When(RuleCondition(parse_clauses(text)), fix)


@st.composite
def cases(draw, code=True, stock_new=False, layers=2, limited=None):
    """A repaired policy and an episode. Without `code`, it holds no function or object of the user's."""
    names = draw(st.sampled_from(["box", "dict", "grid"])), draw(st.sampled_from(["box", *ACTIONS]))
    observation_space, action_space = OBSERVATIONS[names[0]], ACTIONS[names[1]]
    observation_space.seed(seed := draw(st.integers(0, 99)))
    observations, masks = [observation_space.sample() for _ in range(STEPS)], [None] * STEPS
    if names[1] != "box" and draw(st.booleans()):
        rng = np.random.default_rng(seed)
        masks = [
            np.hstack([[True, *(rng.random(size - 1) < 0.6)] for size in MASK_SIZES[names[1]]]) for _ in masks
        ]
    features = own_features if code and draw(st.booleans()) else None
    policy = old = Controller(*names) if code and draw(st.booleans()) else network(*names)
    for _ in range(draw(st.integers(1, layers))):
        describer = Describer(observation_space, action_space, features)
        describer.values(observations[0])
        limits = Limits()
        if limited or draw(st.integers(0, 2)) == 2:
            bound = draw(st.sampled_from([0.3, np.array([0.1, 0.7]), None])) if names[1] == "box" else None
            # Near the old action there may be none that is allowed.
            limits = Limits(forbid if code and bound is None else None, bound)
        fix = draw(fixes(describer, names, observations, stock_new or not code))
        policy = PatchedPolicy(policy, fix, describer, zip(observations, masks, strict=True), limits)
    return Case(policy, old, observations, masks, features, names)


def assert_same(actions, expected):
    assert np.shape(actions) == np.shape(expected)
    np.testing.assert_allclose(actions, expected, atol=2e-4)
