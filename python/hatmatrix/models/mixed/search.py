"""The search for the least deviance: its starts, and the test of whether it has failed."""

from collections.abc import Iterator

import numpy as np

from hatmatrix.algebra.rows import product
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, listing
from hatmatrix.models.mixed.deviance import Deviance, Point, Spread
from hatmatrix.models.mixed.newton import Descent, has_no_residual, minimise
from hatmatrix.models.mixed.reduction import Reduced

# A variance that is known as well as from this many exact effects has shown no second optimum.
_WELL_KNOWN = 30


def least_deviance(deviance: Deviance) -> Point:
    """The optimum, with any variance on the boundary exactly zero."""
    reduced = deviance.reduced
    cheap = reduced.is_cheap
    start = deviance.at(_moment_start(reduced))
    if start is None or has_no_residual(start.parts):
        start = deviance.at(_diagonal(reduced, 1))
    assert start is not None
    tolerance = 1e-7 if cheap else 1e-9
    best = minimise(deviance, start, tolerance, exact=False)
    for spread in _other_starts(best.point, cheap):
        start = deviance.at(spread)
        if start is not None and not has_no_residual(start.parts):
            other = minimise(deviance, start, tolerance, exact=False)
            if other.point.value < best.point.value - 1e-7 - best.point.parts.noise:
                best = other
    if cheap:
        best = minimise(deviance, best.point, 1e-19, exact=True)
    _check(best)
    point = best.point
    vanishing = point.parts.used_df < 1e-6 * np.sqrt(reduced.levels)
    if point.spread.sds[vanishing].any():
        return deviance.at(Spread(point.spread.axes, point.spread.sds * ~vanishing)) or point
    return point


def _check(descent: Descent) -> None:
    parts = descent.point.parts
    names = listing(term.name for term in parts.reduced.terms)
    if has_no_residual(parts):
        raise DataError(
            f"the fixed terms and {names} leave no residual variation, or too little to measure "
            "beside the groups'; fit the means of the groups, or leave a term out"
        )
    if not descent.converged:
        raise DataError(f"the variances of {names} did not converge; simplify the random terms")


def _diagonal(reduced: Reduced, sds: Floats | float) -> Spread:
    return _from_root(reduced, np.eye(len(reduced.levels)) * sds)


def _from_root(reduced: Reduced, root: Floats) -> Spread:
    return Spread(np.eye(len(root)), np.zeros(len(root))).moved(root, reduced.slots)


def _moment_start(reduced: Reduced) -> Spread:
    """Each slot's variance as a one-way analysis of the least-squares residuals would have it."""
    n, levels, residual = reduced.n, reduced.levels, reduced.fixed[:, -1]
    explained = np.empty(len(levels))
    for slot, z in enumerate(product(reduced.random, reduced.basis).T):
        at = reduced.entries[:, slot]
        sums, squares = np.bincount(at, z * residual), np.bincount(at, z * z)
        explained[slot] = np.sum(sums**2 / np.maximum(squares, 1e-8))
    within_df = n - len(reduced.fixed) - reduced.solution.rank
    within = r_factor(reduced.within)[-1, -1] ** 2
    if within_df >= max(5, n / 10) and within > 1e-16:
        variance = within / within_df
    else:
        variance = max(1 - explained.sum(), 0.1) / max(n - levels.sum(), n / 4)
    return _diagonal(reduced, np.sqrt(np.maximum(explained / variance - levels, levels / 10) / n))


def _other_starts(point: Point, cheap: bool) -> Iterator[Spread]:
    """Where a term is poorly determined, the deviance may have a minimum on either side of it."""
    reduced = point.parts.reduced
    weak = point.parts.used_df**2 / reduced.levels < _WELL_KNOWN
    if not weak.any():
        return
    large = 5 * np.maximum(point.scale, 1)
    if not cheap:
        at_zero = point.parts.used_df < 1e-3
        sds = np.where(weak, large * at_zero, point.spread.sds)
        yield _from_root(reduced, point.spread.axes * sds)
        return
    yield _diagonal(reduced, 0)
    yield _diagonal(reduced, large)
    if len(reduced.terms) > 1:
        for term in range(len(reduced.terms)):
            yield _diagonal(reduced, large * (reduced.term_of_slot == term))
            yield _diagonal(reduced, large * (reduced.term_of_slot != term))
    # Correlated effects have optima of lower rank, which point in various directions.
    generator = np.random.default_rng(0)
    a, b = reduced.pairs
    for count in range(min(4 * int(np.sum(a != b)), 8)):
        root = np.zeros_like(point.spread.axes)
        root[a, b] = generator.normal(size=len(a)) * large[a] / (1, 5)[count % 2]
        for own in reduced.slots:
            root[own, own.start + 1 : own.stop] /= 10
        yield _from_root(reduced, root)
