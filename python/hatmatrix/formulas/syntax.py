"""The code inside a term, read into a tree. It takes R's operators and Python's, in R's order.

Nothing here knows the data or runs anything. Each piece of the tree holds its own text in one
standard spelling, which reads back as the same tree and is the name that a term goes by. Python's
own parser will not do: it has no operator that binds as R's %% and %in% do.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from hatmatrix.errors import FormulaError
from hatmatrix.formulas.limits import MOST_CODE_LENGTH, MOST_NESTING, MOST_STEPS

TICKED = r"`(?:\\.|[^`\\])*`"
NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_TOKEN = re.compile(
    rf"""(?P<ticked>{TICKED}) | (?P<string>{STRING})
      | (?P<number>(?:[0-9]+(?:_[0-9]{{3}})*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?(?![\w.]))
      | (?P<word>[\w.]+)
      | (?P<symbol>%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|\S)""",
    re.VERBOSE | re.DOTALL,
)
_BRACKET = re.compile(rf"{TICKED}|{STRING}|[][(){{}}]", re.DOTALL)
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_RESPELT = {"^": "**", "&&": "&", "||": "|"}

# How tightly each operator binds.
_IF, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SPECIAL, _RANGE, _SIGN, _POWER, _ATOM = range(12)
_INFIX = {
    **dict.fromkeys(("|", "or"), _OR),
    **dict.fromkeys(("&", "and"), _AND),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">=", "in", "not in"), _COMPARE),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
    **dict.fromkeys(("%in%", "%%", "%/%"), _SPECIAL),
    ":": _RANGE,
    "**": _POWER,
}
_PREFIX = {"!": _NOT, "not": _NOT, "-": _SIGN, "+": _SIGN, "~": _SIGN}


@dataclass(frozen=True, slots=True)
class Syntax:
    """A piece of code. What `value` holds depends on its `kind`.

    constant: the number or text. word, column: the name, bare or quoted. operator: its symbol.
    call, method: the name. list, dict, lookup (x[0] or x.size, which are refused): nothing.
    """

    kind: str
    text: str
    value: Any = None
    operands: tuple["Syntax", ...] = ()
    options: tuple[tuple[str, "Syntax"], ...] = ()
    binding: int = _ATOM
    depth: int = 0

    def within(self, binding: int) -> str:
        """The text, in brackets if it binds less tightly than this."""
        return self.text if self.binding >= binding else f"({self.text})"

    def walk(self) -> Iterator["Syntax"]:
        yield self
        for inner in (*self.operands, *(value for _, value in self.options)):
            yield from inner.walk()


def read(code: str) -> Syntax:
    if len(code) > MOST_CODE_LENGTH:
        raise FormulaError(
            f"the term {brief(code)} is longer than the limit of {MOST_CODE_LENGTH:,} characters"
        )
    return _CodeReader(code).whole()


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    if _PLAIN_NAME.fullmatch(name) and name != "not":
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def as_term(code: str) -> str:
    """Code as one term of a formula: a call stands alone, and anything else goes in braces."""
    called = _PLAIN_NAME.match(code)
    if called and code.startswith("(", called.end()) and closing(code, called.end()) == len(code):
        return code
    return f"{{{code}}}"


def unquoted(ticked: str) -> str:
    return re.sub(r"\\([`\\])", r"\1", ticked[1:-1])


def brief(text: str) -> str:
    """As much of a user's text as a message needs."""
    return text if len(text) <= 200 else f"{text[:80]}...{text[-20:]}"


def closing(text: str, start: int) -> int | None:
    """The place after the bracket that closes the one at `start`, if any does."""
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in ("(", "[", "{")) - (match[0] in (")", "]", "}"))
        if not depth:
            return match.end()
    return None


