"""Lenth's (1989) test of the effects in a two-level factorial that has no replicates.

Most effects are taken to be noise. With s = 1.5 median |effect|, the pseudo standard error is 1.5
times the median of the |effects| under 2.5 s. The law of |effect| over it is simulated.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_count, check_fraction
from hatmatrix.experiments.two_level import TwoLevelDesign
from hatmatrix.inference.distributions import t_critical
from hatmatrix.labels import index_of
from hatmatrix.models.description import model_title
from hatmatrix.models.fit import analysis_of
from hatmatrix.models.linear import LinearFit
from hatmatrix.printing import inert
from hatmatrix.report import Facts, Report, Reportable

_SIMULATED_EFFECTS = 1_500_000
_FEWEST_EXPERIMENTS = 2000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Lenth(Reportable):
    """The effects of a two-level factorial with their tests. `hm.lenth` makes one.

    Attributes
    ----------
    pse : float
        The pseudo standard error of an effect. If it is 0, the margins and tests are NaN.
    margin, simultaneous_margin : float
        The margins of error at `level`: for a single effect, and for all the effects at once.
    lenth_margin, lenth_simultaneous_margin : float
        Lenth's own approximations to those, from t on a third as many df as there are effects.
    """

    title: str
    level: float
    pse: float
    margin: float
    simultaneous_margin: float
    lenth_margin: float
    lenth_simultaneous_margin: float
    notes: tuple[str, ...]
    _table: pd.DataFrame

    @property
    def effects(self) -> pd.Series[float]:
        """The mean response where each term's sign is high, minus the mean where it is low."""
        return self._table["effect"].copy()

    def table(self) -> pd.DataFrame:
        """By term: `effect`, `statistic`, `p`, `p_simultaneous` and, in a fraction, `aliases`."""
        return self._table.copy()

    def _report(self) -> Report:
        simulated = {"margin": self.margin, "simultaneous": self.simultaneous_margin}
        own = {
            "Lenth's own margin": self.lenth_margin,
            "simultaneous": self.lenth_simultaneous_margin,
        }
        facts = Facts({"pseudo standard error": self.pse, "level": self.level} | simulated)
        return Report(self.title, [self._table, facts, Facts(own), *self.notes])


