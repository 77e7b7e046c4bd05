"""What the results of all the biased estimators share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import multiply
from hatmatrix.algebra.solve import solve
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.design import Design
from hatmatrix.labels import index_of
from hatmatrix.models.biased.sample import Convention, Sample, Scaling, is_wide
from hatmatrix.models.biased.validation import share
from hatmatrix.models.description import design_note, model_title
from hatmatrix.models.fit import unit_estimates_of
from hatmatrix.models.new_rows import NewRows
from hatmatrix.report import Facts, Report, Reportable, Section

if TYPE_CHECKING:
    import pandas as pd


def standardised_times(scaling: Scaling, right: Floats, threads: int, block: Block) -> Floats:
    """The rows of Z, without their weights, times a matrix."""
    right = right * scaling.factor[:, np.newaxis]
    return multiply(block, right, scaling.x_mean, intercept=False, threads=threads)


def _predicted(scaling: Scaling, slopes: Floats, threads: int, block: Block) -> Floats:
    values = standardised_times(scaling, slopes, threads, block) + scaling.y_mean
    return values if block.offset is None else values + block.offset[:, np.newaxis]


def _residuals(scaling: Scaling, slopes: Floats, threads: int, block: Block) -> Floats:
    fitted = standardised_times(scaling, slopes, threads, block)
    return (block.net_responses() - scaling.y_mean) - fitted


@dataclass(frozen=True, eq=False, repr=False)
class BiasedFit(Reportable):
    """With several responses, a Series here becomes a table, and a number a Series."""

    design: Design
    convention: Convention
    scaling: Scaling
    slopes: Floats  # on the standardised columns, with a column for each response
    squares: Floats  # the RSS of each response
    notes: tuple[str, ...]

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.scaling.n

    @property
    def dropped(self) -> pd.Index[Any]:
        """The labels of the rows that were left out for being incomplete."""
        return self.design.dropped

    @property
    def coef(self) -> Any:
        """The coefficients, in the units of the data. A constant column gets 0."""
        return self._by_response(self.scaling.coefficients(self.slopes), self._names, "estimate")

    @property
    def rss(self) -> Any:
        """The weighted residual sum of squares."""
        return self._for_each_response(self.squares, "rss")

    @property
    def r2(self) -> Any:
        """The share of the response that is explained, in the rows used."""
        return self._for_each_response(1 - share(self.squares, self.scaling.y_lengths**2), "r2")

    @property
    def fitted(self) -> Any:
        """The fitted value of each row used."""
        values = self._predict(NewRows(self.design, None), self.slopes)
        return self._by_response(values, self.design.index, "fitted")

    @property
    def residuals(self) -> Any:
        """y - fitted for each row used, without the weights."""
        values = self.design.collect(
            partial(_residuals, self.scaling, self.slopes, self.design.threads)
        )
        return self._by_response(values, self.design.index, "residual")

    def predict(self, new: object = None, *, offset: object = None) -> Any:
        """A value for each row given and each response; NaN where the row is incomplete."""
        return self._squeezed(self._predict(NewRows(self.design, new, offset), self.slopes))

    def _predict(self, rows: NewRows, slopes: Floats) -> Floats:
        return rows.each(partial(_predicted, self.scaling, slopes, self.design.threads))

    def _sample(self) -> Sample:
        """Made afresh, since it may be the user's own array, which must not have changed."""
        return Sample.of(self.design, self.convention)

    @cached_property
    def _least_squares(self) -> Floats | None:
        """Its coefficients, with NaN for those that are not estimable; or None for wide data."""
        if is_wide(self.design):
            return None
        triangle, names = self.design.triangle(), self.design.schema.names
        solution = solve(triangle, None, threads=self.design.threads)
        coordinates = unit_estimates_of(
            solution, triangle, names, triangle.n - solution.rank
        ).coordinates
        estimable = coordinates.estimable(np.eye(len(names)))
        return np.where(estimable[:, np.newaxis], solution.coef, np.nan)

    @property
    def _estimable(self) -> Booleans:
        """The coefficients that get an error: not those of constant or aliased columns.

        In wide data every column depends on the others, and only constant ones are left out.
        """
        if self._least_squares is None:
            return np.append(np.ones(int(self.scaling.intercept), bool), self.scaling.factor > 0)
        return np.asarray(~np.isnan(self._least_squares[:, 0]))

    def _error_table(self, se: Floats, interval: dict[str, Floats]) -> pd.DataFrame:
        """The coefficients with their errors. Each array has a column for each response."""
        import pandas as pd

        coef = self.scaling.coefficients(self.slopes)
        bias = coef - (np.nan if self._least_squares is None else self._least_squares)
        with np.errstate(over="ignore"):
            mse = se**2 + bias**2
        columns = {"estimate": coef, "se": se, **interval, "bias": bias, "mse": mse}
        tables = [
            pd.DataFrame({name: values[:, j] for name, values in columns.items()}, self._names)
            for j in range(coef.shape[1])
        ]
        return self._stacked(tables)

    @property
    def _names(self) -> pd.Index[str]:
        return index_of(self.design.schema.names)

    @staticmethod
    def _squeezed(values: Floats) -> Floats:
        return values[:, 0] if values.shape[1] == 1 else values

    def _by_response(self, values: Floats, index: pd.Index[Any], name: str) -> Any:
        import pandas as pd

        if values.shape[1] == 1:
            return pd.Series(values[:, 0], index, name=name, copy=False)
        return pd.DataFrame(values, index, index_of(self.design.schema.responses), copy=False)

    def _for_each_response(self, values: Floats, name: str) -> Any:
        import pandas as pd

        responses = index_of(self.design.schema.responses)
        return (
            float(values[0])
            if len(values) == 1
            else pd.Series(values, responses, name=name, copy=True)
        )

    def _stacked(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        """One table from those of the responses."""
        import pandas as pd

        responses = index_of(self.design.schema.responses)
        return (
            tables[0] if len(tables) == 1 else pd.concat(tables, keys=responses, names=["response"])
        )

    def _lay_out(self, method: str, facts: dict[str, object], *parts: Section) -> Report:
        quality = {"R2": self.r2} if len(self.squares) == 1 else {}
        summary = Facts({"n": self.n, **facts, **quality})
        closing = [*self.notes, design_note(self.design)]
        return Report(model_title(method, self.design.schema), [*parts, summary, *closing])

    def _coef_table(self) -> pd.DataFrame:
        table: pd.DataFrame = self.coef.to_frame() if len(self.squares) == 1 else self.coef
        return table
