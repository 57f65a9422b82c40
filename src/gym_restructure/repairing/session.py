"""A repair, one episode at a time: the session asks, and whoever has the env tells what happened."""

import math
import time
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space

from gym_restructure.core.episodes import Episode, checked_episode
from gym_restructure.core.objectives import Objective, Success, check_number, spec_threshold
from gym_restructure.core.policies import Actor, check_spaces, detached
from gym_restructure.core.situations import Describer
from gym_restructure.core.spaces import check_count
from gym_restructure.descriptions import Description, Features, offered_description
from gym_restructure.fixes.limits import Forbid, Limits
from gym_restructure.io.archive import PathLike, check_writable
from gym_restructure.io.fingerprint import Fingerprint
from gym_restructure.repairing import constants
from gym_restructure.repairing.journal import Event, Journal
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.proposers import PROPOSERS
from gym_restructure.repairing.protocol import Play
from gym_restructure.repairing.race import TWIN, Race
from gym_restructure.repairing.requests import EpisodePolicy, Request
from gym_restructure.repairing.result import RepairResult
from gym_restructure.repairing.summary import summarise
from gym_restructure.repairing.verifier import Verifier


@dataclass(eq=False)
class _Pending:
    """A request, and its trial once it is told. A spare one only keeps an env busy."""

    play: Play
    request: Request
    is_spare: bool
    trial: Trial | None = None

    @property
    def key(self) -> int:
        """Tells a replay whether it is being asked what was asked before."""
        return zlib.crc32(f"{self.request.seed} {self.play.purpose} {self.play.fix.key}".encode())


