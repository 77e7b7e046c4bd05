"""The likelihood ratio test of a mixed model, or of least squares, within a larger mixed model."""

import math
from functools import partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.inference.distributions import chi_square_p_value
from hatmatrix.inference.results import HypothesisTest
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.mixed.fit import MixedFit
from hatmatrix.models.wald import WaldFit


def random_parameters(fit: WaldFit) -> tuple[int, int]:
    """How many variances and how many covariances the random effects have."""
    sizes = [len(block) for block in fit.covariances] if isinstance(fit, MixedFit) else []
    return sum(sizes), sum(math.comb(size, 2) for size in sizes)


def term_not_within(small: WaldFit, large: WaldFit) -> str | None:
    """The name of a random term of `small` that no term of `large` holds, if there is one."""
    if not isinstance(small, MixedFit):
        return None
    if not isinstance(large, MixedFit):
        return small.groups.terms[0].name
    for term in small.groups.terms:
        effects = set(small.groups.effect_names(term))
        holders = [t for t in large.groups.terms if effects <= set(large.groups.effect_names(t))]
        if not any(_same_groups(small, term.grouping, large, t.grouping) for t in holders):
            return term.name
    return None


def _same_groups(first: MixedFit, one: str, second: MixedFit, other: str) -> bool:
    """Whether two groupings part the rows alike, as b and a:b do where b is nested in a."""
    count = first.groups.count(one)
    if count != second.groups.count(other):
        return False
    variables = [
        {part.name for part in fit.groups.factors[name]}
        for fit, name in ((first, one), (second, other))
    ]
    if variables[0] == variables[1]:
        return True
    own = first.groups.design(first.design).collect(partial(_codes, one))
    theirs = second.groups.design(second.design).collect(partial(_codes, other))
    partner = np.empty(count, theirs.dtype)
    partner[own] = theirs
    return bool((partner[own] == theirs).all())


def _codes(grouping: str, block: Block) -> Floats:
    return block.extras[grouping]


def likelihood_ratio(
    small: WaldFit, large: MixedFit, title: str, *, same_fixed_columns: bool
) -> HypothesisTest:
    """The test of fits that are known to be nested, and to differ."""
    notes = list(dict.fromkeys([*small.notes, *large.notes]))
    methods = {fit.method for fit in (small, large) if isinstance(fit, MixedFit)}
    restricted = methods == {"reml"} and same_fixed_columns
    if restricted:
        notes.append("The likelihoods are REML's.")
    elif "reml" in methods:
        cause = "the methods differ" if same_fixed_columns else "the fixed parts differ"
        notes.append(f"Refitted by ML, since {cause}.")
    statistic = max(_deviance(small, restricted) - _deviance(large, restricted), 0.0)
    added = np.subtract(random_parameters(large), random_parameters(small))
    df = large.rank - small.rank + int(added.sum())
    p = float(chi_square_p_value(statistic, df))
    if new_variances := added[0]:
        # A variance cannot be negative. For one, the statistic is on df or df - 1 with equal chance
        # (Stram and Lee 1994); for several, no mixture has a longer tail (Kodde and Palm 1986).
        fewer = float(chi_square_p_value(statistic, df - 1)) if df > 1 else 0.0
        p = (p + fewer) / 2 if statistic > 1e-8 else 1.0
        notes.append(
            "A variance cannot be below zero, so p is the mean of the p-values "
            f"on {df - 1} and {df} df."
        )
        if new_variances > 1:
            notes.append("With several variances tested, that is an upper bound.")
    return HypothesisTest(title, "chi2", statistic, df, p, " ".join(notes))


def _deviance(fit: WaldFit, restricted: bool) -> float:
    if isinstance(fit, MixedFit):
        return fit.deviance if restricted else fit.ml_deviance.value
    assert isinstance(fit, LinearFit)
    if not restricted:
        return -2 * fit.loglik
    unit = fit.unit_estimates
    log_determinant = -2 * np.linalg.slogdet(unit.root[unit.coordinates.kept]).logabsdet
    spread = fit.df_resid * (1 + math.log(2 * math.pi) + 2 * math.log(fit.sigma))
    return float(log_determinant + spread - fit.log_weight)
