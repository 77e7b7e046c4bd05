"""The tree of a term such as log(x + 1), and its values on a batch of complete rows."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, FormulaError, listing
from hatmatrix.formulas.constants import as_date
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.functions import (
    COMPARISONS,
    EXACT,
    ORDERINGS,
    TAKE_TEXT,
    Function,
    as_integer,
    as_r_prints,
)
from hatmatrix.formulas.limits import check_levels
from hatmatrix.formulas.syntax import brief, quoted
from hatmatrix.formulas.transforms import Scale, Transform
from hatmatrix.sources import exact
from hatmatrix.sources.columns import is_logical, to_column
from hatmatrix.sources.protocol import DATE_UNIT, Column

Columns: TypeAlias = Mapping[str, Column]
Powers: TypeAlias = dict[str, float]


@dataclass(frozen=True, slots=True, eq=False)
class Name:
    """A column as it stands."""

    text: str

    def evaluate(self, columns: Columns) -> Column:
        return columns[self.text]


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """A function of the values of one row. Arguments that are not nodes are constants."""

    text: str
    function: Function
    arguments: tuple[object, ...]
    options: dict[str, object]

    def evaluate(self, columns: Columns) -> Column:
        given = {
            position: (argument.text, argument.evaluate(columns))
            for position, argument in enumerate(self.arguments)
            if isinstance(argument, Node)
        }
        arguments = list(self.arguments)
        operands = [column for _, column in given.values()]
        if self.function in COMPARISONS:
            if any(column.unit == DATE_UNIT for column in operands):
                arguments = [self._as_days(a) if isinstance(a, str) else a for a in arguments]
            self._check_comparable(operands, arguments)
        if self.function in ORDERINGS and all(map(_has_ordered_text, operands)):
            return self._apply(self._ranks(given), operands[0].values.shape)
        (position, (_, only)), *others = given.items()
        if not others and only.labels is not None and self.function in TAKE_TEXT:
            # A function of one factor need only be worked out for its labels.
            arguments[position] = _labels(only)
            by_label = self._apply(arguments, (len(only.labels),))
            return Column(by_label.values[only.values], by_label.labels)
        for place, (name, column) in given.items():
            arguments[place] = self._operand(name, column)
        return self._apply(arguments, only.values.shape)

    def _operand(self, name: str, column: Column) -> NDArray[Any]:
        values = column.values
        if column.labels is not None and self.function in TAKE_TEXT:
            return _labels(column).take(values)
        is_wide = column.labels is None and values.dtype in (np.int64, np.uint64)
        if is_wide and self.function in EXACT and exact.has_long(values):
            return values.astype(object)
        if column.exact is not None and self.function in EXACT and exact.has_long(values):
            codes, labels = exact.coded(column.exact)
            numbers = [label if isinstance(label, int) else float(str(label)) for label in labels]
            return np.array(numbers, dtype=object).take(codes)
        # As in pandas, a float32 0.1 equals 0.1.
        if not (values.dtype == np.float32 and self.function in COMPARISONS):
            values = floats(name, column, within=self.text)
        # These may be the user's own values.
        values = values.view()
        values.flags.writeable = False
        return values

    def _as_days(self, text: str) -> float:
        if re.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?", text):
            with suppress(ValueError):
                return as_date(text)
        raise FormulaError(f"{brief(self.text)} compares dates with text; write '2024-01-31'")

    def _check_comparable(self, columns: Sequence[Column], arguments: Sequence[object]) -> None:
        """Text never equals a number, so such a condition would be false without a word."""
        is_text = set()
        for column in columns:
            if column.labels != ():
                kinds = {isinstance(label, str) for label in column.labels or (0,)}
                if len(kinds) > 1:
                    return
                is_text |= kinds
        for argument in arguments if is_text else ():
            if not isinstance(argument, Node):
                listed = argument if isinstance(argument, list | dict | np.ndarray) else [argument]
                is_text |= {isinstance(value, str) for value in listed}
        if len(is_text) > 1:
            raise FormulaError(f"{brief(self.text)} compares numbers with text")

    def _ranks(self, given: Mapping[int, tuple[str, Column]]) -> list[object]:
        """The arguments as places in a declared order, in which "low" comes before "high"."""
        order = next(iter(given.values()))[1].labels or ()
        ranks: list[object] = []
        for place, argument in enumerate(self.arguments):
            if place in given and given[place][1].labels == order:
                ranks.append(given[place][1].values)
            elif argument in order:
                ranks.append(order.index(argument))
            else:
                raise FormulaError(f"{self.text} can compare only the levels {listing(order)}")
        return ranks

    def _gives_numbers(self, objects: NDArray[Any]) -> bool:
        if not objects.size:
            return self.function is as_integer
        return set(map(type, objects.flat)) <= {int, float}

    def _apply(self, arguments: Sequence[object], shape: tuple[int, ...]) -> Column:
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(self.function(*arguments, **self.options))
            if result.dtype == object and self._gives_numbers(result):
                result = np.array(result.tolist())
                if result.dtype == object:  # too long for any integer type
                    result = result.astype(float)
        except (TypeError, ValueError, ArithmeticError) as error:
            raise FormulaError(f"cannot compute {brief(self.text)}: {brief(str(error))}") from error
        if result.shape != shape:
            raise FormulaError(f"{self.text} does not give one value for each row")
        if not len(result) and result.dtype.kind in "OUS":
            return Column(np.empty(0, np.intp), ())
        return to_column(self.text, result)


@dataclass(frozen=True, slots=True, eq=False)
class Learned:
    """A transformation, such as center(x), whose state is fixed from all the rows."""

    text: str
    transform: Transform
    argument: "Node"

    def operand(self, columns: Columns) -> Floats:
        return floats(self.argument.text, finite_column(self.argument, columns), within=self.text)

    def evaluate(self, columns: Columns) -> Column:
        values, levels = self.operand(columns), self.transform.levels
        if len(values):
            values = self.transform.apply(self.text, values)
        elif levels is not None:
            values = values.astype(np.intp)
        elif self.transform.fields is not None:
            values = np.empty((0, len(self.transform.fields)))
        return Column(values, levels, declared=levels is not None)


@dataclass(frozen=True, slots=True, eq=False)
class Crossed:
    """R's interaction(a, b): one factor with a level for each combination, a varying fastest."""

    text: str
    arguments: tuple["Node", ...]
    factors: tuple[Factor, ...]
    sep: object = "."

    def evaluate(self, columns: Columns) -> Column:
        given = [argument.evaluate(columns) for argument in self.arguments]
        if not len(given[0].values):
            return Column(np.empty(0, np.intp), ())
        shape = [len(factor.levels) for factor in self.factors]
        check_levels(self.text, math.prod(shape))
        slowest_first = itertools.product(*(map(as_r_prints, f.levels) for f in self.factors[::-1]))
        labels = tuple(str(self.sep).join(levels[::-1]) for levels in slowest_first)
        if len(set(labels)) < len(labels):
            raise DataError(f"{self.text} gives two combinations one name; choose another sep=")
        codes = [factor.codes(column) for factor, column in zip(self.factors, given, strict=True)]
        return Column(np.ravel_multi_index(codes, shape, order="F"), labels, declared=True)


