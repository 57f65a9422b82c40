import math
import pickle
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from gym_restructure.experiments.scenarios import SCENARIOS, Scenario, get_scenario
from gym_restructure.experiments.scenarios.moves import describe_moves
from gym_restructure.experiments.scoring import Scorer


def success_rate(make_env, scenario, policy, episodes=30):
    return Scorer(make_env, range(episodes), scenario.success).score(policy).succeeded.mean()


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_old_policy_worked_and_the_change_breaks_it(name):
    scenario = pickle.loads(pickle.dumps(get_scenario(name)))
    old = scenario.old_policy(0)
    assert success_rate(scenario.make_old_env, scenario, old) >= (0.75 if "slippery" in name else 1)
    assert success_rate(scenario.make_env, scenario, old) <= 0.7


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_change_keeps_the_spaces_and_can_be_drawn(name):
    scenario = get_scenario(name)
    with scenario.make_old_env() as before, scenario.make_env(render_mode="rgb_array") as after:
        assert before.observation_space == after.observation_space
        assert before.action_space == after.action_space
        after.reset(seed=0)
        assert after.render().std() > 0


@pytest.mark.parametrize(
    ("name", "observation", "features"),
    [
        ("point-robot", [0.5, -1], {"x": 0.5, "y": -1}),
        ("frozen-lake", 28, {"row": 3, "column": 4}),
        ("minigrid-lava", [2, 5, 3], {"column": 2, "row": 5, "facing": "north"}),
        ("mountain-car", [-0.5, 0.01], {"position": -0.5, "velocity": 0.01}),
        ("pendulum", [0, 1, 3], {"angle": math.pi / 2, "velocity": 3}),
        ("giant-swing", (3 * 4 + 1) * 3 + 2, {"bar_angle_bin": 4, "bar_speed_bin": 1, "hip_angle_bin": 2}),
    ],
)
def test_features_name_what_the_observation_holds(name, observation, features):
    assert get_scenario(name).features(observation) == features


def test_the_heavy_pendulum_can_be_swung_up():
    def pump_then_balance(observation):
        cosine, sine, speed = observation
        angle, energy = math.atan2(sine, cosine), speed**2 / 2 + 15 * (cosine - 1)
        torque = -40 * angle - 10 * speed if abs(angle) < 0.15 else -10 * energy * math.copysign(1, speed)
        return [np.clip(torque, -2, 2)]

    scenario = get_scenario("pendulum")
    assert success_rate(scenario.make_env, scenario, pump_then_balance) == 1


def test_the_weak_car_can_reach_the_flag_in_time():
    scenario, size = get_scenario("mountain-car"), 301
    force = scenario.make_env().unwrapped.force

    def steps_left_after(position, velocity, push):
        velocity = np.clip(velocity + push * force - 0.0025 * np.cos(3 * position), -0.07, 0.07)
        position = np.maximum(position + velocity, -1.2)
        cell = np.array([(position + 1.2) / 1.8, velocity * (position > -1.2) / 0.14 + 0.5]) * (size - 1)
        return lambda left: map_coordinates(left, cell, order=1, mode="nearest") * (position < 0.5)

    states = np.meshgrid(np.linspace(-1.2, 0.6, size), np.linspace(-0.07, 0.07, size), indexing="ij")
    backward, forward = (steps_left_after(*states, push) for push in (-1, 1))
    left = np.zeros((size, size))
    for _ in range(230):
        left = 1 + np.minimum(backward(left), forward(left))

    def quickest(observation):
        return 2 * np.argmin([steps_left_after(*observation[:, None], push)(left) for push in (-1, 1)])

    assert success_rate(scenario.make_env, scenario, quickest, episodes=15) == 1


@pytest.mark.parametrize(("name", "best"), [("frozen-lake", 1.0), ("frozen-lake-slippery", 0.89)])
def test_the_best_success_rate_on_the_changed_lakes(name, best):
    table = get_scenario(name).make_env().unwrapped.P
    chance = [0.0] * 64
    for _ in range(200):
        chance = [
            max(
                sum(p * (pay if ends else chance[to]) for p, to, pay, ends in moves) for moves in row.values()
            )
            for row in table.values()
        ]
    assert chance[0] == pytest.approx(best, abs=0.015)


@pytest.mark.parametrize("harmful", [False, True])
def test_lava_ends_the_episode_only_after_the_change(harmful):
    scenario = get_scenario("minigrid-lava")
    env = scenario.make_env() if harmful else scenario.make_old_env()
    env.reset(seed=0)
    env.unwrapped.agent_pos, env.unwrapped.agent_dir = (2, 1), 0
    observation, reward, terminated, _, _ = env.step(2)
    assert (observation.tolist(), reward, terminated) == ([3, 1, 0], 0, harmful)


def test_the_kinds_of_move():
    # a is on b; b and c are on the table, so only c is in place.
    kinds, state = describe_moves([1, 3, 3])
    from_table, in_place, to_table, onto_placed = 1, 2, 4, 8
    assert kinds == {0: to_table + onto_placed, 2: onto_placed, 6: from_table + in_place}
    assert state.tolist() == [1, 2 / 4, 1 / 4]


def test_loading_a_network_leaves_the_global_generators_alone():
    import torch

    np.random.seed(1)
    torch.manual_seed(1)
    expected = np.random.random(), torch.rand(1)
    np.random.seed(1)
    torch.manual_seed(1)
    # A copy is not in the cache.
    pickle.loads(pickle.dumps(get_scenario("point-robot"))).old_policy(0)
    assert (np.random.random(), torch.rand(1)) == expected


def test_tabular_scenarios_need_no_torch():
    code = (
        "import sys; from gym_restructure.experiments import compare\n"
        "compare('blocks-4', ['finetune', 'scratch', 'jump-start'], seeds=1, budget=20, eval_episodes=1)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'block-4'.*blocks-4, blocks-6"):
        get_scenario("block-4")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"budget": 0}, "budget=0"),
        ({"make_env": "Taxi-v4"}, "function that makes the env"),
        ({"old_policy": "model.zip"}, "from a seed"),
        ({"objective": "reward"}, "objective='reward'"),
        ({"target": 95, "objective": "success"}, "target=95"),
        ({"settings": {"epsilon": 0.1}}, "by the method's name"),
    ],
)
def test_a_bad_field_is_named(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Scenario(**{"name": "mine", "make_env": partial(gym.make, "Taxi-v4"), "budget": 10, **fields})
