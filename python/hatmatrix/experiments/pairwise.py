"""Comparisons of adjusted means in pairs, and the letters that sum them up."""

import string
from collections.abc import Hashable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.design.at_grid import At
from hatmatrix.errors import DataError, check_choice, listing
from hatmatrix.experiments.error_terms import ErrorTerms
from hatmatrix.experiments.factors import FactorNames, level_text
from hatmatrix.experiments.means import Group, Marginal
from hatmatrix.inference.estimates import row_norms
from hatmatrix.inference.maximum_t import check_cost
from hatmatrix.inference.simultaneous import (
    ADJUSTMENTS,
    Adjustment,
    IntervalRule,
    JointEstimates,
    rule_for,
)
from hatmatrix.inference.studentized_range import tukey_rule
from hatmatrix.models.families import GAUSSIAN, Family
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.logarithms import Logarithm, ratios_of
from hatmatrix.models.scales import Scale
from hatmatrix.models.wald import WaldFit

Comparison: TypeAlias = Adjustment | Literal["tukey", "dunnett"] | None
ComparedScale: TypeAlias = Scale | Literal["ratio"]
MOST_MEANS = 2000
_VALUES_AT_ONCE = 2**20


class _MeanDifferences:
    """Differences of rows of `forms`, without ever holding a form for every pair."""

    def __init__(self, errors: ErrorTerms, forms: Floats) -> None:
        self.errors, self.estimates = errors, errors.estimates
        estimates = errors.estimates
        # What all the means share cancels here, exactly, and not in their values.
        self.forms = forms - forms[0]
        # If nothing is withheld, a pair's value and root are differences of those of its means.
        estimable = estimates.coordinates.estimable(self.forms).all()
        self.linear = estimable and estimates.root_is_whole_story and not errors.has_own_df
        if self.linear:
            self.values, self.spread = estimates.values(self.forms), estimates.roots(self.forms)
            if self.spread.shape[1] > len(forms):
                self.spread = np.ascontiguousarray(r_factor(self.spread.T).T)

    def roots(self, later: Integers, earlier: Integers) -> Floats:
        if self.linear:
            return self.spread[later] - self.spread[earlier]
        return self.estimates.roots(self.forms[later] - self.forms[earlier])

    def measure(self, later: Integers, earlier: Integers) -> tuple[Floats, Floats, Floats | None]:
        """The estimates, their standard errors, and their df where each has its own."""
        estimates, count = self.estimates, len(later)
        values, se = np.empty((2, count))
        df = np.empty(count) if self.errors.has_own_df else None
        portions = 1 + count * self.forms.shape[1] // _VALUES_AT_ONCE
        for at in np.array_split(np.arange(count), portions):
            se[at] = row_norms(self.roots(later[at], earlier[at]))
            if self.linear:
                values[at] = self.values[later[at]] - self.values[earlier[at]]
                continue
            forms = self.forms[later[at]] - self.forms[earlier[at]]
            known = estimates.coordinates.estimable(forms)
            values[at], se[at] = np.where(known, [estimates.values(forms), se[at]], np.nan)
            if df is not None:
                df[at] = self.errors.df_of(forms, se[at])
        return values, se, df


class _ResponseDifferences(_MeanDifferences):
    """Differences on the response's scale. By the delta method, the forms are their gradients."""

    def __init__(self, errors: ErrorTerms, group: Group, mapping: Family | Logarithm) -> None:
        estimates = errors.estimates
        known = estimates.coordinates.estimable(group.forms)
        eta = np.where(known, estimates.values(group.forms) + group.offset, np.nan)
        self.means = mapping.mean(eta)
        slopes = np.where(np.isnan(eta), 0, mapping.slope(eta))
        super().__init__(errors, slopes[:, np.newaxis] * group.forms)

    def measure(self, later: Integers, earlier: Integers) -> tuple[Floats, Floats, Floats | None]:
        _, se, df = super().measure(later, earlier)
        values = self.means[later] - self.means[earlier]
        return values, np.where(np.isnan(values), np.nan, se), df


