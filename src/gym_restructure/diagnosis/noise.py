"""How large the errors of a perfect twin would be, given noisy sensors and a random simulator."""

from typing import Any, NamedTuple

import numpy as np

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.knobs import Values
from gym_restructure.diagnosis.replay import Replay
from gym_restructure.diagnosis.residual import step_inputs
from gym_restructure.diagnosis.steps import RealSteps, evenly

RESOLUTION = 1e-5
"""Errors below this share of an output's size are put down to rounding."""
TOLERANCE = 0.002
"""So are those below this share of how much a step changes it: two versions of one engine differ by that."""
OUTLIER = 6.0
"""A step is mispredicted if an error is this many times the noise floor."""
AT_FLOOR = 1.35
"""Errors whose scale is within this factor of the floor are noise."""
SOME_ERROR = 2.0
"""A smaller `excess` may be an error in the estimate of the floor."""
_CLIPPED_DOUBT = 0.4
_DRAWS = 4
_TRIAL_ROWS = 100
_ROWS_FOR_EACH_INPUT, _BOUND_MARGIN = 5, 1.3


def spread(values: Floats) -> Floats:
    """Each column's standard deviation, if it is normal, by the median absolute deviation."""
    return 1.4826 * np.nanmedian(np.abs(values - np.nanmedian(values, axis=0)), axis=0)


def excess(errors: Floats, reference: Floats, spreads: Floats) -> float:
    """The mean squared error beyond the noise floor, in units of that floor, summed over the outputs.

    Each output's errors are capped near the largest in `reference`, so that no single step decides.
    """
    squares, known = (np.nan_to_num(each / spreads, nan=1e15) ** 2 for each in (errors, reference))
    cap = np.clip(np.quantile(known, 0.97, axis=0), OUTLIER**2, 1e18)
    return float(np.maximum(np.minimum(squares, cap).mean(axis=0) - AT_FLOOR**2, 0).sum())


def _unforeseeable(errors: Floats, steps: RealSteps) -> Floats:
    """A bound on each sensor's noise: that of the next reading cannot be predicted from the step before.

    Without it, the errors of a wrong model under actions that alternate would pass for noise.
    """
    inputs = np.column_stack([step_inputs(steps), np.ones(len(steps))])
    if len(inputs) < _ROWS_FOR_EACH_INPUT * inputs.shape[1]:
        inputs = inputs[:, steps.before.shape[1] :]
    if len(inputs) < _ROWS_FOR_EACH_INPUT * inputs.shape[1]:
        return np.full(errors.shape[1], np.inf)
    return _BOUND_MARGIN * (errors - inputs @ np.linalg.lstsq(inputs, errors, rcond=None)[0]).std(axis=0)


def sensor_noise(errors: Floats, steps: RealSteps) -> tuple[Floats, float]:
    """Estimate each sensor's noise from one-step errors, of which a wrong model may cause any part.

    A noisy reading spoils two predictions in opposite directions: the one of it, and the one from it. So
    noise shows as a negative correlation between successive errors, and a wrong model seldom does.
    The second result is the noise that is assumed of the sensors which do not show theirs.
    """
    errors = np.nan_to_num(errors[:, :-1])
    alone = np.minimum(spread(errors) / np.sqrt(2), _unforeseeable(errors, steps))
    follows = np.flatnonzero(np.diff(steps.times) == 1)
    if len(follows) < 8:
        return np.minimum(alone, alone.min()), alone.min()
    sums, differences = (spread(errors[follows + 1] + sign * errors[follows]) ** 2 for sign in (1, -1))
    correlation = (sums - differences) / np.maximum(sums + differences, 1e-300)
    is_noise = correlation < -max(0.25, 2.5 / np.sqrt(len(follows)))
    allowed = alone * np.sqrt(np.clip(2 * (2.5 / np.sqrt(len(follows)) - correlation), 0.05, 1))
    usual = alone[is_noise].min() if is_noise.any() else allowed.min()
    return np.where(
        is_noise, alone * np.sqrt(np.clip(-2 * correlation, 0, 1)), np.minimum(alone, usual)
    ), usual


