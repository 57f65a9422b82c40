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
_BISECTIONS = 12
_REACHES = (0.7, 2.0, 3.8)
_WHOLE_RANGE = 12
_LEAST_FOR_ACTUATORS = 3
"""In a small world, one odd step often looks like that of another action. This many states must show it."""


def _trials(replay: Replay, values: Values, knob: Knob, rows: Rows, mismatches: Mismatches) -> Iterator[Any]:
    """Values of the knob that mend some of `rows`."""

    def mended(value: Any) -> int:
        return int((~mismatches({**values, knob: value}, rows)).sum())

    probes = list(knob.probes)
    if knob.is_integer:
        # It may be a place, such as a pit's, which only the right value matches.
        near = range(max(int(knob.before) - _WHOLE_RANGE, 1), int(knob.before) + _WHOLE_RANGE + 1)
        yield from filter(mended, near)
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
    for direction in (-1, 1):
        counts = {far: mended(knob.value_at(far)) for far in direction * np.array(_REACHES)}
        far, most = max(counts.items(), key=lambda pair: pair[1])
        # The least change that mends as many is the likeliest to spoil no others. Noise may call for less.
        for wanted in dict.fromkeys([most, (3 * most + 3) // 4] if most else []):
            near_end = 0.0
            for _ in range(_BISECTIONS):
                middle = (near_end + far) / 2
                near_end, far = (
                    (near_end, middle) if mended(knob.value_at(middle)) >= wanted else (middle, far)
                )
            yield knob.value_at(far)


def matching_knobs(
    replay: Replay,
    values: Values,
    knobs: Sequence[Knob],
    wrong: Flags,
    mismatches: Mismatches,
    recount: Callable[[Values], Flags],
    slack: float = 0.1,
) -> dict[Knob, Any]:
    """The knobs that each mend most `wrong` rows and spoil next to none, with their values. They are equals.

    Args:
        mismatches: A quick check, from the states that the replay holds.
        recount: A thorough one, of every row.
        slack: How many rows may be spoiled for each that is mended.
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
    counts: dict[Knob, tuple[int, Any]] = {}
    for knob, trial in trials:
        replay.simulator.check_time()
        left = recount(trial)
        mended, spoiled = wrong & ~left, left & ~wrong
        places = len(np.unique(replay.steps.before[mended], axis=0))
        # A knob that mends only part must show in several states, or a rule would say it better.
        is_doubtful = knob.part == "actuators" or left.any()
        if mended.sum() < wrong.sum() / 3 or spoiled.sum() > slack * mended.sum():
            continue
        if (not is_doubtful or places >= _LEAST_FOR_ACTUATORS) and left.sum() < counts.get(knob, (np.inf,))[
            0
        ]:
            counts[knob] = int(left.sum()), trial[knob]
    least = min((count for count, _ in counts.values()), default=0)
    return {knob: value for knob, (count, value) in counts.items() if count == least}
