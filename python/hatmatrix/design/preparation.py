"""`prepare`: what a user passes to any model, turned into a design."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from hatmatrix.design.arrays import open_arrays, open_dask_frame, per_row_column
from hatmatrix.design.design import Design
from hatmatrix.design.encoder import Encoder
from hatmatrix.design.learning import learn
from hatmatrix.design.passes import HeldRows, Rows, Settings, StreamedRows
from hatmatrix.errors import DataError, FormulaError, check_choice, check_flag, listing
from hatmatrix.formulas import limits
from hatmatrix.formulas.binding import BoundFormula, settle_regressor, settle_response
from hatmatrix.formulas.expressions import normal, spellings
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.grammar import parse
from hatmatrix.formulas.matrices import MatrixSchema
from hatmatrix.formulas.nodes import Columns, Crossed, Name, numbers, variables
from hatmatrix.formulas.schema import FormulaSchema, Schema, Variable
from hatmatrix.formulas.terms import Part, Term, code_terms, without_constants
from hatmatrix.labels import RowLabels, as_given, check_numbered, name_for, shared_index
from hatmatrix.sources.columns import LOGICAL, instance_of
from hatmatrix.sources.dask_pairing import in_memory
from hatmatrix.sources.opening import open_data
from hatmatrix.sources.protocol import Source, argument_key, shown
from hatmatrix.sources.saved import data_names
from hatmatrix.sources.screening import Screen
from hatmatrix.sources.tables import Table
from hatmatrix.threads import thread_count

# A formula, or an array or table X.
Regressors: TypeAlias = object
# The data of a formula (a table, a path, a lazy frame), or an array or table y.
Data: TypeAlias = object
# The name of a column, or a value for each row.
PerRow: TypeAlias = object
Missing: TypeAlias = Literal["warn", "drop", "raise"]


def prepare(
    x: Regressors,
    y: Data,
    *,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    extras: Mapping[str, PerRow] | None = None,
    missing: str = "warn",
    threads: int | None = None,
    progress: bool | None = None,
    labels: bool = False,
    skip_constant: bool = False,
) -> Design:
    """The design of a formula and its data, or of X and y.

    `extras` are groupings that ride along in `Block.extras` as the codes 0, 1, ...; those that are
    None are left out. With `labels` the response may be a factor, which is coded likewise.
    `skip_constant` leaves out the terms of a factor with one level, where a fit would refuse them.
    """
    check_choice("missing", missing, ("warn", "drop", "raise"))
    for option, value in (("intercept", intercept), ("progress", progress)):
        if value is not None:
            check_flag(option, value)
    given = {"weights": weights, "offset": offset, **(extras or {})}
    for option, values in given.items():
        if isinstance(values, list | tuple) and len(values) == 2 and isinstance(values[0], str):
            raise DataError(f"{option}= takes one column or a value for each row, not two names")
    request = _Request(
        {option: value for option, value in given.items() if value is not None},
        Settings(missing, thread_count(threads), progress),
        labels,
    )
    if isinstance(x, str):
        return _from_formula(x, y, intercept, request, skip_constant)
    if isinstance(y, str):
        raise DataError(
            f"y is the text {y!r}; pass the response's values, or a formula first and then the "
            "data, as in ('y ~ .', data)"
        )
    return _from_arrays(x, y, intercept is None or bool(intercept), request)


class _Request:
    """The options of a call, and the columns that they name or bring."""

    def __init__(self, per_row: dict[str, Any], settings: Settings, labels: bool) -> None:
        self.settings, self.threads, self.labels = settings, settings.threads, labels
        self.named = {option: value for option, value in per_row.items() if isinstance(value, str)}
        arrays = [option for option in per_row if option not in self.named]
        self.keys = {option: argument_key(option) for option in arrays}
        # By key, the values for each row that are not columns of the source.
        self.beside: Mapping[str, Any] = {self.keys[option]: per_row[option] for option in arrays}

    def find_columns(self, columns: Mapping[str, str]) -> None:
        for option, name in self.named.items():
            if (found := columns.get(name) or columns.get(normal(name))) is None:
                others = f"they have {listing(columns, 12)}" if columns else "pass its values"
                raise DataError(f"{option}={name!r} names no column of the data; {others}")
            self.keys[option] = found

    def offsets(self) -> list[Part]:
        key = self.keys.get("offset")
        return [] if key is None else [Part(shown(key), Name(key))]

    def rows(
        self,
        source: Source,
        names: Sequence[str],
        titles: Mapping[str, Sequence[str]] | None = None,
    ) -> Rows:
        beside = {key: in_memory(key, values) for key, values in self.beside.items()}
        labelled = {shown(key): values for key, values in beside.items()}
        shared_index({"the data": RowLabels(source.row_labels()), **labelled})
        if source.numbered if isinstance(source, Table) else not source.concurrent:
            check_numbered(labelled)
        arguments = {key: per_row_column(shown(key), values) for key, values in beside.items()}
        screen = Screen(
            list(dict.fromkeys([*names, *self.keys.values()])), self.keys.get("weights"), titles
        )
        if isinstance(source, Table):
            return HeldRows(source, screen, arguments, self.settings)
        return StreamedRows(source, screen, arguments, self.settings)

    def settle(self, responses: Sequence[Part], head: Columns) -> tuple[list[Part], bool]:
        """Check the kinds of the other columns. Give the extras, and whether y is logical."""
        extras = []
        for option, key in self.keys.items():
            if option in ("weights", "offset"):
                numbers(shown(key), head[key], within=f"{option}=")
            else:
                extras.append(Part(option, Name(key), Factor(limited=False)))
        logical = [settle_response(part, head, labels=self.labels) for part in responses]
        return extras, logical == [True]

    def design(self, rows: Rows, schema: Schema, extras: Sequence[Part], logical: bool) -> Design:
        schema.response_levels = LOGICAL if logical else schema.response_parts[0].levels
        coded = {part.name: (part.node.text, part.factor) for part in extras if part.factor}
        return Design(rows, Encoder(schema, self.keys.get("weights"), coded))


def _from_formula(
    text: str, data: Data, intercept: bool | None, request: _Request, skip_constant: bool
) -> Design:
    formula = parse(text)
    mentioned = [*formula.mentioned(), *request.named.values()]
    if instance_of(data, "dask.dataframe", "DataFrame"):
        source, request.beside = open_dask_frame(data, request.beside)
        source.names = data_names(source.names, mentioned)
    else:
        source = open_data(data, mentioned=mentioned, threads=request.threads)
    columns = spellings([name for name in source.names if name not in request.keys.values()])
    request.find_columns(columns)
    bound = BoundFormula(formula, columns, request.keys.values())
    if intercept and not bound.intercept:
        raise FormulaError(f"intercept=True contradicts {text!r}; give only one of them")
    offsets = [*bound.offsets, *request.offsets()]
    parts = [*bound.responses, *bound.parts, *offsets]
    rows = request.rows(source, [name for part in parts for name in part.variables])
    head = rows.head().columns
    for part in bound.parts:
        settle_regressor(part, head)
    source.review_factors([p.name for p in bound.parts if p.factor and p.name == p.node.text])
    extras, logical = request.settle(bound.responses, head)
    source.expect_labels(_only_labels([*parts, *extras]) - {request.keys.get("weights")})
    learn([p for p in (*parts, *extras) if p.factor or not isinstance(p.node, Name)], rows)

    constant = bound.intercept and (intercept is None or bool(intercept))
    products, skipped = without_constants(bound.products) if skip_constant else (bound.products, ())
    terms = _with_labels(code_terms(products, intercept=constant), source.names)
    plain = Variable()
    kinds = {
        name: plain if c.labels is None and c.unit is None else Variable(None, c.unit, not c.labels)
        for name, c in head.items()
    }
    title = bound.written(request.offsets()) if constant == bound.intercept else None
    schema = FormulaSchema(title, constant, terms, tuple(bound.responses), tuple(offsets), kinds)
    schema.skipped = skipped
    if terms:
        widest = max(terms, key=lambda term: len(term.columns)).name
        limits.check_memory(widest, schema.width, rows.census.used if rows.census else None)
    return request.design(rows, schema, extras, logical)


def _with_labels(terms: tuple[Term, ...], names: Sequence[str]) -> tuple[Term, ...]:
    """A term that is just a column takes that column's label, where this is not text."""
    pairs = zip(names, as_given(names), strict=True)
    labels = {name: label for name, label in pairs if not isinstance(label, str)}
    if not labels:
        return terms
    labelled = []
    for term in terms:
        node = term.factors[0].node
        plain = len(term.factors) == 1 and isinstance(node, Name) and not term.factors[0].factor
        if plain and node.text in labels:
            labelled.append(replace(term, name=name_for(labels[node.text], term.name)))
        else:
            labelled.append(term)
    return tuple(labelled)


