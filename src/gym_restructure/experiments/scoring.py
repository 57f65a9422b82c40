"""Scoring a greedy policy on held-out starts, in envs of its own, so that no run pays for it."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

from gym_restructure.core.episodes import MAX_EPISODE_STEPS, Episode, Runner, kept_observation
from gym_restructure.core.objectives import Success, success_test
from gym_restructure.core.policies import Actor, Mask, check_spaces, mask_reader
from gym_restructure.core.spaces import key_function

SIDE_BY_SIDE = 50
"""Episodes that share one call of `predict`. A network takes about as long for 50 observations as for one."""

LONG_EPISODE = 5_000
REPLAYS_CHECKED = 10
MOST_SITUATIONS = 200_000

_FINITE_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_BATCHING_PACKAGES = ("gym_restructure.", "sb3_contrib.", "stable_baselines3.")


class Score(NamedTuple):
    """For each start, whether the policy succeeded and what it earned."""

    succeeded: NDArray[np.bool_]
    returns: NDArray[np.float64]


class _Played(NamedTuple):
    """An episode's outcome, and its action in each situation, by the situation's number."""

    succeeded: bool
    total_reward: float
    choices: dict[int, int]


class Scorer:
    """Plays policies from fixed starts.

    Most of a table stays as it was between checkpoints. So in a discrete env that replays its seeds, a start
    is played again only if the policy now acts differently somewhere on its last path.
    """

    def __init__(
        self, make_env: Callable[[], gym.Env[Any, Any]], starts: Sequence[int], success: Success | None = None
    ) -> None:
        self._make_env = make_env
        self.starts = starts
        self._runner = Runner(env := make_env())
        self._envs = [env]
        self._success = success_test(env, success)
        self._first_situation = self._runner.start(starts[0]), mask_reader(env)()
        self._key = key_function(env.observation_space)
        self._has_discrete_actions = isinstance(env.action_space, spaces.Discrete)
        self._can_reuse = self._has_discrete_actions and isinstance(env.observation_space, _FINITE_SPACES)
        self._replays_to_check = REPLAYS_CHECKED
        self._played: dict[int, _Played] = {}
        self._numbers: dict[Hashable, int] = {}
        self._situations: list[tuple[Any, Mask | None]] = []

    def score(self, policy: Any) -> Score:
        env = self._runner.env
        check_spaces(policy, env.observation_space, env.action_space)
        actor = Actor(policy, env.action_space)
        # A recurrent network shows its state at once, and must not be handed a batch.
        actor(*self._first_situation)
        played = self._unchanged(actor)
        waiting = [start for start in self.starts if start not in played]
        for first in range(0, len(waiting), SIDE_BY_SIDE):
            starts = waiting[first : first + SIDE_BY_SIDE]
            batch = self._play_side_by_side(actor, starts) if _takes_batches(actor) else None
            episodes = batch or (self._runner.play(actor, start) for start in starts)
            for start, episode in zip(starts, episodes, strict=True):
                played[start] = _Played(self._success(episode), episode.total_reward, self._choices(episode))
        # A policy with a memory may act in two ways in one situation, which `choices` cannot hold.
        self._played = played if self._can_reuse and _takes_batches(actor) else {}
        succeeded, returns, _ = zip(*(played[start] for start in self.starts), strict=True)
        return Score(np.array(succeeded), np.array(returns))

    def play(self, policy: Any, start: int) -> Episode:
        return self._runner.play(Actor(policy, self._runner.env.action_space), start)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _unchanged(self, actor: Actor) -> dict[int, _Played]:
        """The episodes of the last score that this policy would play in just the same way."""
        numbers = sorted({number for played in self._played.values() for number in played.choices})
        if not numbers or not _takes_batches(actor):
            return {}
        now = dict(zip(numbers, self._predict(actor, [self._situations[at] for at in numbers]), strict=True))
        if len(self._situations) > MOST_SITUATIONS or actor.is_recurrent:
            self._numbers, self._situations = {}, []
            return {}
        return {
            start: played for start, played in self._played.items() if played.choices.items() <= now.items()
        }

    def _choices(self, episode: Episode) -> dict[int, int]:
        if self._can_reuse and self._replays_to_check:
            self._replays_to_check -= 1
            self._can_reuse = self._replays(episode)
        choices = {}
        steps = zip(episode.observations, episode.masks, episode.actions, strict=False)
        for observation, mask, action in steps if self._can_reuse else ():
            key = self._key(observation), None if mask is None else mask.tobytes()
            choices[number := self._numbers.setdefault(key, len(self._numbers))] = action
            if number == len(self._situations):
                self._situations.append((observation, mask))
        return choices

    def _replays(self, episode: Episode) -> bool:
        actions = iter(episode.actions)
        actor = Actor(lambda _: next(actions), self._runner.env.action_space)
        again = self._runner.play(actor, episode.seed, max_steps=len(episode))
        paths = [[self._key(observation) for observation in each.observations] for each in (episode, again)]
        return paths[0] == paths[1] and episode.rewards == again.rewards

    def _predict(self, actor: Actor, situations: Sequence[tuple[Any, Mask | None]]) -> Any:
        space = self._runner.env.observation_space
        observations, masks = zip(*situations, strict=True)
        empty: Any = create_empty_array(space, len(situations))
        batch = concatenate(space, observations, empty)
        actions = actor.predict(batch, None if masks[0] is None else np.array(masks))
        return np.asarray(actions).tolist() if self._has_discrete_actions else actions

    def _play_side_by_side(self, actor: Actor, starts: Sequence[int]) -> list[Episode] | None:
        """Play all starts in lockstep, or give up with None if the policy turns out to keep a state."""
        self._envs += [self._make_env() for _ in range(len(starts) - len(self._envs))]
        lanes = [
            (env, mask_reader(env), Episode([kept_observation(env.reset(seed=start)[0])], seed=start))
            for env, start in zip(self._envs, starts, strict=False)
        ]
        episodes = [episode for _, _, episode in lanes]
        for step in range(MAX_EPISODE_STEPS):
            situations = [(episode.observations[-1], read_mask()) for _, read_mask, episode in lanes]
            actions = self._predict(actor, situations)
            if actor.is_recurrent:
                return None
            for (env, _, episode), (_, mask), action in zip(lanes, situations, actions, strict=True):
                episode.record(action, mask, env.step(action))
            lanes = [lane for lane in lanes if not lane[2].finished]
            if not lanes:
                return episodes
            if step == LONG_EPISODE:
                # One episode alone shows sooner whether the env ever ends. If it does not, this raises.
                with closing(self._make_env()) as spare:
                    Runner(spare).play(actor, lanes[0][2].seed)
        return None


def _takes_batches(actor: Actor) -> bool:
    # A stranger's `predict` might misread a batch without complaint, so only known ones get batches.
    return (
        actor.has_predict
        and not actor.is_recurrent
        and hasattr(actor.policy, "observation_space")
        and str(getattr(actor.policy.predict, "__module__", "")).startswith(_BATCHING_PACKAGES)
    )
