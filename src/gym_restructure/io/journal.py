"""A session's file: its settings and all that it was asked and told. Replaying these rebuilds the rest.

Rewriting the file after each episode would take ever longer. So a checkpoint appends each event to a second
file beside it, one line of JSON at a time, and a kill can tear only the last line.
"""

import json
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import success_flag
from gym_restructure.io.archive import (
    Archive,
    PathLike,
    check_writable,
    open_archive,
    write_archive,
)
from gym_restructure.io.values import decode, encode

KIND = "RepairSession"

Event = dict[str, Any]


def _line(event: Event) -> bytes:
    def plain(value: Any) -> Any:
        if not isinstance(value, Episode):
            return encode(value)
        # Infos may hold anything. The last one's plain values are kept, and the success flag.
        kinds = bool | int | float | str | np.bool_ | np.integer | np.floating
        info = {
            name: part
            for name, part in value.info.items()
            if isinstance(name, str) and isinstance(part, kinds)
        }
        info |= {} if (flag := success_flag(value)) is None else {"is_success": flag}
        steps = value.observations, value.actions, value.rewards, value.masks
        return {"episode": encode((*steps, value.terminated, value.truncated, info, value.seed))}

    return json.dumps({name: plain(value) for name, value in event.items()}).encode() + b"\n"


def _event(line: bytes) -> Event:
    def rebuilt(value: Any) -> Any:
        return Episode(*decode(value["episode"])) if isinstance(value, dict) else decode(value)

    try:
        return {name: rebuilt(value) for name, value in json.loads(line).items()}
    except ValueError as error:
        raise ValueError(f"Its journal is damaged: {error}") from error


def tail_of(path: PathLike) -> Path:
    """The file that a checkpoint appends to."""
    return Path(f"{Path(path).with_suffix(Path(path).suffix or '.zip')}.journal")


class Journal:
    """The events so far.

    Attributes:
        name: Tells this session's files from another's.
        began: When it would have begun, by `time.perf_counter`, had it never been put away.
        checkpoint: The file beside which each event is appended, if any.
    """

    def __init__(self, name: str | None = None, seconds: float = 0.0) -> None:
        self.name, self.began = name or uuid.uuid4().hex, time.perf_counter() - seconds
        self.events: list[Event] = []
        self.checkpoint: Path | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    @property
    def has_episodes(self) -> bool:
        """Whether any step was taken for this session, logs apart."""
        return any(event.get("told") or event.get("adopted") for event in self.events)

    @property
    def episodes(self) -> list[Episode]:
        """The logged episodes and the session's own, without refusals and looks at a start."""
        values = (value for event in self.events for value in event.values())
        return [value for value in values if isinstance(value, Episode) and len(value)]

    def for_replay(self) -> Journal:
        """A journal of this session that holds only the stored steps and fixes. A replay adds the rest."""
        journal = Journal(self.name)
        journal.events = [event for event in self.events if "step" in event or "candidate" in event]
        return journal

    def add(self, event: Event) -> None:
        self.events.append(event)
        if self.checkpoint is not None:
            with tail_of(self.checkpoint).open("ab") as tail:
                tail.write(_line({"at": (self.name, len(self.events) - 1, self.seconds), **event}))

    def save(self, path: PathLike, data: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        events = np.frombuffer(b"".join(map(_line, self.events)), dtype=np.uint8)
        data = {**data, "name": self.name, "seconds": self.seconds}
        write_archive(check_writable(path), Archive(KIND, data, {**arrays, "events": events}))
        tail_of(path).unlink(missing_ok=True)

    @classmethod
    def read(cls, archive: Archive, path: PathLike) -> Journal:
        events = [_event(line) for line in archive.arrays["events"].tobytes().splitlines()]
        tail, seconds = tail_of(path), archive.data["seconds"]
        for line in tail.read_bytes().split(b"\n")[:-1] if tail.exists() else ():
            event = _event(line)
            name, number, then = event.pop("at")
            if (name, number) == (archive.data["name"], len(events)):  # Any before are in the file already.
                events.append(event)
                seconds = then
        journal = cls(archive.data["name"], seconds)
        journal.events = events
        return journal


def holds_other_work(path: PathLike, name: str = "") -> bool:
    """Whether writing the session `name` to `path` would lose something: another file, or unfinished work."""
    if not (target := check_writable(path)).exists() or not target.stat().st_size:
        return False
    try:
        with open_archive(target, KIND) as archive:
            is_spent = archive.data["name"] == name or archive.data["is_over"]
            return not is_spent and Journal.read(archive, target).has_episodes
    except ValueError:
        return True
