"""The tree of a term such as log(x + 1), and its values on a batch of complete rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.data.formulas.functions import COMPARISONS, TAKE_TEXT, Function
from hatmatrix.data.formulas.transforms import Scale, Transform
from hatmatrix.data.sources.columns import is_logical, to_column
from hatmatrix.data.sources.protocol import Column
from hatmatrix.errors import DataError, FormulaError, listing

Columns: TypeAlias = Mapping[str, Column]
Powers: TypeAlias = dict[str, float]


@dataclass(slots=True)
class Name:
    """A column as it stands."""

    text: str

    def evaluate(self, columns: Columns) -> Column:
        return columns[self.text]


@dataclass(slots=True)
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
        (position, (_, only)), *others = given.items()
        if not others and only.labels is not None and self.function in TAKE_TEXT:
            # A function of one factor need only be worked out for its labels.
            by_label = self._apply({position: _labels(only)})
            return Column(by_label.values[only.values], by_label.labels)
        return self._apply({place: self._operand(*value) for place, value in given.items()})

    def _operand(self, name: str, column: Column) -> NDArray[Any]:
        if column.labels is not None and self.function in TAKE_TEXT:
            return _labels(column).take(column.values)
        return floats(name, column, within=self.text)

    def _apply(self, given: Mapping[int, NDArray[Any]]) -> Column:
        arguments = [given.get(place, value) for place, value in enumerate(self.arguments)]
        text = any(isinstance(value, str) for value in arguments)
        if text and self.function in COMPARISONS and any(v.dtype != object for v in given.values()):
            raise FormulaError(f"{self.text} compares numbers with text")
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(self.function(*arguments, **self.options))
        except (TypeError, ValueError, OverflowError) as error:
            raise FormulaError(f"cannot compute {self.text}: {error}") from error
        if result.shape != next(iter(given.values())).shape:
            raise FormulaError(f"{self.text} does not give one value for each row")
        if not len(result) and result.dtype.kind in "OUS":
            return Column(np.empty(0, np.intp), ())
        return to_column(self.text, result)


@dataclass(slots=True)
class Learned:
    """A transformation, such as center(x), whose state is fixed from all the rows."""

    text: str
    transform: Transform
    argument: "Node"

    def operand(self, columns: Columns) -> Floats:
        values = floats(self.argument.text, self.argument.evaluate(columns), within=self.text)
        return checked(self.argument, values, columns)

    def evaluate(self, columns: Columns) -> Column:
        values = self.operand(columns)
        if not len(values):
            fields = self.transform.fields
            return Column(values if fields is None else np.empty((0, len(fields))))
        return Column(self.transform.apply(self.text, values))


Node: TypeAlias = Name | Call | Learned


def walk(node: Node) -> Iterator[Node]:
    """The node and all below it, innermost first."""
    if isinstance(node, Learned):
        yield from walk(node.argument)
    elif isinstance(node, Call):
        for argument in node.arguments:
            if isinstance(argument, Node):
                yield from walk(argument)
    yield node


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


def checked(node: Node, values: NDArray[Any], columns: Columns) -> NDArray[Any]:
    """The values of a node, which must be finite as its variables are."""
    if isinstance(node, Name) or values.dtype.kind != "f" or np.isfinite(values).all():
        return values
    first = tuple(np.argwhere(~np.isfinite(values))[0])
    place = ", ".join(f"{name} = {_shown(columns[name], first[0])}" for name in variables(node))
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


def _labels(column: Column) -> NDArray[Any]:
    labels = column.labels or ()
    if is_logical(labels):
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))


def _shown(column: Column, row: int) -> str:
    value = column.values[row]
    return f"{value:g}" if column.labels is None else repr(column.labels[value])
