"""A learner as plain data and arrays. Compiled code checks no bounds, so everything read is checked here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_restructure.core.spaces import check_count
from gym_restructure.tabular.columns import column, shared
from gym_restructure.tabular.learner import LearningState
from gym_restructure.tabular.table import (
    ENTRY_COLUMNS,
    MISSING,
    MOST_LEGAL,
    ROW_COLUMNS,
    ROWS,
    SCALE,
    stamp_of,
)
from gym_restructure.tabular.trace import LENGTH, RECORDED, ROW, STEP_COLUMNS, Trace

Arrays = Mapping[str, NDArray[Any]]

_COUNTERS = ("n_steps", "n_episodes", "schedule_start")


def dump(learner: LearningState) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    table = learner.table.trimmed()
    n_rows = table.sizes[ROWS]
    arrays = {"keys": table.keys[: n_rows * table.width], "scalars": table.scalars}
    arrays |= {name: getattr(table, name)[:n_rows] for name in ROW_COLUMNS}
    arrays |= {name: getattr(table, name) for name in ENTRY_COLUMNS}
    for env_index, trace in enumerate(map(shared, learner.traces)):
        arrays |= {f"{env_index}.position": trace.position, f"{env_index}.total_reward": trace.total_reward}
        arrays |= {
            f"{env_index}.{name}": getattr(trace, name)[: trace.position[RECORDED]] for name in STEP_COLUMNS
        }
    data = {name: getattr(learner, name) for name in _COUNTERS} | {
        "most_legal": learner.table.sizes[MOST_LEGAL],
        "lanes": len(learner.traces),
        "rng": learner.rng.bit_generator.state,
    }
    return data, {name: values.copy() for name, values in arrays.items()}


def restore(learner: LearningState, data: Mapping[str, Any], arrays: Arrays) -> None:
    """Fill a new learner with what `dump` gave."""
    n_rows, n_entries, n_actions = len(arrays["first"]), len(arrays["value"]), learner.table.n_actions
    table = learner.table._replace(
        sizes=column("q", [n_rows, n_entries, data["most_legal"]]),
        scalars=_read(arrays, "scalars", "d", 3),
        keys=_read(arrays, "keys", "q", n_rows * learner.table.width),
        **{name: _read(arrays, name, typecode, n_rows) for name, typecode in ROW_COLUMNS.items()},
        **{name: _read(arrays, name, typecode, n_entries) for name, typecode in ENTRY_COLUMNS.items()},
    )
    _check_table(shared(table))
    # The table is full, so `with_room` puts the slots in their places.
    stamps = stamp_of(shared(table.keys).reshape(n_rows, table.width).T, table.width)
    learner.table = table._replace(slots=column("q", stamps + np.arange(n_rows) + 1)).with_room()
    learner.traces = [
        _read_trace(arrays, env_index, n_rows, n_actions)
        for env_index in range(check_count("lanes", data["lanes"]))
    ]
    learner.rng.bit_generator.state = data["rng"]
    for name in _COUNTERS:
        setattr(learner, name, check_count(name, data[name], least=0))
    learner.count_episodes(0)


def _require(condition: Any, what: str) -> None:
    if not np.all(condition):
        raise ValueError(f"The saved agent is damaged: {what} do not fit the rest.")


def _read(arrays: Arrays, name: str, typecode: str, length: int) -> Any:
    values = arrays[name]
    _require(
        values.shape == (length,) and np.can_cast(values.dtype, typecode) and np.isfinite(values).all(), name
    )
    return column(typecode, values)


def _check_table(table: Any) -> None:
    order = np.argsort(table.first)
    first, stop, end = table.first[order], table.stop[order], table.end[order]
    _require((first >= 0) & (first < stop) & (stop <= end), "the rows")
    _require(end <= np.append(first, len(table.value))[1:], "the rows")
    _require((table.action >= 0) & (table.action < table.n_actions), "the actions")
    _require((table.visits >= 0) & (table.scalars[SCALE] > 0), "the counts")
    _require(0 <= table.sizes[MOST_LEGAL] <= table.n_actions, "the counts")
    rows = np.repeat(np.arange(len(first)), end - first)
    entries = np.arange(len(rows)) + np.repeat(end - np.cumsum(end - first), end - first)
    _require(np.diff(np.sort(rows * table.n_actions + table.action[entries])) > 0, "the actions")


def _read_trace(arrays: Arrays, env_index: int, n_rows: int, n_actions: int) -> Trace:
    position = _read(arrays, f"{env_index}.position", "q", 3)
    steps = {
        name: _read(arrays, f"{env_index}.{name}", code, position[RECORDED])
        for name, code in STEP_COLUMNS.items()
    }
    trace = Trace(position, _read(arrays, f"{env_index}.total_reward", "d", 1), **steps)
    _require(MISSING <= position[ROW] < n_rows and position[RECORDED] <= position[LENGTH], "the episodes")
    _require([MISSING <= row < n_rows for row in trace.rows], "the episodes")
    _require([0 <= action < n_actions for action in trace.actions], "the episodes")
    return trace
