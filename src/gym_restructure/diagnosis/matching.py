"""Knobs whose effect is all or nothing, such as a flag or a threshold: found by counting mismatches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gym_restructure.diagnosis.effects import Flags
from gym_restructure.diagnosis.knobs import Knob, Values
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.steps import Rows, evenly

Mismatches = Callable[[Values, Rows], Flags]
"""Says which of some rows a hypothesis gets wrong."""

_SCREENED_ROWS = 12
_BISECTIONS = 10
_WHOLE_RANGE = 12
_LEAST_FOR_ACTUATORS = 3
"""In a small world, one odd step often looks like that of another action. This many states must show it."""


def _trials(replay: Replay, values: Values, knob: Knob, rows: Rows, mismatches: Mismatches) -> Iterator[Any]:
    """Values of the knob that mend some of `rows`."""

    def mended(value: Any) -> int:
        return int((~mismatches({**values, knob: value}, rows)).sum())

    probes = list(knob.probes)
    if knob.scale == "whole" and knob.part == "simulator":
        near = range(knob.before - _WHOLE_RANGE, knob.before + _WHOLE_RANGE + 1)
        probes += [value for value in near if value >= knob.low and value not in (*probes, knob.before)]
    if not knob.is_smooth:
        yield from filter(mended, probes)
        return
    # A reward is usually linear in its own parameters, so one probe tells the value.
    old, new = (replay.sample(each, rows)[:, -2] for each in (values, {**values, knob: probes[0]}))
    if (moves := np.nan_to_num(new - old) != 0).any():
        share = np.median((replay.steps.rewards[rows] - old)[moves] / (new - old)[moves])
        if np.isfinite(share) and mended(
            value := float(f"{knob.before + share * (probes[0] - knob.before):.7g}")
        ):
            yield value
    for far in (-2.0, -0.7, 0.7, 2.0):
        if most := mended(knob.value_at(far)):
            near_end = 0.0  # The least change that mends as many is the likeliest to spoil no others.
            for _ in range(_BISECTIONS):
                middle = (near_end + far) / 2
                near_end, far = (near_end, middle) if mended(knob.value_at(middle)) >= most else (middle, far)
            yield knob.value_at(far)


def matching_knobs(
    replay: Replay,
    values: Values,
    knobs: Sequence[Knob],
    wrong: Flags,
    mismatches: Mismatches,
    recount: Callable[[Values], Flags],
) -> list[dict[Knob, Any]]:
    """Hypotheses with one more knob that mends most of the `wrong` rows and spoils next to none, best first.

    Args:
        mismatches: A quick check, from the states that the replay holds.
        recount: A thorough one, of every row.
    """
    rows = evenly(np.flatnonzero(wrong), _SCREENED_ROWS)
    sound = evenly(np.flatnonzero(~wrong), 2 * _SCREENED_ROWS)
    trials = []
    for knob in knobs:
        replay.simulator.check_time()
        for value in (
            dict.fromkeys(_trials(replay, values, knob, rows, mismatches)) if knob not in values else ()
        ):
            trial = {**values, knob: value}
            if mismatches(trial, rows).mean() <= 2 / 3 and mismatches(trial, sound).sum() <= 1:
                trials.append((knob, trial))
    counts: dict[Knob, tuple[int, dict[Knob, Any]]] = {}
    for knob, trial in trials:
        replay.simulator.check_time()
        left = recount(trial)
        mended, spoiled = wrong & ~left, left & ~wrong
        places = len(np.unique(replay.steps.before[mended], axis=0))
        # A knob that mends only part must show in several states, or a rule would say it better.
        is_doubtful = knob.part == "actuators" or left.any()
        if mended.sum() < wrong.sum() / 3 or spoiled.sum() > mended.sum() / 10:
            continue
        if (not is_doubtful or places >= _LEAST_FOR_ACTUATORS) and left.sum() < counts.get(knob, (np.inf,))[
            0
        ]:
            counts[knob] = int(left.sum()), trial
    least = min((count for count, _ in counts.values()), default=0)
    return [trial for count, trial in counts.values() if count == least]
