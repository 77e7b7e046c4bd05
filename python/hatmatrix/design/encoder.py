"""From a batch of columns to a block of numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Block, Pieces
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.nodes import floats
from hatmatrix.formulas.schema import Schema
from hatmatrix.sources.protocol import Batch, key_name


@dataclass(slots=True)
class Encoder:
    """From a batch of used rows to a block. It is small, and is all that a Dask worker is sent."""

    schema: Schema
    weights: str | None = None
    extras: Mapping[str, tuple[str, Factor]] = field(default_factory=dict)
    by_position: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    changes: tuple[Callable[[Block], Block], ...] = ()
    # By column, the codes of the rows used, where finding them again in each pass would be slow.
    known_codes: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def gives_views(self) -> bool:
        """Whether a block is the source's own columns, and so takes no memory."""
        return self.schema.passes_through and not self.changes

    def keys(self) -> list[str]:
        keys = [*self.schema.x_keys, *self.schema.other_keys()]
        keys += [key for key, _ in self.extras.values()]
        return keys if self.weights is None else [*keys, self.weights]

    def outcome(self, batch: Batch, x: Pieces) -> Block:
        """The responses, weights and offset of a batch, beside any regressors."""
        columns, weights = batch.columns, None
        if self.weights is not None:
            weights = floats(key_name(self.weights), columns[self.weights])
        return Block(x, self.schema.y(columns), weights, self.schema.offset(columns))

    def _codes(self, batch: Batch, key: str, factor: Factor) -> NDArray[Any]:
        if key in self.known_codes and batch.start is not None:
            return self.known_codes[key][batch.start :][: batch.rows].astype(np.intp)
        return factor.codes(batch.columns[key]).astype(np.intp, copy=False)

    def block(self, batch: Batch) -> Block:
        block = self.outcome(batch, self.schema.x(batch.columns))
        if self.extras or self.by_position:
            factors = dict(self.extras.values())
            codes = {key: self._codes(batch, key, factor) for key, factor in factors.items()}
            extras = {name: codes[key] for name, (key, _) in self.extras.items()}
            for name, values in self.by_position.items():
                extras[name] = values[batch.start :][: batch.rows]
            block = replace(block, extras=extras)
        for change in self.changes:
            block = change(block)
        return block
