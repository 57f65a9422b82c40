"""The twin: the old env with the diagnosed changes applied."""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from gym_restructure.core.spaces import copied
from gym_restructure.descriptions import offered_description
from gym_restructure.diagnosis.attributes import Floats, layers
from gym_restructure.diagnosis.copying import Blueprint
from gym_restructure.diagnosis.effects import Effect
from gym_restructure.diagnosis.findings import Findings
from gym_restructure.diagnosis.interface import (
    ACTION_LOSS,
    OBSERVATION_DELAY,
    Actuators,
    ActuatorState,
    Sensors,
    resting_action,
)
from gym_restructure.diagnosis.knobs import Knob, Tuner, Values, without
from gym_restructure.diagnosis.placing import Placer
from gym_restructure.diagnosis.residual import residual_inputs
from gym_restructure.diagnosis.state import Snapshot, StateAccess
from gym_restructure.diagnosis.steps import element_from

Step = tuple[Any, Any, bool, bool, dict[str, Any]]
_NOTHING = np.zeros((0, 0))


@dataclass(frozen=True)
class TwinPlan:
    """All that a twin is made from. It holds no live env."""

    blueprint: Blueprint
    placer: Placer
    findings: Findings

    @classmethod
    def of(cls, blueprint: Blueprint, placer: Placer, findings: Findings) -> TwinPlan:
        return cls(blueprint, placer, replace(findings, old=_NOTHING, twin=_NOTHING))

    def __reduce__(self) -> tuple[Any, ...]:
        # The user's features and setters may be lambdas, which plain pickle refuses.
        return _plan_from, (cloudpickle.dumps((self.blueprint, self.placer, self.findings)),)

    def __deepcopy__(self, memo: dict[int, Any]) -> TwinPlan:
        return self

    def drawn(self, rng: np.random.Generator) -> dict[Knob, Any]:
        """Values from the fit's uncertainty: one of the rivals at times, and otherwise a normal draw."""
        findings = self.findings
        values = dict(findings.values)
        for knob, rivals in findings.rivals.items():
            if choice := rng.integers(len(rivals) + 1):
                values = without(values, knob) | dict([list(rivals.items())[choice - 1]])
        if findings.uncertain:
            moves = rng.multivariate_normal(np.zeros(len(findings.uncertain)), findings.covariance)
            for knob, move in zip(findings.uncertain, moves.tolist(), strict=True):
                if knob in values:
                    values[knob] = knob.value_at(knob.position(values[knob]) + move)
        return values


def _plan_from(pickled: bytes) -> TwinPlan:
    return TwinPlan(*cloudpickle.loads(pickled))


