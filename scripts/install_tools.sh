#!/usr/bin/env bash
# Install the programs that the tests need, if any is missing.
set -euo pipefail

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
