"""Reads Prolog text into terms. Reading runs nothing."""

import re
import sys
from collections.abc import Iterator

from gym_restructure.prolog.flat_facts import flat_fact_reader
from gym_restructure.prolog.terms import (
    INFIX,
    NIL,
    PREFIX,
    Clause,
    Struct,
    Term,
    Var,
    make_list,
    signature,
    unchain,
)

MAX_DEPTH = 200
"""How deeply a term may nest. Each item of a list is one level."""
MAX_TOKENS = 100_000
"""How long one clause may be."""

_LAYOUT = r"(?:\s+|%[^\r\n]*|/\*.*?\*/)"
_ESCAPE = r"\\(?:x[0-9a-fA-F]+\\?|[0-7]+\\?|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|\r\n|.)"
_SKIP = re.compile(_LAYOUT, re.DOTALL)
_TOKEN = re.compile(
    rf"""(?P<code>0'(?:{_ESCAPE}|''|[^'\\]))
    |(?P<number>0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+|[1-9][0-9]?'[0-9a-zA-Z]+|[0-9]+(?:_[0-9]+)+
        |[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)
    |(?P<word>[^\W\d]\w*)
    |(?P<quoted>'(?:[^'\\\r\n]|''|\\x[0-9a-fA-F]+\\|\\[0-7]+\\|\\\r\n|\\[^x0-7]){{0,20000}}'
        |"(?:[^"\\\r\n]|""|\\.){{0,20000}}")
    |(?P<end>[.?](?=\s|%|\Z))
    |(?P<comment>/\*)
    |(?P<symbol>[-+*/\\^<>=~:.?@\#&$]+|[!;])
    |(?P<punctuation>[()\[\]{{}},|])""",
    re.VERBOSE | re.DOTALL,
)
_CONTROL_CHARACTERS = dict(zip("abefnrstv", "\a\b\x1b\f\n\r \t\v", strict=True))


