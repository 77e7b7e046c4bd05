"""What every estimator returns: a model and its design, which adds all that needs the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, wraps
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeAlias, TypeVar

from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError, NeedsRowsError
from hatmatrix.formulas.schema import Schema
from hatmatrix.lazy import pd
from hatmatrix.models.model import Deferred, Model
from hatmatrix.models.recipe import Recipe


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Model):
    """A model together with the rows that it was fitted to.

    Each kind of fit derives from this class first, and then from its own kind of model.
    """

    made_by: ClassVar[str] = "hm.ols or another estimator"
    # Whether each row has a leverage of its own, from which its deletion can be worked out.
    has_leverages: ClassVar[bool] = False

    design: Design
    # None where the fit's own fields say how it was made. A text says why it cannot be made again.
    recipe: Recipe | str | None = None
    # The design says what these are.
    schema: Schema = field(init=False)
    n: int = field(init=False)
    n_dropped: int = field(init=False)
    weighted: bool = field(init=False)

    def __post_init__(self) -> None:
        design = self.design
        vars(self).update(
            schema=design.schema, n=design.n, n_dropped=design.n_dropped, weighted=design.weighted
        )

    @property
    def model(self) -> Model:
        """The model without its rows: what `save` writes, and `hm.load` gives back."""
        kind: Any = next(base for base in type(self).__mro__ if not issubclass(base, Fit))
        with self.design:
            parts = {part.name: _without_rows(getattr(self, part.name)) for part in fields(kind)}
        model: Model = kind(**parts)
        return model

    @property
    def threads(self) -> int:
        return self.design.threads

    @property
    def dropped(self) -> pd.Index[Any]:
        """The labels of the rows that were left out for being incomplete."""
        return self.design.dropped

    @property
    def fitted(self) -> Any:
        """The fitted mean of each row used, with its offset."""
        return self._by_row(self.fitted_values, "fitted")

    @property
    def residuals(self) -> Any:
        """y - fitted for each row used, without the weights."""
        return self._by_row(self.residual_values, "residual")

    @cached_property
    def fitted_values(self) -> Floats:
        return read_only(self.family.mean(self.design.collect(self.predictor.fitted)))

    @cached_property
    def residual_values(self) -> Floats:
        return read_only(self.design.collect(self.predictor.residuals))

    def check_takes(self, function: str) -> None:
        """Refuse an analysis that is for this class of fit, but would be wrong for this one."""

    def _rows_used(self) -> Design:
        return self.design

    def _by_row(self, values: Floats, name: str) -> Any:
        return self._by_response(values.copy(), self.design.index, name)


def read_only(values: Floats) -> Floats:
    values.flags.writeable = False
    return values


def _without_rows(part: Any) -> Any:
    if isinstance(part, Deferred):
        return Deferred.known(_without_rows(part.value))
    if isinstance(part, Model):
        return part.model
    return tuple(map(_without_rows, part)) if type(part) is tuple else part


AnyFit = TypeVar("AnyFit", bound=Fit)
Options = ParamSpec("Options")
T = TypeVar("T")
Analysis: TypeAlias = Callable[Concatenate[AnyFit, Options], T]


def check_fit(fit: object, kind: type[AnyFit], function: str) -> AnyFit:
    """The fit, if it is of this kind, has one response and has its rows. Otherwise an error."""
    if isinstance(fit, Model) and not isinstance(fit, Fit):
        raise NeedsRowsError.to_give(function)
    if isinstance(fit, Fit) and len(fit.schema.responses) > 1:
        remedy = "choose one response, as in fit['y']" if hasattr(fit, "fits") else "fit one alone"
        raise DataError(f"{function} takes a fit of one response; {remedy}")
    if not isinstance(fit, kind):
        raise DataError(f"{function} takes a fit from {kind.made_by}, not a {type(fit).__name__}")
    fit.check_takes(function)
    return fit


def analysis_of(
    kind: type[AnyFit],
) -> Callable[[Analysis[AnyFit, Options, T]], Analysis[AnyFit, Options, T]]:
    """Marks a function of a fit: it refuses other kinds, and checks the rows for edits once."""

    def decorate(function: Analysis[AnyFit, Options, T]) -> Analysis[AnyFit, Options, T]:
        @wraps(function)
        def checked(fit: AnyFit, /, *arguments: Options.args, **options: Options.kwargs) -> T:
            with check_fit(fit, kind, function.__name__).design:
                return function(fit, *arguments, **options)

        return checked

    return decorate
