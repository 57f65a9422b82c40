"""The paper's method with both stages in a twin: a failure predicate, then a new PPO behind the gate."""

import argparse

import torch
from stable_baselines3 import PPO

import gym_restructure as gr
from gym_restructure.experiments.scenarios import get_scenario
from gym_restructure.experiments.scoring import Scorer
from gym_restructure.wrappers import PreconditionGateWrapper

PPO_SETTINGS = {"n_steps": 1024, "batch_size": 256, "learning_rate": 1e-3, "ent_coef": 0.01}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=60_000, help="PPO's steps in the twin")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    scenario = get_scenario("point-robot")
    scorer = Scorer(scenario.make_env, range(10**6, 10**6 + scenario.eval_episodes))
    for seed in range(arguments.seeds):
        old, features = scenario.old_policy(seed), scenario.features
        diagnosis = gr.diagnose(
            old, scenario.make_env(), env_before=scenario.make_old_env(), budget=500, seed=seed
        )
        failure = gr.learn_failure(old, diagnosis.twin(), features=features, seed=seed)
        gated = PreconditionGateWrapper(diagnosis.twin(), old, failure)
        new = PPO("MlpPolicy", gated, seed=seed, **PPO_SETTINGS).learn(arguments.steps)
        before, after = (scorer.score(each).succeeded for each in (old, gr.GatedPolicy(old, new, failure)))
        print(
            f"Seed {seed}: success {before.mean():.0%} to {after.mean():.0%}, {after[before].mean():.0%} of "
            f"working starts kept, from {diagnosis.steps} real steps"
        )


if __name__ == "__main__":
    main()
