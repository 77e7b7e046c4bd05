"""The code inside a term, such as log(stack.loss) or C(g, Sum), read into a tree.

The code is never handed to `eval`: only the operators and functions of `functions.py` and the
transformations and factors named here can run.
"""

import difflib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hatmatrix.errors import FormulaError, listing
from hatmatrix.formulas import constants, functions, syntax
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.intervals import cut
from hatmatrix.formulas.nodes import Call, Crossed, Learned, Name, Node
from hatmatrix.formulas.splines import SPLINES
from hatmatrix.formulas.syntax import Syntax, as_term, brief
from hatmatrix.formulas.terms import Part
from hatmatrix.formulas.transforms import TRANSFORMS, Transform

_LEARNED: dict[str, Callable[..., Transform]] = {**TRANSFORMS, **SPLINES, "cut": cut}
_FACTORS: dict[str, Callable[..., Factor]] = {
    "C": Factor.with_contrasts,
    "as.factor": Factor.with_levels,
    "as.ordered": partial(Factor.with_levels, ordered=True),
    "droplevels": Factor.with_levels,
    "factor": Factor.with_levels,
    "ordered": partial(Factor.with_levels, ordered=True),
    "relevel": Factor.with_baseline,
}
_OF_MISSING_VALUES = {"is.na", "is.nan", "isna", "isnull", "notna", "fillna", "np.nan_to_num"}
_ROW_BY_ROW = (
    "A term may use only columns, constants and the built-in functions, and must be computable "
    "row by row. Use center(x), scale(x), poly(x, 2) or bs(x, df=5), which remember the data, or "
    "add a column"
)


class Expression(NamedTuple):
    """One part; or, where `role` is "offset" or "cbind", a part for each argument of that call."""

    name: str
    parts: list[Part]
    role: str | None = None


def normal(name: str) -> str:
    """One spelling for names that look alike: an accent may be part of a letter, or follow it."""
    return unicodedata.normalize("NFC", name)


def spellings(names: Sequence[str]) -> dict[str, str]:
    """The data's own name for each name that may be typed."""
    return {normal(name): name for name in names} | {name: name for name in names}


def mentioned_names(code: str) -> list[str]:
    """The words in some code that may name columns."""
    return [piece.value for piece in syntax.read(code).walk() if piece.kind in ("word", "column")]


def unknown_column(name: str, columns: Mapping[str, str]) -> FormulaError:
    name = brief(name)
    by_lower = {column.lower(): column for column in columns}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f"did you mean {by_lower[close[0]]!r}? " if close else ""
    return FormulaError(f"the data have no column {name!r}; {hint}they have {listing(columns, 12)}")


def read_expression(code: str, columns: Mapping[str, str]) -> Expression:
    """Read a call; `columns` gives the data's own spelling of each name that may be typed."""
    return _NodeBuilder(syntax.read(code), columns).read()


def _called(tree: Syntax) -> str | None:
    return tree.value if tree.kind == "call" else None


