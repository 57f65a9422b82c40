"""Diagnosis where the observation measures the state, so that each step can be predicted from the last."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.effects import Effect, EffectLearner, Evidence, Flags
from gym_restructure.diagnosis.findings import NAMED_BELOW, OUT_OF_TIME, Findings
from gym_restructure.diagnosis.knobs import Values
from gym_restructure.diagnosis.matching import matching_knobs
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.residual import learn_residual, step_inputs
from gym_restructure.diagnosis.search import OUTLIER, SOME_ERROR, Search, excess
from gym_restructure.diagnosis.self_check import SelfCheck
from gym_restructure.diagnosis.simulator import OutOfTimeError
from gym_restructure.diagnosis.steps import Rows, element_from


def diagnose_measured(
    replay: Replay, check: SelfCheck, describer: Describer, previous: Findings | None
) -> Findings:
    search = _searched(replay, check, describer, previous)
    symptoms = _match_endings(search, check, describer)
    old_errors, spreads = search.path[0].errors, search.floor.spreads
    values, errors = search.path[-1]
    findings = Findings("one step at a time", replay.outputs - old_errors, replay.outputs - errors, values)
    findings.sensor_noise, findings.symptoms = search.floor.sensors, symptoms
    if not check.sees_rewards and np.isfinite(replay.steps.rewards).any():
        findings.caveats.append("Rewards were not compared, since they depend on state that is not observed.")
    if search.ran_out_of_time:
        findings.caveats.append(OUT_OF_TIME)
    learner = EffectLearner(replay.steps, _evidence(search, check), describer, is_exact=False)
    findings.effects = learner.learn()
    by_rules = learner.wrong & ~learner.left
    errors = np.where(by_rules[:, None], 0, errors)
    total = excess(old_errors, old_errors, spreads)
    left = excess(errors, old_errors, spreads)
    findings.differs = total > SOME_ERROR or bool(values or findings.effects)
    is_noise = left < SOME_ERROR or search.is_at_floor
    share = left / max(total, left, SOME_ERROR)
    findings.unexplained = findings.twin_error = share if findings.differs else 0.0
    if not is_noise:
        if values and share > NAMED_BELOW:
            findings.are_named, findings.unexplained = False, 1.0
        if learned := learn_residual(step_inputs(replay.steps), errors, spreads):
            findings.residual, errors = learned
            findings.twin_error = min(excess(errors, old_errors, spreads) / max(total, SOME_ERROR), 1.0)
    findings.twin = replay.outputs - errors
    findings.over_noise = float(search.objective.scales(search.objective.standard(errors, replay.rows)).max())
    sloped = [knob for knob in values if knob.is_smooth and knob.has_slope]
    scattering = {knob: variance for knob, variance in search.variances.items() if knob in values}
    findings.uncertain = [*sloped, *scattering]
    findings.covariance = np.diag([0.0] * len(sloped) + list(scattering.values()))
    findings.covariance[: len(sloped), : len(sloped)] = search.objective.covariance(
        values, sloped, replay.rows
    )
    findings.rivals = {knob: search.rivals.get(knob, []) for knob in values}
    return findings


def _searched(replay: Replay, check: SelfCheck, describer: Describer, previous: Findings | None) -> Search:
    search = Search(replay, check, describer)
    # Knobs that were only the closest fit must win again.
    known = previous.values if previous is not None and previous.are_named else {}
    if previous is not None and (known := {knob: value for knob, value in known.items() if knob.has_slope}):
        search.resume(known)
        search.keep_rivals(previous.rivals)
    else:
        search.adopt({})
    search.grow()
    search.settle()
    return search


def _match_endings(search: Search, check: SelfCheck, describer: Describer) -> list[Effect]:
    """Add a knob that mends the endings, if there is one, and return rules that say what it does."""
    replay, evidence = search.replay, _evidence(search, check)
    ended = replay.steps.terminated
    wrong = np.where(ended, evidence.goes_on, evidence.ends)
    if not wrong.any():
        return []

    def mismatches(values: Values, rows: Rows) -> Flags:
        outputs = replay.sample(values, rows)
        errors = np.abs(np.nan_to_num(replay.outputs[rows] - outputs[:, :-1]))
        allowed = np.abs(search.path[-1].errors[rows]) + OUTLIER * search.floor.spreads[rows]
        allowed[wrong[rows], -1] = OUTLIER * search.floor.spreads[rows, -1][wrong[rows]]
        is_sure = (evidence.ends | evidence.goes_on)[rows]
        return (is_sure & (outputs[:, -1] != ended[rows])) | (errors > allowed).any(axis=1)

    with suppress(OutOfTimeError):
        knobs = replay.simulator.knobs
        found = matching_knobs(
            replay, search.values, knobs, wrong, mismatches, partial(mismatches, rows=replay.rows)
        )
        if found:
            knob = list(found[0])[-1]
            search.rivals[knob] = found[1:]
            search.adopt(search.values | {replace(knob, has_slope=False): found[0][knob]})
            if not knob.is_smooth:
                return EffectLearner(replay.steps, evidence, describer, is_exact=False).learn_all()
    return []


def _evidence(search: Search, check: SelfCheck) -> Evidence:
    replay, floor = search.replay, search.floor
    steps, errors = replay.steps, search.path[-1].errors
    scales = search.objective.scales(search.residuals).clip(1, 2)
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
