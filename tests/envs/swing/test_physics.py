import math
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gym_restructure.envs.swing.env import GiantSwingEnv
from gym_restructure.envs.swing.robot import STEP_SECONDS, TOP_SPEED, Robot

both_engines = pytest.mark.parametrize("engine", ["numba", "pybullet"])
BEND, EXTEND, HOLD = range(3)

speeds = st.floats(-15, 15) | st.floats(-TOP_SPEED, TOP_SPEED)
states = st.tuples(st.floats(-50, 50), st.floats(-3, 3), speeds, speeds)
robots = st.fixed_dictionaries(
    {
        "body_length": st.floats(0.15, 1),
        "leg_length": st.floats(0.1, 0.5),
        "body_mass": st.floats(0.3, 5),
        "leg_mass": st.floats(0.1, 1),
        "gravity": st.floats(0, 25),
        "bar_damping": st.floats(0, 0.05),
        "servo_speed": st.floats(0.5, 20),
        "servo_torque": st.floats(0, 5),
    }
)


def play(engine, start, actions, **robot):
    env = GiantSwingEnv(engine, **robot)
    env.reset(options={"state": start})
    visited = []
    for action in actions:
        env.step(action)
        visited.append(env.state)
    env.close()
    return np.array(visited)


def energy(state, robot=Robot()):  # noqa: B008
    """Kinetic energy and height above the rest position, from the rods' centres."""
    bar, hip, bar_speed, hip_speed = state
    body = robot.body_length * np.exp(1j * bar)
    leg = robot.leg_length * np.exp(1j * (bar + hip))
    leg_speed = bar_speed + hip_speed
    rods = [
        (robot.body_mass, body, bar_speed, body / 2, body / 2 * bar_speed, robot.body_length / 2),
        (
            robot.leg_mass,
            leg,
            leg_speed,
            body + leg / 2,
            body * bar_speed + leg / 2 * leg_speed,
            robot.body_length + robot.leg_length / 2,
        ),
    ]
    return sum(
        mass * (abs(velocity) ** 2 / 2 + abs(rod * spin) ** 2 / 24 + robot.gravity * (lowest - centre.real))
        for mass, rod, spin, centre, velocity, lowest in rods
    )


@both_engines
def test_follows_the_recorded_trajectory(engine):
    recorded = np.loadtxt(Path(__file__).parents[2] / "data" / "swing-pybullet.csv", delimiter=",")
    env = GiantSwingEnv(engine)
    env.reset(options={"state": [2.5, 0.2, 4.0, 0.0]})
    for action, *state, observation, reward in recorded:
        assert env.step(int(action))[:2] == (observation, pytest.approx(reward, abs=1e-9))
        assert env.state == pytest.approx(state, abs=1e-9)


@settings(max_examples=40)
@given(robots, states, st.lists(st.integers(0, 2), min_size=1, max_size=5))
def test_the_engines_agree_at_each_step(robot, start, actions):
    compiled, bullet = GiantSwingEnv("numba", **robot), GiantSwingEnv("pybullet", **robot)
    bullet.reset(options={"state": start})
    for action in actions:
        compiled.reset(
            options={"state": bullet.state}
        )  # the motion is chaotic, so rounding errors would grow
        assert compiled.step(action)[1] == pytest.approx(bullet.step(action)[1], abs=1e-9)
        assert compiled.state == pytest.approx(bullet.state, abs=1e-9)
    bullet.close()


@both_engines
def test_energy_is_kept_without_servo_or_damping_and_lost_with_damping(engine):
    start = (0.6, 0.0, 0.0, 0.0)
    free = play(engine, start, [HOLD] * 15, servo_torque=0, bar_damping=0)
    assert [energy(state) for state in free] == pytest.approx([energy(start)] * 15, rel=0.05)
    assert energy(play(engine, start, [HOLD] * 50, bar_damping=0.02)[-1]) < 0.01 * energy(start)


@both_engines
def test_with_a_stiff_hip_it_is_a_compound_pendulum(engine):
    # Equal halves make one rod of 0.4 m, whose small swings have ω² = 3g / 2l.
    angles = play(engine, (0.01, 0, 0, 0), [HOLD] * 20, body_mass=0.3, bar_damping=0)[:, 0]
    times = STEP_SECONDS * np.arange(1, 21)
    assert angles == pytest.approx(0.01 * np.cos(math.sqrt(3 * 9.81 / 0.8) * times), abs=2e-4)


@both_engines
def test_the_servo_reaches_its_targets_at_its_top_speed(engine):
    hip = play(
        engine, (0, 0, 0, 0), [BEND, HOLD, BEND, EXTEND, EXTEND, EXTEND], servo_speed=3, servo_torque=50
    )
    assert hip[:, 1] == pytest.approx(
        [0.6, 0.6, math.pi / 3, math.pi / 3 - 0.6, math.pi / 3 - 1.2, -math.pi / 6]
    )


@both_engines
@pytest.mark.parametrize("name", [parameter.name for parameter in fields(Robot)])
def test_each_parameter_reaches_the_engine_and_outlasts_a_reset(engine, name):
    changed = {name: getattr(Robot(), name) / 2}
    actions = [BEND, EXTEND, BEND]
    env = GiantSwingEnv(engine)
    env.reset()
    env.step(BEND)
    before = env.state
    env.set_robot(**changed)
    assert env.state == before
    env.step(EXTEND)
    assert env.state == tuple(play(engine, before, [EXTEND], **changed)[-1])

    env.reset(seed=0)
    for action in actions:
        env.step(action)
    assert env.state == tuple(play(engine, (0, 0, 0, 0), actions, **changed)[-1])
    assert env.state != pytest.approx(play("numba", (0, 0, 0, 0), actions)[-1], abs=1e-3)
