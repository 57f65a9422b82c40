"""Opening a saved session."""

from typing import Any

import gymnasium as gym

from gym_restructure.core.objectives import Success
from gym_restructure.core.situations import Describer
from gym_restructure.descriptions import Description, Features
from gym_restructure.fixes.limits import Forbid, Limits
from gym_restructure.io.archive import Archive, PathLike
from gym_restructure.io.fingerprint import Fingerprint
from gym_restructure.repairing.journal import read_events
from gym_restructure.repairing.session import RepairSession


def resume(
    archive: Archive,
    path: PathLike,
    old_policy: Any,
    features: Description | Features | None,
    success: Success | None,
    forbid: Forbid | None,
    env_before: gym.Env[Any, Any] | None,
) -> RepairSession:
    """Rebuild a session. Files hold no code, so whatever was code must be given again."""
    data = archive.data
    describer = Describer.from_json(data["describer"], features)
    spaces = describer.observation_space, describer.action_space
    limits = Limits.from_json(data["limits"], forbid)
    for name, given in (("success", success), ("env_before", env_before)):
        if data["has"][name] != (given is not None):
            advice = (
                f"with {name}=: pass the same again"
                if data["has"][name]
                else f"without {name}=: leave it out"
            )
            raise ValueError(f"The session was begun {advice}.")
    events = read_events(archive, path)
    fingerprint = Fingerprint.from_arrays(archive.arrays, *spaces)
    if fingerprint.probes or old_policy is None or data["steps"]:
        fingerprint.check(old_policy)
    session = RepairSession(
        old_policy,
        *spaces,
        success=success,
        features=describer.features,
        forbid=limits.forbid,
        max_deviation=limits.max_deviation,
        env_before=env_before,
        episodes=[event["logged"] for event in events if "logged" in event],
        **data["settings"],
    )
    session.replay([event for event in events if "logged" not in event], data["seconds"])
    return session
