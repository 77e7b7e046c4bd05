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
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.chance import chance_penalties, is_crowded

Named: TypeAlias = Literal["aic", "aicc", "bic", "cp", "adj_r2", "mdl"]
# A number is the k of n log RSS + k size.
Criterion: TypeAlias = Named | float


def check_criterion(criterion: object, *others: str) -> None:
    if isinstance(criterion, Real):
        check_size("criterion", criterion)
    else:
        check_choice("criterion", criterion, (*others, *get_args(Named)))


def describe(criterion: str | float) -> str:
    if not isinstance(criterion, str):
        return f"a penalty of {criterion:g}"
    names = {"aicc": "AICc", "cp": "Cp", "adj_r2": "adjusted R2", "p": "p-values"}
    return names.get(criterion, criterion.upper())


@dataclass(frozen=True, eq=False)
class Measures:
    """For models of a triangle's one response, given as arrays of their sizes and their RSS.

    For resampled rows, `whole` is how many they were drawn from, and `distinct` how many differ.
    """

    triangle: Triangle
    structure: Structure
    whole: int | None = None
    distinct: int | None = None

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

    @cached_property
    def included_size(self) -> int:
        """The size of the smallest model."""
        if not (columns := self.structure.columns_of(self.structure.include)):
            return 0
        return echelon(self.triangle.select(columns)).rank - self.triangle.intercept

    @cached_property
    def _rows_left(self) -> int:
        return (self.distinct or self.triangle.n) - self.included_size

    def size_of_all(self) -> int:
        """The size of the model with every term."""
        return echelon(self.triangle).rank - self.triangle.intercept

    @cached_property
    def crowded(self) -> bool:
        """Whether there are so many candidates for the rows that criteria break down."""
        # A resample keeps to the rule of the whole, unless it comes near to interpolation itself.
        rows = min((self.whole or self.triangle.n) - self.included_size, self._rows_left * 1.1)
        # The count of columns spares most problems the work of finding their rank.
        return is_crowded(sum(self.structure.candidate_widths), rows) and is_crowded(
            self.size_of_all() - self.included_size, rows
        )

    def barred(self, criterion: Criterion) -> bool:
        """Whether a model must also beat noise. A penalty given as a number stands as it is."""
        return isinstance(criterion, str) and self.crowded

    def logarithmic(self, criterion: Criterion) -> bool:
        """Whether `penalties` are added to log RSS, and not to RSS."""
        return criterion != "cp" or self.crowded

    def penalties(self, criterion: Criterion, sizes: Floats) -> Floats:
        """What ranks models: the criterion's own, or what noise would gain if that is more."""
        own = self._own_penalties(criterion, sizes)
        if not self.barred(criterion):
            return own
        if criterion == "cp":
            # Its variance rests on few df here. AIC is the same rule without that variance.
            return self.penalties("aic", sizes)
        df = self._rows_left - self.triangle.intercept
        chance = chance_penalties(self.structure.candidate_widths, df)
        usual = self._own_penalties(criterion, self.included_size + np.arange(float(len(chance))))
        usual = usual[np.isfinite(usual)]
        # Each further column pays the greater of the two prices.
        excess = np.maximum(np.diff(chance[: len(usual)]) - np.diff(usual), 0)
        surcharges = np.array([0, *excess.cumsum(), np.inf])
        added = np.clip(sizes - self.included_size, 0, len(surcharges) - 1).astype(int)
        return np.asarray(own + surcharges[added])

    def _own_penalties(self, criterion: Criterion, sizes: Floats) -> Floats:
        """What to add to log RSS (for Cp, to RSS); infinite where the criterion is undefined."""
        n, p = self.triangle.n, sizes + self.triangle.intercept
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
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
        return self._scored(rss, self.penalties(criterion, sizes), self.logarithmic(criterion))

    def own_scores(self, criterion: Criterion, sizes: Floats, rss: Floats) -> Floats:
        """`scores` without the allowance for many candidates."""
        return self._scored(rss, self._own_penalties(criterion, sizes), criterion != "cp")

    def _scored(self, rss: Floats, penalties: Floats, logarithmic: bool) -> Floats:
        if not logarithmic:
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
