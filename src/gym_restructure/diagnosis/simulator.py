"""A working copy of the old env: its state, its knobs, and single steps from any state."""

import math
import pickle
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple
from warnings import catch_warnings, simplefilter

import numpy as np
from gymnasium import Space, spaces

from gym_restructure.core.episodes import Episode, kept_observation
from gym_restructure.core.policies import Mask, mask_reader
from gym_restructure.core.spaces import Components
from gym_restructure.diagnosis.attributes import Env, Floats, is_a, layers, read, shaped_like, write
from gym_restructure.diagnosis.copying import Blueprint
from gym_restructure.diagnosis.interface import actuator_knobs
from gym_restructure.diagnosis.knobs import Knob, Tuner, Values
from gym_restructure.diagnosis.parameters import own_knobs, user_knobs
from gym_restructure.diagnosis.placing import Placer, SetState
from gym_restructure.diagnosis.state import Snapshot, StateAccess, StateLayout, survey
from gym_restructure.diagnosis.watchdog import StuckError, Watchdog

UserKnobs = Mapping[str, tuple[Any, Callable[[Env, Any], Any]]]

_FREE_STEPS = 240
_FREE_EPISODE = 40
_SURVEY_EVERY = 6


class OutOfTimeError(Exception):
    """The search has used its CPU time."""


