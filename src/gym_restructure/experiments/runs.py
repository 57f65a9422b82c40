"""One run: a method is given the changed env and a budget, and is measured as it goes."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import compress
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.episodes import Episode, kept_observation
from gym_restructure.core.objectives import Success
from gym_restructure.core.randomness import isolated, use_one_torch_thread
from gym_restructure.core.spaces import copied
from gym_restructure.experiments.cpu_time import cpu_seconds
from gym_restructure.experiments.level import ceiling, level_between
from gym_restructure.experiments.probing import with_objective
from gym_restructure.experiments.records import CHECKPOINTS_TO_STAY, Checkpoint, RunRecord
from gym_restructure.experiments.scenario import ReturnAtLeast, Scenario
from gym_restructure.experiments.scoring import RandomPolicy, Score, Scorer, success_or_flag
from gym_restructure.reports.starts import held_out_starts

PER_DOUBLING = 4
"""Checkpoints each time the steps double, so a recovery is seen at most 19% late."""

FIRST_CHECKPOINT = 16

_Spent = tuple[int, int, int]
"""Steps, episodes and failed episodes."""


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
        outcome = self.env.step(copied(action))
        run.steps += 1
        episode.record(action, None, outcome)
        if episode.finished:
            run.charge(0, episodes=1, failed_episodes=run.has_failed(episode))
        return outcome


class Run:
    """What a method works with.

    A method is a function of a `Run`. It learns in `run.env` and names its policy with `run.watch`::

        def ppo_from_scratch(run):
            agent = PPO("MlpPolicy", run.env, seed=run.seed)
            run.watch(agent)
            agent.learn(run.budget)

    `run.env.step` scores the watched policy at each checkpoint, and ends the method when the run is over.
    There are `per_doubling` checkpoints each time that the steps double.

    Attributes:
        env: The changed env. Its steps are counted.
        scenario: The change.
        old_policy: This run's own copy of it, or None where plain agents are compared.
        seed: For all of the method's random numbers.
        budget: The most steps to take in `env`.
        objective: "success" or "return": what the scores are.
        success: Judges an episode. Under the objective "return" with no test of the scenario's, an episode
            succeeds if it earns half of what the change cost; None if that is unknown.
        level: The score to aim for: the scenario's target, else 80% of the way back to the old policy's
            score before the change. None if that is unknown.
        stop_at: The run ends once its score has stayed here for three checkpoints.
        notes: JSON values to store with the run.
        free_steps: For the method to fill in: its steps in the old env or a twin.
        earlier_seconds: For the method to fill in: the CPU time of work that it took from a cache.
        verified_at: For a method that verifies its policy: the steps that it took, or infinity if it failed.
    """

    def __init__(
        self, scenario: Scenario, old_policy: Any, seed: int, stop_at: float | None, per_doubling: int
    ) -> None:
        assert scenario.objective is not None
        self.scenario = scenario
        self.objective = scenario.objective
        self.old_policy = old_policy
        self.seed = seed
        self.budget = scenario.budget
        self.features = scenario.features
        self.notes: dict[str, Any] = {}
        self.steps = self.episodes = self.failed_episodes = self.free_steps = 0
        self.verified_at: float | None = None
        self.curve: list[Checkpoint] = []
        self.scoring_seconds = self.earlier_seconds = 0.0
        self.env = Meter(scenario.make_env(), self)
        self.env.reset(seed=seed)
        self.env.action_space.seed(seed)
        starts = held_out_starts(seed, scenario.eval_episodes)
        self._scorer = Scorer(scenario.make_scoring_env or scenario.make_env, starts, scenario.success)
        self._score_old_policy()
        top = ceiling(self.objective, self._before)
        self.level = scenario.target
        if self.level is None and top < math.inf:
            self.level = min(top, level_between(self._broken, top))
        self.stop_at = next(score for score in (stop_at, scenario.target, top) if score is not None)
        self.success = self._test_of_success()
        self._schedule = checkpoint_steps(self.budget, per_doubling)
        self._due = 0
        self._is_held = False
        self._put_off: list[_Spent] = []
        self._policy = old_policy
        self._mended_starts: list[int] = []
        self.score_now()

    @property
    def remaining(self) -> int:
        return self.budget - self.steps

    def watch(self, policy: Any) -> None:
        """Score `policy` from now on, as it stands at each checkpoint. Until then it is the old policy.

        Args:
            policy: Anything with SB3's `predict`, or a callable `obs -> action`.
        """
        use_one_torch_thread()
        self._policy = policy

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Put off the checkpoints, for a method that has no policy to show until it is done."""
        self._is_held, self._put_off = True, []
        try:
            yield
        finally:
            self._is_held = False

    def score_history(self, history: Sequence[tuple[int, Any]]) -> None:
        """Score the checkpoints that the last `hold` put off.

        Args:
            history: Pairs of real steps and the policy that the method would have handed over from then on,
                in order. Before the first it is the watched policy.
        """
        scored, score = None, None
        for spent in self._put_off:
            policy = next((each for steps, each in reversed(history) if steps <= spent[0]), self._policy)
            if score is None or policy is not scored:
                scored, score = policy, self._score(policy)
            self._add_checkpoint(spent, score)
        self._put_off = []

    def stages(self) -> Iterator[int]:
        """Yield the steps to each next checkpoint, for a method that counts its own steps with `charge`."""
        while True:
            self.score_if_due()
            before = self.steps
            yield self._due - self.steps
            if self.steps == before:
                raise ValueError("A stage took no steps: report them with run.charge(steps).")

    def charge(self, steps: int, *, episodes: int = 0, failed_episodes: int = 0) -> None:
        """Count what was played outside `run.env`, as a compiled loop does.

        Args:
            steps: The steps in the changed env since the last charge.
            episodes: The episodes that ended in them.
            failed_episodes: How many of those failed.
        """
        if steps > self.remaining:
            raise ValueError(f"The method took {self.steps + steps:,} steps; its budget is {self.budget:,}.")
        self.steps += int(steps)
        self.episodes += int(episodes)
        self.failed_episodes += int(failed_episodes)

    def has_failed(self, episode: Episode) -> bool:
        """Whether `episode` is known to have failed."""
        return self.success is not None and not self.success(episode)

    def score_if_due(self) -> None:
        """Score the policy if a checkpoint has come, and raise `RunOver` if no more steps may be taken."""
        if self.steps >= self._due and not self.has_recovered:
            if self._is_held:
                self._put_off.append(self._spent)
                self._due = self._next_checkpoint()
            else:
                self.score_now()
        if self.steps >= self.budget or self.has_recovered:
            raise RunOver

    def score_now(self) -> None:
        """Add a checkpoint for the watched policy, such as one that was trained with no real steps."""
        self._due = self._next_checkpoint()
        if self._policy is None:
            return
        # Once steps were taken, the old policy might have been trained in place.
        is_untouched = self._policy is self.old_policy and self.steps == 0
        score = self._old_score if is_untouched else self._score(self._policy)
        if self.curve and self.curve[-1].steps == self.steps and (self.steps or is_untouched):
            self.curve.pop()
        self._add_checkpoint(self._spent, score)

    @property
    def has_recovered(self) -> bool:
        latest = [point.score(self.objective) for point in self.curve[-CHECKPOINTS_TO_STAY:]]
        return len(latest) == CHECKPOINTS_TO_STAY and min(latest) >= self.stop_at

    def finish(self, method: str, seconds: float) -> RunRecord:
        """Score the last policy, and return the record of a run of `method` that took these `seconds`."""
        if self._policy is None:
            raise ValueError("The method gave no policy to score: call run.watch(policy).")
        if not (self.has_recovered and self.curve[-1].steps == self.steps):
            self.score_now()
        scores = self._episode_scores(self._old_score)
        return RunRecord(
            method,
            self.seed,
            self.curve,
            self.notes,
            seconds + self.earlier_seconds,
            self._play_mended_start(),
            objective=self.objective,
            broken=self._broken,
            broken_error=float(scores.std() / math.sqrt(max(len(scores) - 1, 1))),
            before=self._before,
            failure_line=self._failure_line,
            stop_at=self.stop_at,
            ran_out=self.remaining == 0,
            free_steps=int(self.free_steps),
            verified_at=self.verified_at,
        )

    def close(self) -> None:
        self.env.close()
        self._scorer.close()

    @property
    def _spent(self) -> _Spent:
        return self.steps, self.episodes, self.failed_episodes

    def _next_checkpoint(self) -> int:
        return next((steps for steps in self._schedule if steps > self.steps), self.budget)

    def _score_old_policy(self) -> None:
        scenario, old = self.scenario, self.old_policy
        self._before: float | None = None
        if old is not None and scenario.make_old_env is not None:
            with closing(Scorer(scenario.make_old_env, self._scorer.starts, scenario.success)) as scorer:
                self._before = float(self._episode_scores(scorer.score(old)).mean())
        self._old_score = self._score(RandomPolicy(self.env.action_space, self.seed) if old is None else old)
        self._broken = float(self._episode_scores(self._old_score).mean())

    def _test_of_success(self) -> Success | None:
        self._failure_line: float | None = None
        if self.objective == "success" or self.scenario.success is not None:
            return success_or_flag(self.scenario.success)
        if (good := self.scenario.target if self._before is None else self._before) is None:
            return None
        self._failure_line = (self._broken + good) / 2
        return ReturnAtLeast(self._failure_line)

    def _episode_scores(self, score: Score) -> NDArray[np.float64]:
        return score.succeeded.astype(float) if self.objective == "success" else score.returns

    def _score(self, policy: Any) -> Score:
        started = time.process_time()
        score = self._scorer.score(policy)
        self.scoring_seconds += time.process_time() - started
        return score

    def _add_checkpoint(self, spent: _Spent, score: Score) -> None:
        line = self._failure_line
        old, new = (
            each.succeeded if line is None else each.returns >= line for each in (self._old_score, score)
        )
        success = math.nan if self.success is None else float(new.mean())
        kept = math.nan
        if self.old_policy is not None and self.success is not None:
            kept = float(new[old].mean()) if old.any() else math.nan
            self._mended_starts = list(compress(self._scorer.starts, new & ~old))
        self.curve.append(Checkpoint(*spent, success, float(score.returns.mean()), kept))

    def _play_mended_start(self) -> dict[str, Any] | None:
        if not self._mended_starts:
            return None
        episode = self._scorer.play(self._policy, self._mended_starts[0])
        return {"start": episode.seed, "actions": self.env.action_space.to_jsonable(episode.actions)}


