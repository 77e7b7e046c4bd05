"""Predictions beside what was observed, and the figures that sum them up."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.diagnostics.risks import auc
from hatmatrix.errors import DataError
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd, special
from hatmatrix.models.families import LOGIT
from hatmatrix.models.likelihood.binomial import BinomialModel
from hatmatrix.models.likelihood.newton import Likelihood
from hatmatrix.models.model import Model
from hatmatrix.printing import inert

Kind: TypeAlias = Literal["numbers", "events", "counts", "classes"]


@dataclass(frozen=True, eq=False)
class Predictions:
    """Both arrays have a column for each response, and NaN where there is no value.

    Events are shares of a row's trials, which are its weight. Classes are places in `classes`.
    """

    observed: Floats
    predicted: Floats
    weights: Floats
    index: pd.Index[Any]
    responses: tuple[str, ...]
    kind: Kind
    event: str = ""
    classes: tuple[Hashable, ...] = ()

    @classmethod
    def of(
        cls,
        model: Model,
        observed: Floats,
        predicted: Floats,
        weights: Floats,
        index: pd.Index[Any],
    ) -> Predictions:
        """With what the model says of its response. Scores for each class become the best class."""
        observed, predicted = (a.reshape(len(weights), -1) for a in (observed, predicted))
        rows, names = (observed, predicted, weights, index), model.schema.responses
        if classes := classes_of(model):
            names = (model.schema.response_parts[0].name,)
            rows = (_best_class(observed), _best_class(predicted), weights, index)
            return cls(*rows, names, "classes", classes=classes)
        if isinstance(model, BinomialModel):
            return cls(*rows, names, "events", model.event_label)
        return cls(*rows, names, "counts" if model.family.is_of_counts else "numbers")

    @property
    def usable(self) -> Booleans:
        """The rows that count in the figures."""
        lacking = np.isnan(self.observed).any(axis=1) | np.isnan(self.predicted).any(axis=1)
        return np.asarray(~lacking & (self.weights > 0))

    def complete(self) -> Predictions:
        """Without the rows that lack a value."""
        if (keep := self.usable).all():
            return self
        return replace(
            self,
            observed=self.observed[keep],
            predicted=self.predicted[keep],
            weights=self.weights[keep],
            index=self.index[keep],
        )

    def with_predicted(self, values: Floats) -> Predictions:
        """The same rows, with other predictions or other scores for each class."""
        return replace(self, predicted=_best_class(values) if self.classes else values)

    def by_row(self, values: Floats, name: str) -> Any:
        """One of the arrays as a Series, or as a table if there are several responses."""
        if self.classes:
            codes = np.nan_to_num(values[:, 0], nan=-1).astype(int)
            return inert(
                pd.Series(pd.Categorical.from_codes(codes, self._labels()), self.index, name=name)
            )
        if len(self.responses) > 1:
            return pd.DataFrame(values, self.index, index_of(self.responses), copy=True)
        return pd.Series(values[:, 0], self.index, name=name, copy=True)

    def figures(self) -> Any:
        """A Series, or a table with a column for each of several responses."""
        rows = self.complete()
        pairs = zip(rows.observed.T, rows.predicted.T, strict=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            each = [{"n": len(y), **_FIGURES[self.kind](y, p, rows.weights)} for y, p in pairs]
        table = pd.DataFrame(each, index_of(self.responses), dtype=float).T
        return table if len(each) > 1 else table.iloc[:, 0]

    def confusion(self) -> pd.DataFrame:
        """How many rows, or how much weight, of each observed class were put in each class."""
        if not self.classes:
            raise DataError("a confusion table is for a model of classes, as hm.pls of a factor is")
        rows, count, labels = self.complete(), len(self.classes), self._labels()
        cells = (rows.observed * count + rows.predicted)[:, 0].astype(int)
        weights = None if (rows.weights == 1).all() else rows.weights
        table = np.bincount(cells, weights, count * count).reshape(count, count)
        return inert(pd.DataFrame(table, labels.rename("observed"), labels.rename("predicted")))

    def _labels(self) -> pd.Index[Any]:
        labels: pd.Index[Any] = pd.Index(list(self.classes), tupleize_cols=False)
        return labels


def classes_of(model: Model) -> tuple[Hashable, ...]:
    """The labels among which a model chooses; none if it predicts numbers."""
    classes = getattr(model, "classes", None)
    return () if classes is None else tuple(classes)


def as_numbers(model: Model, predicted: Any) -> Floats:
    """What `predict` gave, with a column for each response, and classes as their places."""
    if classes := classes_of(model):
        places = {label: place for place, label in enumerate(classes)}
        predicted = [places.get(label, np.nan) for label in predicted]
    values = np.asarray(predicted, float)
    return values if values.ndim == 2 else values[:, np.newaxis]


def figures_by_components(each: list[Predictions]) -> pd.DataFrame:
    """A row for 0, 1, ... components; for several responses, their tables one under another."""
    tables = [pd.DataFrame(own.figures()) for own in each]
    by_response = [
        pd.DataFrame(
            [table.iloc[:, j] for table in tables], pd.RangeIndex(len(each), name="components")
        )
        for j in range(len(each[0].responses))
    ]
    if len(by_response) == 1:
        return by_response[0]
    return inert(pd.concat(by_response, keys=index_of(each[0].responses), names=["response"]))


def _best_class(values: Floats) -> Floats:
    if values.shape[1] == 1:
        return values
    return np.where(np.isnan(values).any(axis=1), np.nan, values.argmax(axis=1))[:, np.newaxis]


def _mean(values: Floats, weights: Floats) -> np.float64:
    # Not a matrix product, whose threads would be left spinning.
    return np.float64(np.einsum("i,i", values, weights) / weights.sum())


def _of_numbers(y: Floats, predicted: Floats, weights: Floats) -> dict[str, float]:
    errors = predicted - y
    bias, mse = _mean(errors, weights), _mean(errors**2, weights)
    y, predicted = (_centred(values, weights) for values in (y, predicted))
    spread, variance = _mean((errors - bias) ** 2, weights), _mean(y**2, weights)
    return {
        "rmse": np.sqrt(mse),
        "mae": _mean(np.abs(errors), weights),
        "bias": bias,
        "sep": np.sqrt(spread * len(y) / (len(y) - 1)),
        "r2": 1 - mse / variance if variance else math.nan,
        "slope": _mean(y * predicted, weights) / _mean(predicted**2, weights),
        "rpd": np.sqrt(variance / spread),
    }


def _centred(values: Floats, weights: Floats) -> Floats:
    """Exactly zero for a constant."""
    values = values - values[0]
    return np.asarray(values - _mean(values, weights))


def _of_counts(y: Floats, means: Floats, weights: Floats) -> dict[str, float]:
    """The deviance is Poisson's for every model of counts, so that they can be compared."""
    deviance = 2 * _mean(special.kl_div(y, means), weights)
    return {**_of_numbers(y, means, weights), "mean_deviance": deviance}


