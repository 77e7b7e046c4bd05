"""A least-squares problem whose RSS bound the deviances of all the models within a largest one.

About that model's estimate the deviance is at least `base` + q within an ellipsoid, where q is a
quadratic. Beyond it, convexity keeps the deviance above `base` + `radius` sqrt(q).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from hatmatrix._native import shared_passes as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.rows import product
from hatmatrix.algebra.triangle import Triangle, check_range, r_factor
from hatmatrix.arrays import Floats
from hatmatrix.models.likelihood.newton import Likelihood, Sums, merge_sums
from hatmatrix.selection.passes.board import Terms
from hatmatrix.selection.passes.fits import Fitted, Fitter

# Separated rows have no curvature. So much of the design's own triangle keeps their columns
# independent, and moves a bound by no more than rounding does.
_PADDING = 1e-8
# A row with no more score and information than this, beside the typical, is as good as separated.
_NEGLIGIBLE = 1e-6
# The ellipsoid takes the quadratic's shape while one direction keeps under this share of the
# curvature that most do, as that of a rare level does.
LOPSIDED = 0.25
_MOST_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Minorant:
    """A model's least q is its RSS in `triangle`, less `residual`."""

    triangle: Triangle  # on all the design's columns, with zeros for those of no term here
    residual: float
    root: Floats  # of the inverse of q's matrix
    gain: float  # q at the estimate
    base: float = 0.0
    radius: float = 0.0  # 0 for a quadratic that bounds nothing

    @classmethod
    def working(cls, fitter: Fitter, terms: Terms, largest: Fitted) -> Self:
        """Newton's own quadratic, which only proposes models and where to start them."""
        return cls._of(fitter, terms, largest.coef, largest.sums.gradient, largest.sums.r[:, :-1])

    @classmethod
    def _of(cls, fitter: Fitter, terms: Terms, coef: Floats, gradient: Floats, r: Floats) -> Self:
        """From the gradient and the curvature's triangle, on the columns of these terms."""
        columns, plain, tally = fitter.columns(terms), fitter.plain, fitter.problem.tally
        own = plain.r[:, columns]
        if not fitter.problem.piloted:  # a pilot fit rules separation out
            r = np.vstack([r, _PADDING * own])
        shape = replace(plain, shift=plain.shift[columns], responses=0)
        form = echelon(replace(shape, r=r_factor(r)))
        if is_blind := form.rank != len(fitter.independent(terms)):
            form = echelon(replace(shape, r=r_factor(own)))
        effects, residual = gradient[form.kept] @ form.inverse, tally.weight / tally.rows
        whole = np.zeros((form.rank + 1, fitter.width + 1), order="F")
        whole[:-1, columns] = form.r[: form.rank]
        whole[:-1, -1] = whole[:-1, :-1] @ coef + effects
        whole[-1, -1] = math.sqrt(residual)
        root = np.zeros((fitter.width, form.rank))
        root[columns[form.kept]] = form.inverse
        gain = math.inf if is_blind else math.hypot(*effects) ** 2
        return cls(replace(plain, r=whole), residual, root, gain)

    def tightened(self, fitter: Fitter, terms: Terms, largest: Fitted, reach: float) -> Self:
        """The minorant in the ellipsoid where this q is within `reach`. It takes a pass or so."""
        problem, columns, found = fitter.problem, fitter.columns(terms), self
        negligible = _NEGLIGIBLE * min(largest.deviance / problem.tally.weight, 1)
        for _ in range(_MOST_ROUNDS):
            fitter.between_passes()
            axes = found.root * math.sqrt(reach)
            of_block = partial(_block_sums, problem.likelihood, largest.coef, axes, negligible)
            sums = problem.design.reduce(of_block, merge_sums, in_place=True)
            check_range(sums.r)
            found = self._of(
                fitter, terms, largest.coef, sums.gradient[columns], sums.r[:, columns]
            )
            radii = np.linalg.svd(product(found.triangle.r[:, :-1], axes), compute_uv=False)
            reach = float(np.median(radii)) ** 2
            if radii[-1] ** 2 >= LOPSIDED * reach:
                break
        # The ellipsoid is centred on the estimate, and q on a point that is a little way off.
        radius = radii[-1] - 3 * math.sqrt(found.gain)
        if radius <= 0:
            return found
        base = 2 * (sums.loss - problem.tally.least_loss) - found.gain
        return replace(found, base=base, radius=radius)

    @cached_property
    def beyond_all(self) -> float:
        """An RSS that no model reaches."""
        return 2 * float(np.square(self.triangle.centred[:, -1]).sum())

    def floors(self, rss: Floats) -> Floats:
        """The least deviance of a model with each RSS."""
        q = np.clip(rss - self.residual, 0, self.beyond_all)
        floors = self.base + np.minimum(q, self.radius * np.sqrt(q))
        return np.where(rss < 0.9 * self.beyond_all, floors, np.inf)

    def rss_to_beat(self, deviances: Floats) -> Floats:
        """The RSS from which on a model cannot beat each deviance."""
        if not self.radius:
            return np.full(len(deviances), self.beyond_all)
        rises = np.maximum(deviances - self.base, 0)
        q = np.maximum(rises, (rises / self.radius) ** 2)
        return np.asarray(np.minimum(self.residual + q, self.beyond_all))

    def least_q(self, fitter: Fitter, terms: Terms) -> float:
        form = echelon(self.triangle.select(fitter.structure.columns_of(terms)))
        return float(form.residual_norm[0]) ** 2 - self.residual

    def start(self, fitter: Fitter, terms: Terms) -> Floats:
        """The coefficients of a model that minimise q."""
        form = echelon(self.triangle.select(fitter.structure.columns_of(terms)))
        coef = np.zeros(fitter.width)
        coef[fitter.columns(terms)[form.kept]] = form.relations[:, -1]
        return coef


def _block_sums(
    likelihood: Likelihood, coef: Floats, axes: Floats, negligible: float, block: Block
) -> Sums:
    rows = likelihood.native_rows(block)
    return Sums(*native.minorant(rows, coef, axes, negligible, likelihood.threads))