class _CodeReader:
    def __init__(self, code: str) -> None:
        self._code, self._nesting = code, 0
        tokens = [(m.lastgroup or "", _RESPELT.get(m[0], m[0])) for m in _TOKEN.finditer(code)]
        # Reversed, so that the next is last.
        self._tokens = [("end", ""), ("end", ""), *reversed(tokens)]

    def whole(self) -> Syntax:
        tree = self._expression()
        if self._next():
            self._fail(f"{brief(self._next())!r} is out of place")
        return tree

    def _fail(self, problem: str) -> NoReturn:
        raise FormulaError(
            f"cannot read {brief(self._code)}: {problem}. A column name with spaces or symbols "
            "goes in backticks: `my column`"
        )

    def _next(self) -> str:
        return self._tokens[-1][1]

    def _take(self, symbol: str) -> bool:
        if found := self._next() == symbol:
            self._tokens.pop()
        return found

    def _expect(self, symbol: str) -> None:
        if not self._take(symbol):
            found = repr(brief(self._next())) if self._next() else "the end"
            self._fail(f"expected {symbol!r} before {found}")

    def _infix(self) -> str:
        """The next token as an operator, of which `not in` alone is two words."""
        return "not in" if self._next() == "not" and self._tokens[-2][1] == "in" else self._next()

    def _joined(
        self,
        kind: str,
        text: str,
        value: object,
        operands: Sequence[Syntax],
        binding: int = _ATOM,
        options: Sequence[tuple[str, Syntax]] = (),
    ) -> Syntax:
        inner = [*operands, *(option for _, option in options)]
        depth = 1 + max((piece.depth for piece in inner), default=0)
        if depth > MOST_STEPS:
            raise FormulaError(
                f"the term {brief(self._code)} has more than {MOST_STEPS} operations in a row, "
                "which is the limit; add it to the data as a column"
            )
        return Syntax(kind, text, value, tuple(operands), tuple(options), binding, depth)

    def _expression(self, least: int = _IF) -> Syntax:
        """As much as is joined by operators that bind at least this tightly."""
        self._nesting += 1
        if self._nesting > MOST_NESTING:
            raise FormulaError(
                f"the term {brief(self._code)} nests brackets or signs more than {MOST_NESTING} "
                "deep, which is the limit"
            )
        left = self._operand()
        while (binding := _INFIX.get(self._infix(), -1)) >= least:
            left = self._comparisons(left) if binding == _COMPARE else self._binary(left, binding)
        if least == _IF and self._take("if"):
            test = self._expression(_OR)
            self._expect("else")
            other = self._expression()
            text = f"{left.within(_OR)} if {test.within(_OR)} else {other.text}"
            left = self._joined("if", text, None, (test, left, other), _IF)
        self._nesting -= 1
        return left

    def _binary(self, left: Syntax, binding: int) -> Syntax:
        symbol = self._tokens.pop()[1]
        sides = (binding + 1, binding) if binding == _POWER else (binding, binding + 1)
        right = self._expression(sides[1])
        texts = [
            # Comparisons beside & and | get brackets, so that pandas users read them as R's do.
            side.within(_SUM if symbol in ("&", "|") and side.binding == _COMPARE else least)
            for side, least in zip((left, right), sides, strict=True)
        ]
        text = (":" if symbol == ":" else f" {symbol} ").join(texts)
        return self._joined("operator", text, symbol, (left, right), binding)

    def _comparisons(self, left: Syntax) -> Syntax:
        """1 < x < 4 is (1 < x) & (x < 4), but keeps its spelling."""
        links: list[Syntax] = []
        text = left.within(_SUM)
        while _INFIX.get(symbol := self._infix()) == _COMPARE:
            if links and any(piece.binding == _COMPARE for piece in left.walk()):
                # The middle is computed twice, so nesting would double the work at each level.
                self._fail("it chains comparisons of comparisons; use &")
            del self._tokens[-len(symbol.split()) :]
            right = self._expression(_SUM)
            text += f" {symbol} {right.within(_SUM)}"
            links.append(self._joined("operator", text, symbol, (left, right), _COMPARE))
            if len(links) == 2:
                links = [self._joined("operator", text, "&", links, _COMPARE)]
            left = right
        return links[0]

    def _operand(self) -> Syntax:
        binding = _PREFIX.get(symbol := self._next())
        # In log(not), it is a column.
        if binding is not None and self._tokens[-2][1] not in (")", ","):
            self._tokens.pop()
            operand = self._expression(binding)
            text = ("not " if symbol == "not" else symbol) + operand.within(binding)
            return self._joined("operator", text, symbol, (operand,), binding)
        tree = self._atom()
        while True:
            owner = tree.within(_ATOM)
            if self._take("["):
                items, _ = self._items("]")
                tree = self._joined("lookup", f"{owner}[{_listed(items)}]", None, (tree, *items))
            elif self._tokens[-1][0] == "word" and self._next().startswith("."):
                name = self._tokens.pop()[1][1:]
                if self._take("("):
                    tree = self._call("method", name, f"{owner}.{name}", (tree,))
                else:
                    tree = self._joined("lookup", f"{owner}.{name}", None, (tree,))
            else:
                return tree

    def _atom(self) -> Syntax:
        kind, token = self._tokens.pop()
        if kind == "ticked":
            return Syntax("column", token, unquoted(token))
        if kind in ("string", "number"):
            return self._constant(kind, token)
        if kind == "word":
            if not self._take("("):
                return Syntax("word", token, token)
            call = self._call("call", token, token, ())
            if token == "Q" and [type(inner.value) for inner in call.operands] == [str]:
                return Syntax("column", call.text, call.operands[0].value)
            return call
        if token == "(":
            first = self._expression()
            if not self._take(","):
                self._expect(")")
                return first
            items = [first, *self._items(")")[0]]
            text = f"({first.text},)" if len(items) == 1 else f"({_listed(items)})"
            return self._joined("list", text, None, items)
        if token == "[":
            items, _ = self._items("]")
            return self._joined("list", f"[{_listed(items)}]", None, items)
        if token != "{":
            self._fail(f"{token!r} is out of place" if token else "it ends too soon")
        return self._dictionary()

    def _constant(self, kind: str, token: str) -> Syntax:
        try:
            if kind == "string":
                with warnings.catch_warnings(action="ignore"):
                    value = ast.literal_eval(token.replace("\n", "\\n"))
            else:
                digits = token.removesuffix("L").replace("_", "")
                # Longer whole numbers are past every integer type.
                value = int(digits) if digits.isdecimal() and len(digits) <= 40 else float(digits)
        except (SyntaxError, ValueError):
            self._fail(f"{brief(token)} is not well formed")
        return Syntax("constant", "1e309" if value == float("inf") else repr(value), value)

    def _call(self, kind: str, name: str, head: str, owner: tuple[Syntax, ...]) -> Syntax:
        items, options = self._items(")", named=True)
        texts = [*(item.text for item in items), *(f"{key}={v.text}" for key, v in options)]
        text = f"{head}({', '.join(texts)})"
        return self._joined(kind, text, name, (*owner, *items), _ATOM, options)

    def _items(
        self, close: str, *, named: bool = False
    ) -> tuple[list[Syntax], list[tuple[str, Syntax]]]:
        items: list[Syntax] = []
        options: dict[str, Syntax] = {}
        while not self._take(close):
            if named and self._tokens[-1][0] == "word" and self._tokens[-2][1] == "=":
                key = self._next()
                if key in options:
                    self._fail(f"{key}= is given twice")
                del self._tokens[-2:]
                options[key] = self._expression()
            else:
                items.append(self._expression())
            if self._next() != close:
                self._expect(",")
        return items, list(options.items())

    def _dictionary(self) -> Syntax:
        items, texts = [], []
        while not self._take("}"):
            key = self._expression(_SIGN)
            self._expect(":")
            items += [key, self._expression()]
            texts.append(f"{key.within(_SIGN)}: {items[-1].text}")
            if self._next() != "}":
                self._expect(",")
        return self._joined("dict", f"{{{', '.join(texts)}}}", None, items)


def _listed(items: Sequence[Syntax]) -> str:
    return ", ".join(item.text for item in items)
