"""What `cross_validate` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.formulas.schema import Schema
from hatmatrix.lazy import pd
from hatmatrix.models.description import model_title
from hatmatrix.models.folds import Folds
from hatmatrix.models.model import Deferred
from hatmatrix.report import Facts, Report, Reportable, Section
from hatmatrix.validation.predictions import Predictions, figures_by_components


class HeldOut(NamedTuple):
    """Each row's prediction from the other folds, and what must be said of them."""

    rows: Predictions
    notes: tuple[str, ...]
    by_components: Deferred[Floats] | None = None


def subject_of(schema: Schema) -> str:
    """The formula, or what stands for it."""
    return model_title("", schema).removeprefix(": ")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(Reportable):
    """Each row's prediction by a model that was made without its fold."""

    held_out: Deferred[HeldOut]
    dealt: Folds
    subject: str  # the model, in words

    @property
    def predictions(self) -> Any:
        """Each row's prediction, or NaN if it has none. Several responses give a table."""
        rows = self.held_out.value.rows
        return rows.by_row(rows.predicted, "predicted")

    @property
    def observed(self) -> Any:
        """The response, in the form of `predictions`. For events it is their share."""
        rows = self.held_out.value.rows
        return rows.by_row(rows.observed, "observed")

    @property
    def folds(self) -> pd.Series[int]:
        """The fold of each row, from 0."""
        return pd.Series(self.dealt.codes, self.held_out.value.rows.index, name="fold", copy=True)

    @property
    def figures(self) -> Any:
        """The metrics of `hm.evaluate`, for the predictions of all the folds together."""
        return self.held_out.value.rows.figures()

    def by_components(self) -> pd.DataFrame:
        """For PCR and PLS: the figures with the number of components held at 0, 1, and so on."""
        rows, _, predicted = self.held_out.value
        if predicted is None:
            raise DataError("by_components is for a fit from hm.pcr or hm.pls")
        return figures_by_components([rows.with_predicted(own) for own in predicted.value])

    def _report(self) -> Report:
        rows, notes, _ = self.held_out.value
        figures = self.figures
        n, figures = int(rows.usable.sum()), figures.drop("n")
        parts: list[Section] = (
            [Facts({"n": n, **figures})] if figures.ndim == 1 else [figures.T, Facts({"n": n})]
        )
        if rows.classes:
            parts.append(rows.confusion())
        event = f"The event is {rows.event}." if rows.event else ""
        title = f"{self.dealt.description.capitalize()} cross-validation: {self.subject}"
        return Report(title, [*parts, event, *notes])
