import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from gym_restructure.experiments.cpu_time import cpu_seconds
from gym_restructure.experiments.jobs import Job, JobsFailed, Workers, run_jobs, stored_jobs


def square(x):
    if x < 0:
        raise ArithmeticError(f"{x} is negative")
    print("computed", x)
    return {"square": np.int64(x * x), "array": np.arange(x), "pair": (x, x)}


def jobs(*values):
    return [Job(f"square/{index}", square, {"x": x}) for index, x in enumerate(values)]


def test_stored_jobs_are_read_back_the_same_and_not_run_again(tmp_path, capsys):
    first = run_jobs(jobs(2, 3), tmp_path)
    capsys.readouterr()
    again = run_jobs(jobs(2, 3, 4), tmp_path)
    assert capsys.readouterr().out == "computed 4\n"
    np.testing.assert_equal(again[:2], first)
    assert [result["square"] for result in again] == [4, 9, 16]
    assert stored_jobs(tmp_path)[0].versions["numpy"] == np.__version__


def test_other_settings_are_refused_before_anything_runs(tmp_path):
    run_jobs(jobs(2), tmp_path)
    with pytest.raises(ValueError, match="x was 2 and is now 5"):
        run_jobs(jobs(5, 6), tmp_path)
    assert [job.result["square"] for job in stored_jobs(tmp_path)] == [4]


def test_a_failed_job_loses_no_others(tmp_path):
    with pytest.raises(
        JobsFailed, match=r"1 of 3 runs failed; .* square/1: ArithmeticError: -1 is"
    ) as failed:
        run_jobs(jobs(2, -1, 3), tmp_path)
    assert "in square" in str(failed.value.__cause__)
    assert [job.result["square"] for job in stored_jobs(tmp_path)] == [4, 9]


def test_a_job_that_kills_its_worker_loses_no_others(tmp_path):
    planned = [Job("crash", lambda: os._exit(1)), *(Job(str(x), dict, {"x": x}) for x in range(6))]
    with pytest.raises(JobsFailed, match=r"1 of 7 runs failed; .* crash: Its process died"):
        run_jobs(planned, tmp_path, workers=Workers(2))
    assert [job.result["x"] for job in stored_jobs(tmp_path)] == list(range(6))


def test_a_job_that_kills_its_dask_worker_costs_the_others_nothing(tmp_path):
    from distributed import LocalCluster

    def work(x):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(str(x))
        return os._exit(1) if x == 2 else {"x": x}

    planned = [Job(str(x), work, {"x": x}, settings={"x": x}) for x in range(5)]
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, scheduler_kwargs={"allowed_failures": 1}, **options
        ) as cluster,
        pytest.raises(JobsFailed, match=r"1 of 5 runs failed; .* 2: Its process died"),
    ):
        run_jobs(planned, tmp_path, workers=Workers(scheduler=cluster.scheduler_address))
    assert (tmp_path / "calls").read_text().replace("2", "") == "0134"


def test_a_worker_ends_with_its_parent_where_orphans_keep_the_parents_id():
    worker = """
import os, time
from gym_restructure.experiments.jobs.signals import end_with
parent = os.getppid()
os.getppid = lambda: parent  # As on Windows.
end_with(parent)
print(flush=True)
time.sleep(150)
"""
    start = f"subprocess.Popen([sys.executable, '-c', {worker!r}], stdout=subprocess.PIPE).stdout.readline()"
    command = [sys.executable, "-c", f"import subprocess, sys; {start}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as parent:
        parent.wait(timeout=100)
        # The worker holds this pipe open for as long as it lives.
        assert parent.communicate(timeout=100)[1] == b""


def test_cpu_time_includes_that_of_workers():
    burn = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    before = cpu_seconds()
    with subprocess.Popen(
        [sys.executable, "-c", burn], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        while_it_lives = cpu_seconds()
        child.communicate(b"\n")
    assert min(while_it_lives, cpu_seconds()) - before > 0.25


def test_a_killed_process_keeps_what_it_finished_and_resumes(tmp_path):
    script = f"""
import itertools, os
from gym_restructure.experiments.jobs import Job, run_jobs
saves = itertools.count()
os.fsync = lambda file: next(saves) == 2 and os.kill(os.getpid(), 9)
run_jobs([Job(str(x), dict, {{"x": x}}) for x in range(4)], {str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=100).returncode == -signal.SIGKILL
    assert len(stored_jobs(tmp_path)) == 2
    resumed = run_jobs([Job(str(x), lambda x: {"x": -x}, {"x": x}) for x in range(4)], tmp_path)
    assert [result["x"] for result in resumed] == [0, 1, -2, -3]


@pytest.mark.parametrize("how", ["os.kill(parent, signal.SIGKILL)", "os.killpg(parent, signal.SIGINT)"])
def test_no_worker_outlives_a_kill_or_ctrl_c(tmp_path, how):
    script = f"""
import os, signal, time
from gym_restructure.experiments.jobs import Job, Workers, run_jobs
signal.signal(signal.SIGINT, signal.default_int_handler)
parent = os.getpid()
def work(folder):
    open(f"{{folder}}/{{os.getpid()}}", "w").close()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.01)
    if str(os.getpid()) == min(os.listdir(folder)):
        {how}
    time.sleep(150)
try:
    run_jobs([Job(name, work, {{"folder": {str(tmp_path)!r}}}) for name in "ab"], None, workers=Workers(2))
except KeyboardInterrupt:
    pass
"""
    # The pipes stay open for as long as any worker lives.
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, start_new_session=True, timeout=100
    )
    assert ended.returncode == (-signal.SIGKILL if "KILL" in how else 0)
    assert b"Traceback" not in ended.stderr


def test_a_full_disk_stops_the_jobs_and_leaves_no_broken_file(tmp_path, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_jobs(jobs(2), tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left"):
        run_jobs(jobs(2, 3), tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["0.zip"]


def test_any_name_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../../up", "/root", "PPO", "ppo", "a" * 300, "é <b>", ".hidden"]
    run_jobs([Job(name, dict, {"name": name}) for name in names], tmp_path / "out")
    assert sorted(job.result["name"] for job in stored_jobs(tmp_path / "out")) == sorted(names)


def test_a_damaged_result_is_named(tmp_path):
    run_jobs(jobs(2), tmp_path)
    path = tmp_path / "runs/square/0.zip"
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ValueError, match=r"0\.zip is damaged"):
        run_jobs(jobs(2), tmp_path)
