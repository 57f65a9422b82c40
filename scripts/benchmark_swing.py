"""Time GiantSwing-v0 beside Acrobot-v1, and the LS-Q experiment beside pybullet, in CPU time on one core."""

import time

import gymnasium as gym
import numpy as np

from gym_restructure.papers.ls_q_trials import SET_STEPS, SETS, numba_trials
from gym_restructure.reports.tables import markdown_table
from gym_restructure.tabular import PAPER_LS, PAPER_Q, TabularAgent

ROUNDS = 3
TRIALS = 100
RULES = (PAPER_Q, PAPER_LS)
PYBULLET_SETS = 5  # of each learner: the whole experiment would take over twenty minutes


def random_play(steps: int, env_id: str, **settings: str) -> float:
    actions = np.random.default_rng(0).integers(3, size=steps).tolist()
    with gym.make(env_id, **settings) as env:
        env.reset(seed=0)
        env.step(0)
        start = time.process_time()
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps / (time.process_time() - start)


def experiment_on_the_twin() -> float:
    for rule in RULES:
        numba_trials(rule, [0], sets=1)  # compiles
    start = time.process_time()
    for rule in RULES:
        numba_trials(rule, range(TRIALS))
    return len(RULES) * TRIALS * SETS * SET_STEPS / (time.process_time() - start)


def experiment_on_pybullet() -> float:
    with gym.make("GiantSwing-v0", engine="pybullet") as env:
        agents = [TabularAgent(rule, env, seed=0).learn(1) for rule in RULES]
        start = time.process_time()
        for agent in agents:
            agent.learn(episodes=PYBULLET_SETS)
        return len(RULES) * PYBULLET_SETS * SET_STEPS / (time.process_time() - start)


def row(job: str, ours: float, peer: str, theirs: float) -> dict[str, str]:
    speeds = {"Steps/s": f"{ours:,.0f}", "Peer": peer, "Peer's steps/s": f"{theirs:,.0f}"}
    return {"Job": job, **speeds, "Ratio": f"{ours / theirs:.1f}×"}


if __name__ == "__main__":
    rounds = [
        (
            random_play(20_000, "Acrobot-v1"),
            random_play(200_000, "GiantSwing-v0", engine="numba"),
            random_play(200_000, "GiantSwing-v0", engine="numba", observation="continuous"),
            experiment_on_the_twin(),
            experiment_on_pybullet(),
        )
        for _ in range(ROUNDS)
    ]
    acrobot, discrete, continuous, twin, bullet = np.median(rounds, axis=0)
    rows = [
        row("`GiantSwing-v0`, numba, through `gym.make`", discrete, "`Acrobot-v1`", acrobot),
        row("The same with continuous observations", continuous, "`Acrobot-v1`", acrobot),
        row("The LS-Q experiment (12 M steps)", twin, f"pybullet, {PYBULLET_SETS} sets a learner", bullet),
    ]
    print(markdown_table(rows))
