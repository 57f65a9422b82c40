"""Playing a few episodes before a comparison, to learn what to score and to notice a changed setup."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import joblib

from gym_restructure.core.episodes import Episode, Runner
from gym_restructure.core.objectives import checked_success, spec_threshold, success_flag
from gym_restructure.core.policies import Actor, check_spaces
from gym_restructure.core.randomness import isolated
from gym_restructure.experiments.scenario import EnvFactory, Scenario
from gym_restructure.experiments.scoring import RandomPolicy
from gym_restructure.experiments.settings import describe
from gym_restructure.reports.starts import held_out_starts

PROBE_EPISODES = 20
PROBE_STEPS = 1_000
"""A policy starts no further episode of a probe once it has taken this many steps."""


def with_objective(scenario: Scenario) -> Scenario:
    """Settle whether a scenario is scored by success or by return. Some envs set a flag only on success."""
    if scenario.objective is not None:
        return scenario
    if scenario.success is not None or any(
        success_flag(episode) is not None
        for make_env in _factories(scenario).values()
        for episode in _episodes(scenario, make_env)
    ):
        return replace(scenario, objective="success")
    with closing(scenario.make_env()) as env:
        threshold = spec_threshold(env)
    if scenario.target is not None and 0 < scenario.target <= 1 and not 0 < (threshold or 1) <= 1:
        raise ValueError(
            f"target={scenario.target} looks like a success rate, but the env has no success flag, and its "
            f'reward_threshold of {threshold} is a mean return. Pass success=, or objective="return".'
        )
    return replace(scenario, objective="return")


def behaviour(scenario: Scenario) -> dict[str, Any]:
    """Digests of what the old policy and random actions do in each env, and what the env was made with.

    They change when the env does, wherever the change was made. An env that does not replay its seeds has
    no digest.
    """
    found: dict[str, Any] = {}
    for name, make_env in _factories(scenario).items():
        first, second = (_digest(scenario, make_env) for _ in range(2))
        with closing(make_env()) as env:
            spec = env.spec
        found[name] = {
            "kwargs": spec and describe({**spec.kwargs, "max_episode_steps": spec.max_episode_steps}),
            "episodes": first if first == second else None,
        }
    return found


def _factories(scenario: Scenario) -> dict[str, EnvFactory]:
    changed = {"env": scenario.make_scoring_env or scenario.make_env}
    return changed if scenario.make_old_env is None else {**changed, "env_before": scenario.make_old_env}


def _digest(scenario: Scenario, make_env: EnvFactory) -> str:
    # As text, since a pickle also records which of two equal values are one object.
    played = [
        repr(
            [
                describe(episode.observations[-1]),
                episode.rewards,
                episode.terminated,
                _verdict(scenario, episode),
            ]
        )
        for episode in _episodes(scenario, make_env)
    ]
    return str(joblib.hash("".join(played)))[:12]


def _verdict(scenario: Scenario, episode: Episode) -> bool | None:
    return success_flag(episode) if scenario.success is None else checked_success(scenario.success)(episode)


def _episodes(scenario: Scenario, make_env: EnvFactory) -> list[Episode]:
    with isolated(0):
        policies = [] if scenario.old_policy is None else [scenario.old_policy(0)]
    with isolated(0):
        runner = Runner(make_env())
        with closing(runner.env) as env:
            policies.append(RandomPolicy(env.action_space, seed=0))
            return [episode for policy in policies for episode in _play(runner, policy)]


def _play(runner: Runner, policy: Any) -> Iterator[Episode]:
    env, last_step = runner.env, runner.steps + PROBE_STEPS
    env.reset(seed=0)  # Some envs settle their spaces only now.
    check_spaces(policy, env.observation_space, env.action_space)
    actor = Actor(policy, env.action_space)
    # Random actions may never end an episode that a trained policy does.
    longest = PROBE_STEPS if isinstance(policy, RandomPolicy) else None
    for start in held_out_starts(0, PROBE_EPISODES):
        if runner.steps < last_step:
            yield runner.play(actor, start, max_steps=longest)
