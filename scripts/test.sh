#!/usr/bin/env bash
# Set up everything that the tests need, then run them. Arguments go to pytest. PYTHON names the interpreter of a new .venv.
set -euo pipefail
cd "$(dirname "$0")/.."
# Many tests start a process. Without cached bytecode, each would compile torch and SciPy again.
unset PYTHONDONTWRITEBYTECODE

if ! command -v swipl >/dev/null; then
    if ! command -v apt-get >/dev/null; then
        echo "The tests need SWI-Prolog: install it (on macOS: brew install swi-prolog), then run this again." >&2
        exit 1
    fi
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root apt-get install -y -qq swi-prolog-nox
fi

[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
# A torch that is already in .venv, such as a CPU build, is kept. Otherwise the tested version is installed.
torch=$(.venv/bin/python -m pip show -qq torch || echo "torch==2.13.0")
.venv/bin/python -m pip install --quiet --no-compile $torch --editable ".[dev]"
.venv/bin/python -m pytest --numprocesses=auto --dist=worksteal "$@"
