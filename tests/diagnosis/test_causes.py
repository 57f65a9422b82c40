"""Known changes to envs whose observations measure their state."""

import gymnasium as gym
import numpy as np
import pytest
import simulators
from gymnasium.wrappers import DelayObservation, TimeLimit, TransformAction, TransformObservation
from pytest import approx
from simulators import (
    Puck,
    Remembering,
    Rover,
    Smoothed,
    Stock,
    Tampered,
    Wheels,
    at_random,
    diagnosed,
    episodes_of,
    named,
)

import gym_restructure as gr
from gym_restructure.diagnosis.search import Search
from gym_restructure.experiments.benchmark import changes


def acting(function):
    return TransformAction(Puck(), function, Puck.action_space)


def sensing(function):
    return TransformObservation(Puck(), function, Puck.observation_space)


AROUND = [
    (lambda: acting(lambda a: a * [1, -1]), "action_gain[1]", -1),
    (lambda: acting(lambda a: a[::-1]), "action_wiring[0,1]", (1, 0)),
    (lambda: acting(lambda a: a.clip(-0.5, 0.5)), "action_saturation", 0.5),
    (lambda: acting(lambda a: a * (abs(a) > 0.4)), "action_dead_band", 0.4),
    (lambda: changes.dead_band(Puck(), 0.25), "action_dead_band", 0.25),
    (lambda: changes.LagActions(Puck(), 0.7), "action_lag", 0.7),
    (lambda: changes.DelayActions(Puck(), 3), "action_delay", 3),
    (lambda: DelayObservation(Puck(), 2), "observation_delay", 2),
    (lambda: changes.bias_sensor(Puck(), 2, 0.3), "observation_bias[2]", 0.3),
    (lambda: sensing(lambda o: o * [1, 1, 1, 2]), "observation_scale[3]", 2),
    (lambda: sensing(lambda o: o[[2, 1, 0, 3]]), "observation_order[0,2]", (2, 0)),
    (lambda: acting(lambda a: (a + np.array([0, 0.4 * a[0]])).clip(-1, 1)), "action_crosstalk[1,0]", 0.4),
    (lambda: acting(lambda a: (a - 0.5 * a[::-1]).clip(-1, 1)), "action_coupling[0,1]", -0.5),
    (lambda: Remembering(lambda last, a, t: np.clip(last, a - 0.2, a + 0.2)), "action_backlash", 0.2),
    (lambda: Remembering(lambda last, a, t: last if t % 3 else a), "action_hold", 3),
    (lambda: Smoothed([0.8] * 4), "observation_lag", 0.8),
    (lambda: Smoothed([0, 0, 0, 0.6]), "observation_lag[3]", 0.6),
    (lambda: Smoothed([0.7, 0, 0.7, 0.7]), "observation_lag[0,2,3]", 0.7),
]


@pytest.mark.parametrize(("make", "name", "value"), AROUND, ids=[case[1] for case in AROUND])
def test_names_faults_of_actuators_and_sensors(make, name, value):
    diagnosis = diagnosed(make(), Puck(), noise=0.001)
    assert named(diagnosis) == {name: approx(value, rel=0.03)}
    assert diagnosis.trusted


def test_a_fault_that_several_sensors_share_is_one_sentence():
    diagnosis = diagnosed(Smoothed([0.7, 0, 0.7, 0.7]), Puck(), steps=60)
    assert str(diagnosis).startswith("Each of observations 0, 2 and 3 is smoothed, keeping 0.70 of its last")
    assert diagnosis.sensors.lag == approx([0.7, 0, 0.7, 0.7], abs=0.01)


def test_commands_that_are_lost_at_random():
    rng = np.random.default_rng(0)
    real = Remembering(lambda last, action, time: last if time and rng.random() < 0.3 else action)
    episodes = episodes_of(real, 200)
    diagnosis = gr.diagnose(episodes=episodes[:-1], env_before=Puck())
    for found in (diagnosis, gr.diagnose(episodes=episodes, env_before=Puck(), previous=diagnosis)):
        (change,) = found.changes
        assert change.name == "action_loss" and change.interval[0] < 0.3 < change.interval[1] < 0.45
        assert found.trusted
    again = gr.diagnose(episodes=episodes_of(diagnosis.twin(), 200), env_before=Puck())
    assert named(again) == {"action_loss": approx(0.3, abs=0.1)}


def test_gives_the_faults_as_arrays():
    real = changes.bias_sensor(changes.DelayActions(acting(lambda a: a * [0.5, 1]), 2), 3, 0.2)
    diagnosis = diagnosed(real, Puck())
    assert diagnosis.actuators.delay.tolist() == [2, 2]
    assert diagnosis.actuators.gain == approx([0.5, 1], abs=0.01)
    assert diagnosis.sensors.bias == approx([0, 0, 0, 0.2], abs=0.01)


