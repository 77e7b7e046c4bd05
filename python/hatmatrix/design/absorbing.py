"""The pass that absorbs factors, and the design of what they leave. See absorption.py.

One pass gives the triangle of the rows, and their sums at each level. The sums give the effects,
and what those explain is taken out of the triangle. Where that would lose digits, as when a
regressor hardly varies within groups, further passes work on what the effects leave of each row.
"""

import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.cross_table import CrossTable, dense, merge_tables, times
from hatmatrix.algebra.rows import product
from hatmatrix.algebra.triangle import Triangle, merge, triangulate
from hatmatrix.arrays import Floats
from hatmatrix.design.absorption import Absorption, absorbed_key, inverse_root
from hatmatrix.design.design import Design
from hatmatrix.errors import DataError, warn
from hatmatrix.formulas.limits import SLOW_LEVELS
from hatmatrix.formulas.nodes import Name
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.group_totals import GroupTotals, Portions

# By how much rounding may grow when the effects are taken out of the triangle.
_MOST_GROWTH = 1e4


class AbsorbedDesign(Design):
    """Its blocks have what the absorbed factors leave of the regressors, and no intercept.

    The response's own effects are in the offset, so the residuals are those of the whole fit.
    """

    def __init__(
        self, raw: Design, absorption: Absorption, triangle: Triangle, total_norm: float
    ) -> None:
        within = raw.map(partial(absorption.within, threads=raw.batch_threads))
        super().__init__(within._rows, within._encoder, replace(raw.schema, intercept=False))
        self.raw, self.absorption, self._triangle = raw, absorption, triangle
        self.total_norm = total_norm  # of the response about its mean; 0 if it is constant

    def select(self, term_positions: Iterable[int]) -> "AbsorbedDesign":
        positions = list(term_positions)
        columns = self.schema.columns_of(positions)
        triangle = self.triangle().select(columns, threads=self.threads)
        absorption = self.absorption.select(columns)
        return AbsorbedDesign(self.raw.select(positions), absorption, triangle, self.total_norm)

    def with_extra(self, name: str, values: NDArray[Any]) -> "AbsorbedDesign":
        raw = self.raw.with_extra(name, values)
        return AbsorbedDesign(raw, self.absorption, self.triangle(), self.total_norm)

    def with_responses(self, values: Floats) -> Design:
        return absorbed(self.raw.with_responses(values))


def absorbed(raw: Design) -> Design:
    """The design of what the schema's absorbed factors leave; the same design if it has none."""
    if not raw.schema.absorbed:
        return raw
    raw.schema.check_one_response("absorb=")
    levels = tuple(len(part.levels or ()) for part in raw.schema.absorbed)
    summary, sums = _summary(raw, tables=True)
    whole = summary.triangle
    absorption = _projection(levels, summary, sums[:, 0])
    _check_rank(raw, absorption)
    absorption, within = _improved(absorption, whole, sums)
    if within is None:
        summary, sums = _summary(raw.map(absorption.within), tables=False)
        absorption, within = _improved(absorption, summary.triangle, sums)
    if within is None:
        summarise = partial(triangulate, intercept=False, threads=raw.batch_threads)
        within = raw.map(absorption.within).reduce(summarise, merge).r
    triangle = replace(
        whole,
        r=within,
        shift=np.zeros(within.shape[1]),
        intercept=False,
        absorbed=absorption.rank,
        inherited_rounding=whole.rounding[1:],
    )
    return AbsorbedDesign(raw, absorption, triangle, whole.total_norm)


def advise_absorbing(schema: Schema) -> None:
    """Warn of a factor whose columns will be slow, and which could be absorbed instead."""
    for term in schema.terms if schema.formula and len(schema.responses) == 1 else ():
        part = term.factors[0]
        if len(part.levels or ()) < SLOW_LEVELS or not isinstance(part.node, Name):
            continue
        if not any(part in other.factors and len(other.factors) > 1 for other in schema.terms):
            warn(
                f"{part.name} becomes {len(term.columns):,} columns, which is slow. Leave it out "
                f"of the formula and pass absorb={part.node.text!r} for the same fit in far less "
                "time and memory"
            )


class _Summary(NamedTuple):
    triangle: Triangle
    sums: list[Portions]  # for each factor, of w [1, x, y - offset] at its levels
    # In portions: C, and the upper triangle of E'wE without its diagonal.
    table: list[CrossTable]
    pairs: list[CrossTable]


def _summary(rows: Design, *, tables: bool) -> tuple[_Summary, Floats]:
    """What a pass finds, and its sums with a row for each level of each factor."""
    no_shift, in_turn = np.zeros(rows.schema.width + 2), rows.pass_cost != "reading"
    totals = [
        GroupTotals(len(part.levels or ()), no_shift, True, rows.batch_threads, in_turn)
        for part in rows.schema.absorbed
    ]
    summarise = partial(_summarise, totals, tables)
    found = rows.reduce(summarise, partial(_merge, totals), side_by_side=True)
    return found, np.concatenate(list(map(GroupTotals.total, totals, found.sums)))


