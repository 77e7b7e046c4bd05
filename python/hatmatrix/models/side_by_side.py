"""Several fits in one table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from hatmatrix.errors import DataError, check_choice
from hatmatrix.inference.simultaneous import COLUMNS
from hatmatrix.lazy import pd
from hatmatrix.models.wald import WaldModel
from hatmatrix.printing import inert

_STATISTICS = ("n", "df_resid", "sigma", "r2", "adj_r2", "deviance", "aic", "bic")


def side_by_side(
    fits: Iterable[Any] | Mapping[str, Any], /, *, show: Iterable[str] = ("estimate", "se")
) -> pd.DataFrame:
    """A table with a column for each fit: its coefficients, then its summary statistics.

    Parameters
    ----------
    fits : list or dict
        Fits of one response each. The keys of a dict head the columns.
    show : list of str
        Columns of the fits' own tables. Models without tests, such as PLS, have only "estimate".

    Examples
    --------
    >>> cement = hm.datasets.load("cement")
    >>> fits = {"short": hm.ols("y ~ x1", cement), "long": hm.ols("y ~ x1 + x2", cement)}
    >>> hm.side_by_side(fits).round(2).loc[["x1", "x2"]]
                 short  long
    x1 estimate   1.87  1.47
       se         0.53  0.12
    x2 estimate    NaN  0.66
       se          NaN  0.05
    """
    if not isinstance(fits, Iterable):
        raise DataError("side_by_side takes a list or a dict of fits")
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits, 1))
    quantities = [show] if isinstance(show, str) else list(show)
    for quantity in quantities:
        check_choice("show", quantity, COLUMNS)
    if not named or not quantities:
        raise DataError("side_by_side needs at least one fit, and one thing to show")
    tables = []
    for label, fit in named.items():
        if not isinstance(coef := getattr(fit, "coef", None), pd.Series):
            raise DataError(f"fit {label!r} is a {type(fit).__name__}, not a fit of one response")
        table = fit.table() if isinstance(fit, WaldModel) else coef.to_frame("estimate")
        tables.append(table.reindex(columns=quantities))
    names = list(dict.fromkeys(name for table in tables for name in table.index))
    statistics = [key for key in _STATISTICS if any(hasattr(fit, key) for fit in named.values())]
    columns = {
        label: [
            *table.reindex(names).to_numpy().ravel(),
            *(getattr(fit, s, None) for s in statistics),
        ]
        for (label, fit), table in zip(named.items(), tables, strict=True)
    }
    rows = [(name, quantity) for name in names for quantity in quantities]
    rows += [("(model)", statistic) for statistic in statistics]
    return inert(pd.DataFrame(columns, pd.MultiIndex.from_tuples(rows), dtype=float))
