"""All that the real env has shown so far. Proposers and models read it, and the session adds to it."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import Objective
from gym_restructure.core.policies import Actor, Mask, detached
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import key_function
from gym_restructure.fixes import NO_FIX, Fix
from gym_restructure.fixes.limits import Limits
from gym_restructure.repairing import constants
from gym_restructure.repairing.models.graph import Graph, Node

Decision = tuple[Any, Any, Mask | None]
"""An observation, the old policy's action there, and the mask."""


@dataclass(eq=False)
class Trial:
    """An episode, and what the session knows of it.

    Attributes:
        fix: The fix that chose every action, if one did.
        old_actions: The old policy's action at each step. Empty if it was not shown the true observations.
        changed_steps: At how many steps the old policy's observation or action was changed.
        succeeded: What the user's test or the env's flag said of a whole episode.
        is_in_a_loop: Whether it was given up because it went round in a circle.
        is_good: Guides the search, and is no evidence: whether it succeeded, or its return was as high as is
            wanted. False too if it was given up in a loop, and None if it was cut short otherwise.
        path: Its states in the graph, if it is in it.
    """

    episode: Episode
    fix: Fix | None
    old_actions: list[Any]
    changed_steps: int
    succeeded: bool = False
    is_in_a_loop: bool = False
    is_good: bool | None = None
    path: list[Node] = field(default_factory=list)

    def follows(self, fix: Fix) -> bool:
        """Whether `fix` would have taken these actions. If none was changed, they are the old policy's."""
        return self.fix is not None and (self.fix == fix or not (fix or self.changed_steps))

    @property
    def decisions(self) -> list[Decision]:
        return list(zip(self.episode.observations, self.old_actions, self.episode.masks, strict=False))

    @property
    def rank(self) -> tuple[bool, float, int]:
        """Orders episodes even if all fail: by return, then by how long they lasted."""
        return bool(self.is_good), self.episode.total_reward, len(self.episode)