class Outcome(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Simulator:
    """Steps a copy of `env_before` from chosen states, with chosen knobs. Its steps are free, and counted.

    Attributes:
        free: Episodes of the old env, from which the rest was learned.
        snapshots: The state at each of their observations.
        draws_numbers: Whether a step draws random numbers.
        is_random: Whether its outcome depends on them.
        uses_global: Whether it draws from a global generator, which the seed of a reset does not fix.
    """

    def __init__(self, blueprint: Blueprint, knobs: UserKnobs | None, set_state: SetState | None) -> None:
        self.blueprint = blueprint
        self.observation_space, self.action_space = blueprint.observation_space, blueprint.action_space
        self.components = Components(self.observation_space)
        self._build()
        self.set_state = set_state
        self.steps = 0
        self.watchdog = Watchdog()
        self._user_knobs = user_knobs(knobs or {})
        self._tuned: Values = {}
        self._refused: set[Any] = set()
        self._endless: set[Knob] = set()
        self._model = getattr(self.env.unwrapped, "model", None)
        self.free: list[Episode] = []

    @contextmanager
    def in_use(self, seconds: float = math.inf) -> Iterator[None]:
        """Keep wrong guesses quiet and finite, and leave the global random generators as they were."""
        self._deadline = time.process_time() + seconds
        with ExitStack() as stack:
            stack.enter_context(catch_warnings())
            simplefilter("ignore")
            stack.enter_context(np.errstate(all="ignore"))
            stack.callback(np.random.set_state, np.random.get_state())
            stack.callback(random.setstate, random.getstate())
            stack.enter_context(self.watchdog.watching())
            if is_a(self._model, "MjModel"):
                from gym_restructure.diagnosis.mujoco_model import without_warnings

                stack.enter_context(without_warnings())
            yield

    @contextmanager
    def hurried(self, share: float) -> Iterator[None]:
        """Allow only this share of the time that is left. Infinity lifts the limit."""
        deadline, now = self._deadline, time.process_time()
        self._deadline = now + share * max(deadline - now, 1e-9)
        try:
            yield
        finally:
            self._deadline = deadline

    def check_time(self) -> None:
        if time.process_time() > self._deadline:
            raise OutOfTimeError

    def study(self, episodes: Sequence[Episode]) -> None:
        """Run the old env, with random actions and with those of `episodes`, to find its state."""
        surveys = []

        def note(episode: Episode) -> None:
            if len(episode) % _SURVEY_EVERY == 0 or episode.finished:
                surveys.append(survey(self.env))

        self.uses_global = True
        scripts = [episode.actions for episode in episodes if len(episode)]
        while sum(len(episode) for episode in self.free) < _FREE_STEPS:
            number = len(self.free)
            script = scripts[number // 2 % len(scripts)] if number % 2 and scripts else ()
            self.free.append(self.play(number, _FREE_EPISODE, note, script))
        self.watchdog.is_armed = True
        self.layout = StateLayout.from_surveys(surveys, self._overwritten(surveys[0]))
        self.state = StateAccess(self.env, self.layout)
        self.snapshots: list[list[Snapshot]] = []
        for number, episode in enumerate(self.free):
            self.snapshots.append([])
            self.free[number] = self.play(
                number, len(episode), lambda _: self.snapshots[-1].append(self.state.save()), episode.actions
            )
        observations = [episode.observations for episode in self.free]
        self.placer = Placer.learn(
            self.observation_space, self.layout, observations, self.snapshots, self.set_state
        )
        self.vector = self.placer.vector
        self._find_randomness()

    def play(
        self, seed: int, length: int, note: Callable[[Episode], Any], script: Sequence[Any] = ()
    ) -> Episode:
        """Play the actions of `script`, and then random ones. `note` is called at each observation."""
        space = deepcopy(self.action_space)
        space.seed(seed)
        episode = Episode([self.reset(seed)], seed=seed)
        note(episode)
        action = None
        while not episode.finished and len(episode) < length:
            mask = self._read_mask()
            if len(episode) < len(script):
                action = as_action(space, script[len(episode)])
            elif action is None or mask is not None or space.np_random.random() < 0.5:
                action = random_action(space, mask)  # Holding an action at times reaches further.
            self.steps += 1
            with self.watchdog:
                episode.record(action, mask, self.env.step(deepcopy(action)))
            note(episode)
        return episode

    def _overwritten(self, held: Mapping[Any, Any]) -> list[Any]:
        """Find the state that free steps never changed: a reset puts it back, as it does no parameter."""
        root, found = layers(self.env), []
        for path, vector in held.items():
            if isinstance(vector, np.ndarray) and len(vector) == 1 and len(path) == 2:
                old = read(root, path)
                other = shaped_like(old, 1 - vector if vector[0] in (0, 1) else vector + 1)
                if isinstance(old, bool) and not _is_stored_by_reset(root[path[0]], path[1]):
                    continue  # Switching an unknown flag could do anything.
                write(root, path, other)
                with suppress(Exception):
                    self.reset(0)
                    if read(root, path) == old:
                        found.append(path)
                write(root, path, old)
        return found

    def _find_randomness(self) -> None:
        def generators() -> tuple[Any, ...]:
            own = self.env.unwrapped.np_random.bit_generator.state
            return repr(own), (pickle.dumps(np.random.get_state()), random.getstate())

        states = []
        self.play(0, _FREE_EPISODE // 2, lambda _: states.append(generators()))
        np.random.seed(0)
        random.seed(0)
        self.uses_global = generators()[1] != states[-1][1]
        self.is_random = self.draws_numbers = states[0] != states[-1]
        if self.draws_numbers:
            # Some envs draw a number even where it decides nothing.
            samples = [
                (each, index) for each in range(len(self.free)) for index in range(len(self.free[each]))
            ]
            self.is_random = any(self._outcomes_differ(*sample) for sample in samples[::4])

    def _outcomes_differ(self, episode: int, index: int) -> bool:
        state, action = self.snapshots[episode][index], self.free[episode].actions[index]
        outcomes = [self.step_from(state, action, draw) for draw in range(4)]
        return len({self.outputs(outcome).tobytes() for outcome in outcomes}) > 1

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Any:
        if self.uses_global:
            np.random.seed(seed % 2**32)
            random.seed(seed)
        with self.watchdog:
            observation = kept_observation(
                self.env.reset(seed=seed, **({"options": options} if options else {}))[0]
            )
        self._tuner.after_reset()
        return observation

    def tune(self, values: Values, seed: int = 0) -> Any:
        """Set the knobs and reset, since some act only then. Return None if the env refuses the values."""
        self._tuned = values
        if not self._endless.isdisjoint(values) or (key := frozenset(values.items())) in self._refused:
            self._tuner.set({})
            self.reset(seed)
            return None
        try:
            with self.watchdog:
                self._tuner.set(values)
            return self.reset(seed)
        except StuckError:
            self._pass_over()
        except Exception:
            self._refused.add(key)
        # A reset that failed halfway may have left the env beyond repair.
        self._build()
        self.reset(seed)
        self.state = StateAccess(self.env, self.layout)
        return None

    def _build(self) -> None:
        self.env = self.blueprint.build()
        self._tuner, self._read_mask = Tuner(self.env), mask_reader(self.env)

    def _pass_over(self) -> None:
        """Never try again the knob that was last added, which made the env loop for ever."""
        self._endless.update(list(self._tuned)[-1:])

    def step_from(self, snapshot: Snapshot | None, action: Any, draw: int | None = 0) -> Outcome | None:
        """Take one step, with the random numbers of `draw` or else the next. An error gives None."""
        if self._endless and not self._endless.isdisjoint(self._tuned):
            return None
        if snapshot is not None:
            self.state.load(snapshot)
        if self.draws_numbers and draw is not None:
            self.env.unwrapped.np_random.bit_generator.state = self._generator_state(draw)
            if self.uses_global:
                np.random.seed(draw % 2**32)
                random.seed(draw)
        self.steps += 1
        try:
            with self.watchdog:
                observation, reward, terminated, truncated, info = self.env.step(action)
            return Outcome(observation, float(reward), bool(terminated), bool(truncated), info)
        except StuckError:
            self._pass_over()
        except Exception:
            pass
        return None

    def _generator_state(self, draw: int) -> Any:
        bits = self.env.unwrapped.np_random.bit_generator
        if not isinstance(bits, np.random.PCG64):
            return type(bits)(draw).state
        # Far quicker than seeding. Successive draws are spread over the states by an odd multiplier.
        state = (draw + 1) ** 3 * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128
        return {"bit_generator": "PCG64", "state": {"state": state, "inc": 1}, "has_uint32": 0, "uinteger": 0}

    def outputs(self, outcome: Outcome | None) -> Floats:
        """The observation, the reward and 1 for an ending, as one vector. A failed step gives NaN."""
        outputs = np.full(len(self.components.names) + 2, np.nan)
        if outcome is not None:
            with suppress(ValueError):  # A knob may have changed the observation's size.
                outputs[:-2] = self.vector(outcome.observation)
                outputs[-2:] = outcome.reward, outcome.terminated
        return outputs

    @cached_property
    def free_observations(self) -> Floats:
        return np.array([self.vector(each) for episode in self.free for each in episode.observations])

    @cached_property
    def free_states(self) -> Floats:
        return np.array([self.layout.vector(each) for episode in self.snapshots for each in episode])

    def placed(self, carried: tuple[Snapshot, Floats], target: Floats) -> Snapshot:
        return self.placer.placed(self.state, *carried, target)

    @cached_property
    def free_steps(self) -> list[tuple[Snapshot, Floats, Any]]:
        """The state, the observation and the action of each step in `free`."""
        return [
            (snapshot, self.vector(observation), action)
            for episode, snapshots in zip(self.free, self.snapshots, strict=True)
            for snapshot, observation, action in zip(
                snapshots, episode.observations, episode.actions, strict=False
            )
        ]

    def step_alike(self, one: Snapshot, other: Snapshot, action: Any) -> bool:
        first, second = (self.outputs(self.step_from(each, action)) for each in (one, other))
        return np.array_equal(first, second)

    @cached_property
    def can_be_placed(self) -> bool:
        """Whether any state, once moved to an observation, steps as the one that gave the observation did."""
        if self.set_state is not None:
            return True
        known, self.placer.known = self.placer.known, {}
        self.tune({})
        samples = self.free_steps[::3]
        try:
            return all(
                self.step_alike(
                    own, self.placer.with_clocks(self.placed((other, shown), target), own), action
                )
                for (own, target, action), (other, shown, _) in zip(samples, samples[::-1], strict=True)
            )
        finally:
            self.placer.known = known

    @cached_property
    def knobs(self) -> list[Knob]:
        """The user's knobs and the simulator's own."""

        def runs(knob: Knob, value: Any) -> bool:
            action = self.free[0].actions[0]
            return self.tune({knob: value}) is not None and self.step_from(None, deepcopy(action)) is not None

        untouched = self.blueprint.build()
        untouched.reset(seed=0)
        found = own_knobs(untouched, self.layout, runs)
        if is_a(self._model, "MjModel"):
            from gym_restructure.diagnosis.mujoco_model import model_knobs

            self.tune({})
            action = self.free[0].actions[0]
            self.step_from(None, action)
            are_controls = np.array_equal(self.env.get_wrapper_attr("data").ctrl, action)
            found += model_knobs(untouched.get_wrapper_attr("model"), are_controls)
        return list(dict.fromkeys([*self._user_knobs, *found]))

    def knobs_for(self, actions: Any) -> list[Knob]:
        """`knobs`, and the faults of actuators that are given actions like these."""
        return [*self.knobs, *actuator_knobs(self.action_space, actions)]


def _is_stored_by_reset(layer: Env, name: str) -> bool:
    code = getattr(type(layer).reset, "__code__", None)
    return code is not None and name in code.co_names


def as_action(space: Space[Any], action: Any) -> Any:
    """An action from a log, in the type that an env expects."""
    if isinstance(space, spaces.Discrete):
        return int(np.ravel(action)[0])
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        return np.array(action, dtype=space.dtype).reshape(space.shape)
    return action


def random_action(space: Space[Any], mask: Mask | None) -> Any:
    """Draw from the space's own generator, among the legal actions."""
    if mask is None or not mask.any():
        return int(space.sample()) if isinstance(space, spaces.Discrete) else space.sample()
    legal = mask.astype(np.int8)
    if isinstance(space, spaces.MultiDiscrete):
        return space.sample(tuple(np.split(legal, np.cumsum(space.nvec)[:-1])))
    return int(space.sample(legal)) if isinstance(space, spaces.Discrete) else space.sample()
