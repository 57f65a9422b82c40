"""The named scenarios. docs/benchmark.md says how each change was chosen."""

from dataclasses import replace
from functools import partial

import gymnasium as gym

from gym_restructure.experiments.scenario import ReturnAtLeast, Scenario
from gym_restructure.experiments.scenarios import changes
from gym_restructure.experiments.scenarios.lava import minigrid_lava
from gym_restructure.experiments.scenarios.moves import MoveLearner, train_on_growing_worlds
from gym_restructure.experiments.scenarios.networks import ShippedNetwork
from gym_restructure.experiments.scenarios.tables import TrainedTable
from gym_restructure.experiments.scenarios.tuned import TUNED
from gym_restructure.tabular import QRule


def _blocks(n_blocks: int, budget: int) -> Scenario:
    before = partial(gym.make, "gym_restructure:BlocksWorld-v0", n_blocks=n_blocks)
    return Scenario(
        name=f"blocks-{n_blocks}",
        summary="A block that lies on another may now be moved only to the table.",
        make_old_env=before,
        make_env=partial(before, no_on_to_on=True),
        budget=budget,
        target=0.99,
        eval_episodes=300,
    )


def _tabular_blocks(n_blocks: int, budget: int, training_steps: int) -> Scenario:
    scenario = _blocks(n_blocks, budget)
    assert scenario.make_old_env is not None
    rule = QRule(learning_rate=1.0, rate_decay=0.0, gamma=0.95, epsilon=0.3)
    return replace(scenario, old_policy=TrainedTable(scenario.make_old_env, rule, training_steps))


def _point_robot() -> Scenario:
    before = partial(gym.make, "gym_restructure:PointRobot-v0")
    ppo = {"n_steps": 1024, "batch_size": 256, "learning_rate": 1e-3, "ent_coef": 0.01}
    return Scenario(
        name="point-robot",
        summary="A fatal area appears between many starts and the goal.",
        make_old_env=before,
        make_env=partial(before, hazard=True),
        old_policy=ShippedNetwork("point-robot", before, "ppo", ppo, training_steps=40_000),
        features=changes.point_features,
        budget=64_000,
        target=0.95,
        eval_episodes=200,
    )


def _frozen_lake() -> Scenario:
    before = partial(changes.frozen_lake, slippery=False)
    rule = QRule(learning_rate=1.0, rate_decay=0.0, gamma=0.95, epsilon=1.0)
    return Scenario(
        name="frozen-lake",
        summary="A hole opens halfway along the old route, at row 3, column 4.",
        make_old_env=before,
        make_env=partial(before, hole=(3, 4)),
        old_policy=TrainedTable(before, rule, training_steps=1_000_000),
        success=ReturnAtLeast(1),
        features=changes.lake_features,
        budget=20_000,
        # There is one start and no chance.
        eval_episodes=1,
    )


def _slippery_lake() -> Scenario:
    before = partial(changes.frozen_lake, slippery=True)
    rule = QRule(learning_rate=1.0, rate_decay=0.5, gamma=0.99, epsilon=0.3)
    return Scenario(
        name="frozen-lake-slippery",
        summary="A hole opens beside the old route, at row 2, column 6.",
        make_old_env=before,
        make_env=partial(before, hole=(2, 6)),
        old_policy=TrainedTable(before, rule, training_steps=3_000_000),
        success=ReturnAtLeast(1),
        features=changes.lake_features,
        budget=500_000,
        eval_episodes=200,
    )


def _minigrid_lava() -> Scenario:
    before = partial(minigrid_lava, harmful=False)
    rule = QRule(learning_rate=0.5, rate_decay=0.0, gamma=0.9, epsilon=0.2, initial_value=1.0)
    return Scenario(
        name="minigrid-lava",
        summary="Lava that the agent used to walk across turns fatal.",
        make_old_env=before,
        make_env=partial(minigrid_lava, harmful=True),
        old_policy=TrainedTable(before, rule, training_steps=30_000),
        success=changes.was_rewarded,
        features=changes.pose_features,
        budget=30_000,
    )


def _mountain_car() -> Scenario:
    dqn = {
        "learning_rate": 4e-3,
        "batch_size": 128,
        "buffer_size": 10_000,
        "learning_starts": 1000,
        "gamma": 0.98,
        "n_steps": 4,
        "target_update_interval": 600,
        "train_freq": 16,
        "gradient_steps": 4,
        "exploration_fraction": 0.2,
        "exploration_final_eps": 0.07,
    }
    return Scenario(
        name="mountain-car",
        summary="The engine's force falls from 0.001 to 0.00052.",
        make_old_env=changes.mountain_car,
        make_env=partial(changes.mountain_car, force=0.00052),
        old_policy=ShippedNetwork("mountain-car", changes.mountain_car, "dqn", dqn, training_steps=150_000),
        success=changes.ended_early,
        features=changes.car_features,
        budget=64_000,
    )


def _pendulum() -> Scenario:
    sac = {"learning_rate": 2e-3, "batch_size": 128, "gamma": 0.98, "buffer_size": 50_000}
    return Scenario(
        name="pendulum",
        summary="The mass rises from 1 to 2.5.",
        make_old_env=changes.pendulum,
        make_env=partial(changes.pendulum, mass=2.5),
        old_policy=ShippedNetwork("pendulum", changes.pendulum, "sac", sac, training_steps=12_000),
        success=changes.stayed_upright,
        features=changes.pendulum_features,
        budget=16_000,
    )


def _giant_swing() -> Scenario:
    before = partial(
        gym.make, "gym_restructure:GiantSwing-v0", engine="numba", random_start=True, max_episode_steps=200
    )
    rule = QRule(
        learning_rate=1.0, rate_decay=0.5, gamma=0.9, epsilon=1.0, epsilon_decay=0.002, min_epsilon=0.05
    )
    return Scenario(
        name="giant-swing",
        summary="The hip servo's torque falls from 1.5 to 0.45 N m.",
        make_old_env=before,
        make_env=partial(before, servo_torque=0.45),
        old_policy=TrainedTable(before, rule, training_steps=200_000),
        features=changes.swing_features,
        budget=100_000,
    )


_CATALOGUE = {
    scenario.name: replace(scenario, objective="success", settings=TUNED.get(scenario.name, {}))
    for scenario in (
        _tabular_blocks(4, budget=20_000, training_steps=50_000),
        _tabular_blocks(6, budget=2_000_000, training_steps=3_000_000),
        replace(_blocks(12, budget=20_000), old_policy=train_on_growing_worlds, learner=MoveLearner()),
        _point_robot(),
        _frozen_lake(),
        _slippery_lake(),
        _minigrid_lava(),
        _mountain_car(),
        _pendulum(),
        _giant_swing(),
    )
}

SCENARIOS = tuple(_CATALOGUE)


def get_scenario(name: str) -> Scenario:
    """Return a named scenario. Its old policy is trained or loaded only when asked for.

    Args:
        name: One of `SCENARIOS`.

    Example:
        >>> get_scenario("pendulum").summary
        'The mass rises from 1 to 2.5.'
    """
    if name not in SCENARIOS:
        raise ValueError(f"Unknown scenario {name!r}: expected one of {', '.join(SCENARIOS)}.")
    return _CATALOGUE[name]
