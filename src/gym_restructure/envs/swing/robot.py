"""The robot's parameters, shared by both engines. The paper gives no dimensions, so all of these are ours."""

from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, NamedTuple

STEP_SECONDS = 0.2  # one action, as in the paper (section 3)
SUBSTEPS = 48
SUBSTEP_SECONDS = 1 / 240
TOP_SPEED = 100.0  # rad/s: Bullet holds every joint to this, so the numba engine does too


class State(NamedTuple):
    """Angles in rad, not wrapped, and their rates. Both turn the same way; all zeros hangs at rest."""

    bar_angle: float = 0.0
    hip_angle: float = 0.0
    bar_speed: float = 0.0
    hip_speed: float = 0.0


def _parameter(default: float, least: float, most: float) -> Any:
    return field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True)
class Robot:
    """Two uniform rods, in SI units: the body hangs from the bar, and the leg from a servo at the hip.

    `bar_damping` is in N m s/rad, and may be at most 2.64 on the default robot. `servo_speed` is in rad/s,
    and `servo_torque` in N m. Each field below gives its default, and then its range.
    """

    body_length: float = _parameter(0.2, 0.01, 10)
    leg_length: float = _parameter(0.2, 0.01, 10)
    body_mass: float = _parameter(0.6, 0.01, 1000)
    leg_mass: float = _parameter(0.3, 0.01, 1000)
    gravity: float = _parameter(9.81, 0, 100)
    bar_damping: float = _parameter(0.003, 0, 1000)
    servo_speed: float = _parameter(6.0, 0.01, TOP_SPEED)
    servo_torque: float = _parameter(1.5, 0, 10_000)

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value, (least, most) = getattr(self, parameter.name), parameter.metadata["range"]
            if isinstance(value, bool) or not isinstance(value, Real) or not least <= value <= most:
                raise ValueError(
                    f"{parameter.name}={value!r} is not allowed: "
                    f"expected a number from {least:g} to {most:g}."
                )
            object.__setattr__(self, parameter.name, float(value))
        # Both engines apply damping explicitly, so too much of it would reverse the motion within a substep.
        least_inertia = (self.body_mass / 3 + self.leg_mass / 4) * self.body_length**2
        if self.bar_damping > least_inertia / SUBSTEP_SECONDS:
            raise ValueError(
                f"bar_damping={self.bar_damping!r} is too strong to simulate on this robot: "
                f"expected at most {least_inertia / SUBSTEP_SECONDS:.3g}."
            )

    def changed(self, **parameters: float) -> Robot:
        """Return this robot with some parameters replaced."""
        known = [parameter.name for parameter in fields(self)]
        for name in parameters:
            if name not in known:
                raise ValueError(f"Unknown robot parameter {name!r}: expected one of {', '.join(known)}.")
        return replace(self, **parameters)