class Log:
    def __init__(
        self,
        old_policy: Any,
        describer: Describer,
        objective: Objective,
        budget: int,
        seed: int,
        max_episode_steps: int | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.old = Actor(old_policy, describer.action_space)
        self.describer, self.objective, self.budget = describer, objective, budget
        self.actions, self.components = describer.actions, describer.components
        self.max_episode_steps, self.limits = max_episode_steps, limits or Limits()
        self.may_look = True
        """Whether resets may be spent on looking at starts."""
        self.rng = np.random.default_rng(seed)
        self.trials: list[Trial] = []
        self.judged: list[Trial] = []
        """The trials that are known to be good or not."""
        self.mapped: list[Trial] = []
        """The trials in the graph."""
        self.starts: list[Any] = []
        """The observations of resets that took no step."""
        self.graph = Graph(describer.observation_space)
        self.steps = self.free_steps = self.resets = self.failed_episodes = self.longest = 0
        """`steps` counts the real steps of this session: not a twin's, nor those logged before."""
        self.refusals = 0
        self.unrewarded: list[Episode] = []
        """Logged episodes without rewards, where those can serve only the diagnosis."""
        self.env_before: Any = None
        self.diagnosis: Callable[[], Any] = lambda: None
        """Gives the latest diagnosis. In a session that was loaded, the first call fits it again."""
        self.trusts_twin = False
        """Whether the twin fits the real steps, and gave a fix that did for real as it did there."""
        self.is_worse_in_twin: Callable[[Fix], bool] = lambda fix: False
        self.keeps_starts = True
        self.refit: Callable[[], Any] | None = None
        """Brings the diagnosis up to date."""
        self.free_step_seconds = constants.QUICK_STEP_SECONDS
        self.real_step_seconds = math.inf
        self.jobs = 1
        self.scheduler: str | None = None
        self.deadline = float("inf")
        self.replays = True
        """Whether the same seed and actions have always given the same observations."""
        self.has_noisy_motion = False
        """Set by a model of the env that finds steps it cannot predict."""
        self.has_seen_good = False
        self.hopes_to_survive = False
        """Whether to try lasting to the time limit, which no episode has yet done."""
        self.return_to_beat = float("inf")
        """With no goal, the mean return of the best policy so far."""
        self.best_fix: Fix = NO_FIX
        """The best so far, of those whose gain stands out from the noise."""
        self._key = key_function(describer.observation_space)
        self._first_by_seed: dict[int | None, Episode] = {}
        self._timeouts: Counter[bool] = Counter()
        self._judged_steps = 0
        self._on_lattice = True
        self._fresh_states: set[Node] = set()
        self._fresh_steps = 0

    @cached_property
    def offline(self) -> Actor | None:
        """A copy of the old policy that may be asked about any state, if there can be one."""
        policy = detached(self.old.policy)
        return None if policy is None else Actor(policy, self.describer.action_space)

    @property
    def episodes(self) -> list[Episode]:
        """Every real episode, logged or asked for."""
        return [*self.unrewarded, *(trial.episode for trial in self.trials)]

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()

    @property
    def is_out_of_time(self) -> bool:
        return self.seconds_left <= 0

    @property
    def usual_length(self) -> float:
        return max(self._judged_steps, 1) / max(len(self.judged), 1)

    @property
    def last_call(self) -> float:
        """The step by which a last fix should be proposed, so that a few episodes can still test it."""
        return self.budget - min(constants.LEAST_EPISODES * self.longest, constants.RESERVE * self.budget)

    @property
    def timeouts_succeed(self) -> float:
        """The share of episodes that were good among those that lasted to the time limit."""
        return self._timeouts[True] / self._timeouts.total() if self._timeouts else self.hopes_to_survive

    @property
    def states_recur(self) -> bool:
        """Whether the env's states can be counted: they lie on a lattice, or many have come round again."""
        has_returned = len(self._fresh_states) < 0.5 * self._fresh_steps
        return not self.actions.is_continuous and (self._on_lattice or has_returned)

    @property
    def may_seem_to_recur(self) -> bool:
        """One episode at a steady speed lies on a lattice too. It takes a second to tell."""
        return self.states_recur and not all(self.components.is_integer) and len(self.trials) < 2

    @property
    def is_noisy(self) -> bool:
        return self.graph.noise > 0 or self.has_noisy_motion

    @property
    def can_pair(self) -> bool:
        """Whether a fix is refused for losing a working start. Where luck plays a part, only rates count."""
        return self.keeps_starts and self.objective.is_success and self.replays and not self.is_noisy

    @property
    def loops_are_hopeless(self) -> bool:
        return not (self.timeouts_succeed or self.is_noisy or self.old.is_recurrent or self.old.has_reset)

    def judged_with(self, fix: Fix) -> list[Trial]:
        """The judged trials in which `fix` chose every action."""
        return [trial for trial in self.judged if trial.fix == fix]

    def decisions(self, most: int) -> list[Decision]:
        """Return the decisions of all trials, or an even spread of at most `most` of them."""
        every = [decision for trial in self.trials for decision in trial.decisions]
        return every[:: 1 + len(every) // most]

    def seen(self, most: int) -> list[tuple[Any, Mask | None]]:
        """Some observations with their masks, on which a saved file can recognise the old policy."""
        steps = [(observation, mask) for observation, _, mask in self.decisions(most)]
        pairs = (pair for each in self.episodes for pair in zip(each.observations, each.masks, strict=False))
        return steps or list(islice(pairs, most))

    def fresh_seed(self) -> int:
        return int(self.rng.integers(2**31))

    def is_good(self, episode: Episode, succeeded: bool | None = None) -> bool:
        objective = self.objective
        if objective.is_success:
            return objective.succeeded(episode) if succeeded is None else succeeded
        if objective.goal is not None and episode.total_reward >= objective.goal:
            return True
        # A goal out of reach would leave the search nothing to go by, so beating the best so far counts too.
        return episode.total_reward > self.return_to_beat + 1e-9

    def charge(self, trial: Trial) -> None:
        """Count an episode's cost. With no test of success, ending short of the target is failure."""
        episode = trial.episode
        self.steps, self.resets = self.steps + len(episode), self.resets + 1
        if self.objective.knows_success:
            self.failed_episodes += trial.is_in_a_loop or (episode.finished and not trial.succeeded)
        else:
            self.failed_episodes += episode.terminated and episode.total_reward < (
                math.inf if (goal := self.objective.goal) is None else goal
            )

    def add(self, trial: Trial) -> None:
        episode = trial.episode
        self._check_replay(episode)
        if not len(episode):
            self.starts.append(episode.observations[0])
            return
        self.trials.append(trial)
        self.longest = max(self.longest, len(episode))
        if episode.finished or trial.is_in_a_loop:
            trial.is_good = episode.finished and self.is_good(episode, trial.succeeded)
            self.judged.append(trial)
            self._judged_steps += len(episode)
            self.has_seen_good |= trial.is_good
            if episode.truncated and not episode.terminated:
                self._timeouts[trial.is_good] += 1
            # Pay for each step is a sign that the task is to last.
            self.hopes_to_survive |= not self.has_seen_good and bool(np.median(episode.rewards) > 0)
        if not self.actions.is_continuous:
            self._check_lattice()
            if trial.old_actions:
                self._map(trial)

    def _map(self, trial: Trial) -> None:
        episode, graph, index = trial.episode, self.graph, self.actions.index
        trial.path = [graph.node(observation) for observation in episode.observations]
        for node, decision in zip(trial.path, trial.decisions, strict=False):
            self.visit(node, *decision)
        graph.add_episode(trial.path, [index(action) for action in episode.actions], episode)
        if trial.is_good is not None:
            graph.add_verdict(trial.path, episode, trial.is_good)
        self.mapped.append(trial)
        if self._first_by_seed.get(episode.seed, episode) is episode:  # A replay comes round by design.
            self._fresh_states.update(trial.path[1:])
            self._fresh_steps += len(episode)

    def visit(self, node: Node, observation: Any, old_action: Any, mask: Mask | None) -> None:
        """Note what can be done in a state."""
        node.old, node.mask = (
            self.actions.index(old_action),
            self.limits.narrowed(self.describer, observation, mask),
        )

    def _check_lattice(self) -> None:
        """Whether the gaps between each component's values are whole multiples of the smallest."""
        if not self._on_lattice or len(self.trials) > 10 or all(self.components.is_integer):
            return
        sample = [observation for trial in self.trials for observation in trial.episode.observations[:20]]
        gaps = np.diff(np.sort(self.components.rows(sample), axis=0), axis=0)
        gaps[gaps < 1e-5 * gaps.max(axis=0)] = 0
        multiples = gaps / np.where(gaps > 0, gaps, np.inf).min(axis=0)
        self._on_lattice = bool(np.allclose(multiples, multiples.round(), rtol=0, atol=1e-3))

    def _check_replay(self, episode: Episode) -> None:
        """Compare with the first episode from the same seed for as long as the actions agree."""
        if episode.seed is None:
            return
        first = self._first_by_seed.setdefault(episode.seed, episode)
        if first is episode or not self.replays:
            return
        for step, (mine, theirs) in enumerate(zip(episode.observations, first.observations, strict=False)):
            if step and not np.array_equal(episode.actions[step - 1], first.actions[step - 1]):
                return
            if self._key(mine) != self._key(theirs):
                self.replays = False
                return
