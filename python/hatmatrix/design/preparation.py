"""`prepare`: what a user passes to any model, turned into a design."""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.design.absorption import absorb_options, absorbed_key
from hatmatrix.design.arrays import open_arrays, open_dask_frame, per_row_column, series_name
from hatmatrix.design.design import Design
from hatmatrix.design.encoder import Encoder
from hatmatrix.design.learning import learn
from hatmatrix.design.passes import HeldRows, Pass, Rows, Settings, StreamedRows
from hatmatrix.errors import DataError, FormulaError, check_choice, check_flag, listing
from hatmatrix.formulas import limits
from hatmatrix.formulas.binding import BoundFormula, as_regressor, as_response, response_levels
from hatmatrix.formulas.expressions import normal, spellings
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.grammar import Formula, parse
from hatmatrix.formulas.matrices import MatrixSchema, X
from hatmatrix.formulas.nodes import Columns, Name, compared_orders, numbers
from hatmatrix.formulas.schema import FormulaSchema, Schema, Variable
from hatmatrix.formulas.terms import Part, Term, code_terms, has_one_level, only_labels
from hatmatrix.labels import RowLabels, as_given, check_numbered, name_for, shared_index
from hatmatrix.sources.arrow_notes import data_names
from hatmatrix.sources.columns import instance_of
from hatmatrix.sources.dask_pairing import in_memory
from hatmatrix.sources.opening import open_data
from hatmatrix.sources.protocol import Batch, Column, Source, argument_key, key_name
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

_FEW_GROUPS = 1_000
_NOT_GROUPINGS = ("weights", "offset", "left_out")


def prepare(
    x: Regressors,
    y: Data,
    *,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    extras: Mapping[str, PerRow] | None = None,
    absorb: PerRow | None = None,
    left_out: Floats | None = None,
    missing: str = "warn",
    threads: int | None = None,
    progress: bool | None = None,
    labels: bool = False,
    skip_constant: bool = False,
    random: bool = False,
) -> Design:
    """The design of a formula and its data, or of X and y.

    `extras` are groupings that ride along in `Block.extras` as the codes 0, 1, ...; those that are
    None are left out. With `labels` the response may be a factor, which is coded likewise.
    The factors of `absorb` join the extras and the schema; `absorbing.absorbed` then absorbs them.
    Rows with a 1 in `left_out` are passed by in silence, as if they had a weight of zero.
    `skip_constant` leaves out the terms of a factor with one level, where a fit would refuse them.
    With `random` the formula may have terms with a bar, which become the schema's `bars`.
    """
    check_choice("missing", missing, ("warn", "drop", "raise"))
    for option, value in (("intercept", intercept), ("progress", progress)):
        if value is not None:
            check_flag(option, value)
    to_absorb, given = {} if absorb is None else absorb_options(absorb), {}
    for option, values in {
        "weights": weights,
        "offset": offset,
        "left_out": left_out,
        **(extras or {}),
        **to_absorb,
    }.items():
        if values is None:
            continue
        if isinstance(values, list | tuple) and len(values) == 2 and isinstance(values[0], str):
            raise DataError(f"{option}= takes one column or a value for each row, not two names")
        given[option] = values
    request = _Request(given, Settings(missing, thread_count(threads), progress), labels, to_absorb)
    if isinstance(x, str):
        return _from_formula(parse(x, random=random), y, intercept, request, skip_constant)
    if isinstance(y, str):
        raise DataError(
            f"y is the text {y!r}; pass the response's values, or a formula first and then the "
            "data, as in ('y ~ .', data)"
        )
    return _from_arrays(x, y, intercept is None or bool(intercept or to_absorb), request)


