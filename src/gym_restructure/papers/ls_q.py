"""Uragami et al.'s experiment: LS-Q against Q-learning on the giant swing, and where its advantage ends."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gym_restructure.core.spaces import check_count
from gym_restructure.envs.swing.env import has_pybullet
from gym_restructure.experiments.jobs import Job, Workers, check_folder, run_jobs
from gym_restructure.papers import Reproduction, ls_q_figures
from gym_restructure.papers.ls_q_trials import (
    EXPLORING_SETS,
    LOOP_STEPS,
    SET_STEPS,
    SETS,
    CloseUp,
    Results,
    close_up,
    numba_trials,
    stepped_trial,
)
from gym_restructure.reports.figures import save_figure
from gym_restructure.reports.statistics import estimate
from gym_restructure.reports.tables import json_text, markdown_table, write_csv, write_text
from gym_restructure.tabular import PAPER_LS, PAPER_Q, LSRule, QRule

# The best of each kind that scripts/ls_q_tuning.py finds, on other seeds.
TUNED_Q = QRule(
    learning_rate=1.0,
    rate_decay=0.4,
    min_learning_rate=0.0,
    gamma=0.9,
    initial_value=10.0,
    epsilon=0.5,
    epsilon_decay=0.01,
    min_epsilon=0.0,
)
TUNED_LS = LSRule(*TUNED_Q._replace(rate_decay=0.5))

LEARNERS: dict[str, QRule] = {
    "Q": PAPER_Q,
    "LS-Q": PAPER_LS,
    "Tuned Q": TUNED_Q,
    "Tuned LS-Q": TUNED_LS,
    "Tuned Q, paper's ε": TUNED_Q._replace(epsilon=PAPER_Q.epsilon, epsilon_decay=PAPER_Q.epsilon_decay),
}
MAIN_LEARNERS = ("Q", "LS-Q", "Tuned Q")
ALPHAS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
GAMMAS = (0.7, 0.8, 0.9, 0.99)
LEAST_LEAD = 10  # a smaller difference in reward per set is a tie, however certain

PAPER_TRIALS = 100
TRIALS_PER_JOB = 128
TRIALS_PER_PYBULLET_TRIAL = 20
CLOSE_UP_STEPS = 127  # Fig. 4
PAPER_ESCAPE_STEP = 70  # about when the paper's LS-Q trial starts to rotate


def reproduce(
    out: Path,
    *,
    seeds: int | None = None,
    workers: Workers | None = None,
    alphas: Sequence[float] = ALPHAS,
    gammas: Sequence[float] = GAMMAS,
) -> Reproduction:
    """Run `seeds` trials of each learner and of each cell of the map, and one in twenty on pybullet too.

    Args:
        out: The folder to fill or resume.
        seeds: By default the paper's 100.
        workers: Where the trials run.
        alphas: The learning rates of the map.
        gammas: Its discounts.
    """
    out = Path(out)
    trials = PAPER_TRIALS if seeds is None else check_count("seeds", seeds)
    cells = [{"learning_rate": alpha, "gamma": gamma} for gamma in gammas for alpha in alphas]
    plan: dict[Any, list[Job]] = {name: _numba_jobs(rule, trials) for name, rule in LEARNERS.items()}
    for index, cell in enumerate(cells):
        for name in ("Q", "LS-Q"):
            plan[index, name] = _numba_jobs(LEARNERS[name]._replace(**cell), trials)
    confirmations = trials // TRIALS_PER_PYBULLET_TRIAL if has_pybullet() else 0
    for name in MAIN_LEARNERS if confirmations else ():
        plan["pybullet", name] = [_pybullet_job(LEARNERS[name], seed) for seed in range(confirmations)]
    check_folder(out, "rule", ("sets.csv", "results.json", "results.md"))
    results = _run(plan, out, workers)

    engines = {
        "numba": {name: results[name] for name in LEARNERS},
        "pybullet": {name: results["pybullet", name] for name in MAIN_LEARNERS if confirmations},
    }
    close_ups = _close_ups(results["Q"], results["LS-Q"])
    data: dict[str, Any] = {
        "trials": {"numba": trials, "pybullet": confirmations},
        **{engine: {name: _summary(run) for name, run in runs.items()} for engine, runs in engines.items()},
        "random_play_reward": estimate(results["Q"]["reward"][:, 0]),  # epsilon is 1 in the first set
        "map": [_map_cell(cell, results[i, "Q"], results[i, "LS-Q"]) for i, cell in enumerate(cells)],
        "close_up_seeds": {name: shown.seed for name, shown in close_ups.items()},
    }
    figures = {
        "fig3-learning-curves": ls_q_figures.learning_curves({name: results[name] for name in MAIN_LEARNERS}),
        "fig4-bar-angle": ls_q_figures.bar_angles(close_ups),
        "fig5-transitions": ls_q_figures.transitions(close_ups),
        "fig6-ls-and-counts": ls_q_figures.ls_and_counts(close_ups["LS-Q"]),
        "fig7-q-values": ls_q_figures.q_values(close_ups),
        "alpha-gamma-map": ls_q_figures.advantage_map(alphas, gammas, data["map"]),
    }
    text = _report(data)
    files = [path for name, figure in figures.items() for path in save_figure(figure, out / name)]
    files += [
        ls_q_figures.save_animation(close_ups, out / "swing.gif"),
        write_csv(out / "sets.csv", _tidy(engines)),
        write_text(out / "results.json", json_text(data)),
        write_text(out / "results.md", text),
    ]
    return Reproduction(text, data, files)


def _job_folder(engine: str, rule: QRule) -> str:
    return "_".join([engine, type(rule).__name__.lower(), *(f"{setting:g}" for setting in rule)])


def _numba_jobs(rule: QRule, trials: int) -> list[Job]:
    batches = [range(trials)[first : first + TRIALS_PER_JOB] for first in range(0, trials, TRIALS_PER_JOB)]
    folder = _job_folder("numba", rule)
    return [
        Job(f"{folder}/seeds-{seeds[0]}-{seeds[-1]}", numba_trials, {"rule": rule, "seeds": seeds})
        for seeds in batches
    ]


def _pybullet_job(rule: QRule, seed: int) -> Job:
    arguments = {"rule": rule, "seed": seed, "engine": "pybullet"}
    return Job(f"{_job_folder('pybullet', rule)}/seed-{seed}", stepped_trial, arguments)


def _run(plan: Mapping[Any, list[Job]], out: Path, workers: Workers | None) -> dict[Any, Results]:
    """Run each job once, though several parts of the plan may ask for it, and join each part's trials."""
    jobs = {job.name: job for part in plan.values() for job in part}
    done = dict(zip(jobs, run_jobs(list(jobs.values()), out, workers=workers, label="LS-Q"), strict=True))
    return {
        key: {
            measure: np.concatenate([done[job.name][measure] for job in part])
            for measure in done[part[0].name]
        }
        for key, part in plan.items()
    }


