"""What lay between an env and a network in training: a time feature, VecNormalize and VecFrameStack.

Each step maps a batch of observations, and one memory for each episode (None at its start), to the next of
both. Memories are never changed in place, so an episode can be continued twice from one state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.mlp import Array, is_image

Memories = Sequence[Any]


@dataclass(frozen=True)
class TimeFeature:
    """Appends the share of the episode that is left, as sb3-contrib's `TimeFeatureWrapper` does.

    Args:
        max_steps: The time limit in training. Infinity holds the feature at 1, as its `test_mode` does.
    """

    max_steps: float

    def __call__(self, batch: Any, memories: Memories) -> tuple[Any, Memories]:
        steps = [memory or 0 for memory in memories]
        return self.append(batch, np.array(steps)), [step + 1 for step in steps]

    def append(self, batch: Any, steps: Array) -> Any:
        if isinstance(batch, dict):
            return {**batch, "observation": self.append(batch["observation"], steps)}
        left = (1 - steps / self.max_steps).astype(batch.dtype)
        return np.concatenate([batch, left[..., None]], axis=-1)

    def space_before(self, space: Any) -> Space[Any]:
        if isinstance(space, spaces.Dict):
            return _replacing(space, {"observation": self.space_before(space["observation"])})
        return spaces.Box(space.low[:-1], space.high[:-1], dtype=space.dtype)

    def space_after(self, space: Any) -> Space[Any]:
        if isinstance(space, spaces.Dict):
            return _replacing(space, {"observation": self.space_after(space["observation"])})
        low, high = (np.append(*pair).astype(space.dtype) for pair in ((space.low, 0), (space.high, 1)))
        return spaces.Box(low, high, dtype=space.dtype)


@dataclass(eq=False)
class Moments:
    mean: Array
    var: Array
    count: float


@dataclass(eq=False)
class Statistics:
    """What a `VecNormalize` has learned, under its own names, so that either can stand for the other."""

    obs_rms: Moments | dict[str, Moments] | None
    ret_rms: Moments
    norm_obs: bool
    norm_reward: bool
    clip_obs: float
    clip_reward: float
    gamma: float
    epsilon: float


@dataclass(frozen=True, eq=False)
class Normalize:
    """Applies `statistics` as they are at each call: a `Statistics`, or a live `VecNormalize`."""

    statistics: Any

    def __call__(self, batch: Any, memories: Memories) -> tuple[Any, Memories]:
        if not self.statistics.norm_obs:
            return batch, memories
        moments = self.statistics.obs_rms
        if isinstance(moments, dict):
            return batch | {name: self._scaled(batch[name], moments[name]) for name in moments}, memories
        return self._scaled(batch, moments), memories

    def _scaled(self, batch: Array, moments: Moments) -> Array:
        if batch.shape[1:] != moments.mean.shape:
            # The env stacks the frames itself. In training those before an episode's start stayed zero.
            frames = np.split(batch, batch.shape[-1] // moments.mean.shape[-1], axis=-1)
            if len(frames) > 1:
                scaled = [
                    self._scaled(each, moments) * each.any(axis=-1, keepdims=True) for each in frames[:-1]
                ]
                return np.concatenate([*scaled, self._scaled(frames[-1], moments)], axis=-1)
        limit = self.statistics.clip_obs
        scores = (batch - moments.mean) / np.sqrt(moments.var + self.statistics.epsilon)
        return np.minimum(np.maximum(scores, -limit), limit).astype(np.float32)

    def space_before(self, space: Space[Any]) -> Space[Any]:
        return space


@dataclass(frozen=True)
class FrameStack:
    """Joins the last `frames` observations, oldest first and zero before the start, as `VecFrameStack` does.

    Args:
        channels_first: Whether they are joined along their first axis, not their last. For a Dict, by key.
    """

    frames: int
    channels_first: bool | dict[str, bool] = False

    def __call__(self, batch: Any, memories: Memories) -> tuple[Any, Memories]:
        if isinstance(batch, dict):
            parts = {
                name: self._part(name)(part, [memory and memory[name] for memory in memories])[0]
                for name, part in batch.items()
            }
            return parts, [{name: parts[name][row] for name in parts} for row in range(len(memories))]
        axis = 1 if self.channels_first else batch.ndim - 1
        empty = np.zeros_like(batch[0]).repeat(self.frames, axis - 1)
        before = np.array([empty if memory is None else memory for memory in memories])
        kept = before[:, batch.shape[1] :] if self.channels_first else before[..., batch.shape[-1] :]
        stacks = np.concatenate([kept, batch], axis=axis)
        return stacks, list(stacks)

    def _part(self, name: str) -> FrameStack:
        first = self.channels_first
        return FrameStack(self.frames, first[name] if isinstance(first, dict) else first)

    def space_before(self, space: Any) -> Space[Any]:
        if isinstance(space, spaces.Dict):
            return _replacing(space, {name: self._part(name).space_before(space[name]) for name in space})
        if not isinstance(space, spaces.Box):
            raise ValueError(f"Observations of {space} cannot be stacked frames.")
        bounds, axis = [space.low, space.high], 0 if self.channels_first else -1
        if is_image(space) and not self.channels_first and np.argmin(space.shape) == 0:
            bounds = [np.moveaxis(bound, 0, -1) for bound in bounds]  # Undoes SB3's VecTransposeImage.
        if bounds[0].shape[axis] % self.frames:
            raise ValueError(f"Observations of shape {space.shape} cannot be {self.frames} stacked frames.")
        low, high = (bound.take(range(0, bound.shape[axis], self.frames), axis) for bound in bounds)
        return spaces.Box(low, high, dtype=space.dtype)


Step = TimeFeature | Normalize | FrameStack


def raw_space(space: Space[Any], steps: Sequence[Step]) -> Space[Any]:
    """The env's observation space, given the network's."""
    for step in reversed(steps):
        space = step.space_before(space)
    return space


def steps_of(vec_env: Any) -> list[Step]:
    """Read the steps off a stack of SB3's VecEnv wrappers, innermost first."""
    steps: list[Step] = []
    while vec_env is not None:
        # `vars`, since these wrappers hand unknown attributes on to each other.
        own = vars(vec_env)
        if "ret_rms" in own:
            # Unpickling leaves these out, and then pickling it again, or any missing attribute, fails.
            own.setdefault("class_attributes", {})
            own.setdefault("returns", np.zeros(own["num_envs"]))
            steps.append(Normalize(vec_env))
        elif "stacked_obs" in own:
            stack = own["stacked_obs"]
            parts = getattr(stack, "sub_stacked_observations", {})
            first = {name: part.channels_first for name, part in parts.items()} or stack.channels_first
            steps.append(FrameStack(stack.n_stack, first))
        elif isinstance(own.get("time_feature"), TimeFeature):
            steps.append(own["time_feature"])
        vec_env = own.get("venv")
    return steps[::-1]


def _replacing(space: spaces.Dict, parts: dict[str, Space[Any]]) -> spaces.Dict:
    # Pairs keep their order, which is the order of the network's inputs.
    return spaces.Dict([(name, parts.get(name, part)) for name, part in space.items()])
