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
from hatmatrix.errors import DataError
from hatmatrix.inference.estimability import Coordinates
from hatmatrix.inference.estimates import Coefficients, unit_estimates_of
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd
from hatmatrix.models.biased.sample import Scaling, is_wide, share
from hatmatrix.models.model import Model, Unseen
from hatmatrix.report import Facts, Report, Section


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

        The options are those of `LinearFit.predict`, but `interval` is refused: only PLS has one.
        """
        self._refuse(interval)
        return super().predict(new, offset=offset, unseen=unseen)

    def _refuse(self, interval: str | None) -> None:
        if interval is not None:
            raise DataError(
                f"{self.title} has no intervals for predictions; leave out interval={interval!r}"
            )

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
        return self._laid_out(self.title, *sections, Facts({"n": self.n, **facts, **quality}))

    def _coef_table(self) -> pd.DataFrame:
        table: pd.DataFrame = self.coef.to_frame() if self.estimates.coef.ndim == 1 else self.coef
        return table
