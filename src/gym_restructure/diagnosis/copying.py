"""Faithful copies of the user's simulator, which is itself never stepped or changed."""

from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.utils import EzPickle

from gym_restructure.diagnosis.attributes import Env, is_a, layers, numbers

# These only watch. Some write files, and the others would slow every step.
_ONLOOKERS = frozenset(
    """HumanRendering Monitor OrderEnforcing PassiveEnvChecker RecordEpisodeStatistics RecordVideo
    RenderCollection""".split()  # noqa: SIM905
)


class Blueprint:
    """Makes copies of an env as it was when given, with whatever was changed after its construction."""

    def __init__(self, env: Env | Callable[[], Env]) -> None:
        self._factory = None
        if callable(env) and not isinstance(env, gym.Env):
            self._factory, env = cloudpickle.dumps(env), env()
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"env_before is a {type(env).__name__}: expected a single Gymnasium env, as gym.make gives, "
                "or a function that makes one."
            )
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.spec = env.spec
        if self._factory is not None:
            env.close()
            return
        core = env.unwrapped
        # EzPickle keeps only the constructor's arguments.
        later = {
            name: value
            for name, value in (vars(core) if isinstance(core, EzPickle) else {}).items()
            if numbers(value) is not None or is_a(value, "MjModel") or name == "spec"
        }
        try:
            self._pickled = cloudpickle.dumps((_without_onlookers(env), later))
        except Exception as error:
            raise TypeError(
                f"env_before cannot be copied ({error}): pass a function that makes it instead."
            ) from error

    def build(self, render_mode: str | None = None) -> Env:
        if self._factory is not None:
            env, later = _without_onlookers(cloudpickle.loads(self._factory)()), {}
        else:
            env, later = cloudpickle.loads(self._pickled)
        core = env.unwrapped
        for name, value in later.items():
            if is_a(value, "MjModel"):
                _replace_model(core, name, value)
            else:
                setattr(core, name, value)
        if core.render_mode != render_mode:
            core.render_mode = render_mode
        return env


def _replace_model(core: Env, name: str, model: Any) -> None:
    import mujoco

    old, data = getattr(core, name), mujoco.MjData(model)
    for holder in (core, getattr(core, "mujoco_renderer", core)):
        for key, value in vars(holder).items():
            if value is old or is_a(value, "MjData"):
                setattr(holder, key, model if value is old else data)


def _without_onlookers(env: Env) -> Env:
    inner, *wrappers = layers(env)
    for wrapper in wrappers:
        kind = type(wrapper)
        if kind.__name__ in _ONLOOKERS and kind.__module__.startswith(("gymnasium", "stable_baselines3")):
            continue
        outer: Any = object.__new__(kind)
        vars(outer).update(vars(wrapper), env=inner)
        inner = outer
    return inner
