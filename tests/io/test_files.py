import subprocess
import sys

from gym_restructure.io.files import atomic_write

DIES_WRITING = """
import os
from gym_restructure.io.files import atomic_write
with atomic_write("run.zip") as file:
    os._exit(1)
"""


def test_what_a_killed_writer_left_is_cleared_by_the_next(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    subprocess.run([sys.executable, "-c", DIES_WRITING], cwd=tmp_path, timeout=60)
    (tmp_path / ".notes.partial").touch()
    assert len(list(tmp_path.iterdir())) == 2
    with atomic_write(tmp_path / "run.zip"):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == [".notes.partial", "run.zip"]


def test_a_writer_at_work_is_left_alone(tmp_path):
    with atomic_write(tmp_path / "run.zip") as slow:
        slow.write(b"slow")
        with atomic_write(tmp_path / "run.zip") as quick:
            quick.write(b"quick")
    assert (tmp_path / "run.zip").read_bytes() == b"slow"
