"""Refuses a mixed model whose variances no response could determine.

The covariance of y is a sum of known matrices V, each times a variance or covariance, with the
identity for the residual. With P for the projection away from X, the parameters are identified just
if the matrices P V P are linearly independent. That is tested on their products with a few
arbitrary vectors.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.algebra.rows import product
from hatmatrix.algebra.solve import Solution
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError

if TYPE_CHECKING:
    from hatmatrix.models.mixed.reduction import RandomTerm, Reduced

_DEPENDENT = 1e-7


def check_counts(terms: Sequence["RandomTerm"], n: int, solution: Solution) -> None:
    for term in terms:
        if term.levels < 2:
            raise DataError(f"{term.name} has only one group, and a variance needs at least two")
        if term.levels * term.width >= n:
            raise DataError(
                f"{term.name} has {term.levels * term.width:,} random effects for {n:,} rows, so "
                "they cannot be told from the residual; it needs more rows in each group"
            )
    if solution.exact[0] or solution.rank >= n:
        raise DataError("the fixed terms fit the response exactly, which leaves no variance")


def check_distinct(reduced: "Reduced") -> None:
    count = reduced.pairs.shape[1]
    x, z = _fixed_rows(reduced), product(reduced.random, reduced.basis)
    generator = np.random.default_rng(0)
    # About the length of each image, were there no X.
    levels = reduced.levels[reduced.pairs[0]]
    scale = np.append(reduced.n / np.sqrt(levels), np.sqrt(len(x)))
    r = np.zeros((count + 1, count + 1))
    for _ in range(count + 1):
        probe = _residuals(x, generator.random((len(x), 1)) - 0.5)
        images = _residuals(x, _images(reduced, z, probe[:, 0]))
        r = r_factor(np.concatenate([r, r_factor(images) / scale]))
        _, lengths, directions = np.linalg.svd(r)
        if lengths[-1] > _DEPENDENT:
            return
    lost = np.linalg.norm(r, axis=0) <= _DEPENDENT
    raise DataError(_reason(reduced, lost if lost.any() else np.abs(directions[-1]) > 1e-4))


def _reason(reduced: "Reduced", involved: Booleans) -> str:
    """The message for a dependence among some of the pairs of slots and, last, the residual."""
    positions = np.unique(reduced.term_of_slot[reduced.pairs[0, involved[:-1]]])
    terms = [reduced.terms[at] for at in positions]
    names = " and ".join(term.name for term in terms)
    if involved[-1]:
        return f"the variance of {names} cannot be told from the residual variance in these data"
    if len(terms) > 1:
        return (
            f"the variances of {names} cannot be told apart: these terms have the same groups, or "
            "differ only by what the fixed terms fit; leave one out"
        )
    if involved.sum() == 1 and terms[0].width == 1:
        return (
            f"{names} is confounded with the fixed terms, which already fit each of its groups; "
            "make the factor either fixed or random"
        )
    return (
        f"the data cannot determine every variance and correlation of {names}: a slope does not "
        "vary within groups, or is confounded with the fixed terms; simplify the term"
    )


def _fixed_rows(reduced: "Reduced") -> Floats:
    """The orthonormal X, with no more rows than the data have, and one to spare if they do."""
    rank, spare = reduced.solution.rank, reduced.n - len(reduced.fixed)
    within = np.zeros((min(spare, rank + 1), rank))
    if rank:
        _, sizes, directions = np.linalg.svd(reduced.within[:, :rank], full_matrices=False)
        within[: len(sizes)] = (sizes[:, np.newaxis] * directions)[: len(within)]
    return np.concatenate([reduced.fixed[:, :rank], within])


def _residuals(x: Floats, values: Floats) -> Floats:
    if not x.shape[1]:
        return values
    coef = np.column_stack([np.einsum("ij,i->j", x, column) for column in values.T])
    return values - product(x, coef)


def _images(reduced: "Reduced", z: Floats, probe: Floats) -> Floats:
    """Each V times the probe, the identity last."""
    rows, entries = len(z), reduced.entries
    images = np.zeros((len(probe), reduced.pairs.shape[1] + 1), order="F")
    images[:, -1] = probe
    sums = [np.bincount(at, own * probe[:rows])[at] for at, own in zip(entries.T, z.T, strict=True)]
    for column, (a, b) in enumerate(reduced.pairs.T):
        images[:rows, column] = z[:, a] * sums[b] + z[:, b] * sums[a]
    return images
