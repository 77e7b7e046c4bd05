"""How far a prediction for known groups may lie from their true mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hatmatrix.arrays import Booleans, Floats, Integers

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Effects:
    """The joint uncertainty of the fixed and the random effects, given the variances.

    A group's effects are its term's root times some variables. Given the fixed effects, these have
    the covariance sigma^2 inv(M). `starts`, `rows` and `values` hold the lower half of a matrix by
    columns: where a column is `dense`, of inv(M) itself; elsewhere of L in M = L D L', with D on
    the diagonal.
    """

    sigma: float
    roots: tuple[Floats, ...]  # by term, k x k
    places: tuple[Integers, ...]  # by term, levels x k: the variables of each group
    fixed: Floats  # variables x rank: how each falls as the whitened fixed effects rise
    dense: Booleans
    starts: Integers
    rows: Integers
    values: Floats

    def variance(self, forms: Floats, codes: Sequence[Integers], z: Sequence[Floats]) -> Floats:
        """By row, of the error in x'beta + z'b. A new row's own residual is not in it.

        `forms` are the shifted x times the solution's root. For each term, `codes` has the groups,
        with -1 for a new one, and `z` the k columns.
        """
        total, forms = np.zeros(len(forms)), forms.copy()
        entries, places = [], []
        for root, own, code, columns in zip(self.roots, self.places, codes, z, strict=True):
            loaded, new = columns @ root, code < 0
            total[new] += np.square(loaded[new]).sum(axis=1)
            loaded[new] = 0
            entries.append(loaded)
            places.append(own[np.maximum(code, 0)])
        a, at = np.hstack(entries), np.hstack(places)
        for slot in range(a.shape[1]):
            forms -= a[:, [slot]] * self.fixed[at[:, slot]]
        total += np.square(forms).sum(axis=1) + self._quadratic(a, at)
        return self.sigma**2 * total

    def _quadratic(self, a: Floats, at: Integers) -> Floats:
        """a' inv(M) a for each row, whose entries `a` belong to the variables `at`."""
        from scipy import sparse

        size, slots = len(self.dense), a.shape[1]
        upper = sparse.csr_array((self.values, self.rows, self.starts), shape=(size, size))
        upper.check_format()
        diagonal = upper.diagonal()
        beyond = sparse.triu(upper, 1, format="csr")
        eliminate = -sparse.csr_array(beyond.multiply(~self.dense[:, np.newaxis]))
        eliminate.eliminate_zeros()
        tail = np.flatnonzero(self.dense)
        inverse = beyond[tail][:, tail]
        weights = np.where(self.dense, diagonal, 1 / diagonal)

        result = np.empty(len(a))
        step = max(_VALUES_AT_ONCE // int(np.diff(self.starts).max() * slots), 1)
        for first in range(0, len(a), step):
            own = slice(first, first + step)
            count = len(a[own])
            parts = a[own].ravel(), at[own].ravel(), slots * np.arange(count + 1)
            solved = carried = sparse.csr_array(parts, shape=(count, size), copy=True)
            # inv(L) is the sum of the powers of I - L, which soon come to zero.
            while (carried := carried @ eliminate).nnz:
                solved = solved + carried
            in_tail = solved[:, tail]
            crossed = (in_tail @ inverse).multiply(in_tail) @ np.ones(len(tail))
            result[own] = solved.multiply(solved) @ weights + 2 * crossed
        return result
