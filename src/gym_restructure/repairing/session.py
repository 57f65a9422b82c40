"""A repair, one episode at a time: the session asks, and whoever has the env tells what happened."""

import math
import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, Unpack

import numpy as np
from gymnasium import Space

from gym_restructure.core.checking import checked_episode, checked_episodes
from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import spec_threshold
from gym_restructure.core.policies import check_spaces
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import offered_description
from gym_restructure.fixes.policy import limits_around
from gym_restructure.io.archive import PathLike, check_writable
from gym_restructure.io.fingerprint import Fingerprint
from gym_restructure.io.journal import Journal, holds_other_work
from gym_restructure.repairing import constants
from gym_restructure.repairing.dispatcher import Dispatcher
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.replaying import replay, without_requests
from gym_restructure.repairing.requests import Request
from gym_restructure.repairing.result import RepairResult
from gym_restructure.repairing.settings import (
    LIMITS,
    Options,
    SessionSettings,
    Setup,
    check_options,
    check_simulator,
)
from gym_restructure.repairing.summary import summarise


class RepairSession:
    """`repair` for an env that you run yourself, such as a robot. It can be saved at any point.

    Args:
        old_policy: Anything with SB3's `predict`, or a callable `obs -> action`. It is never changed.
        observation_space: The env's.
        action_space: The env's.
        budget: The most real steps to take.
        reward_threshold: The mean return to reach if there is no `target` and no success flag.
        max_episode_steps: The env's time limit, if it is known.
        proposers: The names of the searches to use, of those in `result.tried`. By default, all.
        **options: Those of `repair`, such as `success`, `env_before`, `episodes` and `forbid`.

    Example:
        >>> import gymnasium as gym
        >>> env = gym.make("FrozenLake-v1", desc=["SH", "FG"], is_slippery=False)
        >>> session = RepairSession(lambda obs: 2, env.observation_space, env.action_space, target=0.9)
        >>> while (request := session.ask()) is not None:
        ...     episode = Episode([env.reset()[0]])
        ...     while not episode.finished and len(episode) < request.max_steps:
        ...         action = request.policy(episode.observations[-1])
        ...         episode.record(action, None, env.step(action))
        ...     session.tell(episode)
        >>> session.result().status
        'repaired'
    """

    _steps_saved = 0

    def __init__(
        self,
        old_policy: Any,
        observation_space: Space[Any],
        action_space: Space[Any],
        budget: int = 20_000,
        *,
        reward_threshold: float | None = None,
        max_episode_steps: int | None = None,
        proposers: Iterable[str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        journal = Journal()
        check_options(options)
        check_spaces(old_policy, observation_space, action_space)
        episodes = checked_episodes(options.get("episodes", ()), (observation_space, action_space))
        env_before, features, seed = options.get("env_before"), options.get("features"), options.get("seed")
        if env_before is not None:
            check_simulator(env_before, observation_space, action_space)
            features = offered_description(env_before) if features is None else features
            reward_threshold = spec_threshold(env_before) if reward_threshold is None else reward_threshold
            if env_before.spec and max_episode_steps is None and (env_before.spec.max_episode_steps or 0) > 0:
                max_episode_steps = env_before.spec.max_episode_steps
        settings = SessionSettings.among(
            {
                **options,
                "budget": check_count("budget", budget, least=0 if episodes else 1),
                "seed": np.random.SeedSequence().entropy if seed is None else seed,
                "reward_threshold": reward_threshold,
                "max_episode_steps": max_episode_steps,
                "proposers": None if proposers is None else list(proposers),
            }
        )
        describer = Describer(observation_space, action_space, features)
        limits = limits_around(old_policy, options.get("forbid"), options.get("max_deviation"))
        limits.check(describer)
        self._setup = Setup(
            settings,
            old_policy,
            describer,
            limits,
            options.get("success"),
            env_before,
            options.get("scheduler"),
        )
        self._journal = journal
        self._state: Dispatcher | None = self._new_dispatcher(journal)
        for episode in episodes:
            self._state.log.objective.notice(episode)
        for episode in episodes:
            self._state.add_logged(episode)

    @classmethod
    def _restored(cls, setup: Setup, journal: Journal) -> RepairSession:
        session = cls.__new__(cls)
        session._setup, session._journal, session._state = setup, journal, None
        return session

    def __reduce__(self) -> tuple[Any, ...]:
        # An exception that carries a session may have to leave a worker process.
        return self._restored, (self._setup, self._journal)

    def _new_dispatcher(self, journal: Journal) -> Dispatcher:
        return Dispatcher(self._setup, self._setup.new_race(journal, self._in_a_twin), journal)

    @property
    def _dispatcher(self) -> Dispatcher:
        """The state, rebuilt from the journal after loading, or after an exception amid a change."""
        if self._state is None or self._state.is_torn:
            saved, seconds = self._journal, self._journal.seconds
            for events in (saved.events, without_requests(saved.events)):
                state = self._new_dispatcher(saved.for_replay())
                state.log.deadline = math.inf
                if replay(state, events):
                    break
            state.journal.began = time.perf_counter() - seconds
            state.log.deadline = state.journal.began + (state.settings.time_limit or math.inf)
            self._state, self._journal = state, state.journal
            if saved.checkpoint is not None:
                self.save(saved.checkpoint, keep_saving=True)
        return self._state

    def _in_a_twin(self, log: Log, policy: Any, budget: int, aim: float) -> RepairSession:
        """A session like this one, for a search that takes a twin for its env."""
        return RepairSession(
            policy,
            *self._setup.spaces,
            budget,
            success=log.objective.succeeded if log.objective.has_own_test else None,
            level=max(log.objective.level, constants.TWIN_LEVEL),
            target=None if log.objective.is_success else aim - constants.MARKED_GAIN * abs(aim),
            keep_starts=self._setup.settings.keep_starts,
            features=log.describer.features,
            forbid=log.limits.forbid,
            max_deviation=log.limits.max_deviation,
            time_limit=max(log.seconds_left, 0.1),
            seed=log.fresh_seed(),
            max_episode_steps=log.max_episode_steps,
            proposers=self._setup.settings.proposers,
        )

    @property
    def steps(self) -> int:
        """The real steps told so far."""
        return (self._state or self._dispatcher).log.steps

    def ask(self) -> Request | None:
        """Return the next episode to run, or None when the session is over. Until `tell`, it is the same.

        The search goes on inside this call, so it may take a while.
        """
        return next(iter(self.ask_many(1)), None)

    def ask_many(self, count: int) -> list[Request]:
        """Return the open requests, with new ones as far as the limits allow. At the end there are none.

        Args:
            count: How many episodes can be run at once. Pass each request back to `tell` with its episode.
        """
        return self._dispatcher.ask(check_count("count", count))

    def tell(self, episode: Episode, request: Request | None = None) -> None:
        """Hand in an episode. If it is rejected as malformed, the request stays open.

        Args:
            episode: What happened. Leave `terminated` and `truncated` False if you cut it short. A cut before
                `max_steps`, like taking other actions than the policy gave, counts against the policy.
            request: The request that it answers: by default the first that is open.
        """
        dispatcher = self._dispatcher
        dispatcher.tell(dispatcher.as_played(checked_episode(episode, self._setup.spaces), request), request)
        self._refresh_checkpoint()

    def refuse(self, request: Request | None = None) -> None:
        """Decline to run a request. A fix that you refuse is not handed over.

        Args:
            request: By default the first that is open.
        """
        self._dispatcher.tell(Episode([]), request)

    def discard(self, steps: int, request: Request | None = None) -> None:
        """Count the cost of an episode whose record was lost, and leave its request open to be run again.

        This is for faults that are not the policy's, such as a loose cable. To discard episodes that went
        badly would make the verdict false: `tell` those.

        Args:
            steps: How many steps it took.
            request: By default the first that is open.
        """
        steps, dispatcher = check_count("steps", steps, least=0), self._dispatcher
        dispatcher.find(request).request.policy.reset()
        dispatcher.lose(steps, resets=1)

    def extend(
        self,
        budget: int | None = None,
        *,
        max_failures: int | None = None,
        max_resets: int | None = None,
        time_limit: float | None = None,
    ) -> None:
        """Raise the limits, so that a session that has reached one goes on with all that it knows.

        Each is a new total, counted from the session's beginning. The verdict keeps its confidence. A session
        that refusals have ended goes on too.

        Args:
            budget: The most real steps.
            max_failures: The most failed episodes.
            max_resets: The most resets.
            time_limit: The most seconds.

        Example:
            >>> import gymnasium as gym
            >>> from gym_restructure import resume
            >>> lake = gym.make("FrozenLake-v1", desc=["SH", "FG"], is_slippery=False)
            >>> spaces = lake.observation_space, lake.action_space
            >>> session = RepairSession(lambda obs: 2, *spaces, budget=5, target=0.9)
            >>> resume(session, lake).env_steps
            5
            >>> session.extend(budget=2_000)
            >>> resume(session, lake).status
            'repaired'
        """
        given = zip(LIMITS, (budget, max_failures, max_resets, time_limit), strict=True)
        self._dispatcher.extend({name: value for name, value in given if value is not None})

    def result(self) -> RepairResult:
        """Return the best fix so far, and what is known of it. The session can go on afterwards."""
        state = self._state or self._dispatcher  # Whoever pressed Ctrl-C will not wait for a replay.
        ending = "" if state.is_shown else state.ending or state.limit
        return summarise(state.race, self._journal.seconds, [*state.notes, *filter(None, [ending])])

    def save(self, path: PathLike, *, keep_saving: bool = False) -> None:
        """Write the session, with no pickle. `gr.load(path, old_policy, ...)` resumes it.

        Args:
            path: Where to write. A file that holds another unfinished session, or no session, is refused.
            keep_saving: Also append each later episode to `path` + ".journal", which `load` reads with it.
        """
        if holds_other_work(path, self._journal.name):
            raise FileExistsError(
                f"{path} holds an unfinished session, or some other file: choose another name, "
                "or go on with gr.load, and extend() if it ran out."
            )
        state, setup = self._state or self._dispatcher, self._setup
        seen = state.log.seen(1000)
        observations, masks = [each[0] for each in seen], [each[1] for each in seen]
        data = {
            "settings": asdict(setup.settings),
            "describer": setup.describer.to_json(),
            "limits": setup.limits.to_json(),
            "has": {"success": setup.success is not None, "env_before": setup.env_before is not None},
            "is_over": state.is_finished,
        }
        fingerprint = Fingerprint.take(setup.old_policy, *setup.spaces, observations, masks)
        self._journal.save(path, data, fingerprint.to_arrays())
        if keep_saving:
            self._journal.checkpoint, self._steps_saved = check_writable(path), state.log.steps

    def _refresh_checkpoint(self) -> None:
        """Rewrite it ever more rarely, so that it has observations to know the old policy by."""
        if self._journal.checkpoint is not None and self.steps > 4 * self._steps_saved:
            self.save(self._journal.checkpoint, keep_saving=True)
