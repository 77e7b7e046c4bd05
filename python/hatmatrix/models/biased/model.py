"""What ridge, principal components, latent roots and PLS share.

Each finds slopes on the standardised columns Z = (X - x_mean) factor, so that

    prediction = y_mean + (x - x_mean) @ (factor * slopes)

which is a `Model` whose columns are shifted by their means.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hatmatrix.algebra.solve import solve
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError, check_choice
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.estimability import Coordinates
from hatmatrix.inference.estimates import Coefficients, unit_estimates_of
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd
from hatmatrix.models.biased.preprocessing import Steps, apply_to_new, steps_in
from hatmatrix.models.biased.sample import Scaling, is_wide, share
from hatmatrix.models.model import Model, Unseen
from hatmatrix.report import Facts, Report, Section

# A report leaves out the coefficients of more columns than this.
_MOST_PRINTED = 30


def shared_fields(design: Design, scaling: Scaling, slopes: Floats, rss: Floats) -> dict[str, Any]:
    """The fields of every biased fit, from slopes on Z with a column for each response."""
    coef, shift = scaling.coefficients(slopes), scaling.x_mean
    shifted = coef.copy()
    if scaling.intercept:
        shifted[0], shift = scaling.y_mean, np.concatenate([[0.0], shift])
    if len(rss) == 1:
        coef, shifted = coef[:, 0], shifted[:, 0]
    return {
        "design": design,
        "estimates": Coefficients(design.schema.names, coef, shifted, Coordinates.about(shift)),
        "residual_squares": rss,
        "response_lengths": scaling.y_lengths,
        "preprocessing": steps_in(design),
    }


@dataclass(frozen=True, eq=False)
class CoefficientErrors:
    """A row for each coefficient and a column for each response; NaN where there is no figure."""

    se: Floats
    bias: Floats  # as measured from least squares
    df: Floats | None = None  # of `se`, if there are intervals

    @classmethod
    def of(
        cls, design: Design, scaling: Scaling, slopes: Floats, se: Floats, df: Floats | None = None
    ) -> CoefficientErrors:
        """Constant and aliased columns get no error.

        In wide data every column depends on the others, and only constant ones are left out.
        """
        coef = scaling.coefficients(slopes)
        if is_wide(design):
            known = np.append(np.ones(int(scaling.intercept), bool), scaling.factor > 0)
            bias = np.full(coef.shape, np.nan)
        else:
            triangle = design.triangle()
            solution = solve(triangle, None, threads=design.threads)
            coordinates = unit_estimates_of(solution, triangle, design.schema.names, 0).coordinates
            known, bias = coordinates.estimable(np.eye(len(coef))), coef - solution.coef
        blank = np.where(known, 0, np.nan)[:, np.newaxis]
        return cls(se + blank, bias + blank, None if df is None else df + blank)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BiasedModel(Model):
    """With several responses, a Series here becomes a table, and a number a Series."""

    title: ClassVar[str]

    residual_squares: Floats  # the weighted RSS of each response
    response_lengths: Floats  # the root of the total sum of squares of each
    preprocessing: Steps = ()
    """What is done to every row that the model is given. The coefficients apply after it."""

    @property
    def rss(self) -> Any:
        """The weighted residual sum of squares."""
        return self._for_each_response(self.residual_squares, "rss")

    @property
    def r2(self) -> Any:
        """The share of the response that is explained, in the rows used."""
        unexplained = share(self.residual_squares, self.response_lengths**2)
        return self._for_each_response(1 - unexplained, "r2")

    def predict(
        self,
        new: object = None,
        *,
        interval: str | None = None,
        level: float = 0.95,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Any:
        """A value for each row given and each response; NaN where the row is incomplete.

        The options are those of `LinearFit.predict`, but `interval` is refused.
        """
        if interval is not None:
            raise DataError(
                f"{self.title} has no intervals for predictions; leave out interval={interval!r}"
            )
        return super().predict(new, offset=offset, unseen=unseen)

    @property
    def _x_mean(self) -> Floats:
        return self.estimates.coordinates.shift[int(self.schema.intercept) :]

    def _rows(
        self,
        new: object,
        offset: object,
        unseen: Unseen,
        weights: object = None,
        schema: Schema | None = None,
    ) -> NewRows | Design:
        rows = super()._rows(new, offset, unseen, weights, schema)
        if isinstance(rows, NewRows):  # the rows used are preprocessed by their design
            apply_to_new(self.preprocessing, rows)
        return rows

    def _check_interval(self, interval: str | None) -> None:
        if interval == "mean":
            raise DataError(
                f"{self.title} has no interval='mean', since its bias is unknown; use "
                "interval='prediction'"
            )
        check_choice("interval", interval, (None, "prediction"))
        if interval and self.weighted:
            raise DataError(f"{self.title}: prediction intervals need a fit without weights")

    def _error_table(self, errors: CoefficientErrors, margin: Floats | None = None) -> pd.DataFrame:
        """The coefficients with their errors, and with intervals if they have a `margin`."""
        coef, names = self.estimates.coef.reshape(errors.se.shape), index_of(self.estimates.names)
        columns = {"estimate": coef, "se": errors.se}
        if margin is not None and errors.df is not None:
            columns |= {"df": errors.df, "lower": coef - margin, "upper": coef + margin}
        with np.errstate(over="ignore"):
            columns |= {"bias": errors.bias, "mse": errors.se**2 + errors.bias**2}
        by_response = np.stack(list(columns.values()), axis=2).swapaxes(0, 1)
        return self._stacked([pd.DataFrame(part, names, list(columns)) for part in by_response])

    def _summarised(self, facts: dict[str, object], *sections: Section) -> Report:
        quality = {"R2": self.r2} if len(self.residual_squares) == 1 else {}
        leading = Facts({**facts, "n": self.n, **quality})
        return self._laid_out(self.title, leading, *sections, self._preprocessing_note())

    def _preprocessing_note(self) -> str:
        if not self.preprocessing:
            return ""
        columns, steps = self.schema.columns, ", then ".join(map(str, self.preprocessing))
        return (
            f"Columns {columns[0]} to {columns[-1]} are one spectrum, preprocessed by {steps}. The "
            "coefficients refer to the preprocessed columns. Give new spectra raw: the model "
            "preprocesses them."
        )

    @property
    def _prints_coefficients(self) -> bool:
        return self.schema.width <= _MOST_PRINTED

    def _coef_section(self) -> Section:
        if self._prints_coefficients:
            return self._coef_table()
        return f"The coefficients of the {self.schema.width:,} columns are in coef and table()."

    def _coef_table(self) -> pd.DataFrame:
        table: pd.DataFrame = self.coef.to_frame() if self.estimates.coef.ndim == 1 else self.coef
        return table