class _Request:
    """The options of a call, and the columns that they name or bring."""

    def __init__(
        self, per_row: dict[str, Any], settings: Settings, labels: bool, absorb: Collection[str]
    ) -> None:
        self.settings, self.threads, self.labels = settings, settings.threads, labels
        # For each option of absorb=, the name of the Series that it was given, if it was.
        self.absorb: dict[str, str | None] = {}
        self.named: dict[str, str] = {}  # by option, the column that it names
        self.keys: dict[str, str] = {}  # by option, the key of its values in a batch
        # By key, the values for each row that are not columns of the source.
        beside = {}
        for option, values in per_row.items():
            if option in absorb:
                self.absorb[option] = series_name(values)
            if isinstance(values, str):
                self.named[option] = values
            else:
                self.keys[option] = argument_key(option)
                beside[self.keys[option]] = values
        self.beside: Mapping[str, Any] = beside

    def find_columns(self, columns: Mapping[str, str]) -> None:
        for option, name in self.named.items():
            if (found := columns.get(name) or columns.get(normal(name))) is None:
                others = f"they have {listing(columns, 12)}" if columns else "pass its values"
                option = "absorb" if option in self.absorb else option
                if option in ("absorb", "cluster") and set(name) & set("+,"):
                    others += ". Give several as a list, or in the command by repeating the flag"
                raise DataError(f"{option}={name!r} names no column of the data; {others}")
            self.keys[option] = found

    def offsets(self) -> list[Part]:
        key = self.keys.get("offset")
        return [] if key is None else [Part(key_name(key), Name(key))]

    def rows(
        self,
        source: Source,
        names: Sequence[str],
        titles: Mapping[str, Sequence[str]] | None = None,
    ) -> Rows:
        arguments = self._paired_with(source) if self.beside else {}
        needed = list(dict.fromkeys([*names, *self.keys.values()]))
        screen = Screen(needed, self.keys.get("weights"), titles, self.keys.get("left_out"))
        if isinstance(source, Table):
            return HeldRows(source, screen, arguments, self.settings)
        return StreamedRows(source, screen, arguments, self.settings)

    def _paired_with(self, source: Source) -> dict[str, Column]:
        """The values `beside` the source as columns, unless their row labels are not its own."""
        beside = {key: in_memory(key, values) for key, values in self.beside.items()}
        labelled = {key_name(key): values for key, values in beside.items()}
        shared_index({"the data": RowLabels(source.row_labels()), **labelled})
        if source.numbered if isinstance(source, Table) else not source.concurrent:
            check_numbered(labelled)
        return {key: per_row_column(key_name(key), values) for key, values in beside.items()}

    def extras(self) -> list[Part]:
        """A part for each grouping's column, however many options name it."""
        if not self.keys:
            return []
        keys = dict.fromkeys(self._groupings().values())
        return [Part(key_name(key), Name(key), Factor(limited=False)) for key in keys]

    def _groupings(self) -> dict[str, str]:
        return {o: key for o, key in self.keys.items() if o not in _NOT_GROUPINGS}

    def _absorbed(self, parts: Mapping[str, Part]) -> tuple[Part, ...]:
        """The factors to absorb, the largest first."""
        found: dict[str, Part] = {}
        for option, name in self.absorb.items():
            part = parts[self.keys[option]]
            found[name if name and name not in {*found, *parts} else part.name] = part
        sizes = sorted(((n, len(p.levels or ())) for n, p in found.items()), key=lambda s: -s[1])
        limits.check_absorbed(sizes)
        return tuple(replace(found[name], name=name) for name, _ in sizes)

    def check_numbers(self, head: Columns) -> None:
        for option in ("weights", "offset"):
            if (key := self.keys.get(option)) is not None:
                numbers(key_name(key), head[key], within=f"{option}=")

    def design(self, rows: Rows, schema: Schema, extras: Sequence[Part]) -> Design:
        weights = self.keys.get("weights")
        if not extras:
            return Design(rows, Encoder(schema, weights))
        parts = {part.node.text: part for part in extras}
        named = {o: parts[key] for o, key in self._groupings().items() if o not in self.absorb}
        if self.absorb:
            schema = replace(schema, absorbed=self._absorbed(parts))
            named |= {absorbed_key(at): part for at, part in enumerate(schema.absorbed)}
        coded = {name: (part.node.text, part.factor) for name, part in named.items() if part.factor}
        known = _known_codes(rows, dict(coded.values()))
        return Design(rows, Encoder(schema, weights, coded, known_codes=known))


def _known_codes(rows: Rows, factors: Mapping[str, Factor]) -> dict[str, NDArray[Any]]:
    """The codes of the groupings in memory whose levels are too many to look up in each block."""
    large = {key: factor for key, factor in factors.items() if len(factor.levels) > _FEW_GROUPS}
    if not large or not isinstance(rows, HeldRows):
        return {}

    def codes(batch: Batch) -> dict[str, NDArray[Any]]:
        return {
            key: factor.codes(batch.columns[key]).astype(np.min_scalar_type(len(factor.levels)))
            for key, factor in large.items()
        }

    with rows.trusted():
        return rows.run(Pass(list(large), codes, operator.or_, None, None))


