"""Several fits in one table."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from string import ascii_lowercase
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import fingerprint
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice, check_count, listing
from hatmatrix.inference.simultaneous import COLUMNS
from hatmatrix.lazy import pd
from hatmatrix.models.fit import Fit
from hatmatrix.models.wald import WaldModel
from hatmatrix.printing import inert

_STATISTICS = ("n", "df_resid", "sigma", "r2", "adj_r2", "deviance", "aic", "bic")
_OF_LIKELIHOOD = ("loglik", "aic", "bic")
_OF_VARIATION = ("r2", "adj_r2", "deviance")
_TOGETHER = "estimate (se)"


def side_by_side(
    fits: Iterable[Any] | Mapping[str, Any],
    /,
    *,
    show: Iterable[str] = ("estimate", "se"),
    keep: Iterable[str] | None = None,
    statistics: Iterable[str] = _STATISTICS,
    digits: int = 3,
) -> pd.DataFrame:
    """A table with a column for each fit: its coefficients, then its summary statistics.

    A criterion such as AIC cannot be compared between fits with different rows or responses. Rows
    headed "(comparable)" then give comparable fits the same number; a table of text uses letters.

    Parameters
    ----------
    fits : list or dict
        Fits of one response each. The keys of a dict head the columns.
    show : list of str, or "estimate (se)"
        Columns of the fits' own tables. Models without tests, such as PLS, have only "estimate".
        "estimate (se)" gives a table of text, with one row for each coefficient.
    keep : list of str, optional
        The coefficients or whole terms to show, in this order. The default is all.
    statistics : list of str
        Those of the default, and "loglik". One that no fit has is left out.
    digits : int
        Significant digits, in a table of text.

    Examples
    --------
    >>> cement = hm.datasets.load("cement")
    >>> fits = {"short": hm.ols("y ~ x1", cement), "long": hm.ols("y ~ x1 + x2", cement)}
    >>> hm.side_by_side(fits, show="estimate (se)", keep="x1", statistics=["n", "r2"])
               short          long
    x1  1.87 (0.526)  1.47 (0.121)
    n             13            13
    r2         0.534         0.979
    """
    if not isinstance(fits, Iterable):
        raise DataError("side_by_side takes a list or a dict of fits")
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits, 1))
    quantities, wanted = _listed(show), _listed(statistics)
    if as_text := _TOGETHER in quantities:
        if len(quantities) > 1:
            raise DataError(f"show={_TOGETHER!r} goes with nothing else")
        quantities = ["estimate", "se"]
    for quantity in quantities:
        check_choice("show", quantity, (*COLUMNS, _TOGETHER))
    for statistic in wanted:
        check_choice("statistics", statistic, (*_STATISTICS, "loglik"))
    check_count("digits", digits)
    if not named or not quantities:
        raise DataError("side_by_side needs at least one fit, and one thing to show")
    tables = [_table_of(label, fit).reindex(columns=quantities) for label, fit in named.items()]
    names = list(dict.fromkeys(name for table in tables for name in table.index))
    models = list(named.values())
    if keep is not None:
        names = _kept(_listed(keep), names, models)
    # By coefficient, quantity and fit.
    values = np.stack([table.reindex(names).to_numpy(float) for table in tables], axis=2)
    summaries = {
        key: np.array([getattr(fit, key, None) for fit in models], float)
        for key in wanted
        if any(hasattr(fit, key) for fit in models)
    }
    sets = _comparable_sets(models, summaries)
    if as_text:
        cells = [[_cell(estimate, se, digits) for estimate, se in pairs.T] for pairs in values]
        cells += [_summary_cells(key, row, sets.get(key), digits) for key, row in summaries.items()]
        return inert(pd.DataFrame(cells, [*names, *summaries], list(named)))
    rows = [(name, quantity) for name in names for quantity in quantities]
    rows += [("(model)", key) for key in summaries]
    rows += [("(comparable)", f"{key} set") for key in sets]
    numbers = np.vstack([values.reshape(-1, len(models)), *summaries.values(), *sets.values()])
    index = pd.MultiIndex.from_tuples(rows, names=[None, None])
    return inert(pd.DataFrame(numbers, index, list(named)))


def _listed(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def _table_of(label: Hashable, fit: Any) -> pd.DataFrame:
    if not isinstance(coef := getattr(fit, "coef", None), pd.Series):
        raise DataError(f"fit {label!r} is a {type(fit).__name__}, not a fit of one response")
    return fit.table() if isinstance(fit, WaldModel) else coef.to_frame("estimate")


def _kept(keep: list[str], names: list[str], fits: list[Any]) -> list[str]:
    """The coefficients that are named, themselves or by their term."""
    kept = []
    for name in keep:
        found = [name] if name in names else []
        for fit in fits:
            if name in fit.terms:
                columns = fit.schema.columns_of([fit.terms.index(name)])
                found += [fit.coef.index[fit.schema.intercept + column] for column in columns]
        if not found:
            raise DataError(f"keep={name!r} is no term, and none of {listing(names)}")
        kept += found
    return list(dict.fromkeys(kept))


def _number(value: float, digits: int) -> str:
    """To so many significant digits, or to the unit if that is more."""
    if math.isnan(value):
        return ""
    if not 1e-5 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:.{max(digits - 1 - exponent, 0)}f}"


def _cell(estimate: float, se: float, digits: int) -> str:
    text = _number(estimate, digits)
    return text if math.isnan(se) else f"{text} ({_number(se, digits)})"


def _summary_cells(key: str, values: Floats, sets: Floats | None, digits: int) -> list[str]:
    cells = []
    for position, value in enumerate(values):
        if math.isnan(value):
            cells.append("")
            continue
        if key in (*_OF_LIKELIHOOD, "deviance"):  # it is their differences that matter
            text = f"{value:.1f}"
        elif key in ("n", "df_resid") and value.is_integer():
            text = f"{value:.0f}"
        else:
            text = _number(value, digits)
        if sets is not None:
            rounds, letter = divmod(int(sets[position]) - 1, len(ascii_lowercase))
            text += f" [{ascii_lowercase[letter] * (rounds + 1)}]"
        cells.append(text)
    return cells


class _Basis:
    """What the criteria of a fit rest on."""

    def __init__(self, fit: Any) -> None:
        self.fit = fit

    def _digest(self, by_row: Callable[[Block], Floats]) -> int | None:
        if not isinstance(self.fit, Fit):
            return None
        try:
            return fingerprint([np.ravel(self.fit.design.collect(by_row)) + 0.0])[0]
        except DataError:  # the rows are gone or changed, so it is as a loaded model
            return None

    @cached_property
    def response(self) -> int | None:
        return self._digest(Block.y_matrix)

    @cached_property
    def weights(self) -> int | None:
        return self._digest(Block.row_weights)

    def _same_response(self, other: _Basis) -> bool:
        a, b = self.fit, other.fit
        if a.n != b.n:
            return False
        if self.response is None or other.response is None:
            return bool(a.schema.responses == b.schema.responses)
        return self.response == other.response

    def _same_weights(self, other: _Basis) -> bool:
        if not (self.fit.weighted and other.fit.weighted):
            return bool(self.fit.weighted == other.fit.weighted)
        return self.weights == other.weights or None in (self.weights, other.weights)

    @property
    def _likelihood(self) -> tuple[bool, frozenset[str] | None]:
        """A density is no probability, and REML's is of what the fixed effects leave."""
        is_reml = getattr(self.fit, "method", None) == "reml"
        fixed = frozenset(self.fit.estimates.names) if is_reml else None
        return self.fit.family.is_least_squares, fixed

    def compares_with(self, other: _Basis, criterion: str) -> bool:
        a, b = self.fit, other.fit
        if criterion in _OF_LIKELIHOOD:
            # A normal likelihood allows for the weights. In the others they count rows.
            alike = self._likelihood == other._likelihood
            alike = alike and (a.family.is_least_squares or self._same_weights(other))
        elif criterion == "deviance":
            same_law = a.family == b.family or {a.family.name, b.family.name} == {"logit", "probit"}
            alike = same_law and self._same_weights(other)
        else:
            alike = a.schema.has_constant == b.schema.has_constant and self._same_weights(other)
        return alike and self._same_response(other)


def _comparable_sets(fits: list[Any], summaries: dict[str, Floats]) -> dict[str, Floats]:
    """For each criterion that cannot be compared among all the fits: the set of each, from 1."""
    bases, found = [_Basis(fit) for fit in fits], {}
    for key, values in summaries.items():
        if key not in (*_OF_LIKELIHOOD, *_OF_VARIATION):
            continue
        sets: list[list[_Basis]] = []
        numbers = np.full(len(fits), np.nan)
        for position in np.flatnonzero(~np.isnan(values)):
            basis = bases[position]
            fitting = (all(basis.compares_with(other, key) for other in each) for each in sets)
            number = next((number for number, alike in enumerate(fitting) if alike), len(sets))
            if number == len(sets):
                sets.append([])
            sets[number].append(basis)
            numbers[position] = number + 1
        if len(sets) > 1:
            found[key] = numbers
    return found
