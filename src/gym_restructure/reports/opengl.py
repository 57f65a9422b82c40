"""An OpenGL that MuJoCo can draw with. A wrong one may end the process, so each is tried in another."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


@cache
def _works(backend: str) -> bool:
    with suppress(OSError, subprocess.TimeoutExpired):
        command, variables = [sys.executable, "-c", _PROBE], {**os.environ, "MUJOCO_GL": backend}
        return subprocess.run(command, env=variables, capture_output=True, timeout=60).returncode == 0
    return False


@contextmanager
def working_backend() -> Iterator[None]:
    """Set `MUJOCO_GL`, which Gymnasium reads when an env first draws. The user's own choice is kept."""
    chosen = os.environ.get("MUJOCO_GL")
    backend = next(filter(_works, [chosen] if chosen else ["glfw", "egl", "osmesa"]), None)
    if backend is None:
        raise RuntimeError(
            f"MuJoCo cannot draw with MUJOCO_GL={chosen}."
            if chosen
            else "MuJoCo found no OpenGL to draw with. Install one, such as Debian's libosmesa6."
        )
    os.environ["MUJOCO_GL"] = backend
    try:
        yield
    finally:
        if chosen is None:
            del os.environ["MUJOCO_GL"]
