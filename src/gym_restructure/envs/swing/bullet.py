"""The pybullet engine. Each one has a physics client of its own, which it opens at its first step."""

import weakref
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pybullet

from gym_restructure.envs.swing.dynamics import Measurement, measure
from gym_restructure.envs.swing.physics import Array
from gym_restructure.envs.swing.robot import SUBSTEP_SECONDS, SUBSTEPS, Robot
from gym_restructure.envs.swing.task import hip_target

BAR, HIP = JOINTS = (0, 1)


def urdf(robot: Robot) -> str:
    """Describe `robot` in URDF."""
    values = asdict(robot)
    for link in ("body", "leg"):
        mass, length = values[f"{link}_mass"], values[f"{link}_length"]
        values |= {f"{link}_centre": length / 2, f"{link}_inertia": mass * length**2 / 12}
    return (files(__package__) / "robot.urdf").read_text(encoding="utf-8").format(**values)


def _load(robot: Robot, client: int) -> int:
    """Put `robot` into a client's world, and return its body's number."""
    pybullet.setGravity(0, 0, -robot.gravity, physicsClientId=client)
    pybullet.setTimeStep(SUBSTEP_SECONDS, physicsClientId=client)
    with TemporaryDirectory() as folder:
        path = Path(folder, "robot.urdf")
        path.write_text(urdf(robot), encoding="utf-8")
        body: int = pybullet.loadURDF(
            str(path), useFixedBase=True, flags=pybullet.URDF_USE_INERTIA_FROM_FILE, physicsClientId=client
        )
    # Unless told otherwise, Bullet adds air drag to every link and a braking motor to every joint.
    pybullet.changeDynamics(body, -1, linearDamping=0, angularDamping=0, physicsClientId=client)
    pybullet.setJointMotorControl2(body, BAR, pybullet.VELOCITY_CONTROL, force=0, physicsClientId=client)
    return body


class _World:
    """A physics client with the robot in it. It disconnects once, when closed or collected."""

    def __init__(self, robot: Robot) -> None:
        self.client = pybullet.connect(pybullet.DIRECT)
        if self.client < 0:
            raise OSError('pybullet has no free physics client: close some envs, or use engine="numba".')
        self.close = weakref.finalize(self, pybullet.disconnect, physicsClientId=self.client)
        self.body = _load(robot, self.client)


class BulletEngine:
    """The state goes into the client afresh at each step, so a copy needs only a new client."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._world: _World | None = None

    def set_robot(self, robot: Robot) -> None:
        self._robot = robot
        if world := self._world:  # Bullet cannot change a link's length, so the robot is loaded again
            pybullet.resetSimulation(physicsClientId=world.client)
            world.body = _load(robot, world.client)

    def step(self, state: Array, action: int, robot: Array, bins: Array) -> Measurement:
        if self._world is None:
            self._world = _World(self._robot)
        body, client = self._world.body, self._world.client
        bar, hip, bar_speed, hip_speed = state[:4].tolist()
        pybullet.resetJointState(body, BAR, bar, bar_speed, physicsClientId=client)
        pybullet.resetJointState(body, HIP, hip, hip_speed, physicsClientId=client)
        pybullet.setJointMotorControl2(
            body,
            HIP,
            pybullet.POSITION_CONTROL,
            targetPosition=hip_target(action, hip),
            positionGain=1,
            velocityGain=1,
            force=self._robot.servo_torque,
            maxVelocity=self._robot.servo_speed,
            physicsClientId=client,
        )
        for _ in range(SUBSTEPS):  # not numSubSteps, which would apply the bar's damping only once
            pybullet.stepSimulation(client)
        (bar, bar_speed, *_), (hip, hip_speed, *_) = pybullet.getJointStates(body, JOINTS, client)
        state[:4] = bar, hip, bar_speed, hip_speed
        cell, reward, turns, success = measure(state, robot, bins)
        return int(cell), float(reward), float(turns), bool(success)

    def close(self) -> None:
        if self._world is not None:
            self._world.close()
            self._world = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_world": None}
