"""From the text of a formula to its terms.

    sum         = [signs] crossing {signs crossing}
    crossing    = interaction {("*" | "/" | "%in%") interaction}
    interaction = power {":" power}
    power       = operand [("**" | "^") whole number]
    operand     = name | code | "." | "1" | "(" sum ")"

The right side starts as "1 +", and 0 is -1. The terms are multiplied out once the data say what the
dot stands for.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

from hatmatrix.errors import FormulaError
from hatmatrix.formulas.expressions import mentioned_names, normal
from hatmatrix.formulas.limits import MOST_FORMULA_LENGTH, MOST_TERMS
from hatmatrix.formulas.syntax import brief, quoted
from hatmatrix.formulas.tokens import Token, fail, tidied, tokenize

# A column's name, or the code of a call, and whether it is code.
Atom: TypeAlias = tuple[str, bool]
# A side of a formula in postfix order: a kind or an operator, and an atom or an exponent.
_Step: TypeAlias = tuple[str, Any]
# Terms in the order typed, each under the set of its atoms, since a:b is b:a.
_Terms: TypeAlias = dict[frozenset[Atom], tuple[Atom, ...]]

_INTERCEPT: frozenset[Atom] = frozenset()


@dataclass(frozen=True)
class Formula:
    """A formula that is well formed, but has not met its data."""

    text: str
    responses: tuple[Atom, ...]
    right: tuple[_Step, ...]
    # Places in the text.
    tilde: int
    dots: tuple[int, ...]

    def with_dot_less(self, names: Sequence[str]) -> str:
        """The text, with these columns taken out of the dot."""
        text, less = self.text, " - ".join([".", *map(quoted, names)])
        for dot in reversed(self.dots if names else ()):
            before, after = text[:dot], text[dot + 1 :]
            alone = not before[self.tilde + 1 :].strip() and after.lstrip()[:1] in ("", "+", "-")
            text = before + (less if alone else f"({less})") + after
        return text

    def regressor_atoms(self) -> list[Atom]:
        return [value for kind, value in self.right if kind == "atom"]

    def mentioned(self) -> list[str]:
        """Whatever may name a column, responses first."""
        names: list[str] = []
        for text, is_code in (*self.responses, *self.regressor_atoms()):
            names += mentioned_names(text) if is_code else [text]
        return list(dict.fromkeys(names))

    def expand(self, others: Sequence[str]) -> tuple[bool, list[tuple[Atom, ...]]]:
        """Whether there is an intercept, and the terms by degree, with `others` for the dot."""
        terms = _multiplied_out(self.right, others)
        intercept = terms.pop(_INTERCEPT, None) is not None
        return intercept, sorted(terms.values(), key=len)


@lru_cache(maxsize=64)
def parse(text: str) -> Formula:
    if len(text) > MOST_FORMULA_LENGTH:
        raise FormulaError(
            f"the formula is longer than the limit of {MOST_FORMULA_LENGTH:,} characters"
        )
    text = tidied(normal(text))
    tokens = tokenize(text)
    tildes = [place for place, token in enumerate(tokens) if token[:2] == ("operator", "~")]
    if len(tildes) != 1 or tildes[0] in (0, len(tokens) - 1):
        raise FormulaError(f"{brief(text)!r} is not a formula of the form 'response ~ terms'")
    left, (tilde, *right) = tokens[: tildes[0]], tokens[tildes[0] :]
    dots = tuple(token.start for token in right if token.kind == "dot")
    responses = _responses(text, _SideReader(text, left).steps(intercept=False))
    steps = _SideReader(text, right).steps(intercept=True)
    return Formula(text, responses, steps, tilde.start, dots)


class _SideReader:
    def __init__(self, text: str, tokens: Sequence[Token]) -> None:
        # Reversed, so that the next is last.
        self._text, self._tokens = text, list(reversed(tokens))
        self._steps: list[_Step] = []

    def steps(self, *, intercept: bool) -> tuple[_Step, ...]:
        if intercept:
            self._tokens += [Token("operator", "+", 0), Token("value", "1", 0)]
        self._sum()
        if self._tokens:
            self._fail()
        return tuple(self._steps)

    def _take(self, *symbols: str, kind: str = "operator") -> str | None:
        if self._tokens and self._tokens[-1].kind == kind and self._tokens[-1].text in symbols:
            return self._tokens.pop().text
        return None

    def _fail(self) -> NoReturn:
        if not self._tokens:
            fail(self._text, "it ends too soon")
        fail(self._text, f"{brief(self._tokens[-1].text)!r} is out of place")

    def _sum(self) -> None:
        self._steps.append(("nothing", None))
        sign: str | None = "+"
        while sign:
            negative = sign == "-"
            while sign := self._take("+", "-"):
                negative ^= sign == "-"
            if self._take("0", kind="value"):
                self._tokens.append(Token("value", "1", 0))
                negative = not negative
            self._chain(("*", "/", "%in%"), self._interaction)
            self._steps.append(("-" if negative else "+", None))
            sign = self._take("+", "-")

    def _chain(self, symbols: Sequence[str], operand: Callable[[], None]) -> None:
        operand()
        while symbol := self._take(*symbols):
            operand()
            self._steps.append((symbol, None))

    def _interaction(self) -> None:
        self._chain((":",), self._power)

    def _power(self) -> None:
        self._operand()
        if not self._take("**", "^"):
            return
        bracketed = self._take("(")
        kind, digits, _ = self._tokens.pop() if self._tokens else ("end", "", 0)
        whole = kind == "value" and digits.isdecimal() and float(digits) > 0
        if not whole or (bracketed and not self._take(")")):
            raise FormulaError(
                "the power of a sum of terms must be a positive whole number; for the power of a "
                "variable write I(x**0.5)"
            )
        self._steps.append(("power", digits))

    def _operand(self) -> None:
        if self._take("("):
            self._sum()
            if not self._take(")"):
                self._fail()
        elif self._take("1", kind="value"):
            self._steps.append(("intercept", None))
        elif not self._tokens or self._tokens[-1].kind == "operator":
            self._fail()
        else:
            kind, text, _ = self._tokens.pop()
            if kind == "value":
                raise FormulaError(
                    f"{brief(text)} cannot be a term; write arithmetic inside I(), as in "
                    "I(2 * x), and a column of that name in backticks"
                )
            self._steps.append(("dot", None) if kind == "dot" else ("atom", (text, kind == "code")))


def _responses(text: str, steps: Sequence[_Step]) -> tuple[Atom, ...]:
    if any(kind not in ("nothing", "atom", "+") for kind, _ in steps):
        raise FormulaError(
            f"the left of {brief(text)!r} must list responses, joined by '+'; write arithmetic "
            "inside I(), as in I(a / b), and a name with symbols in backticks"
        )
    return tuple(dict.fromkeys(value for kind, value in steps if kind == "atom"))


def _multiplied_out(steps: Sequence[_Step], others: Sequence[str]) -> _Terms:
    stack: list[_Terms] = []
    for kind, value in steps:
        match kind:
            case "nothing":
                stack.append({})
            case "intercept":
                stack.append({_INTERCEPT: ()})
            case "atom":
                stack.append(_single([value]))
            case "dot":
                stack.append(_single((name, False) for name in others))
            case "power":
                stack.append(_power(stack.pop(), value))
            case _:
                right = stack.pop()
                stack.append(_combine(kind, stack.pop(), right))
    return stack.pop()


def _single(atoms: Iterable[Atom]) -> _Terms:
    return {frozenset((atom,)): (atom,) for atom in atoms}


def _combine(operator: str, left: _Terms, right: _Terms) -> _Terms:
    if operator == "-":
        for key in right:
            left.pop(key, None)
        return left
    if operator == "+":
        return _extend(left, right)
    if operator == ":":
        return _product(left, right)
    if operator == "*":
        products = _product(left, right)
        return _extend(_extend(left, right), products)
    if operator == "%in%":
        return _product(left, _as_one_term(right))
    return _extend(left, _product(_as_one_term(left), right))


def _as_one_term(terms: _Terms) -> _Terms:
    atoms = tuple(dict.fromkeys(atom for term in terms.values() for atom in term))
    return {frozenset(atoms): atoms}


def _extend(terms: _Terms, more: _Terms) -> _Terms:
    for key, atoms in more.items():
        terms.setdefault(key, atoms)
    return terms


def _product(left: _Terms, right: _Terms) -> _Terms:
    products: _Terms = {}
    # Many pairs may give the same term, so their number is limited too.
    hopeless = len(left) * len(right) > 20 * MOST_TERMS
    for left_key, left_atoms in left.items():
        for right_key, right_atoms in right.items():
            if (key := left_key | right_key) not in products:
                products[key] = left_atoms + tuple(a for a in right_atoms if a not in left_key)
        if hopeless or len(products) > MOST_TERMS:
            raise FormulaError(
                f"the formula multiplies out to more than {MOST_TERMS:,} terms, which is the "
                "limit; cross fewer variables"
            )
    return products


def _power(base: _Terms, exponent: str) -> _Terms:
    if len(base) == 1 and float(exponent) > 1:
        exponent = brief(exponent)
        name = ":".join(text for atoms in base.values() for text, _ in atoms)
        raise FormulaError(
            f"outside I(), a power crosses terms, so {name}**{exponent} would be plain {name}; "
            f"write I({name}**{exponent})"
        )
    result = base
    for _ in range(int(min(float(exponent), len(base))) - 1):
        result = _product(result, base)
    return result