def _pairs(
    names: list[str], adjust: Comparison, control: Hashable | None
) -> tuple[Integers, Integers]:
    if len(names) > MOST_MEANS:
        raise DataError(f"{len(names):,} means to compare are past the limit of {MOST_MEANS:,}")
    if control is None and adjust != "dunnett":
        earlier, later = np.triu_indices(len(names), 1)
        return later, earlier
    if (name := level_text(control, names)) not in names:
        raise DataError(f"control={control!r} must be one of the levels {listing(names)}")
    if adjust == "tukey":
        raise DataError("with control=, use adjust='dunnett'; Tukey's method is for all pairs")
    place = names.index(name)
    return np.delete(np.arange(len(names)), place), np.full(len(names) - 1, place)


def _compare(
    marginal: Marginal,
    group: Group,
    scale: ComparedScale,
    adjust: Comparison,
    control: Hashable | None,
    level: float,
    seed: int,
) -> pd.DataFrame:
    names, forms = group.grid.texts(marginal.own), group.forms
    later, earlier = _pairs(names, adjust, control)
    if scale == "response" and marginal.mapping != GAUSSIAN:
        differences: _MeanDifferences = _ResponseDifferences(
            marginal.errors, group, marginal.mapping
        )
    else:
        differences = _MeanDifferences(marginal.errors, forms)
    estimate, se, own_df = differences.measure(later, earlier)
    tested = later[se > 0], earlier[se > 0]
    # One pair for each later mean spans them all, which is all that Scheffé's rank needs.
    kept = np.unique(tested[0], return_index=True)[1] if adjust == "scheffe" else slice(None)
    if adjust in ("max-t", "dunnett"):
        check_cost(len(tested[0]), len(names) - 1)
    pairs = zip(later.tolist(), earlier.tolist(), strict=True)
    sign = "/" if scale == "ratio" else "-"
    labels = pd.Index([f"{names[a]} {sign} {names[b]}" for a, b in pairs])

    def roots() -> Floats:
        return differences.roots(tested[0][kept], tested[1][kept])

    def rule_on(df: float) -> IntervalRule:
        if adjust == "tukey":
            return tukey_rule(len(np.union1d(*tested)), df, level)
        joint = JointEstimates(len(tested[0]), df, roots)
        return rule_for(joint, "max-t" if adjust == "dunnett" else adjust, level, seed)

    table = marginal.errors.intervals(labels, estimate, se, own_df, adjust, rule_on)
    if scale == "ratio":
        logarithm = ratios_of(marginal.fit)[0]
        table["se"] *= logarithm.slope(estimate)
        for column in ("estimate", "lower", "upper"):
            table[column] = logarithm.ratio(table[column].to_numpy())
    return table


def _scale_of_means(scale: ComparedScale) -> Scale:
    check_choice("scale", scale, ("link", "response", "ratio"))
    return "link" if scale == "link" else "response"


def _honest_difference(
    pairs: Sequence[pd.DataFrame], adjust: Comparison, scale: ComparedScale
) -> dict[str, float]:
    """For `attrs`: the least difference that Tukey's method finds, if all pairs have the same."""
    margins = np.concatenate([table["upper"] - table["estimate"] for table in pairs])
    if adjust != "tukey" or scale == "ratio" or not len(margins):
        return {}
    return {"hsd": float(margins[0])} if np.ptp(margins) < 1e-7 * margins[0] else {}


