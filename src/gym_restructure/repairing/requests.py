"""What a session asks the user to run."""

from collections import Counter
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_restructure.core.episodes import Episode, kept_observation
from gym_restructure.core.policies import Actor, Mask
from gym_restructure.core.spaces import is_batch, key_function, unbatch
from gym_restructure.fixes import Steps
from gym_restructure.fixes.limits import Guard
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.graph import Node
from gym_restructure.repairing.protocol import Play


class Call(NamedTuple):
    """What an exploring policy was shown at a step, and what the old policy did there."""

    observation: Any
    mask: Mask | None
    old_action: Any


class EpisodePolicy:
    """Acts for one episode, and notes what it did. Call it with each observation, or use SB3's `predict`.

    `on_call` hears of each step of exploring, and with None of a fresh beginning.
    """

    def __init__(
        self, log: Log, play: Play, old: Actor, on_call: Callable[[Call | None], None] = lambda call: None
    ) -> None:
        self._log, self._play, self._old, self._on_call = log, play, copy(old), on_call
        self._repeated: Call | None = None
        self._guard = Guard(log.limits, old.policy, play.fix, log.describer) if log.limits else None
        self._stacks = isinstance(log.describer.observation_space, spaces.Box)
        self._key = key_function(log.describer.observation_space)
        self._online: list[tuple[Node, int, Node, float]] = []
        self._visited: list[Node] = []
        self._is_finished = False
        self.actions: list[Any] = []
        self.reset()

    def reset(self) -> None:
        """Begin the episode, or begin it again."""
        if self.actions and self._play.explore is not None and not self._is_finished:
            self._on_call(None)
        self._forget_online_steps()
        self.actions, self._memories, self._guard_states = [], [None], [None]
        self.old_actions: list[Any] = []
        self.followed_fix = self._play.explore is None
        self._masks: list[Mask | None] = []
        self._changes: list[bool] = []
        self._visits: Counter[Hashable] = Counter()
        self._node: Node | None = None

    def repeat(self, call: Call | None) -> None:
        """Do again what `on_call` heard of, without asking the old policy."""
        self._repeated = call
        self.reset() if call is None else self(call.observation, call.mask)
        self._repeated = None

    def finish(self) -> None:
        self._forget_online_steps()
        self._is_finished = True

    def trial(self, episode: Episode, succeeded: bool) -> Trial:
        """Set an episode beside what this policy chose in it."""
        log, fix, count = self._log, self._play.fix, len(episode)
        if len(self._masks) >= count and all(mask is None for mask in episode.masks):
            episode.masks = self._masks[:count]
        if not self._agrees(episode):
            # Another copy of this policy may have played it, or this one may have been tried out beforehand.
            may_be_out_of_step = len(self.actions) > count and log.offline and self._play.explore is None
            if len(self.actions) < count or may_be_out_of_step:
                self._old = copy(log.offline or self._old)
                self.reset()
                for observation, mask in zip(episode.observations, episode.masks, strict=False):
                    self(observation, mask)
        is_faithful = count > 0 and self._agrees(episode)
        self.finish()
        return Trial(
            episode,
            fix if is_faithful and self.followed_fix else None,
            [] if fix.alters_observations else self.old_actions[:count],
            sum(self._changes[:count]) if is_faithful else count,
            succeeded,
            is_in_a_loop=is_faithful and not episode.finished and self.is_in_a_loop(episode),
        )

    def _agrees(self, episode: Episode) -> bool:
        """Whether its actions are this policy's. A continuous one may have been rounded for a log."""
        chosen = self.actions[: len(episode)]
        if len(chosen) < len(episode) or not self._log.actions.is_continuous:
            return np.array_equal(chosen, episode.actions)
        return np.allclose(chosen, episode.actions, rtol=1e-3, atol=1e-3)

    def _forget_online_steps(self) -> None:
        while self._online:
            self._log.graph.count(*self._online.pop(), times=-1)
        # Plans take a state with an old action for one in which some step is known.
        while self._visited:
            if not (node := self._visited.pop()).edges:
                node.old = None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action and a state, as SB3 does. The observation may be a batch of one."""
        if state is None and episode_start is not None and np.all(episode_start):
            self.reset()
        mask = None if action_masks is None else np.ravel(action_masks).astype(bool)
        space = self._log.describer.observation_space
        if not is_batch(space, observation):
            return self(observation, mask), (len(self.actions),)
        if len(rows := unbatch(space, observation)) != 1:
            raise ValueError("A request's policy plays one episode: ask for several with ask_many.")
        return np.array([self(rows[0], mask)]), (len(self.actions),)

    def __call__(self, observation: Any, mask: Mask | None = None) -> Any:
        if self._is_finished:
            raise ValueError("This request has been answered: ask() for the next, and use its policy.")
        if not self.actions and self._repeated is None:
            self._old.reset()
        log, explore = self._log, self._play.explore
        mask = None if mask is None else np.array(mask, dtype=bool)
        if explore is not None:  # The search keeps what it sees, and a robot may fill the same buffer again.
            observation = kept_observation(np.asarray(observation) if self._stacks else observation)
        steps = Steps.of_one(log.describer, observation, mask)
        action, is_changed = self._fixed_action(steps)
        if explore is not None:
            self._on_call(Call(observation, mask, self.old_actions[-1]))
            if self._play.learns_online:
                self._count_online(observation, mask)
            action = explore(observation, action, log.limits.narrowed(log.describer, observation, mask))
        if self._guard is not None:
            chosen, old = np.array([action]), np.array(self.old_actions[-1:])
            chosen, self._guard_states = self._guard(steps, chosen, old, self._guard_states)  # type: ignore[assignment]
            action = self._first(chosen)
        self._changes.append(is_changed or not np.array_equal(action, self.old_actions[-1]))
        self._masks.append(mask)
        self.actions.append(action)
        return copy(action)  # An env may clip its action in place.

    def _first(self, actions: Any) -> Any:
        return (
            int(actions[0]) if isinstance(self._log.describer.action_space, spaces.Discrete) else actions[0]
        )

    def _old_action(self, observation: Any, mask: Mask | None) -> Any:
        action = self._old(observation, mask) if self._repeated is None else self._repeated.old_action
        self.old_actions[len(self.actions) :] = [action]
        self._log.old.is_recurrent |= self._old.is_recurrent
        return self.old_actions[-1]

    def _fixed_action(self, steps: Steps) -> tuple[Any, bool]:
        """Return the fix's action, and whether it changed what the old policy saw."""
        fix, describer, observations = self._play.fix, steps.describer, steps.observations
        observation, mask = observations[0], steps.mask(0)
        if not fix.parts:
            return self._old_action(observation, mask), False
        is_altered = False

        def ask_old(shown: Any) -> Any:
            nonlocal is_altered
            rows = describer.components.rows
            is_altered = fix.alters_observations and not np.array_equal(rows(shown), rows(observations))
            try:
                return np.array([self._old_action(shown[0], mask)])
            except Exception:
                if not is_altered:
                    raise
                # The old policy cannot take an observation that the env never gave, so this fix is none.
                self.followed_fix = False
                return np.array([self._old_action(observation, mask)])

        actions, self._memories = fix.apply(steps, self._memories, ask_old)  # type: ignore[assignment]
        return self._first(actions), is_altered

    def _count_online(self, observation: Any, mask: Mask | None) -> None:
        graph, index = self._log.graph, self._log.actions.index
        last, node = self._node, graph.node(observation)
        self._node = node
        self._visited.append(node)
        self._log.visit(node, observation, self.old_actions[-1], mask)
        if last is not None:
            # The reward is not told until the episode ends.
            action = index(self.actions[-1])
            self._online.append((last, action, node, graph.likely_reward(last, action)))
            graph.count(*self._online[-1])

    def is_in_a_loop(self, episode: Episode) -> bool:
        log, play = self._log, self._play
        if not play.stops_in_loops or log.actions.is_continuous or play.fix.has_memory:
            return False
        self._visits.update(map(self._key, episode.observations[self._visits.total() :]))
        visits = self._visits[self._key(episode.observations[-1])]
        return visits >= constants.LOOP_VISITS and log.loops_are_hopeless


@dataclass(eq=False)
class Request:
    """One episode that a `RepairSession` wants run.

    Attributes:
        policy: Gives each action: call it with the observation (and the mask, if any), or use `predict`.
        purpose: Why it is wanted, in words.
        max_steps: Stop after this many steps, if the episode has not ended.
        seed: For `reset`, in an env that takes one. If you use it, pass it on to the `Episode`.
    """

    policy: EpisodePolicy
    purpose: str
    max_steps: int
    seed: int

    def may_stop(self, episode: Episode) -> bool:
        """Whether the episode is going round in a circle, so that stopping it would save steps.

        Args:
            episode: The episode so far.
        """
        return self.policy.is_in_a_loop(episode)

    def __str__(self) -> str:
        return f"{self.purpose} (at most {self.max_steps:,} steps)"
