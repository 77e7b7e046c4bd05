"""The test of a treatment whose only assumption is the way that it was allocated."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import PerRow
from hatmatrix.diagnostics.rows import WeightedRows
from hatmatrix.errors import DataError, check_count, listing
from hatmatrix.experiments.factors import FactorNames, Factors, level_count
from hatmatrix.experiments.shuffles import RowsAndColumns, WithinBlocks
from hatmatrix.experiments.sums_of_squares import Sequential, reduced_model
from hatmatrix.formulas.terms import Part
from hatmatrix.inference.results import HypothesisTest, count_as_extreme, simulated_p_value
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit
from hatmatrix.progress import Progress

MOST_EXACT = 200_000
_VALUES_AT_ONCE = 2**18


def _is_constant_within(values: Integers, units: Integers) -> bool:
    by_unit = np.zeros(units.max() + 1, np.intp)
    by_unit[units] = values
    return bool((by_unit[units] == values).all())


def _shuffles(
    factors: Factors, own: Sequence[Part], within: FactorNames | None, unit: PerRow | None
) -> tuple[WithinBlocks | RowsAndColumns, str]:
    """How the treatment could have been allocated, and that in words."""
    design, treatment = factors.fit.design, factors.cells(own)
    others = [f for f in factors.all if f not in own and not set(own) & set(factors.parents[f])]
    units = np.arange(design.n)
    if isinstance(unit, str) and ":" in unit:
        units = factors.cells(factors.named(unit, "unit="))
    elif unit is not None:
        units = design.data.group_codes("unit", unit)
    if np.ptp(np.bincount(units)) or not _is_constant_within(treatment, units):
        raise DataError("each unit= must have one treatment, and as many rows as the others")
    whole = [f for f in others if _is_constant_within(factors.codes[f], units)]
    blocks = whole if within is None else factors.named(within, "within=")
    block = factors.cells(blocks)
    names = " and ".join(factor.name for factor in blocks)
    if len(blocks) == 2 and block.max() + 1 == design.n == math.prod(map(level_count, blocks)):
        table = np.argsort(block).reshape(level_count(blocks[0]), -1)
        return RowsAndColumns(table), f"of the levels of {names}"
    if not _is_constant_within(block, units):
        raise DataError("each unit= must lie in one block of within=")
    inner = factors.cells([factor for factor in others if factor not in whole])
    rows = np.lexsort((inner, units, block)).reshape(units.max() + 1, -1)
    shuffles = WithinBlocks(rows, block[rows[:, 0]], treatment[rows[:, 0]])
    if shuffles.log_count < 0.5:
        raise DataError(
            f"no two treatments share a combination of {names}, so there is nothing to permute; "
            "name the blocks in within=, or the whole plots in unit="
        )
    return shuffles, f"within {names}" if blocks else "without blocks"


@analysis_of(LinearFit)
def randomisation_test(
    fit: LinearFit,
    factor: str,
    /,
    *,
    within: FactorNames | None = None,
    unit: PerRow | None = None,
    repeats: int = 9999,
    seed: int = 0,
    progress: bool | None = None,
) -> HypothesisTest:
    """Test a factor by comparing its type 2 F with those of the other possible allocations.

    Parameters
    ----------
    fit : LinearFit
        With covariates, what is permuted is their residuals, and the test is approximate.
    factor : str
    within : str or list of str, optional
        The blocks within which it was allocated. The default is all the other factors. If these
        are the rows and columns of a Latin square, those are permuted.
    unit : str or array, optional
        What it was allocated to, if not to single rows: a column, or factors as in ``"B:V"``.
    repeats, seed : int
        For when there are more than 200,000 allocations. Up to that, the test takes them all.

    Examples
    --------
    >>> fit = hm.ols("weight ~ group", hm.datasets.load("plantgrowth"))
    >>> round(hm.randomisation_test(fit, "group").p, 2)
    0.02
    """
    factors = Factors(fit)
    design, schema, terms = fit.design, factors.schema, factors.schema.terms
    repeats, seed = check_count("repeats", repeats), check_count("seed", seed, 0)
    own = factors.named(factor, "the call")
    term = next((at for at, t in enumerate(terms) if set(t.factors) == set(own)), None)
    if term is None:
        raise DataError(f"{factor} must be a term of the fit, whose terms are {listing(fit.terms)}")
    if fit.weighted:
        raise DataError("randomisation_test needs a fit without weights")
    fit.check_unrestricted("randomisation_test")
    if unit is None and within is None:
        fit.check_unclustered("randomisation_test", "name them in unit= or within=")
    shuffles, how = _shuffles(factors, own, within, unit)
    before = reduced_model(factors, term)
    order = [*before, term, *sorted(set(range(len(terms))) - {term, *before})]
    steps = Sequential(design.triangle(), schema, order, design.threads)
    tested, title = steps.rows[term], f"Randomisation test of {terms[term].name}"
    df = tested.stop - tested.start, fit.df_resid
    if fit.unit_estimates.untestable or not df[0]:
        note = fit.unit_estimates.untestable or "The term is aliased."
        return HypothesisTest(title, "F", math.nan, df, math.nan, note)

    # What is permuted: the residuals of the model without the term and all that comes after it.
    q = design.collect(partial(WeightedRows(fit).times, steps.root()))
    effects = steps.form.r[tested.start : steps.form.rank, -1]
    errors = (fit.residual_values + q[:, tested.start :] @ effects) / fit.residual_norm

    def statistics(responses: Floats) -> Floats:
        squares = np.square(responses @ q)
        rss = np.maximum(errors @ errors - squares.sum(axis=1), 1e-12)
        return np.asarray(squares[:, tested].sum(axis=1) / df[0] / (rss / df[1]))

    exact = shuffles.log_count <= math.log(MOST_EXACT) and not factors.numeric
    count = round(math.exp(shuffles.log_count)) if exact else repeats
    random, draws = np.random.default_rng(seed), []
    portions = min(count, 1 + count * fit.n // _VALUES_AT_ONCE)
    with Progress("Permuting", show=progress, total=count, unit=" allocations") as bar:
        for numbers in np.array_split(np.arange(count), portions):
            moved = shuffles.numbered(numbers) if exact else shuffles.drawn(random, len(numbers))
            draws.append(statistics(errors[moved]))
            bar.advance(len(numbers))
    observed, others = steps.measure(term)[1] / df[0] / fit.sigma**2, np.concatenate(draws)
    level = float(statistics(errors[np.newaxis])[0])
    p = count_as_extreme(level, others) / count if exact else simulated_p_value(level, others)
    which = f"all {count:,}" if exact else f"{count:,} random"
    return HypothesisTest(title, "F", observed, df, p, f"From {which} permutations {how}.")
