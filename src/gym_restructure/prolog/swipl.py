"""Proves goals in SWI-Prolog, through pyswip.

Nothing is consulted. Clauses are written from parsed terms into a module of their own, and each predicate
that is not in `library.BUILT_IN` is renamed on the way. So a rule can reach no other part of SWI-Prolog,
and facts may be called `open` or `length`.
"""

import atexit
import functools
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from gym_restructure.prolog import limits
from gym_restructure.prolog.arithmetic import COMPARISONS
from gym_restructure.prolog.floats import marked_row
from gym_restructure.prolog.library import map_calls
from gym_restructure.prolog.limits import ProofError
from gym_restructure.prolog.parser import Reader
from gym_restructure.prolog.program import FactIndex, Program, Row, indicator
from gym_restructure.prolog.recursion import tabled_cycles
from gym_restructure.prolog.terms import (
    DISJUNCTIONS,
    Clause,
    Struct,
    Term,
    Var,
    arguments,
    most_general,
    show,
    signature,
)

_MAX_MODULES = 32
_PREFIX = "user "
# The built-ins of which bridge.pl has a version that cannot run away within one inference.
_BOUNDED = {
    "sum_list",
    "sumlist",
    "max_list",
    "min_list",
    "aggregate_all",
    "atom_concat",
    "atomic_list_concat",
}
_ARITHMETIC = {"is", *COMPARISONS}

# pyswip crashes if two queries are open at once.
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child could neither finish another thread's proof nor start its own.
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)
# The module that holds each program; least recently used first.
_MODULES: OrderedDict[str, str] = OrderedDict()


@functools.cache
def _engine() -> Any:
    exit_function, is_ours = sys.exit, "pyswip" not in sys.modules
    try:
        from pyswip import Prolog, core
    except Exception as error:
        raise ImportError(
            "These rules need SWI-Prolog (they use recursion, -> or a library predicate). Install it with "
            f"`apt install swi-prolog-nox` or `brew install swi-prolog`. Loading it failed with: {error}"
        ) from error
    finally:
        sys.exit = exit_function  # pyswip replaces it.
    if is_ours:  # There is nothing to save, and the clean-up waits in vain for the engines of ended threads.
        atexit.unregister(core.cleanupProlog)
    source = show(Path(__file__).with_name("bridge.pl").read_text(encoding="utf-8"))
    list(Prolog.query(f"open_string({source}, _In), load_files(bridge, [stream(_In)]), close(_In)"))
    return Prolog


def _request(text: str) -> list[str]:
    """The lines of the reply. An error ends it with a line that starts with `!`."""
    quoted = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", " ")
    (result,) = _engine().query(f"gym_restructure_bridge:serve('{quoted}', Reply)")
    return str(result["Reply"]).split("\n")[:-1]


def _prefixed(prefix: str, goal: Term) -> Term:
    return Struct(prefix + goal.functor, goal.args) if arguments(goal) else prefix + signature(goal)[0]


def _renamed(goal: Term, program: Program, culprit: str) -> Term:
    def rename(call: Term) -> Term:
        key = signature(call)
        if not program.is_built_in(key):
            return _prefixed(_PREFIX, call)
        if key in DISJUNCTIONS:
            # Limits are checked at calls, and a search among unifications alone would make none.
            return Struct(";", (call.args[0], Struct(",", ("counted", call.args[1]))))
        if key[0] in _ARITHMETIC:
            return Struct("bounded " + key[0], (culprit, *call.args))
        return _prefixed("bounded ", call) if key[0] in _BOUNDED else call

    return map_calls(goal, program.is_built_in, rename)


def _tuple(values: Sequence[Term]) -> str:
    return "t(" + ",".join([show(value, 999) for value in values]) + ")" if values else "t"


