"""The measures that weigh a model's fit against its size.

A search ranks models by log RSS + penalty(size), or for Cp by RSS + penalty(size). Tables quote
each criterion on its usual scale, which orders models in the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np

from hatmatrix.algebra.rank import Echelon, echelon
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.errors import DataError, check_choice, check_size
from hatmatrix.inference.criteria import aic, bic, normal_loglik
from hatmatrix.lazy import special
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.chance import (
    chance_penalties,
    is_crowded,
    log_choices,
    most_for_ebic,
    surcharges,
)
from hatmatrix.selection.ridge import column_penalties, is_far_wider, with_penalty_rows

Named: TypeAlias = Literal["aic", "aicc", "bic", "ebic", "cp", "adj_r2", "mdl"]
# A number is the k of n log RSS + k size, or of deviance + k size.
Criterion: TypeAlias = Named | float


def check_criterion(criterion: object, *others: str) -> None:
    if isinstance(criterion, Real):
        check_size("criterion", criterion)
    else:
        check_choice("criterion", criterion, (*others, *get_args(Named)))


def check_defined(criterion: object, ridge: float, *, likelihood: bool = False) -> None:
    if likelihood and criterion in ("cp", "adj_r2", "r2", "mdl"):
        raise DataError(
            f"criterion={criterion!r} is for least squares; for logit and Poisson models, use "
            "'aic', 'aicc', 'bic', 'ebic' or a number"
        )
    if ridge and criterion in ("cp", "adj_r2", "r2"):
        raise DataError(
            f"criterion={criterion!r} is for least squares, and not defined with ridge=; use "
            "'bic' or 'ebic', or choose the size by hm.cross_validate"
        )


def describe(criterion: str | float) -> str:
    """The criterion's name in a sentence."""
    if not isinstance(criterion, str):
        return f"a penalty of {criterion:g}"
    names = {"aicc": "AICc", "cp": "Cp", "adj_r2": "adjusted R2", "p": "p-values"}
    names["deviance"] = "deviance"
    return names.get(criterion, criterion.upper())


@dataclass(frozen=True, eq=False)
class Measures:
    """For models of a triangle's one response, given as arrays of their sizes and their RSS.

    For resampled rows, `whole` is how many they were drawn from, and `distinct` how many differ.
    """

    loss_name: ClassVar[str] = "rss"

    triangle: Triangle
    structure: Structure
    whole: int | None = None
    distinct: int | None = None
    # Under a ridge, every RSS is the penalised one. The penalty is in the triangle's rows, or else
    # is `pending`: one for each column, for the search to add.
    ridge: float = 0.0
    pending: Floats | None = None
    # Where factors were absorbed, the response's squares before that, of which R2 is a share.
    about_mean: float | None = None

    @classmethod
    def of(cls, design: Design, structure: Structure) -> Self:
        about_mean = design.total_norm**2 if isinstance(design, AbsorbedDesign) else None
        return cls(design.triangle(), structure, about_mean=about_mean)

    @property
    def base_rank(self) -> int:
        """The coefficients of the model without terms: the intercept, or the absorbed effects."""
        return self.triangle.intercept + self.triangle.absorbed

    @property
    def rows(self) -> int:
        return self.triangle.n

    @property
    def extent(self) -> str:
        """The size of the data, in words."""
        return f"{self.rows:,} rows"

    def penalised(self, ridge: float, weight: float | None = None, threads: int = 1) -> Self:
        """These measures under a ridge, if it is not 0. `weight` is as in `column_penalties`."""
        if not ridge:
            return self
        penalties = column_penalties(self.triangle, ridge, weight)
        if is_far_wider(self.triangle):
            return replace(self, ridge=ridge, pending=penalties)
        triangle = with_penalty_rows(self.triangle, penalties, threads)
        return replace(self, ridge=ridge, triangle=triangle)

    def triangle_of(self, terms: Sequence[int]) -> Triangle:
        """The triangle whose least-squares fit is the model of these terms."""
        columns = self.structure.columns_of(terms)
        triangle = self.triangle.select(columns)
        if self.pending is None:
            return triangle
        return with_penalty_rows(triangle, self.pending[columns])

    @property
    def has_full_rank(self) -> bool:
        return self.triangle.parameters == self._largest.rank

    def rank_of(self, terms: Sequence[int]) -> int:
        """How many of the columns of these terms are independent, without the intercept."""
        if self.has_full_rank:
            return len(self.structure.columns_of(terms))
        return echelon(self.triangle_of(terms)).rank - self.triangle.intercept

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
    def _largest(self) -> Echelon:
        """The model with every term, or with as many of its columns as span the rows."""
        rows = len(self.triangle.r)
        if self.triangle.parameters > 4 * rows:
            form = echelon(self.triangle.select(range(rows + rows // 8)))
            if form.rank == rows:
                return form
        return echelon(self.triangle)

    @cached_property
    def variance(self) -> float:
        """The error variance of the model with every term; NaN if that fits perfectly."""
        df = self.triangle.n - self.triangle.absorbed - self._largest.rank
        norm = float(self._largest.residual_norm[0])
        return norm * norm / df if df > 0 and norm > self._largest.limits[-1] else math.nan

    @cached_property
    def smallest(self) -> tuple[int, float]:
        """The size and the RSS of the model with only the included terms."""
        if not self.structure.include:
            return 0, self.total
        form = echelon(self.triangle_of(self.structure.include))
        return form.rank - self.triangle.intercept, float(form.residual_norm[0]) ** 2

    @cached_property
    def _rows_left(self) -> int:
        return (self.distinct or self.triangle.n) - self.triangle.absorbed - self.smallest[0]

    @cached_property
    def crowded(self) -> bool:
        """Whether there are so many candidates for the rows that criteria break down."""
        # A resample keeps to the rule of the whole, unless it comes near to interpolation itself.
        whole = (self.whole or self.triangle.n) - self.triangle.absorbed - self.smallest[0]
        rows = min(whole, self._rows_left * 1.1)
        if not is_crowded(sum(self.structure.candidate_widths), rows):
            return False  # without the work of finding the rank
        if self.ridge:
            return True  # every column then counts
        return is_crowded(self._largest.rank - self.triangle.intercept - self.smallest[0], rows)

    def barred(self, criterion: Criterion) -> bool:
        """Whether a model must also beat noise. A penalty given as a number stands as it is."""
        return isinstance(criterion, str) and criterion != "ebic" and self.crowded

    @cached_property
    def ebic_limit(self) -> float:
        """The largest size at which EBIC is defined. Further on it falls towards interpolation."""
        candidates = sum(self.structure.candidate_widths)
        if not is_crowded(candidates, self._rows_left):
            return math.inf
        df = self._rows_left - self.triangle.intercept
        return self.smallest[0] + most_for_ebic(candidates, df, self.triangle.n)

    def _extension(self, sizes: Floats) -> Floats:
        """What EBIC adds to BIC; NaN past its limit."""
        ways = log_choices(sum(self.structure.candidate_widths), sizes - self.smallest[0])
        return np.where(sizes <= self.ebic_limit, 2 * ways, np.nan)

    def penalties(self, criterion: Criterion, sizes: Floats) -> tuple[Floats, bool]:
        """What ranks models, and whether it is added to log RSS rather than to RSS.

        It is the criterion's own penalty, or among many candidates what noise would gain if more.
        """
        own = self._own_penalties(criterion, sizes)
        if not self.barred(criterion):
            return own, criterion != "cp"
        if criterion == "cp":
            # Its variance rests on few df here. AIC is the same rule without that variance.
            return self.penalties("aic", sizes)
        df = self._rows_left - self.triangle.intercept
        chance = chance_penalties(self.structure.candidate_widths, df)
        usual = self._own_penalties(criterion, self.smallest[0] + np.arange(float(len(chance))))
        return own + surcharges(chance, usual, sizes - self.smallest[0]), True

    def _own_penalties(self, criterion: Criterion, sizes: Floats) -> Floats:
        """What to add to log RSS (for Cp, to RSS); infinite where the criterion is undefined."""
        n, p = self.triangle.n, sizes + self.base_rank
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
            elif criterion == "ebic":
                penalties = (math.log(n) * p + self._extension(sizes)) / n
                penalties = np.where(np.isnan(penalties), np.inf, penalties)
            elif isinstance(criterion, str):
                penalties = (2 if criterion == "aic" else math.log(n)) * p / n
            else:
                penalties = criterion * p / n
        return np.where(p < n, penalties, np.inf)

    def scores(
        self, criterion: Criterion, sizes: Floats, rss: Floats, *, bar: bool = True
    ) -> Floats:
        """Lower is better, on the scale of AIC or Cp. `bar` allows for many candidates."""
        if bar:
            penalties, logarithmic = self.penalties(criterion, sizes)
        else:
            penalties, logarithmic = self._own_penalties(criterion, sizes), criterion != "cp"
        if not logarithmic:
            return (rss + penalties) / self.variance
        return self.triangle.n * (np.log(np.maximum(rss, self.perfect)) + penalties)

    def table(self, sizes: Floats, rss: Floats) -> dict[str, Floats]:
        """The criteria as they are usually quoted. A perfect fit has no likelihood."""
        n, first = self.triangle.n, min(self.base_rank, 1)
        p = sizes + self.base_rank
        total = self.total if self.about_mean is None else self.about_mean
        varies = total > self.perfect
        left = np.where(sizes > 0, rss, self.total) / total if varies else rss * np.nan
        loglik = normal_loglik(np.sqrt(rss), n, self.triangle.log_weight)
        of_least_squares = {}
        if not self.ridge:
            of_least_squares = {
                "r2": 1 - left,
                "adj_r2": 1 - left * (n - first) / np.where(p < n, n - p, np.nan),
                "cp": rss / self.variance + 2 * p - n,
            }
        return of_least_squares | {
            "aic": aic(loglik, p + 1),
            "aicc": aic(loglik, (p + 1) * n / np.where(p < n - 2, n - p - 2, np.nan)),
            "bic": bic(loglik, p + 1, n),
            "ebic": bic(loglik, p + 1, n) + self._extension(sizes),
            "mdl": (n * np.log(np.where(rss > 0, rss, np.nan) / n) + p * math.log(n)) / 2,
        }

    def gaps(self, criterion: Criterion, sizes: Floats, rss: Floats, bounds: Floats) -> Floats:
        """By how much a criterion, as quoted, would improve if each RSS fell to its bound."""
        name = criterion if isinstance(criterion, str) else "aic"
        gaps = np.abs(self.table(sizes, rss)[name] - self.table(sizes, bounds)[name])
        return np.where(np.isnan(gaps), np.inf, gaps)

    def complexity(self, sizes: Floats, rss: Floats) -> Floats:
        """Rissanen's (2000) renormalised maximum likelihood, without its constants."""
        free = self.triangle.n - self.base_rank - sizes
        defined = (sizes > 0) & (free > 0) & (rss > 0) & (rss < self.total)
        rss = np.where(defined, rss, np.nan)
        lengths = free * np.log(rss) + sizes * np.log(self.total - rss)
        return np.asarray(lengths / 2 - special.gammaln(free / 2) - special.gammaln(sizes / 2))