@analysis_of(WaldFit)
def pairwise(
    fit: WaldFit,
    factor: FactorNames,
    /,
    *,
    adjust: Comparison = "tukey",
    control: Hashable | None = None,
    by: FactorNames | None = None,
    at: At | None = None,
    scale: ComparedScale = "link",
    random: FactorNames = (),
    level: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """Differences between adjusted means, on the model's own error, indexed as "b - a".

    Parameters
    ----------
    adjust : {"tukey", "dunnett", "scheffe", "bonferroni", "holm", "max-t", "max-modulus", None}
        It covers the pairs within one level of `by` and one point of `at`. Tukey's method is
        exact for uncorrelated means of equal variance; "max-t" is always exact.
    control : level, optional
        Compare each level with this one only. "dunnett" needs it.
    scale : {"link", "response", "ratio"}
        For logit, differences of log odds; or of probabilities, with standard errors by the delta
        method; or odds ratios, indexed as "b / a". Ratios are of rates for counts, and of geometric
        means for a response such as ``log(y)``. Their tests are those of the link scale.
    fit, factor, by, at, random, level, seed
        As in `means`.

    Returns
    -------
    pandas.DataFrame
        Where Tukey's intervals all have one width, ``attrs["hsd"]`` is half of it: the honest
        significant difference.

    Examples
    --------
    >>> fit = hm.ols("weight ~ group", hm.datasets.load("plantgrowth"))
    >>> hm.pairwise(fit, "group")[["estimate", "p", "lower", "upper"]].round(3)
                 estimate      p  lower  upper
    trt1 - ctrl    -0.371  0.391 -1.062  0.320
    trt2 - ctrl     0.494  0.198 -0.197  1.185
    trt2 - trt1     0.865  0.012  0.174  1.556
    """
    check_choice("adjust", adjust, ("tukey", "dunnett", *ADJUSTMENTS))
    marginal = Marginal(fit, factor, by, at, random, _scale_of_means(scale))
    quantity = ratios_of(fit)[1] if scale == "ratio" else ""
    if marginal.logged and scale == "response":
        quantity = f"difference of geometric means of {marginal.logged.operand}"
    tables = [
        _compare(marginal, group, scale, adjust, control, level, seed)
        for group in marginal.groups()
    ]
    table = marginal.stacked(tables, quantity)
    table.attrs |= _honest_difference(tables, adjust, scale)
    if scale == "ratio":
        table.attrs["null"] = 1.0  # what is tested, for plots
    return table


def _cover(alike: Booleans) -> list[Booleans]:
    """Sets in which all are alike, that between them hold every pair that is."""
    sets, uncovered = [], alike.copy()
    for first in range(len(alike)):
        while uncovered[first].any():
            members = np.zeros(len(alike), bool)
            seeds = [first, len(alike) - 1 - int(uncovered[first, ::-1].argmax())]
            members[seeds], possible = True, alike[seeds[0]] & alike[seeds[1]]
            for other in np.flatnonzero(possible):
                if possible[other]:
                    members[other], possible = True, possible & alike[other]
            uncovered[np.ix_(members, members)] = False
            sets.append(members)
    return sorted(sets, key=lambda members: np.flatnonzero(members).tolist())


@analysis_of(WaldFit)
def letters(
    fit: WaldFit,
    factor: FactorNames,
    /,
    *,
    adjust: Comparison = "tukey",
    by: FactorNames | None = None,
    at: At | None = None,
    scale: ComparedScale = "link",
    random: FactorNames = (),
    level: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """The table of `means` with `letters`: two means share one unless `pairwise` tells them apart.

    The lowest mean has "a". Past 26 letters they are numbered, as in "a2", and spaced. With
    ``scale="ratio"`` the means are on the response's scale, and their ratios are tested. Geometric
    means are always compared so, since that is exact. ``attrs["hsd"]`` is as in `pairwise`.

    Examples
    --------
    >>> fit = hm.ols("weight ~ group", hm.datasets.load("plantgrowth"))
    >>> hm.letters(fit, "group")["letters"].to_dict()
    {'ctrl': 'ab', 'trt1': 'a', 'trt2': 'b'}
    """
    check_choice("adjust", adjust, ("tukey", *ADJUSTMENTS))
    marginal = Marginal(fit, factor, by, at, random, _scale_of_means(scale))
    if marginal.logged and scale == "response":
        scale = "ratio"
    tables, pairs = [], []
    for group in marginal.groups():
        table, count = marginal.table(group, level, None, seed), len(group.forms)
        p = np.ones((count, count))
        pairs.append(_compare(marginal, group, scale, adjust, None, level, seed))
        p[np.triu_indices(count, 1)] = pairs[-1]["p"]
        p = np.minimum(p, p.T)
        compared = np.flatnonzero((~np.isnan(p)).sum(axis=0) > 1)
        order = compared[np.argsort(table["estimate"].to_numpy()[compared], kind="stable")]
        sets = _cover(~(p[np.ix_(order, order)] < 1 - level))
        marks: list[list[str]] = [[] for _ in range(count)]
        for number, members in enumerate(sets):
            round_, letter = divmod(number, 26)
            mark = string.ascii_lowercase[letter] + (str(round_ + 1) if round_ else "")
            for row in order[members]:
                marks[row].append(mark)
        gap = " " if len(sets) > 26 else ""
        tables.append(table.assign(letters=[gap.join(some) for some in marks]))
    table = marginal.stacked(tables, marginal.quantity)
    table.attrs |= _honest_difference(pairs, adjust, scale)
    return table
