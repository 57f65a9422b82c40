"""Boxes in a space of numbers, learned as threshold rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure import ilp
from gym_restructure.core.features import SITUATION, STATE
from gym_restructure.ilp import Mode, Slot, Struct
from gym_restructure.repairing.models.threshold_rules import Floats

Region = tuple[Floats, Floats]
"""The rows with `low <= row < high`."""


def learn_regions(inside: Floats, outside: Floats, settings: ilp.Settings) -> list[Region]:
    """Learn threshold rules that hold of the rows `inside` and not of those `outside`."""
    names = tuple(f"column_{column}" for column in range(inside.shape[1]))
    modes = [Mode(Struct(name, (Slot("+", STATE), Slot("-", "number"))), 1) for name in names]
    head, goal = Mode(Struct("inside", (Slot("+", STATE),)), 1, head=True), Struct("inside", (SITUATION,))

    def examples(rows: Floats) -> list[ilp.Example]:
        return [ilp.Example(goal, readings=ilp.Readings(names, row)) for row in rows]

    hypothesis = ilp.learn([head, *modes], examples(inside), examples(outside), settings=settings)
    return [_region(clause.body, names) for clause in hypothesis.clauses]


def _region(body: Sequence[Any], names: Sequence[str]) -> Region:
    low, high = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    columns = {literal.args[1]: names.index(literal.functor) for literal in body if literal.functor in names}
    for literal in body:
        if literal.functor not in names:
            (high if literal.functor == "<" else low)[columns[literal.args[0]]] = literal.args[1]
    return low, high


def within(rows: Floats, low: Floats, high: Floats) -> NDArray[np.bool_]:
    return np.asarray(((rows >= low) & (rows < high)).all(axis=-1))
