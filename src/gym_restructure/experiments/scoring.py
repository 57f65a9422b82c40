"""Scoring a greedy policy on held-out starts, in envs of its own, so that no run pays for it."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_restructure.core.episodes import MAX_EPISODE_STEPS, Episode, Runner, kept_observation
from gym_restructure.core.objectives import Success, checked_success, success_flag
from gym_restructure.core.policies import Actor, Mask, check_spaces, is_stock, mask_reader
from gym_restructure.core.spaces import copied, key_function
from gym_restructure.experiments.settings import describe

SIDE_BY_SIDE = 50
"""Episodes that share one call of `predict`. A network takes about as long for 50 observations as for one."""

LONG_EPISODE = 5_000
REPLAYS_CHECKED = 10
MOST_SITUATIONS = 200_000

_FINITE_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Score(NamedTuple):
    """For each start, whether the policy succeeded and what it earned."""

    succeeded: NDArray[np.bool_]
    returns: NDArray[np.float64]


def success_or_flag(success: Success | None) -> Success:
    """The user's test of success, else the env's flag. An episode with no flag has not succeeded."""
    return (lambda episode: bool(success_flag(episode))) if success is None else checked_success(success)


class RandomPolicy:
    """Draws any legal action. It is what a plain agent has to improve on."""

    def __init__(self, action_space: gym.Space[Any], seed: int) -> None:
        self._space = deepcopy(action_space)
        self._space.seed(seed)

    def predict(self, observation: Any, action_masks: Mask | None = None) -> tuple[Any, None]:
        if action_masks is None or not isinstance(self._space, spaces.Discrete):
            return self._space.sample(), None
        return self._space.sample(action_masks.astype(np.int8)), None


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
        self._success = success_or_flag(success)
        self._runner.start(starts[0])  # Some envs settle their spaces only now.
        self._key = key_function(env.observation_space)
        self._can_reuse = isinstance(env.action_space, spaces.Discrete) and isinstance(
            env.observation_space, _FINITE_SPACES
        )
        self._last_network: tuple[Any, Score] | None = None
        self._replays_to_check = REPLAYS_CHECKED
        self._played: dict[int, _Played] = {}
        self._numbers: dict[Hashable, int] = {}
        self._situations: list[tuple[Any, Mask | None]] = []

    def score(self, policy: Any) -> Score:
        if not (is_stock(policy) and hasattr(policy, "policy_aliases") and not hasattr(policy, "core")):
            return self._score(policy)
        # An SB3 network stays as it is for a whole rollout or warm-up, which spans many early checkpoints.
        parameters = describe(policy)
        if self._last_network is None or self._last_network[0] != parameters:
            self._last_network = parameters, self._score(policy)
        return self._last_network[1]

    def _score(self, policy: Any) -> Score:
        env = self._runner.env
        check_spaces(policy, env.observation_space, env.action_space)
        actor = Actor(policy, env.action_space)
        played = self._unchanged(actor)
        waiting = [start for start in self.starts if start not in played]
        for first in range(0, len(waiting), SIDE_BY_SIDE):
            starts = waiting[first : first + SIDE_BY_SIDE]
            episodes = self._play_all(actor, starts)
            for start, episode in zip(starts, episodes, strict=True):
                played[start] = _Played(self._success(episode), episode.total_reward, self._choices(episode))
        # A policy with a memory may act in two ways in one situation, which `choices` cannot hold.
        self._played = played if self._can_reuse and actor.takes_batches and not actor.is_recurrent else {}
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
        if not numbers or not actor.takes_batches:
            return {}
        observations, masks = zip(*(self._situations[at] for at in numbers), strict=True)
        now = dict(zip(numbers, actor.act_batch(observations, masks)[0].tolist(), strict=True))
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

    def _play_all(self, actor: Actor, starts: Sequence[int]) -> list[Episode]:
        """Play the starts side by side if the policy takes batches, and otherwise one after another."""
        if not actor.takes_batches:
            return [self._runner.play(actor, start) for start in starts]
        self._envs += [self._make_env() for _ in range(len(starts) - len(self._envs))]
        envs = self._envs[: len(starts)]
        readers = [mask_reader(env) for env in envs]
        episodes = [
            Episode([kept_observation(env.reset(seed=start)[0])], seed=start)
            for env, start in zip(envs, starts, strict=True)
        ]
        is_discrete = isinstance(actor.action_space, spaces.Discrete)
        states: dict[int, Any] = dict.fromkeys(range(len(starts)))  # Of the episodes that are still going.
        for step in range(MAX_EPISODE_STEPS):
            masks = [readers[at]() for at in states]
            observations = [episodes[at].observations[-1] for at in states]
            actions, after = actor.act_batch(observations, masks, list(states.values()))
            for at, mask, action in zip(
                states, masks, actions.tolist() if is_discrete else actions, strict=True
            ):
                episodes[at].record(action, mask, envs[at].step(copied(action)))
            states = {at: state for at, state in zip(states, after, strict=True) if not episodes[at].finished}
            if not states:
                return episodes
            if step == LONG_EPISODE:
                # One episode alone shows sooner whether the env ever ends. If it does not, this raises.
                with closing(self._make_env()) as spare:
                    Runner(spare).play(actor, starts[next(iter(states))])
        return [self._runner.play(actor, start) for start in starts]
