"""The package versions that are stored and shown beside results."""

import functools
import platform
from contextlib import suppress
from importlib import metadata

_PACKAGES = (
    "gym-restructure gymnasium numpy numba scipy joblib stable-baselines3 torch pybullet minigrid mujoco"
)


@functools.cache
def versions() -> dict[str, str]:
    """The versions of Python and of the installed packages that results depend on."""
    found = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