class Twin(gym.Env[Any, Any]):
    """A copy of the old env, changed as `plan` says. The other arguments are those of `Diagnosis.twin`.

    A copy or a pickle of it is a new twin, which has to be reset.

    Args:
        plan: What the diagnosis found.
        randomize, noise, render_mode: As for `Diagnosis.twin`.

    Attributes:
        simulator: The copy of the old env inside it.
        parameters: The value of each changed knob in this episode, by name.
    """

    def __init__(
        self, plan: TwinPlan, randomize: bool = False, noise: bool = False, render_mode: str | None = None
    ) -> None:
        self._plan, self._randomize, self._noise = plan, randomize, noise
        findings, old = plan.findings, plan.blueprint.spec
        self.simulator = simulator = plan.blueprint.build(render_mode)
        self.observation_space, self.action_space = simulator.observation_space, simulator.action_space
        self.metadata, self.render_mode = simulator.metadata, render_mode
        if simulator.has_wrapper_attr("action_masks"):
            self.action_masks = simulator.get_wrapper_attr("action_masks")
        if description := offered_description(simulator):
            self.description = description
        self._limit = findings.time_limit[1] if findings.time_limit else None
        for layer in layers(simulator):
            if self._limit and isinstance(layer, gym.wrappers.TimeLimit):
                layer._max_episode_steps = self._limit
        self.spec = EnvSpec(
            f"{old.name if old else type(simulator.unwrapped).__name__}Twin",
            entry_point=partial(Twin, plan, randomize, noise),
            reward_threshold=old.reward_threshold if old else None,
            max_episode_steps=self._limit or (old.max_episode_steps if old else None),
        )
        self._tuner = Tuner(simulator)
        self._state: StateAccess | None = None
        self._observation: Any = None
        self._moves = [effect for effect in findings.effects if effect.moves]
        self._outcomes = [effect for effect in findings.effects if not effect.moves]
        self._sensor_noise = findings.sensor_noise if noise and np.any(findings.sensor_noise) else None
        self._choose(findings.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Twin, (self._plan, self._randomize, self._noise, self.render_mode)

    def _choose(self, values: Values) -> None:
        self.parameters = {knob.name: value for knob, value in values.items()}
        self._chosen, self._lateness = values, self.parameters.get(OBSERVATION_DELAY, 0)
        self._values = values = {
            knob: value for knob, value in values.items() if knob.name != OBSERVATION_DELAY
        }
        self._conditions = list(
            dict.fromkeys(knob.condition for knob in values if knob.condition is not None)
        )
        self._holding: list[Any] = []
        self._has_actuators = any(knob.part == "actuators" for knob in values)
        self._has_sensors = any(knob.part == "sensors" for knob in values)
        self._loss = values.get(ACTION_LOSS, 0.0)
        self._apply()
        more = (
            self._plan.findings.effects or self._plan.findings.residual or self._conditions or self._lateness
        )
        self._is_plain = not (
            more or self._loss or self._has_actuators or self._has_sensors or self._sensor_noise is not None
        )

    def _apply(self) -> None:
        active = {
            knob: value for knob, value in self._values.items() if knob.condition in [None, *self._holding]
        }
        self._tuner.set(active)
        self._actuators = Actuators.of(self.action_space, active)
        self._sensors = Sensors.of(self._plan.placer.size, active)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            # A stream apart from the simulator's, which the same seed starts.
            self._chance = np.random.default_rng([seed, 1])
        elif self._observation is None:
            self._chance = self.np_random
        if self._randomize:
            self._choose(self._plan.drawn(self._chance))
        elif self._holding:
            self._choose(self._chosen)
        if self._conditions:
            self._reset_by = seed, options, deepcopy(self.simulator.unwrapped.np_random)
        self._true, info = self.simulator.reset(seed=seed, options=options)
        self._tuner.after_reset()
        starts = self._plan.findings.starts
        if self._state is None and (starts or not self._is_plain):
            self._state = StateAccess(self.simulator, self._plan.placer.layout)
        if starts and not options:
            target = self._plan.placer.vector(self._true)
            for start in starts:
                target[start.channel] = start.moved(target[start.channel])
            self._true = self._placed(self._true, target)
        self._on_the_way = deque(deepcopy(self._true) for _ in range(self._lateness))
        self._motors = ActuatorState(self.action_space) if self._has_actuators else None
        self._last_action = resting_action(self.action_space) if self._plan.findings.residual else None
        self._received: Any = None
        self._reading: Floats | None = None
        self._observation = self._sensed(self._true)
        return self._observation, info

    def step(self, action: Any) -> Step:
        if self._observation is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        if self._is_plain:
            return self.simulator.step(action)
        before = self._observation
        if self._conditions:
            self._switch([condition for condition in self._conditions if condition(before, action)])
        executed = self._unless_lost(action) if self._loss else action
        if self._motors is not None:
            executed = self._motors.step(self._actuators, executed)
        true, reward, terminated, truncated, info = self._moved(before, action, executed)
        if (residual := self._plan.findings.residual) is not None:
            vector = self._plan.placer.vector
            correction = residual(
                residual_inputs(self.action_space, vector(before), action, self._last_action)
            )[0]
            self._last_action = np.copy(action) if isinstance(action, np.ndarray) else action
            true, reward = self._nudged(true, correction[:-1]), reward + float(correction[-1])
        self._true = true
        if self._lateness:
            self._on_the_way.append(deepcopy(true))
            true = self._on_the_way.popleft()
        self._observation = self._sensed(true)
        for effect in self._outcomes:
            if self._happens(effect, before, action, self._observation):
                if effect.kind == "reward":
                    reward = effect.value
                elif effect.kind == "reward_offset":
                    reward += effect.value
                elif terminated != (effect.kind == "ends"):
                    terminated, info = not terminated, info | effect.info
                    reward = reward if effect.reward is None else effect.reward
        return self._observation, reward, terminated, truncated, info

    def _unless_lost(self, action: Any) -> Any:
        if self._received is None or self._chance.random() >= self._loss:
            self._received = copied(action)
        return self._received

    def _switch(self, holding: list[Any]) -> None:
        if holding != self._holding and self._state is not None:
            self._holding, snapshot = holding, self._state.save()
            self._apply()
            if self._state.has_bodies and any(knob.setter and knob.condition for knob in self._values):
                self._rebuild_world()
            self._state.load(snapshot)  # A knob that is a constructor's argument may replace the state.

    def _rebuild_world(self) -> None:
        """Box2D reads most parameters only at a reset. The same random numbers give the same terrain."""
        core = self.simulator.unwrapped
        running, (seed, options, at_reset) = core.np_random, self._reset_by
        core.np_random = deepcopy(at_reset)
        self.simulator.reset(seed=seed, options=options)
        core.np_random = running

    def _happens(self, effect: Effect, before: Any, action: Any, arrival: Any) -> bool:
        condition = effect.condition
        if condition is not None and not condition(arrival if condition.on_arrival else before, action):
            return False
        return effect.chance == 1 or self._chance.random() < effect.chance

    def _moved(self, before: Any, action: Any, executed: Any) -> Step:
        """Step the simulator, and take the step back if a rule says that it goes otherwise."""
        if not self._moves or self._state is None:
            return self.simulator.step(executed)
        start = self._state.save()
        step = self.simulator.step(executed)
        effect = next((each for each in self._moves if self._happens(each, before, action, step[0])), None)
        if effect is None:
            return step
        if effect.kind == "acts_as":
            self._state.load(start)
            step = self.simulator.step(effect.value)
        else:
            step = self._redirected(start, step, effect)
        return step[0], step[1] if effect.reward is None else effect.reward, *step[2:]

    def _redirected(self, start: Snapshot, step: Step, effect: Effect) -> Step:
        assert self._state is not None
        placer, true = self._plan.placer, self._true
        # Time passes even when nothing moves.
        self._state.load(placer.with_clocks(start, self._state.save()))
        if effect.kind == "leads_to":
            self._state.load(
                placer.placed(
                    self._state, self._state.save(), placer.vector(true), placer.vector(effect.value)
                )
            )
            true = effect.value
        info = {key: False if key in ("is_success", "success") else value for key, value in step[4].items()}
        if "action_mask" in info and hasattr(self, "action_masks"):
            info["action_mask"] = np.array(self.action_masks(), dtype=np.asarray(info["action_mask"]).dtype)
        # The step taken back may have reached the goal, and been paid for it.
        reward = effect.usual_reward if step[2] else step[1]
        return (
            element_from(self.observation_space, true, placer.vector(true)),
            reward,
            effect.is_final,
            step[3],
            info | effect.info,
        )

    def _nudged(self, true: Any, correction: Floats) -> Any:
        reading = self._sensors.reading(self._plan.placer.vector(true), self._reading)
        return self._placed(true, self._sensors.corrected(reading + correction, self._reading))

    def _placed(self, true: Any, target: Floats) -> Any:
        """Move the simulator from the observation `true` to `target`, and return that as an observation."""
        assert self._state is not None
        placer = self._plan.placer
        shown = placer.vector(true)
        moved = element_from(
            self.observation_space, true, np.where(np.isnan(target), shown, target), clip=True
        )
        self._state.load(placer.placed(self._state, self._state.save(), shown, placer.vector(moved)))
        return moved

    def _sensed(self, true: Any) -> Any:
        if not self._has_sensors and self._sensor_noise is None:
            return true
        self._reading = reading = self._sensors.reading(self._plan.placer.vector(true), self._reading)
        if self._sensor_noise is not None:
            reading = reading + self._sensor_noise * self._chance.standard_normal(len(reading))
        return element_from(self.observation_space, true, reading)

    def render(self) -> Any:
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()
