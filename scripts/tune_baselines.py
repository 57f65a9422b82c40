"""Tune fine-tuning and relearning on the named scenarios, on seeds from 1000 up, which no report uses.

It prints each scenario's candidates, best first. The winners are in experiments/scenarios/tuned.py.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from gym_restructure.experiments.jobs import Job, Workers, run_jobs
from gym_restructure.experiments.methods import METHODS
from gym_restructure.experiments.scenarios import SCENARIOS, get_scenario
from gym_restructure.experiments.tuning import tune
from gym_restructure.reports.tables import markdown_table

Settings = dict[str, Any]


def grid(**choices: list[Any]) -> list[Settings]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def table(rates: list[float], epsilons: list[float], **more: list[float]) -> list[Settings]:
    return grid(
        learning_rate=rates, epsilon=epsilons, **{"rate_decay": [0.0], "epsilon_decay": [0.0], **more}
    )


def ppo(rollout: int, rate: float, entropy: float, **more: Any) -> Settings:
    return {"n_steps": rollout, "learning_rate": rate, "ent_coef": entropy, "batch_size": 128, **more}


def dqn(rate: float, epsilon: float, lookahead: int, gamma: float, target_every: int) -> Settings:
    return {
        "learning_rate": rate,
        "exploration_initial_eps": epsilon,
        "exploration_final_eps": epsilon,
        "n_steps": lookahead,
        "gamma": gamma,
        "target_update_interval": target_every,
        "learning_starts": 0,
        "train_freq": 4,
        "gradient_steps": 1,
    }


def sac(rate: float, updates: int, gamma: float, tau: float) -> Settings:
    return {"learning_rate": rate, "gradient_steps": updates, "gamma": gamma, "tau": tau}


SHORT_CREDIT = {"gamma": 0.95, "gae_lambda": 0.8}
PPO = [
    ppo(512, 3e-3, 0.05, **SHORT_CREDIT),
    ppo(256, 3e-3, 0.05, **SHORT_CREDIT),
    ppo(256, 1e-2, 0.05, **SHORT_CREDIT),
    ppo(128, 3e-3, 0.02, **SHORT_CREDIT),
    ppo(512, 3e-3, 0.1),
]
SMALL_TABLE = {
    "finetune": [
        *table([1.0, 0.5], [0.0, 0.1, 0.4], gamma=[0.95, 0.8]),
        *table([0.5, 0.3, 0.15], [0.0], gamma=[0.99]),
        *table([0.7, 0.3, 0.15], [0.0], gamma=[0.95]),
    ],
    "scratch": table([1.0], [0.0, 0.1, 0.4], gamma=[0.95, 0.8], initial_value=[1.0, 0.0, -5.0]),
}
MOVES = grid(learning_rate=[1.0, 0.3, 0.1], epsilon=[0.1, 0.0, 0.4])

CANDIDATES: dict[str, dict[str, list[Settings]]] = {
    "blocks-4": SMALL_TABLE,
    "blocks-6": SMALL_TABLE,
    "blocks-12": {"finetune": MOVES, "scratch": MOVES},
    "point-robot": {"finetune": [*PPO, ppo(1024, 1e-3, 0.01)], "scratch": PPO[:4]},
    "frozen-lake": SMALL_TABLE,
    "frozen-lake-slippery": {
        "finetune": table([0.1, 0.3, 0.03, 0.01], [0.05, 0.0, 0.3]),
        "scratch": table([1.0], [0.1, 0.3], rate_decay=[0.5, 0.3], initial_value=[1.0, 0.0]),
    },
    "minigrid-lava": {
        "finetune": table([1.0, 0.5], [0.0, 0.1, 0.4], gamma=[0.9, 0.7]),
        "scratch": table([1.0], [0.0, 0.1, 0.4], gamma=[0.9, 0.7], initial_value=[1.0, 0.1]),
    },
    "mountain-car": {
        "finetune": [
            dqn(1e-3, 0.0, 16, 0.995, 200),
            dqn(2e-3, 0.02, 32, 0.995, 600),
            dqn(3e-4, 0.05, 8, 0.995, 100),
            dqn(1e-4, 0.02, 4, 0.98, 600),
            dqn(1e-3, 0.02, 4, 0.99, 100),
            dqn(3e-4, 0.0, 16, 0.98, 1000),
            dqn(3e-5, 0.05, 8, 0.99, 1000),
            dqn(4e-3, 0.02, 8, 0.98, 600),
        ],
    },
    "pendulum": {
        "finetune": [
            sac(2e-3, 1, 0.99, 0.05),
            sac(2e-3, 1, 0.98, 0.005),
            sac(5e-3, 1, 0.98, 0.05),
            sac(5e-4, 1, 0.99, 0.05),
            sac(2e-3, 4, 0.99, 0.05),
        ],
        "scratch": [sac(3e-3, 1, 0.99, 0.05), sac(3e-3, 3, 0.99, 0.05), sac(1e-2, 1, 0.98, 0.05)],
    },
    "giant-swing": {
        "finetune": [
            *table([0.1, 0.03, 0.3], [0.05], gamma=[0.9]),
            *table([0.03], [0.05], gamma=[0.95, 0.8]),
            *table([0.1], [0.0], gamma=[0.9]),
        ],
        "scratch": table([1.0], [0.1, 0.3], rate_decay=[0.5, 0.3], initial_value=[0.0, 10.0]),
    },
}

# Five seeds, but fewer where runs are slow, and more where the old policies differ widely.
SEED_COUNTS = {
    **{(name, method): 3 for name in ("point-robot", "pendulum") for method in ("finetune", "scratch")},
    ("mountain-car", "finetune"): 1,
    ("giant-swing", "finetune"): 11,
}

# Fewer held-out starts, where episodes are long.
SLOW_TO_SCORE = {"giant-swing": 20, "frozen-lake-slippery": 50}


def trials(name: str, method: str, candidates: list[Settings]) -> dict[str, Any]:
    scenario = get_scenario(name)
    scenario = replace(scenario, eval_episodes=min(scenario.eval_episodes, SLOW_TO_SCORE.get(name, 100)))
    # The present winner goes first, since a good early result shortens the budget of the rest.
    candidates = sorted(candidates, key=lambda settings: settings != scenario.settings.get(method))
    found = tune(scenario, METHODS[method], candidates, SEED_COUNTS.get((name, method), 5))
    return {"trials": [trial._asdict() for trial in found]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument(
        "--methods", nargs="+", choices=["finetune", "scratch"], default=["finetune", "scratch"]
    )
    parser.add_argument("--out", type=Path, default=Path("results/tuning"))
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    arguments = parser.parse_args()
    jobs = [
        Job(
            f"{name}/{method}",
            trials,
            {"name": name, "method": method, "candidates": CANDIDATES[name][method]},
        )
        for name, method in product(arguments.scenarios, arguments.methods)
        if method in CANDIDATES[name]
    ]
    for job, result in zip(jobs, run_jobs(jobs, arguments.out, workers=Workers(arguments.jobs)), strict=True):
        print(f"\n## {job.name}\n\n{markdown_table(result['trials'])}")


if __name__ == "__main__":
    main()
