"""Finding fixes with no model: repeat a failure with a detour at a blamed step, and keep what helps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_restructure.core.policies import Mask
from gym_restructure.fixes import Fix, Rules
from gym_restructure.repairing import constants
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.log import Log, Trial
from gym_restructure.repairing.models.threshold_rules import Floats
from gym_restructure.repairing.proposers.induction import Demonstration, induce
from gym_restructure.repairing.protocol import (
    Play,
    Proposal,
    Proposer,
    Task,
    blind_quote,
    idle_until,
    play,
)


@dataclass(frozen=True, eq=False)
class _Detour:
    """Hold `action` for `steps` steps, from where the trajectory first comes within `radius` of `place`."""

    place: Floats
    radius: float
    action: Any
    steps: int


def try_detours(log: Log) -> Proposer:
    """Yield rules learned anew after each failure that a detour turned into a success."""
    yield from idle_until(lambda: not log.states_recur)
    yield blind_quote(log)
    yield from idle_until(lambda: any(t.is_good is False and not t.changed_steps for t in log.trials))
    rules = Rules()
    fixes: list[Demonstration] = []
    helped: list[_Detour] = []
    failure = next(
        trial for trial in reversed(log.trials) if trial.is_good is False and not trial.changed_steps
    )
    while True:
        kept: list[_Detour] = []
        best, made = failure, []
        for _ in range(constants.TRIES_PER_FAILURE):
            detour = _draw(log, best, helped)
            trial, demonstrations = yield from _play(
                log, rules, [*kept, detour], failure.episode.seed if log.replays else None
            )
            # Where every try fails, one that earns more or lasts longer is built upon. That needs replays.
            if demonstrations and (trial.is_good or (log.replays and trial.rank > best.rank)):
                best, made = trial, demonstrations
                kept.append(detour)
            if best.is_good:
                break
        if made:
            helped += kept
            fixes += made
            rules, _ = induce(log, fixes, _keeps(log), constants.TOLERANT_RULES)
        candidate = yield Proposal(rules)
        failure = candidate.trials[-1] if candidate.trials else failure


def _draw(log: Log, failure: Trial, helped: list[_Detour]) -> _Detour:
    rng, episode = log.rng, failure.episode
    suspicion = blame(episode)
    step = rng.choice(len(episode), p=suspicion / suspicion.sum())
    if helped and rng.random() < 0.5:
        model = helped[rng.integers(len(helped))]
        action, steps = model.action, model.steps + int(rng.integers(3))
    else:
        action = log.actions.draw(rng, episode.masks[step])
        steps = int(2 ** rng.uniform(0, np.log2(max(8, len(episode) / 4)) + 0.5))
    trajectory = np.array([log.components.vector(observation) for observation in episode.observations])
    # A replay comes to the very place. Another episode must only pass within a few steps of it.
    radius = 0.0 if log.replays else 2 * float(np.linalg.norm(np.diff(trajectory, axis=0), axis=1).mean())
    return _Detour(trajectory[step], radius, action, steps)


def _play(
    log: Log, rules: Fix, detours: list[_Detour], seed: int | None
) -> Task[tuple[Trial, list[Demonstration]]]:
    waiting = list(detours)
    held: list[Any] = []
    demonstrations: list[Demonstration] = []

    def choose(observation: Any, old_action: Any, mask: Mask | None) -> Any:
        place = log.components.vector(observation)
        for detour in [each for each in waiting if np.linalg.norm(place - each.place) <= each.radius]:
            waiting.remove(detour)
            held[:] = [detour.action] * detour.steps
        if not held or not log.actions.allows(action := held.pop(), mask):
            return old_action
        if not np.array_equal(action, old_action):
            demonstrations.append(Demonstration(observation, mask, old_action, action))
        return action

    return (yield from play(Play("Trying a detour", rules, choose, seed))), demonstrations


def _keeps(log: Log) -> list[Demonstration]:
    """The steps of successful episodes at which the old action was taken."""
    return [
        Demonstration(observation, mask, old_action, old_action)
        for trial in log.trials
        if trial.is_good
        for (observation, old_action, mask), action in zip(
            trial.decisions, trial.episode.actions, strict=False
        )
        if np.array_equal(action, old_action)
    ]
