"""A saved model's algorithm and hyperparameters, as plain values."""

import pickletools
from typing import Any

import numpy as np

from gym_restructure.io.networks import STOCK_MODULES
from gym_restructure.io.sb3.folders import ZooConfig
from gym_restructure.io.sb3.model_file import ModelFile
from gym_restructure.io.sb3.pickles import Record, array_of, dict_of

# The algorithms that use the policies of each module.
USERS = {
    "stable_baselines3.common.policies": ("a2c", "ppo", "trpo"),
    "stable_baselines3.dqn.policies": ("dqn",),
    "stable_baselines3.sac.policies": ("sac",),
    "stable_baselines3.td3.policies": ("td3", "ddpg"),
    "sb3_contrib.ars.policies": ("ars",),
    "sb3_contrib.common.maskable.policies": ("maskable_ppo",),
    "sb3_contrib.common.recurrent.policies": ("recurrent_ppo",),
    "sb3_contrib.crossq.policies": ("crossq",),
    "sb3_contrib.qrdqn.policies": ("qrdqn",),
    "sb3_contrib.tqc.policies": ("tqc",),
}
_SCHEDULES = {
    "learning_rate": "learning_rate",
    "clip_range": "clip_range",
    "clip_range_vf": "clip_range_vf",
    "delta_std_schedule": "delta_std",
}
_OF_ONE_RUN = {"seed", "verbose", "tensorboard_log", "policy_kwargs", "ep_info_buffer", "ep_success_buffer"}
# What SB3 no longer takes, fills in by itself, or needs only for training.
_NOT_POLICY_ARGUMENTS = {"device", "sde_net_arch", "optimizer_class", "optimizer_kwargs"}
_NOT_BUFFER_ARGUMENTS = {"online_sampling", "max_episode_length", "n_steps", "gamma"}


class NotStockError(ValueError):
    """A value cannot be rebuilt without running code from the file."""


def detect_algorithm(model: ModelFile, policy_module: str) -> str:
    users, entries = USERS[policy_module], model.entries
    if "ppo" in users:
        return "ppo" if "clip_range" in entries else "trpo" if "cg_max_steps" in entries else "a2c"
    is_ddpg = entries.get("policy_delay") == 1 and entries.get("target_noise_clip") == 0
    return "ddpg" if is_ddpg else users[0]


def plain(value: Any) -> Any:
    """Give a value in the form that `networks.decode` reads."""
    if isinstance(value, type) and issubclass(value, Record):
        if value.module not in STOCK_MODULES:
            raise NotStockError(f"{value.module}.{value.name}")
        return {"module": value.module, "name": value.name}
    if isinstance(value, dict):
        return {"items": {name: plain(part) for name, part in value.items()}}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(number := array_of(value), bool | int | float | str | None):
        return number
    raise NotStockError("a function or class that is defined in the file")


def policy_arguments(model: ModelFile, net_arch: Any) -> dict[str, Any]:
    """The `policy_kwargs` that shape the network, as today's SB3 takes them."""
    arguments = {
        name: value
        for name, value in (model.get("policy_kwargs") or {}).items()
        if name not in _NOT_POLICY_ARGUMENTS
    }
    match arguments.get("net_arch"):
        case _ if net_arch:
            arguments["net_arch"] = net_arch
        case [dict() as sizes]:
            arguments["net_arch"] = sizes
    return arguments


