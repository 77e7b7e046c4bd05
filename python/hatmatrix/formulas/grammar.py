"""From the text of a formula to its terms.

    sum         = [signs] crossing {signs crossing}
    crossing    = interaction {("*" | "/" | "%in%") interaction}
    interaction = power {":" power}
    power       = operand [("**" | "^") whole number]
    operand     = name | code | "." | "1" | "(" sum ")"

The right side starts as "1 +", and 0 is -1. The terms are multiplied out once the data say what the
dot stands for. A mixed model may also add terms "(" sum ("|" | "||") sum ")", which are taken out
first. The left of a bar starts as "1 +" too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, NoReturn, TypeAlias

from hatmatrix.errors import FormulaError
from hatmatrix.formulas.expressions import mentioned_names, normal
from hatmatrix.formulas.limits import MOST_FORMULA_LENGTH, MOST_TERMS
from hatmatrix.formulas.syntax import brief, quoted
from hatmatrix.formulas.tokens import Token, fail, tidied, tokenize

# A column's name, or the code of a call, and whether it is code.
Atom: TypeAlias = tuple[str, bool]
# Terms in the order typed, each under the set of its atoms, since a:b is b:a. The
# intercept has no atoms.
_Terms: TypeAlias = dict[frozenset[Atom], tuple[Atom, ...]]
_ONE_PLUS = (Token("value", "1", 0), Token("operator", "+", 0))


class BarAtoms(NamedTuple):
    """A term with a bar, for one grouping: (x | a/b) makes two."""

    factors: tuple[Atom, ...]
    intercept: bool
    slopes: tuple[tuple[Atom, ...], ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A formula that is well formed, but has not met its data."""

    text: str
    responses: tuple[Atom, ...]
    right: tuple[Token, ...]
    # Places in the text.
    tilde: int
    dots: tuple[int, ...]
    bars: tuple[BarAtoms, ...]

    def with_dot_less(self, names: Sequence[str]) -> str:
        """The text, with these columns taken out of the dot."""
        text, less = self.text, " - ".join([".", *map(quoted, names)])
        for dot in reversed(self.dots if names else ()):
            before, after = text[:dot], text[dot + 1 :]
            alone = not before[self.tilde + 1 :].strip() and after.lstrip()[:1] in ("", "+", "-")
            text = before + (less if alone else f"({less})") + after
        return text

    def regressor_atoms(self) -> list[Atom]:
        return _atoms(self.right)

    def mentioned(self) -> list[str]:
        """Whatever may name a column, responses first."""
        names: list[str] = []
        random = [atom for bar in self.bars for term in (*bar.slopes, bar.factors) for atom in term]
        for text, is_code in (*self.responses, *self.regressor_atoms(), *random):
            names += mentioned_names(text) if is_code else [text]
        return list(dict.fromkeys(names))

    def expand(self, others: Sequence[str]) -> tuple[bool, list[tuple[Atom, ...]]]:
        """Whether there is an intercept, and the terms by degree, with `others` for the dot."""
        return _expanded(self.text, self.right, others)


def parse(text: str, *, random: bool = False) -> Formula:
    """The formula. Terms with a bar are refused, unless the model takes `random` effects."""
    formula = _parse(text)
    if formula.bars and not random:
        raise FormulaError(
            f"{brief(formula.text)!r} has random effects, which only hm.mixed fits, for a normal "
            "response. For a fixed effect of each group write + C(g), and for 'or' write I(a | b)"
        )
    return formula


@lru_cache(maxsize=64)
def _parse(text: str) -> Formula:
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
    fixed, bars = _without_bars(text, [*_ONE_PLUS, *right])
    formula = Formula(text, _responses(text, left), fixed, tilde.start, dots, bars)
    # A trial finds mistakes before any data are opened.
    formula.expand([".1", ".2"])
    return formula


def _expanded(
    text: str, tokens: Sequence[Token], others: Sequence[str]
) -> tuple[bool, list[tuple[Atom, ...]]]:
    terms = _TermReader(text, tokens, others).whole()
    return () in terms.values(), sorted(filter(None, terms.values()), key=len)


def _without_bars(
    text: str, tokens: Sequence[Token]
) -> tuple[tuple[Token, ...], tuple[BarAtoms, ...]]:
    """The tokens of the fixed terms, and the terms that have a bar."""
    fixed: list[Token] = []
    bars: list[BarAtoms] = []
    opened: list[int] = []
    symbols = [token.text if token.kind == "operator" else "" for token in tokens]
    for place, (token, following) in enumerate(zip(tokens, [*symbols[1:], "+"], strict=True)):
        fixed.append(token)
        if token.is_bar and len(opened) != 1:
            _misplaced_bar(text)
        if symbols[place] == "(":
            opened.append(place)
        elif symbols[place] == ")" and opened:
            first = opened.pop()
            inside = () if opened else tokens[first + 1 : place]
            if any(inner.is_bar for inner in inside):
                if symbols[first - 1] != "+" or symbols[first - 2] not in ("", ")"):
                    _misplaced_bar(text)
                if following not in ("+", "-"):
                    _misplaced_bar(text)
                bars += _bars(text, inside)
                del fixed[-len(inside) - 3 :]  # with its brackets and its plus
    return tuple(fixed), tuple(bars)


