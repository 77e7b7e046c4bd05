"""The result of a logistic regression."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice, listing
from hatmatrix.inference.covariance import CLUSTER, Sandwich
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.prediction import Predictor
from hatmatrix.inference.results import HypothesisTest, chi_square_test
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.labels import as_given
from hatmatrix.models.description import closing_parts, coefficient_parts, model_title
from hatmatrix.models.families import LOGIT
from hatmatrix.models.likelihood.groups import overdispersion_note
from hatmatrix.models.likelihood.newton import Peak, inverse_root, probability, variance
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.profile import profile_table
from hatmatrix.models.likelihood.response import shares
from hatmatrix.models.likelihood.separation import find_separation, limits, unseen_parts
from hatmatrix.models.wald import WaldFit
from hatmatrix.printing import printable
from hatmatrix.report import Facts, Report

if TYPE_CHECKING:
    import pandas as pd

_MOST_EDGES = 2000


def scores(predictor: Predictor, block: Block) -> tuple[Floats, Floats]:
    """w (y - p), and w p (1 - p)."""
    eta, y, weights = predictor.fitted(block), shares(block), block.row_weights()
    residual = y * probability(-eta) - (1 - y) * probability(eta)
    return weights * residual, weights * variance(eta)


def _unseen_parts(predictor: Predictor, block: Block) -> Floats:
    return unseen_parts(predictor.estimates, predictor.forms(block))


def _residuals(predictor: Predictor, block: Block) -> Floats:
    """The deviance and the Pearson residuals, side by side."""
    from scipy.special import xlogy

    eta, y = predictor.fitted(block), shares(block)
    score, information = scores(predictor, block)
    loss = y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
    unit = np.maximum(2 * (loss + xlogy(y, y) + xlogy(1 - y, 1 - y)), 0)
    deviance = np.sign(score) * np.sqrt(block.row_weights() * unit)
    return np.column_stack([deviance, score / np.sqrt(np.maximum(information, 1e-300))])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogitFit(WaldFit):
    """A logistic regression. `hm.logit` makes one.

    Attributes
    ----------
    deviance : float
        Twice the log-likelihood that the fit loses against a perfect one.
    separated_rows : int
        How many rows some combination of the columns predicts perfectly. If any, the coefficients
        in that combination have no finite estimate, and are NaN.
    """

    made_by = "hm.logit"

    problem: Problem
    deviance: float
    separated_rows: int
    peaks: tuple[Peak, ...]  # of what was maximised, highest first

    @classmethod
    def of(
        cls,
        problem: Problem,
        start: Estimates,
        covariance: str,
        notes: tuple[str, ...],
        root: Floats | None = None,
    ) -> LogitFit:
        """Maximise the likelihood within the span of the start's root."""
        design, likelihood = problem.design, problem.likelihood(start)
        peaks = tuple(problem.peaks(start, root))
        peak = peaks[0]
        separation = find_separation(design, likelihood, peak, start.root)
        coef = start.coordinates.unshifted(peak.coef)
        if start.restrictions is not None:
            coef = np.where(start.root.any(axis=1) | (np.arange(len(coef)) == 0), coef, start.coef)
        unit_estimates = replace(
            start, coef=coef, shifted_coef=peak.coef, root=peak.root, refined_cov=None
        )
        estimates = (
            unit_estimates
            if covariance == "classical"
            else _robust(problem, unit_estimates, covariance)
        )
        if separation is not None:
            unit_estimates, estimates = (
                e.unbounded_along(separation.directions) for e in (unit_estimates, estimates)
            )
        plain = likelihood.sums(design, peak.coef, information=False) if problem.firth else peak
        rows = 0 if separation is None else separation.rows
        deviance = problem.deviance(plain.loss)
        return cls(
            design=design,
            family=LOGIT,
            unit_estimates=unit_estimates,
            estimates=estimates,
            covariance=covariance,
            notes=notes,
            problem=problem,
            deviance=deviance,
            separated_rows=rows,
            peaks=peaks,
        )

    @property
    def event(self) -> object:
        """The value of the response whose odds are modelled."""
        return (self.design.schema.response_levels or (0, 1))[-1]

    @property
    def event_label(self) -> str:
        """The event in words, as in ``status = case``; for counts, the name of the events."""
        name, counts = self.design.schema.responses[0], self.problem.counts
        counted = counts.mixed and self.event == 1
        return name if counted else f"{name} = {self.event}"

    def naming_event(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with the event as the name of its columns, which pandas prints above it."""
        return table.rename_axis(columns=printable(f"event: {self.event_label}"))

    labelled = naming_event

    @property
    def predictor_label(self) -> str:
        return f"log odds of {self.event_label}"

    @property
    def response_note(self) -> str:
        return f"The event is {self.event_label}."

    @property
    def n_observations(self) -> float:
        return self.n_trials

    def check_unpenalised(self, purpose: str) -> None:
        if self.problem.firth:
            raise DataError(
                f"{purpose} cannot compare fits with Firth's penalty; use the profile method"
            )

    def deviance_of(self, terms: list[int]) -> float:
        from hatmatrix.models.likelihood.estimation import least_deviance

        return least_deviance(self.design.select(terms))[1]

    @property
    def n_trials(self) -> float:
        """The number of trials, whether they came one to a row or as counts."""
        return self.problem.counts.trials

    @property
    def bic(self) -> float:
        """Schwarz's criterion. It counts trials, so grouping the rows changes no comparison."""
        return math.log(self.n_trials) * self.rank - 2 * self.loglik

    @property
    def loglik(self) -> float:
        """The binomial log-likelihood, or under separation its limit."""
        counts = self.problem.counts
        return counts.log_orderings - counts.saturated_loss - self.deviance / 2

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the intercept and the offset."""
        return self.problem.null_deviance(self.unit_estimates)

    @property
    def overall_test(self) -> HypothesisTest:
        """That no regressor matters: the likelihood ratio, or else Wald's test."""
        title, df = "Test that no regressor matters", self.rank - self.design.schema.intercept
        if self.unit_estimates.restrictions is not None or not df:
            note = "The model has no regressor, or is restricted; use test or hm.compare."
            return chi_square_test(title, math.nan, max(df, 0), note)
        if self.covariance != "classical" or self.problem.firth:
            return self._slopes_test(title)
        return chi_square_test(title, max(self.null_deviance - self.deviance, 0), df)

    @property
    def separated(self) -> tuple[str, ...]:
        """The terms that have a coefficient with no finite estimate."""
        unbounded = self.unit_estimates.unbounded_coefficients()[self.design.schema.intercept :]
        terms = self.design.schema.terms if self.separated_rows else ()
        return as_given([term.name for term in terms if unbounded[term.columns].any()])

    def separation_note(self) -> str:
        if not self.separated_rows:
            return ""
        kind = "Complete" if self.separated_rows == self.n else "Quasi-complete"
        return (
            f"{kind} separation: {self.separated_rows:,} of {self.n:,} rows are predicted "
            f"perfectly through {listing(self.separated) or 'the intercept'}, so the "
            "coefficients shown as NaN have no finite estimate and no Wald test. Use firth=True "
            "for finite estimates."
        )

    @property
    def fitted(self) -> pd.Series[float]:
        """The probability of the event in each row used."""
        return self._by_row(probability(self.design.collect(self.predictor.fitted)), "fitted")

    @cached_property
    def residual_columns(self) -> Floats:
        return self.design.collect(partial(_residuals, self.predictor))

    @property
    def residuals(self) -> pd.Series[float]:
        """The deviance residuals, whose squares add up to the deviance."""
        return self._by_row(self.residual_columns[:, 0], "residual")

    @property
    def pearson_residuals(self) -> pd.Series[float]:
        """Events less expected events, over their standard deviation."""
        return self._by_row(self.residual_columns[:, 1], "pearson")

    def table(
        self, *, level: float = 0.95, adjust: Adjustment | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Each coefficient, in log odds of the event, with Wald's test and interval."""
        return self.naming_event(super().table(level=level, adjust=adjust, seed=seed))

    def estimate(
        self,
        forms: Equations,
        *,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Linear forms in the coefficients, as in `LinearFit.estimate`."""
        return self.naming_event(super().estimate(forms, level=level, adjust=adjust, seed=seed))

    def profile(self, *, level: float = 0.95) -> pd.DataFrame:
        """The coefficients with likelihood-ratio tests and profile-likelihood intervals.

        These hold better than Wald's in small samples. Under `firth` they use the penalised
        likelihood; under separation one end of an interval may be infinite.
        """
        self.check_classical("a profile of the likelihood")
        with self.design.unchanged():
            ends = self.unit_estimates.coef
            if self.separated_rows:
                ends = self._limits(unseen_parts(self.unit_estimates, np.eye(len(ends))))
            table = profile_table(self.problem, self.unit_estimates, self.peaks, ends, level)
        return self.naming_event(table)

    def odds_ratios(
        self, *, level: float = 0.95, interval: Literal["wald", "profile"] = "wald"
    ) -> pd.DataFrame:
        """The exponentials of the coefficients and of their intervals, with the p-values.

        Examples
        --------
        >>> hm.logit("low ~ smoke", hm.datasets.load("birthwt")).odds_ratios().round(2)
        event: low = 1  estimate  lower  upper     p
        Intercept           0.34   0.22   0.51  0.00
        smoke               2.02   1.08   3.78  0.03
        """
        check_choice("interval", interval, ("wald", "profile"))
        table = self.table(level=level) if interval == "wald" else self.profile(level=level)
        with np.errstate(over="ignore"):
            return table[["estimate", "lower", "upper"]].apply(np.exp).assign(p=table["p"])

    @overload
    def predict(
        self,
        new: object = None,
        *,
        interval: None = None,
        scale: Literal["probability", "link"] = "probability",
        offset: object = None,
    ) -> Floats: ...

    @overload
    def predict(
        self,
        new: object = None,
        *,
        interval: Literal["mean"],
        scale: Literal["probability", "link"] = "probability",
        level: float = 0.95,
        adjust: Adjustment | None = None,
        offset: object = None,
        seed: int = 0,
    ) -> pd.DataFrame: ...

    def predict(
        self,
        new: object = None,
        *,
        interval: Literal["mean"] | None = None,
        scale: Literal["probability", "link"] = "probability",
        level: float = 0.95,
        adjust: Adjustment | None = None,
        offset: object = None,
        seed: int = 0,
    ) -> Floats | pd.DataFrame:
        """The probability of the event for each row given, or with ``scale="link"`` its log odds.

        The other options are those of `LinearFit.predict`. Intervals are made on the log odds.
        """
        check_choice("scale", scale, ("probability", "link"))
        check_choice("interval", interval, (None, "mean"))
        if interval is None and adjust is not None:
            raise DataError("adjust= needs interval='mean'")
        rows = self._rows(new, offset, "raise")
        eta = self._linear_predictor(rows)
        if new is None:
            eta -= self.problem.sampling
        if self.separated_rows:
            self._take_limits(eta, rows, new is None)
        if interval is None:
            return eta if scale == "link" else probability(eta)
        table = self._intervals(rows, eta, level, adjust, seed)
        if scale == "probability":
            table["se"] *= variance(eta)
            for column in ("estimate", "lower", "upper"):
                table[column] = probability(table[column].to_numpy())
        return self.naming_event(table)

    def _take_limits(self, eta: Floats, rows: Any, own: bool) -> None:
        """Beyond the separated rows the probability tends to 0 or 1; between them, to nothing."""
        parts = rows.collect(partial(_unseen_parts, self.predictor))
        unbounded = parts.any(axis=1) & ~np.isnan(eta)
        if own:
            eta[unbounded] = np.copysign(np.inf, eta[unbounded])
        elif unbounded.any():
            eta[unbounded] = self._limits(parts[unbounded])

    def _limits(self, parts: Floats) -> Floats:
        """Where separation takes the forms that have these unseen parts."""
        fitted = self.design.collect(self.predictor.fitted)
        separated = self.design.collect(partial(_unseen_parts, self.predictor))
        # The rows nearest the boundary span the rest, or nearly.
        nearest = np.argsort(np.where(separated.any(axis=1), np.abs(fitted), np.inf))[:_MOST_EDGES]
        return limits(parts, (separated.T * np.sign(fitted)).T[nearest])

    def restrict(self, equations: Equations, values: ArrayLike | None = None) -> LogitFit:
        """The fit that satisfies linear equations, given as in `test`."""
        with self.design.unchanged():
            start = self.problem.restricted_start(self.unit_estimates, equations, values)
            return LogitFit.of(self.problem, start, self.covariance, self.notes)

    def _report(self) -> Report:
        schema, problem, overall = self.design.schema, self.problem, self.overall_test
        table, *cautions = coefficient_parts(self)
        facts = {"n": self.n, "residual df": self.df_resid, "deviance": self.deviance}
        facts["null deviance"] = self.null_deviance
        if not overall.note:
            facts |= {overall.label: overall.statistic, "p": overall.p}
        remarks = [
            f"The coefficients are log odds of {self.event_label}.",
            f"The intercept is lowered by {problem.sampling:.4g} for the case-control sampling, "
            "and `predict` gives risks in the population." * bool(problem.sampling),
            self.separation_note(),
            overdispersion_note(self),
        ]
        title = model_title("Logit with Firth's penalty" if problem.firth else "Logit", schema)
        quality = Facts(facts | {"AIC": self.aic, "BIC": self.bic})
        return Report(title, [table, quality, *remarks, *cautions, *closing_parts(self)])


def _robust(problem: Problem, unit_estimates: Estimates, covariance: str) -> Estimates:
    design = problem.design
    intercept, threads = design.schema.intercept, design.threads
    # The root dates from before Newton's last step, which is enough to hide a leverage of 1.
    information = problem.likelihood(unit_estimates).sums(design, unit_estimates.shifted_coef).r
    unit_estimates = replace(unit_estimates, root=inverse_root(information, unit_estimates.root))
    by_block = partial(scores, Predictor(unit_estimates, intercept, threads))
    # Whatever their trials, the rows or clusters are all that the variance is estimated from.
    if covariance == CLUSTER or not problem.counts.single_trials:
        unit_estimates = replace(unit_estimates, df=design.n - unit_estimates.root.shape[1])
    sandwich = Sandwich(unit_estimates, by_block, intercept, threads)
    if covariance == CLUSTER:
        return sandwich.by_cluster(design, len(design.extra_levels(CLUSTER)))
    return sandwich.by_row(design, covariance, design.n)
