"""Draw the README's picture: the point robot's paths before and after `repair`."""

import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import gym_restructure as gr
from gym_restructure.core.episodes import Runner
from gym_restructure.core.policies import Actor
from gym_restructure.experiments.scenarios import get_scenario

STARTS = 40

scenario = get_scenario("point-robot")
old, env = scenario.old_policy(0), scenario.make_env()
result = gr.repair(old, env, 5_000, env_before=scenario.make_old_env(), features=scenario.features, seed=0)
print(result)

figure = Figure(figsize=(8, 4.2), layout="constrained")
titles = (
    "The old PPO policy",
    f"With {len(result.clauses)} rules, found after {result.history[-1][0]:,} steps",
)
for axes, title, policy in zip(figure.subplots(1, 2), titles, (old, result.policy), strict=True):
    axes.add_patch(Rectangle((0.05, 0), 0.3, 0.6, color="#f4b6b0"))
    axes.add_patch(Rectangle((0.75, 0.75), 0.25, 0.25, color="#b5e0b8"))
    axes.text(0.2, 0.3, "new\nhazard", ha="center", va="center")
    axes.text(0.875, 0.93, "goal", ha="center", va="center")
    episodes = [Runner(env).play(Actor(policy, env.action_space), seed) for seed in range(STARTS)]
    for episode in episodes:
        path, colour = np.array(episode.observations), "#2b6cb0" if result.success(episode) else "#c53030"
        axes.plot(*path.T, color=colour, linewidth=0.9, alpha=0.6, marker="o", markevery=[0], markersize=3)
        if not result.success(episode):
            axes.plot(*path[-1], "x", color=colour)
    arrived = sum(map(result.success, episodes))
    axes.set(title=f"{title}: {arrived} of {STARTS} arrive", xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
    axes.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1], xlabel="x", ylabel="y")
    axes.title.set_fontsize(10)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "repair.png", dpi=100)
