"""Training any Stable-Baselines3 or sb3-contrib algorithm in a run."""

import inspect
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.preprocessing import Step
from gym_restructure.core.trained import LiveModel
from gym_restructure.experiments.runs import Run
from gym_restructure.repairing.constants import FINETUNING_EPSILON

ALGORITHMS = ("ppo", "a2c", "dqn", "sac", "td3")

LONGEST_WARM_UP = 1_000
"""Unless settings say otherwise, fine-tuning makes its first update no later than this."""

# What belongs to one training run, and so is not handed on to the next.
_PER_RUN = {"policy", "env", "seed", "verbose", "tensorboard_log", "_init_setup_model"}


def algorithm_named(name: str) -> Any:
    try:
        return getattr(import_module("stable_baselines3"), name.upper())
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{name.upper()} needs Stable-Baselines3: pip install 'gym-restructure[sb3]'."
        ) from error


def algorithm_of(policy: Any) -> Any:
    """The class of an SB3 model with a neural policy, or of one that `load_policy` read. Else None."""
    if hasattr(policy, "to_sb3"):
        return policy.algorithm and policy.algorithm_class
    is_model = hasattr(policy, "policy_class") and hasattr(
        getattr(policy, "policy", None), "named_parameters"
    )
    return type(policy) if is_model else None


def get_weights(model: Any) -> dict[str, NDArray[Any]]:
    """Copy all that a model has learned. That includes SAC's temperature, which is outside its networks."""
    tensors = dict(model.policy.state_dict())
    if getattr(model, "log_ent_coef", None) is not None:
        tensors["log_ent_coef"] = model.log_ent_coef
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def set_weights(model: Any, weights: Mapping[str, NDArray[Any]]) -> None:
    import torch

    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    temperature = tensors.pop("log_ent_coef", None)
    model.policy.load_state_dict(tensors)
    if temperature is not None and model.log_ent_coef is not None:
        model.log_ent_coef.data.copy_(temperature)


@dataclass(frozen=True)
class NetworkLearner:
    """An SB3 algorithm. An old policy of the same class lends it its architecture and hyperparameters."""

    algorithm: Any

    def can_continue(self, old_policy: Any) -> bool:
        own = algorithm_of(old_policy)
        return own is not None and issubclass(own, self.algorithm)

    def start(self, run: Run, env: gym.Env[Any, Any], settings: Mapping[str, Any]) -> Any:
        old = self._old_model(run, env) if self.can_continue(run.old_policy) else None
        return self._model_like(old, env, run.seed, settings)

    def resume(self, run: Run, env: gym.Env[Any, Any], settings: Mapping[str, Any]) -> Any:
        """Take over the old weights. The optimiser and the replay buffer start empty."""
        old, defaults = self._old_model(run, env), {}
        if hasattr(old, "exploration_initial_eps"):
            defaults["exploration_initial_eps"] = FINETUNING_EPSILON
        if hasattr(old, "learning_starts"):
            defaults["learning_starts"] = min(old.learning_starts, LONGEST_WARM_UP)
        agent = self._model_like(old, env, run.seed, {**defaults, **settings})
        set_weights(agent, get_weights(old))
        # SB3 would fill the buffer with random actions. Here the trained policy acts, and updates wait.
        agent.warm_up_steps, agent.learning_starts = getattr(agent, "learning_starts", 0), 0
        return agent

    def train(self, run: Run, agent: Any) -> None:
        learn(agent, run.remaining)

    def _old_model(self, run: Run, env: gym.Env[Any, Any]) -> Any:
        old = run.old_policy
        return old.to_sb3(env) if hasattr(old, "to_sb3") else old

    def _model_like(self, old: Any, env: gym.Env[Any, Any], seed: int, settings: Mapping[str, Any]) -> Any:
        allowed = sorted(set(inspect.signature(self.algorithm).parameters) - _PER_RUN)
        if unknown := sorted(set(settings) - set(allowed)):
            raise ValueError(f"{self.algorithm.__name__} has no setting {unknown[0]!r}: it has {allowed}.")
        if old is None:
            return self.algorithm(self._default_policy(env), env, seed=seed, **deepcopy(dict(settings)))
        arguments = deepcopy({**_hyperparameters(old, allowed), **settings})
        wrapped = behind(LiveModel(old).preprocessing, env)
        return self.algorithm(old.policy_class, wrapped, seed=seed, **arguments)

    def _default_policy(self, env: gym.Env[Any, Any]) -> str:
        stem = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
        return next(name for name in self.algorithm.policy_aliases if name.startswith(stem))


def learn(agent: Any, steps: int) -> None:
    """`agent.learn`, with no update in the warm-up that `resume` may have set."""
    warm_up, gradient_steps = getattr(agent, "warm_up_steps", 0), getattr(agent, "gradient_steps", None)

    def on_step(variables: dict[str, Any], _: dict[str, Any]) -> bool:
        if warm_up:
            agent.gradient_steps = gradient_steps if agent.num_timesteps > warm_up else 0
        _credit_executed_action(variables)
        return True

    agent.learn(steps, callback=on_step)


def _hyperparameters(model: Any, names: list[str]) -> dict[str, Any]:
    """The model's own, adapted from its `n_envs` envs to one so that each update sees as many new steps."""
    found = {name: getattr(model, name) for name in names if hasattr(model, name)}
    if hasattr(model, "rollout_buffer"):
        found["n_steps"] = model.n_steps * model.n_envs
    elif "train_freq" in found:
        count, unit = model.train_freq
        found["train_freq"] = count * model.n_envs, unit.value
    if hasattr(found.get("action_noise"), "base_noise"):
        found["action_noise"] = model.action_noise.base_noise
    # SB3 fills these in from `n_steps` and `gamma`. Handing them on would override new values of those.
    if getattr(found.get("replay_buffer_class"), "__module__", "") == "stable_baselines3.common.buffers":
        del found["replay_buffer_class"]
        found["replay_buffer_kwargs"] = {
            name: value
            for name, value in found["replay_buffer_kwargs"].items()
            if name not in ("n_steps", "gamma")
        }
    return found


def behind(preprocessing: Sequence[Step], env: gym.Env[Any, Any]) -> Any:
    """Put `env` behind new VecEnv wrappers that do what a model's own do, with the statistics frozen."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    from gym_restructure.io.sb3.training import preprocessed

    return preprocessed(DummyVecEnv([lambda: env]), preprocessing)


def _credit_executed_action(variables: dict[str, Any]) -> None:
    """Where a wrapper replaced the action, have an off-policy learner store the one that was executed."""
    executed = variables["infos"][0].get("executed_action")
    if executed is not None and "buffer_actions" in variables:
        model = variables["self"]
        is_scaled = isinstance(model.action_space, spaces.Box)
        variables["buffer_actions"][0] = (
            model.policy.scale_action(np.asarray(executed)) if is_scaled else executed
        )
