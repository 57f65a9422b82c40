"""Finding fixes with no model: repeat a failure with a detour at a blamed step, and keep what helps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gym_restructure.core.policies import Mask
from gym_restructure.repairing.blame import blame
from gym_restructure.repairing.induction import EXACT, Lesson, induce
from gym_restructure.repairing.lab import Lab, Trial
from gym_restructure.repairing.numeric_rules import Floats
from gym_restructure.repairing.patch import Patch, Proposals

TRIES_PER_FAILURE = 12
# One successful course does not show that every other action on it was wrong, so a few conflicts may pass.
TOLERANT = replace(EXACT, noise=None, min_confidence=0.6, miss_cost=3.0, nodes=500)


@dataclass(frozen=True, eq=False)
class _Detour:
    """Hold `action` for `steps` steps, from where the course first comes within `radius` of `place`."""

    place: Floats
    radius: float
    action: Any
    steps: int


def try_detours(lab: Lab) -> Proposals:
    """Yield rules learned anew after each failure that a detour turned into a success."""
    patch = Patch()
    fixes: list[Lesson] = []
    helped: list[_Detour] = []
    failure = next(trial for trial in reversed(lab.trials) if trial.succeeded is False and not trial.deviated)
    while True:
        kept: list[_Detour] = []
        best, made = failure, []
        for _ in range(TRIES_PER_FAILURE):
            detour = _draw(lab, best, helped)
            trial, lessons = _play(lab, patch, [*kept, detour], failure.episode.seed if lab.replays else None)
            yield None
            # Where every try fails, one that earns more or lasts longer is built upon. That needs replays.
            if lessons and (trial.succeeded or (lab.replays and trial.rank > best.rank)):
                best, made = trial, lessons
                kept.append(detour)
            if best.succeeded:
                break
        if made:
            helped += kept
            fixes += made
            patch, _ = induce(lab, fixes, _keeps(lab), TOLERANT)
            yield patch
        while (failure := lab.play(lab.patcher(patch))).succeeded:
            yield None


def _draw(lab: Lab, failure: Trial, helped: list[_Detour]) -> _Detour:
    rng, episode = lab.rng, failure.episode
    suspicion = blame(episode)
    step = rng.choice(len(episode), p=suspicion / suspicion.sum())
    if helped and rng.random() < 0.5:
        model = helped[rng.integers(len(helped))]
        action, steps = model.action, model.steps + int(rng.integers(3))
    else:
        action = lab.actions.draw(rng, episode.masks[step])
        steps = int(2 ** rng.uniform(0, np.log2(max(8, len(episode) / 4)) + 0.5))
    course = np.array([lab.components.vector(observation) for observation in episode.observations])
    # A replay comes to the very place. Another episode must only pass within a few steps of it.
    radius = 0.0 if lab.replays else 2 * float(np.linalg.norm(np.diff(course, axis=0), axis=1).mean())
    return _Detour(course[step], radius, action, steps)


def _play(lab: Lab, patch: Patch, detours: list[_Detour], seed: int | None) -> tuple[Trial, list[Lesson]]:
    patcher, waiting = lab.patcher(patch), list(detours)
    held: list[Any] = []
    lessons: list[Lesson] = []

    def choose(observation: Any, old_action: Any, mask: Mask | None) -> Any:
        place = lab.components.vector(observation)
        for detour in [each for each in waiting if np.linalg.norm(place - each.place) <= each.radius]:
            waiting.remove(detour)
            held[:] = [detour.action] * detour.steps
        if not held or not lab.actions.allows(action := held.pop(), mask):
            return patcher(observation, old_action, mask)
        if not np.array_equal(action, old_action):
            lessons.append(Lesson(observation, mask, old_action, action))
        return action

    return lab.play(choose, seed, fixed=False), lessons


def _keeps(lab: Lab) -> list[Lesson]:
    """The steps of successful episodes at which the old action was taken."""
    return [
        Lesson(observation, mask, old_action, old_action)
        for trial in lab.trials
        if trial.succeeded
        for (observation, old_action, mask), action in zip(
            trial.situations, trial.episode.actions, strict=True
        )
        if np.array_equal(action, old_action)
    ]
