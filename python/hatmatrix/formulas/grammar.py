"""From the text of a formula to its terms.

formulaic supplies the grammar. It sees a placeholder for each name and call, so no
column name can confuse it. The terms are multiplied out here, where their number can be limited.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from hatmatrix.errors import FormulaError
from hatmatrix.formulas.expressions import mentioned_names, normal
from hatmatrix.formulas.limits import MOST_FORMULA_LENGTH, MOST_TERMS
from hatmatrix.formulas.syntax import brief, quoted
from hatmatrix.formulas.tokens import Token, tidied, tokenize

# A column's name, or the code of a call, and whether it is code.
Atom: TypeAlias = tuple[str, bool]
# A side of a formula in postfix order: atoms, ".", numbers, and (operator, number of operands).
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
        return _names([*self.responses, *self.regressor_atoms()])

    def expand(self, others: Sequence[str]) -> tuple[bool, list[tuple[Atom, ...]]]:
        """Whether there is an intercept, and the terms by degree, with `others` for the dot."""
        terms = _evaluate(self.right, others)
        intercept = terms.pop(_INTERCEPT, None) is not None
        return intercept, sorted(terms.values(), key=len)


@lru_cache(maxsize=64)
def parse(text: str) -> Formula:
    from formulaic.errors import FormulaicError

    if len(text) > MOST_FORMULA_LENGTH:
        raise FormulaError(
            f"the formula is longer than the limit of {MOST_FORMULA_LENGTH:,} characters"
        )
    spelt, text = tidied(normal(text)), brief(text)
    tokens = tokenize(spelt)
    tildes = [place for place, token in enumerate(tokens) if token[:2] == ("operator", "~")]
    if len(tildes) != 1 or tildes[0] in (0, len(tokens) - 1):
        raise FormulaError(f"{text!r} is not a formula of the form 'response ~ terms'")
    left, (tilde, *right) = tokens[: tildes[0]], tokens[tildes[0] :]
    dots = tuple(token.start for token in right if token.kind == "dot")
    try:
        responses = _responses(text, _postfix(left, intercept=False))
        return Formula(spelt, responses, _postfix(right, intercept=True), tilde.start, dots)
    except FormulaicError as error:
        # The rest of formulaic's message quotes placeholders.
        reason = re.sub(r"`?_\d+_`?", "a term", str(error).partition("\n")[0])
        raise FormulaError(
            f"cannot read the formula {text!r}: {brief(reason)} (A column name with spaces or "
            "symbols goes in backticks: `my column`.)"
        ) from None


def _names(atoms: Iterable[Atom]) -> list[str]:
    found = (name for text, code in atoms for name in (mentioned_names(text) if code else [text]))
    return list(dict.fromkeys(found))


def _postfix(tokens: list[Token], *, intercept: bool) -> tuple[_Step, ...]:
    from formulaic.parser import DefaultFormulaParser

    leaves: dict[str, _Step] = {}
    words = []
    for kind, token, _ in tokens:
        if kind in ("name", "code", "dot"):
            words.append(f"_{len(leaves)}_")
            dot = kind == "dot"
            leaves[words[-1]] = ("dot", None) if dot else ("atom", (token, kind == "code"))
        else:
            words.append(token)
    steps: list[_Step] = []
    pending = [DefaultFormulaParser(include_intercept=intercept).get_ast(" ".join(words))]
    while pending:
        node = pending.pop()
        if hasattr(node, "operator"):
            steps.append((node.operator.symbol, len(node.args)))
            pending += node.args
        elif node is None:
            raise FormulaError("a side of the formula is empty")
        else:
            steps.append(leaves.get(node.token, ("number", node.token)))
    return tuple(reversed(steps))


def _responses(text: str, steps: Sequence[_Step]) -> tuple[Atom, ...]:
    if any(kind != "atom" and (kind, value) != ("+", 2) for kind, value in steps):
        raise FormulaError(
            f"the left of {text!r} must list responses, joined by '+'; write arithmetic inside "
            "I(), as in I(a / b), and a name with symbols in backticks"
        )
    return tuple(dict.fromkeys(value for kind, value in steps if kind == "atom"))


def _evaluate(steps: Sequence[_Step], others: Sequence[str]) -> _Terms:
    stack: list[_Terms | str] = []
    for kind, value in steps:
        if kind == "atom":
            stack.append(_single([value]))
        elif kind == "dot":
            stack.append(_single((name, False) for name in others))
        elif kind == "number":
            stack.append(value)
        elif value == 1:
            operand = _as_terms(stack.pop())
            stack.append(operand if kind == "+" else {})
        else:
            right, left = stack.pop(), _as_terms(stack.pop())
            power = kind in ("**", "^")
            stack.append(_power(left, right) if power else _combine(kind, left, _as_terms(right)))
    return _as_terms(stack.pop())


def _single(atoms: Iterable[Atom]) -> _Terms:
    return {frozenset((atom,)): (atom,) for atom in atoms}


def _as_terms(operand: _Terms | str) -> _Terms:
    if not isinstance(operand, str):
        return operand
    if operand == "1":
        return {_INTERCEPT: ()}
    raise FormulaError(
        f"{brief(operand)} cannot be a term; write arithmetic inside I(), as in I(2 * x), and a "
        "column of that name in backticks"
    )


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
    if operator == "in":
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


def _power(base: _Terms, exponent: _Terms | str) -> _Terms:
    if not (isinstance(exponent, str) and exponent.isdecimal() and float(exponent) > 0):
        raise FormulaError(
            "the power of a sum of terms must be a positive whole number; for the power of a "
            "variable write I(x**0.5)"
        )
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
