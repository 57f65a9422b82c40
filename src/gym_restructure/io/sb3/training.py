"""Turning an `SB3Agent` back into a model that can learn. Importing this module imports torch."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from gym_restructure.core.policies import check_spaces
from gym_restructure.core.preprocessing import FrameStack, Moments, Statistics, Step, TimeFeature, steps_of
from gym_restructure.core.spaces import check_count
from gym_restructure.io.networks import decode
from gym_restructure.io.preprocessing import statistics_from

if TYPE_CHECKING:
    from gym_restructure.io.sb3.agent import SB3Agent


class VecTimeFeature(VecEnvWrapper):
    """Adds the time feature with the limit that held in training, whatever the env's is now."""

    def __init__(self, venv: VecEnv, time_feature: TimeFeature) -> None:
        super().__init__(venv, time_feature.space_after(venv.observation_space))
        self.time_feature = time_feature
        self._steps = np.zeros(venv.num_envs, int)

    def reset(self) -> Any:
        self._steps[:] = 0
        return self.time_feature.append(self.venv.reset(), self._steps)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._steps += 1
        for index in np.flatnonzero(dones):
            if (last := infos[index].get("terminal_observation")) is not None:
                infos[index]["terminal_observation"] = self.time_feature.append(last, self._steps[index])
            self._steps[index] = 0
        return self.time_feature.append(observations, self._steps), rewards, dones, infos


def wrap_env(agent: SB3Agent, env: Any, n_envs: int | None, update_statistics: bool) -> VecEnv:
    wrapped = _vectorised(env, n_envs, agent.n_envs)
    if steps_of(wrapped) and agent.preprocessing:
        raise ValueError("The env is normalised or stacked already: pass the raw env.")
    check_spaces(agent, wrapped.observation_space, wrapped.action_space)
    space, own = wrapped.observation_space, agent.observation_space
    if isinstance(space, spaces.Dict) and isinstance(own, spaces.Dict) and list(space) != list(own):
        raise ValueError(f"The env's keys are in the order {list(space)}, but the network reads {list(own)}.")
    return preprocessed(wrapped, agent.preprocessing, update_statistics)


def preprocessed(wrapped: VecEnv, steps: Sequence[Step], update_statistics: bool = False) -> VecEnv:
    """Put a raw VecEnv behind new wrappers that take these steps. The statistics are copied."""
    for step in steps:
        if isinstance(step, TimeFeature):
            wrapped = VecTimeFeature(wrapped, step)
        elif isinstance(step, FrameStack):
            wrapped = VecFrameStack(wrapped, step.frames, _channels_order(step.channels_first))
        else:
            wrapped = _normalised(wrapped, statistics_from(vars(step.statistics)), update_statistics)
    return wrapped


def _vectorised(env: Any, n_envs: int | None, default: int) -> VecEnv:
    if isinstance(env, gym.Env | VecEnv):
        if n_envs not in (None, getattr(env, "num_envs", 1)):
            raise ValueError(f"n_envs={n_envs} needs a function that makes an env, not an env.")
        return env if isinstance(env, VecEnv) else DummyVecEnv([lambda: _monitored(env)])
    if not callable(env):
        raise TypeError(
            f"env={env!r} is not allowed: expected an env, a VecEnv, or a function that makes an env."
        )
    return DummyVecEnv(
        [lambda: _monitored(env())] * check_count("n_envs", default if n_envs is None else n_envs)
    )


def _monitored(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    return env if is_wrapped(env, Monitor) else Monitor(env)


def _channels_order(first: bool | dict[str, bool]) -> Any:
    if isinstance(first, dict):
        return {name: _channels_order(each) for name, each in first.items()}
    return "first" if first else "last"


def _normalised(env: VecEnv, statistics: Statistics, training: bool) -> VecNormalize:
    def running(moments: Moments) -> RunningMeanStd:
        found = RunningMeanStd()
        vars(found).update(vars(moments))
        return found

    settings = {name: value for name, value in vars(statistics).items() if not name.endswith("_rms")}
    moments = statistics.obs_rms
    keys = list(moments) if isinstance(moments, dict) else None
    normaliser: Any = VecNormalize(env, training, norm_obs_keys=keys, **settings)
    normaliser.ret_rms = running(statistics.ret_rms)
    if isinstance(moments, dict):
        normaliser.obs_rms = {name: running(each) for name, each in moments.items()}
    elif moments is not None:
        normaliser.obs_rms = running(moments)
    return normaliser


def to_model(agent: SB3Agent, env: VecEnv, changes: Mapping[str, Any]) -> Any:
    algorithm = agent.algorithm_class
    policy_class, policy_arguments = agent.policy_arguments()
    if unread := [name for name in agent.settings["unread"] if name not in changes]:
        warnings.warn(
            f"The file holds {' and '.join(unread)} only as code, which is not run: pass yours to to_sb3. "
            "A learning rate stays at its last value, and anything else takes SB3's default.",
            stacklevel=3,
        )
    own = _arguments(agent.settings, policy_arguments)
    if "gae_lambda" in own:
        own["n_steps"] = max(1, own["n_steps"] * agent.n_envs // env.num_envs)
    allowed = inspect.signature(algorithm).parameters
    arguments = {
        name: value for name, value in own.items() if name in allowed and name not in ("policy", "env")
    }
    model = algorithm(policy_class, env, **{**arguments, "device": "cpu", **changes})
    model.policy.load_state_dict({name: torch.tensor(array) for name, array in agent.weights.items()})
    if getattr(model, "log_ent_coef", None) is not None and agent.settings["log_temperature"] is not None:
        model.log_ent_coef.data.fill_(agent.settings["log_temperature"])
    if agent.algorithm == "ars":  # It searches around a copy of the weights.
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
    return model


def _arguments(settings: Mapping[str, Any], policy_arguments: dict[str, Any]) -> dict[str, Any]:
    """Undo `read_settings`."""
    own = deepcopy(dict(settings))
    for name in ("learning_rate", "clip_range", "clip_range_vf", "delta_std"):
        if isinstance(own.get(name), list):
            own[name] = LinearSchedule(*own[name])
    if "train_freq" in own:
        own["train_freq"] = tuple(own["train_freq"])
    if noise := own.get("action_noise"):
        kind = OrnsteinUhlenbeckActionNoise if "theta" in noise else NormalActionNoise
        own["action_noise"] = kind(np.array(noise.pop("mean")), np.array(noise.pop("sigma")), **noise)
    if own.get("replay_buffer_class"):
        own["replay_buffer_class"] = HerReplayBuffer
    optimizer = {name: decode(value) for name, value in own.get("policy_kwargs", {}).items() if value}
    if "optimizer_class" in optimizer:
        optimizer["optimizer_class"] = _optimizer(optimizer["optimizer_class"])
    return own | {"policy_kwargs": optimizer | policy_arguments}


def _optimizer(name: str) -> type:
    kind = RMSpropTFLike if name == "RMSpropTFLike" else getattr(torch.optim, name, None)
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
        raise ValueError(f"The saved optimiser, {name}, is not one of torch's.")
    return kind
