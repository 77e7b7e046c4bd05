"""Firth's estimate: the highest peak of the likelihood times the root of det(information).

The log determinant is convex in the rows' log variances, and its gradient in them is the leverages
h. So adding h / 2 events and h / 2 failures to each row gives a plain, concave logit likelihood
that touches the penalised one from below. There can be a peak for each set of rows that carry the
leverage, since a far row either holds its own log odds near zero or is predicted perfectly and adds
no information. The search therefore moves between peaks by giving leverage to a row, or taking it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hatmatrix._native import shared_passes as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.leverage import HatMatrix
from hatmatrix.models.families import response_of
from hatmatrix.models.likelihood import newton
from hatmatrix.models.likelihood.newton import Likelihood, Peak, Sums
from hatmatrix.models.likelihood.problem import Problem

_LEVERAGE = "leverage"
# The penalised likelihood is concave where no row's log odds have a variance above 2.
_LOOSE_ROW = 1.0
_FAR_ROW = 100.0
# How many rows each kind of move tries from a peak.
_MOST_MOVES = 4
_FEW_COLUMNS = 8
# Moves are made from so many peaks, if they are within this of the best in log-likelihood.
_MOST_PEAKS = 6
_NEAR = 3.0
_SAME_HEIGHT = 1e-5
# The squared length of the last step, in standard errors. Even a start needs a small one, since the
# steps are short while a far row is still on its way out.
_FOR_HEIGHT = 1e-8
_FOR_ESTIMATES = 1e-18
# The squared distance, in standard errors, at which a climb has come back to a known peak.
_ARRIVED = 0.01


def _augmented(block: Block) -> Block:
    """The rows with their additions, from the leverages that the block carries."""
    weights, leverage = block.row_weights(), block.extras[_LEVERAGE]
    y = (weights * response_of(block) + leverage / 2) / (weights + leverage)
    return replace(block, y=(y,), weights=weights + leverage)


def _row_states(likelihood: Likelihood, coef: Floats, root: Floats, block: Block) -> Floats:
    """Each row's log odds, their variance, and its leverage."""
    eta = likelihood.times(block, coef) + (0 if block.offset is None else block.offset)
    hat = HatMatrix(root, likelihood.shift, likelihood.intercept, likelihood.threads)
    spread = hat.leverage(block, None)
    return np.array([eta, spread, likelihood.family.working_weights(block, eta) * spread]).T


def _augmented_sums(likelihood: Likelihood, coef: Floats, root: Floats, block: Block) -> Sums:
    rows = likelihood.native_rows(block)
    return Sums(*native.with_firths_additions(rows, coef, root, likelihood.threads))


class FirthProblem(Problem):
    """A logit likelihood with Firth's penalty."""

    penalised = True

    def peaks(self, start: Estimates) -> list[Peak]:
        search = self._search(start)
        # A restriction or an offset can put the start far out, where only a concave fit is safe.
        safe = start.restrictions is None and not self.design.schema.offsets
        first = search.climb(
            search.origin if safe else search.near(0 * search.origin), _FOR_ESTIMATES
        )
        found = search.explore([first], _MOST_PEAKS)
        if found[0] is not first:
            found[0] = search.climb(found[0].coef, _FOR_ESTIMATES)
        return found

    def peak_near(self, start: Estimates, known: Floats) -> Peak:
        search = self._search(start)
        return search.climb(search.near(known), _FOR_HEIGHT)

    def best_peak(self, start: Estimates, known: list[Peak]) -> Peak:
        found = [self.peak_near(start, known[0].coef)]
        for peak in known[1:]:
            # A restriction can only lower a peak, so those that are too low already are passed by.
            if peak.loss < min(other.loss for other in found):
                found.append(self.peak_near(start, peak.coef))
        # The fit's search has covered the ground, so only the best is moved from.
        return self._search(start).explore(found, 1)[0]

    def _search(self, start: Estimates) -> "_Search":
        return _Search(
            self.design, self.likelihood, start.shifted_coef, start.root, self.start.root
        )