class PrologQuery:
    """One goal over the part of a program that it can reach."""

    def __init__(
        self,
        program: Program,
        goal: Term,
        inputs: Sequence[Var],
        outputs: Sequence[Var],
        max_inferences: int | None,
    ) -> None:
        self._asked, self._max_inferences = indicator(goal), max_inferences
        self._own = sorted(key for key in program.reachable(goal) if not program.is_built_in(key))
        cycles, clauses = tabled_cycles(program, self._own), []
        for key in self._own:
            prefix = "recursive " if key in cycles else _PREFIX
            for head, body in program.clauses.get(key, ()):
                goals = tuple([_renamed(literal, program, indicator(head)) for literal in body])
                clauses.append(Clause(_prefixed(prefix, head), goals))
            if key in cycles:
                call = most_general(key)
                through_bridge = Struct("recursive", (cycles[key], _prefixed(prefix, call)))
                clauses.append(Clause(_prefixed(_PREFIX, call), (through_bridge,)))
        declared = ",".join(f"{show(_PREFIX + name)}/{arity}" for name, arity in self._own)
        requests = [f"create(\0,[{declared}]). ", *(f"add(\0,({str(c)[:-1]})). " for c in clauses)]
        self._source = "".join(requests)
        # Prolog's own search comes first, so that tabling changes no answer of a proof that ends without it.
        # It also comes last, for a rule that lists infinitely many answers of which a few are wanted.
        searches = "[watching([]),tabling(none),plain]" if cycles else "[plain]"
        asked = show(_renamed(goal, program, self._asked), 999)
        self._query = f"query({_tuple(inputs)},{_tuple(outputs)},{asked},{searches})"
        with _LOCK:
            _engine()

    def _bounds(self) -> tuple[int, float, int]:
        return self._max_inferences or limits.MAX_INFERENCES, limits.MAX_SECONDS, limits.MAX_BYTES

    def _check(self, lines: list[str]) -> None:
        if not lines or not lines[-1].startswith("!"):
            return
        culprit, _, cause = lines[-1][1:].replace(_PREFIX, "").rpartition("\t")
        if cause.startswith("resource_error"):
            inferences, seconds, size = self._bounds()
            raise ProofError(
                f"A proof of {self._asked} did not end within {inferences:,} inferences, {seconds} s and "
                f"{size >> 20} MB; look for a rule that makes ever new terms or ever larger numbers."
            )
        raise ProofError(
            f"A rule for {culprit or self._asked} cannot be evaluated: SWI-Prolog reports {cause[:200]}."
        )

    def _module(self) -> str:
        if self._source not in _MODULES:
            if len(_MODULES) < _MAX_MODULES:
                free = (f"knowledge_{n}" for n in range(_MAX_MODULES))
                module = next(name for name in free if name not in _MODULES.values())
            else:
                _, module = _MODULES.popitem(last=False)
            self._check(_request(f"clear({module}). " + self._source.replace("\0", module)))
            _MODULES[self._source] = module
        _MODULES.move_to_end(self._source)
        return _MODULES[self._source]

    def _facts(self, situation: FactIndex) -> str:
        return ",".join(
            show(_PREFIX + name) + _tuple(row)[1:]
            for name, arity in self._own
            for row in situation.get(name, ())
            if len(row) == arity
        )

    def answer(self, values: Row, situation: FactIndex, wanted: int) -> list[Row]:
        return self._answer_batch([(values, situation)], wanted)[0]

    def answer_all(self, calls: Iterable[tuple[Row, FactIndex]], wanted: int) -> Iterator[list[Row]]:
        # In batches, since each request costs more than a small proof.
        remaining, batch = iter(calls), list[tuple[Row, FactIndex]]()
        while batch := batch + list(islice(remaining, 256 - len(batch))):
            answers = self._answer_batch(batch, wanted)
            batch = batch[len(answers) :]
            yield from answers

    def _answer_batch(self, calls: list[tuple[Row, FactIndex]], wanted: int) -> list[list[Row]]:
        """Answer one call or more. Ctrl-C acts only between requests, so a slow one stops early."""
        bounds = f"limits{self._bounds()}"
        with _LOCK:
            module, requests = self._module(), []
            for _, group in groupby(calls, key=lambda call: id(call[1])):
                rows, situations = zip(*group, strict=True)
                facts, inputs = self._facts(situations[0]), ",".join(map(_tuple, rows))
                requests.append(f"prove({module},[{facts}],{self._query},[{inputs}],{wanted},{bounds}). ")
            lines = _request("".join(requests))
        self._check(lines)
        parsed = {
            line: [marked_row(arguments(answer)) for answer in Reader(line, "SWI-Prolog's answer")]
            for line in set(lines)
        }
        if any(len(answers) > limits.MAX_ANSWERS for answers in parsed.values()):
            raise limits.too_many_answers(self._asked)
        return [parsed[line] for line in lines]