def _pseudo_standard_errors(sizes: Floats) -> Floats:
    """For each row of absolute effects, which is sorted."""
    limit = 2.5 * 1.5 * np.median(sizes, axis=1, keepdims=True)
    kept, rows = np.maximum(np.count_nonzero(sizes < limit, axis=1), 1), np.arange(len(sizes))
    return np.asarray(1.5 * (sizes[rows, (kept - 1) // 2] + sizes[rows, kept // 2]) / 2)


@lru_cache(maxsize=2)
def _null_statistics(effects: int, seed: int) -> tuple[Floats, Floats]:
    """Sorted, from experiments of pure noise: those of all effects, and the largest of each."""
    experiments = max(_SIMULATED_EFFECTS // effects, _FEWEST_EXPERIMENTS)
    sizes = np.abs(np.random.default_rng(seed).standard_normal((experiments, effects)))
    sizes.sort(axis=1)
    sizes /= _pseudo_standard_errors(sizes)[:, np.newaxis]
    return np.sort(sizes, axis=None), np.sort(sizes[:, -1])


def _p_values(statistics: Floats, draws: Floats) -> Floats:
    """Ties count, and so does the observed statistic, as in every simulated test."""
    as_extreme = len(draws) - np.searchsorted(draws, np.abs(statistics) * (1 - 1e-9))
    return np.where(np.isnan(statistics), np.nan, (1 + as_extreme) / (1 + len(draws)))


def _effects(design: TwoLevelDesign, y: Floats) -> Floats:
    """An error says why they would not be independent, and of one variance."""
    runs, words = len(y), design.effects
    if design.distinct_runs < runs:
        raise DataError(
            f"lenth is for runs without replicates, but these {runs:,} have only "
            f"{design.distinct_runs:,} combinations of levels. Put every factor of the design in "
            "the formula; or, if the runs are replicates, use hm.anova"
        )
    signs = np.array([design.signs(word) for word in [(), *words]])
    if not design.is_regular and (products := np.triu(signs @ signs.T, 1)).any():
        first, second = np.argwhere(products)[0] - 1
        fault = "is not high and low equally often"
        if first >= 0:
            fault = f"is partly aliased with {design.name(words[first])}"
        raise DataError(
            f"lenth needs orthogonal effects, but in these {runs:,} runs "
            f"{design.name(words[second])} {fault}. If a run was lost, fit fewer terms and use "
            "hm.anova"
        )
    if len(words) < 3:
        raise DataError(f"lenth needs at least 3 effects, and this design has {len(words)}")
    effects: Floats = signs[1:] @ ((y - y.mean()) * (2 / runs))
    effects[np.abs(effects) <= 8 * np.finfo(float).eps * np.abs(y).max()] = 0
    return effects


def _notes(design: TwoLevelDesign, pse: float) -> tuple[str, ...]:
    pairs = zip(design.names, design.levels, strict=True)
    notes = [f"Low to high: {', '.join(f'{name} {low} to {high}' for name, (low, high) in pairs)}."]
    if centres := np.count_nonzero(~design.is_corner):
        notes.append(f"Centre points ({centres:,}) say nothing of these effects, and are left out.")
    if not design.is_regular:
        notes.append(
            "The fraction is not regular, so only the formula's terms are tested, and each may be "
            "partly aliased with interactions."
        )
    if not pse:
        notes.append("So many effects are zero that there is no error to test against.")
    return tuple(notes)


@analysis_of(LinearFit)
def lenth(fit: LinearFit, /, *, level: float = 0.95, seed: int = 0) -> Lenth:
    """Test the effects of an unreplicated two-level factorial, full or fractional.

    Parameters
    ----------
    fit : LinearFit
        With every factor in its formula, as numbers or text. All the effects of a regular design
        are tested, whether or not the formula has them. Centre points are left out.
    level : float
        The confidence level of the margins.
    seed : int
        For the simulation behind the p-values and margins.

    Examples
    --------
    >>> runs = {"A": [-1, 1] * 4, "B": [-1, -1, 1, 1] * 2, "C": [-1] * 4 + [1] * 4}
    >>> found = hm.lenth(hm.ols("y ~ A + B + C", runs | {"y": [9, 21, 11, 20, 8, 22, 12, 23]}))
    >>> float(found.effects["A"]), found.pse
    (11.5, 1.5)
    """
    level, seed = check_fraction("level", level), check_count("seed", seed, 0)
    fit.check_unrestricted("lenth")
    fit.check_unclustered("lenth", "the effects of a split plot have two sizes of error")
    if fit.weighted:
        raise DataError("lenth needs an unweighted fit, since its effects must be independent")
    design = TwoLevelDesign.of(fit, "lenth")
    effects = _effects(design, fit.design.collect(Block.net_responses)[design.is_corner, 0])
    pse = float(_pseudo_standard_errors(np.sort(np.abs(effects))[np.newaxis])[0])
    count, error = len(effects), pse or math.nan
    (each, largest), statistics = _null_statistics(count, seed), effects / error
    columns: dict[str, object] = {
        "effect": effects,
        "statistic": statistics,
        "p": _p_values(statistics, each),
        "p_simultaneous": _p_values(statistics, largest),
    }
    notes = _notes(design, pse)
    if design.is_regular and design.distinct_runs < 2 ** len(design.names):
        order = design.usual_order
        relation, *columns["aliases"] = design.alias_chains([(), *design.effects], order)
        if order < len(design.names):
            notes += (f"Aliases of over {order} factors are left out; hm.aliases can list them.",)
        else:
            notes += (f"The defining relation is {relation}.",)
    return Lenth(
        title=model_title("Lenth's test", fit.schema),
        level=level,
        pse=pse,
        margin=error * float(np.quantile(each, level)),
        simultaneous_margin=error * float(np.quantile(largest, level)),
        lenth_margin=error * float(t_critical(1 - level, count / 3)),
        lenth_simultaneous_margin=error * float(t_critical(1 - level ** (1 / count), count / 3)),
        notes=notes,
        _table=inert(pd.DataFrame(columns, index_of(list(map(design.name, design.effects))))),
    )
