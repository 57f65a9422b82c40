"""Opening a saved session."""

from typing import Any

import gymnasium as gym

from gym_restructure.core.objectives import Success
from gym_restructure.core.situations import Describer
from gym_restructure.descriptions import Description, Features, offered_description
from gym_restructure.fixes.limits import Forbid, Limits
from gym_restructure.io.archive import Archive, PathLike
from gym_restructure.io.fingerprint import Fingerprint
from gym_restructure.io.journal import Journal
from gym_restructure.repairing.proposers import PROPOSERS
from gym_restructure.repairing.session import RepairSession
from gym_restructure.repairing.settings import SessionSettings, Setup, check_simulator


def open_session(
    archive: Archive,
    path: PathLike,
    old_policy: Any,
    features: Description | Features | None,
    success: Success | None,
    forbid: Forbid | None,
    env_before: gym.Env[Any, Any] | None,
    scheduler: str | None,
) -> RepairSession:
    """Rebuild a session. Files hold no code, so whatever was code must be given again."""
    data = archive.data
    if features is None and env_before is not None and data["describer"]["features"] != "components":
        features = offered_description(env_before)
    describer = Describer.from_json(data["describer"], features)
    spaces = describer.observation_space, describer.action_space
    has = {**data["has"], "forbid": data["limits"]["forbids"]}
    for name, given in (("success", success), ("env_before", env_before), ("forbid", forbid)):
        if has[name] != (given is not None):
            advice = f"with {name}=: pass the same again" if has[name] else f"without {name}=: leave it out"
            raise ValueError(f"The session was begun {advice}.")
    if env_before is not None:
        check_simulator(env_before, *spaces)
    journal, fingerprint = Journal.read(archive, path), Fingerprint.from_arrays(archive.arrays, *spaces)
    if fingerprint.probes or old_policy is None or journal.has_episodes:
        fingerprint.check(old_policy)
    limits = Limits.from_json(data["limits"], forbid)
    saved = data["settings"]
    if saved["proposers"] is not None:  # This release may lack one that it was begun with.
        saved = {**saved, "proposers": [name for name in saved["proposers"] if name in PROPOSERS]}
    setup = Setup(SessionSettings.among(saved), old_policy, describer, limits, success, env_before, scheduler)
    session = RepairSession._restored(setup, journal)
    session.steps  # noqa: B018  # Replays it now, so that any fault is named by `load`.
    return session
