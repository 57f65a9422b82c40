"""A trained SB3 network as a policy on the env's raw observations."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.mlp import FAMILIES, Array, Mlp, is_image
from gym_restructure.core.normalisation import seems_normalised, shows_normalisation
from gym_restructure.core.preprocessing import Memories, Normalize, Step, raw_space, steps_of


class TrainedPolicy(ABC):
    """Prepares observations as they were in training, and then asks the network: in NumPy if it is an MLP.

    Attributes:
        observation_space: The raw env's.
        preprocessing: The steps from a raw observation to the network's, in order.
        takes_masks: Whether the network heeds `action_masks`.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    preprocessing: Sequence[Step]
    takes_masks: bool

    @property
    @abstractmethod
    def mlp(self) -> Mlp | None:
        """The network in NumPy, or None if it is no stock MLP."""

    @property
    @abstractmethod
    def weights(self) -> Mapping[str, Array]:
        """Its policy's `state_dict`, as arrays."""

    @property
    @abstractmethod
    def discount(self) -> float | None:
        """The `gamma` of its training, if that is known."""

    @abstractmethod
    def torch_policy(self) -> Any:
        """What has SB3's own `predict`, for observations that are already prepared."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action, or a batch of them, and the `state` to pass to the next call, as SB3 does.

        Args:
            observation: As the raw env gives it, or a batch of such.
            state: What the last call gave: earlier frames, the time, an LSTM's memory. None at the start.
            episode_start: For each row, whether its episode has just begun.
            deterministic: If False, SB3's network draws the action, which needs torch.
            action_masks: The legal actions, for a maskable policy.
        """
        batch, count, steps = self._batch(observation)
        rows = count or 1
        # For each step, and last for the network, one memory an episode.
        memories: list[Memories] = [[None] * rows] * (len(steps) + 1)
        if state is not None:
            if len(state) != rows:
                raise ValueError(f"The state is of {len(state)} episodes, but there are {rows} observations.")
            starts = (
                [False] * rows if episode_start is None else np.broadcast_to(episode_start, rows).tolist()
            )
            fresh = (None,) * len(memories)
            resumed = [
                fresh if start or row is None else row for row, start in zip(state, starts, strict=True)
            ]
            memories = list(zip(*resumed, strict=True))
        for index, step in enumerate(steps):
            batch, memories[index] = step(batch, memories[index])
        masks = action_masks if self.takes_masks else None
        if deterministic and (mlp := self.mlp) is not None:
            actions = mlp(batch, masks)
        else:
            actions, memories[-1] = self._ask_torch(batch, memories[-1], deterministic, masks)
        has_memory = any(each[0] is not None for each in memories)
        state = tuple(zip(*memories, strict=True)) if has_memory else None
        return actions if count else actions[0], state

    def _batch(self, observation: Any) -> tuple[Any, int, Sequence[Step]]:
        """Return the observations as a batch, their number (0 for a single one), and the steps to take."""
        if (found := as_batch(self.observation_space, observation)) is None:
            raise ValueError(
                f"An observation of shape {_shape(observation)} does not fit the policy's "
                f"{_shape(self.observation_space)}, singly or as a batch."
            )
        return *found, self.preprocessing

    def _ask_torch(
        self, batch: Any, memories: Memories, deterministic: bool, masks: Array | None
    ) -> tuple[Array, Memories]:
        # An LSTM's state is of arrays (layers, episodes, units). SB3 clears it where an episode starts.
        state, filler = None, next((memory for memory in memories if memory is not None), None)
        if filler is not None:
            rows = [memory or filler for memory in memories]
            state = tuple(np.concatenate(parts, axis=1) for parts in zip(*rows, strict=True))
        starts = np.array([memory is None for memory in memories])
        masking = {} if masks is None else {"action_masks": masks}
        actions, state = self.torch_policy().predict(batch, state, starts, deterministic, **masking)
        if state is not None:
            memories = [tuple(part[:, row : row + 1] for part in state) for row in range(len(memories))]
        return actions, memories


