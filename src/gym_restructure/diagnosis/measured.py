"""Diagnosis where the observation measures the state, so that each step can be predicted from the last."""

from dataclasses import replace

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.effects import EffectLearner, Evidence
from gym_restructure.diagnosis.findings import NAMED_BELOW, Findings
from gym_restructure.diagnosis.interface import resting_action
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.residual import learn_residual, residual_inputs
from gym_restructure.diagnosis.search import OUTLIER, Search, excess
from gym_restructure.diagnosis.simulator import Simulator
from gym_restructure.diagnosis.steps import Steps, element_from, evenly

_SOME_ERROR = 2.0
"""A smaller excess over the noise floor may be an error in the estimate of that floor."""


class SelfCheck:
    """How well the method predicts the old env's own episodes, from their observations alone.

    Attributes:
        errors: The typical error in each output, beyond what chance explains.
        sees_state: Whether those errors are small beside how much a step changes.
        sees_endings: Whether every ending was foreseen.
    """

    def __init__(self, simulator: Simulator) -> None:
        unseeded = [replace(episode, seed=None) for episode in simulator.free]
        steps = Steps(unseeded, simulator.observation_space, simulator.action_space, most=160)
        replay = Replay(simulator, steps, seed=1000)
        errors = np.nan_to_num(replay.follow({}))
        self.errors: Floats = np.quantile(np.abs(errors), 0.68, axis=0)
        if simulator.is_random:
            chance = replay.sample({}, replay.rows, 1)[:, :-1] - replay.sample({}, replay.rows, 2)[:, :-1]
            by_chance = np.quantile(np.abs(np.nan_to_num(chance)), 0.68, axis=0)
            self.errors = np.sqrt(np.maximum(self.errors**2 - by_chance**2, 0))
        changes = np.quantile(np.abs(steps.after - steps.before), 0.68, axis=0)
        shares = self.errors[:-1][changes > 0] / changes[changes > 0]
        self.sees_state = not len(shares) or bool(np.median(shares) < 0.1)
        self.sees_endings = bool((replay.endings == steps.terminated).all())


def diagnose_measured(
    replay: Replay, check: SelfCheck, describer: Describer, previous: Findings | None
) -> Findings:
    search = _searched(replay, check, describer, previous)
    old_errors, spreads = search.path[0].errors, search.floor.spreads
    values, errors = search.path[-1]
    findings = Findings("one step at a time", replay.outputs - old_errors, replay.outputs - errors, values)
    findings.sensor_noise = search.floor.sensors
    if search.ran_out_of_time:
        findings.caveats.append("The search was stopped by max_seconds.")
    learner = EffectLearner(replay.steps, _evidence(search, check), describer, is_exact=False)
    findings.effects = learner.learn()
    by_rules = learner.wrong & ~learner.left
    errors = np.where(by_rules[:, None], 0, errors)
    total = excess(old_errors, old_errors, spreads)
    left = excess(errors, old_errors, spreads)
    findings.differs = total > _SOME_ERROR or bool(values or findings.effects)
    is_noise = left < _SOME_ERROR or search.is_at_floor
    share = left / max(total, left, _SOME_ERROR)
    findings.unexplained = findings.twin_error = share if findings.differs else 0.0
    if not is_noise:
        if values and share > NAMED_BELOW:
            findings.are_named, findings.unexplained = False, 1.0
        if learned := learn_residual(_inputs(replay.steps), errors, spreads):
            findings.residual, errors = learned
            findings.twin_error = min(excess(errors, old_errors, spreads) / max(total, _SOME_ERROR), 1.0)
    findings.twin = replay.outputs - errors
    findings.over_noise = float(search.objective.scales(search.objective.standard(errors, replay.rows)).max())
    findings.uncertain = [knob for knob in values if knob.is_smooth]
    findings.covariance = search.objective.covariance(values, evenly(replay.rows, 1000))
    findings.rivals = {knob: search.rivals.get(knob, []) for knob in values}
    return findings


def _searched(replay: Replay, check: SelfCheck, describer: Describer, previous: Findings | None) -> Search:
    search = Search(replay, check.errors, describer)
    # Knobs that were only the closest fit must win again.
    if previous is not None and previous.values and previous.are_named:
        search.resume(previous.values)
        search.keep_rivals(previous.rivals)
    else:
        search.adopt({})
    search.grow()
    path = search.path
    if not search.is_at_floor:
        # While something else is wrong, a knob that helps only a little may just be standing in for it.
        excesses = [search.excess(stage) for stage in path]
        kept = max([0, *(at for at in range(1, len(path)) if excesses[at] < excesses[at - 1] / 2)])
        if kept < len(path) - 1:
            values = path[kept].values
            del path[kept:]
            search.adopt(values)
    if search.values:
        search.relearn_conditions()
        path[-1] = search.refitted()
    return search


def _evidence(search: Search, check: SelfCheck) -> Evidence:
    replay, floor = search.replay, search.floor
    steps, errors = replay.steps, search.path[-1].errors
    scales = np.maximum(search.objective.scales(search.residuals), 1)
    worst = np.abs(search.residuals / scales)[:, :-1].max(axis=1)
    tolerance = OUTLIER * floor.sensors + 1e-6 * np.abs(steps.before)
    predicted = np.nan_to_num(steps.after - errors[:, :-1])
    space = replay.simulator.observation_space
    sure = check.sees_endings & (worst <= OUTLIER)
    return Evidence(
        moved_right=worst <= OUTLIER,
        moved_wrong=worst > OUTLIER,
        stayed=(np.abs(steps.after - steps.before) <= tolerance).all(axis=1),
        arrivals=[element_from(space, *pair) for pair in zip(steps.observations, predicted, strict=True)],
        as_action={},
        ends=sure & (floor.endings == 1),
        goes_on=sure & (floor.endings == 0),
        reward_errors=np.nan_to_num(errors[:, -1]),
        reward_noise=OUTLIER * floor.spreads[:, -1],
    )


def _inputs(steps: Steps) -> Floats:
    space, rest = steps.action_space, resting_action(steps.action_space)
    earlier = [steps.actions[row - 1] if time and row else rest for row, time in enumerate(steps.times)]
    return np.array(
        [residual_inputs(space, *row) for row in zip(steps.before, steps.actions, earlier, strict=True)]
    )
