"""Time the ILP learner, beside Aleph if you have a copy of it.

    python scripts/benchmark_ilp.py
    python scripts/benchmark_ilp.py --aleph aleph_orig.pl data/mutagenesis/train --folds 5 --set noise=5

Each problem is the stem of Aleph's `.b`, `.f` and `.n` files; with none, a blocks problem is generated.
Both learners are timed in CPU seconds from reading the files to having the rules. With one fold, their
whole commands are timed too, from the start of the interpreter to its exit.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from gym_restructure import ilp
from gym_restructure.ilp.accuracy import accuracy
from gym_restructure.ilp.problem import read_examples

FAIL = ilp.Struct("fail", ("s",))
BLOCK_MODES = ilp.parse_modes("""
    modeh(1, fail(+state)).
    modeb(*, stack(-block, -block, +state)).   modeb(*, putdown(-block, +state)).
    modeb(*, on(-block, -block, +state)).      modeb(*, ontable(-block, +state)).
    modeb(*, clear(-block, +state)).           modeb(1, (+block) = (#block)).
""")
Split = tuple[list[ilp.Example], list[ilp.Example]]


def blocks_examples(blocks: int, count: int) -> Split:
    """Random towers and a random move, labelled by three planted rules."""
    rng, positives, negatives = random.Random(0), [], []
    for _ in range(count):
        towers: list[list[str]] = []
        for block in rng.sample("abcdefghijklmnopqrstuvwxyz"[:blocks], blocks):
            if towers and rng.random() < 0.6:
                rng.choice(towers).append(block)
            else:
                towers.append([block])
        facts = [("ontable", tower[0]) for tower in towers] + [("clear", tower[-1]) for tower in towers]
        facts += [("on", upper, lower) for tower in towers for lower, upper in pairwise(tower)]
        source, target = rng.choice(towers), rng.choice(towers)
        facts.append(("putdown", source[-1]) if source is target else ("stack", source[-1], target[-1]))
        fails = source is not target and len(source) > 1
        fails |= ("on", "d", "c") in facts and ("clear", "a") in facts
        fails |= any(tower[1:2] == ["b"] and len(tower) > 2 for tower in towers)
        example = ilp.Example(FAIL, tuple(ilp.Struct(name, (*args, "s")) for name, *args in sorted(facts)))
        (positives if fails else negatives).append(example)
    return positives, negatives


def box_examples(features: int, count: int) -> tuple[list[ilp.Mode], Split]:
    names = tuple(f"x{n}" for n in range(features))
    modes = "modeh(1, fail(+state)). " + "".join(f"modeb(1, {name}(+state, -number)). " for name in names)
    positives, negatives = [], []
    for x in np.random.default_rng(0).uniform(-1, 1, (count, features)):
        fails = x[0] < -0.7 or (abs(x[0] - 0.2) < 0.15 and abs(x[1] - 0.3) < 0.3)
        (positives if fails else negatives).append(ilp.Example(FAIL, readings=ilp.Readings(names, x)))
    return ilp.parse_modes(modes), (positives, negatives)


def weight_examples(count: int) -> tuple[list[ilp.Mode], Split]:
    """Four blocks of any weight, and a failure when the one that is held is heavy."""
    modes = "modeh(1, fail(+state)). modeb(1, holding(-block, +state)). "
    modes += "modeb(*, weight(-block, -number, +state))."
    rng, positives, negatives = random.Random(0), [], []
    for _ in range(count):
        weights, held = {block: rng.uniform(0, 10) for block in "abcd"}, rng.choice("abcd")
        facts = [ilp.Struct("weight", (*item, "s")) for item in weights.items()]
        example = ilp.Example(FAIL, (*facts, ilp.Struct("holding", (held, "s"))))
        (positives if weights[held] > 6.283 else negatives).append(example)
    return ilp.parse_modes(modes), (positives, negatives)


def write_examples(stem: Path, examples: Split) -> None:
    for suffix, side in zip("fn", examples, strict=True):
        Path(f"{stem}.{suffix}").write_text(
            "".join(f"{ilp.Clause(e.goal)}\n" for e in side), encoding="utf-8"
        )


def shuffled(examples: Split, seed: int) -> Split:
    """Both learners take their seeds in order, so the order matters. Seed 0 keeps that of the files."""
    positives, negatives = map(list, examples)
    for side in (positives, negatives) if seed else ():
        random.Random(seed).shuffle(side)
    return positives, negatives


def folds_of(examples: Split, folds: int) -> Iterator[tuple[Split, Split]]:
    """Stratified folds that keep the examples' order. With one fold, the test set is the training set."""
    rng = random.Random(0)
    numbers = [rng.sample(range(len(side)), len(side)) for side in examples]
    for fold in range(folds):
        train, test = [
            tuple(
                [e for e, n in zip(side, order, strict=True) if folds == 1 or (n % folds == fold) == held_out]
                for side, order in zip(examples, numbers, strict=True)
            )
            for held_out in (False, True)
        ]
        yield train, test


def run_ours(stem: Path, train: Split, test: Split, settings: dict[str, ilp.Term]) -> tuple[float, float]:
    start = time.process_time()
    problem = ilp.read_problem(stem, settings)
    hypothesis = ilp.learn(problem.modes, *train, problem.background, problem.settings)
    return time.process_time() - start, accuracy(hypothesis.clauses, problem.background, *test)


def run_command(command: list[str], folder: Path) -> tuple[float, str]:
    """The CPU seconds that a whole command takes, and its output."""
    before = os.times()
    run = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    after = os.times()
    if run.returncode:
        raise SystemExit(f"{command[0]} failed in {folder}:\n{run.stderr[-1000:]}")
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, run.stdout


def aleph_command(aleph: Path, files: str, settings: dict[str, ilp.Term], then: str = "true") -> list[str]:
    """A command that reads `files` and learns, in `T` CPU seconds."""
    goal = (
        f"consult({ilp.show(str(aleph.resolve()))}), statistics(cputime, T0),"
        f"read_all({files}), set(verbosity, 0),"
        + "".join(f"set({name}, {ilp.show(value)})," for name, value in settings.items())
        + f"induce, statistics(cputime, T1), T is T1 - T0, {then}"
    )
    return ["swipl", "-q", "-g", goal, "-t", "halt"]


def run_aleph(
    aleph: Path, stem: Path, train: Split, test: Split, settings: dict[str, ilp.Term]
) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_examples(Path(folder, "train"), train)
        write_examples(Path(folder, "test"), test)

        def quoted(name: str) -> str:
            return ilp.show(str(Path(folder, name)))

        files = f"{ilp.show(stem.name)}, {quoted('train')}, {quoted('train')}"
        report = (
            f"test({quoted('test.f')}, noshow, P, _), test({quoted('test.n')}, noshow, N, _),"
            "format('~nresult ~w ~w ~w~n', [T, P, N])"
        )
        _, output = run_command(aleph_command(aleph, files, settings, report), stem.parent)
    result = re.findall(r"^result (\S+) (\d+) (\d+)$", output, re.MULTILINE)[0]
    return float(result[0]), (int(result[1]) + len(test[1]) - int(result[2])) / sum(map(len, test))


def name_of(stem: Path) -> str:
    return stem.parent.name if stem.name == "train" else stem.name


def compare(
    stems: Sequence[Path],
    aleph: Path | None,
    folds: int,
    orders: Sequence[int],
    settings: dict[str, ilp.Term],
) -> None:
    kind = "training" if folds == 1 else f"{folds}-fold"
    print(
        f"| Problem | CPU s | Aleph CPU s | Ratio | Accuracy ({kind}) | Aleph's |\n|---|---|---|---|---|---|"
    )
    for stem in stems:
        examples = read_examples(stem)
        splits = [split for seed in orders for split in folds_of(shuffled(examples, seed), folds)]
        seconds, right = np.mean([run_ours(stem, *split, settings) for split in splits], axis=0)
        theirs = ["", "", ""]
        if aleph:
            slower, also_right = np.mean(
                [run_aleph(aleph, stem, *split, settings) for split in splits], axis=0
            )
            theirs = [f"{slower:.2f}", f"{slower / seconds:.1f}×", f"{also_right:.3f}"]
        name = name_of(stem)
        print(
            f"| {name} | {seconds:.3f} | {theirs[0]} | {theirs[1]} | {right:.3f} | {theirs[2]} |", flush=True
        )


def compare_commands(stems: Sequence[Path], aleph: Path | None, settings: dict[str, ilp.Term]) -> None:
    print("\n| Whole command | CPU s | Aleph CPU s | Ratio |\n|---|---|---|---|")
    program = str(Path(sys.executable).with_name("gym-restructure"))
    options = [f"--set={name}={ilp.show(value)}" for name, value in settings.items()]
    for stem in stems:
        seconds, _ = run_command([program, "ilp", stem.name, *options], stem.parent)
        theirs = ["", ""]
        if aleph:
            slower, _ = run_command(aleph_command(aleph, ilp.show(stem.name), settings), stem.parent)
            theirs = [f"{slower:.2f}", f"{slower / seconds:.1f}×"]
        print(f"| {name_of(stem)} | {seconds:.2f} | {theirs[0]} | {theirs[1]} |", flush=True)


def scale() -> None:
    print("\n| Examples in memory | CPU s | Rules | Errors |\n|---|---|---|---|")
    for name, build in {
        "400 situations, 12 blocks": lambda: (BLOCK_MODES, blocks_examples(12, 400)),
        "100,000 situations, 8 blocks": lambda: (BLOCK_MODES, blocks_examples(8, 100_000)),
        "100,000 situations, 4 numbers": lambda: box_examples(4, 100_000),
        "100,000 situations, 300 numbers": lambda: box_examples(300, 100_000),
        "100,000 situations, a number for each of 4 blocks": lambda: weight_examples(100_000),
    }.items():
        modes, examples = build()
        start = time.process_time()
        learned = ilp.learn(modes, *examples)
        seconds, errors = time.process_time() - start, learned.missed + learned.false_alarms
        print(f"| {name} | {seconds:.3f} | {len(learned.rules)} | {errors:g} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", type=Path)
    parser.add_argument("--aleph", type=Path, help="the path of aleph_orig.pl")
    parser.add_argument("--folds", type=int, default=1)
    parser.add_argument(
        "--orders", type=int, nargs="+", default=[0], help="seeds to shuffle the examples with"
    )
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    settings = {name: ilp.parse_term(value) for name, value in (item.split("=", 1) for item in args.set)}
    with tempfile.TemporaryDirectory() as folder:
        stems = args.problems or [Path(folder, "blocks")]
        if not args.problems:
            ilp.write_aleph(stems[0], BLOCK_MODES, *blocks_examples(6, 1000))
        compare(stems, args.aleph, args.folds, args.orders, settings)
        if args.folds == 1:
            compare_commands(stems, args.aleph, settings)
    if not args.problems:
        scale()


if __name__ == "__main__":
    main()
