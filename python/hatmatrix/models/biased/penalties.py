"""Ridge's errors of prediction along a path of penalties, and the rules that choose one.

A penalty k removes the share k / (s² + k) of the component with singular value s. Residuals and
leverages are linear in those shares, so one pass gives the errors at every penalty.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from hatmatrix._native import ridge as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.left_out import LeftOutGroups, Tally, group_sizes
from hatmatrix.algebra.rows import multiply, product
from hatmatrix.arrays import Floats, Integers, added
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.models.biased.sample import EPSILON
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.folds import GROUPS, groups_of

T = TypeVar("T")

# Both errors are analytic in log(penalty) for pi either side of the real line. So on a grid of this
# step, a polynomial through the nearest few points finds the minimum to about seven digits.
_STEP = 0.3
_NEAREST = 13
# Errors that differ by less than this share between neighbouring penalties have levelled off.
_LEVEL = 1e-6
# Past this ratio of a dip's sides to its bottom, the polynomial has too few digits left for it.
_SHARP = 1e3
_MOST_ZOOMS = 10
_VALUES_AT_ONCE = 2**21


def default_grid(spectrum: Spectrum) -> Floats:
    """From where every component is all but whole to where each is all but gone."""
    least, most = 2 * np.log(spectrum.values[[-1, 0]]) + np.log([1e-7, 1e4])
    return np.asarray(np.exp(np.arange(least, most + _STEP, _STEP)))


def lower_grid(grid: Floats, errors: Floats) -> Floats | None:
    """Sixteen more decades below the default grid, if the errors have not levelled off at its end.

    A row of leverage near 1, or a fit that is all but exact, feels even the smallest penalties.
    """
    if not abs(errors[1] - errors[0]) > _LEVEL * errors[0]:
        return None
    return np.asarray(grid[0] * np.exp(_STEP * np.arange(-123, 0)))


def generalised_errors(spectrum: Spectrum, removed: Floats, threads: int) -> Floats:
    """GCV, as a mean squared error over the responses."""
    scaling = spectrum.scaling
    ratios = native.generalised(spectrum.rss, spectrum.df_resid, spectrum.effects, removed, threads)
    return np.asarray(ratios.sum(axis=1) * (scaling.n**2 / scaling.total_weight / ratios.shape[1]))


def _tolerance(spectrum: Spectrum) -> float:
    """How near to 1 a least-squares leverage must be to count as 1."""
    # Scores from the rows are good to the condition number; those of a wide U, to rounding.
    condition = spectrum.values[0] / spectrum.values[-1] if spectrum.rows is None else 0
    return min(64 * EPSILON * (condition + spectrum.rank), 1e-8) if spectrum.df_resid else 0.5


def _sums_of_rows(
    spectrum: Spectrum, removed: Floats, threads: int, scores: Floats, y: Floats, roots: Floats
) -> Floats:
    """The leave-one-out sums of squares of these rows, by penalty and response."""
    scaling = spectrum.scaling
    mean_leverage = 1 / scaling.total_weight if scaling.intercept else 0
    return native.leave_one_out(
        scores, y, roots, mean_leverage, _tolerance(spectrum), spectrum.effects, removed, threads
    )


def _sums_of_block(
    spectrum: Spectrum, removed: Floats, threads: int, scores: Floats, block: Block
) -> Floats:
    y, roots = block.net_responses() - spectrum.scaling.y_mean, np.sqrt(block.row_weights())
    return _sums_of_rows(spectrum, removed, threads, scores, y, roots)


def _tally_of_rows(
    spectrum: Spectrum, left_out: LeftOutGroups, sizes: Integers, scores: Floats, block: Block
) -> Tally:
    scaling = spectrum.scaling
    mean = np.full((len(block), int(scaling.intercept)), scaling.total_weight**-0.5)
    errors = block.net_responses() - scaling.y_mean - product(scores, spectrum.effects)
    rows = np.hstack([mean, scores, errors]) * np.sqrt(block.row_weights())[:, np.newaxis]
    return left_out.tally(rows, block.extras[GROUPS], sizes)


def _of_block(
    spectrum: Spectrum,
    summarise: Callable[[Floats, Block], T],
    merge: Callable[[T, T], T],
    threads: int,
    block: Block,
) -> T:
    """The merged summaries of the rows, each given with its row of U, without its weight."""
    assert spectrum.right is not None
    scaling, step = spectrum.scaling, max(_VALUES_AT_ONCE // spectrum.rank, 1024)
    right = spectrum.right / spectrum.values * scaling.factor[:, np.newaxis]
    scores = partial(multiply, b=right, shift=scaling.x_mean, intercept=False, threads=threads)
    parts = (block.take(slice(at, at + step)) for at in range(0, len(block), step))
    return reduce(merge, (summarise(scores(rows), rows) for rows in parts))


def _sums_by_row(design: Design, spectrum: Spectrum, removed: Floats) -> Floats:
    """A wide spectrum has all that it takes, and so may be that of only some of the rows."""
    threads = design.threads
    if spectrum.rows is None:
        of_block = partial(_sums_of_block, spectrum, removed, threads)
        return design.reduce(partial(_of_block, spectrum, of_block, added, threads), added)
    return _sums_of_rows(spectrum, removed, threads, *spectrum.rows.unweighted)


def _sums_by_group(design: Design, spectrum: Spectrum, removed: Floats, groups: Integers) -> Floats:
    left_out = LeftOutGroups(spectrum.effects, removed, _tolerance(spectrum))
    tally = partial(_tally_of_rows, spectrum, left_out, group_sizes(groups))
    if spectrum.rows is None:
        of_block = partial(_of_block, spectrum, tally, Tally.merged, design.threads)
        return left_out.total(design.reduce(of_block, Tally.merged))
    y = design.collect(Block.net_responses)
    responses = Block((), (y,), design.weights(), extras={GROUPS: groups})
    return left_out.total(tally(spectrum.rows.unweighted[0], responses))


def leave_one_out_errors(design: Design, spectrum: Spectrum, removed: Floats) -> Floats:
    """The mean squared error over the responses, with the scales of the columns held fixed.

    If the design carries groups, one of those is left out at a time.
    """
    if (groups := groups_of(design, None)) is None:
        sums = _sums_by_row(design, spectrum, removed)
    else:
        sums = _sums_by_group(design, spectrum, removed, groups)
    return np.asarray(sums.sum(axis=1) / (spectrum.scaling.total_weight * sums.shape[1]))


def refined_minimum(
    grid: Floats, errors: Floats, errors_at: Callable[[Floats], Floats]
) -> float | None:
    """The penalty at the bottom of the deepest dip, or None if an end of the grid is lower."""
    inner = errors[1:-1]
    dips = 1 + np.flatnonzero((inner < errors[:-2]) & (inner <= errors[2:]))
    # No dip falls below its lowest point by more than that lies below its neighbours.
    rise = np.maximum(errors[dips - 1], errors[dips + 1]) - errors[dips]
    deep = dips[errors[dips] - rise <= errors.min()]
    bottoms = [_bottom_of_dip(grid, errors, int(dip), errors_at) for dip in deep]
    error, penalty = min(bottoms, default=(math.inf, 0.0))
    return penalty if error < min(errors[0], errors[-1]) * (1 - 1e-12) else None


def _bottom_of_dip(
    grid: Floats, errors: Floats, best: int, errors_at: Callable[[Floats], Floats]
) -> tuple[float, float]:
    """The least error between the neighbours of a point of the default grid, and its penalty."""
    step = _STEP
    for _ in range(_MOST_ZOOMS):
        error, place = _interpolated_minimum(errors, best)
        penalty = float(grid[best] * math.exp(step * place))
        if max(errors[best - 1], errors[best + 1]) <= _SHARP * error:
            break
        step /= 30
        grid = penalty * np.exp(step * (np.arange(_NEAREST) - _NEAREST // 2))
        errors = errors_at(grid)
        best = 1 + int(errors[1:-1].argmin())
    return error, penalty


def _interpolated_minimum(errors: Floats, best: int) -> tuple[float, float]:
    """The least value of a polynomial through the points round `best`, and its steps from there."""
    first = min(max(best - _NEAREST // 2, 0), len(errors) - _NEAREST)
    nodes = np.arange(first, first + _NEAREST) - best
    terms = np.linalg.solve(np.vander(nodes / 6), errors[first : first + _NEAREST] - errors[best])
    places = np.linspace(-1, 1, 201)
    values = np.vander(places / 6, _NEAREST) @ terms
    at = min(max(int(values.argmin()), 1), len(places) - 2)
    bend = values[at - 1] - 2 * values[at] + values[at + 1]
    vertex = min(max((values[at - 1] - values[at + 1]) / (2 * bend), -1), 1) if bend > 0 else 0
    return float(errors[best] + values[at] - bend * vertex**2 / 2), places[at] + 0.01 * vertex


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
    count = spectrum.rank if spectrum.rank <= 2 or rule.endswith("original") else spectrum.rank - 2
    if not effects.any():
        raise DataError(f"penalty={rule!r} is infinite, since least squares explains nothing")
    if rule.startswith("hkb"):
        return np.array([count * variance / (slopes @ slopes)])
    # The mean squared length of the columns is n on the standard scale.
    size = spectrum.scaling.size**2 / np.count_nonzero(spectrum.scaling.factor)
    return np.array([count * size * variance / (effects @ effects)])
