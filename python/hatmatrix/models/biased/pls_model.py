"""The results of partial least squares, for numbers and for classes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError, check_choice
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd
from hatmatrix.models.biased.components import (
    ComponentFit,
    ComponentModel,
)
from hatmatrix.models.biased.extraction import Extraction, Extractor, nipals
from hatmatrix.models.biased.sample import (
    Sample,
    Scaling,
    column_lengths,
    share,
)
from hatmatrix.models.model import Deferred, Unseen
from hatmatrix.report import Report


def standardising(lengths: Floats, divisor: float) -> Floats:
    """What takes columns of these lengths to a variance of 1. A constant one is left alone."""
    return np.nan_to_num(share(np.full(1, math.sqrt(divisor)), lengths), nan=1)


@dataclass(frozen=True)
class OnScaledResponses:
    """Finds the components of standardised responses, with effects in the data's units."""

    extract: Extractor

    def __call__(self, sample: Sample, count: int) -> Extraction:
        lengths = sample.scaling.y_lengths
        factors = standardising(lengths, sample.scaling.divisor)
        scaling = replace(sample.scaling, y_lengths=lengths * factors)
        found = self.extract(replace(sample, y=sample.y * factors, scaling=scaling), count)
        return replace(
            found,
            y_effects=found.y_effects / factors[:, np.newaxis],
            residual_squares=found.residual_squares / factors**2,
        )


def deflates(extract: object) -> bool:
    return extract in (nipals, OnScaledResponses(nipals))


def why_no_more(extract: object, scaling: Scaling, count: int) -> str:
    """Why an extraction that was asked for more ended at `count`."""
    if not scaling.y_lengths.any():
        return "the response does not vary"
    if count == scaling.rank_bound:
        return scaling.rank_reason(count)
    if deflates(extract):
        return "the regressors hold no more that covary with y"
    bound = "each response" if count == len(scaling.y_mean) else "each dimension of X'Y"
    return f"method='svd' gives only one for {bound}; method='nipals' has no such limit"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlsModel(ComponentModel):
    """A partial least squares regression without its rows."""

    title: ClassVar[str] = "Partial least squares"

    extracted: Deferred[Extraction]  # type: ignore[assignment]
    scaled_responses: bool = False

    @property
    def _y_factors(self) -> Floats:
        if not self.scaled_responses:
            return super()._y_factors
        return standardising(self.response_lengths, self.variance_divisor)

    @property
    def x_weights(self) -> pd.DataFrame:
        """Of unit length, with the largest entry positive. They apply to the deflated columns."""
        weights = self.extracted.value.x_weights[:, : len(self.shares)]
        return self._by_component(weights, self.schema.columns)

    @property
    def y_weights(self) -> pd.DataFrame:
        """Of unit length."""
        weights = self.extracted.value.y_weights[:, : len(self.shares)]
        return self._by_component(weights, self.schema.responses)

    @property
    def eigenvalues(self) -> pd.Series[float]:
        """By component: the eigenvalue of Z'YY'Z whose eigenvector is its `x_weights`.

        Z is the standardised columns and Y the centred responses, both deflated under "nipals". It
        is the squared product of the two scores, and need not fall from one component to the next.
        """
        weights, used = self.y_weights, self._used
        products = np.sum(self._y_effects @ used.mixing * weights.to_numpy(), axis=0)
        return pd.Series(products**2, weights.columns, name="eigenvalue")

    @property
    def vip(self) -> pd.Series[float]:
        """Each column's importance in the projection. The squares average 1."""
        explained = column_lengths(self._y_effects)
        squares = self.x_weights.to_numpy() ** 2 @ (explained / math.hypot(*explained)) ** 2
        values = np.sqrt(np.count_nonzero(self.column_factors) * squares)
        return pd.Series(values, index_of(self.schema.columns), name="vip")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlsFit(ComponentFit, PlsModel):
    """A partial least squares regression. `hm.pls` makes one."""

    def _why_no_more(self, count: int) -> str:
        refits = self._refits
        sample = Sample.of(self.design, refits.resampling.convention)
        if refits.extract(sample, count + 1).number > count:
            return "fit again with a larger max_components"
        return why_no_more(refits.extract, refits.scaling, count)

    @property
    def y_scores(self) -> pd.DataFrame:
        """The deflated responses of the rows used, times their weights."""
        used, weights = self._used, self.y_weights.to_numpy()
        with self.design as design:
            weights = weights * self._y_factors[:, np.newaxis]
            scores = (design.collect(Block.net_responses) - self._refits.scaling.y_mean) @ weights
            if deflates(self._refits.extract):
                scores -= self._times(design, used.basis @ np.triu(used.y_effects.T @ weights, 1))
        return self._by_component(scores, design.index)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlsDaModel(PlsModel):
    """A PLS of classes without its rows. Each class is a response, of 1 in its rows and else 0."""

    title: ClassVar[str] = "PLS discriminant analysis"

    confusion_counts: Deferred[Integers]

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels, in the order of the scores."""
        return self.schema.response_levels or ()

    @property
    def confusion(self) -> pd.DataFrame:
        """The rows used, by their class and by the one that the other folds predict for them."""
        observed, predicted = (pd.Index(self.classes, name=n) for n in ("observed", "predicted"))
        return pd.DataFrame(self.confusion_counts.value, observed, predicted, copy=True)

    def predict(
        self,
        new: object = None,
        *,
        kind: Literal["class", "scores"] = "class",
        components: int | None = None,
        interval: str | None = None,
        level: float = 0.95,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Any:
        """The class with the highest score for each row given, or None if the row is incomplete.

        ``kind="scores"`` gives a column for each of the `classes`. Scores are not probabilities,
        and may lie outside 0 to 1. The other options are those of `PlsFit.predict`.
        """
        check_choice("kind", kind, ("class", "scores"))
        if interval is not None:
            raise DataError("classes have no intervals; kind='scores' shows how near a call is")
        scores = super().predict(new, components=components, offset=offset, unseen=unseen)
        if kind == "scores":
            return scores
        labels = np.array([*self.classes, None], dtype=object)
        return labels[np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))]

    def _report(self) -> Report:
        counts = self.confusion_counts.value
        facts: dict[str, object] = {"components": self.components}
        facts["cross-validated accuracy"] = float(counts.trace() / counts.sum())
        labels = index_of(self.schema.responses)
        table = pd.DataFrame(counts, labels, labels)
        caption = "Rows of each class (down), by the class that the other folds predict (across)."
        return self._summarised(facts, table, caption, self.explained, self._coef_section())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlsDaFit(PlsFit, PlsDaModel):
    """A PLS discriminant analysis. `hm.pls` makes one when its response is a factor."""
