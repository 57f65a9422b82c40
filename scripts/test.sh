#!/usr/bin/env bash
# Set up everything that the tests need, then run them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
# Many tests start a process. Without cached bytecode, each would compile torch and SciPy again.
unset PYTHONDONTWRITEBYTECODE

scripts/install_tools.sh
[ -x .venv/bin/python ] || "python$(cat .python-version)" -m venv .venv
.venv/bin/python -m pip install --quiet --no-compile --editable ".[dev]"
.venv/bin/python -m pytest --numprocesses=auto --dist=worksteal "$@"