def _only_labels(parts: Sequence[Part]) -> set[str]:
    """The columns that serve as factors, and never as numbers."""
    labels, computed = set(), set[str]()
    for part in parts:
        for node in part.node.arguments if isinstance(part.node, Crossed) else [part.node]:
            if part.factor and isinstance(node, Name):
                labels.add(node.text)
            else:
                computed.update(variables(node))
    return labels - computed


def _from_arrays(x: Regressors, y: Data, intercept: bool, request: _Request) -> Design:
    arrays = open_arrays(x, y, request.beside, request.named.values(), request.threads)
    if request.named:
        request.find_columns(spellings(arrays.source.names) if arrays.separate else {})
    request.beside = arrays.beside
    schema = MatrixSchema(intercept, arrays.width, arrays.names, separate=arrays.separate)
    schema.response_parts, schema.responses = (
        arrays.responses,
        tuple(p.name for p in arrays.responses),
    )
    schema.offsets = tuple(request.offsets())
    limits.check_memory("X", schema.width, getattr(arrays.source, "rows", None))
    rows = request.rows(arrays.source, [*schema.x_keys, *schema.other_keys()], arrays.titles)
    head = rows.head().columns
    if arrays.separate:
        schema.x_units = {name: head[name].unit for name in arrays.names or ()}
    extras, logical = request.settle(arrays.responses, head)
    if extras or request.labels:
        learn([*extras, *arrays.responses], rows)
    return request.design(rows, schema, extras, logical)
