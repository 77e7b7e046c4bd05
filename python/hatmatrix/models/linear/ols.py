"""Least squares from a formula or from arrays."""

from collections.abc import Sequence
from typing import Any

from hatmatrix.algebra.solve import solve
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.design.absorbing import absorbed, advise_absorbing
from hatmatrix.errors import listing, warn
from hatmatrix.inference.clusters import cluster_extras
from hatmatrix.inference.covariance import CLUSTER, Covariance, check_covariance
from hatmatrix.inference.estimates import unit_estimates_of
from hatmatrix.models.description import aliasing_warning
from hatmatrix.models.linear.absorbed import AbsorbedFit
from hatmatrix.models.linear.fit import LinearFit
from hatmatrix.models.linear.multivariate import MultivariateFit


def ols(
    x: Regressors,
    y: Data,
    /,
    *,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    absorb: PerRow | None = None,
    covariance: Covariance = "classical",
    cluster: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> LinearFit | Any:
    """Fit a linear model by least squares.

    Parameters
    ----------
    x, y
        A formula and its data (a table, a dict, a path or glob, a lazy or Dask frame), or the
        arrays or tables X and y.
    intercept : bool, optional
        True unless the formula removes it.
    weights : str or array, optional
        Inversely proportional to each row's error variance. Zero equals deleting the row.
    offset : str or array, optional
        A regressor whose coefficient is fixed at 1.
    absorb : str, array or list of them, optional
        Factors to include as fixed effects without building their dummy columns, such as the
        persons and years of a panel. They replace the intercept. The largest may have any number of
        levels.
    covariance : {"classical", "HC0", "HC1", "HC2", "HC3"}
        The HC kinds give robust standard errors, which allow unequal error variances. Every test
        and interval uses the choice.
    cluster : str, array or a list of two, optional
        Gives clustered standard errors, which allow correlation within these groups. With G groups,
        tests have at most G - 1 degrees of freedom, and fewer if some groups dominate. With two
        groupings, such as ``["firm", "year"]``, rows that share either may be correlated.
    missing : {"warn", "drop", "raise"}
        Whether rows with missing values are dropped with a warning, dropped silently, or an error.
    threads : int, optional
        The default is the CPUs available to the process. The result does not depend on it.
    progress : bool, optional
        Whether long reads show a progress bar. The default is to show one on a terminal or in a
        notebook.

    Returns
    -------
    LinearFit
        An `AbsorbedFit` with `absorb`, or a `MultivariateFit` where there are several responses.

    Examples
    --------
    >>> fit = hm.ols("waiting ~ eruptions", hm.datasets.load("faithful"))
    >>> fit.coef.round(4).to_dict()
    {'Intercept': 33.4744, 'eruptions': 10.7296}
    """
    check_covariance(covariance, clustered=cluster is not None)
    with prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras=cluster_extras(cluster),
        absorb=absorb,
        missing=missing,
        threads=threads,
        progress=progress,
    ) as design:
        advise_absorbing(design.schema)
        fits = fit_each(absorbed(design), covariance if cluster is None else CLUSTER, ())
    _announce(fits)
    return fits[0] if len(fits) == 1 else MultivariateFit.of(design, fits)


def fit_design(
    design: Design, *, covariance: str = "classical", notes: Sequence[str] = (), quiet: bool = False
) -> LinearFit:
    """The fit of a design with one response. `quiet` leaves what is odd about it to its report."""
    design.schema.check_one_response("this")
    fits = fit_each(design, covariance, tuple(notes))
    if not quiet:
        _announce(fits)
    return fits[0]


def fit_each(design: Design, covariance: str, notes: tuple[str, ...]) -> list[LinearFit]:
    with design:
        triangle, schema = design.triangle(), design.schema
        solution = solve(triangle, design.fewest_rows, threads=design.threads)
        df, kind = triangle.n - solution.rank, AbsorbedFit if schema.absorbed else LinearFit
        fits = []
        for j in range(triangle.responses):
            own = design if triangle.responses == 1 else design.response(j)
            unit_estimates = unit_estimates_of(solution, triangle, schema.names, df, j)
            norm, exact = solution.residual_norm.item(j), solution.exact.item(j)
            fits.append(kind.of(own, unit_estimates, covariance, notes, norm, exact))
    return fits


def _announce(fits: Sequence[LinearFit]) -> None:
    """One warning, however much there is to say."""
    notes = [aliasing_warning(fits[0])]
    if untestable := [fit for fit in fits if fit.unit_estimates.untestable]:
        names = listing(fit.schema.responses[0] for fit in untestable)
        reason = untestable[0].estimates.untestable
        notes.append(reason if len(fits) == 1 else f"For {names}: {reason}")
    if any(notes):
        warn(" ".join(filter(None, notes)))
