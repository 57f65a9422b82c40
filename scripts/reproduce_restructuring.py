"""Rerun Matsui et al.'s experiment. The same as `gym-restructure reproduce restructuring`."""

from pathlib import Path

from gym_restructure.experiments.jobs import Workers
from gym_restructure.papers.restructuring import reproduce

if __name__ == "__main__":
    print(reproduce(Path("results/restructuring"), seeds=10, workers=Workers(jobs=-1)).text)
