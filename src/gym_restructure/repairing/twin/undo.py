"""Undoing the diagnosed changes to actions and observations, as far as they have an inverse."""

import numpy as np

from gym_restructure.diagnosis import Actuators, Sensors
from gym_restructure.fixes import (
    NO_FIX,
    ActionCorrection,
    Adjustment,
    Fix,
    ObservationCorrection,
    Residual,
    chain,
)
from gym_restructure.repairing import constants
from gym_restructure.repairing.log import Log
from gym_restructure.repairing.models.threshold_rules import Columns


def _rounded(kind: str, place: int, value: float) -> Adjustment:
    return Adjustment(kind, int(place), float(f"{value:.3g}") + 0.0)


def undo_sensors(sensors: Sensors) -> Fix:
    """Invert each sensor's order, lag, scale and bias. A stuck sensor is left as it is."""
    adjustments = []
    lags = np.broadcast_to(sensors.lag, sensors.order.shape)
    for reading, (place, lag) in enumerate(zip(sensors.order, lags, strict=True)):
        adjustments.append(Adjustment("source", int(place), float(reading)))
        if abs(scale := sensors.scale[reading]) >= constants.DEAD_GAIN:
            adjustments.append(_rounded("lead", place, lag / (1 - lag)))
            adjustments.append(_rounded("gain", place, 1 / scale))
            adjustments.append(_rounded("offset", place, -sensors.bias[reading] / scale))
    return chain(ObservationCorrection().adjusted(*adjustments))


def undo_actuators(actuators: Actuators, log: Log) -> Fix:
    """Invert crosstalk, wiring, dead band, lag, gain and offset. A dead motor is left as it is."""
    wiring = actuators.wiring.tolist()
    if not log.actions.is_continuous:
        if wiring == sorted(set(wiring)):
            return NO_FIX
        columns = Columns(log)
        order = [
            wiring.index(old) if old in wiring and wiring[old] != old else old for old in range(len(wiring))
        ]
        return columns.fix(columns.reordering(order))
    adjustments = []
    for motor, place in enumerate(wiring):
        gain, lag = actuators.gain[motor], actuators.lag[motor]
        adjustments.append(Adjustment("source", place, float(motor)))
        if np.abs(gain) >= constants.DEAD_GAIN:
            values = {
                "lead": lag / (1 - lag),
                "gain": 1 / gain,
                "offset": -actuators.offset[motor] / gain,
                "dead_band": actuators.dead_band[motor],
                "least": 1.05 * actuators.cutoff[motor],
            }
            adjustments += [_rounded(kind, place, value) for kind, value in values.items()]
    return chain(ActionCorrection().adjusted(*adjustments), _unmixing(actuators))


def _unmixing(actuators: Actuators) -> Fix:
    if not actuators.crosstalk.any():
        return NO_FIX
    same = np.eye(len(actuators.crosstalk))
    weights = np.linalg.pinv(same + actuators.crosstalk, rtol=constants.DEAD_GAIN) - same
    return Residual((), np.pad(weights.round(3), ((0, 0), (0, 1))))
