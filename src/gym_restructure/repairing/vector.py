"""Running a session in a vector env, Gymnasium's or SB3's.

The envs step together and reset themselves, so none can stand idle, be seeded or be cut short. Each plays
whole episodes, and takes the next request when its own ends.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_restructure.core.episodes import Episode, kept_observation
from gym_restructure.core.spaces import unbatch
from gym_restructure.repairing.requests import Request
from gym_restructure.repairing.session import RepairSession


class Outcome(NamedTuple):
    """What one env did in a step: `step`'s five values unless it only reset, and its next episode's start."""

    step: tuple[Any, ...] | None
    start: Any = None


class GymnasiumEnvs:
    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self._envs, self.count = envs, envs.num_envs
        self.spaces = envs.single_observation_space, envs.single_action_space
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._is_resetting = np.zeros(self.count, dtype=bool)
        spec = envs.spec or next(iter(self._each("spec")), None)
        self.reward_threshold = spec.reward_threshold if spec else None
        self._has_masks = all(self._each("has_wrapper_attr", "action_masks") or [False])

    def _each(self, name: str, *arguments: Any) -> Any:
        call = getattr(self._envs.unwrapped, "call", None)
        return () if call is None else call(name, *arguments)

    def masks(self) -> Any:
        return self._each("action_masks") if self._has_masks else None

    def reset(self, seed: int) -> Any:
        return unbatch(self.spaces[0], self._envs.reset(seed=seed)[0])

    def step(self, actions: Any) -> Iterator[Outcome]:
        batch, rewards, terminated, truncated, infos = self._envs.step(actions)
        shown = starts = [kept_observation(each) for each in unbatch(self.spaces[0], batch)]
        was_resetting, ended = self._is_resetting, np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._is_resetting = ended
        elif self._mode is AutoresetMode.DISABLED and ended.any():
            starts = unbatch(self.spaces[0], self._envs.reset(options={"reset_mask": ended})[0])  # type: ignore[assignment]
        for row in range(self.count):
            info, last = _info_of(infos, row), shown[row]
            if self._mode is AutoresetMode.SAME_STEP and ended[row]:
                info, last = info.get("final_info", {}), info["final_obs"]
            step = None if was_resetting[row] else (last, rewards[row], terminated[row], truncated[row], info)
            begins = was_resetting[row] or (ended[row] and self._mode is not AutoresetMode.NEXT_STEP)
            yield Outcome(step, starts[row] if begins else None)


def _info_of(infos: dict[str, Any], row: int) -> dict[str, Any]:
    return {
        name: _info_of(values, row) if isinstance(values, dict) else values[row]
        for name, values in infos.items()
        if f"_{name}" in infos and infos[f"_{name}"][row]
    }


class SB3Envs:
    def __init__(self, envs: Any) -> None:
        self._envs, self.count = envs, envs.num_envs
        self.spaces = envs.observation_space, envs.action_space
        spec = envs.get_attr("spec")[0]
        self.reward_threshold = spec.reward_threshold if spec else None
        self._has_masks = envs.has_attr("action_masks")

    def masks(self) -> Any:
        return self._envs.env_method("action_masks") if self._has_masks else None

    def reset(self, seed: int) -> Any:
        self._envs.seed(seed)
        return unbatch(self.spaces[0], self._envs.reset())

    def step(self, actions: Any) -> Iterator[Outcome]:
        batch, rewards, dones, infos = self._envs.step(actions)
        for shown, reward, done, info in zip(
            unbatch(self.spaces[0], batch), rewards, dones, infos, strict=True
        ):
            truncated = done and info.get("TimeLimit.truncated", False)
            last = info["terminal_observation"] if done else shown
            yield Outcome((last, reward, done and not truncated, truncated, info), shown if done else None)


def as_vector_env(env: Any, old_policy: Any) -> GymnasiumEnvs | SB3Envs | None:
    """Return None unless `env` is a vector env."""
    if isinstance(env, VectorEnv):
        return GymnasiumEnvs(env)
    sb3 = sys.modules.get("stable_baselines3.common.vec_env")
    if sb3 is None or not isinstance(env, sb3.VecEnv):
        return None
    # A model applies its own statistics and frame stack, and an objective needs the true rewards.
    is_model = hasattr(old_policy, "get_vec_normalize_env") or hasattr(old_policy, "preprocessing")
    own_steps = getattr(old_policy, "preprocessing", None) or getattr(old_policy, "env", None)
    while (
        is_model
        and own_steps
        and isinstance(env, sb3.VecNormalize | sb3.VecFrameStack | sb3.VecTransposeImage)
    ):
        env = env.venv
    if sb3.unwrap_vec_normalize(env) is not None:
        raise ValueError(
            "env is under VecNormalize, whose statistics a repair would change. Pass the env beneath it, "
            "and a model that has its statistics, as load_policy gives."
        )
    return SB3Envs(env)


def drive_in_parallel(
    session: RepairSession, envs: GymnasiumEnvs | SB3Envs, progress: Callable[[int, str], None]
) -> None:
    requests: list[Request | None] = [None] * envs.count
    episodes: list[Episode | None] = [None] * envs.count
    if not (first := session.ask_many(envs.count)):
        return
    episodes = [Episode([kept_observation(start)]) for start in envs.reset(first[0].seed)]
    try:
        while _assign(session, requests, episodes):
            masks = envs.masks()
            masks = [None] * envs.count if masks is None else [np.array(mask, dtype=bool) for mask in masks]
            # An env that is about to reset ignores its action.
            chosen = {
                row: request.policy(episode.observations[-1], masks[row])
                for row, (request, episode) in enumerate(zip(requests, episodes, strict=True))
                if request is not None and episode is not None
            }
            empty: Any = create_empty_array(envs.spaces[1], envs.count)
            ignored = unbatch(envs.spaces[1], empty)[0]
            actions = concatenate(
                envs.spaces[1], [chosen.get(row, ignored) for row in range(envs.count)], empty
            )
            for row, (step, start) in enumerate(list(envs.step(actions))):
                request, episode = requests[row], episodes[row]
                if step is not None and request is not None and episode is not None:
                    episode.record(chosen[row], masks[row], step)
                    if episode.finished:
                        requests[row] = episodes[row] = None
                        session.tell(episode, request)
                        progress(session.steps, request.purpose)
                if start is not None:
                    episodes[row] = Episode([kept_observation(start)])
    except BaseException:
        running = [episode for episode in episodes if episode is not None]
        session.lose(sum(map(len, running)), len(running))
        raise
    for request, episode in zip(requests, episodes, strict=True):
        if episode is not None:
            session.lose(0) if request is None else session.tell(episode, request)


def _assign(session: RepairSession, requests: list[Request | None], episodes: list[Episode | None]) -> bool:
    """Give each env that is at a start a request. Say whether all can take another step."""
    running = [row for row, episode in enumerate(episodes) if episode is not None]
    if idle := [row for row in running if requests[row] is None]:
        fresh = [each for each in session.ask_many(len(requests)) if each not in requests]
        for row, request in zip(idle, fresh, strict=False):
            requests[row] = request
        if len(fresh) < len(idle):
            session.stop(session.limit or "The limits left too little for every env to play another episode.")
            return False
    if session.steps + sum(len(episodes[row] or ()) + 1 for row in running) > session.budget or session.limit:
        session.stop(session.limit or "The budget ran out.")
        return False
    return True
