"""One interface to vector envs: Gymnasium's, in each autoreset mode, and SB3's."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_restructure.core.episodes import kept_observation
from gym_restructure.core.policies import on_raw_observations
from gym_restructure.core.preprocessing import steps_of
from gym_restructure.core.spaces import unbatch
from gym_restructure.descriptions import Description, offered_description


class EnvStep(NamedTuple):
    """What one env did in a step: `step`'s five values unless it only reset, and its next episode's start."""

    step: tuple[Any, ...] | None
    start: Any = None


def _joined(space: Space[Any], actions: Sequence[Any]) -> Any:
    """A batch of actions. An env that is about to reset has None, and ignores what it gets."""
    batch: Any = create_empty_array(space, len(actions))
    ignored = unbatch(space, batch)[0]
    return concatenate(space, [ignored if each is None else each for each in actions], batch)


def _description(envs: Any) -> Description | None:
    """What the first env offers, if it is in this process."""
    return offered_description(vars(envs)["envs"][0]) if "envs" in vars(envs) else None


class GymnasiumEnvs:
    """Adapts a `VectorEnv`.

    Attributes:
        can_restart: Whether one env can be reset alone, and so be seeded or cut short.
        resets_at_once: Whether an env is reset within the step that ends its episode.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self._envs, self.count = envs, envs.num_envs
        self.spaces = envs.single_observation_space, envs.single_action_space
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._is_resetting = np.zeros(self.count, dtype=bool)
        self.spec = next(iter(self._each("spec")), None) or envs.spec
        self.description = _description(envs)
        self._has_masks = all(self._each("has_wrapper_attr", "action_masks") or [False])
        # A wrapper may not follow a partial reset. A worker without shared memory would reset once more.
        self.can_restart = isinstance(envs, SyncVectorEnv) or (
            isinstance(envs, AsyncVectorEnv) and envs.shared_memory
        )
        self.resets_at_once = self._mode is AutoresetMode.SAME_STEP or (
            self._mode is AutoresetMode.DISABLED and not self.can_restart
        )

    def _each(self, name: str, *arguments: Any) -> Any:
        call = getattr(self._envs.unwrapped, "call", None)
        return () if call is None else call(name, *arguments)

    def masks(self) -> Any:
        return self._each("action_masks") if self._has_masks else [None] * self.count

    def reset(self, seeds: list[int]) -> Any:
        seed: Any = seeds if self.can_restart else seeds[0]
        return unbatch(self.spaces[0], self._envs.reset(seed=seed)[0])

    def restart(self, row: int, seed: int) -> Any:
        self._is_resetting[row] = False
        options = {"reset_mask": np.arange(self.count) == row}
        return unbatch(self.spaces[0], self._envs.reset(seed=[seed] * self.count, options=options)[0])[row]  # type: ignore[arg-type]

    def step(self, actions: Sequence[Any]) -> list[EnvStep]:
        batch, rewards, terminated, truncated, infos = self._envs.step(_joined(self.spaces[1], actions))
        shown = starts = [kept_observation(each) for each in unbatch(self.spaces[0], batch)]
        was_resetting, ended = self._is_resetting, np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._is_resetting = ended
        elif self._mode is AutoresetMode.DISABLED and self.resets_at_once and ended.any():
            starts = unbatch(self.spaces[0], self._envs.reset(options={"reset_mask": ended})[0])  # type: ignore[assignment]
        outcomes = []
        for row in range(self.count):
            info, last = _info_of(infos, row), shown[row]
            if self._mode is AutoresetMode.SAME_STEP and ended[row]:
                info, last = info.get("final_info", {}), info["final_obs"]
            step = None if was_resetting[row] else (last, rewards[row], terminated[row], truncated[row], info)
            begins = was_resetting[row] or (ended[row] and self.resets_at_once)
            outcomes.append(EnvStep(step, starts[row] if begins else None))
        return outcomes


def _info_of(infos: dict[str, Any], row: int) -> dict[str, Any]:
    return {
        name: _info_of(values, row) if isinstance(values, dict) else values[row]
        for name, values in infos.items()
        if not name.startswith("_") and (f"_{name}" not in infos or infos[f"_{name}"][row])
    }


class SB3Envs:
    """Adapts a `VecEnv`, with the attributes of `GymnasiumEnvs`."""

    resets_at_once = True

    def __init__(self, envs: Any) -> None:
        self._envs, self.count = envs, envs.num_envs
        self.spaces = envs.observation_space, envs.action_space
        self.spec = envs.get_attr("spec")[0] if envs.has_attr("spec") else None
        self.description = _description(envs)
        self._has_masks = envs.has_attr("action_masks")
        self.can_restart = type(envs).__name__ in ("DummyVecEnv", "SubprocVecEnv")

    def masks(self) -> Any:
        return self._envs.env_method("action_masks") if self._has_masks else [None] * self.count

    def reset(self, seeds: list[int]) -> Any:
        if self.can_restart:
            return [self.restart(row, seed) for row, seed in enumerate(seeds)]
        self._envs.seed(seeds[0])
        return unbatch(self.spaces[0], self._envs.reset())

    def restart(self, row: int, seed: int) -> Any:
        return self._envs.env_method("reset", seed=seed, indices=[row])[0][0]

    def step(self, actions: Sequence[Any]) -> list[EnvStep]:
        batch, rewards, dones, infos = self._envs.step(_joined(self.spaces[1], actions))
        outcomes = []
        for shown, reward, done, info in zip(
            unbatch(self.spaces[0], batch), rewards, dones, infos, strict=True
        ):
            truncated = done and info.get("TimeLimit.truncated", False)
            last = info["terminal_observation"] if done else shown
            step = last, reward, done and not truncated, truncated, info
            outcomes.append(EnvStep(step, shown if done else None))
        return outcomes


Envs = GymnasiumEnvs | SB3Envs


def as_vector_env(env: Any, old_policy: Any) -> Envs | None:
    """Return None unless `env` is a vector env."""
    if isinstance(env, VectorEnv):
        return GymnasiumEnvs(env)
    sb3 = sys.modules.get("stable_baselines3.common.vec_env")
    if sb3 is None or not isinstance(env, sb3.VecEnv):
        return None
    while hasattr(old_policy, "old_policy"):
        old_policy = old_policy.old_policy
    # A model applies its own statistics and frame stack, and an objective needs the true rewards.
    own = {type(step) for step in getattr(on_raw_observations(old_policy), "preprocessing", ())}
    passed_over = (
        sb3.VecNormalize | sb3.VecFrameStack | sb3.VecTransposeImage | sb3.VecMonitor | sb3.VecCheckNan
    )
    while own & {type(step) for step in steps_of(env)} and isinstance(env, passed_over):
        env = env.venv
    if sb3.unwrap_vec_normalize(env) is not None:
        raise ValueError(
            "env is under VecNormalize, whose statistics a repair would change. Pass the env beneath it, "
            "and a model that has its statistics, as load_policy gives."
        )
    return SB3Envs(env)
