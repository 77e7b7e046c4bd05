"""Reads linear equations in the coefficients, such as ``x1 = x2, 2*x3 + x:z = -1e-3``.

    equations = equation {("," | ";") equation}
    equation  = sum {"=" sum}
    sum       = product {("+" | "-") product}
    product   = factor {("*" | "/") factor}
    factor    = {"+" | "-"} (number | name | "`" name "`" | "(" sum ")")

Nothing is evaluated. A name can hold any character, so there is no tokeniser: a factor is the
longest coefficient name that starts at that place, or a number if that is at least as long.
"""

import difflib
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import FormulaError, listing
from hatmatrix.formulas.naming import Names
from hatmatrix.formulas.syntax import NUMBER

_NUMBER = re.compile(NUMBER)
_WORD = re.compile(r"[^\s=,;+*/-]+")
_NAME_GOES_ON = re.compile(r"[\w.:\[(]")
_DEEPEST = 50


class Equation(NamedTuple):
    """weights @ coefficients + constant, which an equation sets to zero."""

    label: str
    weights: Floats
    constant: float


def read_equations(text: str, names: Sequence[str]) -> list[Equation]:
    with np.errstate(all="ignore"):
        return _EquationReader(text, names).equations()


class _EquationReader:
    """Each sum is a vector: the weight of every coefficient, then the constant."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names, self.place = text, names, 0
        self.known = Names(names)
        self.longest = max(map(len, names), default=0)

    def fail(self, problem: str, place: int | None = None) -> NoReturn:
        place = self.place if place is None else place
        start = max(place - 60, 0)
        line = re.sub(r"\s", " ", self.text[start : place + 30])
        pointer = " " * (place - start) + "^"
        raise FormulaError(f"{problem}, at character {place + 1}:\n  {line}\n  {pointer}")

    def skip_spaces(self) -> int:
        while self.text[self.place : self.place + 1].isspace():
            self.place += 1
        return self.place

    def take(self, symbols: str) -> str:
        self.skip_spaces()
        symbol = self.text[self.place : self.place + 1]
        if not symbol or symbol not in symbols:
            return ""
        self.place += 1
        return symbol

    def equations(self) -> list[Equation]:
        equations = self.equation()
        while self.take(",;"):
            equations += self.equation()
        if self.place < len(self.text):
            self.fail("expected one of + - * / = or a comma")
        return equations

    def equation(self) -> list[Equation]:
        first = self.skip_spaces()
        sides: list[tuple[str, Floats]] = []
        while not sides or self.take("="):
            start = self.skip_spaces()
            value = self.sum(0)
            sides.append((self.text[start : self.place].strip(), value))
        differences = [(f"{a} = {b}", left - right) for (a, left), (b, right) in pairwise(sides)]
        equations = []
        for label, value in differences or sides:
            if not np.isfinite(value).all():
                self.fail("a number here is too large", first)
            if not value[:-1].any():
                self.fail(f"{label!r} involves no coefficient", first)
            equations.append(Equation(label, value[:-1], float(value[-1])))
        return equations

    def sum(self, depth: int) -> Floats:
        value = self.product(depth)
        while sign := self.take("+-"):
            value = value + self.product(depth) * (1 if sign == "+" else -1)
        return value

    def product(self, depth: int) -> Floats:
        value = self.factor(depth)
        while operator := self.take("*/"):
            place = self.place - 1
            other = self.factor(depth)
            if other[:-1].any() and (operator == "/" or value[:-1].any()):
                self.fail("this is not linear in the coefficients (an interaction is a:b)", place)
            if operator == "*":
                value = other * value[-1] if other[:-1].any() else value * other[-1]
            elif other[-1] == 0:
                self.fail("division by zero", place)
            else:
                value = value / other[-1]
        return value

    def factor(self, depth: int) -> Floats:
        sign = 1.0
        while (value := self.atom()) is None:
            if symbol := self.take("+-"):
                sign *= 1 if symbol == "+" else -1
                continue
            if not self.take("("):
                self.unknown()
            if depth == _DEEPEST:
                self.fail(f"brackets are nested more than {_DEEPEST} deep")
            value = self.sum(depth + 1)
            if not self.take(")"):
                self.fail("expected a closing bracket")
            break
        return sign * value

    def atom(self) -> Floats | None:
        start = self.skip_spaces()
        value = np.zeros(len(self.names) + 1)
        end, position = self.name_at(start)
        digits = _NUMBER.match(self.text, start)
        if digits and digits.end() >= end:
            value[-1], self.place = float(digits[0]), digits.end()
        elif position is not None:
            value[position], self.place = 1, end
        else:
            return None
        return value

    def name_at(self, start: int) -> tuple[int, int | None]:
        """The end and the position of the longest name that starts here."""
        found: tuple[int, int | None] = (start, None)
        # As typed, a name may have more spaces, brackets and backticks than it is printed with.
        last = min(len(self.text), start + 3 * self.longest + 20)
        for end in range(start + 1, last + 1):
            if self.text[end - 1].isspace() or _NAME_GOES_ON.match(self.text, end):
                continue
            if (position := self.known.find(self.text[start:end])) is not None:
                found = (end, position)
        return found

    def unknown(self) -> NoReturn:
        word = _WORD.match(self.text, self.place)
        if not word:
            self.fail("expected a coefficient or a number")
        close = difflib.get_close_matches(word[0][:200], self.names)
        close = close or [name for name in self.names if name.startswith(word[0])]
        hint = f"did you mean {listing(close)}?" if close else f"they are {listing(self.names)}"
        self.fail(f"{word[0][:200]!r} is not a coefficient ({hint})")
