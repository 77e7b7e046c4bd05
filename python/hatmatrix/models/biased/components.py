"""Regression on a few linear combinations of the columns: what PCR and PLS share."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_count, check_fraction
from hatmatrix.inference.distributions import f_critical
from hatmatrix.models.biased.fit import BiasedFit, standardised_times
from hatmatrix.models.biased.sample import Scaling, column_lengths
from hatmatrix.models.biased.validation import Resampling, Validation, share, standardised
from hatmatrix.models.new_rows import NewRows

if TYPE_CHECKING:
    import pandas as pd

_VALUES_AT_ONCE = 2**20


class Components(NamedTuple):
    """A column for each. T = Z basis is orthonormal, and the scores that users see are T mixing."""

    basis: Floats
    x_effects: Floats  # Z'T
    y_effects: Floats  # Y'T
    mixing: Floats  # upper triangular

    @property
    def number(self) -> int:
        return len(self.mixing)

    def take(self, chosen: slice | Any) -> Components:
        basis, x_effects, y_effects, mixing = (part[:, chosen] for part in self)
        return Components(basis, x_effects, y_effects, mixing[chosen])

    @property
    def slopes(self) -> Floats:
        return self.basis @ self.y_effects.T

    def loadings(self, effects: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.mixing, effects.T).T, float)


def _distances(scaling: Scaling, components: Components, block: Block) -> Floats:
    """Hotelling's T² within the components, and the squared distance Q from them."""
    step, distances = max(_VALUES_AT_ONCE // len(scaling.factor), 1), np.empty((len(block), 2))
    for rows in (slice(at, at + step) for at in range(0, len(block), step)):
        z = standardised(block.take(rows).x_matrix(), scaling)
        scores = z @ components.basis
        z -= scores @ components.x_effects.T
        distances[rows, 0] = np.einsum("ij,ij->i", scores, scores) * scaling.divisor
        distances[rows, 1] = np.einsum("ij,ij->i", z, z)
    return distances


@dataclass(frozen=True, eq=False, repr=False)
class ComponentFit(BiasedFit):
    """Tables have a column for each component used, numbered from 1."""

    _resampling: Resampling
    _chosen_by: Validation | None

    @property
    @abstractmethod
    def _used(self) -> Components: ...

    @abstractmethod
    def _leading(self, count: int | None) -> Components:
        """The first so many, or all that are at hand. There may be fewer than asked for."""

    @abstractmethod
    def _validate(self) -> Validation: ...

    @property
    def _labels(self) -> pd.Index[int]:
        import pandas as pd

        return pd.RangeIndex(1, self._used.number + 1, name="component")

    @cached_property
    def _validation(self) -> Validation:
        return self._chosen_by or self._validate()

    @property
    def cv(self) -> pd.DataFrame:
        """By number of components: the held-out `mse` of the responses, its `se`, `rmse`, `q2`."""
        return self._validation.table()

    def _table(self, values: Floats, index: Any) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(
            values, pd.Index(index) if isinstance(index, tuple) else index, self._labels, copy=True
        )

    @property
    def x_loadings(self) -> pd.DataFrame:
        """The coefficients of the standardised columns on the scores."""
        return self._table(self._used.loadings(self._used.x_effects), self.design.schema.columns)

    @property
    def y_loadings(self) -> pd.DataFrame:
        """The coefficients of the responses on the scores."""
        return self._table(self._used.loadings(self._used.y_effects), self.design.schema.responses)

    def _times(self, rows: NewRows, right: Floats) -> Floats:
        return rows.each(partial(standardised_times, self.scaling, right, self.design.threads))

    @property
    def rotation(self) -> Floats:
        """What the standardised columns are multiplied by to give the scores."""
        return self._used.basis @ self._used.mixing

    def transform(self, new: object = None, *, offset: object = None) -> pd.DataFrame:
        """The scores of any rows."""
        rows = NewRows(self.design, new, offset)
        return self._table(self._times(rows, self.rotation), rows.index)

    @property
    def x_scores(self) -> pd.DataFrame:
        """The scores of the rows used."""
        return self.transform()

    @property
    def explained(self) -> pd.DataFrame:
        """By component: its share of the variance of `x` and of `y`, and the running totals."""
        import pandas as pd

        x = (column_lengths(self._used.x_effects) / self.scaling.size) ** 2
        y = (
            share(
                column_lengths(self._used.y_effects),
                column_lengths(self.scaling.y_lengths[:, None]),
            )
            ** 2
        )
        columns = {"x": x, "y": y, "x_total": x.cumsum(), "y_total": y.cumsum()}
        return pd.DataFrame(columns, self._labels)

    def trace(self) -> pd.DataFrame:
        """The coefficients with each number of leading components, from 0."""
        import pandas as pd

        every, tables = self._leading(None), []
        index = pd.RangeIndex(every.number + 1, name="components")
        for response, effects in enumerate(every.y_effects):
            slopes = np.pad(np.cumsum(every.basis * effects, axis=1), ((0, 0), (1, 0)))
            tables.append(
                pd.DataFrame(self.scaling.coefficients(slopes, response).T, index, self._names)
            )
        return self._stacked(tables)

    def _first(self, components: int) -> Components:
        leading = self._leading(check_count("components", components, 0))
        if leading.number < components:
            raise DataError(
                f"components={components} is more than the {leading.number} that this fit has; "
                "fit again with more, if the data hold them"
            )
        return leading

    def predict(
        self, new: object = None, *, components: int | None = None, offset: object = None
    ) -> Any:
        """A value for each row and each response, from the fit or its leading `components`."""
        slopes = self.slopes if components is None else self._first(components).slopes
        return self._squeezed(self._predict(NewRows(self.design, new, offset), slopes))

    @cached_property
    def _residual_moments(self) -> tuple[float, float]:
        """The mean and variance of Q in the rows used."""
        q, weights = (
            self.design.collect(partial(_distances, self.scaling, self._used))[:, 1],
            self.design.weights(),
        )
        mean = float(np.average(q, weights=weights))
        return mean, float(np.average((q - mean) ** 2, weights=weights))

    def outliers(
        self, new: object = None, *, level: float = 0.95, offset: object = None
    ) -> pd.DataFrame:
        """How far rows lie from those of the fit: `t2` within the components, and `q` off them.

        About `level` of new rows like the old stay under `t2_limit`, and as many under `q_limit`
        (Box's approximation). `outlier` marks those past either.
        """
        import pandas as pd

        alpha, rows = 1 - check_fraction("level", level), NewRows(self.design, new, offset)
        n, count, (mean, variance) = self.n, self._used.number, self._residual_moments
        t2, q = rows.each(partial(_distances, self.scaling, self._used)).T
        t2_limit = count * (n * n - 1) / n / max(n - count, 1) * f_critical(alpha, count, n - count)
        rounding = (1e-10 * self.scaling.size) ** 2 / self.scaling.total_weight
        q_limit = max(mean, rounding)
        if mean > rounding and variance > 0 and n > count + 1:
            # The components were drawn towards the rows used, and new rows lie further off.
            optimism = 1 if new is None else (n + count + 1) / (n - count - 1)
            q_limit *= optimism * f_critical(alpha, 2 * mean**2 / variance, math.inf)
        columns = {"t2": t2, "q": q, "t2_limit": t2_limit, "q_limit": q_limit}
        return pd.DataFrame(columns | {"outlier": (t2 > t2_limit) | (q > q_limit)}, rows.index)
