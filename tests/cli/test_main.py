import inspect
import json
import subprocess
import sys

import corridor
import pytest

from gym_restructure import __version__
from gym_restructure.cli import DEBUG_VARIABLE, main

USERS_CODE = """

class Noisy(Corridor):
    def __init__(self):
        super().__init__()
        print("from Python")
        os.write(1, b"from C")


class Raising(Corridor):
    def step(self, action):
        raise KeyError("motor\\nlost")


class Exiting(Corridor):
    def __init__(self):
        raise SystemExit(0)


class Interrupted(Corridor):
    def step(self, action):
        raise KeyboardInterrupt


class Endless(Corridor):
    def step(self, action):
        return 0, 0.0, False, False, {}


def confused(cell):
    return 7
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(inspect.getsource(corridor) + USERS_CODE)

    def write(env="Corridor", policy="walk"):
        text = f'budget = 50\nold_policy = "mine.py:{policy}"\nenv = {{factory = "mine.py:{env}"}}'
        (tmp_path / "study.toml").write_text(text)
        return ["compare", "study.toml", "--seeds", "1", "--jobs", "1", "--methods", "frozen"]

    return write


def test_help_lists_the_commands_and_imports_nothing_heavy():
    script = """
import sys
from gym_restructure.cli import main
assert main(["--help"]) == 0
assert not {"torch", "numba", "matplotlib", "scipy", "joblib", "rich", "pybullet", "pyswip"} & {*sys.modules}
"""
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    commands = [line.split()[0] for line in shown.partition("Commands:\n")[2].splitlines()]
    assert commands == ["demo", "diagnose", "repair", "compare", "benchmark", "reproduce", "ilp"]


def test_json_is_alone_on_stdout_whatever_the_env_prints(study, capfd, tmp_path):
    assert main([*study("Noisy"), "--methods", "mine.py:mend_after, mine.py:never", "--json"]) == 0
    printed = capfd.readouterr()
    steps = {name: row["steps_to_recover"] for name, row in json.loads(printed.out)["methods"].items()}
    assert steps == {"mend_after": 40, "frozen": None, "never": None}
    assert "from Python" in printed.err and "from C" in printed.err
    assert (tmp_path / "results/study/report.html").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "Raising"}, "KeyError: 'motor\\nlost' (mine.py, line "),
        ({"env": "Exiting"}, "cut short by SystemExit"),
        ({"env": "Endless"}, "without ending"),
        ({"env": "Missing"}, "defines no 'Missing'"),
        ({"policy": "confused"}, "Invalid action 7"),
    ],
)
def test_an_error_is_one_line_and_one_json_object(study, capfd, change, message):
    assert main([*study(**change), "--json"]) == 1
    printed = capfd.readouterr()
    assert message in json.loads(printed.out)["error"]
    assert printed.err.splitlines()[-1] == f"Error: {json.loads(printed.out)['error']}"
    assert "Traceback" not in printed.err


def test_the_traceback_is_there_for_the_asking(study, monkeypatch):
    monkeypatch.setenv(DEBUG_VARIABLE, "1")
    with pytest.raises(RuntimeError) as raised:
        main([*study(), "--methods", "mine.py:wander"])
    assert "Traceback" in str(raised.value.__cause__)


def test_the_package_runs_as_a_module_and_tells_its_version():
    shown = subprocess.check_output([sys.executable, "-m", "gym_restructure", "--version"], text=True)
    assert shown == f"gym-restructure {__version__}\n"


@pytest.mark.parametrize("command", ["demo --out", "repair --env X --policy y --report", "compare X --out"])
def test_a_file_in_place_of_a_folder_is_refused_before_any_work(study, capfd, command):
    assert main([*command.split(), "mine.py"]) == 2
    assert "is a file" in capfd.readouterr().err


def test_ctrl_c_and_wrong_usage_have_their_own_statuses(study, capfd):
    assert main(study("Interrupted")) == 130
    assert main(["reproduce", "nothing", "--json"]) == 2
    printed = capfd.readouterr()
    assert "'restructuring', 'ls-q'" in printed.err
    assert "'nothing'" in json.loads(printed.out)["error"]
