"""The last rung: train a copy of the old policy in the twin, with its own algorithm."""

import tempfile
from collections.abc import Callable, Iterator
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
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.twin.trials import TwinTrials

_ON_POLICY = ("ppo", "a2c", "trpo", "maskable_ppo", "recurrent_ppo")
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")


def train(trials: TwinTrials, until: float, best_score: Callable[[], float]) -> Iterator[Fix]:
    """Yield a frozen copy after each stage of learning. `best_score` tells whether that was of any use."""
    old = trials.old_policy
    if hasattr(table := getattr(old, "core", old), "n_states"):
        agents = _tables(table, trials, until)
    elif can_train_a_network(trials, until):
        agents = _networks(trials, until, best_score)
    else:
        return
    for agent in agents:
        if (archive := policy_to_archive(agent)) is not None:
            yield NewPolicy(open_policy(archive), trials.log.describer.action_space)


def can_train_a_network(trials: TwinTrials, until: float) -> bool:
    """Whether the old policy is a stock SB3 agent, and the free steps left are enough to train it."""
    old = trials.old_policy
    if not (hasattr(old, "to_sb3") or hasattr(old, "get_vec_normalize_env")):
        return False
    if policy_to_archive(old) is None:  # A fix must be saved as data, which the user's own layers are not.
        return False
    algorithm = _as_saved(old).algorithm
    is_affordable = _allowance(algorithm, trials.log, until) >= constants.LEAST_TRAINING_STEPS
    return algorithm not in (None, "ars") and is_affordable


def _allowance(algorithm: str, log: Log, until: float) -> float:
    """The steps of learning that would take as long as playing the free steps left."""
    cost = 1 + constants.LEARNING_SECONDS[algorithm in _ON_POLICY] / log.free_step_seconds
    return (until - log.free_steps) / cost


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


def _networks(trials: TwinTrials, until: float, best_score: Callable[[], float]) -> Iterator[Any]:
    """Each gain renews the allowance."""
    log, old = trials.log, trials.old_policy
    saved = _as_saved(old)
    algorithm = saved.algorithm
    # A live model's schedules would not survive saving, and may have run down to 0. They start afresh.
    settings = {name: schedule(1.0) for name in _SCHEDULES if callable(schedule := getattr(old, name, None))}
    if algorithm not in _ON_POLICY:
        settings |= _off_policy_settings(algorithm)
    last_step = allowance = _allowance(algorithm, log, until)
    stage = max(allowance / constants.TRAINING_STAGES, constants.LEAST_TRAINING_STEPS / 2, 1)
    with isolated(log.fresh_seed()):
        agent = saved.to_sb3(trials.env, **settings)
    while (before := agent.num_timesteps) < last_step:
        with isolated(log.fresh_seed()):
            agent.learn(int(stage), reset_num_timesteps=not before)
        log.free_steps += agent.num_timesteps - before
        record = best_score()
        yield agent
        if best_score() > record:
            last_step = agent.num_timesteps + allowance


def _off_policy_settings(algorithm: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"learning_starts": constants.WARM_UP_STEPS}
    return settings | (
        {"exploration_initial_eps": constants.FINETUNING_EPSILON} if algorithm.endswith("dqn") else {}
    )


def _as_saved(model: Any) -> Any:
    """A copy of a live model that knows its own hyperparameters and statistics."""
    if hasattr(model, "to_sb3"):
        return model
    with tempfile.TemporaryDirectory() as folder:
        path, statistics = Path(folder, "model.zip"), Path(folder, "statistics.pkl")
        model.save(path)
        if (normaliser := model.get_vec_normalize_env()) is not None:
            normaliser.save(str(statistics))
        frames = next(
            (step.frames for step in LiveModel(model).preprocessing if isinstance(step, FrameStack)), None
        )
        return read_agent(path, None, normaliser is not None and statistics, frames)
