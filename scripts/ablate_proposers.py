"""Run `repair` with no simulator, and again without each proposer that took steps, to see what each wins.

A proposer wins a case if, without it, the final score is a tenth lower, or the fix comes 1.5 times as late.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np

import gym_restructure as gr
from gym_restructure.core.objectives import spec_threshold
from gym_restructure.descriptions import offered_description
from gym_restructure.experiments import Scenario
from gym_restructure.experiments.benchmark import CASES
from gym_restructure.experiments.scenarios import SCENARIOS, get_scenario
from gym_restructure.experiments.scoring import Scorer
from gym_restructure.repairing.proposers import PROPOSERS
from gym_restructure.reports.tables import markdown_table

BUDGET = 20_000


def too_wide_for_a_model(scenario: Scenario) -> Scenario:
    """The same, with each observation repeated to 80 numbers."""

    def make_env():
        space = gym.spaces.Box(-np.inf, np.inf, (80,))
        return gym.wrappers.TransformObservation(scenario.make_env(), lambda obs: np.resize(obs, 80), space)

    def old_policy(seed):
        model, width = scenario.old_policy(seed), scenario.make_env().observation_space.shape[0]
        return lambda obs: model.predict(obs[:width], deterministic=True)[0]

    return replace(scenario, name=f"{scenario.name}, wide", make_env=make_env, old_policy=old_policy)


def run(
    scenario: Scenario, seed: int, proposers: list[str], scorer: Scorer
) -> tuple[float, float, list[str]]:
    np.random.seed(seed)  # Hardware takes its starts and its noise from here.
    env = scenario.make_env()
    session = gr.RepairSession(
        scenario.old_policy(seed),
        env.observation_space,
        env.action_space,
        min(scenario.budget, BUDGET),
        success=scenario.success,
        features=scenario.features or offered_description(env),
        reward_threshold=spec_threshold(env),
        proposers=proposers,
        seed=seed,
    )
    result = gr.resume(session, env)
    score = scorer.score(result.policy)
    found = next((steps for steps, policy in result.history if policy.fix == result.policy.fix), BUDGET)
    return (score.returns if result.level is None else score.succeeded).mean(), found, list(result.tried)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, help="a clone of rl-trained-agents, for the benchmark's cases")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--only", nargs="+", help="the names of some cases")
    arguments = parser.parse_args()
    cases = [(get_scenario(name), get_scenario(name).make_env, 100) for name in SCENARIOS]
    wide = too_wide_for_a_model(get_scenario("point-robot"))
    cases.append((wide, wide.make_env, 100))
    for case in CASES.values() if arguments.zoo else ():
        agent = gr.load_policy(arguments.zoo / case.agent)
        scenario = Scenario(case.name, case.make_env, BUDGET, old_policy=lambda seed, agent=agent: agent)
        cases.append((scenario, case.make_scoring_env, 6))
    wins = defaultdict(list)
    for scenario, make_scoring_env, episodes in cases:
        if arguments.only and scenario.name not in arguments.only:
            continue
        scorer = Scorer(make_scoring_env, range(episodes), scenario.success)
        whole = [run(scenario, seed, list(PROPOSERS), scorer) for seed in arguments.seeds]
        score, found = np.mean([each[:2] for each in whole], axis=0)
        for name in (name for name in PROPOSERS if any(name in each[2] for each in whole)):
            others = [other for other in PROPOSERS if other != name]
            lesser, later = np.mean(
                [run(scenario, seed, others, scorer)[:2] for seed in arguments.seeds], axis=0
            )
            print(
                f"{scenario.name}, without {name}: {score:.3g} at {found:.0f}"
                f" becomes {lesser:.3g} at {later:.0f}",
                flush=True,
            )
            margin = 0.1 * abs(score)
            if lesser < score - margin or (lesser < score + margin and later > 1.5 * found):
                wins[name].append(scenario.name)
    print(
        markdown_table([{"Proposer": name, "Wins": ", ".join(wins[name]) or "nothing"} for name in PROPOSERS])
    )


if __name__ == "__main__":
    main()
