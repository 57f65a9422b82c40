"""Choose the tuned settings of `reproduce ls-q`, on seeds that it does not report on."""

from itertools import product

from gym_restructure.experiments.jobs import Job, Workers, run_jobs
from gym_restructure.papers.ls_q_trials import EXPLORING_SETS, numba_trials
from gym_restructure.reports.tables import markdown_table
from gym_restructure.tabular import LSRule, QRule

SEEDS = range(1_000_000, 1_000_048)
RULES = [
    kind(
        learning_rate=1.0,
        rate_decay=rate_decay,
        min_learning_rate=0.0,
        gamma=gamma,
        initial_value=round(optimism / (1 - gamma), 6),  # no return exceeds 1 / (1 - gamma)
        epsilon=epsilon,
        epsilon_decay=epsilon / EXPLORING_SETS,
    )
    for kind, rate_decay, gamma, optimism, epsilon in product(
        (QRule, LSRule), (0.3, 0.4, 0.5, 0.6), (0.9, 0.95), (0, 1), (1.0, 0.5, 0.3)
    )
]

if __name__ == "__main__":
    jobs = [Job(str(index), numba_trials, {"rule": rule, "seeds": SEEDS}) for index, rule in enumerate(RULES)]
    rows = [
        {
            "rule": type(rule).__name__,
            **rule._asdict(),
            "reward": round(result["reward"][:, EXPLORING_SETS:].mean(), 1),
        }
        for rule, result in zip(RULES, run_jobs(jobs, None, workers=Workers(jobs=-1)), strict=True)
    ]
    print(markdown_table(sorted(rows, key=lambda row: -row["reward"])))