def _scored(results: Results, measure: str) -> Any:
    """Each trial's mean over the sets without exploration."""
    return results[measure][:, EXPLORING_SETS:].mean(axis=1)


def _summary(results: Results) -> dict[str, Any]:
    return {
        "reward": estimate(_scored(results, "reward")),
        "frozen_reward": estimate(results["frozen_reward"]),
        "turns": estimate(_scored(results, "turns")),
        "stagnant_share": estimate(_scored(results, "stagnant_steps") / SET_STEPS),
        "loops": int(results["loops"][:, EXPLORING_SETS:].sum()),
        "escapes": int(results["escapes"][:, EXPLORING_SETS:].sum()),
        "early_risers": int((results["first_rise"][:, EXPLORING_SETS] <= CLOSE_UP_STEPS).sum()),
    }


def _map_cell(cell: Mapping[str, float], q: Results, ls: Results) -> dict[str, Any]:
    q_rewards, ls_rewards = _scored(q, "reward"), _scored(ls, "reward")
    lead = estimate(ls_rewards - q_rewards)
    is_tie = lead.low <= 0 <= lead.high or abs(lead.value) < LEAST_LEAD
    outcome = "tie" if is_tie else "win" if lead.value > 0 else "loss"
    return {**cell, "Q": q_rewards.mean(), "LS-Q": ls_rewards.mean(), "lead": lead, "outcome": outcome}


