"""The state of Box2D bodies, in joint coordinates, so that moving a body takes those hinged to it along."""

from typing import Any

import numpy as np

from gym_restructure.diagnosis.attributes import Floats


def _hinge(body: Any) -> Any:
    """The joint by which the body hangs from another moving one, if any."""
    joints = (edge.joint for edge in body.joints)
    return next((joint for joint in joints if joint.bodyB == body and joint.bodyA.mass > 0), None)


def depth(body: Any, most: int = 16) -> int:
    joint = _hinge(body)
    return 0 if joint is None or not most else 1 + depth(joint.bodyA, most - 1)


def body_state(body: Any, is_hinged: bool) -> Floats:
    """x, y and the angle, and then their rates: in the world, or else relative to the hinge."""
    if not is_hinged:
        return np.array([*body.position, body.angle, *body.linearVelocity, body.angularVelocity])
    joint = _hinge(body)
    parent, here, there = joint.bodyA, joint.anchorB, joint.anchorA
    slip = body.GetLinearVelocityFromWorldPoint(here) - parent.GetLinearVelocityFromWorldPoint(there)
    turn, spin = body.angle - parent.angle, body.angularVelocity - parent.angularVelocity
    return np.array([*(here - there), turn, *slip, spin])


def set_body_state(body: Any, state: Floats, is_hinged: bool) -> None:
    """Undo `body_state`. The body that this one hangs from must have been set first."""
    x, y, angle, speed_x, speed_y, spin = state.tolist()
    body.awake = True
    if not is_hinged:
        body.transform = (x, y), angle
        body.linearVelocity, body.angularVelocity = (speed_x, speed_y), spin
        return
    joint = _hinge(body)
    parent, there = joint.bodyA, joint.anchorA
    angle += parent.angle
    body.transform = (x, y), angle
    here = there + (x, y)  # noqa: RUF005
    body.transform = here - joint.anchorB + (x, y), angle
    body.linearVelocity, body.angularVelocity = (0, 0), spin + parent.angularVelocity
    carried = parent.GetLinearVelocityFromWorldPoint(there) - body.GetLinearVelocityFromWorldPoint(here)
    body.linearVelocity = carried + (speed_x, speed_y)  # noqa: RUF005
