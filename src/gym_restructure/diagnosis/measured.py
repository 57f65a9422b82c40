"""Diagnosis where the observation measures the state, so that each step can be predicted from the last.

Each step starts from the observed state. Jittering that by the sensors' noise gives a noise floor, and errors
under 0.2% of a step's usual change count as noise too. Knobs are added by Student's t regression while they
gain on the held-out half. Gusts are fitted to variances, and a flag's hidden phase to each episode.

Knobs are named if they leave only noise, or under 2% of the error. Otherwise 85% of the steps that a knob
affects must each call for its effect to within 35%.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.effects import EffectLearner
from gym_restructure.diagnosis.endings import by_rules_alone, evidence_of, match_endings
from gym_restructure.diagnosis.findings import OUT_OF_TIME, TRUSTED_BELOW, Findings
from gym_restructure.diagnosis.interface import ACTION_LOSS
from gym_restructure.diagnosis.noise import SOME_ERROR
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.residual import learn_residual, step_inputs
from gym_restructure.diagnosis.search import Search, Stage
from gym_restructure.diagnosis.self_check import SelfCheck
from gym_restructure.diagnosis.simulator import OutOfTimeError
from gym_restructure.diagnosis.starts import moved_starts

_NEGLIGIBLE = 0.02
"""Knobs that leave more than this share of the error are named only if the steps agree on each."""


def diagnose_measured(
    replay: Replay, check: SelfCheck, describer: Describer, previous: Findings | None
) -> Findings:
    search = Search(replay, check, describer)
    findings = Findings("one step at a time", replay.outputs, replay.outputs)
    # Knobs that were only the closest fit must win again.
    earlier = previous.values if previous is not None and previous.are_named else {}
    if previous is not None and earlier:
        search.resume(earlier, previous.rivals)
    else:
        search.adopt({})
    chance: list[Callable[[], None]] = [search.add_nuisance, search.add_chance]
    stages = chance * any(knob.adds_chance for knob in earlier)
    stages += [search.add_losses] * (ACTION_LOSS in earlier)
    stages += [
        search.grow,
        search.grow_otherwise,
        search.settle,
        search.add_losses,
        *chance,
        partial(match_endings, search, check),
    ]
    for stage in stages:
        try:
            stage()
        except OutOfTimeError:
            findings.caveats = [OUT_OF_TIME]
    findings.are_named = _explains_enough(search) or search.keep_consistent()
    if not findings.are_named:
        plain, learner = by_rules_alone(replay, check, describer)
        if learner.learn() and learner.left.sum() <= TRUSTED_BELOW * learner.wrong.sum():
            search, findings.are_named = plain, True
        else:
            search.restore()
    if not check.sees_rewards and np.isfinite(replay.steps.rewards).any():
        findings.caveats.append("Rewards were not compared, since they depend on state that is not observed.")
    findings.values, errors = search.path[-1]
    findings.old, findings.sensor_noise = replay.outputs - search.path[0].errors, search.floor.sensors
    learner = EffectLearner(replay.steps, evidence_of(search, check), describer, is_exact=False)
    findings.effects = learner.learn()
    _judge(findings, search, np.where((learner.wrong & ~learner.left)[:, None], 0, errors))
    _add_uncertainty(findings, search)
    if findings.are_named and findings.unexplained <= TRUSTED_BELOW:
        findings.starts = moved_starts(replay.simulator, replay.steps, findings.values, search.floor.sensors)
    if [knob.is_flag and not knob.adds_chance for knob in findings.values] == [True]:
        findings.symptoms = by_rules_alone(replay, check, describer)[1].learn()
    return findings


def _explains_enough(search: Search) -> bool:
    left, total = search.excess(search.path[-1]), search.excess(search.path[0])
    return not search.values or search.is_at_floor or left <= max(SOME_ERROR, _NEGLIGIBLE * total)


def _judge(findings: Findings, search: Search, errors: Floats) -> None:
    """Say how much the changes explain, and learn a correction for the rest."""
    replay, objective, spreads = search.replay, search.objective, search.floor.spreads
    total = search.excess(search.path[0])

    def share(errors: Floats) -> float:
        return min(search.excess(Stage({}, errors)) / max(total, SOME_ERROR), 1.0)

    def over_noise(errors: Floats) -> float:
        return float(objective.scales(objective.standard(errors, replay.rows)).max())

    left, is_at_floor = share(errors), search.is_at_floor
    findings.differs = bool(findings.values or findings.effects) or (total > SOME_ERROR and not is_at_floor)
    if is_at_floor:
        # What is left lies in the few steps that contacts always spoil.
        left = min(left, share(np.where(search.mispredicted[:, None], 0, errors)))
    findings.unexplained = findings.twin_error = left * findings.differs
    if not is_at_floor and left * total > SOME_ERROR:
        findings.unexplained = left if findings.are_named else 1.0
        # A correction would learn the error in the hidden state of these few episodes.
        if not replay.nuisance and (learned := learn_residual(step_inputs(replay.steps), errors, spreads)):
            findings.residual, errors = learned
            findings.twin_error = share(errors)
    findings.twin, findings.over_noise = replay.outputs - errors, over_noise(errors)


def _add_uncertainty(findings: Findings, search: Search) -> None:
    values = findings.values
    sloped = [knob for knob in values if knob.is_smooth and knob.has_slope]
    scattering = {knob: variance for knob, variance in search.variances.items() if knob in values}
    findings.uncertain = [*sloped, *scattering]
    findings.covariance = np.diag([0.0] * len(sloped) + list(scattering.values()))
    if sloped:
        covariance = search.objective.covariance(values, sloped, search.replay.rows)
        findings.covariance[: len(sloped), : len(sloped)] = covariance
    findings.rivals = {knob: search.rivals.get(knob, {}) for knob in values}
