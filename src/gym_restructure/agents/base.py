"""Stable-Baselines3's interface over a `TabularAgent`."""

import time
from typing import Any, BinaryIO, ClassVar, Self

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import is_wrapped, unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from gym_restructure.agents.idle import NEVER, count_idle_steps, idle_steps
from gym_restructure.agents.vec_drivers import DummyVecEnvDriver, VecEnvDriver
from gym_restructure.core.spaces import Components, check_count, space_from_json, space_to_json
from gym_restructure.io.archive import Archive, PathLike, open_archive, write_archive
from gym_restructure.tabular import LearningRule, TabularAgent
from gym_restructure.tabular.agent import KIND
from gym_restructure.tabular.driver import Driver

LONGEST_STRETCH = 2**20
"""The most steps taken between two updates of the statistics."""


def _setting(name: str) -> property:
    """Return an attribute that stands for a field of the rule."""

    def read(model: TabularAlgorithm) -> Any:
        value = getattr(model.core.rule, name)
        return model.core.epsilon if name == "epsilon" else value

    def write(model: TabularAlgorithm, value: Any) -> None:
        # SB3's constructor sets a learning rate before there is a rule.
        if hasattr(model, "core"):
            model.core.configure(**{name: value})

    return property(read, write)


def _replaced_space(name: str, saved: dict[str, Any], space: gym.Space[Any]) -> dict[str, Any]:
    """A table's keys are the observations' own values, so it stays true under other bounds."""
    own = space_from_json(saved)
    if own != space and (name == "action_space" or Components(own).names != Components(space).names):
        raise ValueError(f"The table was learned for the {name} {own}, and cannot be read for {space}.")
    return space_to_json(space)


