"""The only door to the real env: plays episodes within the budget and keeps all that they showed."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import Success
from gym_restructure.core.policies import Actor, Mask
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import Components, key_function
from gym_restructure.repairing.actions import Actions
from gym_restructure.repairing.graph import Graph, Node
from gym_restructure.repairing.patch import Patch, Patcher

Situation = tuple[Any, Any, Mask | None]
"""An observation, the old policy's action there, and the mask."""

Choose = Callable[[Any, Any, Mask | None], Any]
"""Picks an action in a situation."""

LOOP_VISITS = 3
"""Where loops are known to be hopeless, an episode is given up on its third visit to a state."""


def follow_old(observation: Any, old_action: Any, mask: Mask | None) -> Any:
    return old_action


@dataclass(eq=False)
class Trial:
    """An episode, with the old policy's action at each step. `succeeded` is None if it was cut short."""

    episode: Episode
    old_actions: list[Any]
    succeeded: bool | None
    path: list[Node]
    patch: Patch | None
    """The patch that was followed, if any was."""

    @cached_property
    def deviated(self) -> bool:
        return not np.array_equal(self.episode.actions, self.old_actions)

    @property
    def situations(self) -> list[Situation]:
        return list(zip(self.episode.observations, self.old_actions, self.episode.masks, strict=False))

    @property
    def rank(self) -> tuple[bool, float, int]:
        """Orders episodes even if all fail: by return, then by how long they lasted."""
        return bool(self.succeeded), self.episode.total_reward, len(self.episode)


class OutOfSteps(Exception):
    """The budget is spent."""


