"""Proves goals in SWI-Prolog, through pyswip.

Nothing is consulted. Clauses are written from parsed terms into a module of their own, and each predicate
that is not in `library.BUILT_IN` is renamed on the way. So a rule can reach no other part of SWI-Prolog,
and facts may be called `open` or `length`.
"""

import atexit
import functools
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from gym_restructure.prolog.arithmetic import COMPARISONS
from gym_restructure.prolog.floats import marked_row
from gym_restructure.prolog.library import map_calls
from gym_restructure.prolog.parser import Reader
from gym_restructure.prolog.program import FactIndex, Program, Row
from gym_restructure.prolog.recursion import tabled_cycles
from gym_restructure.prolog.terms import Clause, Struct, Term, Var, arguments, most_general, show, signature

MAX_INFERENCES = 3_000_000
MAX_SECONDS = 5
MAX_BYTES = 128 * 2**20
_MAX_MODULES = 32
_PREFIX = "user "
# The built-ins of which bridge.pl has a version that cannot run away within one inference.
_BOUNDED = {"is", *COMPARISONS, "sum_list", "sumlist", "max_list", "min_list", "aggregate_all"}
_BOUNDED |= {"atom_concat", "atomic_list_concat"}

# pyswip crashes if two queries are open at once.
_LOCK = threading.Lock()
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
    quoted = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", " ")
    (result,) = _engine().query(f"gym_restructure_bridge:serve('{quoted}', Reply)")
    lines = str(result["Reply"]).split("\n")[:-1]
    if lines and lines[-1].startswith("!"):
        cause = lines[-1][1:].replace(_PREFIX, "")
        if cause.startswith("resource_error"):
            raise ValueError(
                f"A proof did not end within {MAX_INFERENCES} inferences, {MAX_SECONDS} s and "
                f"{MAX_BYTES >> 20} MB; look for a rule that makes ever new terms or ever larger numbers."
            )
        raise ValueError(f"A rule cannot be evaluated: SWI-Prolog reports {cause[:200]}.")
    return lines


def _prefixed(prefix: str, goal: Term) -> Term:
    return Struct(prefix + goal.functor, goal.args) if arguments(goal) else prefix + signature(goal)[0]


def _renamed(goal: Term, program: Program) -> Term:
    def rename(call: Term) -> Term:
        key = signature(call)
        if not program.is_built_in(key):
            return _prefixed(_PREFIX, call)
        return _prefixed("bounded ", call) if key[0] in _BOUNDED else call

    return map_calls(goal, program.is_built_in, rename)


def _tuple(values: Sequence[Term]) -> str:
    return "t(" + ",".join([show(value, 999) for value in values]) + ")" if values else "t"


class PrologQuery:
    """One goal over the part of a program that it can reach."""

    def __init__(self, program: Program, goal: Term, inputs: Sequence[Var], outputs: Sequence[Var]) -> None:
        self._own = sorted(key for key in program.reachable(goal) if not program.is_built_in(key))
        cycles, clauses = tabled_cycles(program, self._own), []
        for key in self._own:
            prefix = "recursive " if key in cycles else _PREFIX
            for head, body in program.clauses.get(key, ()):
                clauses.append(Clause(_prefixed(prefix, head), tuple(_renamed(g, program) for g in body)))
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
        self._query = (
            f"query({_tuple(inputs)},{_tuple(outputs)},{show(_renamed(goal, program), 999)},{searches})"
        )
        with _LOCK:
            _engine()

    def _module(self) -> str:
        if self._source not in _MODULES:
            if len(_MODULES) < _MAX_MODULES:
                free = (f"knowledge_{n}" for n in range(_MAX_MODULES))
                module = next(name for name in free if name not in _MODULES.values())
            else:
                _, module = _MODULES.popitem(last=False)
            _request(f"clear({module}). " + self._source.replace("\0", module))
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
        # In batches, since each request costs more than a small proof, and Ctrl-C acts only between them.
        remaining = iter(calls)
        while batch := list(islice(remaining, 256)):
            yield from self._answer_batch(batch, wanted)

    def _answer_batch(self, calls: list[tuple[Row, FactIndex]], wanted: int) -> list[list[Row]]:
        limits = f"limits({MAX_INFERENCES},{MAX_SECONDS},{MAX_BYTES})"
        with _LOCK:
            module, requests = self._module(), []
            for _, group in groupby(calls, key=lambda call: id(call[1])):
                rows, situations = zip(*group, strict=True)
                facts, inputs = self._facts(situations[0]), ",".join(map(_tuple, rows))
                requests.append(f"prove({module},[{facts}],{self._query},[{inputs}],{wanted},{limits}). ")
            lines = _request("".join(requests))
        parsed = {
            line: [marked_row(arguments(answer)) for answer in Reader(line, "SWI-Prolog's answer")]
            for line in set(lines)
        }
        return [parsed[line] for line in lines]