def brier(y: Floats, risks: Floats, weights: Floats) -> float:
    """The mean squared error of the risks, for each trial."""
    return _mean(np.asarray(y * (1 - risks) ** 2 + (1 - y) * risks**2, np.float64), weights)


def _of_events(y: Floats, risks: Floats, weights: Floats) -> dict[str, float]:
    losses = np.asarray(-special.xlogy(y, risks) - special.xlog1py(1 - y, -risks), np.float64)
    return {
        "auc": auc(y, risks, weights),
        "brier": brier(y, risks, weights),
        "log_loss": _mean(losses, weights),
        **_calibration(y, special.logit(risks), weights),
    }


def _calibration(y: Floats, log_odds: Floats, weights: Floats) -> dict[str, float]:
    """The slope of a logit on the predicted log odds, and the intercept when that is held at 1.

    A risk of exactly 0 or 1 has no log odds, and plays no part.
    """
    figures = {"slope": math.nan, "intercept": math.nan}
    finite = np.isfinite(log_odds)
    y, log_odds, weights = y[finite], log_odds[finite], weights[finite]
    events, others = log_odds[y > 0], log_odds[y < 1]
    if not len(events) or not len(others):
        return figures
    rows, total = Block((log_odds,), (y,), weights), float(weights.sum())
    likelihood, tolerance = Likelihood(LOGIT, True, np.zeros(2), 1, total), 1e-14 * total
    start, space = np.array([0.0, 1.0]), np.eye(2) / math.sqrt(total)
    figures["intercept"] = likelihood.maximise(rows, start, space[:, :1], tolerance).coef[0]
    # Without an overlap the slope has no finite estimate.
    if events.min() < others.max() and others.min() < events.max():
        figures["slope"] = likelihood.maximise(rows, start, space, tolerance).coef[1]
    return figures


def _of_classes(y: Floats, predicted: Floats, weights: Floats) -> dict[str, float]:
    return {"accuracy": _mean((y == predicted).astype(float), weights)}


_FIGURES = {
    "numbers": _of_numbers,
    "counts": _of_counts,
    "events": _of_events,
    "classes": _of_classes,
}
