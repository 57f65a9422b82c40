"""The knobs of a MuJoCo model. Only envs that hold one load this module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import mujoco
import numpy as np

from gym_restructure.diagnosis.attributes import Env
from gym_restructure.diagnosis.knobs import Knob, Undo, as_literal

_FACTOR = "{ratio:.3g} times"


@dataclass(frozen=True)
class _Fields:
    """Scales entries of the env's arrays as the knob is scaled, or else shifts them as it is shifted."""

    entries: tuple[tuple[str, Any], ...]
    before: float
    scales: bool = True
    recompute: bool = False

    @property
    def is_cleared_by_reset(self) -> bool:
        return self.entries[0][0].startswith("data.")

    def __call__(self, env: Env, value: float) -> Undo:
        core: Any = env.unwrapped
        arrays = [attrgetter(name)(core) for name, _ in self.entries]
        old = [np.copy(array) for array in arrays]
        for array, (name, index) in zip(arrays, self.entries, strict=True):
            new = np.array(array)
            new[index] = (
                new[index] * (value / self.before) if self.scales else new[index] + value - self.before
            )
            _assign(core, name, new)
        derived = {name: getattr(core.model, name).copy() for name in _DERIVED if self.recompute}
        if self.recompute:
            mujoco.mj_setConst(
                core.model, core.data
            )  # This spoils the state, which a reset or a load follows.

        def undo() -> None:
            for (name, _), array in zip(self.entries, old, strict=True):
                _assign(core, name, array)
            for name, array in derived.items():
                setattr(core.model, name, array)

        return undo


_DERIVED = ("body_invweight0", "dof_invweight0", "body_subtreemass", "dof_M0", "actuator_acc0")


def _assign(core: Any, name: str, value: Any) -> None:
    owner, _, last = name.rpartition(".")
    setattr(attrgetter(owner)(core), last, value if value.ndim else float(value))


def _scaled(name: str, before: float, entries: Sequence[tuple[str, Any]], sentence: str) -> Knob:
    setter = _Fields(tuple((f"model.{field}", index) for field, index in entries), float(before))
    return Knob(
        name, before=float(before), probes=(before * 0.7,), scale="log", setter=setter, sentence=sentence
    )


def _shifted(name: str, before: float, entry: tuple[str, Any], unit: float, **more: Any) -> Knob:
    setter = _Fields((entry,), float(before), scales=False)
    return Knob(name, before=float(before), probes=(before + unit / 4,), unit=unit, setter=setter, **more)


def _positive(name: str, field: str, index: Any, model: Any, unit: float, subject: str) -> Knob:
    """A knob that scales its entries, or adds to them if they are zero."""
    before = float(np.max(np.asarray(attrgetter(field)(model))[index]))
    if before > 0:
        return _scaled(name, before, [(field, index)], f"{subject} is {_FACTOR} what it was")
    return _shifted(
        name, 0, (f"model.{field}", index), unit, low=0.0, sentence=f"{subject} is no longer zero"
    )


def _with_forms(*forms: Knob) -> Knob:
    """Offer each form with and without the constants that MuJoCo derives from masses recomputed."""
    recomputed = [
        replace(form, variant=f"{form.variant} recomputed", setter=replace(form.setter, recompute=True))
        for form in forms
        if isinstance(form.setter, _Fields)
    ]
    return replace(recomputed[0], forms=(*recomputed[1:], *forms))


def _mass(name: str, before: float, bodies: Any, subject: str) -> Knob:
    sentence = f"{subject} is {_FACTOR} as heavy"
    both = _scaled(name, before, [("body_mass", bodies), ("body_inertia", bodies)], sentence)
    alone = _scaled(name, before, [("body_mass", bodies)], f"{sentence}, with the same inertia")
    return _with_forms(both, replace(alone, variant="mass alone"))


def _label(element: Any) -> str:
    return str(element.name or element.id)


def _in_words(element: Any) -> str:
    return as_literal(_label(element))


def _body_knobs(model: Any) -> Iterator[Knob]:
    moving = [body for body in range(1, model.nbody) if model.body_weldid[body] and model.body_mass[body] > 0]
    size = float(model.stat.meansize)
    if len(moving) > 1:
        yield _mass("body_mass", model.body_mass[moving].sum(), moving, "Every body")
        sentence = f"Every body's inertia, apart from any change with its mass, is {_FACTOR} what it was"
        yield _with_forms(_scaled("body_inertia", 1.0, [("body_inertia", moving)], sentence))
    for body in moving:
        label, words = _label(model.body(body)), _in_words(model.body(body))
        yield _mass(f"body_mass[{label}]", model.body_mass[body], body, f"The {words}")
    for body in moving:
        if model.body_parentid[body] != 0:
            continue
        # Payloads and pushes act on the trunk.
        label, words = _label(model.body(body)), _in_words(model.body(body))
        weight = float(model.body_subtreemass[body]) * 9.81
        for axis, letter in enumerate("xyz"):
            yield _shifted(
                f"xfrc_applied[{label}][{axis}]",
                0,
                ("data.xfrc_applied", (body, axis)),
                weight / 4,
                sentence=f"A steady force of {{after:.3g}} N pushes the {words} along {letter}",
            )
            yield _with_forms(
                _shifted(
                    f"body_ipos[{label}][{axis}]",
                    model.body_ipos[body, axis],
                    ("model.body_ipos", (body, axis)),
                    size,
                    sentence=f"The {words}'s centre of mass has moved {{difference:.3g}} m along {letter}",
                )
            )