def test_finds_arguments_attributes_and_fields_with_no_list():
    assert named(diagnosed(Puck(wind=(0.3, 0)), Puck())) == {"wind[0]": approx(0.3, rel=0.01)}
    assert named(diagnosed(Puck(mass=3, wind=(1, 0)), Puck(wind=(1, 0)))) == {"mass": approx(3, rel=0.01)}
    assert named(diagnosed(changes.set_attributes(Puck(), DRAG=2.0), Puck())) == {"DRAG": approx(2, rel=0.01)}
    real, simulator = TimeLimit(Rover(Wheels(slip=0.7)), 20), TimeLimit(Rover(), 20)
    assert named(diagnosed(real, simulator)) == {"wheels.slip": approx(0.7, rel=0.01)}
    assert Rover.wheels == Wheels() and Puck.DRAG == 0.5


def test_a_token_value_may_grow_by_hundreds_of_times():
    real, simulator = (changes.set_attributes(Puck(), DRAG=drag) for drag in (3.0, 0.01))
    assert named(diagnosed(real, simulator, steps=60)) == {"DRAG": approx(3, rel=0.01)}


def test_a_constant_of_the_module_changes_in_the_twin_alone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(simulators, "PUSH", 5.0)
        episodes = episodes_of(Puck(wind=(1, 0)), 100)
    diagnosis = gr.diagnose(episodes=episodes, env_before=Puck(wind=(1, 0)))
    assert named(diagnosis) == {"PUSH": approx(5, rel=0.01)}
    twin, old = diagnosis.twin(), Puck(wind=(1, 0))
    speeds = [env.reset(seed=0) and env.step(np.array([0.0, 1.0]))[0][3] for env in (twin, old)]
    assert speeds == approx([0.5, 0.2], rel=0.01)


def test_two_changes_that_cancel_in_one_output():
    real = changes.set_attributes(gym.make("CartPole-v1"), length=2.0, polemass_length=0.2)
    found = named(diagnosed(real, gym.make("CartPole-v1")))
    assert found == {"length": approx(2, rel=0.02), "polemass_length": approx(0.2, rel=0.05)}


def test_errors_that_alternate_with_the_actions_are_not_sensor_noise():
    real = changes.set_attributes(gym.make("CartPole-v1"), length=1.5)
    diagnosis = diagnosed(real, gym.make("CartPole-v1"), 100, policy=lambda obs: int(obs[2] + obs[3] / 2 > 0))
    assert named(diagnosis) == {"length": approx(1.5, rel=0.01)}


def test_a_random_simulator():
    (change,) = diagnosed(Stock(7), Stock(), policy=lambda obs: 8 if obs[0] < 25 else 3).changes
    assert change.name == "demand" and change.interval[0] < 7 < change.interval[1] < 8


def test_a_change_in_scatter_alone():
    assert named(diagnosed(Puck(gusts=0.8), Puck(gusts=0.2), steps=300)) == {"gusts": approx(0.8, rel=0.25)}


def test_a_motor_that_fails_only_in_some_places():
    real = Tampered(Puck(), act=lambda obs, action: action * [0 if obs[1] > 0.2 else 1, 1])
    features = lambda obs: {"x": obs[0], "y": obs[1]}  # noqa: E731
    diagnosis = diagnosed(real, Puck(), steps=400, features=features)
    (change,) = diagnosis.changes
    assert (change.name, change.after) == ("action_gain[0]", approx(0, abs=0.02))
    assert [change.condition(np.array([0, y, 0, 0]), np.ones(2)) for y in (0.1, 0.3)] == [False, True]
    assert "when y >" in str(diagnosis)
    assert diagnosis.actuators.gain.tolist() == [1, 1]


def test_changed_rewards_endings_starts_and_time_limits():
    assert named(diagnosed(Puck(cost=0.6), Puck())) == {"cost": approx(0.6, rel=0.01)}
    assert named(diagnosed(Puck(reach=1.0), Puck(), steps=400)) == {"reach": approx(1, rel=0.05)}
    toll = Tampered(Puck(), outcome=lambda obs, reward, *rest: (obs, reward - 5 * (obs[0] > 0), *rest))
    (change,) = diagnosed(toll, Puck(), steps=400).changes
    assert (change.name, change.after, change.condition.on_arrival) == ("reward_offset", approx(-5), True)
    real = changes.bias_sensor(gym.make("CartPole-v1"), 0, 1.0)
    assert named(diagnosed(real, gym.make("CartPole-v1"))) == {"start[obs_0]": approx(1, abs=0.05)}
    real = gym.make("Pendulum-v1", max_episode_steps=60)
    assert named(diagnosed(real, gym.make("Pendulum-v1"))) == {"max_episode_steps": 60}


@pytest.mark.parametrize("seed", range(4))
def test_names_nothing_when_nothing_changed(seed):
    for make, noise in ((Puck, 0.01), (lambda: gym.make("CartPole-v1"), 0.001), (Stock, 0)):
        diagnosis = diagnosed(make(), make(), noise=noise, seed=seed)
        assert not diagnosis.changes and not diagnosis.differs and diagnosis.unexplained == 0
        assert str(diagnosis).startswith("No change was found")