class TabularAlgorithm(BaseAlgorithm):
    """A tabular learner that works wherever an SB3 algorithm does.

    Settings are numbers, not SB3 schedules. Time limits bootstrap. Evaluating changes nothing that is
    learned.

    Args:
        policy: Always `"TabularPolicy"`.
        env: An env, its id, or a VecEnv.
        preset: The settings to start from: `"default"` or `"paper"`.
        seed: Fixes the agent's choices and the env's resets. Global random state is never touched.
        verbose: 1 prints SB3's table of statistics while learning.
        tensorboard_log: A folder for TensorBoard's files.
        stats_window_size: The episodes over which the logged means are taken.
        device: Accepted for SB3's sake. A table lives on the CPU.
        **settings: Fields of the learning rule. They are attributes too, and can be set at any time.
    """

    policy_aliases: ClassVar[dict[str, Any]] = {"TabularPolicy": TabularAgent}
    presets: ClassVar[dict[str, LearningRule]]
    core: TabularAgent
    """The same learner without SB3."""

    def __init__(
        self,
        policy: str,
        env: GymEnv | str,
        *,
        preset: str = "default",
        seed: int | None = None,
        verbose: int = 0,
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
        device: Any = "cpu",
        _core: TabularAgent | None = None,
        **settings: Any,
    ) -> None:
        if policy != "TabularPolicy":
            raise ValueError(f"policy={policy!r} is not allowed: expected 'TabularPolicy'.")
        if preset not in self.presets:
            raise ValueError(f"preset={preset!r} is not allowed: expected one of {list(self.presets)}.")
        if env is None and _core is None:
            raise ValueError("env=None is not allowed: a new agent needs an env, an env's id or a VecEnv.")
        super().__init__(
            policy,
            env,
            learning_rate=0.0,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device="cpu",
            support_multi_env=True,
            seed=seed,
        )
        # The rule holds the learning rate, if it has one.
        vars(self).pop("learning_rate", None)
        self._adopt(
            _core or TabularAgent(self.presets[preset], (self.observation_space, self.action_space), seed)
        )
        self.core.configure(**settings)

    def __init_subclass__(cls) -> None:
        for rule in vars(cls).get("presets", {}).values():
            for name in rule._fields:
                setattr(cls, name, _setting(name))

    def _adopt(self, core: TabularAgent) -> None:
        if type(core.rule) not in map(type, self.presets.values()):
            raise ValueError(
                f"{type(self).__name__} cannot take over an agent that learns by {type(core.rule).__name__}."
            )
        if self.env is not None:
            core.check_spaces(self.env)
        self.core = self.policy = core  # type: ignore[assignment]
        self.observation_space, self.action_space = core.observation_space, core.action_space
        self._driver: Driver | None = None

    def _setup_model(self) -> None:
        """The constructor has built the table."""

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        # Unlike SB3's, this transposes no images: that would reorder the table's keys.
        if isinstance(env, VecEnv):
            normalizer = unwrap_vec_normalize(env)
            if normalizer is not None and normalizer.norm_obs:
                raise ValueError("A table cannot be indexed by normalised observations: pass norm_obs=False.")
            return env
        if not isinstance(env, gym.Env):
            raise TypeError(f"env is a {type(env).__name__}: expected a Gymnasium env or an SB3 VecEnv.")
        return DummyVecEnv([lambda: env if is_wrapped(env, Monitor) else Monitor(env)])

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Learn on another env from now on. Pass `force_reset=False` if it stands where the last did."""
        wrapped = self._wrap_env(env)
        self.core.check_spaces(wrapped)
        self.env, self.n_envs, self._driver = wrapped, wrapped.num_envs, None
        self._vec_normalize_env = unwrap_vec_normalize(wrapped)
        learner = self.core.learner
        if (
            force_reset
            or len(learner.traces) != self.n_envs
            or not all(map(learner.is_running, range(self.n_envs)))
        ):
            self._last_obs = None
            return
        # SB3 takes any value but None to mean that episodes are under way. The traces know where they stand.
        self._last_obs = np.empty(0)
        if isinstance(env, gym.Env) and not is_wrapped(env, Monitor):
            wrapped.envs[0].needs_reset = False  # type: ignore[attr-defined]

    def set_random_seed(self, seed: int | None = None) -> None:
        if seed is not None:
            self.core.reseed(seed)
            self.seed = seed

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """As `TabularAgent.predict`: SB3's, with MaskablePPO's `action_masks`."""
        return self.core.predict(observation, state, episode_start, deterministic, action_masks)

    def learn(
        self,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int | None = 100,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Learn as any SB3 algorithm does. `log_interval` counts episodes, and a rollout is an episode."""
        if self.env is None:
            raise ValueError("The agent has no env to learn on: call set_env, or pass env= to load.")
        if isinstance(total_timesteps, float) and total_timesteps.is_integer():
            total_timesteps = int(total_timesteps)
        total_timesteps = check_count("total_timesteps", total_timesteps, least=0)
        learner = self.core.learner
        vec_driver = (
            DummyVecEnvDriver(learner, self.env)
            if type(self.env) is DummyVecEnv
            else VecEnvDriver(learner, self.env)
        )
        resets = reset_num_timesteps or self._last_obs is None
        if resets and self.core.seed is not None:
            self.env.seed(self.core.env_seed())
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        if not self.logger.output_formats:
            log_interval = None
        try:
            vec_driver.begin(self._last_obs) if resets else vec_driver.refresh()
            callback.on_training_start(locals(), globals())
            callback.on_rollout_start()
            self._collect(vec_driver, callback, total_timesteps, log_interval)
        except BaseException:
            # The envs may be a step ahead of the traces.
            self._last_obs = None
            raise
        callback.on_rollout_end()
        if log_interval is not None:
            self.dump_logs()
        callback.on_training_end()
        return self

    def _collect(
        self, vec_driver: VecEnvDriver, callback: BaseCallback, total_timesteps: int, log_interval: int | None
    ) -> None:
        idle = (
            idle_steps(callback) if isinstance(vec_driver, DummyVecEnvDriver) and self.n_envs == 1 else NEVER
        )
        if idle == NEVER:
            self.core.learner.expect(total_timesteps - self.num_timesteps)
        while self.num_timesteps < total_timesteps:
            episodes_before = self._episode_num
            idle = NEVER if idle == NEVER else idle_steps(callback)
            if idle > 0 and isinstance(vec_driver, DummyVecEnvDriver):
                steps = min(idle, total_timesteps - self.num_timesteps, LONGEST_STRETCH)
                episodes = log_interval and log_interval - self._episode_num % log_interval
                count_idle_steps(callback, self._run_unobserved(vec_driver, steps, episodes or None))
            elif not self._step_observed(vec_driver, callback):
                break
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            if log_interval and self._episode_num // log_interval > episodes_before // log_interval:
                self.dump_logs()

    def _step_observed(self, vec_driver: VecEnvDriver, callback: BaseCallback) -> bool:
        """Take one step in every env and show it to the callback. Return whether to go on."""
        actions, new_obs, rewards, dones, infos = vec_driver.step()
        self._last_obs = new_obs
        self.num_timesteps += self.n_envs
        ended = dones.tolist().count(True)
        if ended:
            self._update_info_buffer(infos, dones)
            self._episode_num += ended
            self.core.learner.drop_statistics()
        callback.update_locals(
            {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
        )
        if not callback.on_step():
            return False
        if ended:
            callback.on_rollout_end()
            callback.on_rollout_start()
        return True

    def _run_unobserved(self, vec_driver: DummyVecEnvDriver, steps: int, episodes: int | None) -> int:
        """Take steps that no callback needs to see, compiled if possible, and return their number."""
        learner, env = self.core.learner, vec_driver.env.envs[0]
        if self._driver is None or self._driver.env is not env:
            self._driver = Driver(learner, env)
        monitor: Any = unwrap_wrapper(env, Monitor)
        start, monitored = learner.n_steps, len(monitor.episode_lengths) if monitor else 0
        self._driver.run(steps, episodes, None)
        if not learner.is_running(0):
            self._driver.reset()
        self._last_obs = vec_driver.batch([self._driver.observation()])
        self.num_timesteps += learner.n_steps - start
        statistics, window = learner.take_statistics(), self._stats_window_size
        self._episode_num += len(statistics.returns)
        infos: list[dict[str, Any]] = [
            {"is_success": bool(success)} for success in statistics.successes[-window:] if success >= 0
        ]
        if monitor:
            # As in SB3, the returns are the Monitor's, which may lie beneath a wrapper that changes rewards.
            recent = range(
                max(monitored, len(monitor.episode_lengths) - window), len(monitor.episode_lengths)
            )
            columns = {"r": monitor.episode_returns, "l": monitor.episode_lengths, "t": monitor.episode_times}
            infos += [
                {"episode": {name: round(values[i], 6) for name, values in columns.items()}} for i in recent
            ]
        self._update_info_buffer(infos, np.ones(len(infos), bool))
        return learner.n_steps - start

    def dump_logs(self) -> None:
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        if "epsilon" in self.core.rule._fields:
            self.logger.record("rollout/exploration_rate", self.core.epsilon)
        self.logger.record("train/n_states", self.core.n_states)
        self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def get_parameters(self) -> dict[str, dict[str, Any]]:
        return {"policy": self.core.to_archive()._asdict()}

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """Take over the table of a saved file, or of another model's `get_parameters()`, with its rule."""
        if isinstance(load_path_or_dict, dict):
            core = TabularAgent.from_archive(Archive(**load_path_or_dict["policy"]))
        else:
            core = TabularAgent.load(load_path_or_dict)
        self.core.check_spaces(core)
        self._adopt(core)
        self._last_obs = None

    def save(self, path: PathLike | BinaryIO, exclude: Any = None, include: Any = None) -> None:  # type: ignore[override]
        """Write the agent atomically, with no pickle. `TabularAgent.load` reads the same file without SB3."""
        archive = self.core.to_archive()
        archive.data["sb3"] = {"num_timesteps": self.num_timesteps, "episodes": self._episode_num}
        write_archive(path, archive)

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: PathLike | BinaryIO,
        env: GymEnv | None = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Read a saved agent, which runs no code. `kwargs` are the constructor's, such as `epsilon`.

        As in SB3, `custom_objects={"observation_space": ...}` lets it go on in an env with wider bounds.

        The file holds the table, the settings, the random streams and the episodes under way. To go on
        exactly as if never stopped, pass the env as it stood with `force_reset=False`, and then call
        `learn(n, reset_num_timesteps=False)`. With a fresh env, a seeded agent's `learn(n)` is the same after
        loading as it would have been without. Epsilon's schedule runs on until `epsilon` is set.
        """
        with open_archive(path, KIND) as archive:
            for name in {"observation_space", "action_space"} & (custom_objects or {}).keys():
                archive.data[name] = _replaced_space(name, archive.data[name], (custom_objects or {})[name])
            core = TabularAgent.from_archive(archive)
            counts = archive.data.get(
                "sb3", {"num_timesteps": core.num_timesteps, "episodes": core.num_episodes}
            )
            steps, episodes = (check_count(name, counts[name], 0) for name in ("num_timesteps", "episodes"))
        # SB3's tools pass stand-ins for PPO's and DQN's pickled schedules here, which a table does not have.
        settings = {
            name: value for name, value in (custom_objects or {}).items() if name in core.rule._fields
        }
        model = cls("TabularPolicy", None, _core=core, **(settings | kwargs))  # type: ignore[arg-type]
        model.num_timesteps, model._episode_num, model.n_envs = steps, episodes, len(core.learner.traces)
        model.set_random_seed(model.seed)
        model.seed = core.seed
        if env is not None:
            model.set_env(env, force_reset)
        return model
