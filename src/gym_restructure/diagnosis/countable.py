"""Diagnosis where observations can be counted: knobs that mend mismatches, then odds, then rules."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.contest import LEAST_NATS
from gym_restructure.diagnosis.effects import EffectLearner, Flags
from gym_restructure.diagnosis.findings import MAX_CHANGES, OUT_OF_TIME, UNCHECKED, Findings
from gym_restructure.diagnosis.knobs import Knob, Values, without
from gym_restructure.diagnosis.matching import matching_knobs
from gym_restructure.diagnosis.playback import Playback
from gym_restructure.diagnosis.simulator import OutOfTimeError
from gym_restructure.diagnosis.steps import Rows, evenly

_MATCHING_DRAWS = 24
_SHORT_RULE = 6
_ODDS_DRAWS = 64
_ODDS_SITUATIONS = 60
_ODDS_GRID = (-1.2, -0.6, -0.3, 0.3, 0.6, 1.2)


def diagnose_countable(playback: Playback, describer: Describer, previous: Findings | None) -> Findings:
    steps = playback.steps
    playback.follow({})
    findings = Findings("matching each step", playback.predicted[:, :-1], playback.predicted[:, :-1])
    original = playback.differs(playback.predicted, playback.rows)
    learner = EffectLearner(steps, playback.evidence({}), describer, is_exact=True)
    effects = learner.learn()
    # Enough chance makes anything possible, so it is not called on where short rules say all.
    length = sum(effect.condition.length for effect in effects if effect.condition)
    are_enough = learner.is_complete(effects) and length <= max(_SHORT_RULE, original.sum())
    playback.allows_new_chance = not are_enough
    try:
        _match(playback, original, findings, previous)
        if playback.is_random_with(findings.values) and playback.followed.any():
            _fit_odds(playback, findings)
    except OutOfTimeError:
        findings.caveats.append(OUT_OF_TIME)
    values = findings.values
    if values:
        playback.follow(values)
        if are_enough and all(knob.part == "simulator" for knob in values) and not findings.uncertain:
            findings.symptoms = effects
        learner = EffectLearner(steps, playback.evidence(values), describer, is_exact=True)
        effects = learner.learn()
    findings.effects = effects
    findings.twin = np.where(learner.left[:, None], playback.predicted[:, :-1], steps.outputs)
    findings.differs = bool(original.any() or values)
    findings.unexplained = findings.twin_error = float(min(learner.left.sum() / max(original.sum(), 1), 1))
    if (lost := int((~playback.followed).sum())) > 0:
        findings.old[~playback.followed] = findings.twin[~playback.followed] = np.nan
        findings.is_checked = lost < len(steps) / 2
        findings.caveats.append(UNCHECKED.format(lost))
    return findings


def _never_given(playback: Playback, values: Values, rows: Rows) -> Flags:
    """Mark the rows whose real outcome comes up in no draw."""
    first = playback.sample(values, rows)
    left = playback.differs(first, rows)
    is_random, repeats = playback.simulator.is_random, 0
    for draw in range(1, _MATCHING_DRAWS if playback.is_random_with(values) else 1):
        # Most knobs that might bring in chance do not, which shows in outcomes that only repeat.
        if not left.any() or (repeats >= _MATCHING_DRAWS and not is_random):
            break
        outcomes = playback.sample(values, rows[left], draw)
        is_random = is_random or not np.array_equal(outcomes, first[left], equal_nan=True)
        repeats += len(outcomes)
        left[left] = playback.differs(outcomes, rows[left])
    return left


def _match(playback: Playback, wrong: Flags, findings: Findings, previous: Findings | None) -> None:
    mismatches = partial(_never_given, playback)

    def recount(values: Values) -> Flags:
        playback.follow(values)
        return playback.differs(playback.predicted, playback.rows)

    if (
        wrong.any()
        and previous
        and previous.values
        and not previous.uncertain
        and not any(previous.rivals.values())
    ):
        if not recount(previous.values).any():
            findings.values = previous.values
            return
        recount({})
    while wrong.any() and len(findings.values) < MAX_CHANGES:
        knobs = playback.simulator.knobs_for(playback.steps.history)
        found = matching_knobs(playback, findings.values, knobs, wrong, mismatches, recount)
        if found:
            knob = next(iter(found))
            findings.values, findings.rivals[knob] = (
                findings.values | {knob: found[knob]},
                without(found, knob),
            )
        wrong = recount(findings.values)
        if not found:
            break


class _Odds:
    """The likelihood of the logged outcomes, by sampling each of the commonest situations many times."""

    def __init__(self, playback: Playback) -> None:
        self._playback = playback
        # What the simulator cannot give at all is left to the rules.
        self._rows = np.flatnonzero(playback.followed & ~playback.differs(playback.predicted, playback.rows))
        places = Counter(playback.steps.before[row].tobytes() for row in self._rows).most_common(
            _ODDS_SITUATIONS
        )
        self._places, self.count = dict(places), sum(count for _, count in places)

    def is_moved(self, values: Values, other: Values) -> bool:
        rows = evenly(self._rows, _ODDS_SITUATIONS)
        old, new = (self._playback.sample(each, rows) for each in (values, other))
        return not np.array_equal(old, new, equal_nan=True)

    def cost(self, values: Values) -> float:
        playback = self._playback
        playback.simulator.check_time()
        actions = playback.executed(values)
        groups: dict[bytes, list[int]] = {}
        for row in self._rows.tolist():
            if (place := playback.steps.before[row].tobytes()) in self._places:
                groups.setdefault(place + np.asarray(actions[row]).tobytes(), []).append(row)
        firsts = np.array([rows[0] for rows in groups.values()], dtype=int)
        samples = np.array([playback.sample(values, firsts, draw, actions) for draw in range(_ODDS_DRAWS)])
        cost = 0.0
        for index, rows in enumerate(groups.values()):
            same = np.delete(samples[None, :, index] == playback.real[rows, None], -2, axis=-1).all(axis=-1)
            cost -= np.log((same.sum(axis=1) + 0.3) / _ODDS_DRAWS).sum()
        return float(cost)


def _fit_odds(playback: Playback, findings: Findings) -> None:
    """Look for a knob under which the outcomes seen, though possible before, are much likelier."""
    odds, values = _Odds(playback), findings.values
    base = odds.cost(values)
    # Odds that are sampled are a little wrong, and another knob's may be less so by luck.
    margin = LEAST_NATS + 1.5 * odds.count / _ODDS_DRAWS
    fits: list[tuple[float, Knob, Any, float]] = []
    for knob in playback.simulator.knobs_for(playback.steps.history):
        if knob.part == "actuators" and knob.scale != "choice":
            continue
        others = without(values, knob)
        if knob not in values and not any(
            odds.is_moved(values, values | {knob: value}) for value in knob.probes
        ):
            continue
        costs = {value: odds.cost(others | {knob: value}) for value in knob.probes}
        if knob.is_smooth and set(costs.values()) != {base}:
            costs |= {value: odds.cost(others | {knob: value}) for value in map(knob.value_at, _ODDS_GRID)}
        best, variance = min(costs, key=costs.__getitem__), 0.0
        if knob.is_smooth and costs[best] < base - margin / 2:
            for reach in (0.25, 0.08):
                near = [knob.value_at(knob.position(best) + move) for move in np.linspace(-reach, reach, 6)]
                costs |= {value: odds.cost(others | {knob: value}) for value in near}
                best = min(costs, key=costs.__getitem__)
            variance = _variance(
                np.array([knob.position(value) for value in costs]), np.array([*costs.values()])
            )
        fits.append((costs[best], knob, best, variance))
    for cost, knob, value, variance in sorted(fits, key=lambda fit: fit[0])[:1]:
        if cost < base - margin:
            findings.values = values | {knob: value}
            if knob.is_smooth:
                findings.uncertain, findings.covariance = [knob], np.array([[variance]])


def _variance(positions: Floats, costs: Floats) -> float:
    """That of the posterior over the positions tried, widened for their spacing and for sampling."""
    weights = np.exp((costs.min() - costs) / 2)
    mean = np.average(positions, weights=weights)
    return float(np.average((positions - mean) ** 2, weights=weights) + 0.02**2)
