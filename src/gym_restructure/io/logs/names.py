"""What people call the fields of a log."""

import re
from collections.abc import Collection, Iterable

_OBSERVATION = "(?:observations?|obs|states?)"
# A field comes before any whose name begins its own.
_PATTERNS = {
    "next_observations": f"next[ _.-]?{_OBSERVATION}|{_OBSERVATION}[ _.-]?next",
    "observations": _OBSERVATION,
    "actions": "actions?|acts?",
    "rewards": "rewards?",
    "terminals": "terminals?|terminated|terminations?",
    "dones": "dones?",
    "timeouts": "timeouts?|truncated|truncations?",
    "episode": "episodes?(?:[ _.-]?(?:id|index))?",
    "is_success": "(?:is[ _.-]?)?success",
}
VECTORS = ("observations", "next_observations", "actions")
FLAGS = ("terminals", "dones", "timeouts", "is_success")
_COMPONENT = r"(?:(?P<index>\d+)|[ _./\[(-]+(?P<label>.+?)[\])]?)?"
_FIELDS = {
    field: re.compile(f"(?:{pattern}){_COMPONENT if field in VECTORS else ''}")
    for field, pattern in _PATTERNS.items()
}


def field_of(name: str) -> tuple[str, str] | None:
    """The field and the component that a name stands for: `obs[3]` gives ("observations", "3")."""
    for field, pattern in _FIELDS.items():
        if found := pattern.fullmatch(" ".join(name.lower().split()).lstrip("# ")):
            return field, next(filter(None, found.groupdict().values()), "")
    return None


def by_field(names: Collection[str]) -> dict[str, str]:
    """Which of these arrays holds each field."""
    found: dict[str, str] = {}
    for name in names:
        match field_of(name):
            case (field, "") if field in found:
                raise ValueError(f"both {found[field]!r} and {name!r} may be its {field}: keep one.")
            case (field, ""):
                found[field] = name
    check_fields(found, names)
    return found


def check_fields(fields: Collection[str], names: Iterable[str]) -> None:
    missing = [field for field in ("observations", "actions") if field not in fields]
    if not {"terminals", "dones", "timeouts", "episode"} & set(fields):
        missing.append("terminals")
    if missing:
        raise ValueError(f"it has no {' and no '.join(missing)}. It has: {', '.join(names) or 'nothing'}.")
