"""Learning each action's risk of a fatal end, by fitted Q-iteration with extremely randomised trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.policies import Mask
from gym_restructure.fixes import NO_FIX, Fix, Shield
from gym_restructure.fixes.shield import MAX_DEPTH
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.residual_space import can_take_a_residual
from gym_restructure.repairing.models.threshold_rules import Columns
from gym_restructure.repairing.protocol import Play, Proposal, Proposer, Quote, idle_until, play


def learn_a_shield(log: Log) -> Proposer:
    """Explore a little around the latest shield, and fit the next to every step so far."""
    if not (1 < len(log.actions.choices) <= constants.MAX_CHOICES and can_take_a_residual(log)):
        return
    yield from idle_until(lambda: not log.states_recur and any(map(_is_fatal, log.trials)))
    columns = Columns(log)
    if not columns.features:
        return
    yield Quote(constants.SHIELD_EPISODES * log.usual_length)

    def choose(observation: Any, action: Any, mask: Mask | None) -> Any:
        return log.actions.draw(log.rng, mask) if log.rng.random() < constants.SHIELD_EXPLORATION else action

    shield: Fix = NO_FIX
    episodes = 0
    while True:
        spread = float(np.std([log.objective.score(trial.episode) for trial in log.judged]))
        # A shield's own failures are the most telling steps, and those episodes also measure it.
        for _ in range(more := max(constants.SHIELD_EPISODES, episodes // 3) // 2):
            yield Proposal(shield, supersedes=True, spread=spread)
            yield from play(Play("Learning which actions are risky", shield, choose))
        episodes, shield = episodes + 2 * more, _fit(columns)


def _is_fatal(trial: Trial) -> bool:
    return trial.episode.terminated and not trial.is_good


def _fit(columns: Columns) -> Shield:
    from sklearn.ensemble import ExtraTreesRegressor

    log, count = columns.log, columns.outputs
    states, taken, olds, fatal, goes_on = _steps(columns)
    inputs = np.c_[states, np.eye(count)[taken]]
    every_choice = np.c_[np.repeat(states, count, axis=0), np.tile(np.eye(count), (len(states), 1))]
    trees, leaves = constants.SHIELD_SIZE
    forest = ExtraTreesRegressor(
        trees, max_depth=MAX_DEPTH, max_leaf_nodes=leaves, min_samples_leaf=2, random_state=log.fresh_seed()
    ).fit(inputs, fatal)
    for _ in range(constants.RISK_STEPS - 1):
        risks = forest.predict(every_choice).reshape(-1, count)
        shielded = np.minimum(risks[np.arange(len(risks)), olds], risks.min(axis=1) + constants.RISK_MARGIN)
        forest.fit(inputs, fatal + constants.RISK_DISCOUNT * goes_on * np.roll(shielded, -1))
    telling = [columns.features[at] for at in np.argsort(-forest.feature_importances_[:-count])[:3]]
    return _as_shield([each.tree_ for each in forest.estimators_], columns.features, telling)


def _steps(columns: Columns) -> list[NDArray[Any]]:
    """For each recent step: features, action, old action, whether it was fatal, and whether one follows."""
    log, steps = columns.log, list[tuple[Any, ...]]()
    for trial in reversed(log.trials):
        if len(steps) >= constants.MOST_SHIELD_STEPS:
            break
        for step, (observation, old_action, _) in enumerate(trial.decisions):
            *state, old = columns.row(observation, old_action)
            is_last, taken = step == len(trial.episode) - 1, log.actions.index(trial.episode.actions[step])
            steps.append((state, taken, int(old), float(is_last and _is_fatal(trial)), not is_last))
    return [np.array(column) for column in zip(*steps, strict=True)]


def _as_shield(trees: list[Any], names: list[str], telling: list[str]) -> Shield:
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = [
        root + np.where(pair >= 0, pair, np.arange(len(pair))[:, None])
        for root, tree in zip(roots, trees, strict=True)
        for pair in [np.c_[tree.children_left, tree.children_right]]
    ]
    return Shield(
        tuple(names),
        tuple(telling),
        constants.RISK_MARGIN,
        roots,
        np.concatenate([np.maximum(tree.feature, 0) for tree in trees]),
        np.concatenate(children).ravel(),
        np.concatenate([tree.threshold for tree in trees]),
        np.concatenate([tree.value.ravel() for tree in trees]),
    )