def read_settings(model: ModelFile, config: ZooConfig | None) -> dict[str, Any]:
    """Return what may be arguments of the algorithm. `unread` names those that only code could give."""
    settings = {
        name: value
        for name, value in model.entries.items()
        if not (name.startswith("_") or name in _OF_ONE_RUN or model.pickled(name))
    }
    settings |= {"unread": [], "log_temperature": model.log_temperature()}
    readers = {
        "target_entropy": array_of,
        "train_freq": lambda value: _train_freq(value, model),
        "action_noise": _noise,
        "replay_buffer_class": _buffer,
        "replay_buffer_kwargs": _buffer_arguments,
        "policy_kwargs": _optimizer,
    }
    for name, read in readers.items():
        if model.entries.get(name) is not None:
            try:
                settings[name] = read(model.get(name))
            except ValueError:
                settings.pop(name, None)
                settings["unread"].append("optimizer_class" if name == "policy_kwargs" else name)
    for entry, name in _SCHEDULES.items():
        if model.entries.get(entry) is not None:
            if (schedule := _schedule(model, entry, config and config.values.get(name))) is not None:
                settings[name] = schedule
                continue
            settings["unread"].append(name)
            if name == "learning_rate" and (last := model.optimizer()[0]):
                settings[name] = last
    return settings


def _schedule(model: ModelFile, name: str, written: Any) -> float | list[float] | None:
    """A constant, or a linear schedule's start, end and end fraction. None for any other function."""
    if isinstance(written, str):
        start = float(written.removeprefix("lin_"))
        return [start, 0.0, 1.0] if written.startswith("lin_") else start
    if (content := model.pickled(name)) is None:
        return model.entries[name]
    numbers = [value for code, value, _ in pickletools.genops(content) if code.name == "BINFLOAT"]
    if len(numbers) == 1 and (b"constant_fn" in content or b"ConstantSchedule" in content):
        return numbers[0]
    try:
        schedule = array_of(model.get(name))
    except ValueError:
        return None
    if isinstance(schedule, Record) and schedule.name == "FloatSchedule":
        schedule = schedule.state["value_schedule"]
    if isinstance(schedule, Record) and schedule.name == "LinearSchedule":
        return [float(array_of(schedule.state[part])) for part in ("start", "end", "end_fraction")]
    return schedule if isinstance(schedule, float) else None


def _train_freq(value: Any, model: ModelFile) -> list[Any]:
    if isinstance(value, Record):
        count, unit = value.arguments
        return [count, unit.arguments[-1].lower()]
    if (episodes := model.entries.get("n_episodes_rollout", -1)) > 0:  # Before SB3 1.0.
        return [episodes, "episode"]
    return value if isinstance(value, list) else [value, "step"]


def _noise(noise: Record) -> dict[str, Any]:
    if noise.name == "VectorizedActionNoise":
        return _noise(noise.state["_base_noise"])
    if noise.name not in ("NormalActionNoise", "OrnsteinUhlenbeckActionNoise"):
        raise NotStockError(noise.name)
    names = {"_mu": "mean", "_sigma": "sigma", "_theta": "theta", "_dt": "dt"}
    return {
        names[name]: np.asarray(array_of(noise.state[name])).tolist() for name in names.keys() & noise.state
    }


def _buffer(kind: Any) -> str | None:
    """Only HER's buffer needs naming: SB3 chooses among its others by itself."""
    if not kind.module.startswith("stable_baselines3."):
        raise NotStockError(kind.name)
    return kind.name if kind.name == "HerReplayBuffer" else None


def _buffer_arguments(arguments: Any) -> dict[str, Any]:
    found = {name: value for name, value in dict_of(arguments).items() if name not in _NOT_BUFFER_ARGUMENTS}
    if isinstance(strategy := found.get("goal_selection_strategy"), Record):
        member = strategy.arguments[-1]
        found["goal_selection_strategy"] = (
            member if isinstance(member, str) else ("future", "final", "episode")[member]
        )
    return plain(found)["items"]


def _optimizer(arguments: dict[str, Any]) -> dict[str, Any]:
    found = {"optimizer_kwargs": plain(arguments.get("optimizer_kwargs"))}
    if (kind := arguments.get("optimizer_class")) is not None:
        if not (kind.module.startswith("torch.optim") or kind.name == "RMSpropTFLike"):
            raise NotStockError("optimizer_class")
        found["optimizer_class"] = kind.name
    return found
