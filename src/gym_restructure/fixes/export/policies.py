"""A stock network or a table, as calls of formulas."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from gym_restructure.core.mlp import Mlp
from gym_restructure.core.policies import is_stock
from gym_restructure.core.preprocessing import FrameStack, Normalize, TimeFeature
from gym_restructure.core.trained import LiveModel, TrainedPolicy
from gym_restructure.fixes.export import formulas
from gym_restructure.fixes.export.target import Target, Value
from gym_restructure.fixes.formulas import pick
from gym_restructure.tabular import LSRule

Layout = dict[Any, NDArray[np.int_]]
"""For each key of a Dict observation, or else for None, where its numbers stand in a flat vector."""


def stock_action(target: Target, policy: Any, observation: Value) -> Value | None:
    """The greedy action of a table or an MLP. None for any other policy, and then nothing is written."""
    if hasattr(table := getattr(policy, "core", policy), "n_states"):
        return _table_action(target, table, observation)
    if not is_stock(policy):
        return None
    trained = policy if isinstance(policy, TrainedPolicy) else LiveModel(policy)
    shapes = [
        {key: part.shape for key, part in _parts(each.observation_space).items()}
        for each in (trained, target.policy)
    ]
    if (mlp := trained.mlp) is None or shapes[0] != shapes[1]:
        return None
    x, layout = target.numbers(observation), _layout(shapes[1])
    for step in trained.preprocessing:
        x, layout = _prepared(target, step, x, layout)
    outputs = target.call(
        "outputs", formulas.network, _inputs(target, mlp, x, layout), _layers(mlp), mlp.activation
    )
    if not isinstance(mlp.action_space, spaces.Box):
        mask = target.mask if trained.takes_masks else None
        return target.call("action", formulas.best_scored, outputs, mask, _sizes(mlp.action_space))
    if mlp.squashes:
        return target.call(
            "action", formulas.squash, outputs, mlp.output_limit or math.inf, *target.action_bounds
        )
    return target.clipped(outputs)


def _table_action(target: Target, agent: Any, observation: Value) -> Value:
    learner, count = agent.learner, agent.n_states
    states = agent.to_archive().arrays["keys"].reshape(count, learner.keys.width)
    by_counts, width = isinstance(learner.rule, LSRule), len(learner.all_actions)
    # In a state that it never met, all actions are alike and it takes the first legal one.
    rows = np.tile([0] + [1] * width * (1 + by_counts), (count + 1, 1))
    for row in range(count):
        whole = learner.table.excerpt(row, learner.all_actions)
        rows[row, 0] = learner.rule.best(learner.table, row)
        if by_counts:
            rows[row, 1:] += np.concatenate(
                [whole.extra[:width], np.subtract(whole.visits, whole.extra)[:width]]
            ).astype(int)
        else:
            preferences = [learner.rule.preference(whole, 0, entry) for entry in learner.all_actions]
            rows[row, 1:] = np.unique(preferences, return_inverse=True)[1]
    found = target.look_up(target.numbers(observation), states, rows)
    return target.call(
        "action", formulas.best_by_counts if by_counts else formulas.best_listed, found, target.legal()
    )


def _parts(space: Space[Any]) -> dict[Any, Space[Any]]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def _layout(shapes: dict[Any, Any]) -> Layout:
    layout, start = {}, 0
    for key, shape in shapes.items():
        layout[key] = np.arange(start, start := start + math.prod(shape)).reshape(shape)
    return layout


def _prepared(target: Target, step: Any, x: Value, layout: Layout) -> tuple[Value, Layout]:
    width = sum(places.size for places in layout.values())
    if isinstance(step, TimeFeature):
        key = None if None in layout else "observation"
        x = target.call_with_memory("inputs", formulas.with_time_left, x, 1, float(step.max_steps))
        return x, layout | {key: np.append(layout[key], width)}
    if isinstance(step, FrameStack):
        # The step itself tells where each number goes, when it is given their places.
        stacks = {key: _stacked(step, key, places, None) for key, places in layout.items()}
        after, size = _layout({key: stack.shape for key, stack in stacks.items()}), width * step.frames
        places = [_stacked(step, key, layout[key] + size, after[key]).ravel() for key in layout]
        return target.call_with_memory(
            "inputs", formulas.stack_frames, x, size, np.concatenate(places)
        ), after
    assert isinstance(step, Normalize)
    statistics = step.statistics
    if not statistics.norm_obs:
        return x, layout
    mean, deviation, limit = np.zeros(width), np.ones(width), np.full(width, np.inf)
    by_key = statistics.obs_rms if isinstance(statistics.obs_rms, dict) else {None: statistics.obs_rms}
    for key, moments in by_key.items():
        mean[layout[key]], limit[layout[key]] = moments.mean, statistics.clip_obs
        deviation[layout[key]] = np.sqrt(moments.var + statistics.epsilon)
    return target.call("inputs", formulas.normalise, x, mean, deviation, limit), layout


def _stacked(step: FrameStack, key: Any, frame: NDArray[Any], last: NDArray[Any] | None) -> NDArray[Any]:
    stacks = step({key: frame[None]}, [None if last is None else {key: last}])[0]
    return np.asarray(stacks[key][0])


def _inputs(target: Target, mlp: Mlp, x: Value, layout: Layout) -> Value:
    """Put the numbers in the network's order, with discrete ones one-hot."""
    inputs: list[tuple[Any, int]] = []
    for key, part in _parts(mlp.observation_space).items():
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            pairs = zip(layout[key].flat, _sizes(part), strict=True)
            inputs += [(place, label) for place, size in pairs for label in range(size)]
        else:
            inputs += [(place, -1) for place in layout[key].flat]
    places, labels = np.array(inputs).T
    if not np.array_equal(places, np.arange(len(places))):
        x = target.call("inputs", pick, x, places)
    return target.call("inputs", formulas.with_one_hot, x, labels >= 0, labels) if labels.max() >= 0 else x


def _sizes(space: Any) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return list(np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n).tolist())


def _layers(mlp: Mlp) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """The layers, the last of which gives one score for each value of each part of a discrete action."""
    layers = [(each.weight, 0 * each.weight[0] if each.bias is None else each.bias) for each in mlp.layers]
    if isinstance(mlp.action_space, spaces.Box):
        return layers
    scores = sum(_sizes(mlp.action_space))

    def scoring(part: NDArray[Any]) -> NDArray[Any]:
        if part.shape[-1] < scores:  # A logit for each flag: 0 scores nothing.
            return np.stack([0 * part, part], axis=-1).reshape(*part.shape[:-1], scores)
        return part.reshape(*part.shape[:-1], -1, scores).mean(axis=-2)  # Over QR-DQN's quantiles, if any.

    return [*layers[:-1], (scoring(layers[-1][0]), scoring(layers[-1][1]))]