class Reader:
    """Iterates over the terms of a text, each ended by a full stop or by Progol's question mark."""

    def __init__(self, text: str, source: str = "") -> None:
        self._text, self._source = text.removeprefix("\ufeff"), source
        self.infix, self.prefix = dict(INFIX), dict(PREFIX)
        self._start = 0  # Of the token or term that an error would be about.
        self._tokens: list[tuple[str, str, int]] = []  # Kind, text and offset; the next one is last.

    def error(self, cause: str) -> ValueError:
        """An error about the term read last, with its file and line."""
        line = len(re.findall(r"\r\n|\r|\n", self._text[: self._start])) + 1
        return ValueError(
            f"{self._source}, line {line}: {cause}" if self._source else f"Line {line}: {cause}"
        )

    def __iter__(self) -> Iterator[Term]:
        text, position, read_flat_fact = self._text, 0, flat_fact_reader(self._text)
        while True:
            if found := read_flat_fact(position):
                fact, self._start, position = found
                yield fact
            elif layout := _SKIP.match(text, position):
                position = layout.end()
            elif position == len(text):
                return
            else:
                start, position = position, self._tokenise(position)
                term = self._sentence()
                self._start = start
                yield term

    def _tokenise(self, position: int) -> int:
        text, start = self._text, position
        tokens: list[tuple[str, str, int]] = []
        while not tokens or tokens[-1][0] != "end":
            while layout := _SKIP.match(text, position):
                position = layout.end()
            self._start = position
            match = _TOKEN.match(text, position)
            if position == len(text) or len(tokens) > MAX_TOKENS:
                self._start = start
                too_long = f"this clause is longer than {MAX_TOKENS} tokens."
                raise self.error("this clause has no full stop." if position == len(text) else too_long)
            if not match:
                quote = text[position] in "'\""
                raise self.error(
                    "a quote is not closed within its line or 20000 characters."
                    if quote
                    else f"unexpected {text[position]!r}."
                )
            if match.lastgroup == "comment":
                raise self.error("a /* comment is not closed.")
            tokens.append((match.lastgroup or "", match[0], position))
            position = match.end()
        self._tokens = tokens[::-1]
        return position

    def _sentence(self) -> Term:
        may_be_deep = len(self._tokens) > MAX_DEPTH
        term = self._term(1200, 0)
        if self._tokens[-1][0] != "end":
            raise self._unexpected("an operator or a full stop")
        if may_be_deep:
            is_rule = isinstance(term, Struct) and term.functor == ":-"
            level = [term.args[0], *unchain(term.args[-1], ",")] if is_rule else [term]
            for _ in range(MAX_DEPTH + 1):
                level = [argument for item in level if type(item) is Struct for argument in item.args]
            if level:
                raise self._too_deep()
        return term

    def _too_deep(self) -> ValueError:
        return self.error(f"a term is nested over {MAX_DEPTH} deep, or a list has over {MAX_DEPTH} items.")

    def _unexpected(self, wanted: str) -> ValueError:
        _, text, self._start = self._tokens[-1]
        return self.error(f"expected {wanted} but found {text[:40]!r}.")

    def _accept(self, text: str) -> bool:
        found = self._tokens[-1][1] == text
        if found:
            self._tokens.pop()
        return found

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(repr(text))

    def _term(self, limit: int, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise self._too_deep()
        left, left_priority = self._operand(limit, depth + 1)
        while (name := self._tokens[-1][1]) in self.infix and self._tokens[-1][0] != "end":
            priority, kind = self.infix[name]
            if priority > limit or left_priority > priority - (kind != "yfx"):
                break
            operands = [left]
            self._tokens.pop()
            # A loop, so that a long body is not a deep recursion.
            while True:
                operands.append(self._term(priority - (kind != "xfy" or name == ","), depth + 1))
                if name != "," or not self._accept(","):
                    break
            left, left_priority = operands.pop(), priority
            while operands:
                left = Struct(name, (operands.pop(), left))
        return left

    def _operand(self, limit: int, depth: int) -> tuple[Term, int]:
        kind, text, start = self._tokens[-1]
        if kind == "end" or (kind == "punctuation" and text not in "([{"):
            raise self._unexpected("a term")
        self._tokens.pop()
        self._start = start
        if kind in ("number", "code"):
            return self._number(kind, text), 0
        if kind == "punctuation":
            term = self._bracketed(text, depth)
            if text == "(" or term not in (NIL, "{}") or not self._accept("("):
                return term, 0
            return self._compound(term, depth), 0
        if kind == "word" and (text[0] == "_" or text[0].isupper()):
            return Var(text), 0
        name = self._unquote(text[1:-1], text[0]) if kind == "quoted" else text
        next_kind, next_text, next_start = self._tokens[-1]
        if next_start == start + len(text):
            if self._accept("("):
                return self._compound(name, depth), 0
            if text == "-" and next_kind in ("number", "code"):
                return -self._number(*self._tokens.pop()[:2]), 0
        ends_here = next_kind == "end" or next_text in (")", "]", "}", "|")
        if text in self.prefix and not ends_here and self._operand_follows(text):
            priority, form = self.prefix[text]
            operand = self._term(min(priority - (form == "fx"), limit), depth)
            return Struct(name, (operand,)), min(priority, limit)
        return name, 0

    def _operand_follows(self, operator: str) -> bool:
        """Whether a prefix operator applies to what comes next, or is an atom before an infix one."""
        (_, following, following_start), (_, text, start) = self._tokens[-2:]
        if text not in self.infix or (
            following == "(" and following_start == start + len(text) and text != ","
        ):
            return True
        if following in self.infix and text != "," and text not in self.prefix:
            raise self.error(f"'{operator} {text} {following}' is ambiguous; put brackets round the atom.")
        return text in self.prefix

    def _bracketed(self, opening: str, depth: int) -> Term:
        if opening == "[":
            if self._accept("]"):
                return NIL
            term = make_list(self._arguments(depth), self._term(999, depth) if self._accept("|") else NIL)
            self._expect("]")
            return term
        if opening == "{" and self._accept("}"):
            return "{}"
        term = self._term(1200, depth)
        self._expect(")" if opening == "(" else "}")
        return term if opening == "(" else Struct("{}", (term,))

    def _compound(self, name: str, depth: int) -> Struct:
        args = self._arguments(depth)
        self._expect(")")
        return Struct(name, tuple(args))

    def _arguments(self, depth: int) -> list[Term]:
        items = [self._term(999, depth)]
        while self._accept(","):
            items.append(self._term(999, depth))
        return items

    def _number(self, kind: str, text: str) -> float:
        if kind == "code":
            return ord(self._unquote(text[2:], "'") or "\n")
        if len(text) <= 1100:  # Enough for any number within the range of a float, even in binary.
            try:
                value = _read_number(text)
            except ValueError:
                raise self.error(f"{text[:40]} is not a number in that base.") from None
            if value <= sys.float_info.max:
                return value
        raise self.error(f"the number {text[:40]} is too large.")

    def _unquote(self, text: str, quote: str) -> str:
        def unescape(match: re.Match[str]) -> str:
            code = match[0][1:]
            if code in ("\\", "'", '"', "`"):
                return code
            if code[0] in "\r\n":
                return ""
            if code in _CONTROL_CHARACTERS:
                return _CONTROL_CHARACTERS[code]
            try:
                digits = code.rstrip("\\")
                return chr(int(digits[1:], 16) if code[0] in "xuU" else int(digits, 8))
            except ValueError, OverflowError:
                raise self.error(f"unknown escape {match[0][:12]} in quotes.") from None

        return re.sub(f"{quote * 2}|{_ESCAPE}", unescape, text, flags=re.DOTALL)

    def clause(self, term: Term) -> Clause:
        """View the term read last as a clause."""
        body: tuple[Term, ...] = ()
        if type(term) is Struct and term.functor[:1].isalpha():
            return tuple.__new__(Clause, (term, body))
        if isinstance(term, Struct) and signature(term) == (":-", 2):
            term, body = term.args[0], tuple(unchain(term.args[1], ","))
        if not isinstance(term, (str, Struct)):
            raise self.error(f"a clause starts with a name, not with {term}.")
        if signature(term) in ((":-", 1), ("?-", 1)):
            raise self.error("expected a fact or a rule, but found a directive, and none is ever run.")
        if signature(term) in _NOT_HEADS:
            raise self.error(
                f"expected a fact or a rule, but found a term built with {signature(term)[0]!r}."
            )
        if any(isinstance(literal, (int, float)) for literal in body):
            raise self.error("a number cannot be a goal.")
        return Clause(term, body)


def _read_number(text: str) -> float:
    base, quote, digits = text.partition("'")
    if quote:
        return int(digits, int(base))
    if text[:2] in ("0x", "0o", "0b"):
        return int(text, 0)
    return int(text) if text.replace("_", "").isdigit() else float(text)


_NOT_HEADS = {(name, 2) for name in (",", ";", "|", "->", "-->", ":-", ":", "=", "[|]")}


def parse_term(text: str) -> Term:
    """Read one term from a `text` without a full stop.

    Example:
        >>> parse_term("on(a, X)")
        Struct(functor='on', args=('a', Var(name='X')))
    """
    terms = list(Reader(text + "\n."))
    if len(terms) != 1:
        raise ValueError(f"Expected one term but found {len(terms)} in {text[:60]!r}.")
    return terms[0]


def parse_clauses(text: str) -> list[Clause]:
    """Read the facts and rules in `text`. A directive is an error, unless it only declares things.

    Example:
        >>> [len(clause.body) for clause in parse_clauses("bird(owl). flies(X) :- bird(X).")]
        [0, 1]
    """
    reader = Reader(text)
    return [reader.clause(term) for term in reader if not is_declaration(term)]


_DECLARATIONS = {"dynamic", "discontiguous", "multifile", "style_check", "use_module", "encoding"}


def is_declaration(term: Term) -> bool:
    """Whether `term` is a directive that tells a Prolog system something of no consequence here."""
    if not isinstance(term, Struct) or signature(term) != (":-", 1):
        return False
    return all(isinstance(goal, Struct) and _only_declares(goal) for goal in unchain(term.args[0], ","))


def _only_declares(goal: Struct) -> bool:
    if goal.functor == "table":  # But `table path(_,_,min)` changes the answers.
        return all(isinstance(name, Struct) and name.functor == "/" for name in unchain(goal.args[0], ","))
    return goal.functor in _DECLARATIONS
