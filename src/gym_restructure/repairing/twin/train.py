"""The last rung: train a copy of the old policy in the twin, with its own algorithm."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gym_restructure.core.preprocessing import FrameStack
from gym_restructure.core.randomness import isolated
from gym_restructure.core.trained import LiveModel
from gym_restructure.fixes import Fix, NewPolicy
from gym_restructure.fixes.new_policy import open_policy, policy_to_archive
from gym_restructure.io.sb3.reading import read_agent
from gym_restructure.repairing import constants
from gym_restructure.repairing.twin.trials import TwinTrials


def train(trials: TwinTrials, until: float) -> Iterator[Fix]:
    """Yield a frozen copy after each stage of learning."""
    old = trials.old_policy
    if hasattr(table := getattr(old, "core", old), "n_states"):
        agents = _tables(table, trials, until)
    elif hasattr(old, "to_sb3") or hasattr(old, "get_vec_normalize_env"):
        agents = _networks(old if hasattr(old, "to_sb3") else _as_saved(old), trials, until)
    else:
        return
    for agent in agents:
        if (archive := policy_to_archive(agent)) is not None:
            yield NewPolicy(open_policy(archive), trials.log.describer.action_space)


def _tables(table: Any, trials: TwinTrials, until: float) -> Iterator[Any]:
    """Under hidden state a table's worth comes and goes as it learns, so look often, and begin again."""
    from gym_restructure.tabular import QRule

    log = trials.log
    for rate in constants.TABLE_RATES:
        settings = (
            {**constants.TABLE_FINETUNING, "learning_rate": rate} if isinstance(table.rule, QRule) else {}
        )
        agent = table.copy(seed=log.fresh_seed()).set_env(trials.env).configure(**settings)
        for steps in np.geomspace(*constants.TABLE_STAGES).astype(int).tolist():
            if log.free_steps >= until:
                return
            log.free_steps += steps
            yield agent.learn(steps)


def _networks(saved: Any, trials: TwinTrials, until: float) -> Iterator[Any]:
    """A step of learning is charged as the steps of a twin that would take as long."""
    log, is_on_policy = trials.log, saved.algorithm in ("ppo", "a2c", "trpo", "maskable_ppo", "recurrent_ppo")
    cost = 1 + constants.LEARNING_SECONDS[is_on_policy] / log.free_step_seconds
    affordable = (until - log.free_steps) / cost
    stage = max(affordable / constants.TRAINING_STAGES, constants.LEAST_TRAINING_STEPS / 2, 1)
    if saved.algorithm in (None, "ars") or affordable < constants.LEAST_TRAINING_STEPS:
        return
    with isolated(log.fresh_seed()):
        agent = saved.to_sb3(trials.env, **({} if is_on_policy else _off_policy_settings(saved.algorithm)))
    while (before := agent.num_timesteps) < affordable:
        with isolated(log.fresh_seed()):
            agent.learn(int(stage), reset_num_timesteps=not before)
        log.free_steps += agent.num_timesteps - before
        yield agent


def _off_policy_settings(algorithm: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"learning_starts": constants.WARM_UP_STEPS}
    return settings | (
        {"exploration_initial_eps": constants.FINETUNING_EPSILON} if algorithm.endswith("dqn") else {}
    )


def _as_saved(model: Any) -> Any:
    """A copy of a live model that knows its own hyperparameters and statistics."""
    with tempfile.TemporaryDirectory() as folder:
        path, statistics = Path(folder, "model.zip"), Path(folder, "statistics.pkl")
        model.save(path)
        if (normaliser := model.get_vec_normalize_env()) is not None:
            normaliser.save(str(statistics))
        frames = next(
            (step.frames for step in LiveModel(model).preprocessing if isinstance(step, FrameStack)), None
        )
        return read_agent(path, None, normaliser is not None and statistics, frames)
