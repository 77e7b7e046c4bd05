"""The fit of a logit or Poisson model that a search chose, and what must be said of it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from hatmatrix.design import Design
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.likelihood.counts import PoissonFit
from hatmatrix.models.likelihood.fit import Dispersion, with_cautions
from hatmatrix.models.likelihood.logistic import LogitFit
from hatmatrix.selection.criteria import Criterion, describe
from hatmatrix.selection.deviances import Deviances


def refit(
    measures: Deviances,
    design: Design,
    criterion: Criterion | None,
    covariance: str,
    dispersion: Dispersion,
    notes: list[str],
) -> LikelihoodFit:
    """The fit of the chosen terms' design. `criterion` is what chose them, if a size did not."""
    estimator = measures.estimator
    with design:
        fit = estimator.fit(design, covariance=covariance, dispersion=dispersion)
        if isinstance(criterion, str) and _may_be_overdispersed(measures):
            # The errors may allow for overdispersion, but the choice of terms did not.
            is_plain = (covariance, dispersion) == ("classical", "fixed")
            plain = fit if is_plain else estimator.fit(design)
            notes = [*notes, _too_many_terms(plain, criterion)]
        if fit.separated_rows:
            notes = [*notes, estimator.separation_advice]
        return with_cautions(replace(fit, notes=tuple(filter(None, notes))))


def dispersion_note(measures: Deviances, terms: Sequence[int], criterion: Criterion) -> str:
    """What to say if the model of these terms is clearly overdispersed; or else nothing."""
    if not _may_be_overdispersed(measures):
        return ""
    return _too_many_terms(measures.fit(terms), criterion)


def _may_be_overdispersed(measures: Deviances) -> bool:
    return measures.family.is_of_counts or measures.tally.grouped_rows > 0


def _too_many_terms(fit: LikelihoodFit, criterion: Criterion) -> str:
    if not cast("LogitFit | PoissonFit", fit).overdispersion.value:
        return ""
    # Trials make one count of a row, whereas the weight of a count is its number of copies.
    counts = fit.n_observations if fit.family.is_of_counts else fit.n
    ratio = float(np.square(fit.pearson_residuals).sum()) / max(counts - fit.rank, 1)
    found = f"The counts are overdispersed, by a factor of about {ratio:.3g}"
    if not isinstance(criterion, str):
        return f"{found}, and noise lowers the deviance by that much more than the model allows."
    by_aic = criterion in ("aic", "aicc")
    penalty = ratio * (2 if by_aic else math.log(fit.n_observations))
    return (
        f"{found}, so {describe(criterion)} charges too little for a term and lets noise in. "
        f"Search with criterion={penalty:.3g}, which is the penalty of "
        f"{'AIC' if by_aic else 'BIC'} times that factor."
    )