@dataclass(frozen=True, eq=False)
class _Search:
    """It moves from `origin` within `space`; the information in the penalty is that on `whole`."""

    design: Design
    likelihood: Likelihood
    origin: Floats
    space: Floats
    whole: Floats

    def near(self, coef: Floats) -> Floats:
        """A start in the space, with the leverages of coefficients that may be outside it."""
        return self._fit_with(self._states(coef)[2], self.origin)

    def explore(self, found: list[Peak], most: int) -> list[Peak]:
        """These peaks and those that moves from the `most` best lead to, highest first."""
        found, left = _distinct(found), list[Peak]()
        while len(left) < most:
            near = (peak for peak in found if peak.loss < found[0].loss + _NEAR)
            peak = next((peak for peak in near if not any(peak is old for old in left)), None)
            if peak is None:
                break
            for move in self._moves(peak, first=not left):
                found = _distinct([*found, self._climb_from(move, peak.coef, found)])
            left.append(peak)
        return found

    def _states(self, coef: Floats) -> Floats:
        root = newton.inverse_root(self.likelihood.sums(self.design, coef).r, self.whole)
        return self.design.collect(partial(_row_states, self.likelihood, coef, root)).T

    def _moves(self, peak: Peak, *, first: bool) -> Iterator[Floats]:
        """Leverages that may lead to other peaks; none if the data pin down every row."""
        eta, spread, leverage = self._states(peak.coef)
        # To bring a row's log odds to zero costs likelihood, and earns penalty.
        cost, gain = eta**2 / np.maximum(spread, _LOOSE_ROW) / 2, np.log1p(spread / 4) / 2
        loose = np.flatnonzero((spread > _LOOSE_ROW) & (cost < gain + _NEAR))
        if not len(loose):
            return
        if first:
            yield np.zeros_like(leverage)
            yield self._states(0 * peak.coef)[2]
        # Near separation, a weaker penalty lets all the slopes out to the peaks that lie beyond.
        yield leverage / 10
        # A column's far rows hold its slope near zero together, and let go of it together.
        if len(peak.coef) <= _FEW_COLUMNS and (not first or spread.max() > _FAR_ROW):
            for column in np.eye(len(peak.coef))[self.likelihood.intercept :]:
                for change in (-1, 9):
                    yield self._states(self._with_slopes(peak.coef, 1 + change * column))[2]
        # Rows with the same regressors would make the same move.
        loose = loose[np.unique(spread[loose], return_index=True)[1]]
        holding, free = loose[leverage[loose] > 0.3], loose[leverage[loose] <= 0.3]
        for row in holding[np.argsort(-leverage[holding])][:_MOST_MOVES]:
            yield np.where(spread == spread[row], 0, leverage)
        # The farthest rows promise the most, and the nearest are the likeliest to deliver.
        free = free[spread[free] > 4 * _LOOSE_ROW]
        ranked = [free[np.argsort(key[free])][:_MOST_MOVES] for key in (cost - gain, -leverage)]
        for row in np.union1d(*ranked):
            yield np.where(np.arange(len(leverage)) == row, 1, leverage)

    def _with_slopes(self, coef: Floats, factors: Floats) -> Floats:
        """Each slope times its factor, with the same log odds where the regressors are zero."""
        changed = coef * factors
        changed[0] += self.likelihood.shift[: len(coef)] @ (changed - coef)
        return changed

    def _climb_from(self, leverage: Floats, coef: Floats, known: list[Peak]) -> Peak:
        coef = self._fit_with(leverage, coef)
        # Rows that ran far out are brought back by the concave fit, which cannot skip a peak.
        return self.climb(self._fit_with(self._states(coef)[2], coef), _FOR_HEIGHT, known)

    def _fit_with(self, leverage: Floats, coef: Floats) -> Floats:
        rows = self.design.with_extra(_LEVERAGE, leverage).map(_augmented)
        return self.likelihood.maximise(rows, coef, self.space, _FOR_HEIGHT).coef

    def climb(self, coef: Floats, tolerance: float, known: Sequence[Peak] = ()) -> Peak:
        """To the nearest peak. Scoring alone can crawl, so BFGS learns the penalty's curvature."""
        sums, augmented = self._sums(coef)
        for count in range(newton.MOST_STEPS):
            for peak in known:  # most moves lead back to one
                if np.square(augmented.r[:, :-1] @ (coef - peak.coef)).sum() < _ARRIVED:
                    return peak
            scoring, gradient = newton.inverse_root(augmented.r, self.space), augmented.gradient
            if np.square(gradient @ scoring).sum() <= max(tolerance, 1e-18 * sums.loss):
                break
            if count % newton.MOST_APPROACHES == 0:
                root = scoring
            step, loss = root @ (gradient @ root), augmented.loss
            for halvings in range(newton.MOST_HALVINGS):
                sums, augmented = self._sums(coef + step)
                if augmented.loss <= loss + 1e-12 * abs(loss) - step @ gradient / 10:
                    break
                step = step / 2 if halvings else self._shortened(step, coef)
            coef, change = coef + step, gradient - augmented.gradient
            # What is left of the slope is rounding, if so short a step gains nothing.
            if augmented.loss >= loss and step @ gradient < 1e-15:
                break
            root = newton.updated(root, step, change) if step @ change > 0 else 1.5 * root
        else:
            # Far from the data the slope is lost in rounding, but the height still serves.
            if tolerance == _FOR_ESTIMATES:
                raise newton.no_convergence()
        return Peak(coef, newton.inverse_root(sums.r, self.space), augmented.loss, 0 * coef, True)

    def _shortened(self, step: Floats, coef: Floats) -> Floats:
        radius = self.likelihood.radius(coef, self.space)
        return step * min(0.5, radius / (newton.length_within(step, self.space) or 1))

    def _sums(self, coef: Floats) -> tuple[Sums, Sums]:
        """The plain sums; and those of the rows with their additions, with the penalised loss."""
        sums = self.likelihood.sums(self.design, coef)
        inverse = newton.inverse_triangle(sums.r, self.whole)
        summarise = partial(_augmented_sums, self.likelihood, coef, product(self.whole, inverse))
        loss = sums.loss + float(np.log(np.diag(inverse)).sum())
        return sums, self.design.reduce(summarise, newton.merge_sums)._replace(loss=loss)


def _distinct(peaks: list[Peak]) -> list[Peak]:
    """Highest first, and of those of one height the earliest."""
    kept: list[Peak] = []
    for peak in peaks:
        if all(abs(peak.loss - other.loss) > _SAME_HEIGHT for other in kept):
            kept.append(peak)
    return sorted(kept, key=lambda peak: peak.loss)