def test_invents_no_cause_and_carries_the_rest_in_a_residual(monkeypatch):
    def make():
        return Tampered(Puck(), act=lambda obs, action: action + 0.6 * np.sin(3 * obs[1::-1]))

    searches, grow = [], Search.grow
    monkeypatch.setattr(Search, "grow", lambda search: searches.append(grow(search)))
    diagnosis = diagnosed(make(), Puck(), steps=240)
    assert len(searches) == 1  # Knobs that explain little are no reason to start again.
    assert diagnosis.differs and not diagnosis.changes and diagnosis.unexplained == 1
    assert "no cause was found" in str(diagnosis)
    real, twin, old = (episodes_of(env, 200, seed=5) for env in (make(), diagnosis.twin(), Puck()))

    def miss(episodes):
        return np.mean(
            [np.abs(a.observations[5] - b.observations[5]) for a, b in zip(episodes, real, strict=True)]
        )

    assert miss(twin) < miss(old) / 2


def test_lists_rivals_that_the_steps_cannot_rule_out():
    real = changes.set_attributes(gym.make("Pendulum-v1"), max_torque=1.0)
    diagnosis = diagnosed(real, gym.make("Pendulum-v1"), noise=0.001)
    assert [(change.name, [rival.name for rival in change.rivals]) for change in diagnosis.changes] == [
        ("max_torque", ["action_saturation"])
    ]
    assert diagnosis.wants == "exploration"


def test_a_warm_refit_agrees_and_costs_less():
    episodes = episodes_of(Puck(wind=(0, 0.4)), 240)
    first = gr.diagnose(episodes=episodes[:3], env_before=Puck())
    cold = gr.diagnose(episodes=episodes, env_before=Puck())
    warm = gr.diagnose(episodes=episodes, env_before=Puck(), previous=first)
    assert named(warm) == approx(named(cold), rel=0.01) and warm.free_steps < cold.free_steps
    assert gr.diagnose(episodes=episodes, env_before=Puck()).to_json() == cold.to_json()


def test_the_users_own_knob_and_set_state():
    class Sealed(Puck):
        def __init__(self, tilt=0.0):
            super().__init__()
            self.settings = {0: str(tilt)}

        def step(self, action):
            self.wind = np.array([float(self.settings[0])] * 2)
            return super().step(action)

    placed = []

    def set_state(env, observation):
        placed.append(observation)
        env.at, env.speed = observation[:2], observation[2:]

    knobs = {"tilt": (0.0, lambda env, value: env.settings.update({0: str(value)}))}
    diagnosis = diagnosed(Sealed(0.5), Sealed(), knobs=knobs, set_state=set_state)
    assert named(diagnosis) == {"tilt": approx(0.5, rel=0.01)} and placed


@pytest.mark.parametrize(
    ("change", "name", "value"),
    [
        (lambda env: changes.scale_body(env, "torso", 1.6), "body_mass[torso]", 5.864),
        (lambda env: changes.scale_gear(env, 2, 0.6), "action_gain[2]", 0.6),
    ],
)
def test_mujoco(change, name, value):
    diagnosis = diagnosed(change(gym.make("Hopper-v5")), gym.make("Hopper-v5"), steps=100, noise=0.001)
    assert named(diagnosis) == {name: approx(value, rel=0.05)}
    assert diagnosis.actuators.gain[2] == approx(value if "gain" in name else 1, rel=0.05)


def test_a_mujoco_model_that_the_user_changed_is_the_old_env():
    simulator = changes.scale_body(gym.make("InvertedPendulum-v5"), "pole", 3)
    real = changes.scale_body(gym.make("InvertedPendulum-v5"), "pole", 3)
    assert not diagnosed(real, simulator, steps=60).differs
    real.unwrapped.model.dof_damping[0] *= 20
    assert named(diagnosed(real, simulator, steps=100)) == {"dof_damping[slider]": approx(20, rel=0.02)}


def test_box2d_contacts_are_not_taken_for_a_change():
    diagnosis = diagnosed(gym.make("BipedalWalker-v3"), gym.make("BipedalWalker-v3"), steps=150, noise=0.001)
    assert not diagnosis.differs


def test_box2d():
    real, simulator = gym.make("LunarLander-v3", gravity=-5.0), gym.make("LunarLander-v3")
    assert named(diagnosed(real, simulator, steps=60, policy=at_random(real))) == {
        "gravity": approx(-5, rel=0.02)
    }


def test_one_knob_that_nearly_stands_in_for_two_gives_way_to_them():
    env = gym.make("CartPole-v1")
    env.unwrapped.length, env.unwrapped.polemass_length = 2.0, 0.2
    diagnosis = gr.diagnose(
        lambda obs: int(obs[2] + obs[3] > 0), env, env_before=gym.make("CartPole-v1"), budget=60
    )
    found = {change.name: change.after for change in diagnosis.changes}
    assert found == pytest.approx({"length": 2.0, "polemass_length": 0.2}, rel=0.01)
