"""A session's file: its settings and all that it was asked and told. Replaying these rebuilds the rest.

Rewriting the file after each episode would take ever longer. So a checkpoint appends each event to a second
file beside it, one line of JSON at a time, and a kill can tear only the last line.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gym_restructure.core.episodes import Episode
from gym_restructure.core.objectives import success_flag
from gym_restructure.io.archive import Archive, PathLike, check_writable, write_archive
from gym_restructure.io.values import decode, encode

KIND = "RepairSession"

Event = dict[str, Any]


def _line(event: Event) -> bytes:
    def plain(value: Any) -> Any:
        if not isinstance(value, Episode):
            return encode(value)
        # Of the infos, only the success flag is kept: they may hold anything.
        flag = success_flag(value)
        steps = value.observations, value.actions, value.rewards, value.masks
        info = {} if flag is None else {"is_success": flag}
        return {"episode": encode((*steps, value.terminated, value.truncated, info, value.seed))}

    return json.dumps({name: plain(value) for name, value in event.items()}).encode() + b"\n"


def _event(line: bytes) -> Event:
    def rebuilt(value: Any) -> Any:
        return Episode(*decode(value["episode"])) if isinstance(value, dict) else decode(value)

    return {name: rebuilt(value) for name, value in json.loads(line).items()}


def _tail_of(path: PathLike) -> Path:
    return Path(f"{Path(path).with_suffix(Path(path).suffix or '.zip')}.journal")


class Journal:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.checkpoint: Path | None = None

    def add(self, **event: Any) -> None:
        self.events.append(event)
        if self.checkpoint is not None:
            with _tail_of(self.checkpoint).open("ab") as tail:
                tail.write(_line({"number": len(self.events) - 1, **event}))

    def save(self, path: PathLike, data: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        events = np.frombuffer(b"".join(map(_line, self.events)), dtype=np.uint8)
        write_archive(check_writable(path), Archive(KIND, dict(data), {**arrays, "events": events}))
        _tail_of(path).unlink(missing_ok=True)


def read_events(archive: Archive, path: PathLike) -> Sequence[Event]:
    events = [_event(line) for line in archive.arrays["events"].tobytes().splitlines()]
    tail = _tail_of(path)
    for line in tail.read_bytes().split(b"\n")[:-1] if tail.exists() else ():
        event = _event(line)
        if event.pop("number") == len(events):  # Any before are in the file already.
            events.append(event)
    return events