Node: TypeAlias = Name | Call | Learned | Crossed
State: TypeAlias = Transform | Factor


class Lesson(NamedTuple):
    """A state that must be learned from all the rows: from the `values` of its `operand`."""

    name: str
    state: State
    operand: Node
    values: Callable[[Columns], Any]

    @classmethod
    def of_levels(cls, name: str, factor: Factor, operand: Node) -> Self:
        return cls(name, replace(factor, name=name), operand, partial(finite_column, operand))


def lessons(node: Node) -> list[Lesson]:
    """What the node must learn: from left to right, and what is inside a call before the call."""
    found = []
    for inner in walk(node):
        if isinstance(inner, Learned):
            found.append(Lesson(inner.text, inner.transform, inner.argument, inner.operand))
        elif isinstance(inner, Crossed):
            pairs = zip(inner.arguments, inner.factors, strict=True)
            found += [Lesson.of_levels(operand.text, factor, operand) for operand, factor in pairs]
    return found


def with_states(node: Any, states: Iterator[Any]) -> Any:
    """A copy that takes the next of these states for each of its `lessons`. Constants stay."""
    if isinstance(node, Learned):
        argument = with_states(node.argument, states)
        return replace(node, argument=argument, transform=next(states))
    if isinstance(node, Call | Crossed):
        arguments = tuple([with_states(argument, states) for argument in node.arguments])
        node = replace(node, arguments=arguments)
    if isinstance(node, Crossed):
        return replace(node, factors=tuple([next(states) for _ in node.factors]))
    return node


