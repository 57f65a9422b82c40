"""Playing many episodes in a twin: a few side by side for each call of the policy, and on every core."""

import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode, Runner, kept_observation
from gym_restructure.core.policies import Actor, mask_reader
from gym_restructure.fixes import Fix, FixedPolicy
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log

Batch = tuple[Fix, Sequence[int]]
"""A fix, and the seeds of episodes that it plays side by side."""


class Scores(NamedTuple):
    """For each episode: the objective's score, the return, its length, whether the env ended it, and
    the mean reward of its last quarter.
    """

    scores: NDArray[np.float64]
    returns: NDArray[np.float64]
    lengths: NDArray[np.float64]
    terminated: NDArray[np.float64]
    last_rewards: NDArray[np.float64]


class _Stage:
    """All that it takes to play. A worker process builds it once, and keeps its envs."""

    def __init__(self, log: Log, make_env: Any) -> None:
        assert log.offline is not None
        self.old_policy, self.make_env = log.offline.policy, make_env
        self.describer, self.limits, self.objective = log.describer, log.limits, log.objective
        self.envs: list[gym.Env[Any, Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "envs": []}

    def policy(self, fix: Fix) -> FixedPolicy:
        return FixedPolicy(self.old_policy, fix, self.describer, self.limits)

    def play(self, fix: Fix, seeds: Sequence[int], max_steps: int) -> NDArray[np.float64]:
        """Return a row of `Scores` for each seed."""
        self.envs += [self.make_env() for _ in seeds[len(self.envs) :]]
        envs, actor = self.envs[: len(seeds)], Actor(self.policy(fix), self.describer.action_space)
        observations = [
            kept_observation(env.reset(seed=seed)[0]) for env, seed in zip(envs, seeds, strict=True)
        ]
        episodes = [Episode([observation]) for observation in observations]
        read_masks, is_judged = [mask_reader(env) for env in envs], self.objective.is_success
        has_masks, states, running = read_masks[0]() is not None, None, list(range(len(seeds)))
        masks = [read() for read in read_masks]
        # An episode that is over keeps its row, so that a fix may tell the rows apart.
        while running and len(episodes[running[0]].rewards) < max_steps:
            actions, states = actor.act_batch(observations, masks if has_masks else None, states)
            actions = actions.tolist() if actions.ndim == 1 else actions
            for row in running:
                episode, step = episodes[row], envs[row].step(actions[row])
                if is_judged:
                    episode.record(actions[row], masks[row], step)
                else:
                    episode.rewards.append(float(step[1]))
                    episode.terminated, episode.truncated = step[2:4]
                if not episode.finished:
                    observations[row], masks[row] = step[0], read_masks[row]()
            running = [row for row in running if not episodes[row].finished]
        for row in running:
            episodes[row].truncated = True
        return np.array(
            [
                (
                    self.objective.score(e),
                    e.total_reward,
                    len(e.rewards),
                    e.terminated,
                    np.mean(e.rewards[len(e.rewards) * 3 // 4 :]),
                )
                for e in episodes
            ]
        )


_stage_in_worker: dict[str, _Stage] = {}


def _play_in_worker(name: str, pickled: bytes, batches: Sequence[Batch], max_steps: int) -> list[Any]:
    if name not in _stage_in_worker:
        _stage_in_worker.clear()
        _stage_in_worker[name] = cloudpickle.loads(pickled)
    return [_stage_in_worker[name].play(*batch, max_steps) for batch in batches]


class TwinTrials:
    """Plays fixes around a copy of the old policy, and counts the steps as free.

    Args:
        make_env: Makes a twin, or a copy of the old env.
    """

    def __init__(self, log: Log, make_env: Any) -> None:
        self.log, self.env, self._stage = log, make_env(), _Stage(log, make_env)
        self.old_policy, self.policy = self._stage.old_policy, self._stage.policy
        self.longest = log.max_episode_steps or constants.LONGEST_FREE_EPISODE
        # Any other policy may keep a state inside itself.
        self.width = constants.SIDE_BY_SIDE if log.old.takes_batches else 1
        self._name, self._last_steps = uuid.uuid4().hex, 0.0

    def episode(self, fix: Fix, max_steps: int | None = None) -> Episode:
        actor = Actor(self.policy(fix), self.env.action_space)
        episode = Runner(self.env).play(actor, self.log.fresh_seed(), max_steps=max_steps or self.longest)
        self.log.free_steps += len(episode)
        return episode

    def scores(self, fix: Fix, seeds: Sequence[int]) -> Scores:
        return self.play(
            [(fix, seeds[first : first + self.width]) for first in range(0, len(seeds), self.width)]
        )

    def play(self, batches: Sequence[Batch], max_steps: int | None = None) -> Scores:
        """Play batches of at most `width` episodes. The number of workers does not change the result."""
        log, max_steps = self.log, max_steps or self.longest
        # Workers take a second or two to start, and each batch has to be sent to them.
        is_large = len(batches) > 1 and self._last_steps >= constants.STEPS_WORTH_SENDING
        rows = None
        if is_large and log.free_steps >= constants.STEPS_BEFORE_WORKERS and (log.jobs != 1 or log.scheduler):
            rows = self._on_workers(batches, max_steps)
        result = Scores(*np.vstack(rows or [self._stage.play(*batch, max_steps) for batch in batches]).T)
        self._last_steps = result.lengths.sum()
        log.free_steps += int(self._last_steps)
        return result

    def _on_workers(self, batches: Sequence[Batch], max_steps: int) -> list[Any] | None:
        import joblib

        log = self.log
        try:
            pickled = cloudpickle.dumps(self._stage)
        except Exception:  # The user's code may hold what cannot be sent, such as a lock.
            log.jobs, log.scheduler = 1, None
            return None
        with _backend(log.scheduler):
            count = min(joblib.effective_n_jobs(-1 if log.scheduler else log.jobs), len(batches))
            task = joblib.delayed(_play_in_worker)
            shares = joblib.Parallel(count)(
                task(self._name, pickled, batches[first::count], max_steps) for first in range(count)
            )
        return [shares[index % count][index // count] for index in range(len(batches))]


def _backend(scheduler: str | None) -> AbstractContextManager[Any]:
    import joblib

    stack = ExitStack()
    if scheduler is not None:
        try:
            from distributed import Client
        except ImportError as error:
            raise ImportError('scheduler= needs: pip install "gym-restructure[dask]"') from error
        stack.enter_context(Client(scheduler))
        stack.enter_context(joblib.parallel_config(backend="dask"))
    return stack
