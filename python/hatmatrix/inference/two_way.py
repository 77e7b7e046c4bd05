"""Errors that may be correlated within either of two groupings.

The covariance is that of the first grouping plus that of the second, less that of their pairs,
which both have counted (Cameron, Gelbach and Miller 2011). A difference can come out too small, or
negative. So each form takes the largest of it and the two one-way variances (MacKinnon, Nielsen
and Webb 2024). Unlike a repair of the whole matrix, that depends neither on the units nor on which
other coefficients are shown.
"""

import operator
from dataclasses import dataclass

import numpy as np

from hatmatrix.algebra.block import Block, RowSource
from hatmatrix.arrays import Floats, Integers
from hatmatrix.inference.clusters import GROUPINGS
from hatmatrix.inference.robust_df import unit_rows

_ROUNDING = 1e-12
# What is left of a direction whose variance came out negative, so that it can still be rescaled.
_LEAST_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class TwoWay:
    """Roots of covariances of the shifted coefficients. The two-way one is `added` less `pairs`."""

    clusters: tuple[int, ...]  # in each grouping
    first: Floats
    second: Floats
    added: Floats
    pairs: Floats

    def root(self) -> Floats:
        """Of the two-way covariance, without its negative part."""
        basis, (pairs,) = _on_basis_of(self.added, self.pairs)
        shares, axes = np.linalg.eigh(np.eye(len(pairs)) - pairs @ pairs.T)
        return np.asarray(basis @ (axes * np.sqrt(np.maximum(shares, _LEAST_SHARE))))

    def rescaled(self, forms: Floats, roots: Floats) -> Floats:
        """The forms' `roots`, each with the length that its largest variance calls for."""
        parts = [roots, *self._roots_of(forms)]
        scaled = np.hsplit(unit_rows(np.hstack(parts)), np.cumsum([p.shape[1] for p in parts[:-1]]))
        given, first, second, added, pairs = (np.square(part).sum(axis=1) for part in scaled)
        largest = np.maximum(np.maximum(first, second), added - pairs)
        return np.asarray(roots * np.sqrt(largest / np.maximum(given, 1e-300))[:, np.newaxis])

    def joint_root(self, forms: Floats) -> Floats:
        """Of a covariance of these forms that is at least all three, in every direction."""
        first, second, added, pairs = self._roots_of(forms)
        basis, (first, second, added, pairs) = _on_basis_of(
            np.hstack([first, second]), first, second, added, pairs
        )
        # Here the one-way covariances add up to the identity, and so have the same axes.
        shares, axes = np.linalg.eigh(first @ first.T)
        lengths = np.sqrt(np.maximum(shares, 1 - shares))
        added, pairs = (axes / lengths).T @ added, (axes / lengths).T @ pairs
        ratios, turn = np.linalg.eigh(added @ added.T - pairs @ pairs.T)
        return np.asarray(basis @ (axes * lengths) @ (turn * np.sqrt(np.maximum(ratios, 1))))

    def _roots_of(self, forms: Floats) -> list[Floats]:
        return [forms @ root for root in (self.first, self.second, self.added, self.pairs)]


def _on_basis_of(root: Floats, *others: Floats) -> tuple[Floats, list[Floats]]:
    """A root of the same covariance that has full rank, and the others' coordinates on it."""
    sizes = np.abs(root).max(axis=1, keepdims=True, initial=1e-300)
    axes, lengths, _ = np.linalg.svd(root / sizes, full_matrices=False)
    real = lengths > _ROUNDING * lengths.max(initial=0)
    axes, lengths = axes[:, real], lengths[real]
    return sizes * axes * lengths, [(axes / lengths).T @ (other / sizes) for other in others]


def pair_codes(block: Block, seconds: int) -> Integers:
    """A number for each row's pair of clusters, where the second grouping has so many."""
    return np.asarray(block.extras[GROUPINGS[0]] * seconds + block.extras[GROUPINGS[1]])


def count_pairs(rows: RowSource, seconds: int) -> tuple[int, Integers]:
    """How many pairs of clusters occur, and the sorted codes of those with several rows."""

    def at_most_twice(codes: Integers) -> Integers:
        codes.sort()
        return np.append(codes[:2], codes[2:][codes[2:] != codes[:-2]])

    portions = rows.reduce(lambda block: [at_most_twice(pair_codes(block, seconds))], operator.add)
    codes = at_most_twice(np.concatenate(portions))
    repeated = codes[1:][codes[1:] == codes[:-1]]
    return len(codes) - len(repeated), repeated


def places_among(codes: Integers, among: Integers) -> Integers:
    """The place of each code among sorted ones, or -1."""
    places = np.full(len(codes), -1)
    if len(among):
        order = np.argsort(codes)  # Searches in order stay in the cache.
        places[order] = np.minimum(np.searchsorted(among, codes[order]), len(among) - 1)
        places[among[places] != codes] = -1
    return places
