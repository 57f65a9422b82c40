"""The last rung: train a copy of the old policy in the twin, with its own algorithm."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gym_restructure.core.preprocessing import FrameStack
from gym_restructure.core.randomness import isolated
from gym_restructure.core.trained import LiveModel
from gym_restructure.fixes import Fix, NewPolicy
from gym_restructure.fixes.new_policy import open_policy, policy_to_archive
from gym_restructure.io.sb3.reading import read_agent
from gym_restructure.repairing import constants
from gym_restructure.repairing.twin.trials import TwinTrials


def train(trials: TwinTrials, until: float) -> Iterator[Fix]:
    """Yield a frozen copy after each stage. Learning is charged as the free steps that would take as long."""
    log, old = trials.log, trials.old_policy
    table = getattr(old, "core", old)
    if hasattr(table, "n_states"):
        agent, cost = _tabular(table, trials), 1
    elif hasattr(old, "to_sb3") or hasattr(old, "get_vec_normalize_env"):
        saved = old if hasattr(old, "to_sb3") else _as_saved(old)
        is_on_policy = saved.algorithm in ("ppo", "a2c", "trpo", "maskable_ppo", "recurrent_ppo")
        cost = constants.LEARNING_COSTS[is_on_policy]
        if saved.algorithm in (None, "ars") or until - log.free_steps < cost * constants.LEAST_TRAINING_STEPS:
            return
        with isolated(log.fresh_seed()):
            agent = saved.to_sb3(
                trials.env, **({} if is_on_policy else _off_policy_settings(saved.algorithm))
            )
    else:
        return
    steps = max(int((until - log.free_steps) / cost / constants.TRAINING_STAGES), 1)
    for stage in range(constants.TRAINING_STAGES):
        before = agent.num_timesteps
        with isolated(log.fresh_seed()):
            agent.learn(
                steps,
                **(
                    {}
                    if agent.__class__ is table.__class__ and cost == 1
                    else {"reset_num_timesteps": not stage}
                ),
            )
        log.free_steps += agent.num_timesteps - before
        if (archive := policy_to_archive(agent)) is not None:
            yield NewPolicy(open_policy(archive), log.describer.action_space)


def _tabular(table: Any, trials: TwinTrials) -> Any:
    from gym_restructure.tabular import QRule

    settings = constants.TABLE_FINETUNING if isinstance(table.rule, QRule) else {}
    return table.copy(seed=trials.log.fresh_seed()).set_env(trials.env).configure(**settings)


def _off_policy_settings(algorithm: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"learning_starts": constants.WARM_UP_STEPS}
    return settings | ({"exploration_initial_eps": 0.1} if algorithm.endswith("dqn") else {})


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
