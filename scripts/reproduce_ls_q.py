"""Rerun Uragami et al.'s experiment. The same as `gym-restructure reproduce ls-q`."""

from pathlib import Path

from gym_restructure.experiments.jobs import Workers
from gym_restructure.papers.ls_q import reproduce

if __name__ == "__main__":
    print(reproduce(Path("results/ls-q"), seeds=100, workers=Workers(jobs=-1)).text)