def walk(node: Node) -> Iterator[Node]:
    """The node and all below it, innermost first."""
    if isinstance(node, Learned):
        yield from walk(node.argument)
    elif isinstance(node, Call | Crossed):
        for argument in node.arguments:
            if isinstance(argument, Node):
                yield from walk(argument)
    yield node


def compared_orders(node: Node, columns: Columns) -> dict[str, tuple[Hashable, ...] | None]:
    """The declared order of each column whose labels the node compares by their places in it."""
    orders = {}
    for call in walk(node):
        if isinstance(call, Call) and call.function in ORDERINGS:
            for name in (operand.text for operand in call.arguments if isinstance(operand, Name)):
                if _has_ordered_text(columns[name]):
                    orders[name] = columns[name].labels
    return orders


def code(node: Node) -> str:
    """The node as it is written inside a call."""
    return quoted(node.text) if isinstance(node, Name) else node.text


def variables(node: Node) -> tuple[str, ...]:
    if isinstance(node, Name):
        return (node.text,)
    return tuple(dict.fromkeys(inner.text for inner in walk(node) if isinstance(inner, Name)))


def numbers(name: str, column: Column, *, within: str | None = None) -> NDArray[Any]:
    """The values of a column that must be numeric, in their own dtype. True is 1."""
    if column.labels is None:
        return column.values
    if is_logical(column.labels):
        return np.array(column.labels, dtype=np.uint8).take(column.values)
    if not len(column.values) and not column.labels:
        return np.empty(0)
    raise DataError(
        f"{within or 'the model'} needs numbers in {name}, but it is text or a factor "
        f"({listing(map(repr, column.labels), 3)}); convert the column to numbers"
    )


def floats(name: str, column: Column, *, within: str | None = None) -> Floats:
    """As `numbers`, in float64, so that products of integers cannot overflow."""
    return numbers(name, column, within=within).astype(np.float64, copy=False)


def finite_column(node: Node, columns: Columns) -> Column:
    """The values of a node, which must be finite as its variables are."""
    column = node.evaluate(columns)
    values = column.values
    if isinstance(node, Name) or values.dtype.kind != "f" or np.isfinite(values).all():
        return column
    first = tuple(np.argwhere(~np.isfinite(values))[0])
    place = ", ".join(f"{name} = {_cell_text(columns[name], first[0])}" for name in variables(node))
    raise DataError(
        f"{node.text} is {values[first]} where {place}; change the term, or remove such rows"
    )


def powers(node: Node) -> Powers:
    """The node as a product of powers, leaving aside changes of origin and scale."""
    if isinstance(node, Learned) and isinstance(node.transform, Scale):
        return powers(node.argument)
    if not isinstance(node, Call):
        return {node.text: 1}
    inner = [argument for argument in node.arguments if isinstance(argument, Node)]
    function, first, last = node.function, node.arguments[0], node.arguments[-1]
    if function is np.multiply:
        return multiplied(map(powers, inner))
    if len(inner) == 1 and function in (np.add, np.subtract, np.negative):
        return powers(inner[0])
    if len(inner) == 1 and inner[0] is first:
        if function is np.divide:
            return powers(inner[0])
        exponent = 2 if function is np.square else last
        whole = isinstance(exponent, int | float) and exponent >= 1 and exponent % 1 == 0
        if whole and function in (np.square, np.power, np.float_power):
            assert isinstance(exponent, int | float)
            return {base: power * exponent for base, power in powers(inner[0]).items()}
    return {node.text: 1}


def multiplied(factors: Iterator[Powers]) -> Powers:
    product: Powers = {}
    for factor in factors:
        for base, power in factor.items():
            product[base] = product.get(base, 0) + power
    return product


def _has_ordered_text(column: Column) -> bool:
    return column.declared and any(isinstance(label, str) for label in (column.labels or ())[:1])


def _labels(column: Column) -> NDArray[Any]:
    labels = column.labels or ()
    if is_logical(labels):
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))


def _cell_text(column: Column, row: int) -> str:
    value = column.values[row]
    return f"{value:g}" if column.labels is None else repr(column.labels[value])