def _close_ups(q: Results, ls: Results) -> dict[str, CloseUp]:
    """Pick trials like the paper's: Q's stays down, and LS-Q's rises near the paper's step, then rotates."""
    q_rise, ls_rise = q["first_rise"][:, EXPLORING_SETS], ls["first_rise"][:, EXPLORING_SETS]
    q_seed = int(q_rise.argmax())
    for seed in np.argsort(np.abs(ls_rise - PAPER_ESCAPE_STEP), kind="stable").tolist():
        shown = close_up(PAPER_LS, seed, CLOSE_UP_STEPS, ls_rise[seed])
        if np.abs(shown.states[:, 0]).max() >= 2 * np.pi or ls_rise[seed] > CLOSE_UP_STEPS:
            break
    return {"Q": close_up(PAPER_Q, q_seed, CLOSE_UP_STEPS, q_rise[q_seed]), "LS-Q": shown}


def _tidy(engines: Mapping[str, Mapping[str, Results]]) -> list[dict[str, Any]]:
    return [
        {"engine": engine, "learner": name, "seed": seed, "set": number + 1}
        | {measure: values[seed, number] for measure, values in run.items() if values.ndim == 2}
        for engine, runs in engines.items()
        for name, run in runs.items()
        for seed, number in np.ndindex(run["reward"].shape)
    ]


def _table(summaries: Mapping[str, Mapping[str, Any]]) -> str:
    return markdown_table(
        [
            {
                "Learner": name,
                "Reward": f"{summary['reward']:.0f}",
                "Frozen": f"{summary['frozen_reward']:.0f}",
                "Turns": f"{summary['turns'].value:.0f}",
                "Loops": summary["loops"],
                "Escaped": summary["escapes"],
                "Time in loops": f"{summary['stagnant_share'].value:.0%}",
            }
            for name, summary in summaries.items()
        ]
    )


def _report(data: Mapping[str, Any]) -> str:
    trials, on_numba = data["trials"], data["numba"]
    outcomes = Counter(cell["outcome"] for cell in data["map"])
    best = {name: max(data["map"], key=lambda cell: cell[name]) for name in ("Q", "LS-Q")}
    paragraphs = [
        f"# LS-Q on the giant swing: {trials['numba']} trials",
        f"Reward and turns are means per set over sets {EXPLORING_SETS + 1} to {SETS}, with 95% intervals "
        "over trials. Frozen is one more set without learning. "
        f"A loop keeps the toe below the bar for {LOOP_STEPS} steps or more. "
        f"Random play earns {data['random_play_reward'].value:.0f}.",
        _table(on_numba),
        f"## On pybullet: {trials['pybullet']} trials",
        _table(data["pybullet"])
        if data["pybullet"]
        else f"This needs pybullet and at least {TRIALS_PER_PYBULLET_TRIAL} seeds.",
        "## The α × γ map",
        f"LS-Q wins {outcomes['win']}, ties {outcomes['tie']} and loses {outcomes['loss']} of the cells. "
        + " ".join(
            f"{name}'s best is {cell[name]:.0f}, at α = {cell['learning_rate']} and γ = {cell['gamma']}."
            for name, cell in best.items()
        ),
        "## Figs. 4 to 7",
        "They show the trials most like the paper's, not typical ones. "
        f"The toe rises to the bar in the first {CLOSE_UP_STEPS} steps of set {EXPLORING_SETS + 1} in "
        f"{on_numba['LS-Q']['early_risers']} trials of LS-Q and {on_numba['Q']['early_risers']} of Q.",
    ]
    return "\n\n".join(paragraphs)
