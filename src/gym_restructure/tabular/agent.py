"""The tabular agent that needs no torch. The Stable-Baselines3 classes are shells over it."""

from copy import deepcopy
from typing import Any, BinaryIO

import gymnasium as gym
import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_count, is_batch, space_from_json, space_to_json, unbatch
from gym_restructure.io.archive import Archive, PathLike, open_archive, write_archive
from gym_restructure.tabular import storage
from gym_restructure.tabular.driver import Driver
from gym_restructure.tabular.learner import LearningState
from gym_restructure.tabular.profit_sharing import ProfitSharingRule
from gym_restructure.tabular.rules import RULES, LearningRule, configured
from gym_restructure.tabular.table import INITIAL, MISSING, ROWS, SCALE, TableArrays

KIND = "tabular agent"


class TabularAgent:
    """Learns a table by `rule`, and acts on it through Stable-Baselines3's `predict`.

    Actions are `Discrete`, up to 100,000. Observations are discrete spaces, integer Boxes, or a Tuple or Dict
    of these, which may be nested here but not in the SB3 classes. The table holds only the states visited, at
    28 bytes for each legal action.

    Args:
        rule: The learning rule and its settings, such as `QRule(gamma=0.9)`.
        env: A Gymnasium env, or the pair of its observation space and its action space.
        seed: Fixes the agent's choices and the env's resets. Global random state is never touched.

    Copies and pickles leave the env behind: give them one with `set_env`.

    Example:
        >>> from gym_restructure.tabular import QRule
        >>> lake = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> agent = TabularAgent(QRule(epsilon=0.5), lake, seed=0).learn(episodes=100)
        >>> int(agent.predict(0, deterministic=True)[0])  # To the right.
        2
    """

    def __init__(
        self,
        rule: LearningRule,
        env: gym.Env[Any, Any] | tuple[Space[Any], Space[Any]],
        seed: int | None = None,
    ) -> None:
        if not isinstance(env, gym.Env | tuple):
            raise TypeError(f"env is a {type(env).__name__}: expected a Gymnasium env or a pair of spaces.")
        spaces = env if isinstance(env, tuple) else (env.observation_space, env.action_space)
        self.observation_space, self.action_space = spaces
        self.learner = LearningState(rule, *spaces, np.random.default_rng(0))
        self.last_episodes = self.learner.take_statistics()
        """The episodes that the last call of `learn` finished."""
        self._driver = None if isinstance(env, tuple) else Driver(self.learner, env)
        self.reseed(seed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_driver": None}

    def __repr__(self) -> str:
        return f"TabularAgent({self.rule}, {self.n_states:,} states, {self.num_timesteps:,} steps)"

    @property
    def rule(self) -> LearningRule:
        return self.learner.rule

    @property
    def rng(self) -> np.random.Generator:
        return self.learner.rng

    @property
    def epsilon(self) -> float:
        """The chance of a random action in the current episode."""
        return self.learner.epsilon

    @property
    def num_timesteps(self) -> int:
        return self.learner.n_steps

    @property
    def num_episodes(self) -> int:
        return self.learner.n_episodes

    @property
    def n_states(self) -> int:
        return self.learner.table.sizes[ROWS]

    @property
    def env(self) -> gym.Env[Any, Any] | None:
        return self._driver.env if self._driver else None

    def reseed(self, seed: int | None) -> None:
        """Start the random streams afresh from `seed`. With None they cannot be repeated."""
        self.seed = None if seed is None else check_count("seed", seed, least=0)
        # Each stream differs from the env's, which Gymnasium derives from the bare seed. `predict` has its
        # own, so that evaluating does not change what is learned.
        self.learner.rng, self._predict_rng = (
            np.random.default_rng(None if self.seed is None else [self.seed, stream]) for stream in (1, 2)
        )

    def env_seed(self) -> int | None:
        """The seed for resetting the env now. It moves on with the steps, so later calls meet new starts."""
        if self.seed is None or self.num_timesteps == 0:
            return self.seed
        return int(np.random.SeedSequence([self.seed, 3, self.num_timesteps]).generate_state(1)[0])

    def configure(self, **settings: Any) -> TabularAgent:
        """Change `settings`, which are fields of the rule. Setting `epsilon` restarts its schedule."""
        learner = self.learner
        learner.rule = configured(learner.rule, **settings)
        if "epsilon" in settings:
            learner.schedule_start = learner.n_episodes
        if "initial_value" in settings:
            learner.table.scalars[INITIAL] = learner.rule.initial_value * self._scale(of_values=True)
        learner.count_episodes(0)
        return self

    def set_env(self, env: gym.Env[Any, Any], force_reset: bool = True) -> TabularAgent:
        """Learn on `env` from now on. Pass `force_reset=False` if it stands where the last one did."""
        if not isinstance(env, gym.Env):
            raise TypeError(f"env is a {type(env).__name__}: expected a single Gymnasium env.")
        self.check_spaces(env)
        self._driver = Driver(self.learner, env)
        self._driver.has_reset = not force_reset
        if force_reset:
            self.learner.traces[0].clear()
        return self

    def check_spaces(self, env: Any) -> None:
        """Refuse an `env` whose spaces are not the agent's."""
        for name in ("observation_space", "action_space"):
            if getattr(self, name) != getattr(env, name):
                raise ValueError(
                    f"The agent's {name} is {getattr(self, name)}, but the env's is {getattr(env, name)}."
                )

    def copy(self, seed: int | None = None) -> TabularAgent:
        """Return an independent agent without an env. A `seed` gives it random streams of its own."""
        copied = deepcopy(self)
        if seed is not None:
            copied.reseed(seed)
        return copied

    def learn(
        self,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        resume: bool = False,
        compiled: bool | None = None,
    ) -> TabularAgent:
        """Learn for that many steps or episodes, whichever ends first.

        Once a process has asked for 50,000 steps, the whole loop is compiled by numba, if all of these hold
        and none of the code is modified:
        - The env is BlocksWorld, the discrete GiantSwing on numba, Taxi (without the fickle passenger),
          FrozenLake, CliffWalking, or one that defines `compiled_dynamics()`: see `Dynamics` in `loop.py`.
          There is one env, with no window.
        - The wrappers are those of `gym.make`, a plain `Monitor`, or a gate that has rules, a stock old
          policy without memory, and no `skip_trusted`.
        - In SB3, the callbacks are its own for evaluation, checkpoints, progress or every n steps.

        Otherwise the env is stepped, and after 200,000 steps the rule alone is compiled.

        Args:
            steps: The most env steps to take.
            episodes: The most episodes to finish.
            resume: Go on with the episode under way, instead of resetting the env. Nobody else may have
                used the env since the last call.
            compiled: True insists on the compiled loop and False compiles nothing. The result is the same.
        """
        if steps is None and episodes is None:
            raise ValueError("Say how long to learn: pass steps, episodes or both.")
        steps = None if steps is None else check_count("steps", steps, least=0)
        episodes = None if episodes is None else check_count("episodes", episodes, least=0)
        if self._driver is None:
            raise ValueError("The agent has no env to learn on: call set_env first.")
        try:
            if not (resume and (self._driver.has_reset or self.learner.is_running(0))):
                self._driver.reset(self.env_seed())
            self._driver.run(steps, episodes, compiled)
        except BaseException:
            # The env may be a step ahead of the trace.
            self.learner.traces[0].clear()
            raise
        finally:
            self.last_episodes = self.learner.take_statistics()
        return self

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """Return the action for an observation, or the actions for a batch. The table is only read.

        Without `action_masks`, the choice is among the actions that were legal in that state while learning.

        In a state never met, `deterministic=True` gives the first legal action.

        Args:
            observation: One observation, or a batch as a VecEnv gives it.
            state: Unused. SB3's tools pass it.
            episode_start: Likewise.
            deterministic: Take the best action, and do not explore.
            action_masks: The legal actions, as truth values; for a batch, a row for each.
        """
        space = self.observation_space
        shape = () if type(observation) is int else getattr(observation, "shape", "none")
        if shape == space.shape or not is_batch(space, observation):
            return np.int64(self._choose(observation, action_masks, deterministic)), None
        batch = unbatch(space, observation)
        masks = [None] * len(batch) if action_masks is None else np.reshape(action_masks, (len(batch), -1))
        return np.array([self._choose(*each, deterministic) for each in zip(batch, masks, strict=True)]), None

    def _choose(self, observation: Any, mask: Any, deterministic: bool) -> int:
        learner = self.learner
        table, row = learner.table, learner.find_row(learner.keys.of(observation))
        if row == MISSING:
            legal = learner.legal_actions(mask)
            return (
                learner.first_action
                + legal[0 if deterministic else int(self._predict_rng.random() * len(legal))]
            )
        if mask is not None:
            legal = learner.legal_actions(mask)
            if table.action[table.first[row] : table.stop[row]].tolist() != legal:
                table, row = table.excerpt(row, legal), 0
        if deterministic:
            return learner.first_action + learner.rule.best(table, row)
        return learner.first_action + learner.rule.choose(
            table, row, learner.epsilon, self._predict_rng.random()
        )

    def _excerpt(self, observation: Any) -> TableArrays:
        learner = self.learner
        return learner.table.excerpt(learner.find_row(learner.keys.of(observation)), learner.all_actions)

    def _scale(self, of_values: bool) -> float:
        # Forgetting fades the values under the paper's profit sharing, and the visits under ours.
        return (
            self.learner.table.scalars[SCALE]
            if isinstance(self.rule, ProfitSharingRule) == of_values
            else 1.0
        )

    def values(self, observation: Any) -> NDArray[np.float64]:
        """Return each action's Q-value at an `observation`, or its weight under profit sharing."""
        return np.array(self._excerpt(observation).value) / self._scale(of_values=True)

    def visits(self, observation: Any) -> NDArray[np.float64]:
        """Return how often each action was updated at an `observation`, less what has been forgotten."""
        return np.array(self._excerpt(observation).visits) / self._scale(of_values=False)

    def counts(self, observation: Any) -> NDArray[np.float64]:
        """Return LS-Q's C-table at an `observation`: each action's counts as the greedy one and not."""
        excerpt = self._excerpt(observation)
        return 1.0 + np.column_stack([excerpt.extra, np.subtract(excerpt.visits, excerpt.extra)])

    def preferences(self, observation: Any) -> NDArray[np.float64]:
        """Return the numbers that rank the actions at an `observation`. Illegal ones get -inf."""
        learner = self.learner
        table, row = learner.table, learner.find_row(learner.keys.of(observation))
        if row == MISSING:
            table, row = self._excerpt(observation), 0
        preferences = np.full(table.n_actions, -np.inf)
        for entry in range(table.first[row], table.stop[row]):
            preferences[table.action[entry]] = learner.rule.preference(table, row, entry)
        return preferences

    def to_archive(self) -> Archive:
        learner, arrays = storage.dump(self.learner)
        data = {
            "rule": type(self.rule).__name__,
            "settings": self.rule._asdict(),
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "seed": self.seed,
            "predict_rng": self._predict_rng.bit_generator.state,
            "learner": learner,
        }
        return Archive(KIND, data, arrays)

    @classmethod
    def from_archive(cls, archive: Archive) -> TabularAgent:
        data = archive.data
        spaces = space_from_json(data["observation_space"]), space_from_json(data["action_space"])
        agent = cls(RULES[data["rule"]](**data["settings"]), spaces, data["seed"])
        agent._predict_rng.bit_generator.state = data["predict_rng"]
        storage.restore(agent.learner, data["learner"], archive.arrays)
        return agent

    def save(self, path: PathLike | BinaryIO) -> None:
        """Write the agent, without its env and with no pickle, to a `path` or an open binary file."""
        write_archive(path, self.to_archive())

    @classmethod
    def load(cls, path: PathLike | BinaryIO, env: gym.Env[Any, Any] | None = None) -> TabularAgent:
        """Read what `save` wrote to `path`, which runs no code. Give an `env` to go on learning."""
        with open_archive(path, KIND) as archive:
            agent = cls.from_archive(archive)
        return agent if env is None else agent.set_env(env)
