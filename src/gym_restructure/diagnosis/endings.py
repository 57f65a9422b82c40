"""Where observations are measurements: changed endings and rewards, and steps that no longer move."""

from dataclasses import replace
from functools import partial

import numpy as np

from gym_restructure.core.situations import Describer
from gym_restructure.diagnosis.effects import EffectLearner, Evidence, Flags
from gym_restructure.diagnosis.interface import OBSERVATION_DELAY
from gym_restructure.diagnosis.knobs import Values
from gym_restructure.diagnosis.matching import matching_knobs
from gym_restructure.diagnosis.noise import OUTLIER
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.search import Search
from gym_restructure.diagnosis.self_check import SelfCheck
from gym_restructure.diagnosis.steps import Rows, element_from, evenly

_SECOND_LOOKS = 24
_LOOKED_AT = 30
_FEW_ENDINGS = 3


def evidence_of(search: Search, check: SelfCheck) -> Evidence:
    replay, floor = search.replay, search.floor
    steps, errors, residuals = replay.steps, search.path[-1].errors, search.residuals
    worst = np.abs(residuals / search.objective.scales(residuals).clip(1, 2))[:, :-1].max(axis=1)
    tolerance = OUTLIER * floor.sensors + 1e-6 * np.abs(steps.before)
    predicted = np.nan_to_num(steps.after - errors[:, :-1])
    space = replay.simulator.observation_space
    is_timely = all(knob.name != OBSERVATION_DELAY for knob in search.values)
    is_sure = (check.sees_endings and is_timely) & (worst <= OUTLIER) & (floor.endings % 1 == 0)
    is_sure &= ~steps.may_be_timed_out
    if not search.is_at_floor and (is_sure & (floor.endings != steps.terminated)).sum() < _FEW_ENDINGS:
        # Beside other errors, a wrong ending or two says little.
        is_sure &= floor.endings == steps.terminated
    # Near its threshold, noise decides an ending. That may well be so wherever the simulator disagrees.
    disputed = evenly(np.flatnonzero(is_sure & (floor.endings != steps.terminated)), _LOOKED_AT)
    rng = np.random.default_rng(replay.seed)
    for draw in range(_SECOND_LOOKS if len(disputed) and (floor.sensors.any() or replay.is_random) else 0):
        noise = 3 * floor.sensors * rng.standard_normal(steps.before[disputed].shape)
        ends = replay.sample(search.values, disputed, draw, noise=noise)[:, -1]
        is_sure[disputed[ends == steps.terminated[disputed]]] = False
    return Evidence(
        moved_right=worst <= OUTLIER,
        moved_wrong=worst > OUTLIER,
        stayed=(np.abs(steps.after - steps.before) <= tolerance).all(axis=1),
        arrivals=[element_from(space, *pair) for pair in zip(steps.observations, predicted, strict=True)],
        as_action={},
        ends=is_sure & (floor.endings == 1),
        goes_on=is_sure & (floor.endings == 0),
        # An ending that is in doubt puts its reward in doubt.
        reward_errors=np.nan_to_num(errors[:, -1]) * (is_sure | (floor.endings == steps.terminated)),
        reward_noise=OUTLIER * search.reward_spreads,
    )


def match_endings(search: Search, check: SelfCheck) -> None:
    """Add a knob that mends the endings, if there is one."""
    replay, evidence = search.replay, evidence_of(search, check)
    ended = replay.steps.terminated
    wrong = np.where(ended, evidence.goes_on, evidence.ends)
    if not wrong.any():
        return
    # The knob may change nothing else for the worse, and must also account for what those endings pay.
    allowed = OUTLIER * search.floor.spreads + np.abs(np.nan_to_num(search.path[-1].errors, nan=np.inf))
    allowed[wrong, -1] = OUTLIER * search.reward_spreads[wrong]

    def mismatches(values: Values, rows: Rows) -> Flags:
        outputs = replay.sample(values, rows)
        errors = np.abs(np.nan_to_num(replay.outputs[rows] - outputs[:, :-1]))
        is_wrong = (outputs[:, -1] != ended[rows]) | (errors > allowed[rows]).any(axis=1)
        return is_wrong & (evidence.ends | evidence.goes_on)[rows]

    recount = partial(mismatches, rows=replay.rows)
    slack = 0.4 if search.floor.sensors.any() else 0.1
    found = matching_knobs(replay, search.values, replay.simulator.knobs, wrong, mismatches, recount, slack)
    if not found:
        return
    knob, *rivals = found
    search.rivals[knob] = {rival: found[rival] for rival in rivals}
    search.adopt(search.values | {replace(knob, has_slope=False): found[knob]})


def by_rules_alone(replay: Replay, check: SelfCheck, describer: Describer) -> tuple[Search, EffectLearner]:
    """The old env with no knob changed, and a learner of rules for what that gets wrong."""
    search = Search(replay, check, describer)
    search.adopt({})
    return search, EffectLearner(replay.steps, evidence_of(search, check), describer, is_exact=False)
