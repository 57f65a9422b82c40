#!/usr/bin/env bash
# Set up everything that the tests need, then run them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
# Many tests start a process. Without cached bytecode, each would compile torch and SciPy again.
unset PYTHONDONTWRITEBYTECODE

# Box2D and pybullet are built from source, the first with SWIG.
if ! (command -v swipl && command -v swig && command -v c++) >/dev/null; then
    if ! command -v apt-get >/dev/null; then
        echo "The tests need SWI-Prolog, SWIG and a C++ compiler (on macOS: brew install swi-prolog swig)." >&2
        exit 1
    fi
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root apt-get install -y -qq swi-prolog-nox swig g++
fi

[ -x .venv/bin/python ] || "python$(cat .python-version)" -m venv .venv
.venv/bin/python -m pip install --quiet --no-compile --editable ".[dev]"
.venv/bin/python -m pytest --numprocesses=auto --dist=worksteal "$@"
