"""The steps that prepare a network's observations, as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from gym_restructure.core.preprocessing import FrameStack, Moments, Normalize, Statistics, Step, TimeFeature

_SETTINGS = {
    "norm_obs": bool,
    "norm_reward": bool,
    "clip_obs": float,
    "clip_reward": float,
    "gamma": float,
    "epsilon": float,
}


def statistics_from(fields: Mapping[str, Any], read: Callable[[Any], Mapping[str, Any]] = vars) -> Statistics:
    """Copy a VecNormalize's attributes. `read` gives those of one of its running means."""

    def moments(value: Any) -> Moments:
        found = read(value)
        mean, var = (np.array(found[name], np.float64) for name in ("mean", "var"))
        if mean.shape != var.shape or not (np.isfinite([mean, var]).all() and (var >= 0).all()):
            raise ValueError("The statistics of VecNormalize are NaN, infinite or damaged.")
        return Moments(mean, var, float(found["count"]))

    observed: Any = None
    if fields["norm_obs"]:
        observed = fields["obs_rms"]
        is_dict = isinstance(observed, dict)
        observed = {name: moments(part) for name, part in observed.items()} if is_dict else moments(observed)
    settings: dict[str, Any] = {name: kind(fields[name]) for name, kind in _SETTINGS.items()}
    return Statistics(observed, moments(fields["ret_rms"]), **settings)


def steps_to_json(steps: Sequence[Step]) -> list[dict[str, Any]]:
    def plain(value: Any) -> Any:
        if isinstance(value, Moments):
            return [value.mean.tolist(), value.var.tolist(), value.count]
        return {name: plain(part) for name, part in value.items()} if isinstance(value, dict) else value

    return [
        {
            "kind": type(step).__name__,
            **(
                plain(vars(statistics_from(vars(step.statistics))))
                if isinstance(step, Normalize)
                else asdict(step)
            ),
        }
        for step in steps
    ]


def steps_from_json(data: Sequence[Mapping[str, Any]]) -> list[Step]:
    return [_step_from_json(step) for step in data]


def _step_from_json(data: Mapping[str, Any]) -> Step:
    match data["kind"]:
        case "TimeFeature" if data["max_steps"] > 0:
            return TimeFeature(float(data["max_steps"]))
        case "FrameStack" if data["frames"] >= 1:
            return FrameStack(int(data["frames"]), data["channels_first"])
        case "Normalize":
            return Normalize(
                statistics_from(data, lambda row: dict(zip(("mean", "var", "count"), row, strict=True)))
            )
    raise ValueError(f"The saved preprocessing is damaged: {data}")
