"""What a method of fitting found, in the form that both the twin and the report are made from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.diagnosis.attributes import Floats
from gym_restructure.diagnosis.effects import Effect
from gym_restructure.diagnosis.knobs import Knob
from gym_restructure.diagnosis.residual import ResidualModel
from gym_restructure.diagnosis.starts import MovedStart

TRUSTED_BELOW = 0.1
"""A twin is trusted if it leaves at most this share of the old env's error."""
NEAR_NOISE = 3.0
"""Errors up to this many times the noise floor are taken for little more than noise."""
MAX_CHANGES = 6
OUT_OF_TIME = "The search was stopped by max_seconds."
UNCHECKED = (
    "{:,} steps could not be checked, since the old env could not be put in their states. It would help to "
    "give set_state=, or a real env that obeys seeds."
)


class Traces(NamedTuple):
    """Each step used, as it was and as predicted. Rows are steps, in order, and NaN is no prediction.

    A prediction starts from the step before or, where state is hidden, from a reset or a stretch's start.

    Attributes:
        names: Those of the columns: each number in the observation, and then "reward".
        times: How far into its episode each step is.
        real: What followed the step.
        old: What the old env predicts.
        twin: What the twin predicts.
    """

    names: list[str]
    times: Any
    real: Floats
    old: Floats
    twin: Floats


@dataclass
class Findings:
    """The result of one fit.

    Attributes:
        values: The knobs that the twin has changed.
        are_named: Whether they explain enough to be called the cause. If not, they are only the closest fit.
        covariance: Of the positions of the knobs in `uncertain`.
        rivals: For a knob, others that the steps do not rule out in its place, with their values.
        effects: Rules that the twin applies.
        symptoms: Rules that say what the knobs do, which the twin has no need of.
        differs: Whether the old env mispredicts the steps by more than noise would.
        unexplained: The share of that error that the named changes leave.
        twin_error: The share that the twin leaves, with its closest fit and its residual.
        over_noise: The twin's typical error in its worst output, as a multiple of the noise floor.
        is_checked: Whether the method could predict enough of the steps to judge the twin.
        caveats: Sentences on what limits the diagnosis.
    """

    method: str
    old: Floats
    twin: Floats
    values: dict[Knob, Any] = field(default_factory=dict)
    are_named: bool = True
    uncertain: list[Knob] = field(default_factory=list)
    covariance: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    rivals: dict[Knob, dict[Knob, Any]] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)
    symptoms: list[Effect] = field(default_factory=list)
    residual: ResidualModel | None = None
    starts: list[MovedStart] = field(default_factory=list)
    time_limit: tuple[int, int] | None = None
    sensor_noise: Floats | None = None
    differs: bool = False
    unexplained: float = 0.0
    twin_error: float = 0.0
    over_noise: float = 1.0
    is_checked: bool = True
    caveats: list[str] = field(default_factory=list)