def _summarise(totals: list[GroupTotals], tables: bool, block: Block) -> _Summary:
    triangle = triangulate(block, intercept=True, threads=totals[0].threads)
    columns = Block((*block.x, *(block.y if block.offset is None else [block.net_responses()])))
    codes = [block.extras[absorbed_key(position)] for position in range(len(totals))]
    weights = block.row_weights()
    sums = [each.of_block(columns, weights, own) for each, own in zip(totals, codes, strict=True)]
    groups, *others = codes if tables else codes[:1]
    *starts, size = 0, *accumulate(each.groups for each in totals[1:])
    others = [own + start if start else own for own, start in zip(others, starts, strict=False)]
    table = [CrossTable.of((totals[0].groups, size), groups, own, block.weights) for own in others]
    pairs = [CrossTable.of((size, size), *two, block.weights) for two in combinations(others, 2)]
    return _Summary(triangle, sums, table, pairs)


def _merge(totals: list[GroupTotals], a: _Summary, b: _Summary) -> _Summary:
    return _Summary(
        merge(a.triangle, b.triangle),
        list(map(GroupTotals.merge, totals, a.sums, b.sums)),
        merge_tables(a.table, b.table),
        merge_tables(a.pairs, b.pairs),
    )


def _projection(levels: tuple[int, ...], summary: _Summary, weights: Floats) -> Absorption:
    """All that depends on the factors alone, with effects of zero."""
    weight, other_weight = np.split(weights.copy(), levels[:1])
    size, whole = len(other_weight), summary.triangle
    table = CrossTable.joined((levels[0], size), summary.table)
    pairs = dense(CrossTable.joined((size, size), summary.pairs).matrix)
    products = np.diag(other_weight) + pairs + pairs.T - table.gram(1 / weight)
    root, null = inverse_root(products, other_weight)
    return Absorption(
        levels=levels,
        weight=weight,
        table=table,
        root=root,
        null=null,
        effects=np.zeros((sum(levels), len(whole.shift) - 1)),
        rounding=100 * whole.rounding[1:-1] / math.sqrt(whole.total_weight),
    )


def _check_rank(raw: Design, absorption: Absorption) -> None:
    """Levels that are linked only by very light rows must not pass for ones that are not linked."""
    # Each factor but the first repeats the constant. Any further relation must hold in every row.
    further = absorption.null.shape[1] - len(absorption.levels[1:])
    if further == 0:
        return
    if further < 0 or not raw.reduce(lambda b: bool(absorption.linked(b).all()), operator.and_):
        raise DataError(
            "the weights are too uneven for absorb= to tell the effects of its factors apart; "
            f"absorb only {raw.schema.absorbed[0].name}, and put the others in the formula"
        )


def _improved(
    absorption: Absorption, triangle: Triangle, at_levels: Floats
) -> tuple[Absorption, Floats | None]:
    """From the triangle and sums of what its effects leave: better ones, and R of what these leave.

    That is None where it cannot be had from them without losing digits.
    """
    sums = product(at_levels, np.vstack([-triangle.means, np.eye(len(triangle.means))]))
    effects = absorption.explaining(sums)
    # Levels that are poorly linked have effects with fewer digits.
    others = at_levels[absorption.levels[0] :, 0]
    condition = np.max(np.square(absorption.root).sum(axis=1) * others, initial=1)
    within = _less_explained(triangle, effects, sums, condition)
    effects[: absorption.levels[0]] += triangle.means
    # A level's effects must lie together, for the passes that look them up.
    return replace(absorption, effects=np.add(absorption.effects, effects, order="C")), within


def _less_explained(
    triangle: Triangle, effects: Floats, sums: Floats, condition: float
) -> Floats | None:
    """R of the centred cross-products less effects' sums, or None if that would lose digits."""
    r = triangle.centred
    sizes = np.abs(r).max(axis=0, initial=0)
    if len(r) < len(sizes) or not (np.abs(r.diagonal()) * _MOST_GROWTH > sizes).all():
        return None
    inverse = np.linalg.inv(r / sizes)
    left = np.eye(len(r)) - inverse.T @ (times((effects / sizes).T, sums) / sizes) @ inverse
    # The sums were not centred, so they also lose digits to a mean that is far from zero.
    origin = np.abs(triangle.means / sizes).max() * math.sqrt(triangle.total_weight)
    growth = np.square(inverse).sum(axis=1).max() * (condition + origin)
    if np.linalg.eigvalsh(left)[0] * _MOST_GROWTH < growth:
        return None
    return np.asfortranarray(np.linalg.cholesky(left).T @ r)
