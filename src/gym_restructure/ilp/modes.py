"""Mode declarations, which say what a clause may contain (Muggleton 1995; Matsui et al., appendix)."""

from collections.abc import Iterable
from typing import NamedTuple

from gym_restructure.prolog.parser import Reader
from gym_restructure.prolog.terms import Struct, Term, Var, leaves, map_leaves, show, signature, substitute

NUMBER = "number"
"""The type whose values get learned thresholds."""


class Slot(NamedTuple):
    """An argument of a mode, of some `type`. Its `sign` is `+` (input), `-` (output) or `#` (constant)."""

    sign: str
    type: str


class Mode(NamedTuple):
    """A literal that a clause may have in its head or its body.

    Attributes:
        template: The literal, with a `Slot` wherever a variable or a constant goes.
        recall: How many answers to one call enter the bottom clause. None means all of them.
        head: Whether this is a `modeh` rather than a `modeb`.
    """

    template: Term
    recall: int | None = None
    head: bool = False

    @property
    def functor(self) -> str:
        return signature(self.template)[0]

    @property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(leaf for leaf in leaves(self.template) if isinstance(leaf, Slot))

    def fill(self, values: Iterable[Term]) -> Term:
        """The literal that has `values` in the slots."""
        remaining = iter(values)
        return map_leaves(self.template, lambda leaf: next(remaining) if type(leaf) is Slot else leaf)

    def __str__(self) -> str:
        # Slots are not terms, so each is written as a variable that no text contains, then replaced.
        marker = "Slot"
        while marker in repr(substitute(self.template, dict.fromkeys(self.slots, 0))):
            marker += "x"
        text = show(self.fill(Var(marker) for _ in self.slots), 999)
        bracket = text.startswith(marker)  # An operand of an infix operator.
        first, *pieces = text.split(marker)
        for slot, piece in zip(self.slots, pieces, strict=True):
            written = slot.sign + show(slot.type, 0)
            first += (f"({written})" if bracket else written) + piece
        return f":- mode{'h' if self.head else 'b'}({self.recall or '*'},{first})."


def mode_from_term(term: Term, reader: Reader) -> Mode:
    """Interpret `modeh(Recall, Template)` or `modeb(Recall, Template)`, the term that `reader` read last."""
    if not isinstance(term, Struct) or term.functor not in ("modeh", "modeb") or len(term.args) > 2:
        raise reader.error("expected modeh(Recall, Literal) or modeb(Recall, Literal).")
    recall, template = term.args[0] if len(term.args) == 2 else "*", _with_slots(term.args[-1])
    if recall != "*" and not (isinstance(recall, int) and recall > 0):
        raise reader.error(f"a mode's recall is a positive integer or *, not {show(recall)}.")
    if not isinstance(template, (str, Struct)) or any(isinstance(leaf, Var) for leaf in leaves(template)):
        raise reader.error("a mode is a literal with +type, -type or #type as its arguments.")
    return Mode(template, recall if isinstance(recall, int) else None, term.functor == "modeh")


def _with_slots(term: Term) -> Term:
    if not isinstance(term, Struct):
        return term
    if term.functor in ("+", "-", "#") and len(term.args) == 1:
        kind = term.args[0]
        return Slot(term.functor, kind if isinstance(kind, str) else show(kind))
    return Struct(term.functor, tuple([_with_slots(argument) for argument in term.args]))


def parse_modes(text: str) -> list[Mode]:
    """Read the mode declarations in `text`. The `:-` before each is optional.

    Example:
        >>> (mode,) = parse_modes(":- modeb(*, on(-block, +block, +state)).")
        >>> mode.functor, [slot.sign for slot in mode.slots]
        ('on', ['-', '+', '+'])
    """
    reader = Reader(text)
    return [
        mode_from_term(term.args[0] if isinstance(term, Struct) and term.functor == ":-" else term, reader)
        for term in reader
    ]
