"""A trained SB3 agent as plain data."""

from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from pickle import loads
from typing import Any

from numpy.typing import NDArray

from gym_restructure.core.mlp import Mlp
from gym_restructure.core.preprocessing import raw_space
from gym_restructure.core.spaces import saved_spaces
from gym_restructure.core.trained import TrainedPolicy
from gym_restructure.io.archive import Archive
from gym_restructure.io.networks import AGENT, build_network, check_finite, decode, install_command
from gym_restructure.io.preprocessing import steps_from_json

ALGORITHMS = {
    "a2c": "stable_baselines3:A2C",
    "ddpg": "stable_baselines3:DDPG",
    "dqn": "stable_baselines3:DQN",
    "ppo": "stable_baselines3:PPO",
    "sac": "stable_baselines3:SAC",
    "td3": "stable_baselines3:TD3",
    "ars": "sb3_contrib:ARS",
    "crossq": "sb3_contrib:CrossQ",
    "maskable_ppo": "sb3_contrib:MaskablePPO",
    "qrdqn": "sb3_contrib:QRDQN",
    "recurrent_ppo": "sb3_contrib:RecurrentPPO",
    "tqc": "sb3_contrib:TQC",
    "trpo": "sb3_contrib:TRPO",
}

AnyEnv = Any
"""A Gymnasium env, an SB3 VecEnv, or a function that makes a Gymnasium env."""


class SB3Agent(TrainedPolicy):
    """What `load_policy` makes of an SB3 file: a frozen policy on raw observations, which can be pickled.

    Attributes:
        algorithm: Such as "ppo".
        n_envs: How many envs it was trained on at once.
        settings: Its algorithm's hyperparameters, as plain values.
        weights: Its policy's `state_dict`, as arrays.

    Example:
        >>> import gymnasium as gym
        >>> from stable_baselines3 import PPO
        >>> from gym_restructure import load_policy
        >>> PPO("MlpPolicy", "Pendulum-v1", n_steps=64).save("model.zip")
        >>> load_policy("model.zip").to_sb3(gym.make("Pendulum-v1"), seed=0).learn(64).num_timesteps
        64
    """

    def __init__(
        self,
        data: dict[str, Any],
        weights: Mapping[str, NDArray[Any]],
        code: tuple[bytes, bytes] | None = None,
    ) -> None:
        """`code` is the pickles of a policy's class and arguments that are not stock. They will be run."""
        check_finite(weights)
        self._data, self._weights, self._code = data, weights, code
        self.algorithm: str | None = data.get("algorithm")
        self.n_envs: int = data.get("n_envs", 1)
        self.settings: dict[str, Any] = data.get("settings", {})
        self.preprocessing = steps_from_json(data["preprocessing"])
        self.network_space, self.action_space = saved_spaces(data)
        self.observation_space = raw_space(self.network_space, self.preprocessing)
        self.takes_masks = self.algorithm == "maskable_ppo" or "maskable" in data["class"]["module"]
        self._mlp = None if code else self._as_mlp()
        if self._mlp is None:
            self.torch_policy()  # Whatever is missing or damaged shows now.

    def _as_mlp(self) -> Mlp | None:
        named, arguments = self._data["class"], self._data["arguments"]["items"]
        options = {
            key: value.get("name") if isinstance(value, dict) else value for key, value in arguments.items()
        }
        spaces = self.network_space, self.action_space
        mlp = Mlp.from_weights((named["module"], named["name"]), options, self.weights, *spaces)
        if mlp is not None:
            mlp.check_sizes()
        return mlp

    @property
    def mlp(self) -> Mlp | None:
        return self._mlp

    @property
    def weights(self) -> Mapping[str, NDArray[Any]]:
        return self._weights

    @property
    def discount(self) -> float | None:
        return self.settings.get("gamma")

    def policy_arguments(self) -> tuple[type, dict[str, Any]]:
        """The policy's class and `policy_kwargs`."""
        if self._code is None:
            return decode(self._data["class"]), decode(self._data["arguments"])
        try:
            return loads(self._code[0]), loads(self._code[1])
        except Exception as error:  # Unpickling can raise anything.
            raise ValueError(f"The policy's own classes cannot be loaded: {error!r}") from error

    def torch_policy(self) -> Any:
        return self._torch_policy

    @cached_property
    def _torch_policy(self) -> Any:
        return build_network(*self.policy_arguments(), (self.network_space, self.action_space), self.weights)

    def wrap_env(self, env: AnyEnv, n_envs: int | None = None, *, update_statistics: bool = False) -> Any:
        """Return an SB3 VecEnv that shows a raw env as the network saw it in training.

        Args:
            env: A Gymnasium env, a VecEnv, or a function that makes a Gymnasium env.
            n_envs: How many envs the function makes. By default, as many as in training.
            update_statistics: Let the new VecNormalize go on learning. By default it is frozen.
        """
        return self._training().wrap_env(self, env, n_envs, update_statistics)

    def to_sb3(
        self, env: AnyEnv, n_envs: int | None = None, *, update_statistics: bool = False, **settings: Any
    ) -> Any:
        """Return a new SB3 model with this agent's weights, hyperparameters and statistics, ready to `learn`.

        Its optimiser and its replay buffer start empty. On another number of envs than in training, an
        on-policy model's `n_steps` is scaled so that an update has as many samples as it had.

        Schedules start afresh, so lower `learning_starts` and `exploration_initial_eps` to fine-tune. A
        schedule that is only code is replaced, with a warning.

        Args:
            env: The raw env to train in. It is wrapped by `wrap_env`.
            n_envs: How many envs to make, if `env` is a function. By default, as many as in training.
            update_statistics: Let VecNormalize go on learning. By default it is frozen.
            **settings: The algorithm's arguments to change, such as `seed` or `learning_starts`.
        """
        if self.algorithm is None:
            raise ValueError("This file holds a network but not its algorithm, so it cannot be trained.")
        wrapped = self.wrap_env(env, n_envs, update_statistics=update_statistics)
        return self._training().to_model(self, wrapped, settings)

    @property
    def algorithm_class(self) -> Any:
        package, name = ALGORITHMS[str(self.algorithm)].split(":")
        return getattr(_imported(package, package), name)

    def _training(self) -> Any:
        return _imported("gym_restructure.io.sb3.training", "stable_baselines3")

    def to_archive(self) -> Archive | None:
        """Return None if the policy has classes of the user's own."""
        return None if self._code else Archive(AGENT, self._data, self.weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return SB3Agent, (self._data, self.weights, self._code)

    def __repr__(self) -> str:
        steps = "".join(f", {type(step).__name__}" for step in self.preprocessing)
        return f"<SB3Agent: {self.algorithm or self._data['class']['name']}{steps}>"


def _imported(module: str, package: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"Training this agent needs: {install_command(package)}") from error
