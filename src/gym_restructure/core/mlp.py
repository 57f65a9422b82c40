"""The greedy action of SB3's stock MLP policies, in NumPy. One call of torch costs more than the sums do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

Array = NDArray[Any]

_ZERO, _ONE = np.float32(0), np.float32(1)

# By the name of the class in `torch.nn`, with its default arguments. Each may overwrite its input.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "ReLU": lambda x: np.maximum(x, _ZERO, out=x),
    "Tanh": lambda x: np.tanh(x, out=x),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x, out=x),
    "ELU": lambda x: np.maximum(x, _ZERO) + np.expm1(np.minimum(x, _ZERO)),
    "Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "SiLU": lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
}


class Family(NamedTuple):
    """What the policy classes of one SB3 module share."""

    path: tuple[str, ...]
    """The submodules that an observation passes through on its way to an action."""
    activation: str
    """The default one."""


_ACTOR_CRITIC = Family(("mlp_extractor.policy_net", "action_net"), "Tanh")
_SAC = Family(("actor.latent_pi", "actor.mu"), "ReLU")
_TD3 = Family(("actor.mu",), "ReLU")
_ARS = Family(("action_net",), "ReLU")
FAMILIES = {
    "stable_baselines3.common.policies": _ACTOR_CRITIC,
    "stable_baselines3.dqn.policies": Family(("q_net.q_net",), "ReLU"),
    "stable_baselines3.sac.policies": _SAC,
    "stable_baselines3.td3.policies": _TD3,
    "sb3_contrib.ars.policies": _ARS,
    "sb3_contrib.common.maskable.policies": _ACTOR_CRITIC,
    "sb3_contrib.qrdqn.policies": Family(("quantile_net.quantile_net",), "ReLU"),
    "sb3_contrib.tqc.policies": _SAC,
}


class Layer(NamedTuple):
    weight: Array
    """Of shape (inputs, outputs)."""
    bias: Array | None


@dataclass(frozen=True, eq=False)
class Mlp:
    """Linear layers with `activation` between them, and then the action that their output stands for.

    Args:
        observation_space: What the first layer reads: flattened, with discrete parts one-hot.
        squashes: Whether a Box action is the tanh of the output, scaled to the bounds. If not, it is clipped.
        output_limit: The output is clipped to this before the tanh, as in SAC with gSDE.
    """

    layers: tuple[Layer, ...]
    activation: str
    observation_space: Space[Any]
    action_space: Space[Any]
    squashes: bool = False
    output_limit: float | None = None

    @classmethod
    def from_weights(
        cls,
        policy_class: tuple[str, str],
        options: Mapping[str, Any],
        weights: Mapping[str, Array],
        observation_space: Space[Any],
        action_space: Space[Any],
    ) -> Mlp | None:
        """Return None unless the policy is a stock MLP. The arrays are shared, not copied.

        Args:
            policy_class: Its module and name.
            options: Its `policy_kwargs`, with a class given by its name.
            weights: Its `state_dict`.
        """
        module, name = policy_class
        family = FAMILIES.get(module)
        if family is None or any("features_extractor" in key for key in weights):
            return None
        activation = options.get("activation_fn", family.activation)
        extractor = options.get("features_extractor_class", "FlattenExtractor")
        is_flat = extractor in ("FlattenExtractor", "CombinedExtractor") and _is_flat(observation_space)
        if activation not in ACTIVATIONS or not is_flat:
            return None
        layers = [layer for part in family.path for layer in linear_layers(weights, part)]
        squashes = options.get("squash_output", family in (_SAC, _TD3) or name == "ARSPolicy")
        limit = options.get("clip_mean", 2.0) if family is _SAC and options.get("use_sde") else 0
        return cls(tuple(layers), activation, observation_space, action_space, squashes, limit or None)

    def check_sizes(self) -> None:
        """Refuse layers that do not lead from the observation to the action."""
        width = spaces.flatdim(self.observation_space)
        for weight, bias in self.layers:
            if (
                weight.ndim != 2
                or len(weight) != width
                or (bias is not None and bias.shape != weight.shape[1:])
            ):
                raise ValueError(
                    f"The saved network is damaged: a layer of {weight.shape} is given {width} inputs."
                )
            width = weight.shape[1]
        if not self.layers or width % spaces.flatdim(self.action_space):
            raise ValueError(f"The saved network is damaged: it gives no action of {self.action_space}.")

    def __call__(self, observations: Any, masks: Array | None = None) -> Array:
        """Return the greedy actions for a batch."""
        values = forward(self.layers, self.activation, _flattened(self.observation_space, observations))
        if isinstance(self.action_space, spaces.Box):
            return self._continuous(values, self.action_space)
        if np.isnan(values).any():
            raise ValueError("The policy's network gave NaN: its observation or its weights are not finite.")
        return self._discrete(values, masks)

    def _continuous(self, values: Array, space: spaces.Box) -> Array:
        values = values.reshape(-1, *space.shape)
        if not self.squashes:
            return np.minimum(np.maximum(values, space.low), space.high)
        if self.output_limit is not None:
            values = np.minimum(np.maximum(values, -self.output_limit), self.output_limit)
        return space.low + 0.5 * (np.tanh(values) + _ONE) * (space.high - space.low)

    def _discrete(self, scores: Array, masks: Array | None) -> Array:
        space = self.action_space
        if masks is not None:
            # As sb3-contrib's MaskableCategorical does.
            scores = np.where(np.reshape(masks, scores.shape), scores, np.float32(-1e8))
        if isinstance(space, spaces.Discrete):
            if scores.shape[1] != space.n:  # QR-DQN's quantiles.
                scores = scores.reshape(len(scores), -1, space.n).mean(axis=1)
            return scores.argmax(axis=1)
        if isinstance(space, spaces.MultiDiscrete):
            parts = np.split(scores, np.cumsum(space.nvec)[:-1], axis=1)
            return np.stack([part.argmax(axis=1) for part in parts], axis=1)
        if scores.shape[1:] == space.shape:
            return (scores > 0).astype(np.float32)
        return scores.reshape(len(scores), -1, 2).argmax(axis=2)  # A maskable policy scores both values.


def forward(layers: Sequence[Layer], activation: str, values: Array) -> Array:
    """The output of the last layer, which has no activation."""
    activate = ACTIVATIONS[activation]
    for depth, (weight, bias) in enumerate(layers):
        values = (activate(values) if depth else values) @ weight
        if bias is not None:
            values += bias
    return values


def linear_layers(weights: Mapping[str, Array], part: str) -> list[Layer]:
    """The layers of one submodule, in order."""
    names = [key.removesuffix("weight") for key in weights if key.endswith(".weight")]
    return [
        Layer(weights[f"{name}weight"].T, weights.get(f"{name}bias"))
        for name in names
        if name.startswith(f"{part}.")
    ]


def is_image(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def _is_flat(space: Space[Any]) -> bool:
    # SB3 rescales and transposes images.
    return all(map(_is_flat, space.values())) if isinstance(space, spaces.Dict) else not is_image(space)


def _flattened(space: Space[Any], batch: Any) -> Array:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.asarray(batch, np.float32).reshape(len(batch), -1)
    if isinstance(space, spaces.Dict):
        return np.concatenate([_flattened(part, batch[name]) for name, part in space.items()], axis=1)
    counts = np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)  # type: ignore[attr-defined]
    values = np.asarray(batch, np.int64).reshape(len(batch), -1)
    if ((values < 0) | (values >= counts)).any():
        raise ValueError(f"An observation lies outside the policy's {space}.")
    one_hot = np.zeros((len(values), counts.sum()), np.float32)
    one_hot[np.arange(len(values))[:, None], values + counts.cumsum() - counts] = 1
    return one_hot
