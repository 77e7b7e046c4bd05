"""What every model is: a schema, estimates and a family. It predicts, prints and saves.

    mean of the response = family.mean(schema's columns @ estimates + offset)

A model holds no row. Its fields are all that `save` writes, so their names are a stored format.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError, NeedsRowsError, check_choice
from hatmatrix.formulas.schema import Schema
from hatmatrix.inference.estimates import Coefficients
from hatmatrix.inference.prediction import PointPredictor
from hatmatrix.labels import as_given, index_of
from hatmatrix.lazy import pd
from hatmatrix.models.description import data_note, model_title
from hatmatrix.models.families import GAUSSIAN, Family
from hatmatrix.printing import inert
from hatmatrix.report import Report, Reportable, Section
from hatmatrix.threads import thread_count

T = TypeVar("T")
Unseen: TypeAlias = Literal["raise", "nan"]


class Deferred(Generic[T]):
    """A part of a model that costs a pass over the rows, and so is worked out on first use."""

    def __init__(self, compute: Callable[[], T] | None) -> None:
        self._compute = compute
        self._value: T

    @classmethod
    def known(cls, value: T) -> Deferred[T]:
        part = cls(None)
        part._value = value
        return part

    @property
    def value(self) -> T:
        if self._compute is not None:
            self._value, self._compute = self._compute(), None
        return self._value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Reportable):
    """A fitted model without its rows, as `hm.load` and `fit.model` give.

    With several responses, what is a Series for one becomes a table with a column for each.

    Attributes
    ----------
    n : int
        The number of rows used.
    """

    schema: Schema
    estimates: Coefficients
    family: Family = GAUSSIAN
    n: int
    n_dropped: int  # rows left out for being incomplete
    weighted: bool
    notes: tuple[str, ...] = ()  # cautions that every report repeats, such as that it was selected

    @property
    def formula(self) -> str | None:
        """The formula that refits the model, or None for a fit to arrays."""
        return self.schema.formula

    @property
    def terms(self) -> tuple[Any, ...]:
        """The names of the terms, without the intercept."""
        return as_given(term.name for term in self.schema.terms)

    @property
    def coef(self) -> Any:
        """The coefficients in the units of the data, with NaN for those that are aliased."""
        return self._by_coefficient(self.estimates.shown_coef(), "estimate")

    def predict(
        self, new: object = None, *, offset: object = None, unseen: Unseen = "raise"
    ) -> Any:
        """An array with a value for each row given: NaN where it is incomplete or not estimable.

        Parameters
        ----------
        new : table or array, optional
            Columns are matched by name wherever they have names. The default is the rows used.
        offset : array, optional
            The offset of the new rows, if the fit was given its own as an array.
        unseen : {"raise", "nan"}
            What a level that the model has not seen gives: an error, or NaN for its row.
        """
        return self.family.mean(self._linear_predictor(self._rows(new, offset, unseen)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without any row, as a JSON file that `hm.load` reads."""
        from hatmatrix.models.saved import write

        write(self.model, path)

    @property
    def model(self) -> Model:
        """The model without its rows."""
        return self

    @property
    def threads(self) -> int:
        return thread_count(None)

    @property
    def predictor(self) -> PointPredictor:
        """Evaluates the linear predictor on blocks of rows."""
        return PointPredictor(self.estimates, self.schema.intercept, self.threads)

    @property
    def predictor_label(self) -> str:
        """What the linear predictor is, in words."""
        return f"mean {self.schema.responses[0]}"

    @property
    def response_note(self) -> str:
        """What a report of this model must say about its response, if anything."""
        return ""

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table about this model, marked with whatever its reader must know of the response."""
        return table

    def schema_of_new_rows(self, options: Mapping[str, object]) -> Schema:
        """What `predict` reads of its rows, when it is given these options."""
        return self.schema

    def _rows(
        self,
        new: object,
        offset: object,
        unseen: Unseen,
        weights: object = None,
        schema: Schema | None = None,
    ) -> NewRows | Design:
        """The rows that a user gives, or with `new=None` those of the fit."""
        if new is not None:
            return NewRows(
                schema or self.schema, new, offset=offset, weights=weights, unseen=unseen
            )
        check_choice("unseen", unseen, ("raise", "nan"))
        if offset is not None:
            raise DataError("offset= is for new rows; the rows used have their own")
        return self._rows_used()

    def _rows_used(self) -> Design:
        raise NeedsRowsError.to_give("an answer without new rows")

    def _linear_predictor(self, rows: NewRows | Design) -> Floats:
        # The rows used are always estimable, which spares them the check.
        predictor = self.predictor
        return rows.collect(predictor.fitted if isinstance(rows, Design) else predictor.values)

    def _by_coefficient(self, values: Floats, name: str) -> Any:
        return self._by_response(values, index_of(self.estimates.names), name)

    def _by_response(self, values: Floats, index: pd.Index[Any] | None, name: str) -> Any:
        """A Series of this name, or a table if `values` has a column for several responses."""
        if values.ndim == 2 and values.shape[1] > 1:
            return pd.DataFrame(values, index, index_of(self.schema.responses), copy=False)
        return pd.Series(values.ravel(), index, name=name, copy=False)

    def _for_each_response(self, values: Sequence[float] | Floats, name: str) -> Any:
        """A number, or a Series if there are several responses."""
        if len(values) == 1:
            return float(values[0])
        return pd.Series(values, index_of(self.schema.responses), name=name, copy=True)

    def _stacked(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """The table of the one response, or those of several, one under another."""
        if len(tables) == 1:
            return tables[0]
        keys = index_of(self.schema.responses)
        return inert(pd.concat(tables, keys=keys, names=["response"]))

    def _laid_out(self, method: str, *sections: Section) -> Report:
        """A report under the model's title, which ends with what is to be said of any model."""
        closing = [data_note(self.schema, self.n_dropped), *self.notes]
        return Report(model_title(method, self.schema), [*sections, *closing])

    if not TYPE_CHECKING:  # which would let any misspelt attribute pass

        def __getattr__(self, name: str) -> object:
            """Says why a model lacks what its fit, a subclass, has."""
            for fit in type(self).__subclasses__():
                of_fit = hasattr(fit, name) or name in fit.__dataclass_fields__
                if of_fit and not hasattr(type(self), name) and not name.startswith("_"):
                    raise NeedsRowsError.to_give(name)
            return object.__getattribute__(self, name)
