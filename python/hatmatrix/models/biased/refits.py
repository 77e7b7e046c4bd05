"""What PCR and PLS learn by refitting without each fold: errors, and limits for outliers.

With K folds, the jackknife covariance is (1 - 1/K) times the sum of the squares and products of the
refitted coefficients about their mean.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, rows_by_code
from hatmatrix.inference.estimates import row_norms
from hatmatrix.models.biased.extraction import Components
from hatmatrix.models.biased.model import CoefficientErrors
from hatmatrix.models.biased.outliers import Reference, Regression, Subspace
from hatmatrix.models.biased.preprocessing import Steps, apply, has_learnt
from hatmatrix.models.biased.sample import Sample, Scaling, share
from hatmatrix.models.biased.validation import Resampling, Split, Validation
from hatmatrix.models.folds import FOLD, is_dealt

# Enough that each refit is much like the whole fit, whatever number `folds` is.
_FOLDS_FOR_LIMITS = 20

_Measure = Callable[[Regression, Block], Floats]


@dataclass(frozen=True, eq=False)
class Refits:
    """A fit on components, and how to make it again from other rows."""

    resampling: Resampling
    scaling: Scaling
    slopes: Floats
    shares: Floats  # how much of each leading component is used
    choice: Validation | None  # if cross-validation chose how many
    # At most so many leading components: of the rows used, and of any sample.
    leading: Callable[[int | None], Components]
    extract: Callable[[Sample, int], Components]

    def _coefficients(self, split: Split) -> Floats:
        components = self.extract(split.training, len(self.shares))
        return split.training.scaling.coefficients(components.slopes(self.shares))

    @cached_property
    def covariance_roots(self) -> Floats:
        """By response, coefficient and fold: each matrix times its transpose is a covariance."""
        each = np.array(self.resampling.map(self._coefficients))
        roots: Floats = (each - each.mean(axis=0)).T * math.sqrt(1 - 1 / len(each))
        if self.choice is None:
            return roots
        # Another sample might have led to another count, which adds a column for each.
        chances = self.choice.chances(self.resampling.seed)
        counts = np.flatnonzero(chances)
        every, coef = self.leading(int(counts[-1])), self.scaling.coefficients(self.slopes)
        gaps = [self.scaling.coefficients(every.slopes(np.ones(count))) - coef for count in counts]
        return np.concatenate([roots, np.transpose(gaps) * np.sqrt(chances[counts])], axis=2)

    def errors(self) -> CoefficientErrors:
        with self.resampling.design as design:
            roots = self.covariance_roots
            se = np.column_stack([row_norms(root) for root in roots])
            df = _jackknife_df(roots[:, :, : self.resampling.folds.count])
            return CoefficientErrors.of(design, self.scaling, self.slopes, se, df)

    def _regression(self, scaling: Scaling, leading: Components) -> Regression:
        used = leading.used(self.shares)
        parts = scaling.x_mean, scaling.factor, scaling.divisor, used.basis, used.x_effects
        return Regression(Subspace(*parts), scaling.y_mean, leading.slopes(self.shares))

    def _of_fold(self, split: Split) -> tuple[Steps, Regression]:
        sample = split.training
        return split.steps, self._regression(sample.scaling, self.extract(sample, len(self.shares)))

    def _held_out(self, resampling: Resampling, measure: _Measure) -> Floats:
        """The measure of each row used, by the fit that was made without its fold."""
        design = resampling.design
        rows = design.raw if has_learnt(design) else design
        of_block = partial(_by_other_folds, resampling.map(self._of_fold), measure)
        return rows.with_extra(FOLD, resampling.folds.codes).collect(of_block)

    def held_out_residuals(self) -> Floats:
        return self._held_out(self.resampling, Regression.residuals)

    def reference(self, *, new: bool) -> Reference:
        """What the distances of the rows used are like, or those of new rows."""
        with self.resampling.design as design:
            if new:
                # The components were drawn towards the rows used, so those are held out in turn.
                resampling = self.resampling
                if is_dealt(resampling.asked):
                    resampling = replace(resampling, asked=_FOLDS_FOR_LIMITS, quiet=True)
                distances = self._held_out(resampling, Regression.distances)
            else:
                whole = self._regression(self.scaling, self.leading(len(self.shares)))
                distances = design.collect(whole.distances)
        return Reference.of(distances, self.scaling, int(np.count_nonzero(self.shares)), new=new)


def _jackknife_df(roots: Floats) -> Floats:
    """By coefficient and response: one less than the folds, or fewer if a few of them dominate.

    Satterthwaite's count of the folds that matter is 1 where one has all the variance, which gives
    one df. The count is only a third of the folds where they are alike, so it is doubled.
    """
    shares = share(roots, np.abs(roots).max(axis=2, keepdims=True)) ** 2
    that_matter = shares.sum(axis=2) ** 2 / np.square(shares).sum(axis=2)
    return np.asarray(np.fmin(2 * that_matter - 1, roots.shape[2] - 1).T)


def _by_other_folds(
    fits: list[tuple[Steps, Regression]], measure: _Measure, block: Block
) -> Floats:
    places, found = [], []
    for fold, rows in rows_by_code(block.extras[FOLD]):
        steps, regression = fits[fold]
        places.append(rows)
        found.append(measure(regression, apply(steps, block.take(rows))))
    return np.concatenate(found)[np.argsort(np.concatenate(places))]
