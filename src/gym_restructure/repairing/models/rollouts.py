"""Playing many candidate fixes at once in the learned model, at no cost in real steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.repairing import constants
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.dynamics import End, LearnedDynamics
from gym_restructure.repairing.models.rule_batch import RuleBatch
from gym_restructure.repairing.models.surrogate import Surrogate, on_simulated_states
from gym_restructure.repairing.models.threshold_rules import Columns, Floats, RuleList


def can_regress(log: Log) -> bool:
    space, width = log.describer.observation_space, len(log.components.names)
    return (
        0 < width <= constants.MAX_COMPONENTS
        and not any(log.components.is_integer)
        and space.is_np_flattenable
        and spaces.flatdim(space) == width
        and not log.describer.is_relational
        and (log.actions.is_continuous or isinstance(log.actions.space, spaces.Discrete))
        and len(log.actions.choices) <= constants.MAX_CHOICES
    )


@dataclass
class Trajectories:
    """Imagined episodes. A run is one candidate from one start. Steps come before runs in the indices."""

    states: NDArray[np.float32]
    rows: NDArray[np.float32]
    actions: NDArray[np.float32]
    rewards: Floats
    lengths: NDArray[np.int_]
    ends: NDArray[np.int_]
    overruled_steps: NDArray[np.int_]

    @property
    def visited(self) -> Floats:
        return self.states[np.arange(len(self.states))[:, None] < self.lengths].astype(float)


@dataclass
class Rollouts:
    """For each candidate and start: success, a finer score that guides where all fail, and the share of steps
    at which the old policy was overruled."""

    successes: NDArray[np.bool_]
    scores: Floats
    overruled: Floats
    trajectories: Trajectories


class Simulation:
    def __init__(self, columns: Columns) -> None:
        self.columns, self.log = columns, columns.log
        self.work = 0.0
        """The computing done so far, in rows stepped. It is counted, not timed, so that results repeat."""
        self.caution = 0
        """How often reality has failed where the model succeeds. Each time makes the model more erratic."""
        self._fit()

    @property
    def is_accurate(self) -> bool:
        """Whether the held-out error is small enough to plan with. Errors compound with more components."""
        return self.dynamics.error * len(self.log.components.names) < constants.MAX_ERROR

    def prepare(self) -> None:
        """Get ready to `run`, which takes longer than fitting."""
        self.surrogate = Surrogate(self.columns)
        self._drawn_starts = self._draw_starts()
        self._take_stock()
        self.surrogate.study(np.vstack([self.real_states, self.starts]))

    def predicted(self, rules: RuleList) -> float:
        """The mean return of `rules` in the model, from a few starts."""
        starts = np.arange(min(len(self.starts), 20))
        return float(self._roll_out([rules], starts).rewards.sum(axis=0).mean())

    def _draw_starts(self) -> Floats:
        log = self.log
        episodes = [trial.episode for trial in log.trials]
        if log.replays and log.starts:
            seen = log.starts
        else:
            early = [obs for episode in episodes for obs in episode.observations[: 1 + len(episode) // 3]]
            seen = [early[index] for index in log.rng.permutation(len(early))[: constants.STARTS]]
        return np.array([log.components.vector(observation) for observation in seen])

    def refit(self) -> None:
        """Learn the model anew from every real step."""
        self._fit()
        self._take_stock()

    def _fit(self) -> None:
        log, judged = self.log, self.log.judged
        self._can_judge = not log.objective.is_success or (
            log.objective.has_own_test and all(self._judges_without_info(trial) for trial in judged)
        )
        self.dynamics = LearnedDynamics(log, self._reached_goal)

    def _take_stock(self) -> None:
        log, judged = self.log, self.log.judged
        log.has_noisy_motion = self.dynamics.is_noisy
        self.real_states = self.dynamics.seen
        self.salience = self.surrogate.salience(self.dynamics.salience)
        real_starts = [log.components.vector(trial.episode.observations[0]) for trial in judged]
        self.starts = np.vstack([self._drawn_starts, real_starts])
        self.failed_starts = len(self._drawn_starts) + np.flatnonzero([not trial.is_good for trial in judged])

        timeouts = [len(trial.episode) for trial in judged if not trial.episode.terminated]
        limit = max(timeouts, default=log.max_episode_steps)
        self._horizon = min(limit or 4 * max(len(trial.episode) for trial in judged), constants.MAX_HORIZON)
        self._luck = log.rng.standard_normal((self._horizon, *self.starts.shape))

        rewards = np.concatenate([trial.episode.rewards for trial in log.trials])
        returns = [abs(trial.episode.total_reward) for trial in judged]
        self._return_scale = max(*returns, abs(np.median(rewards)) * self._horizon, 1e-9)
        has_clue = self.dynamics.knows_goal or self.dynamics.reward_follows_state or np.median(rewards) > 0
        self.is_lost = not (has_clue or log.has_seen_good)
        """With no goal seen and no reward to go by, the way forward is to go somewhere new."""

    def _judges_without_info(self, trial: Trial) -> bool:
        """An simulated episode has no `info`. Does the user's test of success do without it?"""
        try:
            return self.log.is_good(replace(trial.episode, info={}, infos=[], masks=[])) == trial.is_good
        except LookupError, TypeError, ValueError:
            return False

    def _reached_goal(self, trial: Trial) -> bool:
        # Where each step costs, an end without a penalty is the goal, even if it came too late to count.
        rewards = trial.episode.rewards
        return bool(trial.is_good) or bool(
            self._can_judge and rewards[-1] >= np.median(rewards) < 0 and len(rewards) > 2
        )

    def run(self, candidates: Sequence[RuleList], starts: NDArray[np.int_]) -> Rollouts:
        """Play each candidate from each of `starts`, which are indices. All meet the same luck."""
        trajectories = self._roll_out(candidates, starts)
        if self._can_judge:
            with on_simulated_states():
                runs = range(len(trajectories.ends))
                successes = np.array([self.log.is_good(self._episode(trajectories, run)) for run in runs])
        else:
            lasted = (trajectories.ends == End.NONE) & (self.log.timeouts_succeed > 0.9)
            successes = (trajectories.ends == End.GOAL) | lasted
        early_death = (trajectories.ends == End.FATAL) * (1 - trajectories.lengths / self._horizon)
        scores = successes - 0.2 * early_death if self.log.objective.is_success else np.zeros(len(successes))
        if not self.is_lost:
            scores += (
                (0.5 if self.log.objective.is_success else 2.0)
                * trajectories.rewards.sum(axis=0)
                / self._return_scale
            )
        else:
            low, high = self.real_states.min(axis=0), self.real_states.max(axis=0)
            above, below = trajectories.states.max(axis=0) - high, low - trajectories.states.min(axis=0)
            scores += ((above.clip(0) + below.clip(0)) / (high - low + 1e-9)).clip(0, 1).sum(axis=1)
        shape = (len(candidates), len(starts))
        overruled = trajectories.overruled_steps / trajectories.lengths
        return Rollouts(
            successes.reshape(shape), scores.reshape(shape), overruled.reshape(shape), trajectories
        )

    def _roll_out(self, candidates: Sequence[RuleList], starts: NDArray[np.int_]) -> Trajectories:
        owners, origins = np.repeat(np.arange(len(candidates)), len(starts)), np.tile(starts, len(candidates))
        runs, states = len(owners), self.starts[origins]
        trajectories = Trajectories(
            states=np.tile(states.astype(np.float32), (self._horizon + 1, 1, 1)),
            rows=np.zeros((self._horizon, runs, len(self.columns.names)), np.float32),
            actions=np.zeros((self._horizon, runs, self.log.actions.width), np.float32),
            rewards=np.zeros((self._horizon, runs)),
            lengths=np.full(runs, self._horizon),
            ends=np.zeros(runs, dtype=int),
            overruled_steps=np.zeros(runs, dtype=int),
        )
        self.work += constants.CANDIDATE_OVERHEAD * len(candidates) + constants.RUN_OVERHEAD * runs
        batch, alive = RuleBatch(self.columns, candidates), np.arange(runs)
        noise = self.dynamics.noise + constants.CAUTION_NOISE * min(self.caution, 4) * self.dynamics.stride
        row_cost = self.surrogate.cost + self.dynamics.cost
        for step in range(self._horizon):
            rows = self.surrogate.rows(states)
            actions = batch.actions(owners[alive], rows)
            states, rewards, ends = self.dynamics.step(
                states, actions, noise * self._luck[step, origins[alive]]
            )
            self.work += constants.STEP_OVERHEAD + len(alive) * row_cost
            trajectories.overruled_steps[alive] += (actions != rows[:, self.columns.old]).any(axis=1)
            trajectories.states[step + 1, alive], trajectories.rows[step, alive] = states, rows
            trajectories.actions[step, alive], trajectories.rewards[step, alive] = actions, rewards
            if ends.any():
                over = ends != End.NONE
                trajectories.lengths[alive[over]], trajectories.ends[alive[over]] = step + 1, ends[over]
                alive, states = alive[~over], states[~over]
                if not len(alive):
                    break
        return trajectories

    def _episode(self, trajectories: Trajectories, run: int) -> Episode:
        length, terminated = trajectories.lengths[run], bool(trajectories.ends[run] != End.NONE)
        return Episode(
            observations=cast(
                list[Any], _Lazily(self.surrogate.observation, trajectories.states[: length + 1, run])
            ),
            actions=cast(
                list[Any], _Lazily(self.log.actions.from_vector, trajectories.actions[:length, run])
            ),
            rewards=trajectories.rewards[:length, run].tolist(),
            terminated=terminated,
            truncated=not terminated,
        )

    def suspects(self, outcomes: Rollouts, candidate: int, count: int = 100) -> Floats:
        """Draw rows at which a candidate's simulated failures are blamed, or any rows if it has none."""
        rng, trajectories = self.log.rng, outcomes.trajectories
        successes = outcomes.successes[candidate]
        failed = rng.permutation(np.flatnonzero(successes if successes.all() else ~successes))[:10]
        rows = []
        for run in failed + candidate * len(successes):
            suspicion = blame(self._episode(trajectories, run)) ** 2
            steps = rng.choice(len(suspicion), size=count // len(failed), p=suspicion / suspicion.sum())
            rows.append(trajectories.rows[steps, run])
        return np.concatenate(rows).astype(float)


class _Lazily(Sequence[Any]):
    """Converts an array's rows only when they are read. Most tests of success read few, or none."""

    def __init__(self, convert: Callable[[Any], Any], rows: NDArray[Any]) -> None:
        self._convert, self._rows = convert, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        picked = self._rows[index]
        return [self._convert(row) for row in picked] if isinstance(index, slice) else self._convert(picked)
