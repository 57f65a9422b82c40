"""A job, and the two ways in which an attempt at it can end."""

import json
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gym_restructure.experiments.jobs.signals import uncatchable_ctrl_c
from gym_restructure.reports.errors import one_line
from gym_restructure.reports.versions import versions

Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """A call, `function(**arguments)`, that returns a dict of JSON values and NumPy arrays.

    It is stored as `runs/<name>.zip`. Its `settings` say what it depends on: by default, its arguments.
    """

    name: str
    function: Callable[..., Result]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] | None = None


class Stored(NamedTuple):
    """A finished job, with what it was run under."""

    result: Result
    settings: dict[str, Any]
    versions: dict[str, str]


class Failure(NamedTuple):
    message: str
    trace: str = ""


def attempt(job: Job) -> tuple[str, Stored | Failure]:
    try:
        with uncatchable_ctrl_c():
            returned = job.function(**job.arguments)
        # Through JSON here, so that a result is the same whether it was just computed or read back.
        result = {
            key: value if isinstance(value, np.ndarray) else json.loads(json.dumps(value, default=_plain))
            for key, value in returned.items()
        }
    except (Exception, SystemExit) as error:
        return job.name, Failure(one_line(error), traceback.format_exc())
    return job.name, Stored(result, {}, versions())


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
