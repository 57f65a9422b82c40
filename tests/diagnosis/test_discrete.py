"""Worlds whose observations can be counted, with or without hidden state."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation
from pytest import approx
from simulators import Tampered, at_random, diagnosed, episodes_of, named

import gym_restructure as gr
from gym_restructure.experiments.scenarios import changes


def legal(env):
    rng = np.random.default_rng(0)
    return lambda _: int(rng.choice(np.flatnonzero(env.get_wrapper_attr("action_masks")())))


def same_play(one, other, steps=300):
    outcomes = [
        [
            (np.array(each.observations).tolist(), each.rewards, each.terminated)
            for each in episodes_of(env, steps, seed=3)
        ]
        for env in (one, other)
    ]
    return outcomes[0] == outcomes[1]


@pytest.mark.parametrize("n_blocks", [4, 8])
def test_the_blocks_new_rule(n_blocks):
    real = gym.make("BlocksWorld-v0", n_blocks=n_blocks, no_on_to_on=True)
    diagnosis = diagnosed(real, gym.make("BlocksWorld-v0", n_blocks=n_blocks), policy=legal(real))
    (change,) = diagnosis.changes
    assert (change.name, change.after) == ("no_on_to_on", True)
    assert "does nothing when the action is stack(X, something) and X is on something" in str(diagnosis)
    twin = diagnosis.twin()
    assert same_play(twin, real) and twin.description.modes == real.unwrapped.description.modes
    assert twin.reset(seed=1) and real.reset(seed=1)
    assert twin.action_masks().tolist() == real.unwrapped.action_masks().tolist()


def test_a_rule_that_the_simulator_has_no_flag_for():
    def make():
        # A block on the table can no longer be stacked: the move becomes one that does nothing.
        return Tampered(gym.make("BlocksWorld-v0"), lambda obs, a: a // 4 * 5 if obs[a // 4] == 4 else a)

    real = make()
    diagnosis = diagnosed(real, gym.make("BlocksWorld-v0"), policy=legal(real))
    assert named(diagnosis) == {"blocked": True} and "ontable" in diagnosis.changes[0].condition.clauses[0]
    assert same_play(diagnosis.twin(), make())


@pytest.mark.parametrize("slippery", [False, True])
def test_a_new_hole(slippery):
    real, simulator = changes.frozen_lake(slippery, hole=(1, 1)), changes.frozen_lake(slippery)
    diagnosis = diagnosed(real, simulator, features=changes.lake_features)
    assert str(diagnosis).startswith("The episode ends on arriving where row is 1 and column is 1")
    assert len(diagnosis.changes) == 1 and same_play(diagnosis.twin(), real)


def test_a_closed_road_and_a_toll():
    def lake():
        return changes.frozen_lake(False)

    def make():
        toll = lambda obs, reward, *rest: (obs, reward - 2 * (obs == 8), *rest)  # noqa: E731
        return Tampered(lake(), lambda obs, action: 3 if (obs, action) == (1, 2) else action, toll)

    diagnosis = diagnosed(make(), lake(), steps=500)
    assert [change.name for change in diagnosis.changes] == ["blocked", "reward"]
    assert same_play(diagnosis.twin(), make())


def test_states_need_not_be_whole_numbers():
    def make(**arguments):
        space = gym.spaces.Box(0, 5, (4,), np.float64)
        return TransformObservation(gym.make("BlocksWorld-v0", **arguments), lambda obs: obs + 0.5, space)

    real = make(no_on_to_on=True)
    assert named(gr.diagnose(episodes=episodes_of(real, 200, legal(real)), env_before=make())) == {
        "no_on_to_on": True
    }


def test_swapped_actions_and_new_chance():
    def lake(**arguments):
        return gym.make("FrozenLake-v1", desc=["SFF", "FFF", "FFG"], **arguments)

    swapped = Tampered(lake(is_slippery=False), lambda _, action: [0, 2, 1, 3][action])
    assert named(diagnosed(swapped, lake(is_slippery=False))) == {"action_wiring[1,2]": (2, 1)}
    assert named(diagnosed(lake(), lake(is_slippery=False))) == {"is_slippery": True}
    assert named(diagnosed(lake(success_rate=0.8), lake(), steps=400)) == {
        "success_rate": approx(0.8, abs=0.08)
    }
    assert not diagnosed(lake(), lake(), steps=400).differs


def test_a_new_hazard_among_real_numbers():
    real = gym.make("PointRobot-v0", hazard=(-0.6, -0.2, -1, 1))
    diagnosis = diagnosed(real, gym.make("PointRobot-v0"), 600, policy=lambda obs: 0 if obs[0] < 0.8 else 2)
    (effect,) = diagnosis.effects
    assert (effect.kind, effect.reward) == ("ends", -1)
    assert [effect.condition(np.float32([x, 0])) for x in (-0.8, -0.56, 0.5)] == [False, True, False]


def test_hidden_state_behind_54_observations():
    def swing(**robot):
        return gym.make("GiantSwing-v0", engine="numba", random_start=True, max_episode_steps=50, **robot)

    diagnosis = diagnosed(swing(servo_torque=0.45), swing(), steps=150)
    assert named(diagnosis) == {"servo_torque": approx(0.45, rel=0.02)} and diagnosis.trusted
    assert not diagnosed(swing(), swing(), steps=60).changes


def test_says_so_when_steps_cannot_be_checked():
    def blind():
        return TransformObservation(changes.frozen_lake(False), lambda obs: obs // 63, gym.spaces.Discrete(2))

    episodes = episodes_of(blind(), 100, at_random(blind()))
    for episode in episodes:
        episode.seed = None
    diagnosis = gr.diagnose(episodes=episodes, env_before=blind())
    assert not diagnosis.trusted and not diagnosis.changes
    assert "could not be checked" in str(diagnosis) and "No change was found" not in str(diagnosis)
