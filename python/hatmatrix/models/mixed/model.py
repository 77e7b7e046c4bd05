"""A linear mixed model, without its rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, overload

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design, PerRow
from hatmatrix.errors import DataError, check_choice, check_flag, check_fraction
from hatmatrix.formulas.schema import FormulaSchema, Schema
from hatmatrix.inference import criteria
from hatmatrix.inference.distributions import t_critical
from hatmatrix.lazy import pd
from hatmatrix.models.description import coefficient_parts
from hatmatrix.models.mixed.groups import Groups
from hatmatrix.models.mixed.prediction import AtVariances, GroupPredictor, se_and_df
from hatmatrix.models.model import Deferred, Unseen
from hatmatrix.models.wald import WaldModel
from hatmatrix.printing import inert
from hatmatrix.report import Facts, Report

RESIDUAL = "Residual"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedModel(WaldModel):
    """A mixed model without its rows. `coef`, `table` and `test` are of the fixed effects.

    Attributes
    ----------
    method : {"reml", "ml"}
    deviance : float
        -2 times `loglik`.
    sigma : float
        The residual standard deviation, for a row of weight 1.
    """

    method: str
    deviance: float
    sigma: float
    combinations: tuple[Integers, ...]  # as in `Groups`
    # One for each of the groups' terms.
    covariances: tuple[Floats, ...]
    covariance_ranks: tuple[int, ...]
    modes: tuple[Floats, ...]
    mode_errors: Deferred[tuple[Floats, ...]]
    ml_deviance: Deferred[float]
    for_intervals: Deferred[tuple[AtVariances, ...]]

    @cached_property
    def groups(self) -> Groups:
        assert isinstance(self.schema, FormulaSchema)
        return Groups(self.schema, self.combinations)

    @property
    def n_groups(self) -> dict[str, int]:
        """How many groups each grouping has."""
        return {name: self.groups.count(name) for name in self.groups.factors}

    @property
    def loglik(self) -> float:
        """The log-likelihood at its maximum; under REML, the restricted one."""
        return -self.deviance / 2

    @property
    def _parameters(self) -> int:
        return self.rank + sum(math.comb(len(block) + 1, 2) for block in self.covariances) + 1

    @property
    def aic(self) -> float:
        """Akaike's criterion of the fit by ML, since REML's cannot compare fixed effects."""
        return criteria.aic(-self.ml_deviance.value / 2, self._parameters)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, likewise of the fit by ML."""
        return criteria.bic(-self.ml_deviance.value / 2, self._parameters, self.n)

    @property
    def variances(self) -> pd.DataFrame:
        """The `variance` and `sd` of each random effect, and last of the residuals.

        A column such as `corr(Intercept)` has the correlations with that effect of the same group.
        It is NaN where the model has none, or where a variance is 0.
        """
        labels, rows = [], []
        for term, covariance in zip(self.groups.terms, self.covariances, strict=True):
            names, correlations = self.groups.effect_names(term), correlations_of(covariance)
            for i, name in enumerate(names):
                labels.append((term.grouping, name))
                row = {"variance": covariance[i, i], "sd": math.sqrt(covariance[i, i])}
                rows.append(row | {f"corr({names[j]})": correlations[i, j] for j in range(i)})
        labels.append((RESIDUAL, ""))
        rows.append({"variance": self.sigma * self.sigma, "sd": self.sigma})
        return inert(pd.DataFrame(rows, in_given_order(labels, ["group", "effect"])))

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, a table of its groups' predicted effects.

        A column such as `se(Intercept)` has their standard errors, treating the fixed effects and
        variances as known. `predict` allows for the uncertainty of those too.
        """
        tables: dict[str, dict[str, Floats]] = {name: {} for name in self.groups.factors}
        for form, values in (("{}", self.modes), ("se({})", self.mode_errors.value)):
            for term, matrix in zip(self.groups.terms, values, strict=True):
                names = map(form.format, self.groups.effect_names(term))
                tables[term.grouping].update(zip(names, matrix.T, strict=True))
        return {
            name: inert(pd.DataFrame(columns, self.groups.index(name), copy=True))
            for name, columns in tables.items()
        }

    @overload
    def predict(
        self,
        new: object = None,
        *,
        population: bool = False,
        interval: None = None,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Floats: ...

    @overload
    def predict(
        self,
        new: object = None,
        *,
        population: bool = False,
        interval: Literal["mean", "prediction"],
        level: float = 0.95,
        weights: PerRow | None = None,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame: ...

    def predict(
        self,
        new: object = None,
        *,
        population: bool = False,
        interval: Literal["mean", "prediction"] | None = None,
        level: float = 0.95,
        weights: PerRow | None = None,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Floats | pd.DataFrame:
        """One value for each row given: NaN where it is incomplete or not estimable.

        A row of a group that the fit has seen gets that group's effects. A new group's are
        predicted as 0, and its intervals allow for how much groups differ.

        Parameters
        ----------
        new : table, optional
            The default is the rows used.
        population : bool
            Whether to leave the groups out, so that `new` need not name any. The mean is then that
            over all groups, and a prediction is for one observation from a new group.
        interval : {None, "mean", "prediction"}
            Gives a table with `estimate`, `se`, `lower` and `upper`, in place of an array.
        level : float
            The confidence level of each interval.
        weights : str, number or array, optional
            The weights of the new rows, for prediction intervals.
        offset : array, optional
            The offset of the new rows, if the fit was given its own as an array.
        unseen : {"raise", "nan"}
            What a new level of a fixed factor gives: an error, or NaN for its row.

        Examples
        --------
        >>> fit = hm.mixed("Reaction ~ Days + (Days | Subject)", hm.datasets.load("sleepstudy"))
        >>> fit.predict({"Days": [5, 5], "Subject": [308, 999]}).round(1).tolist()
        [352.0, 303.7]
        """
        check_flag("population", population)
        check_choice("interval", interval, (None, "mean", "prediction"))
        if weights is not None and interval != "prediction":
            raise DataError("weights= needs interval='prediction'")
        schema = self.schema_of_new_rows({"population": population, "interval": interval})
        rows = self._rows(new, offset, unseen, weights, schema)
        if schema is self.schema:
            values = self._linear_predictor(rows)
            return self._intervals(rows, values, level, None, 0) if interval else values
        predictor = GroupPredictor(self.predictor, self.groups, self.modes)
        grouped = self.groups.in_new_groups if population else self.groups.grouped
        if isinstance(rows, Design):
            rows = rows.with_schema(schema)
        values = rows.collect(partial(_of_grouped, predictor.values, grouped))
        if interval is None:
            return values
        alpha, fits = 1 - check_fraction("level", level), self.for_intervals.value
        errors = rows.collect(partial(_of_grouped, partial(predictor.errors, fits), grouped))
        errors[np.isnan(values)] = np.nan
        # An estimate has fewer than 2 df only if the groups really are so few.
        least_df = np.nanmin(self.table()["df"].to_numpy(), initial=2)
        se, df = se_and_df(fits, errors, None, least_df)
        margin = t_critical(alpha, df) * se
        if interval == "prediction":
            se, df = se_and_df(fits, errors, self._weights_of(rows, weights), least_df)
            # A mean that has few df can have the wider interval of the two.
            margin = np.maximum(margin, t_critical(alpha, df) * se)
        columns = {"estimate": values, "se": se, "lower": values - margin, "upper": values + margin}
        return pd.DataFrame(columns, index=rows.index, copy=False)

    def schema_of_new_rows(self, options: Mapping[str, object]) -> Schema:
        if not options.get("population"):
            return self.groups.whole_schema
        return self.groups.slopes_schema if options.get("interval") == "prediction" else self.schema

    def _boundary_note(self) -> str:
        """Which variances are 0, and which effects are perfectly correlated."""
        notes = []
        found = zip(self.groups.terms, self.covariances, self.covariance_ranks, strict=True)
        for term, covariance, rank in found:
            names, varies = self.groups.effect_names(term), np.diag(covariance) > 0
            for name in np.array(names, object)[~varies]:
                notes.append(f"The variance of {name} by {term.grouping} is estimated at zero.")
            if rank < varies.sum():
                notes.append(f"The effects of {term.name} are estimated as perfectly correlated.")
        if notes:
            notes.append(
                "This is a singular fit; the data may also be consistent with other values."
            )
        return " ".join(notes)

    def _report(self) -> Report:
        table, *cautions = coefficient_parts(self)
        variances = self.variances
        for name in variances.columns[2:]:
            variances[name] = ["" if math.isnan(r) else f"{r:.3f}" for r in variances[name]]
        facts: dict[str, object] = {"n": self.n}
        facts |= {f"groups of {name}": count for name, count in self.n_groups.items()}
        if self.method == "reml":
            facts["REML deviance"] = self.deviance
        else:
            facts |= {"deviance": self.deviance, "AIC": self.aic, "BIC": self.bic}
        notes = [self._boundary_note(), "Degrees of freedom are Satterthwaite's.", *cautions]
        method = f"Mixed model by {self.method.upper()}"
        return self._laid_out(method, table, variances, Facts(facts), *notes)


def _of_grouped(
    by_row: Callable[[Block], Floats], grouped: Callable[[Block], Block], block: Block
) -> Floats:
    return by_row(grouped(block))


def correlations_of(covariance: Floats) -> Floats:
    """NaN for an effect whose variance is 0."""
    sd = np.sqrt(np.diag(covariance))
    sd[sd == 0] = np.nan
    return np.asarray(np.clip(covariance / sd / sd[:, np.newaxis], -1, 1))


def in_given_order(labels: Sequence[tuple[str, str]], names: list[str]) -> pd.MultiIndex:
    """An index that pandas takes to be as sorted as it can be, so that lookups do not warn."""
    codes, levels = zip(
        *(pd.Index(own).factorize() for own in zip(*labels, strict=True)), strict=True
    )
    return pd.MultiIndex(levels, codes, names=names)
