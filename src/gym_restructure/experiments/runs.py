"""One run: a method is given the changed env and a budget, and is measured as it goes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym

from gym_restructure.core.episodes import Episode, kept_observation
from gym_restructure.core.objectives import success_test
from gym_restructure.experiments.isolation import isolated, use_one_torch_thread
from gym_restructure.experiments.scoring import Scorer
from gym_restructure.reports.starts import held_out_starts

if TYPE_CHECKING:
    from gym_restructure.experiments.scenarios import Scenario

PER_DOUBLING = 4
"""Checkpoints each time the steps double, so a recovery is seen at most 19% late."""

STOP_AT = 0.99
"""The success rate that ends a run in a scenario with no target."""


class Checkpoint(NamedTuple):
    """What a run had spent at one point, and how its greedy policy did on the held-out starts.

    `kept` is the share of the starts that the old policy solves which this policy solves too: NaN if none.
    """

    steps: int
    episodes: int
    failed_episodes: int
    success: float
    mean_return: float
    kept: float


@dataclass(frozen=True)
class RunRecord:
    """All that is kept of a run.

    `seconds` is the method's own CPU time, without the scoring. `mended` has a held-out `start` at which the
    old policy fails and the last policy succeeds, with the `actions` that it takes, if there is one.
    """

    method: str
    seed: int
    curve: list[Checkpoint]
    notes: dict[str, Any]
    seconds: float
    mended: dict[str, Any] | None = None

    def recovery(self, target: float) -> Checkpoint | None:
        """The first checkpoint that reaches `target`. A policy that never succeeds has not recovered."""
        return next((point for point in self.curve if point.success >= target and point.success > 0), None)


class RunOver(BaseException):
    """Ends a method once its budget is spent or it has recovered. `except Exception` does not swallow it."""


class Meter(gym.Wrapper[Any, Any, Any, Any]):
    """Charges each step and episode to a run. An episode that is given up halfway counts as failed."""

    def __init__(self, env: gym.Env[Any, Any], run: Run) -> None:
        super().__init__(env)
        self._run = run
        self._episode = Episode([])

    def __getstate__(self) -> None:
        raise TypeError("run.env cannot be copied or pickled, since the copy's steps would not be counted.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if len(self._episode) and not self._episode.finished:
            self._run.charge(0, episodes=1, failed_episodes=1)
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = Episode([kept_observation(observation)], seed=seed)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        run, episode = self._run, self._episode
        # Scoring before the next step, not after the last, lets the learner digest the last one first.
        run.score_if_due()
        outcome = self.env.step(action)
        run.steps += 1
        episode.record(action, None, outcome)
        if episode.finished:
            run.charge(0, episodes=1, failed_episodes=not run.success(episode))
        return outcome


class Run:
    """What a method works with.

    A method is a function of a `Run`. It learns in `run.env` and names its policy with `run.watch`::

        def ppo_from_scratch(run):
            agent = PPO("MlpPolicy", run.env, seed=run.seed)
            run.watch(agent)
            agent.learn(run.budget)

    `run.env.step` scores the watched policy at each checkpoint, and ends the method when the run is over.
    Whatever JSON values the method puts in `run.notes` are stored with the run.
    """

    def __init__(
        self, scenario: Scenario, old_policy: Any, seed: int, stop_at: float, per_doubling: int
    ) -> None:
        self.scenario = scenario
        self.old_policy = old_policy
        self.seed = seed
        self.budget = scenario.budget
        self.features = scenario.features
        self.notes: dict[str, Any] = {}
        self.steps = self.episodes = self.failed_episodes = 0
        self.curve: list[Checkpoint] = []
        self.scoring_seconds = 0.0
        starts = held_out_starts(seed, scenario.eval_episodes)
        self._scorer = Scorer(scenario.make_env, starts, scenario.success)
        self.env = Meter(scenario.make_env(), self)
        self.success = success_test(self.env, scenario.success)
        self.env.reset(seed=seed)
        self.env.action_space.seed(seed)
        self._stop_at = stop_at
        self._schedule = checkpoint_steps(self.budget, per_doubling)
        self._due = 0
        self._is_held = False
        self._policy = old_policy
        self._old_score = None if old_policy is None else self._scorer.score(old_policy)
        self._mended_starts: list[int] = []
        self._score()

    @property
    def remaining(self) -> int:
        return self.budget - self.steps

    def watch(self, policy: Any) -> None:
        """Score `policy` from now on, as it stands at each checkpoint. Until then it is the old policy."""
        use_one_torch_thread()
        self._policy = policy

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Put off the checkpoints, for a method that has no policy to show until it is done."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def stages(self) -> Iterator[int]:
        """Yield the steps to each next checkpoint, for a method that counts its own steps with `charge`."""
        while True:
            self.score_if_due()
            before = self.steps
            yield self._due - self.steps
            if self.steps == before:
                raise ValueError("A stage took no steps: report them with run.charge(steps).")

    def charge(self, steps: int, *, episodes: int = 0, failed_episodes: int = 0) -> None:
        """Count what was played outside `run.env`, as a compiled loop does."""
        if steps > self.remaining:
            raise ValueError(f"The method took {self.steps + steps:,} steps; its budget is {self.budget:,}.")
        self.steps += int(steps)
        self.episodes += int(episodes)
        self.failed_episodes += int(failed_episodes)

    def score_if_due(self) -> None:
        """Score the policy if a checkpoint has come, and raise `RunOver` if no more steps may be taken."""
        if self.steps >= self._due and not self._is_held and not self.has_recovered:
            self._score()
        if self.steps >= self.budget or self.has_recovered:
            raise RunOver

    @property
    def has_recovered(self) -> bool:
        return bool(self.curve) and self.curve[-1].success >= self._stop_at

    def finish(self) -> None:
        """Score the method's last policy, unless the run was ended by that score."""
        if self._policy is None:
            raise ValueError("The method gave no policy to score: call run.watch(policy).")
        if not self.has_recovered:
            self._score()

    def play_mended_start(self) -> dict[str, Any] | None:
        if not self._mended_starts:
            return None
        episode = self._scorer.play(self._policy, self._mended_starts[0])
        return {"start": episode.seed, "actions": self.env.action_space.to_jsonable(episode.actions)}

    def close(self) -> None:
        self.env.close()
        self._scorer.close()

    def _score(self) -> None:
        self._due = next((steps for steps in self._schedule if steps > self.steps), self.budget)
        if self._policy is None:
            return
        started = time.process_time()
        old = self._old_score
        # Once steps were taken, the old policy might have been trained in place.
        is_untouched = self._policy is self.old_policy and self.steps == 0
        score = old if old is not None and is_untouched else self._scorer.score(self._policy)
        kept = math.nan
        if old is not None:
            kept = score.succeeded[old.succeeded].mean() if old.succeeded.any() else math.nan
            self._mended_starts = list(compress(self._scorer.starts, score.succeeded & ~old.succeeded))
        if self.curve and self.curve[-1].steps == self.steps and (self.steps or is_untouched):
            self.curve.pop()
        spent = self.steps, self.episodes, self.failed_episodes
        self.curve.append(
            Checkpoint(*spent, float(score.succeeded.mean()), float(score.returns.mean()), float(kept))
        )
        self.scoring_seconds += time.process_time() - started


