"""`logit`: from the data to a starting point, and from there to a fit."""

import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hatmatrix.algebra.block import Block, stacked
from hatmatrix.algebra.solve import solve
from hatmatrix.algebra.triangle import Triangle, triangulate
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors
from hatmatrix.errors import DataError, check_flag, check_fraction, check_size, warn
from hatmatrix.inference.covariance import CLUSTER, Covariance, check_covariance
from hatmatrix.inference.estimates import Estimates
from hatmatrix.models.description import aliasing_warning
from hatmatrix.models.fit import unit_estimates_of
from hatmatrix.models.likelihood.fit import LogitFit
from hatmatrix.models.likelihood.newton import Likelihood
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.response import Tally, prepare_logit, tally

# A pilot fit takes between so many rows for each column, and at most this share of all. It pays
# from this many rows times columns squared.
_PILOT_ROWS = (15, 1000)
_LEAST_STRIDE = 7
_WORTH_A_PILOT = 2e7


def logit(
    x: Regressors,
    y: Data,
    /,
    *,
    event: Hashable | None = None,
    trials: PerRow | None = None,
    firth: bool = False,
    prevalence: float | None = None,
    sampling_ratio: float | None = None,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    covariance: Covariance = "classical",
    cluster: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> LogitFit:
    """Fit a logistic regression by maximum likelihood.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`. The response is 0 and 1, logical or two
        labels. Grouped data give events and failures as two responses (``"yes + no ~ x"``), events
        with `trials`, or shares with the trials as `weights`.
    event : label, optional
        The value whose odds are modelled. The default is 1, True or the later label.
    trials : str or array, optional
    firth : bool
        Firth's penalised estimate, which is finite even if the outcomes are separated.
    prevalence, sampling_ratio : float, optional
        For a case-control sample: the share of cases in the population, or the rate at which cases
        were sampled over that of controls. Either one corrects the intercept.
    weights : str or array, optional
        How many times each row counts.
    intercept, offset, covariance, cluster, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> hm.logit("low ~ lwt + smoke", hm.datasets.load("birthwt")).coef.round(4).to_dict()
    {'Intercept': 0.622, 'lwt': -0.0133, 'smoke': 0.6767}
    """
    check_covariance(covariance, clustered=cluster is not None)
    check_flag("firth", firth)
    design = prepare_logit(
        x,
        y,
        trials=trials,
        event=event,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras={CLUSTER: cluster},
        missing=missing,
        threads=threads,
        progress=progress,
    )
    sampling = _sampling_offset(design, prevalence, sampling_ratio)
    if sampling:
        design = design.map(partial(_with_offset, sampling))
    kind = covariance if cluster is None else CLUSTER
    return fit_logit(design, covariance=kind, firth=firth, sampling=sampling)


def _sampling_offset(design: Design, prevalence: float | None, ratio: float | None) -> float:
    if prevalence is None and ratio is None:
        return 0.0
    if not design.schema.intercept or (prevalence is not None and ratio is not None):
        raise DataError("give one of prevalence= and sampling_ratio=, to a model with an intercept")
    if prevalence is None:
        if not check_size("sampling_ratio", ratio):
            raise DataError("sampling_ratio= must be positive")
        return math.log(ratio or 1)
    share, counts = check_fraction("prevalence", prevalence), tally(design)
    if not 0 < counts.events < counts.weight:
        raise DataError("prevalence= needs both cases and controls in the data")
    return math.log(counts.events / (counts.weight - counts.events) * (1 - share) / share)


def _with_offset(amount: float, block: Block) -> Block:
    offset = np.full(len(block), amount)
    return replace(block, offset=offset if block.offset is None else offset + block.offset)


def fit_logit(
    design: Design,
    *,
    covariance: str = "classical",
    firth: bool = False,
    sampling: float = 0.0,
    notes: Sequence[str] = (),
    quiet: bool = False,
) -> LogitFit:
    """The fit of a design from `prepare_logit`."""
    with design.unchanged():
        problem, start, root = _begin(design, firth, sampling)
        fit = LogitFit.of(problem, start, covariance, tuple(notes), root)
    if not quiet and (caution := f"{aliasing_warning(fit)} {fit.separation_note()}".strip()):
        warn(caution)
    return fit


def least_deviance(design: Design) -> tuple[int, float]:
    """The rank and the deviance alone, which exist even if the outcomes are separated."""
    problem, start, root = _begin(design, False, 0.0)
    peak = problem.maximise(start, root)
    return start.root.shape[1], problem.deviance(peak.loss)


def _begin(
    design: Design, firth: bool, sampling: float
) -> tuple[Problem, Estimates, Floats | None]:
    """The problem, where to start, and perhaps a root of the inverse information there."""
    counts = tally(design)
    columns = design.schema.width + 1
    stride = max(design.n // (_PILOT_ROWS[1] * columns), _LEAST_STRIDE)
    pays = design.n * columns**2 >= _WORTH_A_PILOT and design.n >= stride * _PILOT_ROWS[0] * columns
    if pays and (pilot := _pilot(design, counts, stride)):
        # More passes with less arithmetic pay only if the rows need no reading or coding.
        at_hand = design.in_memory and design.schema.passes_through
        return (
            Problem(design, counts, firth, sampling, pilot.root),
            pilot,
            pilot.root if at_hand else None,
        )
    start = _null_start(design, design.triangle(), counts)
    return Problem(design, counts, firth, sampling, start.root), start, None


def _null_start(design: Design, triangle: Triangle, counts: Tally) -> Estimates:
    """The log odds of the mean, less as much of the offset as the columns can take up."""
    unit_estimates = unit_estimates_of(
        solve(triangle, None), triangle, design.schema.names, math.inf
    )
    # The triangle's response is y - offset, and y is small beside any offset that matters.
    coef = unit_estimates.shifted_coef * bool(design.schema.offsets)
    if triangle.intercept:
        share = (counts.events / counts.weight * counts.rows + 0.5) / (counts.rows + 1)
        coef[0] += math.log(share / (1 - share))
    return replace(unit_estimates, shifted_coef=coef, refined_cov=None)


def _every(stride: int, block: Block) -> list[Block]:
    return [block.take(np.arange(0, len(block), stride))]


def _pilot(design: Design, counts: Tally, stride: int) -> Estimates | None:
    """A fit to every so many rows, if it has full rank and a maximum. Then so do all the rows."""
    # An odd stride is less likely to fall in with a period in the data.
    sample = stacked(design.reduce(partial(_every, stride | 1), operator.add))
    triangle = triangulate(sample, intercept=design.schema.intercept, threads=design.threads)
    start = _null_start(design, triangle, counts)
    if len(start.coordinates.aliased):
        return None
    likelihood = Likelihood(
        triangle.intercept, start.coordinates.shift, design.threads, counts.weight / stride
    )
    # At the start every row has the variance of the mean.
    share = min(max(counts.events / counts.weight, 1e-3), 1 - 1e-3)
    root, tolerance = (
        start.root / math.sqrt(share * (1 - share)),
        1e-3 * counts.weight / counts.rows,
    )
    peak = likelihood.maximise(sample, start.shifted_coef, start.root, tolerance, root)
    if np.abs(likelihood.times(sample, peak.step)).max() > 0.5:
        return None
    return replace(
        start, shifted_coef=peak.coef, root=peak.root * math.sqrt(len(sample) / design.n)
    )
