"""Trying each method on the old env's own episodes, where nothing changed, to see what it can predict.

The state is whatever changes in 240 steps of the old env. Predicting those shows which method suits it.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.noise import TOLERANCE
from gym_restructure.diagnosis.playback import Playback
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.shooting import MAX_HIDDEN_NUMBERS, HiddenState
from gym_restructure.diagnosis.simulator import Simulator
from gym_restructure.diagnosis.steps import RealSteps, element_from, evenly, thinned

_SEED = 1000
_CONTACT_STEPS = 400
_FEW_VALUES = 32
_FEW_OUTCOMES = 5


def has_few_values(simulator: Simulator, observations: Floats) -> bool:
    """Whether each number in these observations is an integer, or one of a few that the old env gives too."""
    both = np.concatenate([simulator.free_observations, observations])
    reals = both[:, ~np.array(simulator.components.is_integer)]
    return all((column % 1 == 0).all() or len(np.unique(column)) <= _FEW_VALUES for column in reals.T)


class SelfCheck:
    """What can be predicted of the old env from its observations alone, with no seeds.

    Attributes:
        errors: The typical error of a one-step prediction in each output, beyond what chance explains.
        sees_state: Whether those errors are small beside how much a step changes.
        is_exact: Whether they are no more than rounding, and chance has no part in a step.
        sees_rewards: Whether the reward is as well predicted. It is not if it depends on hidden state,
            such as the last value of a potential.
        sees_endings: Whether every ending was foreseen.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        unseeded = [replace(episode, seed=None) for episode in simulator.free]
        steps = RealSteps(
            unseeded, simulator.observation_space, simulator.action_space, thinned(unseeded, 1000)
        )
        self._replay = replay = Replay(simulator, steps, _SEED)
        errors = np.nan_to_num(replay.follow({}))
        draws = [replay.sample({}, replay.rows, draw)[:, :-1] for draw in range(replay.draws)]
        beyond_chance = np.maximum(np.abs(errors) - 3 * np.nan_to_num(np.std(draws, axis=0)), 0)
        self.errors: Floats = np.quantile(beyond_chance, 0.68, axis=0)
        changes = np.quantile(np.abs(steps.after - steps.before), 0.68, axis=0)
        shares = self.errors[:-1][changes > 0] / changes[changes > 0]
        self.sees_state = not len(shares) or bool(np.median(shares) < 0.1)
        self.is_exact = not simulator.is_random and bool((shares < TOLERANCE).all())
        self.sees_rewards = self._sees_rewards(steps)
        self.sees_endings = bool((replay.endings == steps.terminated).all())

    def errors_in_contact(self, steps: RealSteps, noise: Floats) -> Floats:
        """Like `errors`, for Box2D bodies that touch things, whose errors are few but large.

        The old env plays the actions of `steps`, and is seen through sensors with this much `noise`.
        """
        simulator, rng = self._simulator, np.random.default_rng(_SEED)
        space, episodes = simulator.observation_space, []
        simulator.tune({})
        for number, run in enumerate(thinned(steps.episodes, _CONTACT_STEPS)):
            episode = simulator.play(2 * _SEED + number, run.last, lambda _: None, run.episode.actions)
            readings = [
                element_from(space, each, simulator.vector(each) + rng.normal(0, noise))
                for each in episode.observations
            ]
            episodes.append(replace(episode, observations=readings, seed=None))
        own = RealSteps(episodes, space, simulator.action_space, thinned(episodes, _CONTACT_STEPS))
        errors = np.abs(np.nan_to_num(Replay(simulator, own, _SEED).follow({})))
        # The spread of a normal error with as long a tail, less the part that the noise itself explains.
        spreads = np.quantile(errors, 0.99, axis=0) / 2.58
        return np.sqrt(np.maximum(spreads**2 - 2 * np.append(noise, 0) ** 2, self.errors**2))

    def _sees_rewards(self, steps: RealSteps) -> bool:
        """Step from each state, and from the one before it moved to the same observation."""
        simulator, differences = self._simulator, []
        simulator.tune({})
        for episode, snapshots in zip(simulator.free, simulator.snapshots, strict=True):
            for time in range(1, len(episode) - 1, 4):
                shown, target = map(simulator.vector, episode.observations[time - 1 : time + 1])
                moved = simulator.placed((snapshots[time - 1], shown), target)
                starts = snapshots[time], simulator.placer.with_clocks(moved, snapshots[time])
                one, other = (
                    simulator.outputs(simulator.step_from(each, episode.actions[time])) for each in starts
                )
                differences.append(abs(one[-2] - other[-2]))
        return not differences or bool(np.nanmedian(differences) <= 0.02 * np.std(steps.rewards) + 1e-9)

    @cached_property
    def is_countable(self) -> bool:
        """Whether steps are best compared exactly. A count that chance spreads widely is a measurement."""
        simulator, replay = self._simulator, self._replay
        if not has_few_values(simulator, simulator.free_observations):
            return False
        if not (simulator.is_random and simulator.can_be_placed):
            return True
        rows = evenly(replay.rows, 20)
        samples = np.array([replay.sample({}, rows, draw)[:, :-2] for draw in range(24)])
        counts = [len(np.unique(samples[:, index], axis=0)) for index in range(len(rows))]
        return bool(np.quantile(counts, 0.75) <= _FEW_OUTCOMES)

    @cached_property
    def sees_outcomes(self) -> bool:
        """Whether countable observations tell the state, so that every step followed is matched exactly."""
        simulator, known = self._simulator, self._simulator.placer.known
        playback = Playback(simulator, self._replay.steps, _SEED, sees_state=True)
        playback.follow({})
        is_exact = playback.followed.any() and not playback.differs(playback.predicted, playback.rows).any()
        if is_exact and not simulator.can_be_placed:
            # Any state with the right observation has to serve.
            simulator.tune({})
            for snapshot, observation, action in simulator.free_steps:
                other = simulator.placer.with_clocks(
                    known.setdefault(observation.tobytes(), snapshot), snapshot
                )
                is_exact &= simulator.step_alike(snapshot, other, action)
        if not is_exact:
            known.clear()
        return bool(is_exact)

    @cached_property
    def hidden(self) -> HiddenState | None:
        """The hidden state, if it is a few real numbers that can be fitted."""
        if self._simulator.is_random:
            return None
        hidden = HiddenState(self._simulator)
        return hidden if 0 < len(hidden.slots) <= MAX_HIDDEN_NUMBERS else None
