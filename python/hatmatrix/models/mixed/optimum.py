"""A mixed model at its optimum, in the user's units. What few fits need is found on first use."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hatmatrix.algebra.solve import Solution
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, listing
from hatmatrix.models.mixed.deviance import Deviance, Point, loadings
from hatmatrix.models.mixed.effects import Effects
from hatmatrix.models.mixed.newton import hessian, moved
from hatmatrix.models.mixed.reduction import Reduced
from hatmatrix.models.mixed.search import least_deviance


def optimise(reduced: Reduced, *, reml: bool) -> "Optimum":
    """The fit by REML or ML. One that has not converged is an error."""
    point = least_deviance(Deviance(reduced, reml=reml))
    return Optimum(reduced, reml, point, _best_sigma(point, reml))


def _best_sigma(point: Point, reml: bool) -> float:
    return point.parts.reduced.unit * math.sqrt(point.parts.squares / point.parts.df(reml))


@dataclass(frozen=True, eq=False)
class Optimum:
    """Tuples have an entry for each random term, whose k effects have the intercept first."""

    reduced: Reduced
    reml: bool
    point: Point
    sigma: float

    @property
    def deviance(self) -> float:
        """-2 log likelihood, or under REML the restricted one."""
        reduced, ordinary = self.reduced, self.reduced.solution
        value = self.point.value + 2 * self.point.parts.df(self.reml) * math.log(reduced.unit)
        if self.reml:
            value -= 2 * np.log(np.abs(ordinary.root[ordinary.kept].diagonal())).sum()
        return float(value - reduced.triangle.log_weight)

    @cached_property
    def solution(self) -> Solution:
        """Of generalised least squares. The covariance is sigma squared times `root @ root.T`."""
        reduced, ordinary, r = self.reduced, self.reduced.solution, self.point.parts.r
        root = ordinary.root @ np.linalg.inv(r[:-1, :-1])
        shifted = ordinary.shifted_coef + reduced.unit * root @ r[:-1, -1:]
        coef = shifted.copy()
        coef[:1] -= reduced.triangle.shift[:-1] @ shifted
        norm = reduced.unit * r[-1, -1:]
        return replace(ordinary, coef=coef, shifted_coef=shifted, root=root, residual_norm=norm)

    @cached_property
    def _roots(self) -> tuple[Floats, ...]:
        """What turns a group's variables into its effects in the user's units."""
        root, reduced = self.point.spread.root, self.reduced
        return tuple(
            to @ root[own, own] for to, own in zip(reduced.to_user, reduced.slots, strict=True)
        )

    @property
    def covariances(self) -> tuple[Floats, ...]:
        return tuple(self.sigma**2 * root @ root.T for root in self._roots)

    @property
    def ranks(self) -> tuple[int, ...]:
        """Of the covariances. One that is below k lies on the boundary."""
        sds = self.point.spread.sds
        return tuple(int(np.count_nonzero(sds[own])) for own in self.reduced.slots)

    @cached_property
    def modes(self) -> tuple[Floats, ...]:
        """The predicted effects, levels by k."""
        u = self.reduced.unit * self.point.parts.effects[-1]
        terms = zip(self.reduced.variables, self._roots, strict=True)
        return tuple(u[own] @ root.T for own, root in terms)

    @cached_property
    def mode_covariances(self) -> tuple[Floats, ...]:
        """Levels by k by k: of each group's effects, given the data and all the parameters."""
        covariances = []
        for own, root in zip(self.reduced.variables, self._roots, strict=True):
            i, j = np.indices(root.shape)
            inverse = self.point.parts.inverse[abs(i - j), own[:, np.minimum(i, j)]]
            covariances.append(self.sigma**2 * root @ inverse @ root.T)
        return tuple(covariances)

    @cached_property
    def effects(self) -> Effects:
        reduced = self.reduced
        place, tail_end, starts, rows, values = reduced.problem.factor(
            reduced.basis @ loadings(self.point.spread), reduced.threads
        )
        return Effects(
            sigma=self.sigma,
            roots=self._roots,
            places=tuple(place[own] for own in reduced.variables),
            fixed=self.point.parts.effects[:-1].T[np.argsort(place)],
            dense=tail_end > 0,
            starts=starts,
            rows=rows,
            values=values,
        )

    @cached_property
    def _standard_steps(self) -> Floats:
        """Uncorrelated steps of one standard error, as columns, by the observed information.

        What lies on the boundary is held there.
        """
        deviance, point = Deviance(self.reduced, reml=self.reml), self.point
        free = point.spread.sds[self.reduced.pairs[1]] > 0
        matrix = hessian(deviance, point, observed=True, central=self.reduced.is_cheap)
        curvatures, vectors = np.linalg.eigh(matrix[np.ix_(free, free)])
        if (curvatures <= 0).any():
            flat = self.reduced.pairs[0, free][np.abs(vectors[:, 0]) > 0.1]
            names = {self.reduced.terms[at].name: None for at in self.reduced.term_of_slot[flat]}
            raise DataError(f"the likelihood is flat in the variances of {listing(names)}")
        steps = np.zeros((len(free), len(curvatures)))
        steps[free] = vectors * np.sqrt(2 / curvatures)
        # Rounding picks the signs of eigenvectors, and `nudged` steps to one side only. So each is
        # turned to raise the variance of one fixed sum of the effects, which favours no pattern.
        a, b = self.reduced.pairs
        weights = np.sqrt(np.arange(len(point.scale)) + np.pi) @ point.spread.axes
        rises = (weights[a] * weights[b] * point.scale[a] * point.spread.sds[b]) @ steps
        return np.where(rises < 0, -steps, steps)

    @property
    def _log_variance_error(self) -> float:
        """The standard error of log(sigma^2), given the ratios of the other variances to it."""
        return math.sqrt(2 / self.point.parts.df(self.reml))

    @cached_property
    def sensitivities(self) -> Floats:
        """D, such that a'D[j]a is the change in a variance a'a by the j-th standard error.

        Here a is a form times `solution.root`, and Satterthwaite's df are
        2 (a'a)^2 / sum over j of (a'D[j]a)^2.
        """
        reduced, point, rank = self.reduced, self.point, self.reduced.solution.rank
        effects, changes = point.parts.effects, np.zeros((reduced.pairs.shape[1], rank, rank))
        for pair, (a, b) in enumerate(reduced.pairs.T):
            if point.spread.sds[b] > 0:
                term = reduced.term_of_slot[a]
                own = reduced.variables[term][:, np.array([a, b]) - reduced.slots[term].start]
                products = effects[:, own[:, 0]] @ effects[:, own[:, 1]].T
                # The best sigma moves too.
                half = products[:-1, :-1] - products[-1, -1] / point.parts.squares * np.eye(rank)
                rate = point.scale[a] * point.spread.sds[b] / point.parts.pair_scale[pair]
                changes[pair] = (half + half.T) * rate
        by_step = np.tensordot(self._standard_steps.T, changes, 1)
        return np.concatenate([by_step, [self._log_variance_error * np.eye(rank)]])

    def nudged(self, step: float) -> tuple["Optimum", ...]:
        """The model moved by `step` standard errors in each direction of `sensitivities`."""
        deviance, others = Deviance(self.reduced, reml=self.reml), []
        for direction in self._standard_steps.T:
            point = deviance.at(moved(deviance, self.point, step * direction)) or self.point
            others.append(replace(self, point=point, sigma=_best_sigma(point, self.reml)))
        sigma = self.sigma * math.exp(step * self._log_variance_error / 2)
        return (*others, replace(self, sigma=sigma))