def _from_formula(
    formula: Formula, data: Data, intercept: bool | None, request: _Request, skip_constant: bool
) -> Design:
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
        raise FormulaError(f"intercept=True contradicts {formula.text!r}; give only one of them")
    offsets = [*bound.offsets, *request.offsets()]
    parts, extras = [*bound.responses, *bound.parts, *offsets], request.extras()
    weights = {request.keys.get("weights")}
    source.expect_labels(only_labels([*parts, *extras]) - weights)
    rows = request.rows(source, [name for part in parts for name in part.variables])
    head = rows.head().columns
    regressors = [as_regressor(part, head) for part in bound.parts]
    source.review_factors([p.name for p in regressors if p.factor and p.name == p.node.text])
    request.check_numbers(head)
    responses = [as_response(part, head, labels=request.labels) for part in bound.responses]
    settled = [*responses, *regressors, *offsets, *extras]
    source.expect_labels(only_labels(settled) - weights)
    fitted = dict(zip([*parts, *extras], learn(settled, rows), strict=True))

    # Absorbed factors hold a constant, whatever is said of the intercept.
    constant = bool(request.absorb) or (bound.intercept and (intercept is None or bool(intercept)))
    products = [tuple([fitted[part] for part in product]) for product in bound.products]
    idle = {parts: None for parts in products if skip_constant and any(map(has_one_level, parts))}
    products = [parts for parts in products if parts not in idle]
    skipped = tuple(":".join(part.name for part in parts) for parts in idle)
    as_typed = constant == bound.intercept and not skipped
    responses = [fitted[part] for part in bound.responses]
    schema = FormulaSchema(
        intercept=constant,
        responses=tuple(part.name for part in responses),
        response_parts=tuple(responses),
        response_levels=response_levels(responses, head),
        offsets=tuple(fitted[part] for part in offsets),
        kinds=_kinds([*regressors, *offsets], head),
        skipped=skipped,
        bars=bound.bars(fitted),
        coded_terms=_with_labels(code_terms(products, intercept=constant), source.names),
        typed=bound.written(request.offsets()) if as_typed else None,
    )
    if schema.terms:
        widest = max(schema.terms, key=lambda term: len(term.columns)).name
        limits.check_memory(widest, schema.width, rows.census.used if rows.census else None)
    return request.design(rows, schema, [fitted[part] for part in extras])


def _kinds(parts: Iterable[Part], head: Columns) -> dict[str, Variable]:
    orders = {}
    for part in parts:
        if not isinstance(part.node, Name):
            orders.update(compared_orders(part.node, head))
    return {
        name: Variable(unit=column.unit, numeric=not column.labels, order=orders.get(name))
        for name, column in head.items()
        if column.labels or column.unit
    }


def _with_labels(terms: tuple[Term, ...], names: Sequence[str]) -> tuple[Term, ...]:
    """A term that is just a column takes that column's label, where this is not text."""
    pairs = zip(names, as_given(names), strict=True)
    labels = {name: label for name, label in pairs if not isinstance(label, str)}
    return tuple(
        replace(term, name=name_for(labels[column], term.name))
        if (column := term.factors[0].node.text) in labels and term.is_plain
        else term
        for term in terms
    )


def _from_arrays(x: Regressors, y: Data, intercept: bool, request: _Request) -> Design:
    arrays = open_arrays(x, y, request.beside, request.named.values(), request.threads)
    if request.named:
        request.find_columns(spellings(arrays.source.names) if arrays.separate else {})
    request.beside = arrays.beside
    limits.check_memory("X", arrays.width, getattr(arrays.source, "rows", None))
    x_keys = list(arrays.names or ()) if arrays.separate else [X]
    y_keys = [part.node.text for part in arrays.responses]
    rows = request.rows(arrays.source, [*x_keys, *y_keys], arrays.titles)
    head = rows.head().columns
    request.check_numbers(head)
    responses = [as_response(part, head, labels=request.labels) for part in arrays.responses]
    extras = request.extras()
    if extras or request.labels:  # nothing else has levels to learn
        fitted = learn([*extras, *responses], rows)
        extras, responses = fitted[: len(extras)], fitted[len(extras) :]
    schema = MatrixSchema(
        intercept=intercept,
        responses=tuple([part.name for part in responses]),
        response_parts=tuple(responses),
        response_levels=response_levels(responses, head),
        offsets=tuple(request.offsets()),
        kinds={name: Variable(unit=column.unit) for name, column in head.items() if column.unit},
        full_width=arrays.width,
        given=arrays.names,
        separate=arrays.separate,
    )
    return request.design(rows, schema, extras)
