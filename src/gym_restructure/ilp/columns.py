"""Finds the numbers of which each example has just one, to fit thresholds on them as arrays."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gym_restructure.ilp.head import Head
from gym_restructure.ilp.modes import NUMBER, Mode, Slot
from gym_restructure.ilp.thresholds import Bounds, as_number
from gym_restructure.prolog.terms import Struct, Term, Var, arguments, substitute

_VALUE = Var("Value")


class NumberTable:
    """The table of such numbers, with NaN where an example has none.

    Attributes:
        modes: The body modes that the table stands for.
    """

    def __init__(self, head: Head, modes: Sequence[Mode]) -> None:
        self.modes: set[Mode] = set()
        self._head = head
        # For each column, the literal that binds _VALUE, or a variable of the head.
        self._sources: list[Term] = []
        measured: dict[int, Term] = {}
        computed: list[NDArray[np.float64]] = []
        for mode in dict.fromkeys(modes):
            literal = self._reader(mode)
            if literal is None:
                continue
            if mode.functor in head.data.columns and arguments(literal) == (head.variables[0], _VALUE):
                measured[head.data.columns[mode.functor]] = literal
            elif (values := self._compute(literal)) is not None:
                computed.append(values)
                self._sources.append(literal)
            else:
                continue
            self.modes.add(mode)
        for variable, n in head.inputs.items():
            if head.slots[n].type == NUMBER:
                computed.append(
                    np.array([as_number(values[n]) if values else np.nan for values in head.values])
                )
                self._sources.append(variable)
        self._sources[:0] = [measured[column] for column in sorted(measured)]
        readings = head.data.readings
        self.table = readings if len(measured) == readings.shape[1] else readings[:, sorted(measured)]
        if computed:
            self.table = np.column_stack([self.table, *computed])

    def _reader(self, mode: Mode) -> Term | None:
        """The literal of a mode that takes nothing but inputs of the head, and gives one number."""
        args: list[Term] = []
        for slot in mode.slots:
            fitting = [variable for variable, n in self._head.inputs.items() if self._head.slots[n] == slot]
            if slot != Slot("-", NUMBER) and len(fitting) != 1:
                return None
            args.append(fitting[0] if fitting else _VALUE)
        return mode.fill(args) if args.count(_VALUE) == 1 else None

    def _compute(self, literal: Term) -> NDArray[np.float64] | None:
        head, data = self._head, self._head.data
        inputs = tuple(variable for variable in head.inputs if variable in arguments(literal))
        query, slots = head.query(literal, inputs), [head.inputs[variable] for variable in inputs]
        column = np.full(data.size, np.nan)
        fitting = [(n, values) for n, values in enumerate(head.values) if values is not None]
        calls = ((tuple([values[s] for s in slots]), data.situation(n, query.calls)) for n, values in fitting)
        for (n, _), answers in zip(fitting, query.answer_all(calls, 2), strict=True):
            if len(answers) > 1:
                return None
            if answers:
                column[n] = as_number(answers[0][0])
        return column

    def literals(self, box: Bounds) -> list[Term]:
        """The box as Prolog: each number is read, then compared."""
        literals = []
        for column in sorted({column for column, _ in box}):
            variable = source = self._sources[column]
            if isinstance(source, Struct):
                variable = Var(f"N{column}")
                literals.append(substitute(source, {_VALUE: variable}))
            for operator, upper in ((">=", False), ("<", True)):
                if (column, upper) in box:
                    literals.append(Struct(operator, (variable, box[column, upper])))
        return literals
