"""Seeing through an env's wrappers. The compiled loop may stand in only for code that it reproduces."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

from gym_restructure.tabular.learner import EpisodeStatistics
from gym_restructure.tabular.loop import Dynamics
from gym_restructure.tabular.toy_text import TOY_TEXT, FiniteMDP, ToyText
from gym_restructure.tabular.trace import LENGTH, ROW, Trace

NO_LIMIT = 2**62

_BEHAVIOUR = ("step", "reset", "action_masks")
_CHECKERS = {"gymnasium.wrappers.common.OrderEnforcing", "gymnasium.wrappers.common.PassiveEnvChecker"}
_TIME_LIMIT = "gymnasium.wrappers.common.TimeLimit"
_MONITOR = "stable_baselines3.common.monitor.Monitor"
# All that these wrappers keep. The loop writes it in their stead, so a version that differs is stepped.
_STATE: dict[str, dict[str, Any]] = {
    _TIME_LIMIT: {"_max_episode_steps": int, "_elapsed_steps": int},
    _MONITOR: {
        **dict.fromkeys(["rewards", "episode_returns", "episode_lengths", "episode_times"], list),
        **dict.fromkeys(["reset_keywords", "info_keywords"], tuple),
        **dict.fromkeys(["allow_early_resets", "needs_reset"], bool),
        "total_steps": int,
        "t_start": float,
        "results_writer": object,
        "current_reset_info": dict,
    },
}


class NotCompilable(Exception):
    """The env has to be stepped, for the reason given."""


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_unaltered(layer: Any, kind: type) -> bool:
    """Whether `layer` acts as `kind` was written to: no subclass, instance or patch has replaced a method."""
    for name in _BEHAVIOUR:
        method = getattr(kind, name, None)
        if name in vars(layer) or getattr(type(layer), name, None) is not method:
            return False
        written_in = getattr(method, "__globals__", {}).get("__name__")
        if method is not None and written_in not in {base.__module__ for base in kind.__mro__}:
            return False
    return True


def _keeps_what_is_expected(layer: Any, expected: dict[str, Any]) -> bool:
    own = vars(layer).keys() - vars(gym.Wrapper(layer.env)).keys() - {"_saved_kwargs"}
    return own == expected.keys() and all(
        isinstance(vars(layer)[name], kind) for name, kind in expected.items()
    )


def _offers(layer: Any, method: str) -> bool:
    """Whether the class that defines `method` still speaks for `layer`."""
    kind = next((base for base in type(layer).__mro__ if method in vars(base)), None)
    return kind is not None and _is_unaltered(layer, kind)


class WrapperStack:
    """An env taken apart into its dynamics and the wrappers whose effects are known."""

    def __init__(self, env: gym.Env[Any, Any], toy_text: ToyText) -> None:
        self.gate: Any = None
        self._time_limit: Any = None
        self._monitors: list[Any] = []
        while isinstance(env, gym.Wrapper):
            self._accept(env)
            env = env.env
        self.base: Any = env
        self._toy_text = toy_text
        if env.render_mode == "human":
            raise NotCompilable("the env draws every step")
        self.dynamics = self._find_dynamics()

    def _accept(self, layer: Any) -> None:
        name = class_name(type(layer)) if _is_unaltered(layer, type(layer)) else ""
        if name in _STATE and not _keeps_what_is_expected(layer, _STATE[name]):
            raise NotCompilable(f"the wrapper {type(layer).__name__} does not keep the expected state")
        if name == _TIME_LIMIT and self._time_limit is None:
            self._time_limit = layer
        elif name == _MONITOR and self._time_limit is None and _is_plain_monitor(layer):
            self._monitors.append(layer)
        elif self.gate is None and _offers(layer, "trusted_action") and layer.is_tabulable:
            self.gate = layer
        elif name not in _CHECKERS:
            raise NotCompilable(f"the wrapper {type(layer).__name__} has to see every step")

    def _find_dynamics(self) -> Dynamics:
        base, dynamics = self.base, None
        if _offers(base, "compiled_dynamics"):
            dynamics = base.compiled_dynamics()
        elif any(class_name(kind) in TOY_TEXT and _is_unaltered(base, kind) for kind in type(base).__mro__):
            dynamics = self._toy_text.read()
        if dynamics is None or base.action_space.start != 0:
            raise NotCompilable(f"{type(base).__name__} offers no compiled dynamics")
        return dynamics

    def time_limit(self) -> int:
        return NO_LIMIT if self._time_limit is None else min(self._time_limit._max_episode_steps, NO_LIMIT)

    def stands_at(self, key: tuple[int, ...], length: int) -> bool:
        """Whether the env is in that state, that many steps into an episode."""
        if self._time_limit is not None and self._time_limit._elapsed_steps != length:
            return False
        return tuple(self.dynamics.observation) == key and not any(
            each.needs_reset for each in self._monitors
        )

    def observation(self) -> Any:
        return observation_from_key(self.base.observation_space, self.dynamics.observation)

    def write_dynamics(self) -> None:
        if isinstance(self.dynamics, FiniteMDP):
            self._toy_text.write_back(self.dynamics)

    def catch_up(self, steps: int, statistics: EpisodeStatistics, trace: Trace) -> None:
        """Leave the env and its wrappers as stepping would have."""
        self.write_dynamics()
        running, length = trace.position[ROW] >= 0, trace.position[LENGTH]
        if self._time_limit is not None:
            self._time_limit._elapsed_steps = length if running else int(statistics.lengths[-1])
        if self.gate is not None:
            self.gate.resume(self.observation(), steps)
        for monitor in self._monitors:
            monitor.total_steps += steps
            monitor.episode_returns += statistics.returns.tolist()
            monitor.episode_lengths += statistics.lengths.tolist()
            monitor.episode_times += [time.time() - monitor.t_start] * len(statistics.lengths)
            monitor.needs_reset = not running
            # Monitor uses only the sum and the length of this list.
            monitor.rewards = [trace.total_reward[0], *[0.0] * (length - 1)] if length else []


def _is_plain_monitor(monitor: Any) -> bool:
    return not (monitor.results_writer or monitor.info_keywords or monitor.reset_keywords)


def observation_from_key(space: gym.Space[Any], key: Any) -> Any:
    if isinstance(space, gym.spaces.Discrete):
        return int(key[0])
    return np.array(key, space.dtype).reshape(space.shape or ())
