"""What the tabular defaults learn: mean return of the greedy policy, on seeds not used to choose them."""

import gymnasium as gym
import numpy as np

from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.tabular import DEFAULT_LS, MeanProfitSharingRule, ProfitSharingRule, QRule, TabularAgent

RULES = {
    "`QLearning`": QRule(),
    "`LSQ`": DEFAULT_LS,
    "`ProfitSharing`": MeanProfitSharingRule(),
    '`ProfitSharing`, `preset="paper"`': ProfitSharingRule(),
}
# The steps to learn for, and the episodes to evaluate on.
TASKS = {
    "Taxi-v4": (300_000, 300),
    "FrozenLake-v1": (300_000, 500),
    "CliffWalking-v1": (300_000, 1),
    "Blackjack-v1": (100_000, 10_000),
    "BlocksWorld-v0": (300_000, 300),
}
SEEDS = range(20, 25)


def mean_return(agent: TabularAgent, name: str, episodes: int) -> float:
    runner, actor = Runner(gym.make(name)), Actor(agent, agent.action_space)
    seeds = [1000 + (agent.seed or 0), *[None] * (episodes - 1)]
    # CliffWalking has no time limit of its own.
    return float(np.mean([runner.play(actor, seed, max_steps=200).total_reward for seed in seeds]))


def main() -> None:
    print(f"| Env | Steps | {' | '.join(RULES)} |\n|---|{'---:|' * (1 + len(RULES))}")
    for name, (steps, episodes) in TASKS.items():
        cells = []
        for rule in RULES.values():
            agents = (TabularAgent(rule, gym.make(name), seed).learn(steps) for seed in SEEDS)
            returns = [mean_return(agent, name, episodes) for agent in agents]
            cells.append(f"{np.mean(returns):.2f} ({min(returns):.2f})")
        print(f"| {name} | {steps:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
