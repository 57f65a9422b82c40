"""A model of a continuous env, learned from the steps taken: motion, reward, and where episodes end."""

import itertools
from collections.abc import Callable
from enum import IntEnum

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from scipy.spatial import KDTree

from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.regions import Region, learn_regions, within
from gym_restructure.repairing.models.regression import Polynomial
from gym_restructure.repairing.models.threshold_rules import Floats


class End(IntEnum):
    NONE = 0
    GOAL = 1
    FATAL = 2


class LearnedDynamics:
    def __init__(self, log: Log, reached_goal: Callable[[Trial], bool]) -> None:
        self._actions = log.actions
        trajectories = [
            np.array([log.components.vector(obs) for obs in trial.episode.observations])
            for trial in log.trials
        ]
        before = np.concatenate([trajectory[:-1] for trajectory in trajectories])
        after = np.concatenate([trajectory[1:] for trajectory in trajectories])
        actions = np.array(
            [log.actions.vector(action) for trial in log.trials for action in trial.episode.actions]
        )
        rewards = np.concatenate([trial.episode.rewards for trial in log.trials])
        ends = np.zeros(len(rewards), dtype=int)
        for trial, last in zip(
            log.trials, np.cumsum([len(trial.episode) for trial in log.trials]) - 1, strict=True
        ):
            if trial.episode.terminated:
                ends[last] = End.GOAL if reached_goal(trial) else End.FATAL

        self.seen = np.vstack(trajectories)
        seen_low, seen_high = after.min(axis=0), after.max(axis=0)
        self.mean, self.scale = after.mean(axis=0), np.maximum(after.std(axis=0), 1e-9)
        space = spaces.flatten_space(log.describer.observation_space)
        assert isinstance(space, spaces.Box)
        reach = 10 * (seen_high - seen_low) + 1e-9
        self._low = np.minimum(np.maximum(space.low, seen_low - reach), seen_low)
        self._high = np.maximum(np.minimum(space.high, seen_high + reach), seen_high)
        self._circles = [
            list(pair)
            for pair in itertools.combinations(range(after.shape[1]), 2)
            if np.allclose(np.hypot(*after[:, pair].T), 1, atol=1e-4)
        ]
        self._walls = [
            (component, bound, np.flatnonzero((after[after[:, component] == bound] == 0).all(axis=0)))
            for component in range(after.shape[1])
            for bound in (self._low[component], self._high[component])
            if (after[:, component] == bound).any()
        ]
        """Each bound reached, with the components that were then always zero, like a speed at a wall."""
        self._fit_motion(before, actions, after, rewards, ends == End.NONE, log.rng)
        self._fit_ends(after, rewards, ends)
        self.cost = (after.shape[1] + self._law.size / 4) / 12 + self.has_exceptions
        """The computing that one row of `step` takes, where asking the old policy takes about 1."""
        self.reward_follows_state = (
            self._law.depends(-1, range(after.shape[1])) or self._exceptions[:, -1].any()
        )
        self.salience = np.where(np.abs(after - before).max(axis=0) > 0, 1.0, 0.1)
        """How likely each component is to matter: more if it moves, and more if it decides an end."""
        for _, (low, high) in self._regions:
            self.salience += np.isfinite(low) | np.isfinite(high)

    def _inputs(self, states: Floats, actions: Floats) -> Floats:
        return np.hstack([(states - self.mean) / self.scale, self._actions.coded(actions)])

    def _fit_motion(
        self,
        before: Floats,
        actions: Floats,
        after: Floats,
        rewards: Floats,
        running: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        # A component that ends at its bound was clipped, which `step` does too. It tells nothing of the law.
        free = np.column_stack([(after > self._low) & (after < self._high), np.ones(len(after), dtype=bool)])
        rows = np.flatnonzero(running if running.sum() > 10 else np.ones_like(running))
        rows = np.sort(rng.permutation(rows)[: constants.MAX_TRANSITIONS])
        inputs, targets = (
            self._inputs(before, actions)[rows],
            np.column_stack([after - before, rewards])[rows],
        )
        # Neighbouring steps are alike, so whole stretches are held out.
        held_out = np.arange(len(rows)) // 5 % 4 == 3
        switches = inputs.shape[1] if self._actions.is_continuous else before.shape[1]
        self._law = Polynomial(inputs, np.where(free[rows], targets, np.nan), held_out, switches)
        predicted = self._law(inputs)
        predicted[:, :-1] = (before[rows] + predicted[:, :-1]).clip(self._low, self._high) - before[rows]
        errors = targets - predicted

        # What the law misses in one place, such as a wall or a gust, is copied from the nearest step seen.
        self._exceptions, self._tree = errors[~held_out], KDTree(inputs[~held_out])
        corrected = errors[held_out] - self._exception(inputs[held_out])
        spread = targets.std(axis=0) + 1e-12
        plain_error = np.sqrt(np.square(errors[held_out]).sum(axis=0) / max(held_out.sum(), 1))
        local_error = np.sqrt(np.square(corrected).sum(axis=0) / max(held_out.sum(), 1))
        is_local = (local_error < 0.9 * plain_error) & (plain_error > 0.05 * spread)
        self._exceptions, self._tree = errors * is_local, KDTree(inputs)
        self.has_exceptions = bool(is_local.any())
        self.noise = 1.48 * np.median(np.abs(errors[:, :-1]), axis=0)
        """Each component's typical error."""
        self.stride = spread[:-1]
        """How much each component's change varies from step to step."""
        self.error = float(np.median(np.minimum(plain_error, local_error)[:-1] / spread[:-1]))
        """On held-out steps: the typical component's error, as a share of its `stride`."""
        self.is_noisy = bool((self.noise > 0.05 * spread[:-1]).any())

    def _exception(self, inputs: Floats) -> Floats:
        distances, nearest = self._tree.query(inputs, distance_upper_bound=constants.NEAR)
        found = np.isfinite(distances)
        return np.where(found[:, None], self._exceptions[np.where(found, nearest, 0)], 0.0)

    def _fit_ends(self, states: Floats, rewards: Floats, ends: NDArray[np.int_]) -> None:
        self.final_rewards = np.array(
            [rewards[ends == end].mean() if (ends == end).any() else 0.0 for end in End]
        )
        self._regions = [
            (end, self._confined(region, states[ends == end]))
            for end in (End.GOAL, End.FATAL)
            if (ends == end).any()
            for region in learn_regions(states[ends == end], states[ends != end], constants.END_REGIONS)
        ]
        self._ends = ends
        self.knows_goal = bool((ends == End.GOAL).any())
        self._end_tree = KDTree(states[ends != End.NONE] / self.scale) if ends.any() else None
        self._state_tree = KDTree(states / self.scale)

    def _confined(self, region: Region, ends: Floats) -> Region:
        """A limit holds everywhere. What is bounded on two sides is a spot, and stays near what was seen."""
        low, high = region
        if not (np.isfinite(low) & np.isfinite(high)).any():
            return region
        inside, reach = ends[within(ends, low, high)], constants.NEAR * self.scale
        if len(self.scale) > constants.FEW_COMPONENTS:  # Most of many components have no bearing on it.
            reach = np.where(np.isfinite(low) | np.isfinite(high), reach, np.inf)
        return np.maximum(low, inside.min(axis=0) - reach), np.minimum(high, inside.max(axis=0) + reach)

    def step(self, states: Floats, actions: Floats, noise: Floats) -> tuple[Floats, Floats, NDArray[np.int_]]:
        """Return the next states, the rewards and each row's `End`."""
        inputs = self._inputs(states, actions)
        change = self._law(inputs)
        if self.has_exceptions:
            change += self._exception(inputs)
        states = (states + change[:, :-1] + noise).clip(self._low, self._high)
        for component, bound, stopped in self._walls:
            states[np.ix_(states[:, component] == bound, stopped)] = 0
        for pair in self._circles:  # A cosine and a sine stay on their circle.
            states[:, pair] /= np.maximum(np.hypot(*states[:, pair].T), 1e-9)[:, None]
        ends = self._ends_at(states)
        return states, np.where(ends == End.NONE, change[:, -1], self.final_rewards[ends]), ends

    def _ends_at(self, states: Floats) -> NDArray[np.int_]:
        """An episode ends inside a learned region, or where the nearest state seen was an end."""
        ends = np.zeros(len(states), dtype=int)
        if self._end_tree is None:
            return ends
        scaled = states / self.scale
        close = np.flatnonzero(
            np.isfinite(self._end_tree.query(scaled, distance_upper_bound=constants.NEAR)[0])
        )
        ends[close] = self._ends[self._state_tree.query(scaled[close])[1]]
        # The goal has the last word. Hope that is wrong gets tried and corrected, but fear never does.
        for end, (low, high) in reversed(self._regions):
            ends[within(states, low, high)] = end
        return ends
