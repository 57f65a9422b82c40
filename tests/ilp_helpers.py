"""Small problems with known answers, and a plain SWI-Prolog process to check results against."""

import random
import subprocess

from gym_restructure.ilp import Example, Struct, parse_clauses, parse_modes, parse_term

FAIL = parse_term("fail(s)")
HEAD = parse_modes("modeh(1, fail(+state)).")
BODY = parse_modes("""
    modeb(*, stack(-block, -block, +state)).   modeb(*, putdown(-block, +state)).
    modeb(*, on(-block, -block, +state)).      modeb(*, ontable(-block, +state)).
    modeb(*, clear(-block, +state)).           modeb(1, (+block) = (#block)).
""")
ABOVE = parse_clauses("above(X,Y,S) :- on(X,Y,S).  above(X,Y,S) :- on(Z,Y,S), above(X,Z,S).")


def facts(text):
    return tuple(clause.head for clause in parse_clauses(text))


def texts(hypothesis):
    return [str(clause) for clause in hypothesis.clauses]


def situations(count, blocks=5, seed=0):
    """The facts of random towers and a random move."""
    rng = random.Random(seed)
    for _ in range(count):
        towers = []
        for block in rng.sample("abcdefghijkl"[:blocks], blocks):
            if towers and rng.random() < 0.6:
                rng.choice(towers).append(block)
            else:
                towers.append([block])
        rows = [("ontable", tower[0]) for tower in towers] + [("clear", tower[-1]) for tower in towers]
        rows += [("on", tower[n + 1], tower[n]) for tower in towers for n in range(len(tower) - 1)]
        source, target = rng.choice(towers)[-1], rng.choice(towers)[-1]
        rows.append(("putdown", source) if source == target else ("stack", source, target))
        yield tuple(Struct(name, (*args, "s")) for name, *args in sorted(rows))


def lifted_block(situation):
    """The block that is about to go from one block onto another, if any."""
    moved = situation[-1].args[0]
    is_on_block = Struct("ontable", (moved, "s")) not in situation
    return moved if situation[-1].functor == "stack" and is_on_block else None


def labelled(all_facts, is_positive):
    positives, negatives = [], []
    for situation in all_facts:
        (positives if is_positive(situation) else negatives).append(Example(FAIL, situation))
    return positives, negatives


def run_prolog(folder, program, goal):
    """What `goal` prints in a fresh SWI-Prolog that has consulted `program`."""
    path = folder / "program.pl"
    path.write_text(
        f":- encoding(utf8).\n:- style_check(-singleton), style_check(-discontiguous).\n{program}\n", "utf-8"
    )
    command = ["swipl", "-q", "-g", goal, "-t", "halt", str(path)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout
