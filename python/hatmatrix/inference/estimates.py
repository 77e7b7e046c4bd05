"""Coefficients with their covariance: the tables, tests and intervals that every model shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.solve import Solution
from hatmatrix.algebra.triangle import Triangle, r_factor
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError, NotEstimableError, check_count, check_fraction, listing
from hatmatrix.inference.distributions import f_critical
from hatmatrix.inference.estimability import Coordinates
from hatmatrix.inference.hypothesis import Equations, Hypothesis
from hatmatrix.inference.results import HypothesisTest, wald_test
from hatmatrix.inference.robust_df import RobustDf
from hatmatrix.inference.satterthwaite import Satterthwaite
from hatmatrix.inference.simultaneous import Adjustment, JointEstimates, interval_table, rule_for
from hatmatrix.inference.two_way import TwoWay
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd, scipy_linalg

_ROUNDING = 1e-13
UNKNOWN_VARIANCE = (
    "rest on one row or one cluster, or on rows that are fitted exactly, so the residuals say "
    "nothing of their variance"
)


def row_norms(matrix: Floats) -> Floats:
    """Euclidean, and free of overflow."""
    largest = np.abs(matrix).max(axis=1, initial=1e-300)
    scaled = matrix / largest[:, None]
    return np.asarray(largest * np.sqrt(np.vecdot(scaled, scaled)))


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Estimates without their error. With several responses the arrays have a column for each."""

    names: tuple[str, ...]
    coef: Floats  # in the user's units, and 0 where aliased
    shifted_coef: Floats  # of the columns [1, x - shift]
    coordinates: Coordinates

    def shown_coef(self) -> Floats:
        """`coef` as users see it, with NaN where there is no estimate."""
        shown = self.coef.copy()
        if len(self.coordinates.aliased):
            shown[self.coordinates.aliased] = np.nan
        return shown


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimates(Coefficients):
    """The coefficients of one response, and what is known of their error.

    The covariance is kept as a root, in shifted coordinates: variances are then sums of squares,
    which lose no digits when a regressor is far from zero.
    """

    root: Floats  # root @ root.T is the covariance of shifted_coef
    df: float  # of the variance estimate; infinite for z and chi-square tests
    restrictions: Hypothesis | None = None  # equations that the estimates were made to satisfy
    refined_cov: Floats | None = None  # of coef, where it is known better than through the root
    untestable: str = ""  # why there are no p-values or intervals, if there are none
    blind: Floats | None = None  # directions of shifted_coef whose variance is not known
    unbounded: bool = False  # whether there is no finite estimate along those directions either
    noise: Floats | None = None  # like `root`, for the standard errors that are mere rounding
    robust_df: RobustDf | None = None  # where a robust variance may have fewer df than `df`
    satterthwaite: Satterthwaite | None = None  # where the covariance rests on several variances
    two_way: TwoWay | None = None  # where the variance of a form may be above what `root` gives

    @classmethod
    def plain(cls, names: Sequence[str], coef: Floats, root: Floats, df: float) -> Estimates:
        """For estimates that are neither shifted nor aliased."""
        return cls(
            tuple(names), coef, coef, Coordinates.about(np.zeros(len(coef))), root=root, df=df
        )

    @property
    def test_df(self) -> float:
        """NaN where there is no test, which makes every p-value and interval NaN."""
        return math.nan if self.untestable else self.df

    @property
    def own_df(self) -> RobustDf | Satterthwaite | None:
        """What gives each form df of its own; None where all have `df`."""
        return self.robust_df or self.satterthwaite

    @property
    def root_is_whole_story(self) -> bool:
        """Whether `roots` is a plain product, with nothing to round to zero or to withhold."""
        return self.restrictions is None and self.blind is None and self.noise is None

    def values(self, forms: Floats) -> Floats:
        """forms @ coef, from whichever coordinates cancel less."""
        shifted = self.coordinates.shifted_forms(forms)
        direct = np.abs(forms) @ np.abs(self.coef) <= np.abs(shifted) @ np.abs(self.shifted_coef)
        values = np.where(direct, forms @ self.coef, shifted @ self.shifted_coef)
        return np.where(self._is_blind(forms), np.nan, values) if self.unbounded else values

    def _is_blind(self, forms: Floats) -> Booleans:
        assert self.blind is not None
        return np.asarray(self.coordinates.overlap(forms, self.blind).any(axis=1))

    def for_sigma(self, sigma: float) -> Estimates:
        """Least-squares estimates for a unit variance, given the errors' standard deviation."""
        cov = None
        if self.refined_cov is not None and 1e-100 < sigma < 1e100:
            cov = self.refined_cov * sigma**2
        return Estimates(
            self.names,
            self.coef,
            self.shifted_coef,
            self.coordinates,
            root=self.root * sigma,
            df=self.df,
            restrictions=self.restrictions,
            refined_cov=cov,
            untestable=self.untestable,
        )

    def unbounded_along(self, directions: Floats) -> Estimates:
        return replace(self, blind=directions, unbounded=True)

    def unbounded_coefficients(self) -> Booleans:
        count = len(self.coef)
        return self._is_blind(np.eye(count)) if self.unbounded else np.zeros(count, bool)

    def roots(self, forms: Floats) -> Floats:
        """A row for each form, whose cross-products are their covariance."""
        shifted = self.coordinates.shifted_forms(forms)
        roots = shifted @ self.root
        if self.two_way is not None:
            roots = self.two_way.rescaled(shifted, roots)
        if self.noise is not None:
            roots[row_norms(roots) < row_norms(shifted @ self.noise)] = np.nan
        if self.restrictions is not None:
            root = self.root if self.noise is None else self.noise
            fixed = row_norms(shifted @ root) < _ROUNDING * (np.abs(shifted) @ row_norms(root))
            roots[fixed] = 0
        if self.blind is not None:
            roots[self._is_blind(forms)] = np.nan
        return roots

    def df_of(self, forms: Floats, se: Floats) -> Floats | None:
        """The df of each form, given its se; or None where all have `df`."""
        if self.own_df is None:
            return None
        df = np.where(np.isnan(se), np.nan, self.df)
        if (tested := se > 0).any():
            df[tested] = self.own_df.df_of_each(self._on_basis(forms[tested]))
        return df

    def _on_basis(self, forms: Floats) -> Floats:
        assert self.own_df is not None
        return self.coordinates.shifted_forms(forms) @ self.own_df.bread

    def _joint_df(self, forms: Floats) -> float:
        if self.own_df is None or not len(forms):
            return self.df
        return self.own_df.df_of_all(self._on_basis(forms))

    @cached_property
    def _coefficient_roots(self) -> Floats:
        coordinates = self.coordinates
        if self.root_is_whole_story:
            return coordinates.if_determined(coordinates.unshifted(self.root))
        roots, determined = np.full_like(self.root, np.nan), np.flatnonzero(coordinates.determined)
        roots[determined] = self.roots(coordinates.unit_forms(determined))
        return roots

    @cached_property
    def _coefficient_df(self) -> Floats:
        df, determined = (
            np.full(len(self.coef), np.nan),
            np.flatnonzero(self.coordinates.determined),
        )
        df[determined] = self.df_of(self.coordinates.unit_forms(determined), self.se()[determined])
        return df

    def shown_coef(self) -> Floats:
        shown = super().shown_coef()
        if self.unbounded:
            shown[self.unbounded_coefficients()] = np.nan
        return shown

    def se(self) -> Floats:
        """NaN for a coefficient that is not estimable, or whose variance is not known."""
        if self.refined_cov is None:
            return row_norms(self._coefficient_roots)
        return self.coordinates.if_determined(np.sqrt(self.refined_cov.diagonal()))

    def cov(self) -> Floats:
        if self.refined_cov is None:
            cov = self._coefficient_roots @ self._coefficient_roots.T
        else:
            cov = self.refined_cov.copy()
        unknown = ~self.coordinates.determined
        cov[unknown] = cov[:, unknown] = np.nan
        return cov

    def table(
        self, *, level: float = 0.95, adjust: Adjustment | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """One row for each coefficient."""
        se = self.se()
        # Without an adjustment, each estimate stands alone.
        count = 1 if adjust is None else int(np.count_nonzero(se > 0))
        family = JointEstimates(count, self.test_df, lambda: self._coefficient_roots[se > 0])
        rule, index = rule_for(family, adjust, level, seed), index_of(self.names)
        own_df = None if self.own_df is None else self._coefficient_df
        return interval_table(index, self.shown_coef(), se, self.df, rule, own_df)

    def _estimable(self, equations: Equations, values: ArrayLike | None = None) -> Hypothesis:
        hypothesis = Hypothesis.read(equations, self.names, values)
        estimable = self.coordinates.estimable(hypothesis.matrix)
        if not estimable.all():
            refused = listing(np.array(hypothesis.labels, object)[~estimable])
            relations = "; ".join(self.coordinates.relations(self.names))
            raise NotEstimableError(
                f"{refused} is not estimable, because among the columns {relations}. Ask for a "
                "combination that the data determine, or drop or restrict a column"
            )
        return hypothesis

    def estimate(
        self,
        forms: Equations,
        *,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """One row for each form. One that is not estimable is refused."""
        asked = self._estimable(forms)
        estimate = self.values(asked.matrix) - asked.values
        return self.delta_method(
            asked.labels, estimate, asked.matrix, level=level, adjust=adjust, seed=seed
        )

    def delta_method(
        self,
        labels: Sequence[str],
        estimate: Floats,
        gradients: Floats,
        *,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The table of some functions of the coefficients, from their values and gradients."""
        roots, known = self.roots(gradients), self.coordinates.estimable(gradients)
        estimate, se = np.where(known, [estimate, row_norms(roots)], np.nan)
        family = JointEstimates(int((se > 0).sum()), self.test_df, lambda: roots[se > 0])
        rule, own_df = rule_for(family, adjust, level, seed), self.df_of(gradients, se)
        return interval_table(index_of(labels), estimate, se, self.df, rule, own_df)

    def _covariance_triangle(self, forms: Floats) -> Floats | None:
        """U with U'U the covariance of the forms, or None where that is singular or unknown."""
        roots = self.roots(forms)
        if self.two_way is not None and not np.isnan(roots).any():
            roots = self.two_way.joint_root(self.coordinates.shifted_forms(forms))
        if len(forms) > roots.shape[1] or np.isnan(roots).any():
            return None
        triangle = r_factor(roots.T)
        return (
            triangle if (np.abs(np.diag(triangle)) > _ROUNDING * row_norms(roots)).all() else None
        )

    def testable(
        self, equations: Equations, values: ArrayLike | None = None
    ) -> tuple[Hypothesis, str]:
        """The independent equations among these, and a title for their test."""
        asked = self._estimable(equations, values)
        needed = asked.independent(self.restrictions)
        if not len(needed):
            raise DataError(f"there is nothing to test: {asked} holds whatever the data")
        return needed, f"Test of {asked}"

    def test(self, equations: Equations, values: ArrayLike | None = None) -> HypothesisTest:
        """Wald's test, which in a linear model is the F test."""
        return self.wald(*self.testable(equations, values))

    def wald(self, hypothesis: Hypothesis, title: str) -> HypothesisTest:
        """The test of equations that are known to be independent."""
        note, distance, df = self.untestable, math.nan, self.df
        if self.unbounded and self._is_blind(hypothesis.matrix).any():
            note = "There is no Wald test, since an estimate is not finite; use hm.compare."
        if not note and np.isnan(self.roots(hypothesis.matrix)).any():
            note = f"There is no test: the estimates {UNKNOWN_VARIANCE}."
        if not note:
            triangle = self._covariance_triangle(hypothesis.matrix)
            if triangle is None:
                note = (
                    f"There is no test: the covariance of these {len(hypothesis)} estimates is "
                    "singular, as when they outnumber the clusters or components."
                )
            else:
                gaps = self.values(hypothesis.matrix) - hypothesis.values
                distance = float(
                    np.sum(scipy_linalg.solve_triangular(triangle, gaps, trans="T") ** 2)
                )
                df = self._joint_df(hypothesis.matrix)
        return wald_test(title, distance, len(hypothesis), df, note)

    def ellipse(self, forms: Equations, *, level: float = 0.95, points: int = 200) -> pd.DataFrame:
        """Points round the joint confidence region of two forms, one column for each."""
        asked = self._estimable(forms)
        if len(asked) != 2:
            raise DataError(
                f"an ellipse needs two estimates, not {len(asked)}: {listing(asked.labels)}"
            )
        triangle = self._covariance_triangle(asked.matrix)
        if self.untestable or triangle is None:
            reason = self.untestable or "Their covariance is singular or unknown."
            raise DataError(f"{' and '.join(asked.labels)} have no joint region. {reason}")
        alpha = 1 - check_fraction("level", level)
        radius = math.sqrt(2 * f_critical(alpha, 2, self._joint_df(asked.matrix)))
        angles = np.linspace(0, 2 * math.pi, check_count("points", points, 3))
        centre = self.values(asked.matrix) - asked.values
        outline = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ triangle
        return pd.DataFrame(outline, columns=index_of(asked.labels))


def unit_estimates_of(
    solution: Solution, triangle: Triangle, names: tuple[str, ...], df: float, response: int = 0
) -> Estimates:
    """A solution as estimates whose error variance is 1."""
    shift = triangle.shift[: triangle.parameters]
    return Estimates(
        names,
        solution.coef[:, response],
        solution.shifted_coef[:, response],
        Coordinates(shift, solution.spread, solution.relations, solution.aliased),
        root=solution.root,
        df=df,
        refined_cov=solution.unscaled_cov,
    )
