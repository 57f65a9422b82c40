"""Playing many candidate patches at once in the learned model, at no cost in real steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.continuous.dynamics import Dynamics, End
from gym_restructure.repairing.continuous.rule_batch import RuleBatch
from gym_restructure.repairing.continuous.stand_in import StandIn, on_imagined_states
from gym_restructure.repairing.lab import Lab, Trial
from gym_restructure.repairing.numeric_rules import Columns, Floats, Rules

MAX_COMPONENTS = 64
MAX_CHOICES = 16
MAX_HORIZON = 1000
STARTS = 200
CAUTION_NOISE = 0.03
# In rows stepped: the cost of a batched step however small, of making a candidate, and of judging a run.
STEP_OVERHEAD, CANDIDATE_OVERHEAD, RUN_OVERHEAD = 300, 250, 10


def can_imagine(lab: Lab) -> bool:
    space, width = lab.describer.observation_space, len(lab.components.names)
    return (
        0 < width <= MAX_COMPONENTS
        and not any(lab.components.is_integer)
        and space.is_np_flattenable
        and spaces.flatdim(space) == width
        and not lab.describer.is_relational
        and (lab.actions.is_continuous or isinstance(lab.actions.space, spaces.Discrete))
        and len(lab.actions.choices) <= MAX_CHOICES
    )


@dataclass
class Courses:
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
class Outcomes:
    """For each candidate and start: success, a finer score that guides where all fail, and the share of steps
    at which the old policy was overruled."""

    successes: NDArray[np.bool_]
    scores: Floats
    overruled: Floats
    courses: Courses


class Imagination:
    def __init__(self, columns: Columns) -> None:
        self.columns, self.lab = columns, columns.lab
        self.stand_in = StandIn(columns)
        self.work = 0.0
        """The computing done so far, in rows stepped. It is counted, not timed, so that results repeat."""
        self.caution = 0
        """How often reality has failed where the model succeeds. Each time makes the model more erratic."""
        self._drawn_starts = self._draw_starts()
        self.refit()
        self.stand_in.study(np.vstack([self.real_states, self.starts]))

    def _draw_starts(self) -> Floats:
        lab = self.lab
        episodes = [trial.episode for trial in lab.trials]
        lab.look_at_start(episodes[0].seed)
        if lab.replays:  # A simulator, whose resets are cheap.
            seen = [lab.look_at_start(lab.fresh_seed()) for _ in range(STARTS)]
        else:
            early = [obs for episode in episodes for obs in episode.observations[: 1 + len(episode) // 3]]
            seen = [early[index] for index in lab.rng.permutation(len(early))[:STARTS]]
        return np.array([lab.components.vector(observation) for observation in seen])

    def refit(self) -> None:
        """Learn the model anew from every real step."""
        lab, judged = self.lab, self.lab.judged
        self._can_judge = all(self._judges_without_info(trial) for trial in judged)
        self.dynamics = Dynamics(lab, self._reached_goal)
        lab.has_noisy_motion = self.dynamics.is_noisy
        self.real_states = self.dynamics.seen
        self.salience = self.stand_in.salience(self.dynamics.salience)
        real_starts = [lab.components.vector(trial.episode.observations[0]) for trial in judged]
        self.starts = np.vstack([self._drawn_starts, real_starts])
        self.failed_starts = len(self._drawn_starts) + np.flatnonzero(
            [not trial.succeeded for trial in judged]
        )

        timeouts = [len(trial.episode) for trial in judged if not trial.episode.terminated]
        spec = lab.runner.env.spec
        limit = max(timeouts, default=spec.max_episode_steps if spec else None)
        self._horizon = min(limit or 4 * max(len(trial.episode) for trial in judged), MAX_HORIZON)
        self._luck = lab.rng.standard_normal((self._horizon, *self.starts.shape))

        rewards = np.concatenate([trial.episode.rewards for trial in lab.trials])
        returns = [abs(trial.episode.total_reward) for trial in judged]
        self._return_scale = max(*returns, abs(np.median(rewards)) * self._horizon, 1e-9)
        has_clue = self.dynamics.knows_goal or self.dynamics.reward_follows_state or np.median(rewards) > 0
        self.is_lost = not (has_clue or lab.has_seen_success)
        """With no goal seen and no reward to go by, the way forward is to go somewhere new."""

    def _judges_without_info(self, trial: Trial) -> bool:
        """An imagined episode has no `info`. Does the user's test of success do without it?"""
        try:
            return self.lab.success(replace(trial.episode, info={}, masks=[])) == trial.succeeded
        except (LookupError, TypeError, ValueError):
            return False

    def _reached_goal(self, trial: Trial) -> bool:
        # Where each step costs, an end without a penalty is the goal, even if it came too late to count.
        rewards = trial.episode.rewards
        return bool(trial.succeeded) or bool(
            self._can_judge and rewards[-1] >= np.median(rewards) < 0 and len(rewards) > 2
        )

    def run(self, candidates: Sequence[Rules], starts: NDArray[np.int_]) -> Outcomes:
        """Play each candidate from each of `starts`, which are indices. All meet the same luck."""
        courses = self._roll_out(candidates, starts)
        if self._can_judge:
            with on_imagined_states():
                runs = range(len(courses.ends))
                successes = np.array([self.lab.success(self._episode(courses, run)) for run in runs])
        else:
            lasted = (courses.ends == End.NONE) & (self.lab.timeouts_succeed > 0.9)
            successes = (courses.ends == End.GOAL) | lasted
        early_death = (courses.ends == End.FATAL) * (1 - courses.lengths / self._horizon)
        scores = successes - 0.2 * early_death
        if not self.is_lost:
            scores += 0.5 * courses.rewards.sum(axis=0) / self._return_scale
        else:
            low, high = self.real_states.min(axis=0), self.real_states.max(axis=0)
            above, below = courses.states.max(axis=0) - high, low - courses.states.min(axis=0)
            scores += ((above.clip(0) + below.clip(0)) / (high - low + 1e-9)).clip(0, 1).sum(axis=1)
        shape = (len(candidates), len(starts))
        overruled = courses.overruled_steps / courses.lengths
        return Outcomes(successes.reshape(shape), scores.reshape(shape), overruled.reshape(shape), courses)

    def _roll_out(self, candidates: Sequence[Rules], starts: NDArray[np.int_]) -> Courses:
        owners, origins = np.repeat(np.arange(len(candidates)), len(starts)), np.tile(starts, len(candidates))
        runs, states = len(owners), self.starts[origins]
        courses = Courses(
            states=np.tile(states.astype(np.float32), (self._horizon + 1, 1, 1)),
            rows=np.zeros((self._horizon, runs, len(self.columns.names)), np.float32),
            actions=np.zeros((self._horizon, runs, self.lab.actions.width), np.float32),
            rewards=np.zeros((self._horizon, runs)),
            lengths=np.full(runs, self._horizon),
            ends=np.zeros(runs, dtype=int),
            overruled_steps=np.zeros(runs, dtype=int),
        )
        self.work += CANDIDATE_OVERHEAD * len(candidates) + RUN_OVERHEAD * runs
        batch, alive = RuleBatch(self.columns, candidates), np.arange(runs)
        noise = self.dynamics.noise + CAUTION_NOISE * min(self.caution, 4) * self.dynamics.stride
        row_cost = self.stand_in.cost + self.dynamics.cost
        for step in range(self._horizon):
            rows = self.stand_in.rows(states)
            actions = batch.actions(owners[alive], rows)
            states, rewards, ends = self.dynamics.step(
                states, actions, noise * self._luck[step, origins[alive]]
            )
            self.work += STEP_OVERHEAD + len(alive) * row_cost
            courses.overruled_steps[alive] += (actions != rows[:, self.columns.old]).any(axis=1)
            courses.states[step + 1, alive], courses.rows[step, alive] = states, rows
            courses.actions[step, alive], courses.rewards[step, alive] = actions, rewards
            if ends.any():
                over = ends != End.NONE
                courses.lengths[alive[over]], courses.ends[alive[over]] = step + 1, ends[over]
                alive, states = alive[~over], states[~over]
                if not len(alive):
                    break
        return courses

    def _episode(self, courses: Courses, run: int) -> Episode:
        length, terminated = courses.lengths[run], bool(courses.ends[run] != End.NONE)
        return Episode(
            observations=cast(
                list[Any], _Lazily(self.stand_in.observation, courses.states[: length + 1, run])
            ),
            actions=cast(list[Any], _Lazily(self.lab.actions.from_vector, courses.actions[:length, run])),
            rewards=courses.rewards[:length, run].tolist(),
            terminated=terminated,
            truncated=not terminated,
        )

    def suspects(self, outcomes: Outcomes, candidate: int, count: int = 100) -> Floats:
        """Draw rows at which a candidate's imagined failures are blamed, or any rows if it has none."""
        rng, courses = self.lab.rng, outcomes.courses
        successes = outcomes.successes[candidate]
        failed = rng.permutation(np.flatnonzero(successes if successes.all() else ~successes))[:10]
        rows = []
        for run in failed + candidate * len(successes):
            suspicion = blame(self._episode(courses, run)) ** 2
            steps = rng.choice(len(suspicion), size=count // len(failed), p=suspicion / suspicion.sum())
            rows.append(courses.rows[steps, run])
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
