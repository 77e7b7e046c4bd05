"""Ridge's errors of prediction along a path of penalties, and the rules that choose one."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from hatmatrix._native import ridge as native
from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, added
from hatmatrix.data import Design
from hatmatrix.errors import DataError
from hatmatrix.models.biased.fit import standardised_times
from hatmatrix.models.biased.sample import EPSILON
from hatmatrix.models.biased.spectrum import Spectrum

# Both errors are analytic in log(penalty) for pi either side of the real line. So on a grid of this
# step, a polynomial through the nearest few points finds the minimum to about seven digits.
_STEP = 0.3
_NEAREST = 13
_VALUES_AT_ONCE = 2**21


def default_grid(spectrum: Spectrum) -> Floats:
    """From where every component is all but whole to where each is all but gone."""
    least, most = 2 * np.log(spectrum.values[[-1, 0]]) + np.log([1e-7, 1e4])
    return np.asarray(np.exp(np.arange(least, most + _STEP, _STEP)))


def removed_shares(spectrum: Spectrum, penalties: Floats) -> Floats:
    """k / (s^2 + k), with a row for each component and a column for each penalty."""
    return penalties / (spectrum.values[:, np.newaxis] ** 2 + penalties)


def generalised_errors(spectrum: Spectrum, removed: Floats, threads: int) -> Floats:
    """GCV, as a mean squared error over the responses."""
    scaling = spectrum.scaling
    ratios = native.generalised(spectrum.rss, spectrum.df_resid, spectrum.effects, removed, threads)
    return np.asarray(ratios.mean(axis=1) * (scaling.n**2 / scaling.total_weight))


@dataclass(frozen=True, eq=False)
class _LeaveOneOut:
    spectrum: Spectrum
    removed: Floats
    threads: int

    def of_rows(self, scores: Floats, responses: Floats, weights: Floats | None) -> Floats:
        spectrum, scaling = self.spectrum, self.spectrum.scaling
        roots = np.ones(len(scores)) if weights is None else np.sqrt(weights)
        # Scores from the rows are good to the condition number; those of a wide U, to rounding.
        condition = spectrum.values[0] / spectrum.values[-1] if spectrum.left is None else 0
        tolerance = min(64 * EPSILON * (condition + spectrum.rank), 1e-8)
        if not spectrum.df_resid:
            tolerance = 0.5
        mean_leverage = scaling.intercept / scaling.total_weight
        return native.leave_one_out(
            scores,
            responses,
            roots,
            mean_leverage,
            tolerance,
            spectrum.effects,
            self.removed,
            self.threads,
        )

    def of_block(self, right: Floats, block: Block) -> Floats:
        scaling, step = self.spectrum.scaling, max(_VALUES_AT_ONCE // right.shape[1], 1024)
        total = np.zeros((self.removed.shape[1], len(scaling.y_mean)))
        for part in (block.take(slice(at, at + step)) for at in range(0, len(block), step)):
            scores = standardised_times(scaling, right, self.threads, part)
            total += self.of_rows(scores, part.net_responses() - scaling.y_mean, part.weights)
        return total


def leave_one_out_errors(design: Design, spectrum: Spectrum, removed: Floats) -> Floats:
    """The mean squared error over the responses, with the scales of the columns held fixed."""
    errors, scaling = _LeaveOneOut(spectrum, removed, design.threads), spectrum.scaling
    if spectrum.left is None:
        assert spectrum.right is not None
        sums = design.reduce(partial(errors.of_block, spectrum.right / spectrum.values), added)
    else:
        weights, responses = design.weights(), design.collect(Block.net_responses) - scaling.y_mean
        scores = spectrum.left[:, : spectrum.rank] / np.sqrt(weights)[:, np.newaxis]
        sums = errors.of_rows(scores, responses, weights)
    return np.asarray(sums.mean(axis=1) / scaling.total_weight)


def refined_minimum(grid: Floats, errors: Floats, best: int) -> float:
    """Between the neighbours of the best point of the default grid."""
    first = min(max(best - _NEAREST // 2, 0), len(grid) - _NEAREST)
    nodes = np.arange(first, first + _NEAREST) - best
    terms = np.linalg.solve(np.vander(nodes / 6), errors[first : first + _NEAREST] - errors[best])
    places = np.linspace(-1, 1, 201)
    values = np.vander(places / 6, _NEAREST) @ terms
    at = min(max(int(values.argmin()), 1), len(places) - 2)
    bend = values[at - 1] - 2 * values[at] + values[at + 1]
    vertex = (values[at - 1] - values[at + 1]) / (2 * bend) if bend > 0 else 0
    return float(grid[best] * math.exp(_STEP * (places[at] + 0.01 * min(max(vertex, -1), 1))))


def by_formula(spectrum: Spectrum, rule: str) -> Floats:
    """The penalty of a rule that starts from least squares: one value, or one a component."""
    if not spectrum.df_resid or len(spectrum.rss) > 1:
        raise DataError(
            f"penalty={rule!r} needs one response, and more rows than coefficients so that least "
            "squares can estimate the error; use 'loo' or 'gcv'"
        )
    effects, variance = spectrum.effects[:, 0], spectrum.rss[0] / spectrum.df_resid
    slopes = effects / spectrum.values
    if rule == "generalised":
        return np.asarray(variance / np.maximum(slopes**2, 1e-150 * variance + 1e-300))
    count = spectrum.rank - 2 * (spectrum.rank > 2 and not rule.endswith("original"))
    if not effects.any():
        raise DataError(f"penalty={rule!r} is infinite, since least squares explains nothing")
    if rule.startswith("hkb"):
        return np.array([count * variance / (slopes @ slopes)])
    # The mean squared length of the columns is n on the standard scale.
    size = spectrum.scaling.size**2 / np.count_nonzero(spectrum.scaling.factor)
    return np.array([count * size * variance / (effects @ effects)])