Method = Callable[[Run], object]


def checkpoint_steps(budget: int, per_doubling: int = PER_DOUBLING) -> list[int]:
    """Geometrically spaced step counts, from about 16 steps up to the budget."""
    doublings = math.log2(max(budget / FIRST_CHECKPOINT, 1))
    return sorted({round(budget / 2 ** (k / per_doubling)) for k in range(int(doublings * per_doubling) + 1)})


def run_method(
    scenario: Scenario,
    method: Method,
    seed: int,
    *,
    stop_at: float | None = None,
    per_doubling: int = PER_DOUBLING,
    name: str = "method",
) -> RunRecord:
    """Run a method once, until it stops, its budget is spent, or its score stays at `stop_at`.

    Args:
        scenario: The change, and the policy that it breaks.
        method: A function of a `Run`.
        seed: Decides the old policy, the held-out starts and all chance in the run.
        stop_at: By default the scenario's target, else the old policy's score before the change.
        per_doubling: How often the policy is scored each time that the steps double.
        name: The method's label in the record.
    """
    scenario = with_objective(scenario)
    with isolated(seed):
        old_policy = None if scenario.old_policy is None else scenario.old_policy(seed)
    # Seeded afresh, so that it makes no difference whether the old policy was trained or found in a cache.
    with isolated(seed), closing(Run(scenario, old_policy, seed, stop_at, per_doubling)) as run:
        started = cpu_seconds() - run.scoring_seconds
        with suppress(RunOver):
            method(run)
        return run.finish(name, max(0.0, cpu_seconds() - started - run.scoring_seconds))
