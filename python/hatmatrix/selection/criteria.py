"""The measures that weigh a model's fit against its size."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Literal, TypeAlias, get_args

import numpy as np

from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice, check_size

Named: TypeAlias = Literal["aic", "aicc", "bic", "cp", "adj_r2", "mdl"]
# A number is the k of n log RSS + k size.
Criterion: TypeAlias = Named | float


def check_criterion(criterion: object) -> None:
    if isinstance(criterion, Real):
        check_size("criterion", criterion)
    else:
        check_choice("criterion", criterion, get_args(Named))


def describe(criterion: str | float) -> str:
    if not isinstance(criterion, str):
        return f"a penalty of {criterion:g}"
    return {"aicc": "AICc", "cp": "Cp", "adj_r2": "adjusted R2"}.get(criterion, criterion.upper())


@dataclass(frozen=True, eq=False)
class Measures:
    """For models of a triangle's one response, given as arrays of their sizes and their RSS."""

    triangle: Triangle

    @cached_property
    def total(self) -> float:
        """The RSS without any term."""
        length = math.hypot(*self.triangle.centred[:, -1])
        if length and not 1e-140 < length < 1e140:
            raise DataError("the squares of the response are out of float64's range; rescale it")
        return length * length

    @cached_property
    def perfect(self) -> float:
        """An RSS below this is rounding."""
        return max(float(self.triangle.rounding[-1]) ** 2, 1e-300)

    @cached_property
    def variance(self) -> float:
        """The error variance of the model with every term; NaN if that fits perfectly."""
        form = echelon(self.triangle)
        df, norm = self.triangle.n - form.rank, float(form.residual_norm[0])
        return norm * norm / df if df > 0 and norm > form.limits[-1] else math.nan

    def penalties(self, criterion: Criterion, sizes: Floats) -> Floats:
        """What to add to log RSS (for Cp, to RSS) to rank models; infinite where undefined."""
        n, p = self.triangle.n, sizes + self.triangle.intercept
        with np.errstate(divide="ignore", invalid="ignore"):
            if criterion == "cp":
                if math.isnan(self.variance):
                    raise DataError(
                        "Cp needs the error variance of the model with every term, which fits "
                        "perfectly here; choose another criterion"
                    )
                penalties = 2 * self.variance * p
            elif criterion == "adj_r2":
                penalties = -np.log(n - p)
            elif criterion == "aicc":
                penalties = np.where(p < n - 2, 2 * (p + 1) / (n - p - 2), np.inf)
            elif isinstance(criterion, str):
                penalties = (2 if criterion == "aic" else math.log(n)) * p / n
            else:
                penalties = criterion * p / n
        return np.where(p < n, penalties, np.inf)

    def scores(self, criterion: Criterion, sizes: Floats, rss: Floats) -> Floats:
        """Lower is better, and differences are on the scale of AIC or Cp."""
        penalties = self.penalties(criterion, sizes)
        if criterion == "cp":
            return (rss + penalties) / self.variance
        return self.triangle.n * (np.log(np.maximum(rss, self.perfect)) + penalties)

    def table(self, sizes: Floats, rss: Floats) -> dict[str, Floats]:
        """The criteria as they are usually quoted. A perfect fit has no likelihood."""
        n, first = self.triangle.n, self.triangle.intercept
        p = sizes + first
        left = (
            np.where(sizes > 0, rss / self.total, 1) if self.total > self.perfect else rss * np.nan
        )
        fit = n * np.log(np.where(rss > 0, rss, np.nan) / n)
        deviance = fit + n * (math.log(2 * math.pi) + 1) - self.triangle.log_weight
        return {
            "r2": 1 - left,
            "adj_r2": 1 - left * (n - first) / np.where(p < n, n - p, np.nan),
            "cp": rss / self.variance + 2 * p - n,
            "aic": deviance + 2 * (p + 1),
            "aicc": deviance + 2 * (p + 1) * n / np.where(p < n - 2, n - p - 2, np.nan),
            "bic": deviance + math.log(n) * (p + 1),
            "mdl": (fit + p * math.log(n)) / 2,
        }

    def complexity(self, sizes: Floats, rss: Floats) -> Floats:
        """Rissanen's (2000) renormalised maximum likelihood, without its constants."""
        from scipy.special import gammaln

        free = self.triangle.n - self.triangle.intercept - sizes
        defined = (sizes > 0) & (free > 0) & (rss > 0) & (rss < self.total)
        rss = np.where(defined, rss, np.nan)
        lengths = free * np.log(rss) + sizes * np.log(self.total - rss)
        return np.asarray(lengths / 2 - gammaln(free / 2) - gammaln(sizes / 2))
