"""The return that an SB3 agent expects from a state, by the critic that its training left."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from gym_restructure.core.mlp import Array, Layer, Mlp, forward, linear_layers
from gym_restructure.core.preprocessing import Normalize
from gym_restructure.core.trained import TrainedPolicy

# For each kind of critic, the submodules of each of its networks.
_STATE_VALUES = [("mlp_extractor.value_net", "value_net")]
_ACTION_VALUES = [("critic.qf0",), ("critic.qf1",)]
_CHOICE_VALUES = [("q_net.q_net",)]


@dataclass(frozen=True, eq=False)
class Critic:
    """Call it with a batch of raw observations. The values are in the env's own units of reward."""

    actor: Mlp
    networks: list[list[Layer]]
    discount: float
    normalize: Normalize | None

    @classmethod
    def of(cls, policy: object) -> Critic | None:
        """Return None unless `policy` is a stock MLP on a vector, with a critic and with no memory."""
        if not isinstance(policy, TrainedPolicy) or policy.mlp is None or policy.discount is None:
            return None
        space, steps = policy.observation_space, policy.preprocessing
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            return None
        normalize = next((step for step in steps if isinstance(step, Normalize)), None)
        weights = policy.weights
        networks = [
            layers
            for parts in (*_STATE_VALUES, *_ACTION_VALUES, *_CHOICE_VALUES)
            if (layers := [layer for part in parts for layer in linear_layers(weights, part)])
        ]
        # Batch normalisation, as in CrossQ, has vectors for weights.
        is_plain = all(layer.weight.ndim == 2 for layers in networks for layer in layers)
        if not networks or not is_plain or len(steps) > (normalize is not None):
            return None
        return cls(policy.mlp, networks, policy.discount, normalize)

    def __call__(self, observations: Array) -> Array:
        inputs = observations if self.normalize is None else self.normalize(observations, ())[0]
        space = self.actor.action_space
        if isinstance(space, spaces.Box) and len(self.networks[0][0].weight) > inputs.shape[1]:
            # SB3 shows a critic its actions scaled to [-1, 1].
            actions = 2 * (self.actor(inputs) - space.low) / (space.high - space.low) - 1
            inputs = np.c_[inputs, actions.reshape(len(inputs), -1)]
        outputs = [
            forward(layers, self.actor.activation, inputs.astype(np.float32)) for layers in self.networks
        ]
        # Several outputs are the values of the choices, or else TQC's quantiles.
        values = np.mean(outputs, axis=(0, 2)) if isinstance(space, spaces.Box) else outputs[0].max(axis=1)
        return np.asarray(values * self._reward_unit, dtype=float)

    @property
    def _reward_unit(self) -> float:
        if self.normalize is None or not (statistics := self.normalize.statistics).norm_reward:
            return 1.0
        return float(np.sqrt(statistics.ret_rms.var + statistics.epsilon))
