"""Time what a fix adds to one call of the old policy, and a second repair beside a first.

    python scripts/benchmark_predict.py [--repairs]

Each figure is the least CPU time of many short runs, taken in turn so that a busy machine slows all alike.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import gym_restructure as gr
from gym_restructure.core.situations import Describer
from gym_restructure.core.trained import LiveModel
from gym_restructure.experiments.scenarios import get_scenario
from gym_restructure.fixes import (
    ActionCorrection,
    Adjustment,
    Fix,
    ObservationCorrection,
    Predictor,
    Rules,
    When,
)
from gym_restructure.fixes.conditions import RuleCondition
from gym_restructure.ilp import parse_clauses

RULES = """
instead(S,action(2.0)) :- {speed}(S,V), V > 4.0, {height}(S,H), H < 0.0.
instead(S,action(U)) :- {speed}(S,V), V < -4.0, old_action_0(S,A), U is 0.5 * A - 0.1 * V.
instead(S,action(-2.0)) :- {height}(S,H), H > 0.8.
"""


def pendulum_features(observation: Any) -> dict[str, float]:
    return {"height": observation[0], "side": observation[1], "speed": observation[2]}


def old_policy(scenario: str) -> Any:
    make = get_scenario(scenario).old_policy
    assert make is not None
    return make(0)


def fixes() -> dict[str, tuple[Fix, Any]]:
    gain = ActionCorrection((Adjustment("gain", 0, 1.3), Adjustment("offset", 0, 0.1)))
    rules, named = (
        Rules(tuple(parse_clauses(RULES.format(height=height, speed=speed))))
        for height, speed in (("obs_0", "obs_2"), ("height", "speed"))
    )
    layers = (np.full((5, 64), 0.01), np.zeros(64)), (np.full((64, 3), 0.01), np.zeros(3))
    return {
        "action correction": (gain, None),
        "action correction with memory": (ActionCorrection((Adjustment("lead", 0, 0.5),)), None),
        "observation correction": (ObservationCorrection((Adjustment("offset", 2, 0.5),)), None),
        "correction under a condition": (
            When(RuleCondition(parse_clauses("applies(S) :- obs_0(S,H), H < 0.0.")), gain),
            None,
        ),
        "3 rules": (rules, None),
        "3 rules on named features": (named, pendulum_features),
        "predictor, 64 units": (Predictor(2, layers), None),
    }


def microseconds(policies: dict[str, Any], observations: list[Any]) -> dict[str, float]:
    best = dict.fromkeys(policies, np.inf)
    for _ in range(60):
        for name, policy in policies.items():
            state, start = None, time.process_time()
            for observation in observations:
                _, state = policy.predict(observation, state, deterministic=True)
            best[name] = min(best[name], (time.process_time() - start) / len(observations) * 1e6)
    return best


def time_predict() -> None:
    env, old = gym.make("Pendulum-v1"), old_policy("pendulum")
    env.observation_space.seed(0)
    observations = [env.observation_space.sample() for _ in range(100)]
    # The library runs a stock network in NumPy, far quicker than SB3 does. That must not hide the fix's cost.
    old = LiveModel(old)
    policies = {
        name: gr.PatchedPolicy(old, fix, Describer.for_env(env, features))
        for name, (fix, features) in fixes().items()
    }
    times = microseconds({"old": old, **policies}, observations)
    print(f"The old policy, an MLP in NumPy, takes {times['old']:.1f} us a call. Each fix adds:")
    for name in policies:
        print(f"  {name:32}{times[name] - times['old']:6.1f} us")


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def time_repairs(seeds: int = 3) -> None:
    scenario = get_scenario("point-robot")
    old, env = old_policy("point-robot"), scenario.make_env()
    for name, features in (("obs_0", None), ("x", lambda obs: {"x": obs[0], "y": obs[1]})):
        # The first fix never applies, so both repairs have the same work to do.
        rule = f"instead(S,0) :- {name}(S,V), V > 99.0."
        once = gr.PatchedPolicy.from_prolog(rule, old, env, features)
        first, second = (
            sum(
                seconds(lambda: gr.repair(policy, env, 3_000, features=features, seed=seed))  # noqa: B023
                for seed in range(seeds)
            )
            for policy in (old, once)
        )
        label = "named features" if features else "components"
        print(
            f"On {label}, a repair takes {first / seeds:.1f} s, and a second one {second / first:.2f}x that."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repairs", action="store_true", help="time whole repairs instead")
    time_repairs() if parser.parse_args().repairs else time_predict()
