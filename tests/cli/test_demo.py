import json
import subprocess
import sys


def test_the_demo_names_the_change_and_repairs_it_in_a_twin_without_torch_or_prolog(tmp_path):
    script = """
import sys
from gym_restructure.cli import main
assert main(["demo", "--json"]) == 0
assert not {"torch", "pyswip"} & {*sys.modules}
"""
    data = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=300))
    assert data["success_before"] < 0.7 < 0.95 <= min(data["success_trained"], data["success_after"])
    assert data["gate"]["success_after"] >= 0.95
    assert data["gate"]["clauses"][0].startswith("fail(")
    assert "putdown" in data["clauses"][0]
    repair = data["repair"]
    assert (repair["status"], repair["found_by"]) == ("repaired", "fixes from the twin")
    assert "no_on_to_on" in json.dumps(repair["diagnosis"])
    assert 0 < repair["env_steps"] < repair["free_steps"]
    assert (tmp_path / data["plot"]).read_bytes().startswith(b"\x89PNG")
