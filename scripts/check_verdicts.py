"""Measure by simulation how often `repair` claims what is false, in envs whose true scores are known.

Each env is a corridor with a pit that the old policy walks into, or with none. What else goes wrong no
action can prevent, so the best possible score is known exactly, and is set just under the goal: every
"repaired" and every "nothing broken" is then false. The last rows check that true claims are made, and how
often a fix that does nothing is called "improved".
"""

import argparse
from collections import Counter
from typing import NamedTuple

import gymnasium as gym
import joblib

import gym_restructure as gr
from gym_restructure.repairing import SuccessRate
from gym_restructure.reports.tables import markdown_table

LENGTH, PIT = 8, 4


class Corridor(gym.Env):
    """Walk (0) or jump (1) to the end. Walking in the pit is fatal.

    Args:
        doomed: The share of episodes that fail at the last step. Nothing observed tells which.
        slip: The chance of failing at any step.
        fall: The return of a failure, in place of a success flag. A success then returns 100.
    """

    observation_space, action_space = gym.spaces.Discrete(LENGTH + 1), gym.spaces.Discrete(2)

    def __init__(self, pit=True, starts=1, doomed=0.0, slip=0.0, fall=None):
        self.pit, self.starts, self.doomed, self.slip, self.fall = pit, starts, doomed, slip, fall

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(self.starts))
        self.is_doomed = self.np_random.random() < self.doomed
        return self.cell, {}

    def step(self, action):
        in_pit = self.pit and self.cell == PIT and action == 0
        is_unlucky = (self.is_doomed and self.cell == LENGTH - 1) or self.np_random.random() < self.slip
        failed = bool(in_pit or is_unlucky)
        self.cell += not failed
        won = self.cell == LENGTH
        if self.fall is None:
            return self.cell, float(won), failed or won, False, {"is_success": won}
        return self.cell, 100.0 * won + self.fall * is_unlucky, failed or won, False, {}


class Case(NamedTuple):
    name: str
    env: dict
    counted: tuple[str, ...]
    is_false: bool = True
    settings: dict | None = None


CLAIMS = ("repaired", "nothing broken")
SLIP = 1 - 0.89 ** (1 / LENGTH)
CASES = [
    Case("One start, hidden state; at best 89%", {"doomed": 0.11}, CLAIMS),
    Case("Four starts, hidden state; at best 89%", {"doomed": 0.11, "starts": 4}, CLAIMS),
    Case("One start, rare slips; at best 89%", {"slip": SLIP}, CLAIMS),
    Case("No pit, rare slips; 89%", {"slip": SLIP, "pit": False}, CLAIMS),
    Case("Rare falls to 0; at best 94, target 95", {"doomed": 0.06, "fall": 0}, CLAIMS, True, {"target": 95}),
    Case(
        "Rare falls to -100; at best 84, target 85",
        {"doomed": 0.08, "fall": -100},
        CLAIMS,
        True,
        {"target": 85},
    ),
    Case(
        "Rare falls to -1,000; at best 78, target 80",
        {"doomed": 0.02, "fall": -1000},
        CLAIMS,
        True,
        {"target": 80},
    ),
    Case(
        "The same, with `worst_return=-1000`",
        {"doomed": 0.02, "fall": -1000},
        CLAIMS,
        True,
        {"target": 80, "worst_return": -1000},
    ),
    Case("No pit, 50% whatever is done", {"doomed": 0.5, "pit": False}, ("improved",)),
    Case("Rare slips; at best 98%", {"slip": 1 - 0.98 ** (1 / LENGTH)}, ("repaired",), False),
]


def statuses(case: Case, seeds: range, budget: int) -> Counter:
    return Counter(
        gr.repair(lambda obs: 0, Corridor(**case.env), budget, seed=seed, **case.settings or {}).status
        for seed in seeds
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--budget", type=int, default=3000)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    task = joblib.delayed(statuses)
    counts = joblib.Parallel(arguments.jobs)(
        task(case, range(arguments.runs), arguments.budget) for case in CASES
    )
    rows = [
        {
            "Env": case.name,
            "Claim": " or ".join(case.counted),
            "Which is": "false" if case.is_false else "true",
            "Made in": str(SuccessRate(sum(count[each] for each in case.counted), arguments.runs)),
        }
        for case, count in zip(CASES, counts, strict=True)
    ]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