class Floor(NamedTuple):
    """The noise floor.

    Attributes:
        sensors: The standard deviation of each sensor's noise.
        spreads: That of each output's error at each step, were the hypothesis true.
        errors: A sample of such errors, which shows how often noise alone gives outliers.
        endings: The share of the draws in which the simulator ended the episode at each step.
    """

    sensors: Floats
    spreads: Floats
    errors: Floats
    endings: Floats


def _is_clipped(observations: Floats, predicted: Floats, noise: Floats) -> Any:
    """Which readings are at a limit of the simulator's sensors, where the true value may be any larger."""
    sizes = np.abs(np.nan_to_num(predicted))
    limits = sizes.max(axis=0)
    has_limit = (
        ((sizes == limits).sum(axis=0) > 1)
        & (np.median(sizes, axis=0) < limits)
        & (sizes % 1 != 0).any(axis=0)
    )
    return has_limit & (np.abs(np.abs(observations) - limits) <= 4 * noise + RESOLUTION * limits)


def noise_floor(replay: Replay, values: Values, errors: Floats, own_error: Floats) -> Floor:
    """Step the simulator from each state, jittered by the sensors' noise, to see how far that carries.

    Args:
        errors: Those of the hypothesis `values`, at every row.
        own_error: The error in each output that the method has on the simulator's own episodes.
    """
    steps, is_random = replay.steps, replay.is_random
    size = np.nan_to_num(np.sqrt(np.mean(replay.outputs**2, axis=0)))
    least = np.hypot(RESOLUTION * np.where(size > 0, size, 1), own_error)
    least[:-1] = np.hypot(least[:-1], TOLERANCE * np.std(steps.after - steps.before, axis=0))
    sensors, usual = sensor_noise(errors, steps)
    sensors[(steps.after % 1 == 0).all(axis=0)] = 0
    rng = np.random.default_rng(replay.seed)
    predicted = replay.sample(values, replay.rows)
    if (sensors > 2 * usual).any() and usual > 0:
        # A stiff contact passes one sensor's noise on to another, which then looks noisy itself.
        rows, quiet = evenly(replay.rows, _TRIAL_ROWS), np.minimum(sensors, usual)
        jittered = replay.sample(values, rows, noise=quiet * rng.standard_normal((len(rows), len(quiet))))
        passed_on = np.hypot(spread((jittered - predicted[rows])[:, :-2]), quiet)
        sensors = np.where(
            spread(errors[:, :-1]) > 2.5 * passed_on, sensors, np.minimum(sensors, 1.5 * usual)
        )
    # The draws differ from those of the prediction, lest its error and its weight be related.
    draws = range(replay.draws, replay.draws + replay.draws * is_random + _DRAWS + 1)
    beyond = _CLIPPED_DOUBT * steps.before * _is_clipped(steps.before, predicted[:, :-2], sensors)
    jitters = rng.standard_normal((len(draws), *steps.before.shape))
    samples = np.array(
        [
            replay.sample(values, replay.rows, draw, noise=sensors * jitter + beyond * np.abs(jitter))
            for draw, jitter in zip(draws, jitters, strict=True)
        ]
    )
    (spare,), samples = np.split(samples, [1])
    centre = np.nanmean(samples, axis=0) if is_random else predicted
    if is_random:
        variance = np.nanvar(samples, axis=0, ddof=1)[:, :-1] * (1 + 1 / replay.draws)
    else:
        variance = np.nanmean((samples - predicted) ** 2, axis=0)[:, :-1]
    variance = np.nan_to_num(variance, posinf=0)
    # A few draws may all happen to fall close, above all for a count or a flag.
    is_whole = (np.nan_to_num(replay.outputs) % 1 == 0).all(axis=0)
    is_whole[-1] &= np.ptp(replay.outputs[:, -1]) > 0
    common, low = np.quantile(variance, [0.4, 0.05], axis=0)
    variance = np.maximum(variance, np.where(is_whole, common + 0.25, low) if is_random else common)
    spreads = np.sqrt(variance + np.append(sensors, 0) ** 2 + least**2)
    spreads[:, :-1][replay.beyond_sensors()] = np.inf
    return Floor(
        sensors,
        spreads,
        np.nan_to_num(spare - centre)[:, :-1],
        np.nanmean([predicted[:, -1], *samples[:, :, -1]], axis=0),
    )