class LiveModel(TrainedPolicy):
    """An SB3 model or policy in memory, always with its current weights and statistics."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.action_space = model.action_space
        self.takes_masks = "maskable" in type(self._network).__module__
        self._read_wrappers()
        self._forget_network()
        is_normalised = any(isinstance(step, Normalize) for step in self.preprocessing)
        has_run_here = self._env is not None and vars(model).get("_last_obs") is not None
        if not (is_normalised or has_run_here) and self._lacks_statistics():
            raise ValueError(
                f"This {type(model).__name__} seems to have been trained under VecNormalize, and lacks its "
                "statistics. Open it with gym_restructure.load_policy(path), or load it with env= the env "
                "that it was trained in."
            )

    def _lacks_statistics(self) -> bool:
        own = vars(self.model)
        if (is_shown := shows_normalisation(own, self.model.observation_space)) is not None:
            return is_shown
        optimizer = getattr(getattr(self._network, "actor", self._network), "optimizer", None)
        states = optimizer.state_dict()["state"].values() if optimizer else ()
        return seems_normalised(
            own, [each["exp_avg_sq"].cpu().numpy() for each in states if "exp_avg_sq" in each]
        )

    @property
    def _network(self) -> Any:
        return vars(self.model).get("policy", self.model)

    def _read_wrappers(self) -> None:
        self._env = vars(self.model).get("env")
        self.preprocessing = steps_of(self._env or vars(self.model).get("_vec_normalize_env"))
        self.observation_space = raw_space(self.model.observation_space, self.preprocessing)

    def _batch(self, observation: Any) -> tuple[Any, int, Sequence[Step]]:
        if vars(self.model).get("env") is not self._env:
            self._read_wrappers()
        if found := as_batch(self.observation_space, observation):
            return *found, self.preprocessing
        # The env may stack frames itself, by a Gymnasium wrapper.
        if found := as_batch(self.model.observation_space, observation):
            return *found, [step for step in self.preprocessing if isinstance(step, Normalize)]
        return super()._batch(observation)

    def torch_policy(self) -> Any:
        return self.model

    @property
    def weights(self) -> Mapping[str, Array]:
        return {name: tensor.cpu().numpy() for name, tensor in self._network.state_dict().items()}

    @property
    def discount(self) -> float | None:
        return vars(self.model).get("gamma")

    @property
    def mlp(self) -> Mlp | None:
        # The arrays share the tensors' memory, so training shows in them. Replaced tensors or parts do not.
        if (
            self._network is not self._known_network
            or [tensor.data_ptr() for tensor in self._tensors] != self._addresses
            or self._children() != self._parts
        ):
            self._read_network()
        return self._mlp

    def _children(self) -> list[Any]:
        return [child for holder in self._holders for child in holder.values()]

    def _forget_network(self) -> None:
        self._known_network: Any = None
        self._mlp: Mlp | None = None
        self._tensors: list[Any] = []
        self._addresses: list[int] = []
        self._holders: list[dict[str, Any]] = []
        self._parts: list[Any] = []

    def _read_network(self) -> None:
        self._forget_network()
        network = self._known_network = self._network
        if (family := FAMILIES.get(type(network).__module__)) is None:
            return
        modules = dict(network.named_modules(remove_duplicate=False))
        tensors = {
            name: tensor for name, tensor in network.named_parameters() if _is_on_path(name, family.path)
        }
        path = [module for name, module in modules.items() if not name or _is_on_path(name, family.path)]
        self._holders = [holder for module in path for holder in (module._modules, module._forward_hooks)]
        self._parts = self._children()
        self._tensors = list(tensors.values())
        self._addresses = [tensor.data_ptr() for tensor in self._tensors]
        if not _is_stock_mlp(network, modules, family.path):
            return
        options = {
            "activation_fn": getattr(network.activation_fn, "__name__", "Identity"),
            "squash_output": network.squash_output,
            **{name: getattr(modules.get("actor"), name, None) for name in ("use_sde", "clip_mean")},
        }
        self._mlp = Mlp.from_weights(
            (type(network).__module__, type(network).__name__),
            options,
            {name: tensor.detach().numpy() for name, tensor in tensors.items()},
            network.observation_space,
            network.action_space,
        )

    def __getstate__(self) -> dict[str, Any]:
        # A copy's arrays would no longer share memory with its tensors.
        return {
            **vars(self),
            "_known_network": None,
            "_mlp": None,
            "_tensors": [],
            "_holders": [],
            "_parts": [],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        steps_of(self._env)  # Mends an unpickled VecNormalize.


def _is_on_path(name: str, path: Sequence[str]) -> bool:
    """Whether `name` is one of the path's submodules, lies inside one, or holds one."""
    return any(f"{name}.".startswith(f"{part}.") or part.startswith(f"{name}.") for part in path)


def _is_stock_mlp(network: Any, modules: dict[str, Any], path: Sequence[str]) -> bool:
    """Whether the network is as SB3 built it, and nobody has added a layer or a hook."""
    for module in modules.values():
        is_stock = type(module).__module__.startswith(("torch.nn.", "stable_baselines3.", "sb3_contrib."))
        if not is_stock or module._forward_hooks or module._forward_pre_hooks:
            return False
    leaves = {name: type(module).__name__ for name, module in modules.items() if not module._modules}
    layers = [kind for name, kind in leaves.items() if _is_on_path(name, path) and kind != "Sequential"]
    layers = layers[:-1] if network.squash_output and layers[-1] in ("Tanh", "Hardtanh") else layers
    return (
        layers
        == ["Linear", getattr(network.activation_fn, "__name__", None)] * (len(layers) // 2) + ["Linear"]
        and all(kind == "Flatten" for name, kind in leaves.items() if "features_extractor" in name)
        and all(str(each.dtype) == "torch.float32" and each.is_cpu for each in network.parameters())
    )


def as_batch(space: Space[Any], observation: Any) -> tuple[Any, int] | None:
    """Return a batch and its size, which is 0 if one observation was given. None if the shapes do not fit."""
    if isinstance(space, spaces.Dict):
        if not isinstance(observation, dict) or not space.keys() <= observation.keys():
            return None
        parts: dict[str, Any] = {name: as_batch(part, observation[name]) for name, part in space.items()}
        if None in parts.values() or len(counts := {count for _, count in parts.values()}) != 1:
            return None
        return {name: batch for name, (batch, _) in parts.items()}, counts.pop()
    array, shape = np.asarray(observation), space.shape
    if array.shape == shape:
        return array[None], 0
    if array.shape[1:] == shape:
        return array, len(array)
    # SB3 moves an image's channels to the front, and does so again in `predict`.
    if is_image(space) and array.ndim in (3, 4) and (array.shape[-1], *array.shape[-3:-1]) == shape:
        return (array[None], 0) if array.ndim == 3 else (array, len(array))
    return None


def _shape(value: Any) -> Any:
    if isinstance(value, dict | spaces.Dict):
        return {name: _shape(part) for name, part in value.items()}
    return value.shape if isinstance(value, Space) else np.shape(value)