class Lab:
    def __init__(
        self,
        runner: Runner,
        old_policy: Any,
        success: Success,
        describer: Describer,
        seed: int | None,
        progress: Callable[[int, str], None] | None = None,
    ) -> None:
        assert runner.budget is not None
        self.runner, self.budget, env = runner, runner.budget, runner.env
        self.old = Actor(old_policy, env.action_space)
        self.success = success
        self.describer = describer
        self.actions = Actions(describer)
        self.components = Components(env.observation_space)
        self.rng = np.random.default_rng(seed)
        self.trials: list[Trial] = []
        self.graph = Graph(env.observation_space)
        self.replays = True
        """Whether the same seed and actions have always given the same observations."""
        self.has_noisy_motion = False
        """Set by a model of the env that finds steps it cannot predict."""
        self.doubted: set[Patch] = set()
        """Patches that are mere guesses, or that fail now and then in a model. They take more evidence."""
        self.activity = "Looking for failures"
        self._progress = progress
        self._has_one_start: bool | None = None
        self._key = key_function(env.observation_space)
        self._first_by_seed: dict[int | None, Episode] = {}
        self._timeouts: Counter[bool] = Counter()

    @property
    def steps(self) -> int:
        return self.runner.steps

    @property
    def last_call(self) -> float:
        """The step by which a last patch should be made, so that about 8 episodes can still verify it."""
        return self.budget - min(8 * max(len(trial.episode) for trial in self.trials), 0.3 * self.budget)

    @property
    def judged(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.succeeded is not None]

    @property
    def has_seen_success(self) -> bool:
        return any(trial.succeeded for trial in self.trials)

    @property
    def endings_decide(self) -> bool:
        """Whether where an episode ends has always told if it succeeded, whichever way it came there."""
        ended = [trial for trial in self.judged if trial.episode.terminated]
        won, lost = ({trial.path[-1] for trial in ended if trial.succeeded is each} for each in (True, False))
        return won.isdisjoint(lost) and not self.old.is_recurrent

    @property
    def timeouts_succeed(self) -> float:
        """The share of episodes that succeeded by lasting to the time limit, as in a survival task."""
        return self._timeouts[True] / max(self._timeouts.total(), 1)

    @property
    def states_recur(self) -> bool:
        """Whether the env's states can be counted: they are whole numbers, or many have come round again."""
        if self.actions.is_continuous:
            return False
        sample = [self.components.vector(obs) for obs in self.trials[0].episode.observations[:20]]
        return bool((np.array(sample) % 1 == 0).all()) or (
            len(self.graph.starts) < len(self.judged) > 1 and (len(self.graph.nodes) < 0.5 * self.graph.steps)
        )

    @property
    def is_noisy(self) -> bool:
        return self.graph.noise > 0 or self.has_noisy_motion

    def is_only_course(self, trial: Trial) -> bool:
        """Whether the env has one start and no luck, and other seeds have given each step of this episode."""

        def moves(other: Trial) -> Iterable[tuple[Any, Any]]:
            return itertools.pairwise(map(self._key, other.episode.observations))

        start = self._key(trial.episode.observations[0])
        if self.is_noisy or any(self._key(other.episode.observations[0]) != start for other in self.trials):
            return False
        others = (other for other in self.trials if other.episode.seed != trial.episode.seed)
        if set(moves(trial)).difference(*map(moves, others)):
            return False
        if self._has_one_start is None:
            self._has_one_start = all(
                self._key(self.look_at_start(self.fresh_seed())) == start for _ in range(20)
            )
        return self._has_one_start

    def situations(self, most: int) -> list[Situation]:
        """Return the situations of all trials, or an even spread of at most `most` of them."""
        every = [situation for trial in self.trials for situation in trial.situations]
        return every[:: 1 + len(every) // most]

    def fresh_seed(self) -> int:
        return int(self.rng.integers(2**31))

    def patcher(self, patch: Patch) -> Patcher:
        return Patcher(patch, self.describer, self.actions)

    def look_at_start(self, seed: int | None) -> Any:
        """Reset without stepping, to see a start."""
        observation = self.runner.start(seed)
        self._check_replay(Episode([observation], seed=seed))
        return observation

    def play(
        self,
        choose: Choose,
        seed: int | None = None,
        *,
        fixed: bool = True,
        stop: Callable[[Episode], bool] = lambda episode: False,
        sure: Callable[[Episode, Node], bool] = lambda episode, node: False,
    ) -> Trial:
        """Play an episode from a fresh start, or from `seed`.

        `fixed` says that `choose` depends on the situation alone, so that a loop cannot be left.
        `stop` abandons the episode. `sure` ends it as a success, given the state that it has reached.
        """
        if self.runner.exhausted:
            raise OutOfSteps
        player = _Player(self, choose)
        visits: Counter[Node] = Counter()
        foretold: bool | None = None

        def after_step(episode: Episode) -> bool:
            nonlocal foretold
            if not self.actions.is_continuous:
                action = self.actions.index(episode.actions[-1])
                player.path.append(self.graph.add_step(player.path[-1], action, episode))
                visits[player.path[-2]] += 1
                is_loop = fixed and visits[player.path[-1]] + 1 >= LOOP_VISITS
                if is_loop and self._loops_are_hopeless(choose):
                    foretold = False
                elif sure(episode, player.path[-1]):
                    foretold = True
            return foretold is not None or stop(episode)

        episode = self.runner.play(player, self.fresh_seed() if seed is None else seed, after_step=after_step)
        succeeded = self.success(episode) if episode.finished else foretold
        patch = choose.patch if isinstance(choose, Patcher) else Patch() if choose is follow_old else None
        trial = Trial(episode, player.old_actions, succeeded, player.path, patch)
        self._keep(trial)
        if succeeded is None and self.runner.exhausted:
            raise OutOfSteps
        return trial

    def _loops_are_hopeless(self, choose: Choose) -> bool:
        # A wrong guess only passes over a patch, but would slander the old policy: that needs a precedent.
        if choose is follow_old and not self._timeouts[False]:
            return False
        return not (self._timeouts[True] or self.is_noisy or self.old.is_recurrent)

    def _keep(self, trial: Trial) -> None:
        episode = trial.episode
        self.trials.append(trial)
        self._check_replay(episode)
        if trial.succeeded is not None:
            if episode.truncated and not episode.terminated:
                self._timeouts[trial.succeeded] += 1
            if trial.path:
                self.graph.add_verdict(trial.path, episode, trial.succeeded)
        if self._progress is not None:
            self._progress(self.steps, self.activity)

    def _check_replay(self, episode: Episode) -> None:
        """Compare with the first episode from the same seed for as long as the actions agree."""
        first = self._first_by_seed.setdefault(episode.seed, episode)
        if first is episode:
            return
        for step, (mine, theirs) in enumerate(zip(episode.observations, first.observations, strict=False)):
            if step and not np.array_equal(episode.actions[step - 1], first.actions[step - 1]):
                return
            if self._key(mine) != self._key(theirs):
                self.replays = False
                return


class _Player:
    """Asks the old policy at every step, as a recurrent one needs, and lets `choose` overrule it."""

    def __init__(self, lab: Lab, choose: Choose) -> None:
        self.lab, self.choose = lab, choose
        self.old_actions: list[Any] = []
        self.path: list[Node] = []

    def reset(self) -> None:
        self.lab.old.reset()

    def __call__(self, observation: Any, mask: Mask | None) -> Any:
        lab = self.lab
        if np.isinf(lab.components.vector(observation)).any():
            raise ValueError(
                f"The env gave an infinite observation, {observation!r}: clip it with a wrapper."
            )
        old_action = lab.old(observation, mask)
        self.old_actions.append(old_action)
        if not lab.actions.is_continuous:
            if not self.path:
                self.path.append(lab.graph.node(observation))
            self.path[-1].old, self.path[-1].mask = lab.actions.index(old_action), mask
        return self.choose(observation, old_action, mask)