class RepairSession:
    """`repair` for an env that you run yourself, such as a robot. It can be saved at any point.

    The arguments are those of `repair`, with the env's spaces in place of the env.

    Args:
        observation_space: The env's.
        action_space: The env's.
        reward_threshold: The mean return to reach if there is no `target` and no success flag.
        max_episode_steps: The env's time limit, if it is known.
        proposers: The names of the searches to use, of those in `result.tried`. By default, all.

    Example:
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

    def __init__(
        self,
        old_policy: Any,
        observation_space: Space[Any],
        action_space: Space[Any],
        budget: int = 20_000,
        *,
        success: Success | None = None,
        level: float = 0.9,
        target: float | None = None,
        worst_return: float | None = None,
        features: Description | Features | None = None,
        env_before: gym.Env[Any, Any] | None = None,
        free_budget: int = constants.FREE_BUDGET,
        jobs: int = -1,
        scheduler: str | None = None,
        episodes: Iterable[Episode] = (),
        forbid: Forbid | None = None,
        max_deviation: Any = None,
        max_failures: int | None = None,
        max_resets: int | None = None,
        time_limit: float | None = None,
        seed: int | None = None,
        reward_threshold: float | None = None,
        max_episode_steps: int | None = None,
        proposers: Iterable[str] | None = None,
    ) -> None:
        self._began = time.perf_counter()
        check_spaces(old_policy, observation_space, action_space)
        episodes = [checked_episode(each, observation_space, action_space) for each in episodes]
        self._settings: dict[str, Any] = {
            "budget": check_count("budget", budget, least=0 if episodes else 1),
            "free_budget": check_count("free_budget", free_budget),
            "jobs": -1 if jobs == -1 else check_count("jobs", jobs),
            "proposers": None if proposers is None else list(proposers),
            "level": check_number("level", level),
            "target": _optional(check_number, "target", target),
            "worst_return": _optional(check_number, "worst_return", worst_return),
            "max_failures": _optional(check_count, "max_failures", max_failures),
            "max_resets": _optional(check_count, "max_resets", max_resets),
            "time_limit": _optional(check_number, "time_limit", time_limit),
            "seed": np.random.SeedSequence().entropy if seed is None else check_count("seed", seed, least=0),
            "reward_threshold": _optional(check_number, "reward_threshold", reward_threshold),
            "max_episode_steps": _optional(check_count, "max_episode_steps", max_episode_steps),
        }
        if time_limit is not None and time_limit <= 0:
            raise ValueError(
                f"time_limit={time_limit!r} is not allowed: expected a positive number of seconds."
            )
        if env_before is not None:
            _check_simulator(env_before, observation_space, action_space)
            features = offered_description(env_before) if features is None else features
            reward_threshold = spec_threshold(env_before) if reward_threshold is None else reward_threshold
            if env_before.spec and not max_episode_steps:
                max_episode_steps = env_before.spec.max_episode_steps
        describer, limits = (
            Describer(observation_space, action_space, features),
            Limits(forbid, max_deviation),
        )
        limits.check(describer)
        objective = Objective(success, target, level, reward_threshold)
        log = self._log = Log(
            old_policy, describer, objective, int(budget), self._settings["seed"], max_episode_steps, limits
        )
        log.env_before, log.may_look = env_before, max_resets is None and budget > 0
        log.deadline = self._began + (time_limit or math.inf)
        log.jobs, log.scheduler = jobs, scheduler
        names = PROPOSERS if proposers is None else self._settings["proposers"]
        if unknown := [name for name in names if name not in PROPOSERS]:
            raise ValueError(f"There is no proposer {unknown[0]!r}: expected some of {list(PROPOSERS)}.")
        chosen = {name: PROPOSERS[name] for name in names}
        if env_before is not None:
            from gym_restructure.repairing.twin.proposer import TwinProposer

            chosen = {TWIN: TwinProposer(log, env_before, free_budget, self._in_a_twin), **chosen}
        self._race = Race(log, Verifier(log, worst_return), chosen)
        self._program = self._race.run()
        self._journal = Journal()
        self._wanted: deque[Play] = deque()
        self._pending: deque[_Pending] = deque()
        self._trials: list[Trial] | None = None
        self._refusals = 0
        self._ending: str | None = None
        self._notes: list[str] = []
        for episode in episodes:
            self._journal.add(logged=episode)
            self._race.add_logged(episode)

    def _in_a_twin(self, policy: Any, budget: int, aim: float) -> "RepairSession":
        """A session like this one, for a search that takes a twin for its env."""
        log, describer = self._log, self._log.describer
        return RepairSession(
            policy,
            describer.observation_space,
            describer.action_space,
            budget,
            success=log.objective.succeeded if log.objective.has_own_test else None,
            level=max(log.objective.level, constants.TWIN_LEVEL),
            target=None if log.objective.is_success else aim - constants.MARKED_GAIN * abs(aim),
            features=describer.features,
            forbid=log.limits.forbid,
            max_deviation=log.limits.max_deviation,
            time_limit=max(log.seconds_left, 0.1),
            seed=log.fresh_seed(),
            max_episode_steps=log.max_episode_steps,
            proposers=self._settings["proposers"],
        )

    @property
    def steps(self) -> int:
        """The real steps told so far."""
        return self._log.steps

    @property
    def budget(self) -> int:
        return self._log.budget

    @property
    def old_policy(self) -> Any:
        return self._log.old.policy

    @property
    def seems_endless(self) -> bool:
        """Whether the budget went on a long episode, and none has ever ended."""
        log = self._log
        return not log.judged and log.steps >= log.budget > 0 and log.longest >= constants.ENDLESS_STEPS

    @property
    def is_out_of_time(self) -> bool:
        return self._log.is_out_of_time

    def ask(self) -> Request | None:
        """Return the next episode to run, or None when the session is over. Until `tell`, it is the same."""
        return next(iter(self.ask_many(1)), None)

    def ask_many(self, count: int) -> list[Request]:
        """Return the open requests, with new ones added up to `count`, as far as the limits allow.

        Args:
            count: How many episodes can be run at once. Pass each request back to `tell` with its episode.
        """
        missing = check_count("count", count) - len(self._open)
        if missing > 0 and self._goes_on():
            self._journal.add(ask=count)
            log, settings = self._log, self._settings
            steps = log.budget - log.steps - sum(each.request.max_steps for each in self._open)
            room = min(
                missing,
                max(steps // max(log.longest, 1), steps > 0 and not self._open),
                (settings["max_failures"] or math.inf) - log.failed_episodes - len(self._open),
                (settings["max_resets"] or math.inf) - log.resets - len(self._open),
            )
            for _ in range(int(room)):
                self._add_request(steps // int(room), is_alone=count == 1)
        return [each.request for each in self._open][:count]

    @property
    def _open(self) -> list[_Pending]:
        return [each for each in self._pending if each.trial is None]

    def _add_request(self, steps: int, is_alone: bool) -> None:
        log, is_spare = self._log, not self._wanted
        play = self._race.spare() if is_spare else self._wanted.popleft()
        old = log.old
        if not (is_alone or old.takes_batches):  # It may keep a state inside itself, good for one episode.
            old = Actor(detached(old.policy) or old.policy, old.action_space)
        max_steps = steps if play.max_steps is None else min(steps, play.max_steps)
        seed = log.fresh_seed() if play.seed is None else play.seed
        request = Request(EpisodePolicy(log, play, old), play.purpose, max_steps, seed)
        self._pending.append(_Pending(play, request, is_spare))

    def _goes_on(self) -> bool:
        """Let the method think until it wants episodes, unless it is still waiting for some."""
        if self._ending is None and not self._log.budget:
            self._race.run_without_an_env()
            self._ending = "No episode was played: this rests on the logs alone."
        while self._ending is None and not self.limit and not self._wanted:
            if not all(each.is_spare for each in self._pending):
                break
            try:
                self._wanted.extend(self._program.send(self._trials))
            except StopIteration:
                self._ending = self._race.ending
            self._trials = []
        return self._ending is None and not self.limit

    @property
    def limit(self) -> str:
        """The limit that has been reached, as a sentence, or nothing."""
        log, settings = self._log, self._settings
        limits = {
            "The budget ran out.": log.steps >= log.budget,
            "The time limit was reached.": log.is_out_of_time,
            "max_failures was reached.": log.failed_episodes >= (settings["max_failures"] or math.inf),
            "max_resets was reached.": log.resets >= (settings["max_resets"] or math.inf),
            "Too many requests in a row were refused.": self._refusals >= constants.MOST_REFUSALS,
        }
        return next((sentence for sentence, is_reached in limits.items() if is_reached), "")

    def tell(self, episode: Episode, request: Request | None = None) -> None:
        """Hand in an episode. If it is refused as malformed, the request stays open.

        Args:
            episode: What happened. Leave `terminated` and `truncated` False if you cut it short. That, like
                taking other actions than the policy gave, counts against the policy.
            request: The request that it answers: by default the first that is open.
        """
        log = self._log
        episode = checked_episode(episode, log.describer.observation_space, log.describer.action_space)
        pending = self._find(request)
        log.objective.notice(episode)
        self._take(
            pending,
            episode,
            episode.finished and log.objective.knows_success and log.objective.succeeded(episode),
        )

    def refuse(self, request: Request | None = None) -> None:
        """Decline to run a request. A fix that you refuse is not handed over.

        Args:
            request: By default the first that is open.
        """
        self._take(self._find(request), Episode([]), False)

    def lose(self, steps: int, resets: int = 1) -> None:
        """Count the cost of an episode that broke off, as when the env crashed. Its request stays open.

        Args:
            steps: How many steps it took.
            resets: How many resets.
        """
        self._log.steps += check_count("steps", steps, least=0)
        self._log.resets += check_count("resets", resets, least=0)
        self._journal.add(lost=int(steps), resets=int(resets))
        for each in self._open:
            each.request.policy.reset()
            each.request.max_steps = min(each.request.max_steps, self._log.budget - self._log.steps)
        if self.limit:
            self._pending.clear()

    def _find(self, request: Request | None) -> _Pending:
        for each in self._open:
            if request is None or request is each.request:
                return each
        raise ValueError("No request is waiting for this: call ask() first.")

    def _take(
        self, pending: _Pending, episode: Episode, succeeded: bool, old_actions: Sequence[Any] = ()
    ) -> None:
        log, request = self._log, pending.request
        trial = pending.trial = request.policy.trial(episode, succeeded, old_actions)
        place, old_actions = self._pending.index(pending), request.policy.old_actions[: len(episode)]
        self._journal.add(
            told=episode, place=place, key=pending.key, succeeded=succeeded, old_actions=old_actions
        )
        self._refusals = 0 if episode.observations else self._refusals + 1
        if episode.observations:
            log.replays &= episode.seed == request.seed
            log.charge(trial)
        # In the order asked, so that which episode ends first has no bearing on the evidence.
        while self._pending and self._pending[0].trial is not None:
            self._absorb(self._pending.popleft())

    def _absorb(self, pending: _Pending) -> None:
        play, trial = pending.play, pending.trial
        assert trial is not None
        assert self._trials is not None
        episode = trial.episode
        if episode.observations:
            self._log.add(trial)
        # An episode that the session's own limits cut short says nothing of its policy. Nor may any after it
        # count, since they would be the short ones.
        was_stopped = len(episode) >= pending.request.max_steps or self.limit
        if play.max_steps is None and not episode.finished and was_stopped and self._ending is None:
            self._ending = self.limit or "The budget ran out."
        if play.on_trial is not None and self._ending is None:
            play.on_trial(trial)
        self._trials += [] if pending.is_spare else [trial]

    def stop(self, reason: str) -> None:
        """End the session. Episodes that are told afterwards count as cost, but not as evidence.

        Args:
            reason: A sentence for the result's notes.
        """
        if self._ending is None:
            self._ending = reason
            self._journal.add(stop=reason)

    def result(self) -> RepairResult:
        """Return the best fix so far, and what is known of it. The session can go on afterwards."""
        verifier = self._race.verifier
        is_shown = any(map(verifier.is_shown, verifier.candidates.values()))
        ending = "" if is_shown else self._ending or self.limit
        return summarise(
            self._race, time.perf_counter() - self._began, [*self._notes, *filter(None, [ending])]
        )

    def save(self, path: PathLike, *, keep_saving: bool = False) -> None:
        """Write the session, with no pickle. `gr.load(path, old_policy, ...)` resumes it.

        Args:
            path: Where to write.
            keep_saving: Also append each later episode to `path` + ".journal", which `load` reads with it.
        """
        log, describer = self._log, self._log.describer
        observations, _, masks = zip(*log.decisions(1000), strict=True) if log.decisions(1) else ((), (), ())
        spaces = describer.observation_space, describer.action_space
        data = {
            "settings": self._settings,
            "describer": describer.to_json(),
            "limits": log.limits.to_json(),
            "has": {"success": log.objective.has_own_test, "env_before": log.env_before is not None},
            "steps": log.steps,
            "seconds": time.perf_counter() - self._began,
        }
        self._journal.save(
            path, data, Fingerprint.take(log.old.policy, *spaces, observations, masks).to_arrays()
        )
        if keep_saving:
            self._journal.checkpoint = check_writable(path)

    def replay(self, events: Sequence[Event], seconds: float) -> None:
        """Go through a saved session's events, and so do its thinking again. `gr.load` calls this."""
        log, has_strayed = self._log, False
        log.deadline = math.inf
        for event in events:
            if "told" in event:
                episode, place = event["told"], event["place"]
                if episode.observations:
                    episode = checked_episode(
                        episode, log.describer.observation_space, log.describer.action_space
                    )
                log.objective.notice(episode)
                has_strayed |= place >= len(self._pending) or self._pending[place].key != event["key"]
                if not has_strayed:
                    self._take(self._pending[place], episode, event["succeeded"], event["old_actions"])
                elif len(episode):
                    self._journal.add(**event)
                    log.charge(self._race.add_logged(episode, event["succeeded"]))
            elif "lost" in event:
                self.lose(event["lost"], event["resets"])
            elif "stop" in event:
                self.stop(event["stop"])
            elif not has_strayed:
                self.ask_many(event["ask"])
        if has_strayed:
            self._notes.append(
                "On resuming, the search took another turn. The later saved episodes only guide it."
            )
        self._began = time.perf_counter() - seconds
        log.deadline = self._began + (self._settings["time_limit"] or math.inf)


def _optional(check: Any, name: str, value: Any) -> Any:
    return None if value is None else check(name, value)


def _check_simulator(env: gym.Env[Any, Any], observation_space: Space[Any], action_space: Space[Any]) -> None:
    if not isinstance(env, gym.Env):
        raise TypeError(f"env_before is a {type(env).__name__}: expected a Gymnasium env, as gym.make gives.")
    try:
        check_spaces(env, observation_space, action_space)
    except ValueError as error:
        raise ValueError(str(error).replace("The policy's", "env_before's")) from None
