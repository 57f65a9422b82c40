"""The 18 changes on which `diagnose` and `repair` were developed. Indices count from 0.

A motor's gear and a gain on its action are the same change, which is listed as the gain.
"""

from functools import partial

from gym_restructure.experiments.benchmark import changes
from gym_restructure.experiments.benchmark.case import Case, Cause

_hopper = partial(Case, agent="ppo/Hopper-v3_1", env_id="Hopper-v5", hardware=True, budget=64_000)
_cheetah = partial(Case, agent="sac/HalfCheetah-v3_1", env_id="HalfCheetah-v5", hardware=True)
_walker = partial(Case, agent="sac/Walker2d-v3_1", env_id="Walker2d-v4", hardware=True)
_lander = partial(Case, agent="ppo/LunarLander-v2_1", env_id="LunarLander-v3", budget=128_000)

_CASES = (
    _hopper(
        "hopper-heavy-torso",
        "The torso's mass and inertia are 1.6 times as large.",
        change=partial(changes.scale_body, body="torso", factor=1.6),
        causes=(Cause("body_mass[torso]", 3.6652, 5.8643),),
    ),
    _hopper(
        "hopper-weak-foot",
        "The foot motor's gear is 0.6 times as large.",
        change=partial(changes.scale_gear, motor=2, factor=0.6),
        causes=(Cause("action_gain[2]", 1.0, 0.6),),
    ),
    _hopper(
        "hopper-slippery",
        "All friction is halved.",
        change=partial(changes.scale_friction, factor=0.5),
        # The value is the largest coefficient, the foot's.
        causes=(Cause("geom_friction", 2.0, 1.0),),
    ),
    _hopper(
        "hopper-delay",
        "Actions arrive 2 steps late.",
        change=partial(changes.DelayActions, steps=2),
        causes=(Cause("action_delay", 0, 2),),
    ),
    _hopper(
        "hopper-pitch-bias",
        "Observation 1, the torso's angle, reads 0.06 high.",
        change=partial(changes.bias_sensor, index=1, bias=0.06),
        causes=(Cause("observation_bias[1]", 0.0, 0.06),),
    ),
    _hopper(
        "hopper-dead-band",
        "Every motor has a dead band: its command is 0.3 nearer to 0, or 0.",
        change=partial(changes.dead_band, width=0.3),
        causes=(Cause("action_dead_band", 0.0, 0.3),),
    ),
    _hopper(
        "hopper-lag",
        "The motors lag: u = 0.6 u + 0.4 a.",
        change=partial(changes.LagActions, lag=0.6),
        causes=(Cause("action_lag", 0.0, 0.6),),
    ),
    _cheetah(
        "cheetah-reversed-motor",
        "Motor 1 is reversed.",
        change=partial(changes.scale_gear, motor=1, factor=-1.0),
        causes=(Cause("action_gain[1]", 1.0, -1.0),),
    ),
    _cheetah(
        "cheetah-dead-motor",
        "Motor 3 is dead.",
        change=partial(changes.scale_gear, motor=3, factor=0.0),
        causes=(Cause("action_gain[3]", 1.0, 0.0),),
    ),
    _cheetah(
        "cheetah-heavy-torso",
        "The torso's mass and inertia are doubled.",
        change=partial(changes.scale_body, body="torso", factor=2.0),
        causes=(Cause("body_mass[torso]", 6.2502, 12.5004),),
    ),
    _cheetah(
        "cheetah-delay",
        "Actions arrive 1 step late.",
        change=partial(changes.DelayActions, steps=1),
        causes=(Cause("action_delay", 0, 1),),
    ),
    _cheetah(
        "cheetah-pitch-bias",
        "Observation 1, the torso's angle, reads 0.25 high.",
        change=partial(changes.bias_sensor, index=1, bias=0.25),
        causes=(Cause("observation_bias[1]", 0.0, 0.25),),
    ),
    _walker(
        "walker-heavy-torso",
        "The torso's mass and inertia are 2.5 times as large.",
        change=partial(changes.scale_body, body="torso", factor=2.5),
        causes=(Cause("body_mass[torso]", 3.6652, 9.163),),
    ),
    _walker(
        "walker-weak-foot",
        "The right foot motor's gear is 0.4 times as large.",
        change=partial(changes.scale_gear, motor=2, factor=0.4),
        causes=(Cause("action_gain[2]", 1.0, 0.4),),
    ),
    _lander(
        "lander-angle-bias",
        "Observation 4, the angle, reads 0.25 high.",
        change=partial(changes.bias_sensor, index=4, bias=0.25),
        causes=(Cause("observation_bias[4]", 0.0, 0.25),),
    ),
    _lander(
        "lander-wind",
        "A wind of power 20 blows, with turbulence 2.",
        change=partial(changes.set_attributes, enable_wind=True, wind_power=20.0, turbulence_power=2.0),
        causes=(
            Cause("enable_wind", False, True),
            Cause("wind_power", 15.0, 20.0),
            Cause("turbulence_power", 1.5, 2.0),
        ),
    ),
    Case(
        "cartpole-long-pole",
        "The pole is four times as long.",
        agent="ppo/CartPole-v1_1",
        env_id="CartPole-v1",
        change=partial(changes.set_attributes, length=2.0, polemass_length=0.2),
        causes=(Cause("length", 0.5, 2.0), Cause("polemass_length", 0.05, 0.2)),
    ),
    Case(
        "pendulum-heavy",
        "The mass is doubled.",
        agent="sac/Pendulum-v1_1",
        env_id="Pendulum-v1",
        change=partial(changes.set_attributes, m=2.0),
        causes=(Cause("m", 1.0, 2.0),),
        budget=16_000,
    ),
)

CASES = {case.name: case for case in _CASES}
