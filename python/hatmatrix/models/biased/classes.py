"""A factor as the response of PLS: a column for each class, which is 1 in its rows and else 0."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.schema import Schema
from hatmatrix.models.biased.refits import Refits


def has_classes(schema: Schema) -> bool:
    return any(part.factor is not None for part in schema.response_parts)


def _is_number(label: Hashable) -> bool:
    try:
        float(str(label).replace(",", "."))
    except ValueError:
        return False
    return True


def with_indicators(design: Design) -> Design:
    """The design of a factor's codes, with a response for each class in their place."""
    schema = design.schema
    schema.check_one_response("PLS of classes")
    part, classes = schema.response_parts[0], schema.response_levels or ()
    if schema.offsets:
        raise DataError(f"{part.name} holds classes, which cannot have an offset")
    if len(classes) < 2:
        raise DataError(f"{part.name} has only the class {listing(classes)}; pls needs two or more")
    # A measurement that was read as text must not turn a calibration into a classification.
    words = [label for label in classes if not _is_number(label)]
    if 0 < 2 * len(words) < len(classes):
        raise DataError(
            f"{part.name} holds numbers but also the text {listing(map(repr, words))}; mend that "
            "or mark it as missing, or if they are all classes, give each a name"
        )
    if 2 * len(classes) > design.n:
        raise DataError(
            f"{part.name} has {len(classes):,} classes in {design.n:,} rows, too few to learn them "
            "from; if it is a measurement, give it as numbers"
        )
    named = replace(schema, responses=tuple(map(str, classes)))
    return design.map(partial(_with_indicators, len(classes)), schema=named)


def indicators(codes: Floats, count: int) -> Floats:
    return np.where(np.isnan(codes), np.nan, codes == np.arange(count))


def _with_indicators(count: int, block: Block) -> Block:
    return replace(block, y=(indicators(block.y_matrix(), count),))


def held_out_confusion(refits: Refits) -> Integers:
    """How many rows of each class (down) were given each class (across) by the other folds."""
    with refits.resampling.design as design:
        observed, count = design.collect(Block.y_matrix), len(design.schema.responses)
        predicted = observed - refits.held_out_residuals()
    cells = observed.argmax(axis=1) * count + predicted.argmax(axis=1)
    return np.bincount(cells, minlength=count**2).reshape(count, count)