def _joint_knobs(model: Any) -> Iterator[Knob]:
    # A joint that carries the whole robot is no real joint, unless it has a motor, a spring or damping.
    driven = set(model.actuator_trnid[:, 0].tolist())
    joints = [
        joint
        for joint in range(model.njnt)
        if int(model.jnt_type[joint]) in (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
        if joint in driven
        or model.body_parentid[model.jnt_bodyid[joint]] != 0
        or model.dof_damping[model.jnt_dofadr[joint]] > 0
    ]
    torque = float(np.abs(model.actuator_gear[:, 0]).mean()) if model.nu else 1.0
    groups = [("", joints, "every joint")] if len(joints) > 1 else []
    groups += [(f"[{_label(model.joint(each))}]", [each], _in_words(model.joint(each))) for each in joints]
    for suffix, members, words in groups:
        dofs = model.jnt_dofadr[members].tolist()
        for field, index, unit, quantity in (
            ("dof_damping", dofs, torque / 50, "damping"),
            ("dof_frictionloss", dofs, torque / 10, "dry friction"),
            ("jnt_stiffness", members, torque / 4, "stiffness"),
            ("dof_armature", dofs, 0.1, "armature"),
        ):
            knob = _positive(field + suffix, field, index, model, unit, f"The {quantity} of {words}")
            yield _with_forms(knob) if field == "dof_armature" else knob
        if suffix and model.jnt_limited[joint := members[0]]:
            low, high = model.jnt_range[joint]
            for side, (end, inwards) in enumerate((("lower", 1), ("upper", -1))):
                knob = _shifted(
                    f"jnt_range{suffix}[{side}]",
                    (low, high)[side],
                    ("model.jnt_range", (joint, side)),
                    (high - low) / 2,
                    sentence=f"The {end} limit of {words} has moved",
                )
                yield replace(knob, probes=(knob.value_at(inwards / 2),))


def _motor_knobs(model: Any, actions_are_controls: bool) -> Iterator[Knob]:
    motors = [motor for motor in range(model.nu) if model.actuator_gear[motor, 0]]
    groups = [("actuator_gear", motors, 1.0, "Every motor")] if len(motors) > 1 else []
    for motor in motors:
        on_joint = int(model.actuator_trntype[motor]) == int(mujoco.mjtTrn.mjTRN_JOINT)
        named = model.actuator(motor)
        named = model.joint(model.actuator_trnid[motor, 0]) if on_joint and not named.name else named
        gear = float(model.actuator_gear[motor, 0])
        groups.append((f"actuator_gear[{_label(named)}]", [motor], gear, f"The {_in_words(named)} motor"))
    for name, members, before, subject in groups:
        entries, sentence = [("actuator_gear", members)], f"{subject} gives {_FACTOR} its force"
        knob = replace(_scaled(name, before, entries, sentence), scale="linear", unit=abs(before))
        # With a bias, as in a position servo, the gear scales the feedback as well.
        if actions_are_controls and not model.actuator_biastype[members].any():
            index = members[0] if len(members) == 1 < model.nu else None
            gain = "action_gain" + ("" if index is None else f"[{index}]")
            knob = _scaled(gain, 1.0, entries, f"{sentence}, as if {name} were scaled")
            knob = replace(knob, variant="gear", scale="linear", target=("gain", index), is_stand_in=True)
        yield knob


def _world_knobs(model: Any) -> Iterator[Knob]:
    colliding = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    if colliding:
        friction = model.geom_friction[colliding, 0].max()
        yield _scaled(
            "geom_friction",
            friction,
            [("geom_friction", colliding)],
            f"All friction is {_FACTOR} what it was",
        )
        yield _positive("geom_solref", "geom_solref", (colliding, 0), model, 0.02, "The softness of contacts")
    for geom in colliding:
        # A contact takes the larger of its two frictions, so one geom's may show only when it rises.
        name, subject = f"geom_friction[{_label(model.geom(geom))}]", _in_words(model.geom(geom))
        knob = _positive(name, "geom_friction", (geom, 0), model, 1, f"The friction of {subject}")
        is_highest = model.geom_friction[geom, 0] > model.geom_friction[colliding[0], 0]
        yield knob if is_highest else replace(knob, probes=(knob.value_at(0.7),))
    for axis, letter in enumerate("xyz"):
        entry, sentence = ("model.opt.gravity", axis), f"Gravity along {letter} has changed"
        yield _shifted(f"opt.gravity[{axis}]", model.opt.gravity[axis], entry, 4.0, sentence=sentence)
        if model.opt.viscosity or model.opt.density:
            entry, sentence = ("model.opt.wind", axis), f"The medium flows along {letter}"
            yield _shifted(f"opt.wind[{axis}]", model.opt.wind[axis], entry, 1.0, sentence=sentence)
    yield _positive("opt.viscosity", "opt.viscosity", (), model, 1.0, "The medium's viscosity")
    yield _positive("opt.density", "opt.density", (), model, 100.0, "The medium's density")
    yield _positive("opt.timestep", "opt.timestep", (), model, 0.0, "The time step")


def model_knobs(model: Any, actions_are_controls: bool) -> list[Knob]:
    """The model's masses, joints, motors, contacts and surroundings, each singly and all together."""
    return [
        *_body_knobs(model),
        *_motor_knobs(model, actions_are_controls),
        *_joint_knobs(model),
        *_world_knobs(model),
    ]


@contextmanager
def without_warnings() -> Iterator[None]:
    """A wrong guess may make the simulation unstable, which MuJoCo would print and log to a file."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