Method = Callable[[Run], object]


def checkpoint_steps(budget: int, per_doubling: int = PER_DOUBLING) -> list[int]:
    """Geometrically spaced step counts, from a thousandth of the budget (or 16 steps) up to the budget."""
    doublings = min(10.0, math.log2(max(budget / 16, 1)))
    return sorted({round(budget / 2 ** (k / per_doubling)) for k in range(int(doublings * per_doubling) + 1)})


def default_stop(scenario: Scenario) -> float:
    return STOP_AT if scenario.target is None else scenario.target


def run_method(
    scenario: Scenario,
    method: Method,
    seed: int,
    *,
    stop_at: float | None = None,
    per_doubling: int = PER_DOUBLING,
    name: str = "method",
) -> RunRecord:
    """Run a method once, until its budget is spent or its success rate reaches `stop_at`."""
    with isolated(seed):
        old_policy = None if scenario.old_policy is None else scenario.old_policy(seed)
    stop_at = default_stop(scenario) if stop_at is None else stop_at
    # Seeded afresh, so that it makes no difference whether the old policy was trained or found in a cache.
    with isolated(seed), closing(Run(scenario, old_policy, seed, stop_at, per_doubling)) as run:
        started = time.process_time() - run.scoring_seconds
        with suppress(RunOver):
            method(run)
        run.finish()
        seconds = max(0.0, time.process_time() - started - run.scoring_seconds)
        return RunRecord(name, seed, run.curve, run.notes, seconds, run.play_mended_start())
