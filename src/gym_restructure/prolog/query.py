"""Chooses who proves a goal: Python where it can, SWI-Prolog otherwise."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gym_restructure.prolog.limits import MAX_ANSWERS
from gym_restructure.prolog.native import NeedsProlog, compile_query
from gym_restructure.prolog.program import FactIndex, Program, Row
from gym_restructure.prolog.swipl import PrologQuery
from gym_restructure.prolog.terms import Term, Var

ALL_ANSWERS = MAX_ANSWERS + 1


class Query:
    """A goal, prepared for many calls with different values of its `inputs`.

    Attributes:
        answer: `answer(input values, situation, most answers)` lists the values of `outputs` in each proof.
        calls: The predicates that a proof may call.
    """

    answer: Callable[[Row, FactIndex, int], list[Row]]

    def __init__(
        self,
        program: Program,
        goal: Term,
        inputs: Sequence[Var],
        outputs: Sequence[Var],
        max_inferences: int | None = None,
    ) -> None:
        self.calls = program.reachable(goal)
        self._prolog = None
        try:
            self.answer = compile_query(program, goal, inputs, outputs)
        except NeedsProlog:
            prolog = self._prolog = PrologQuery(program, goal, inputs, outputs, max_inferences)
            self.answer = prolog.answer

    def answer_all(self, calls: Iterable[tuple[Row, FactIndex]], wanted: int) -> Iterator[list[Row]]:
        """The answers to each call. Calls are taken as they are needed, since situations take memory."""
        if self._prolog:
            return self._prolog.answer_all(calls, wanted)
        answer = self.answer
        return (answer(values, situation, wanted) for values, situation in calls)
