"""Whether the probabilities of a logit or probit fit agree with the counts of events."""

import math
from typing import Literal

import numpy as np

from hatmatrix.diagnostics.risks import bins_of
from hatmatrix.errors import DataError, check_choice, check_count
from hatmatrix.inference.results import HypothesisTest, chi_square_test
from hatmatrix.models.families import response_of
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.likelihood.binomial import BinomialFit
from hatmatrix.models.likelihood.groups import Groups


@analysis_of(BinomialFit)
def goodness_of_fit(
    fit: BinomialFit,
    /,
    *,
    test: Literal["deviance", "pearson", "hosmer-lemeshow"] | None = None,
    groups: int = 10,
) -> HypothesisTest:
    """Test that the fitted probabilities are right.

    The deviance and Pearson tests compare groups of trials with their expected counts: the rows,
    if they are counts, or else the sets of rows with the same regressors. The default is the
    deviance if most groups have several trials, and otherwise Hosmer and Lemeshow's test, which
    pools the rows into `groups` by their risk.
    """
    check_choice("test", test, (None, "deviance", "pearson", "hosmer-lemeshow"))
    if test != "hosmer-lemeshow":
        if (found := Groups.of(fit.problem, fit.unit_estimates)).replicated:
            return found.test(pearson=test == "pearson")
        if test is not None:
            raise DataError(
                f"test={test!r} needs groups of several trials, but most of these are single; "
                "use test='hosmer-lemeshow'"
            )
    return _hosmer_lemeshow(fit, check_count("groups", groups, 3))


def _hosmer_lemeshow(fit: BinomialFit, groups: int) -> HypothesisTest:
    weights, risks = fit.design.weights(), fit.fitted_values
    group = bins_of(risks, weights, groups)
    events = fit.design.collect(response_of)
    size, observed, expected = (np.bincount(group, weights * v) for v in (1, events, risks))
    spread = size * fit.family.variance(expected / np.maximum(size, 1e-300))
    used, title = spread > 1e-6, "Hosmer-Lemeshow test of fit"
    df = int(used.sum()) - 2
    if df < 1 or len(np.unique(risks.round(9))) <= fit.rank:
        note = fit.separation_note() or "There are too few distinct risks."
        return chi_square_test(title, math.nan, max(df, 0), note)
    return chi_square_test(title, np.sum((observed - expected)[used] ** 2 / spread[used]), df)