def _misplaced_bar(text: str) -> NoReturn:
    raise FormulaError(
        f"a '|' is out of place in {brief(text)!r}. For hm.mixed, add each random term in its own "
        "brackets: y ~ x + (1 | g). For a fixed effect of each group write + C(g), or give hm.ols "
        "absorb=['g', 'h']; for 'or' write I(a | b)"
    )


def _bars(text: str, tokens: Sequence[Token]) -> list[BarAtoms]:
    """What the inside of one pair of brackets says."""
    if any(token.kind == "dot" for token in tokens):
        raise FormulaError("the dot cannot stand beside a bar; name the variables, as in (x | g)")
    at = next(place for place, token in enumerate(tokens) if token.is_bar)
    if at == 0:
        _misplaced_bar(text)
    intercept, slopes = _expanded(text, (*_ONE_PLUS, *tokens[:at]), ())
    constant, groupings = _expanded(text, tokens[at + 1 :], ())
    if constant or not groupings or not (intercept or slopes):
        raise FormulaError(
            f"a random term of {brief(text)!r} lacks its effects or its groups; write them on "
            "either side of the bar, as in (1 | g) or (0 + x | g)"
        )
    correlated = tokens[at].text == "|"
    return [BarAtoms(factors, intercept, tuple(slopes), correlated) for factors in groupings]


def _atoms(tokens: Iterable[Token]) -> list[Atom]:
    return [(text, kind == "code") for kind, text, _ in tokens if kind in ("name", "code")]


def _responses(text: str, tokens: Sequence[Token]) -> tuple[Atom, ...]:
    if any(
        kind not in ("name", "code") and sign not in ("+", "(", ")") for kind, sign, _ in tokens
    ):
        raise FormulaError(
            f"the left of {brief(text)!r} must list responses, joined by '+'; write arithmetic "
            "inside I(), as in I(a / b), and a name with symbols in backticks"
        )
    return tuple(atom for (atom,) in _TermReader(text, tokens, ()).whole().values())


class _TermReader:
    """Multiplies out one side of a formula, with `others` for the dot."""

    def __init__(self, text: str, tokens: Sequence[Token], others: Sequence[str]) -> None:
        # Reversed, so that the next is last.
        self._text, self._tokens, self._others = text, list(reversed(tokens)), others

    def whole(self) -> _Terms:
        terms = self._sum()
        if self._tokens:
            self._fail()
        return terms

    def _take(self, *symbols: str, kind: str = "operator") -> str | None:
        if self._tokens and self._tokens[-1].kind == kind and self._tokens[-1].text in symbols:
            return self._tokens.pop().text
        return None

    def _fail(self) -> NoReturn:
        if not self._tokens:
            fail(self._text, "it ends too soon")
        fail(self._text, f"{brief(self._tokens[-1].text)!r} is out of place")

    def _sum(self) -> _Terms:
        terms: _Terms = {}
        sign: str | None = "+"
        while sign:
            negative = sign == "-"
            while sign := self._take("+", "-"):
                negative ^= sign == "-"
            if self._take("0", kind="value"):
                self._tokens.append(Token("value", "1", 0))
                negative = not negative
            for key, atoms in self._crossing().items():
                if negative:
                    terms.pop(key, None)
                else:
                    terms.setdefault(key, atoms)
            sign = self._take("+", "-")
        return terms

    def _crossing(self) -> _Terms:
        terms = self._interaction()
        while symbol := self._take("*", "/", "%in%"):
            right = self._interaction()
            if symbol == "*":
                terms = _union(terms, right, _product(terms, right))
            elif symbol == "/":
                terms = _union(terms, _product(_as_one_term(terms), right))
            else:
                terms = _product(terms, _as_one_term(right))
        return terms

    def _interaction(self) -> _Terms:
        terms = self._power()
        while self._take(":"):
            terms = _product(terms, self._power())
        return terms

    def _power(self) -> _Terms:
        base = self._operand()
        if not self._take("**", "^"):
            return base
        bracketed = self._take("(")
        kind, digits, _ = self._tokens.pop() if self._tokens else ("end", "", 0)
        whole = kind == "value" and digits.isdecimal() and float(digits) > 0
        if not whole or (bracketed and not self._take(")")):
            raise FormulaError(
                "the power of a sum of terms must be a positive whole number; for the power of a "
                "variable write I(x**0.5)"
            )
        return _raised(base, digits)

    def _operand(self) -> _Terms:
        if self._take("("):
            terms = self._sum()
            if not self._take(")"):
                self._fail()
            return terms
        if self._take("1", kind="value"):
            return {frozenset(): ()}
        if not self._tokens or self._tokens[-1].kind == "operator":
            self._fail()
        token = self._tokens.pop()
        if token.kind == "value":
            raise FormulaError(
                f"{brief(token.text)} cannot be a term; write arithmetic inside I(), as in "
                "I(2 * x), and a column of that name in backticks"
            )
        atoms = _atoms([token]) or [(name, False) for name in self._others]
        return {frozenset([atom]): (atom,) for atom in atoms}


def _as_one_term(terms: _Terms) -> _Terms:
    atoms = tuple(dict.fromkeys(atom for term in terms.values() for atom in term))
    return {frozenset(atoms): atoms}


def _union(*several: _Terms) -> _Terms:
    union: _Terms = {}
    for terms in several:
        union |= {key: atoms for key, atoms in terms.items() if key not in union}
    return union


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


def _raised(base: _Terms, exponent: str) -> _Terms:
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
