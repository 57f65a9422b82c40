"""Playing many episodes in a twin: a few side by side for each call of the policy, and on every core."""

import itertools
import math
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from gym_restructure.core.episodes import Episode, Runner, kept_observation
from gym_restructure.core.policies import Actor, mask_reader
from gym_restructure.core.spaces import copied
from gym_restructure.fixes import Fix, FixedPolicy, chain
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.gradient import NoisyResidual, Rollout


class _Stage:
    """All that it takes to play. A worker process builds it once, and keeps its envs."""

    def __init__(self, log: Log, make_env: Any) -> None:
        assert log.offline is not None
        self.old_policy, self.make_env = log.offline.policy, make_env
        self.describer, self.limits, self.objective = log.describer, log.limits, log.objective
        self.longest = log.max_episode_steps or constants.LONGEST_FREE_EPISODE
        self.envs: list[gym.Env[Any, Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "envs": []}

    def policy(self, fix: Fix) -> FixedPolicy:
        return FixedPolicy(self.old_policy, fix, self.describer, self.limits)

    def scores(self, fix: Fix, seeds: Sequence[int]) -> list[tuple[float, int]]:
        """The score and the length of an episode from each seed."""
        return [
            (self.objective.score(each), len(each.rewards)) for each in self._play(fix, seeds, self.longest)
        ]

    def rollouts(
        self, base: Fix, explorer: NoisyResidual, seeds: Sequence[int], max_steps: int
    ) -> list[Rollout]:
        episodes, objective = self._play(chain(base, explorer), seeds, max_steps), self.objective
        successes = [objective.succeeded(each) if objective.is_success else None for each in episodes]
        return explorer.rollouts(episodes, successes)

    def _play(self, fix: Fix, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """Play side by side. Where only the return counts, an episode keeps just its rewards and its end."""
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
                episode, step = episodes[row], envs[row].step(copied(actions[row]))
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
        return episodes


_worker = threading.local()
"""The threads of a Dask worker must not step one another's envs."""


def _play_in_worker(name: str, pickled: bytes, task: Callable[..., Any], batches: Sequence[Any]) -> list[Any]:
    if getattr(_worker, "name", None) != name:
        _worker.name, _worker.stage = name, cloudpickle.loads(pickled)
    return [task(_worker.stage, *batch) for batch in batches]


class TwinTrials:
    """Plays fixes around a copy of the old policy, and counts the steps as free.

    Args:
        make_env: Makes a twin, or a copy of the old env.
    """

    def __init__(self, log: Log, make_env: Any) -> None:
        self.log, self.env, self._stage = log, make_env(), _Stage(log, make_env)
        self.old_policy, self.policy = self._stage.old_policy, self._stage.policy
        # Any other policy may keep a state inside itself.
        self.width = constants.SIDE_BY_SIDE if log.old.takes_batches else 1
        self._can_end_early, self._rounds = False, itertools.count()
        self._name, self._last_steps, self._last_length = uuid.uuid4().hex, 0, float(self._stage.longest)

    def episode(self, fix: Fix, max_steps: int | None = None) -> Episode:
        actor = Actor(self.policy(fix), self.env.action_space)
        episode = Runner(self.env).play(
            actor, self.log.fresh_seed(), max_steps=max_steps or self._stage.longest
        )
        self.log.free_steps += len(episode)
        return episode

    def scores(self, fix: Fix, seeds: Sequence[int]) -> list[float]:
        """The objective's score of an episode from each seed."""
        batches = [(fix, seeds[first : first + self.width]) for first in range(0, len(seeds), self.width)]
        scores, lengths = zip(*self._run(_Stage.scores, batches), strict=True)
        self._count(lengths)
        return list(scores)

    def explore(self, base: Fix, new_explorer: Callable[[], NoisyResidual], steps: int) -> list[Rollout]:
        """Play for about `steps` steps, in at least two batches."""
        # Where nothing ends an episode, many first parts teach more than a few whole ones do.
        is_cut = (
            not (self._can_end_early or self.log.objective.is_success)
            and next(self._rounds) % constants.WHOLE_EVERY
        )
        horizon = constants.SHORT_HORIZON if is_cut else self._stage.longest
        episodes = steps / min(self._last_length if self._can_end_early else math.inf, horizon)
        count = max(round(episodes / self.width), 2)
        width = int(np.clip(math.ceil(episodes / count), min(3, self.width), self.width))
        batches = [
            (base, new_explorer(), [self.log.fresh_seed() for _ in range(width)], horizon)
            for _ in range(count)
        ]
        rollouts = self._run(_Stage.rollouts, batches)
        self._can_end_early |= any(len(each.rewards) < horizon for each in rollouts)
        self._count([len(each.rewards) for each in rollouts])
        return rollouts

    def _count(self, lengths: Sequence[int]) -> None:
        self._last_steps, self._last_length = sum(lengths), sum(lengths) / len(lengths)
        self.log.free_steps += self._last_steps

    def _run[Result](self, task: Callable[..., list[Result]], batches: Sequence[Any]) -> list[Result]:
        """Join what `task` gives for each batch. The number of workers does not change that."""
        log, results = self.log, None
        # Workers take a second or two to start, and each batch has to be sent to them.
        is_large = len(batches) > 1 and self._last_steps >= constants.STEPS_WORTH_SENDING
        if is_large and log.free_steps >= constants.STEPS_BEFORE_WORKERS and (log.jobs != 1 or log.scheduler):
            results = self._on_workers(task, batches)
        return [each for part in results or [task(self._stage, *batch) for batch in batches] for each in part]

    def _on_workers(self, task: Callable[..., Any], batches: Sequence[Any]) -> list[Any] | None:
        import joblib

        log = self.log
        try:
            pickled = cloudpickle.dumps(self._stage)
        except Exception:  # The user's code may hold what cannot be sent, such as a lock.
            log.jobs, log.scheduler = 1, None
            return None
        with _backend(log.scheduler):
            count = min(joblib.effective_n_jobs(-1 if log.scheduler else log.jobs), len(batches))
            job = joblib.delayed(_play_in_worker)
            shares = joblib.Parallel(count)(
                job(self._name, pickled, task, batches[first::count]) for first in range(count)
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