class _NodeBuilder:
    def __init__(self, tree: Syntax, columns: Mapping[str, str]) -> None:
        self._tree, self._columns, self._name = tree, columns, brief(tree.text)
        self._values_made = 0

    def read(self) -> Expression:
        tree, called = self._tree, _called(self._tree)
        if called in ("offset", "cbind"):
            if tree.options or not tree.operands or (called == "offset" and len(tree.operands) > 1):
                raise FormulaError(f"{self._name} has the wrong arguments")
            return Expression(tree.text, [Part.of(self._node(o)) for o in tree.operands], called)
        node, factor = self._factor(tree)
        labelled = isinstance(node, Learned) and node.transform.levels is not None
        is_factor = labelled or called in (*_FACTORS, "interaction", "as.character")
        part = Part(tree.text, node, factor if is_factor else None, as_term(tree.text))
        return Expression(tree.text, [part])

    def _factor(self, tree: Syntax) -> tuple[Node, Factor]:
        """A node to be taken as a factor, as the calls around it say: relevel(factor(k), 6)."""
        called = _called(tree)
        if called not in _FACTORS:
            return self._node(tree), Factor(deliberate=True)
        node, factor = self._factor(self._first(tree))
        return node, self._configured(tree, partial(_FACTORS[called], factor))

    def _node(self, tree: Syntax) -> Node:
        if not isinstance(value := self._value(tree), Node):
            raise FormulaError(f"{self._within(tree)} uses no column of the data")
        return value

    def _constant(self, tree: Syntax) -> Any:
        if isinstance(value := self._value(tree), Node):
            raise FormulaError(f"{self._within(tree)} must be a constant, not a column")
        return value

    def _value(self, tree: Syntax) -> object:
        """A node, or a constant where no column is involved."""
        operands = tree.operands
        match tree.kind:
            case "constant":
                return tree.value
            case "word" | "column":
                return self._named(tree)
            case "list":
                return [*map(self._constant, operands)]
            case "dict":
                items = [*map(self._constant, operands)]
                return self._attempt(tree, dict, [zip(items[::2], items[1::2], strict=True)], {})
            case "operator" if tree.value == ":":
                return self._attempt(tree, constants.sequence, map(self._constant, operands), {})
            case "operator":
                table = functions.PREFIXES if len(operands) == 1 else functions.OPERATORS
                return self._apply(tree, table[tree.value], [*map(self._value, operands)], {})
            case "if":
                return self._apply(tree, functions.if_else, [*map(self._value, operands)], {})
            case "call" | "method":
                return self._call(tree)
        raise self._refusal(tree)

    def _named(self, tree: Syntax) -> object:
        name = tree.value
        if name in self._columns:
            return Name(self._columns[name])
        if tree.kind == "word":
            if (value := constants.constant(name)) is not None or name in ("None", "NULL"):
                return value
            owner, _, attribute = name.rpartition(".")
            if owner in self._columns and hasattr(np.ndarray, attribute):
                raise self._refusal(tree)
        raise unknown_column(name, self._columns)

    def _call(self, tree: Syntax) -> object:
        called = _called(tree)
        if called in _LEARNED:
            node = self._node(self._first(tree))
            transform = self._configured(tree, _LEARNED[called])
            if transform.fields is not None and tree is not self._tree:
                raise FormulaError(
                    f"{called}() gives several columns, so cannot be inside {self._name}"
                )
            return Learned(tree.text, transform, node)
        if called == "interaction":
            self._first(tree)
            nodes, factors = zip(*map(self._factor, tree.operands), strict=True)
            # Combinations that do not occur are dropped, whatever `drop` says.
            options = {key: value for key, value in self._options(tree).items() if key != "drop"}
            return self._attempt(tree, Crossed, [tree.text, nodes, factors], options)
        if called in (*_FACTORS, "offset", "cbind"):
            raise FormulaError(f"{called}() must be outermost, not inside {self._name}")
        return self._function_call(tree)

    def _function_call(self, tree: Syntax) -> object:
        called = tree.value
        owner, _, method = called.rpartition(".")
        of_a_row = None if tree.kind == "method" else functions.row_wise(called)
        if called in _OF_MISSING_VALUES or method in _OF_MISSING_VALUES:
            raise self._no_missing_values(tree)
        is_other_call = of_a_row is None and tree.kind == "call"
        if is_other_call and callable(make := constants.constant(called)):
            options = self._options(tree)
            return self._attempt(tree, make, map(self._constant, tree.operands), options)
        by_column = of_a_row is None and owner in self._columns
        function = functions.METHODS.get(method) if by_column or tree.kind == "method" else of_a_row
        if function is None:
            raise self._refusal(tree)
        arguments: list[object] = [Name(self._columns[owner])] if by_column else []
        arguments += map(self._value, tree.operands)
        if isinstance(function, np.ufunc) and (len(arguments) != function.nin or tree.options):
            # NumPy would write its answer into a further argument.
            raise FormulaError(f"{called}() in {self._name} takes {function.nin} argument(s)")
        if function is np.isnan and isinstance(arguments[0], Name):
            raise self._no_missing_values(tree)
        if not arguments:
            self._first(tree)
        return self._apply(tree, function, arguments, self._options(tree))

    def _options(self, tree: Syntax) -> dict[str, object]:
        return {
            functions.OPTION_NAMES.get(name, name.replace(".", "_")): self._constant(value)
            for name, value in tree.options
        }

    def _apply(
        self,
        tree: Syntax,
        function: functions.Function,
        arguments: list[object],
        options: dict[str, object],
    ) -> object:
        if function is functions.identity and len(arguments) == 1 and not options:
            return arguments[0]
        if function in functions.LOOK_UPS and any(isinstance(a, Node) for a in arguments[1:]):
            raise self._refusal(tree)
        if not any(isinstance(argument, Node) for argument in arguments):
            return self._attempt(tree, partial(constants.folded, function), arguments, options)
        if function not in functions.LOOK_UPS and any(
            isinstance(argument, list | np.ndarray) for argument in (*arguments, *options.values())
        ):
            raise self._refusal(tree)
        return Call(tree.text, function, tuple(arguments), options)

    def _first(self, tree: Syntax) -> Syntax:
        if not tree.operands:
            raise FormulaError(f"{brief(tree.text)} needs a column as its first argument")
        return tree.operands[0]

    def _configured(self, tree: Syntax, make: Callable[..., Any]) -> Any:
        """What `make` makes of the constants after a call's first argument."""
        return self._attempt(
            tree, make, map(self._constant, tree.operands[1:]), self._options(tree)
        )

    def _attempt(
        self,
        tree: Syntax,
        function: functions.Function,
        arguments: Iterable[Any],
        options: dict[str, object],
    ) -> Any:
        given = list(arguments)
        try:
            with np.errstate(all="ignore"):
                value = function(*given, **options)
            if isinstance(value, list | np.ndarray):
                # A list is counted again by each call that it passes through.
                self._values_made += np.size(np.asarray(value, dtype=object))
                constants.check_length(self._values_made / 4)
        except (TypeError, ValueError, ArithmeticError) as error:
            raise FormulaError(f"cannot use {self._within(tree)}: {brief(str(error))}") from error
        return value

    def _within(self, tree: Syntax) -> str:
        return self._name if tree is self._tree else f"{brief(tree.text)} in {self._name}"

    def _refusal(self, tree: Syntax) -> FormulaError:
        return FormulaError(f"cannot use {self._within(tree)}. {_ROW_BY_ROW}")

    def _no_missing_values(self, tree: Syntax) -> FormulaError:
        return FormulaError(
            f"cannot use {self._within(tree)}: rows with missing values are dropped before terms "
            "are computed. Fill the gaps in the data, or add a column that marks them"
        )
