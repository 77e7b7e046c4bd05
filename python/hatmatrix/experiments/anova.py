"""The analysis of variance table, and that of deviance."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from hatmatrix.diagnostics.rows import WeightedRows
from hatmatrix.errors import check_choice
from hatmatrix.experiments.factors import FactorNames, Factors, level_count
from hatmatrix.experiments.strata import RESIDUAL, Strata
from hatmatrix.experiments.sums_of_squares import Contribution, type_1, type_2, type_3
from hatmatrix.formulas.terms import Term
from hatmatrix.inference.distributions import chi_square_p_value, f_p_value
from hatmatrix.inference.hypothesis import Hypothesis, spell
from hatmatrix.labels import index_of
from hatmatrix.models.description import suits_lenth
from hatmatrix.models.fit import analysis_of, check_fit
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.mixed import MixedFit
from hatmatrix.models.wald import WaldFit
from hatmatrix.printing import inert

_Columns = dict[str, Any]


@analysis_of(WaldFit)
def anova(fit: WaldFit, /, *, type: Literal[1, 2, 3] = 2, random: FactorNames = ()) -> pd.DataFrame:
    """The analysis of variance of a linear or mixed fit, or of deviance of a likelihood fit.

    Parameters
    ----------
    fit : LinearFit, MixedFit or a likelihood fit
        With a robust covariance the tests are Wald's, each on its own `error_df`.
    type : {1, 2, 3}
        Each term is tested after the terms before it (1), after all that do not contain it (2), or
        on its unweighted means (3). None depends on how the factors are coded.
    random : str or list of str
        Factors whose levels were sampled. Every term that contains one, or is nested in one, is
        random too. A design in which mean squares give no exact tests needs `hm.mixed`.

    Returns
    -------
    pandas.DataFrame
        By term, and then "Residual": `ss`, `df`, `ms`, `statistic`, `p`, the effect sizes `eta2`,
        `partial_eta2` and `omega2`, and a `note` on how the term was treated. With `random`, the
        effect sizes are replaced by each test's `error` and `error_df`, the `variance` components
        and the `expected` mean squares. A mixed fit has a row for each fixed term, with `df`,
        `statistic`, `p`, Satterthwaite's `error_df` and `note`.

    Examples
    --------
    >>> fit = hm.ols("breaks ~ wool * tension", hm.datasets.load("warpbreaks"))
    >>> hm.anova(fit)[["ss", "df", "statistic", "p"]].round(3)
                        ss  df  statistic      p
    wool           450.667   1      3.765  0.058
    tension       2034.259   2      8.498  0.001
    wool:tension  1002.778   2      4.189  0.021
    Residual      5745.111  48        NaN    NaN
    """
    check_choice("type", type, (1, 2, 3))
    fit.check_unrestricted("anova", "; use its test method or hm.compare")
    factors, contributions = Factors(fit), (type_1, type_2, type_3)[type - 1]
    if strata := Strata.of(factors, random):
        fixed = contributions(Factors(strata.fixed), strata.fixed.design.triangle())
        columns = _with_random_terms(strata, list(fixed))
    elif isinstance(fit, MixedFit):
        # The hypotheses are those of least squares, so they do not depend on the variances.
        terms = list(contributions(factors, fit.optimum.reduced.triangle))
        columns = {"df": np.array([*(term.df for term in terms), 0])} | _wald_tests(fit, terms)
    else:
        design = fit.design
        if not fit.family.is_least_squares and fit.covariance != "classical":
            design = design.map(WeightedRows(fit).weighted_block)
        terms = list(contributions(factors, design.triangle()))
        if isinstance(fit, LikelihoodFit):
            columns = _of_deviance(fit, terms)
        else:
            columns = _of_variance(check_fit(fit, LinearFit, "anova"), terms)
        if fit.covariance != "classical":
            columns |= _wald_tests(fit, terms)
    notes = [_note(*pair) for pair in zip(factors.schema.terms, columns["df"], strict=False)]
    no_error = "no error to test against" + ("; see hm.lenth" if suits_lenth(fit) else "")
    notes.append(no_error if fit.unit_estimates.untestable else "")
    reasons = columns.pop("note", [""] * len(notes))
    columns["note"] = ["; ".join(filter(None, pair)) for pair in zip(notes, reasons, strict=True)]
    index = index_of([*(term.name for term in factors.schema.terms), RESIDUAL])
    table = pd.DataFrame(columns, index)
    if isinstance(fit, MixedFit):  # which has no one residual that its tests share
        table = table.iloc[:-1].copy()
    return fit.labelled(inert(table))


def _note(term: Term, df: int) -> str:
    if not df:
        return "aliased"
    if len(term.factors) > 1:
        return "" if df == len(term.columns) else f"{len(term.columns) - df} aliased"
    return f"{level_count(term.factors[0])} levels" if term.factors[0].categorical else "numeric"


def _wald_tests(fit: WaldFit, terms: Sequence[Contribution]) -> _Columns:
    """For a robust or mixed fit, whose tests each have an error df, or a reason for being NaN."""
    statistic, p, error_df = np.full((3, len(terms) + 1), np.nan)
    notes = [""] * (len(terms) + 1)
    for place, term in enumerate(terms):
        if term.df:
            hypothesis = Hypothesis(("",) * term.df, term.forms(), np.zeros(term.df))
            test = fit.estimates.wald(hypothesis, "")
            statistic[place], p[place], notes[place] = test.statistic, test.p, test.note
            error_df[place] = test.df[1] if isinstance(test.df, tuple) else math.inf
    # Where the df are infinite the statistic is chi-square, and otherwise F.
    return {"statistic": statistic, "p": p, "error_df": error_df, "note": notes}


def _of_variance(fit: LinearFit, terms: Sequence[Contribution]) -> _Columns:
    ss = np.array([*(term.ss for term in terms), fit.rss])
    df = np.array([*(term.df for term in terms), fit.df_resid])
    ms = ss / np.where(df > 0, df, np.nan)
    effect = np.append(ss[:-1], np.nan)
    error = math.nan if fit.unit_estimates.untestable else ms[-1]
    statistic = np.append(ms[:-1] / error, np.nan)
    total = fit.total_norm * fit.total_norm or math.nan
    p = f_p_value(statistic, np.maximum(df, 1), fit.estimates.test_df)
    return {"ss": ss, "df": df, "ms": ms, "statistic": statistic, "p": p} | {
        "eta2": effect / total,
        "partial_eta2": effect / (effect + error * fit.df_resid),
        "omega2": (effect - df * error) / (total + error),
    }


def _of_deviance(fit: LikelihoodFit, terms: Sequence[Contribution]) -> _Columns:
    fit.check_unpenalised("anova")

    @cache
    def deviance(held: frozenset[int]) -> float:
        whole = len(held) == len(terms)
        return fit.deviance if whole else fit.deviance_of(sorted(held))

    def fall(place: int, term: Contribution) -> float:
        if not term.df:
            return math.nan
        if term.after is None:
            return max(fit.restrict(term.forms()).deviance - fit.deviance, 0)
        return max(deviance(frozenset(term.after)) - deviance(frozenset([*term.after, place])), 0)

    falls = [fall(place, term) for place, term in enumerate(terms)]
    statistic = np.array([*falls, math.nan])
    df = np.array([*(term.df for term in terms), fit.df_resid])
    if fit.estimates_dispersion:
        statistic /= fit.dispersion * np.maximum(df, 1)
        p = f_p_value(statistic, np.maximum(df, 1), fit.dispersion_df)
    else:
        p = chi_square_p_value(statistic, np.maximum(df, 1))
    return {"deviance": [*falls, fit.deviance], "df": df, "statistic": statistic, "p": p}


def _with_random_terms(strata: Strata, fixed: Sequence[Contribution]) -> _Columns:
    fit, terms = strata.fit, range(len(strata.df))
    ss, df = np.append(strata.ss, fit.rss), np.append(strata.df, fit.df_resid).astype(int)
    expected = {term: strata.expected[1 + term] for term in strata.errors}
    for term, added in zip(strata.fixed_terms, fixed, strict=True):
        ss[term], df[term] = added.ss, added.df
        if added.df:
            expected[term] = strata.expectation_of(added.forms(), fit.schema.terms[term].name)
    ms = ss / np.where(df > 0, df, np.nan)
    weights = {term: strata.denominator(term, some) for term, some in expected.items()}
    spelled = [strata.spelled_expectation(t, expected[t]) if df[t] else "" for t in terms]
    error, error_df, variance = np.full((3, len(ss)), np.nan)
    for term, combination in weights.items():
        error[term], error_df[term] = strata.estimate(combination)
    variance[[*strata.errors, -1]] = [strata.variance(at) for at in range(len(strata.names))]
    p = f_p_value(ms / error, np.maximum(df, 1), error_df)
    return {"ss": ss, "df": df, "ms": ms, "statistic": ms / error, "p": p} | {
        "error": [spell(weights[t], strata.names) if t in weights else "" for t in range(len(ss))],
        "error_df": error_df,
        "variance": variance,
        "expected": [*spelled, RESIDUAL],
    }
