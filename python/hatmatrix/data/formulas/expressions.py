"""The code inside a term, such as log(stack.loss) or C(g, Sum), read into a tree.

The code is never handed to `eval`: only the operators and functions of `functions.py` and the
transformations of `transforms.py` can run.
"""

import ast
import difflib
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from hatmatrix.data.formulas import functions
from hatmatrix.data.formulas.factors import Factor
from hatmatrix.data.formulas.nodes import Call, Learned, Name, Node
from hatmatrix.data.formulas.splines import SPLINES
from hatmatrix.data.formulas.transforms import TRANSFORMS
from hatmatrix.errors import FormulaError, listing

_WORDS = re.compile(
    r"""\bQ\(\s*(?P<mark>["'])(?P<quoted>.*?)(?P=mark)\s*\)
      | `(?P<ticked>[^`]*)`
      | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
      | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w)
      | (?P<word>(?<![\w.])\w[\w.]*)(?P<use>\s*(?:\(|=(?!=)))?
      | (?P<power>\^)""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\b_column_(\d+)_")
_FACTORS: dict[str, Callable[..., Factor]] = {
    "C": Factor.stated,
    "factor": Factor.stated,
    "as.factor": Factor.stated,
    "relevel": Factor.relevelled,
}
_ROW_BY_ROW = (
    "A term must be computable row by row, for new rows and for data read in blocks. Use "
    "center(x), scale(x), poly(x, 2) or bs(x, df=5), which remember the data, or add a column"
)


@dataclass(frozen=True, slots=True)
class Expression:
    """A term's part. `role` is "offset" or "cbind" for those calls, with their arguments."""

    name: str
    nodes: tuple[Node, ...]
    factor: Factor | None = None
    role: str | None = None


def normal(name: str) -> str:
    """One spelling for names that look alike: an accent may be part of a letter, or follow it."""
    return unicodedata.normalize("NFC", name)


def spellings(names: Sequence[str]) -> dict[str, str]:
    """The data's own name for each name that may be typed."""
    return {normal(name): name for name in names} | {name: name for name in names}


def mentioned_names(code: str) -> list[str]:
    """The words in some code that may name columns."""
    return [
        match["quoted"] or match["ticked"] or match["word"]
        for match in _WORDS.finditer(code)
        if match["quoted"] or match["ticked"] or (match["word"] and not match["use"])
    ]


def unknown_column(name: str, columns: Mapping[str, str]) -> FormulaError:
    by_lower = {column.lower(): column for column in columns}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f"did you mean {by_lower[close[0]]!r}? " if close else ""
    return FormulaError(f"the data have no column {name!r}; {hint}they have {listing(columns, 12)}")


def read_expression(code: str, columns: Mapping[str, str]) -> Expression:
    """Read a call; `columns` gives the data's own spelling of each name that may be typed."""
    try:
        return _Reader(code, columns).read()
    except (SyntaxError, RecursionError) as error:
        raise FormulaError(
            f"cannot read {code}: {error.args[0]}. A column name with spaces or symbols goes in "
            "backticks: `my column`"
        ) from None


class _Reader:
    def __init__(self, code: str, columns: Mapping[str, str]) -> None:
        self._columns = columns
        self._names: list[str] = []
        self._spellings: list[str] = []
        # Python would reject `yield` and `stack.loss` as names, and respell `µg`.
        self._tree = ast.parse(_WORDS.sub(self._replace, code).strip(), mode="eval").body
        self._name = self._text(self._tree)

    def _replace(self, match: re.Match[str]) -> str:
        if match["power"]:
            return "**"
        if (name := match["quoted"] or match["ticked"]) is not None:
            if name not in self._columns:
                raise unknown_column(name, self._columns)
            return self._placeholder(name, match[0])
        word, use = match["word"], match["use"] or ""
        if word is None or "=" in use:
            return match[0]
        if not use and word in self._columns:
            return self._placeholder(word, word)
        owner, _, attribute = word.rpartition(".")
        if owner in self._columns and owner not in ("np", "contr", "as"):
            return f"{self._placeholder(owner, owner)}.{attribute}{use}"
        return word.replace("as.", "as_.", word.startswith("as.")) + use

    def _placeholder(self, name: str, spelling: str) -> str:
        self._names.append(self._columns[name])
        self._spellings.append(spelling)
        return f"_column_{len(self._names) - 1}_"

    def _text(self, tree: ast.expr) -> str:
        text = ast.unparse(tree).replace("as_.", "as.")
        return _PLACEHOLDER.sub(lambda match: self._spellings[int(match[1])], text)

    def read(self) -> Expression:
        tree = self._tree
        called = self._text(tree.func) if isinstance(tree, ast.Call) else None
        if isinstance(tree, ast.Call) and called in ("offset", "cbind"):
            if tree.keywords or not tree.args or (called == "offset" and len(tree.args) > 1):
                raise FormulaError(f"{self._name} has the wrong arguments")
            return Expression(self._name, tuple(map(self._node, tree.args)), role=called)
        if isinstance(tree, ast.Call) and called in _FACTORS:
            node, factor = self._configured(tree, _FACTORS[called])
            return Expression(self._name, (node,), factor)
        return Expression(self._name, (self._node(tree),))

    def _node(self, tree: ast.expr) -> Node:
        value = self._value(tree)
        if not isinstance(value, Node):
            raise FormulaError(f"{self._text(tree)} in {self._name} uses no column of the data")
        return value

    def _value(self, tree: ast.expr) -> object:
        """A node, or a constant where no column is involved."""
        match tree:
            case ast.Constant(value=value):
                return value
            case ast.Name() | ast.Attribute():
                return self._named(tree)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._constant(item) for item in items]
            case ast.Dict(keys=keys, values=values) if all(keys):
                pairs = zip(keys, values, strict=True)
                return {self._constant(key): self._constant(value) for key, value in pairs if key}
            case ast.UnaryOp(op=operator, operand=operand):
                return self._operation(tree, operator, operand)
            case ast.BinOp(left=left, op=operator, right=right):
                return self._operation(tree, operator, left, right)
            case ast.BoolOp(op=operator, values=values):
                return self._joined(
                    tree, functions.OPERATORS[type(operator)], map(self._value, values)
                )
            case ast.Compare(left=left, ops=operators, comparators=rights):
                links = zip(operators, [left, *rights], rights, strict=False)
                return self._joined(
                    tree, np.logical_and, (self._operation(tree, *link) for link in links)
                )
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self._apply(tree, np.where, [*map(self._value, (test, body, otherwise))], {})
            case ast.Call():
                return self._call(tree)
        raise self._refusal(tree)

    def _named(self, tree: ast.expr) -> object:
        if isinstance(tree, ast.Name) and (match := _PLACEHOLDER.fullmatch(tree.id)):
            return Name(self._names[int(match[1])])
        if _PLACEHOLDER.search(ast.unparse(tree)):
            raise self._refusal(tree)
        name = self._text(tree)
        if (value := functions.constant(name)) is None:
            raise unknown_column(name, self._columns)
        return value

    def _constant(self, tree: ast.expr) -> Any:
        value = self._value(tree)
        if isinstance(value, Node):
            raise FormulaError(
                f"{self._text(tree)} in {self._name} must be a constant, not a column"
            )
        return value

    def _operation(self, tree: ast.expr, operator: ast.AST, *operands: ast.expr) -> object:
        if type(operator) not in functions.OPERATORS:
            raise self._refusal(tree)
        function = functions.OPERATORS[type(operator)]
        return self._apply(tree, function, [*map(self._value, operands)], {})

    def _joined(self, tree: ast.expr, function: functions.Function, values: Any) -> object:
        return reduce(lambda left, right: self._apply(tree, function, [left, right], {}), values)

    def _call(self, tree: ast.Call) -> object:
        called = self._text(tree.func)
        if make := TRANSFORMS.get(called) or SPLINES.get(called):
            node, transform = self._configured(tree, make)
            if transform.fields is not None and tree is not self._tree:
                raise FormulaError(
                    f"{called}() gives several columns, so cannot be inside {self._name}"
                )
            return Learned(self._text(tree), transform, node)
        if called in _FACTORS or called in ("offset", "cbind"):
            raise FormulaError(f"{called}() must be outermost, not inside {self._name}")
        arguments = tree.args
        if isinstance(tree.func, ast.Attribute) and _PLACEHOLDER.search(ast.unparse(tree.func)):
            function = functions.METHODS.get(tree.func.attr)
            arguments = [tree.func.value, *arguments]
        elif (function := functions.row_wise(called)) is None:
            maker = functions.constant(called)
            function = maker if callable(maker) else None
            if function is not None:
                for argument in arguments:
                    self._constant(argument)
        if function is None:
            raise self._refusal(tree)
        if isinstance(function, np.ufunc) and (len(arguments) != function.nin or tree.keywords):
            # NumPy would write its answer into a further argument.
            raise FormulaError(f"{called}() in {self._name} takes {function.nin} argument(s)")
        return self._apply(tree, function, [*map(self._value, arguments)], self._options(tree))

    def _options(self, tree: ast.Call) -> dict[str, object]:
        return {str(option.arg): self._constant(option.value) for option in tree.keywords}

    def _apply(
        self,
        tree: ast.expr,
        function: functions.Function,
        arguments: list[object],
        options: dict[str, object],
    ) -> object:
        if function is functions.identity and len(arguments) == 1 and not options:
            return arguments[0]
        if function in functions.LOOK_UPS and any(isinstance(a, Node) for a in arguments[1:]):
            raise self._refusal(tree)
        if not any(isinstance(argument, Node) for argument in arguments):
            value = self._attempt(tree, function, arguments, options)
            return value.item() if isinstance(value, np.generic) else value
        if function not in functions.LOOK_UPS and any(
            isinstance(argument, list | np.ndarray) for argument in arguments
        ):
            raise self._refusal(tree)
        return Call(self._text(tree), function, tuple(arguments), options)

    def _configured(self, tree: ast.Call, make: Callable[..., Any]) -> tuple[Node, Any]:
        """The first argument of a call, and what `make` makes of the constants after it."""
        if not tree.args:
            raise FormulaError(f"{self._text(tree)} needs a column as its first argument")
        node, constants = self._node(tree.args[0]), [*map(self._constant, tree.args[1:])]
        return node, self._attempt(tree, make, constants, self._options(tree))

    def _attempt(
        self,
        tree: ast.expr,
        function: functions.Function,
        arguments: list[Any],
        options: dict[str, object],
    ) -> Any:
        try:
            with np.errstate(all="ignore"):
                return function(*arguments, **options)
        except (TypeError, ValueError, OverflowError) as error:
            raise FormulaError(f"cannot use {self._text(tree)}: {error}") from error

    def _refusal(self, tree: ast.expr) -> FormulaError:
        culprit = self._text(tree)
        place = "" if culprit == self._name else f" in {self._name}"
        return FormulaError(f"cannot use {culprit}{place}. {_ROW_BY_ROW}")
